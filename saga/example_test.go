package saga_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
)

type (
	OrderPlaced struct {
		OrderID string
		Total   int64
	}
	TakePayment struct {
		OrderID string
		Amount  int64
	}
	PaymentTaken   struct{ OrderID, Receipt string }
	PaymentOverdue struct{}
	Chargeback     struct{ Receipt string }
)

func (OrderPlaced) MessageName() string    { return "orders.placed" }
func (TakePayment) MessageName() string    { return "payments.take" }
func (PaymentTaken) MessageName() string   { return "payments.taken" }
func (PaymentOverdue) MessageName() string { return "orders.payment-overdue" }
func (Chargeback) MessageName() string     { return "payments.chargeback" }

type Order struct {
	ID, Receipt string
	Total       int64
}

var orderID = correlation.NewKey("order-id", func(o *Order) *string { return &o.ID })

// placed starts each example's saga: it asks for the payment and allows it a day.
var placed = saga.InitiatedBy(correlation.By(orderID, func(m OrderPlaced) string { return m.OrderID }),
	func(_ context.Context, s *saga.Instance[Order], m OrderPlaced) error {
		s.Data.Total = m.Total
		s.Send("payments", TakePayment{OrderID: s.Data.ID, Amount: m.Total})
		s.SetTimeout("payment", 24*time.Hour, PaymentOverdue{})
		s.SetStatus("awaiting payment")
		return nil
	})

var overdue = saga.OnTimeout(func(_ context.Context, s *saga.Instance[Order], _ PaymentOverdue) error {
	fmt.Println(s.Data.ID, "is overdue")
	s.SetStatus("unpaid")
	s.MarkAsClosed()
	return nil
})

var paid = saga.HandledBy(correlation.By(orderID, func(m PaymentTaken) string { return m.OrderID }),
	func(_ context.Context, s *saga.Instance[Order], m PaymentTaken) error {
		fmt.Println(s.Data.ID, "is paid")
		s.Data.Receipt = m.Receipt
		s.CancelTimeout("payment")
		s.SetStatus("paid")
		return nil
	})

func Example() {
	f := sagatest.New(nil, saga.Define("checkout", placed, paid, overdue))
	defer f.Close()
	f.Deliver(PaymentTaken{OrderID: "a"}) // early, so it is held
	f.Deliver(OrderPlaced{OrderID: "a", Total: 100})
	f.Deliver(OrderPlaced{OrderID: "b", Total: 200})
	f.Advance(24 * time.Hour)
	// Output:
	// a is paid
	// b is overdue
}

// A handler sets the receipt, and from then on it finds the instance too.
func Example_secondKey() {
	receipt := correlation.NewKey("receipt", func(o *Order) *string { return &o.Receipt })
	f := sagatest.New(nil, saga.Define("checkout", placed, paid, overdue,
		saga.HandledBy(correlation.By(receipt, func(m Chargeback) string { return m.Receipt }),
			func(_ context.Context, s *saga.Instance[Order], _ Chargeback) error {
				fmt.Println(s.Data.ID, "is disputed")
				return nil
			})))
	defer f.Close()
	f.Deliver(OrderPlaced{OrderID: "a"})
	f.Deliver(PaymentTaken{OrderID: "a", Receipt: "r-1"})
	f.Deliver(Chargeback{Receipt: "r-1"})
	// Output:
	// a is paid
	// a is disputed
}

// The key is a struct of a UUID and a string.
func Example_compositeKey() {
	type TenantOrder struct {
		Tenant uuid.UUID
		Order  string
	}
	type Data struct{ Key TenantOrder }
	acme := uuid.MustParse("3f2504e0-4f89-41d3-9a0c-0305e82c3301")
	key := correlation.NewKey("tenant-order", func(d *Data) *TenantOrder { return &d.Key })
	f := sagatest.New(nil, saga.Define("checkout",
		saga.InitiatedBy(correlation.By(key, func(m OrderPlaced) TenantOrder { return TenantOrder{acme, m.OrderID} }),
			func(_ context.Context, s *saga.Instance[Data], _ OrderPlaced) error {
				fmt.Println(s.Data.Key, s.IsNew())
				return nil
			})))
	defer f.Close()
	f.Deliver(OrderPlaced{OrderID: "a"})
	f.Deliver(OrderPlaced{OrderID: "a"})
	// Output:
	// {3f2504e0-4f89-41d3-9a0c-0305e82c3301 a} true
	// {3f2504e0-4f89-41d3-9a0c-0305e82c3301 a} false
}

// A chargeback names its order in a header, or else its instance in the body.
func Example_headerAndInstanceID() {
	disputed := func(_ context.Context, s *saga.Instance[Order], _ Chargeback) error {
		fmt.Println(s.Data.ID, "is disputed")
		return nil
	}
	checkout := saga.Define("checkout", placed, overdue,
		saga.HandledBy(correlation.ByHeader[Chargeback](orderID, "order"), disputed),
		saga.HandledBy(correlation.ByInstance[Order](func(m Chargeback) string { return m.Receipt }), disputed))
	f := sagatest.New(nil, checkout)
	defer f.Close()
	f.Deliver(OrderPlaced{OrderID: "a"})
	f.Deliver(Chargeback{}, handler.WithHeader("order", "a"))
	f.Deliver(Chargeback{Receipt: sagatest.Instances(f, checkout).One().ID})
	// Output:
	// a is disputed
	// a is disputed
}

func ExampleOnReply() {
	f := sagatest.New(nil, saga.Define("checkout", placed, overdue,
		saga.OnReply(func(_ context.Context, s *saga.Instance[Order], m PaymentTaken) error {
			fmt.Println(s.Data.ID, "has receipt", m.Receipt)
			return nil
		})))
	defer f.Close()
	f.Deliver(OrderPlaced{OrderID: "a"})
	sagatest.Sent[TakePayment](f).One().Reply(PaymentTaken{Receipt: "r-1"})
	// Output: a has receipt r-1
}

func ExampleOnLate() {
	f := sagatest.New(nil, saga.Define("checkout", placed, paid, overdue,
		saga.OnLate(func(_ context.Context, _ *handler.Scope, m PaymentTaken, ended saga.Ending[Order]) error {
			fmt.Println("refund", m.OrderID, "which ended as", ended.Status)
			return nil
		})))
	defer f.Close()
	f.Deliver(OrderPlaced{OrderID: "a"})
	f.Advance(48 * time.Hour)
	f.Deliver(PaymentTaken{OrderID: "a"})
	// Output:
	// a is overdue
	// refund a which ended as unpaid
}

// The saga has a plain handler on its own bus make the call, and hears if that fails for good.
func ExampleOnFailure() {
	f := sagatest.New(nil)
	defer f.Close()
	f.Start(handler.Config{Queue: "payments"},
		handler.Handle(func(context.Context, *handler.Scope, TakePayment) error {
			return handler.Permanent(errors.New("card stolen"))
		}),
		saga.Define("checkout", placed, overdue,
			saga.OnFailure(func(_ context.Context, s *saga.Instance[Order], _ TakePayment, failure handler.Failure) error {
				fmt.Println(s.Data.ID, "failed:", failure)
				s.MarkAsComplete()
				return nil
			})))
	f.Deliver(OrderPlaced{OrderID: "a"})
	// Output: a failed: card stolen
}

func ExampleDefinition_HoldFor() {
	f := sagatest.New(nil, saga.Define("checkout", placed, paid, overdue).HoldFor(time.Minute))
	defer f.Close()
	f.Deliver(PaymentTaken{OrderID: "a"})
	f.Advance(time.Minute)
	fmt.Println(sagatest.Dead[PaymentTaken](f).One().Reason)
	// Output: saga checkout has no instance with order-id "a", and this message cannot start one
}

func ExampleUpgrade() {
	type OrderV1 struct {
		ID    string
		Total float64 // in euros
	}
	first := saga.Define("checkout", saga.InitiatedBy(
		correlation.By(correlation.NewKey("order-id", func(o *OrderV1) *string { return &o.ID }), func(m OrderPlaced) string { return m.OrderID }),
		func(_ context.Context, s *saga.Instance[OrderV1], _ OrderPlaced) error {
			s.Data.Total = 12.5
			return nil
		}))
	f := sagatest.New(nil, first)
	defer f.Close()
	f.Deliver(OrderPlaced{OrderID: "a"})

	second := saga.Define("checkout", placed, overdue).Upgrades(
		saga.Upgrade(func(old OrderV1) (Order, error) { return Order{ID: old.ID, Total: int64(old.Total * 100)}, nil }))
	f.Start(handler.Config{}, second)
	fmt.Println(sagatest.Instances(f, second).One().Data.Total, "cents")
	// Output: 1250 cents
}

func ExampleInstances() {
	ctx := context.Background()
	checkout := saga.Define("checkout", placed, paid, overdue).KeepHistory(30 * 24 * time.Hour)
	f := sagatest.New(nil, checkout)
	defer f.Close()
	f.Deliver(OrderPlaced{OrderID: "a", Total: 100})
	f.Deliver(PaymentTaken{OrderID: "a", Receipt: "r-1"})

	orders := checkout.In(f.Store(), sagatest.Queue)
	order, _ := orders.Find(ctx, orderID.Is("a"))
	history, _ := orders.History(ctx, order.ID)
	for _, entry := range history {
		fmt.Printf("%s sent %d and left it %s\n", entry.Message.Type, len(entry.Sent), entry.Status)
	}

	// A later build adds a key, and indexes the instances that are there.
	receipt := correlation.NewKey("receipt", func(o *Order) *string { return &o.Receipt })
	orders = saga.Define("checkout", placed, paid, overdue, saga.IndexedBy(receipt)).In(f.Store(), sagatest.Queue)
	indexed, _ := orders.Reindex(ctx)
	order, _ = orders.Find(ctx, receipt.Is("r-1"))
	fmt.Println(indexed, "indexed; r-1 is of order", order.Data.ID)
	// Output:
	// a is paid
	// orders.placed sent 2 and left it awaiting payment
	// payments.taken sent 0 and left it paid
	// 1 indexed; r-1 is of order a
}
