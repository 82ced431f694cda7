package sagatest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
)

func TestTheAddressMayComeFirst(t *testing.T) {
	messages := []handler.Message{OrderPlaced{OrderID: "o-1", Total: 100}, AddressGiven{OrderID: "o-1", Address: "here"}}
	sagatest.EveryOrder(t, messages, func(t *testing.T, order sagatest.Order) {
		f := sagatest.New(t, checkout)
		f.Play(order)
		sagatest.Sent[TakePayment](f).Are(TakePayment{Amount: 100})
		if got := sagatest.Instances(f, checkout).One().Data.Address; got != "here" {
			t.Errorf("the address is %q", got)
		}
	})
}

func TestEveryOrderTriesEachOrderInThreeWays(t *testing.T) {
	messages := []handler.Message{TakePayment{1}, TakePayment{2}, sagatest.With(TakePayment{3}, handler.WithHeader("last", "yes"))}
	tried := map[string]int{}
	sagatest.EveryOrder(t, messages, func(t *testing.T, order sagatest.Order) {
		var runs []string
		f := sagatest.New(t)
		bus := f.Start(handler.Config{}, handler.Handle(func(_ context.Context, s *handler.Scope, m TakePayment) error {
			runs = append(runs, fmt.Sprint(m.Amount, s.Envelope().Headers["last"]))
			return nil
		}))
		f.Play(order)
		tried[fmt.Sprint(runs, bus.Stats().Duplicates)]++
	})
	if len(tried) != 18 || tried["[3yes 1 2] 0"] != 1 || tried["[3yes 1 2] 6"] != 1 || tried["[3yes 3yes 1 1 2 2] 0"] != 1 {
		t.Errorf("tried %v", tried)
	}
}

func TestEveryOrderCatchesASagaThatDependsOnOrder(t *testing.T) {
	hasty := saga.Define("hasty",
		saga.InitiatedBy(correlation.By(orderID, func(m OrderPlaced) string { return m.OrderID }),
			func(context.Context, *saga.Instance[Order], OrderPlaced) error { return nil }),
		saga.InitiatedBy(correlation.By(orderID, func(m AddressGiven) string { return m.OrderID }),
			func(_ context.Context, s *saga.Instance[Order], _ AddressGiven) error {
				s.MarkAsComplete()
				return nil
			}))
	runs := 0
	spyOn(func(s *spy) {
		sagatest.EveryOrder(s, []handler.Message{placed, AddressGiven{OrderID: "o-1"}}, func(s *spy, order sagatest.Order) {
			runs++
			f := sagatest.New(s, hasty)
			f.Play(order)
			sagatest.Instances(f, hasty).None()
		})
	}).mustHaveFailed(t, "the first order that fails is address.given,order.placed\n", "What happened")
	if runs != 2 {
		t.Errorf("%d orders were tried, want it to stop at the second", runs)
	}
}

func TestEveryOrderCatchesACallThatIsNotIdempotent(t *testing.T) {
	charging := func(key func(s *handler.Scope, charges int) string) *spy {
		return spyOn(func(s *spy) {
			sagatest.EveryOrder(s, []handler.Message{placed}, func(s *spy, order sagatest.Order) {
				charges := map[string]bool{}
				f := sagatest.New(s, checkout)
				f.Start(handler.Config{Queue: "payments"}, handler.Handle(func(_ context.Context, s *handler.Scope, _ TakePayment) error {
					charges[key(s, len(charges))] = true
					return nil
				}))
				if f.Play(order); len(charges) != 1 {
					s.Errorf("%d charges", len(charges))
				}
			})
		})
	}
	charging(func(_ *handler.Scope, charges int) string { return fmt.Sprint(charges) }).
		mustHaveFailed(t, "2 charges", "order.placed with discarded runs")
	if s := charging(func(s *handler.Scope, _ int) string { return s.IdempotencyKey("charge") }); s.failed {
		t.Error(s.output.String())
	}
}

func TestEveryOrderRefusesATestThatProvesNothing(t *testing.T) {
	try := func(messages ...handler.Message) *spy {
		return spyOn(func(s *spy) { sagatest.EveryOrder(s, messages, func(*spy, sagatest.Order) {}) })
	}
	try(placed).mustHaveFailed(t, "never gave its order to Play")
	try().mustHaveFailed(t, "1 to 6 messages")
	try(placed, placed, placed, placed, placed, placed, placed).mustHaveFailed(t, "1 to 6 messages")
}
