package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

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
