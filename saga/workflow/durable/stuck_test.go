package durable_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

func (w *world) retryAt(step string) {
	w.t.Helper()
	rig.Must(w.t, w.instances().Retry(w.t.Context(), w.node, w.at(workflow.Stuck, step).ID))
	w.Settle()
}

func TestARefundThatIsConfirmedWhileStuckIsNotAskedForAgain(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.deploy(defineParts(lateNotes[yes](), version(1, note("a").Undo(ask("refund").Timeout(time.Hour)), nap("nap"))))
		w.Deliver(begin{ID: "j"}, abort{"j"})
		w.Advance(time.Hour)
		w.reply("a/undo/refund", yes{"slow"})
		w.retryAt("a/undo/refund")
		rig.Equal(t, "refunds", len(w.requests("a/undo/refund")), 1)
		w.ended("cancelled at nap: cancelled by abort")
		w.handledLate()
	})
}

func TestEventsThatComeWhileStuckAreKeptForTheRetry(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		fan := durable.FanOut("fan", items, send("each").Await(onEventFor("fan"), onNo()))
		w.deploy(defineParts(events, lateNotes[event](), version(1, workflow.PointOfNoReturn(fan))))
		w.Deliver(begin{"j", 3})
		w.replyTo(w.requests("fan")[0], no{"closed"})
		w.Deliver(event{"j", 1, "b"})
		w.retryAt("fan")
		rig.Equal(t, "requests", len(w.requests("fan")), 5)
		w.Deliver(event{"j", 0, "a"}, event{"j", 2, "c"})
		w.completed("b", "a", "c")
		w.handledLate()
	})
}

func TestAFaultInAPlainUndoLeavesItStuckAtThatStep(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var mended atomic.Bool
		w.Exec("CREATE TABLE credits (step TEXT)")
		credit := func(name string, works func() bool) step {
			return workflow.Do(name, func(ctx context.Context, r *run) error {
				if err := handler.DB(ctx).Exec("INSERT INTO credits VALUES (?)", r.Address()).Error; err != nil || works() {
					return err
				}
				return errors.New("the ledger is closed")
			})
		}
		w.flow = define(note("a").Undo(ask("ask"), credit("back", mended.Load)), note("b").Undo(credit("back", func() bool { return true })), nap("nap"))
		w.node = w.Start(handler.Config{Retry: handler.Retry{Attempts: 2}}, w.flow)
		w.Deliver(begin{ID: "j"}, abort{"j"})
		w.reply("a/undo/ask", yes{})
		w.parked(store.Dead)
		rig.Contains(t, w.at(workflow.Stuck, "a/undo/back").Obstacle.Reason, "the ledger is closed")
		rig.Equal(t, "credits", w.Count("credits"), 1)

		mended.Store(true)
		w.retryAt("a/undo/back")
		w.ended("cancelled at nap: cancelled by abort")
		rig.Equal(t, "credits", w.Count("credits"), 2)
	})
}
