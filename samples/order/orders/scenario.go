package orders

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sagabus/sagabus/handler"
)

// An Outcome is an event that says how an order has ended.
type Outcome interface {
	handler.Message
	outcome() (orderID, text string)
}

func (m OrderShipped) outcome() (string, string) { return m.OrderID, "shipped as " + m.Tracking }
func (m OrderDropped) outcome() (string, string) {
	return m.OrderID, "dropped, and its stock released (" + m.Reason + ")"
}
func (m PaymentRefunded) outcome() (string, string) { return m.OrderID, "paid too late, and refunded" }

// A Scenario places an order with each kind of card, and tells what becomes of them.
type Scenario struct {
	// prefix keeps its orders apart from those of an earlier run, whose ids are closed for good.
	prefix   string
	outcomes chan Outcome
}

// scenarioOutcomes is how many there are to wait for: one for each order, and a refund.
const scenarioOutcomes = 5

// NewScenario returns a scenario to be played once.
func NewScenario() *Scenario {
	return &Scenario{fmt.Sprint(time.Now().UnixMilli(), "-"), make(chan Outcome, 2*scenarioOutcomes)}
}

// Watcher returns the handler through which the scenario sees outcomes. Some bus must run it.
func (s *Scenario) Watcher() handler.Handler {
	return handler.Handle(func(ctx context.Context, _ *handler.Scope, m Outcome) error {
		if id, _ := m.outcome(); strings.HasPrefix(id, s.prefix) {
			select {
			case s.outcomes <- m:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	}, handler.For(OrderShipped{}, OrderDropped{}, PaymentRefunded{}))
}

// Play places the orders, and prints their outcomes until it has seen them all.
func (s *Scenario) Play(ctx context.Context, bus *handler.Bus, out io.Writer) error {
	for _, card := range []Card{GoodCard, EmptyCard, SilentCard, SlowCard} {
		order := PlaceOrder{s.prefix + string(card), []Line{{"teapot", 1}, {"cup", 4}}, 5900, card}
		if err := bus.Send(ctx, OrdersQueue, order); err != nil {
			return err
		}
	}
	for seen := map[Outcome]bool{}; len(seen) < scenarioOutcomes; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case m := <-s.outcomes:
			if id, text := m.outcome(); !seen[m] { // a handler may run twice
				seen[m] = true
				fmt.Fprintf(out, "The order with the %s card is %s.\n", strings.TrimPrefix(id, s.prefix), text)
			}
		}
	}
	return nil
}
