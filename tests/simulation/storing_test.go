package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

// A round strikes each store of waiting messages only once, and seldom with a running one among them.
func TestMessagesBehindASlowHandlerKeepTheirOrderWhenStoringThemReportsFailure(t *testing.T) {
	for _, at := range []point{before(storing), after(storing)} {
		t.Run(string(at), func(t *testing.T) {
			rig.Each(t, func(t *testing.T, w *rig.World) {
				p, gate := &process{fate: &fate{random: rand.New(rand.NewPCG(0, 0))}}, rig.NewGate()
				rule := correlation.By(byID, func(opening) string { return "slow" })
				node := w.Start(handler.Config{Store: openStore(t, w, p), Prefetch: 8}, saga.Define(toAccount,
					saga.InitiatedBy(rule, func(ctx context.Context, s *saga.Instance[account], m opening) error {
						s.Publish(noting(m))
						return gate.Pass(ctx)
					})))
				p.started.Store(true)
				var want []noting
				send := func(n int) {
					for range n {
						want = append(want, noting{ID: fmt.Sprint(len(want))})
						w.Send(opening(want[len(want)-1]))
					}
				}
				send(1)
				gate.Await(t, 1)
				p.arm(fault{point: at, blow: failure})
				send(4)
				rig.Until(t, "storing them is struck", func() bool { return len(p.waiting()) == 0 })
				send(1)
				gate.Open()
				w.Settle()
				rig.Equal(t, "handled", rig.Sent[noting](w), want)
				rig.Equal(t, "parked", w.Count("{parked}"), 0)
				rig.Equal(t, "in lines", w.Count("{lines}"), 0)
				rig.Equal(t, "duplicates", node.Stats().Duplicates, 0)
			})
		})
	}
}

// The failed message is still in hand, with its row as it was, when those claimed with it are loaded again.
func TestARetryKeepsItsPlaceWhenItsCommitReportsFailure(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		p, gate := &process{fate: &fate{}}, rig.NewGate()
		config := handler.Config{Store: openStore(t, w, p), Retry: handler.Retry{Attempts: 2, Immediate: -1, Delay: time.Second}}
		w.Start(config, saga.Define(toAccount, saga.InitiatedBy(correlation.By(byID, func(opening) string { return "one" }),
			func(ctx context.Context, s *saga.Instance[account], m opening) error {
				if m.ID == "failing" && s.Envelope().Attempt == 1 {
					p.arm(fault{point: after(committing), blow: failure})
					return errScripted
				}
				s.Publish(noting(m))
				return gate.Pass(ctx)
			})))
		p.started.Store(true)
		// The slow one gets the others stored, and the quick one gets the last two claimed together.
		want := []noting{{ID: "slow"}, {ID: "quick"}, {ID: "failing"}, {ID: "later"}}
		for _, m := range want {
			w.Send(opening(m))
		}
		rig.Until(t, "all are stored", func() bool { return w.Count("{lines}") == len(want) })
		gate.Open()
		w.Settle()
		w.Advance(time.Minute)
		rig.Equal(t, "handled", rig.Sent[noting](w), want)
	})
}

func TestAStopKeepsRedeliveriesThroughOneFailure(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		p, gate := &process{fate: &fate{}}, rig.NewGate()
		held := gatedTransport{w.Transport, gate}
		w.Send(noting{})
		earlier, err := w.Transport.Consume(t.Context(), rig.Queue, 1)
		rig.Must(t, err)
		_, err = earlier.Receive(t.Context())
		rig.Must(t, errors.Join(err, earlier.Close()))

		node := w.Start(handler.Config{Store: openStore(t, w, p), Transport: held},
			handler.Handle(func(context.Context, *handler.Scope, noting) error { return nil }))
		gate.Await(t, 1)
		p.started.Store(true)
		p.arm(fault{point: before(keeping), blow: failure})
		rig.Must(t, node.Stop())
		rig.Equal(t, "faults left", len(p.waiting()), 0)
		rig.Equal(t, "stored", w.Count("{parked}"), 1)
	})
}

// A gatedTransport holds what a consumer has received at a gate, until that opens or the bus stops.
type gatedTransport struct {
	transport.Transport
	gate *rig.Gate
}

func (g gatedTransport) Consume(ctx context.Context, queue string, window int) (transport.Consumer, error) {
	consumer, err := g.Transport.Consume(ctx, queue, window)
	return gatedConsumer{consumer, g.gate}, err
}

type gatedConsumer struct {
	transport.Consumer
	gate *rig.Gate
}

func (g gatedConsumer) Receive(ctx context.Context) ([]transport.Delivery, error) {
	deliveries, err := g.Consumer.Receive(ctx)
	_ = g.gate.Pass(ctx) // they are handed over all the same
	return deliveries, err
}
