package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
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
