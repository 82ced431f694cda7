// Package orders is the place-order workflow, its messages, and fakes of the services that it uses.
package orders

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

// Order is the workflow's state.
type Order struct {
	ID                  string
	Lines               []Line
	Total               int64
	Card                Card
	PaymentID, Tracking string
}

// OrderID is the key that an order is found by.
var OrderID = correlation.NewKey("order-id", func(o *Order) *string { return &o.ID })

// Shop is what the workflow depends on.
type Shop struct {
	Warehouse *Warehouse
	// Patience is how long a payment may take, such as 24 hours.
	Patience time.Duration
}

// Workflow reserves stock, takes payment and ships. If it fails before it is paid, it is undone.
func (s Shop) Workflow() *durable.Definition[Order] {
	return durable.Define("order",
		durable.StartedBy(correlation.By(OrderID, func(m PlaceOrder) string { return m.OrderID }), placed),
		durable.CancelledBy(correlation.By(OrderID, func(m CancelOrder) string { return m.OrderID })),
		durable.Receives(correlation.By(OrderID, func(m PaymentTaken) string { return m.OrderID })),
		durable.OnLate(refund),

		durable.Version(1,
			durable.Publish("accept", accepted).Undo(durable.Publish("drop", dropped)),
			workflow.Foreach("lines", lines,
				durable.Call("reserve", s.reserve).
					Undo(durable.Call("release", s.release)).
					UndoIfUnsure(durable.Call("release", s.release)),
			),
			durable.Send("payment", PaymentsQueue, takePayment).
				Await(durable.On(paid), durable.On(declined)).
				Timeout(s.Patience),
			workflow.PointOfNoReturn(durable.Call("ship", s.ship)),
			durable.Publish("announce", shipped),
		),
	)
}

type run = workflow.Run[Order]

func placed(o *Order, m PlaceOrder) { o.Lines, o.Total, o.Card = m.Lines, m.Total, m.Card }

func lines(r *run) []Line { return r.State.Lines }

func accepted(r *run) OrderAccepted { return OrderAccepted{r.State.ID} }
func dropped(r *run) OrderDropped   { return OrderDropped{r.State.ID, r.Failure().Reason} }
func shipped(r *run) OrderShipped   { return OrderShipped{r.State.ID, r.State.Tracking} }

func takePayment(r *run) TakePayment { return TakePayment{r.State.ID, r.State.Total, r.State.Card} }

func paid(r *run, m PaymentTaken) error {
	r.State.PaymentID = m.PaymentID
	return nil
}

func declined(_ *run, m PaymentDeclined) error { return workflow.Fail("payment declined: " + m.Reason) }

func (s Shop) reserve(_ context.Context, r *run, _ string) error {
	line := r.Index("lines")
	if !s.Warehouse.Reserve(Reservation{r.State.ID, line}, r.State.Lines[line]) {
		return workflow.Fail("sold out: " + r.State.Lines[line].Article)
	}
	return nil
}

func (s Shop) release(_ context.Context, r *run, _ string) error {
	s.Warehouse.Release(Reservation{r.State.ID, r.Index("lines")})
	return nil
}

func (s Shop) ship(_ context.Context, r *run, idempotencyKey string) error {
	r.State.Tracking = s.Warehouse.Ship(idempotencyKey)
	return nil
}

// refund gives back a payment that came after the order was given up.
func refund(_ context.Context, s *handler.Scope, m PaymentTaken, ended saga.Ending[Order]) error {
	switch workflow.Status(ended.Status) {
	case workflow.Failed, workflow.Cancelled, "": // a live order knows a repeat, so this is not one
		s.Send(PaymentsQueue, RefundPayment(m))
		return nil
	default:
		return handler.Permanent(errors.New("the order has shipped or was deleted, so this payment may be owed; check before refunding"))
	}
}
