// Package opstest runs a small payout process for the tests of operators' tools, and lets them get
// it stuck in each way that it can be.
package opstest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

// The messages of the process.
type (
	// Opened starts a case, with a timeout called "deadline". It sends a Pay to Notify, if that is set.
	Opened struct{ Case, Notify string }
	// Noted adds to a case's notes.
	Noted struct{ Case string }
	// Approved has the case send a Pay to the endpoint "bank".
	Approved struct{ Case string }
	// Pay fails while the bank is down, and is otherwise answered with Paid.
	Pay struct{ Case string }
	// Paid closes the case.
	Paid struct{ Case string }
	// Overdue is the deadline, which finishes the case, but fails while the bank is down.
	Overdue struct{}
)

// MessageName implements handler.Message.
func (Opened) MessageName() string { return "case.opened" }

// MessageName implements handler.Message.
func (Noted) MessageName() string { return "case.noted" }

// MessageName implements handler.Message.
func (Approved) MessageName() string { return "case.approved" }

// MessageName implements handler.Message.
func (Pay) MessageName() string { return "bank.pay" }

// MessageName implements handler.Message.
func (Paid) MessageName() string { return "bank.paid" }

// MessageName implements handler.Message.
func (Overdue) MessageName() string { return "case.overdue" }

// Case is the data of the saga "payout", whose key is "case".
type Case struct {
	ID    string
	Notes int
}

func payout(bankIsDown *atomic.Bool) *saga.Definition[Case] {
	type instance = *saga.Instance[Case]
	key := correlation.NewKey("case", func(c *Case) *string { return &c.ID })
	return saga.Define("payout",
		saga.InitiatedBy(correlation.By(key, func(m Opened) string { return m.Case }), func(_ context.Context, s instance, m Opened) error {
			s.SetStatus("open")
			s.SetTimeout("deadline", 24*time.Hour, Overdue{})
			if m.Notify != "" {
				s.Send(m.Notify, Pay{m.Case})
			}
			return nil
		}),
		saga.HandledBy(correlation.By(key, func(m Noted) string { return m.Case }), func(_ context.Context, s instance, _ Noted) error {
			s.Data.Notes++
			return nil
		}),
		saga.HandledBy(correlation.By(key, func(m Approved) string { return m.Case }), func(_ context.Context, s instance, m Approved) error {
			s.SetStatus("paying")
			s.Send("bank", Pay(m))
			return nil
		}),
		saga.HandledBy(correlation.By(key, func(m Paid) string { return m.Case }), func(_ context.Context, s instance, _ Paid) error {
			s.SetStatus("paid")
			s.MarkAsClosed()
			return nil
		}),
		saga.OnTimeout(func(_ context.Context, s instance, _ Overdue) error {
			if bankIsDown.Load() {
				return ErrBankIsDown
			}
			s.SetStatus("expired")
			s.MarkAsComplete()
			return nil
		}),
	).KeepHistory(30 * 24 * time.Hour)
}

// A System is the endpoints "payouts" and "bank", running on one store. A failure is dead at once.
type System struct {
	Payouts, Bank *handler.Bus
	Queues        *memqueue.Transport
	BankIsDown    atomic.Bool
	// Stop ends the buses, as the end of the test does.
	Stop func()

	t testing.TB
}

// Start runs the system, with any further handlers at "payouts", and waits until both endpoints have
// described themselves.
func Start(t testing.TB, store *persistence.Store, more ...handler.Handler) *System {
	t.Helper()
	s := &System{Queues: memqueue.New(), t: t}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	s.Stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(s.Stop)
	run := func(queue string, handlers ...handler.Handler) *handler.Bus {
		bus, err := handler.NewBus(handler.Config{
			Queue: queue, Transport: s.Queues, Store: store, Retry: handler.Retry{Attempts: 1}, Logger: slog.New(slog.DiscardHandler),
		}, handlers...)
		rig.Must(t, err)
		running.Go(func() {
			if err := bus.Run(ctx); err != nil {
				t.Error(err)
			}
		})
		<-bus.Ready()
		return bus
	}
	s.Payouts, s.Bank = run("payouts", append(more, payout(&s.BankIsDown))...), run("bank", handler.Handle(s.pay))
	rig.Until(t, "the endpoints have described themselves", func() bool {
		var n int
		rig.Must(t, store.DB().Raw("SELECT count(*) FROM sagabus_endpoints WHERE name IN ('payouts', 'bank')").Scan(&n).Error)
		return n == 2
	})
	return s
}

// ErrBankIsDown is what a Pay fails with.
var ErrBankIsDown = errors.New("the bank is down")

func (s *System) pay(_ context.Context, scope *handler.Scope, m Pay) error {
	if s.BankIsDown.Load() {
		return fmt.Errorf("pay case %q: %w", m.Case, ErrBankIsDown)
	}
	scope.Send("payouts", Paid(m))
	return nil
}

// Send sends messages to "payouts".
func (s *System) Send(messages ...handler.Message) {
	s.t.Helper()
	for _, m := range messages {
		rig.Must(s.t, s.Payouts.SendLocal(s.t.Context(), m))
	}
}

// SendRaw sends "payouts" a message as it is.
func (s *System) SendRaw(id, messageType string, body []byte, headers ...string) {
	s.t.Helper()
	m := transport.Message{Headers: map[string]string{transport.HeaderID: id, transport.HeaderType: messageType}, Body: body}
	for i := 0; i < len(headers); i += 2 {
		m.Headers[headers[i]] = headers[i+1]
	}
	rig.Must(s.t, s.Queues.Send(s.t.Context(), []transport.Outgoing{{Queue: "payouts", Message: m}})[0])
}
