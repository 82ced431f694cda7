package durable_test

import (
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/saga/workflow"
)

func TestAToolWithNoneOfTheTypesSeesAndSteersAnInstance(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("a/undo/back", refused)
		w.deploy(define(note("a").Undo(o.call("back")), workflow.Foreach("l", items, note("b"), ask("ask").Timeout(time.Hour))))
		w.Deliver(begin{"j", 1})

		var registry wiring.Registry[handler.Scope]
		w.flow.Register(&registry)
		description, isWorkflow := flowshape.ReadDescription(rig.One(t, registry.Sagas).Detail)
		rig.Equal(t, "is a workflow", isWorkflow, true)
		type marks = map[string]flowshape.Mark
		look := func(label string, want marks) (id string, view flowshape.View) {
			t.Helper()
			row := rig.One(t, w.Instances())
			view, err := flowshape.Read(row.Data)
			rig.Must(t, err)
			rig.Equal(t, "label", row.Status, label)
			rig.Equal(t, "marks", view.Marks(description.Steps(view.Version)), want)
			return row.ID.String(), view
		}

		id, view := look("waiting at l/ask", marks{"a": flowshape.Finished, "l": flowshape.Open, "l/b": flowshape.Finished, "l/ask": flowshape.Current})
		rig.Equal(t, "the wait", []any{view.Pending.Awaits, view.Pending.Deadline, view.CanCancel(), view.CanRetry()},
			[]any{[]string{"yes", "no"}, w.Clock.Now().Add(time.Hour), true, false})

		cancel := flowshape.CancelMessage("job", id, "by phone")
		w.SendRaw(cancel.Headers, cancel.Body)
		w.Settle()
		_, view = look("stuck at a/undo/back", marks{"a": flowshape.Open, "a/undo/back": flowshape.Current, "l/b": flowshape.Finished, "l/ask": flowshape.Interrupted})
		rig.Equal(t, "the trouble", []any{view.Failure.Reason, view.Obstacle.Reason, view.CanCancel(), view.CanRetry()}, []any{"by phone", "refused", false, true})

		o.set("a/undo/back", nil)
		retry := flowshape.RetryMessage("job", id)
		w.SendRaw(retry.Headers, retry.Body)
		w.Settle()
		w.ended("cancelled at l/ask: by phone")

		_, err := flowshape.Read(`{"ID":"a plain saga"}`)
		rig.Fails(t, err, "not that of a workflow")
	})
}
