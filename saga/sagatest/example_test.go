package sagatest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
)

type (
	OrderPlaced struct {
		OrderID string
		Total   int
	}
	AddressGiven   struct{ OrderID, Address string }
	TakePayment    struct{ Amount int }
	PaymentTaken   struct{}
	PaymentOverdue struct{}
	Reminded       struct{ OrderID string }
	OrderPaid      struct{ OrderID string }
)

func (OrderPlaced) MessageName() string    { return "order.placed" }
func (AddressGiven) MessageName() string   { return "address.given" }
func (TakePayment) MessageName() string    { return "payment.take" }
func (PaymentTaken) MessageName() string   { return "payment.taken" }
func (PaymentOverdue) MessageName() string { return "payment.overdue" }
func (Reminded) MessageName() string       { return "order.reminded" }
func (OrderPaid) MessageName() string      { return "order.paid" }

type Order struct{ ID, Address string }

var orderID = correlation.NewKey("order-id", func(o *Order) *string { return &o.ID })

// checkout asks for payment, and sends a reminder every day until it comes.
var checkout = saga.Define("checkout",
	saga.InitiatedBy(correlation.By(orderID, func(m OrderPlaced) string { return m.OrderID }),
		func(_ context.Context, s *saga.Instance[Order], m OrderPlaced) error {
			s.Send("payments", TakePayment{Amount: m.Total})
			s.RequestTimeout(24*time.Hour, PaymentOverdue{})
			return nil
		}),
	saga.HandledBy(correlation.By(orderID, func(m AddressGiven) string { return m.OrderID }),
		func(_ context.Context, s *saga.Instance[Order], m AddressGiven) error {
			s.Data.Address = m.Address
			return nil
		}),
	saga.OnTimeout(func(_ context.Context, s *saga.Instance[Order], m PaymentOverdue) error {
		s.Publish(Reminded{s.Data.ID})
		s.RequestTimeout(24*time.Hour, m)
		return nil
	}),
	saga.OnReply(func(_ context.Context, s *saga.Instance[Order], _ PaymentTaken) error {
		s.Publish(OrderPaid{s.Data.ID})
		s.MarkAsComplete()
		return nil
	}),
)

var payments = handler.Handle(func(_ context.Context, s *handler.Scope, _ TakePayment) error {
	s.Reply(PaymentTaken{})
	return nil
})

func Example() {
	f := sagatest.New(nil, checkout) // in a test, pass t and leave out Close
	defer f.Close()

	f.Deliver(OrderPlaced{OrderID: "o-1", Total: 100})
	request := sagatest.Sent[TakePayment](f).One()
	fmt.Println(request.Queue, request.Message.Amount)

	request.Reply(PaymentTaken{})
	sagatest.Published[OrderPaid](f).Are(OrderPaid{OrderID: "o-1"})
	sagatest.Instances(f, checkout).None()
	// Output: payments 100
}

func ExampleFixture_Advance() {
	f := sagatest.New(nil, checkout)
	defer f.Close()

	f.Deliver(OrderPlaced{OrderID: "o-1", Total: 100})
	f.Advance(50 * time.Hour)
	for _, reminder := range sagatest.Published[Reminded](f).All() {
		fmt.Println(reminder.At.Format(time.DateTime))
	}
	// Output:
	// 2030-01-02 00:00:00
	// 2030-01-03 00:00:00
}

func ExampleFixture_Start() {
	f := sagatest.New(nil, checkout)
	defer f.Close()
	f.Start(handler.Config{Queue: "payments"}, payments)

	f.Deliver(OrderPlaced{OrderID: "o-1", Total: 100})
	fmt.Print(f)
	// Output:
	// What happened:
	//   +0s sagatest gets order.placed {"OrderID":"o-1","Total":100}
	//   +0s sagatest sends payment.take {"Amount":100} to payments
	//   +0s payments gets payment.take {"Amount":100}
	//   +0s payments sends payment.taken {} to sagatest
	//   +0s sagatest gets payment.taken {}
	//   +0s sagatest publishes order.paid {"OrderID":"o-1"}
}

func ExampleSeed() {
	f := sagatest.New(nil, checkout)
	defer f.Close()

	sagatest.Seed(f, checkout, Order{ID: "o-1"})
	f.Deliver(AddressGiven{OrderID: "o-1", Address: "1 Main Street"})
	fmt.Println(sagatest.Instances(f, checkout).One().Data)
	// Output: {o-1 1 Main Street}
}

func ExampleDead() {
	f := sagatest.New(nil, checkout)
	defer f.Close()

	f.Deliver(AddressGiven{OrderID: "o-2"})
	fmt.Println(sagatest.Held[AddressGiven](f).One().Reason)
	f.Advance(time.Hour)
	fmt.Println(sagatest.Dead[AddressGiven](f).One().Message.OrderID, "is dead")
	// Output:
	// saga checkout has no instance with order-id "o-2", and this message cannot start one
	// o-2 is dead
}
