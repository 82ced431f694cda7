package orders

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sagabus/sagabus/handler"
)

// A Reservation names one line of one order.
type Reservation struct {
	OrderID string
	Line    int
}

// A Warehouse stands for an outside system. Like a good one, it takes a repeated call for the same call.
type Warehouse struct {
	mu       sync.Mutex // guards both
	free     map[string]int
	reserved map[Reservation]Line
}

// NewWarehouse returns a warehouse with so many of each article.
func NewWarehouse(stock map[string]int) *Warehouse {
	return &Warehouse{free: maps.Clone(stock), reserved: map[Reservation]Line{}}
}

// Reserve sets stock aside, and reports whether there was enough.
func (w *Warehouse) Reserve(id Reservation, line Line) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, done := w.reserved[id]; done {
		return true
	}
	if line.Quantity < 1 || w.free[line.Article] < line.Quantity {
		return false
	}
	w.free[line.Article] -= line.Quantity
	w.reserved[id] = line
	return true
}

// Release frees what a reservation holds, if anything.
func (w *Warehouse) Release(id Reservation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if line, ok := w.reserved[id]; ok {
		w.free[line.Article] += line.Quantity
		delete(w.reserved, id)
	}
}

// Ship returns a tracking number, which is the same for the same key.
func (*Warehouse) Ship(idempotencyKey string) string { return "T-" + idempotencyKey[:8] }

// Free returns how many of each article can be reserved.
func (w *Warehouse) Free() map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.free)
}

// A Card tells the fake payment service what to do.
type Card string

// The cards. Any other is declined.
const (
	GoodCard   Card = "good"
	EmptyCard  Card = "empty"
	SilentCard Card = "silent" // it gets no answer
	SlowCard   Card = "slow"   // it is charged after a delay
)

// PaymentService returns the handlers of a fake payment service, for a bus on [PaymentsQueue].
func PaymentService(delay time.Duration) []handler.Handler {
	take := func(_ context.Context, s *handler.Scope, m TakePayment) error {
		taken := PaymentTaken{m.OrderID, s.IdempotencyKey("charge")}
		switch m.Card {
		case GoodCard:
			s.Reply(taken)
		case SlowCard:
			s.Defer(delay, taken, handler.To(OrdersQueue))
		case SilentCard:
		default:
			s.Reply(PaymentDeclined{m.OrderID, "no funds"})
		}
		return nil
	}
	refund := func(_ context.Context, s *handler.Scope, m RefundPayment) error {
		// Under the payment's id, a repeat reaches no handler twice.
		s.Publish(PaymentRefunded{m.OrderID}, handler.WithID("refund of "+m.PaymentID))
		return nil
	}
	return []handler.Handler{handler.Handle(take), handler.Handle(refund)}
}
