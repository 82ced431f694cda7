package durable_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

func TestACallKeepsItsKeyAndItsAttemptsAcrossRestarts(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("l/call#0", down)
		flow := define(workflow.Foreach("l", items, o.call("call").Retry(handler.Retry{Attempts: 3, Immediate: -1, Delay: time.Minute})))
		w.deploy(flow)
		w.Deliver(begin{"j", 2})
		w.deploy(flow)
		w.Advance(time.Minute)
		found := w.at(workflow.Running, "l/call")
		rig.Equal(t, "progress", []any{found.Attempts, found.LastError.Reason, len(found.State.Notes)}, []any{2, "no route", 0})
		rig.Contains(t, w.Log(), "a workflow's call failed", "no route")

		o.set("l/call#0", nil)
		w.Advance(2 * time.Minute)
		w.completed("l/call#0", "l/call#1")
		w.Deliver(begin{"k", 1})
		_, keys := o.seen()
		rig.Equal(t, "calls, and keys among them", []int{len(keys), len(slices.Compact(keys))}, []int{5, 3})
	})
}

func TestALaterFaultNeitherRepeatsACallNorSendsAnything(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		var mended atomic.Bool
		w.deploy(define(o.call("call"), send("tell"), workflow.Do("faulty", func(context.Context, *run) error {
			if mended.Load() {
				return nil
			}
			return handler.Permanent(errors.New("a bug"))
		})))
		w.Deliver(begin{ID: "j"})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "workflow job, version 1: step faulty: a bug")
		rig.Equal(t, "requests", len(w.requests("tell")), 0)
		mended.Store(true)
		w.retryDead()
		w.completed("call")
		o.want(t, "call")
	})
}

func TestHowACallEndsDecidesWhatIsUndone(t *testing.T) {
	for name, c := range map[string]struct {
		fault  func(context.Context) error
		ending string
		calls  []string
	}{
		"unknown": {down, "attempt 2: no route", []string{"a", "b", "b", "b/undo if unsure/check", "a/undo/back"}},
		"refused": {refused, "refused", []string{"a", "b", "a/undo/back"}},
		"failed":  {func(context.Context) error { return workflow.Fail("sold out") }, "sold out", []string{"a", "b", "a/undo/back"}},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				var o outside
				o.set("b", c.fault)
				w.deploy(define(o.call("a").Undo(o.call("back")), o.call("b").Retry(handler.Retry{Attempts: 2}).Undo(o.call("back")).UndoIfUnsure(o.call("check"))))
				w.Deliver(begin{ID: "j"})
				w.ended("failed at b: " + c.ending)
				o.want(t, c.calls...)
			})
		})
	}
}

func TestACallThatRunsIntoItsDeadlineSpendsOneAttempt(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("a", rig.NewGate().Pass)
		w.flow = define(o.call("a").Retry(handler.Retry{Attempts: 1}).UndoIfUnsure(durable.Call("check", func(context.Context, *run, string) error { return nil })))
		w.Start(handler.Config{Deadline: 200 * time.Millisecond}, w.flow)
		w.Deliver(begin{ID: "j"})
		w.ended("failed at a: attempt 1: context deadline exceeded")
		o.want(t, "a")
	})
}

func TestAFailureBranchTakesThePlaceOfUndoing(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		var o outside
		o.set("b", refused)
		w.deploy(define(note("a").Undo(note("back")), o.call("b").OnFailure(note("instead"))))
		w.Deliver(begin{ID: "j"})
		w.completed("a", "b/failure/instead")
	})
}

func explode(context.Context) error { panic("boom") }

func TestAPanicIsAnAttemptAndKeepsItsStack(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("b", explode)
		o.set("a/undo/back", explode)
		twice := handler.Retry{Attempts: 2, Immediate: -1, Delay: time.Minute}
		bug := workflow.Do("bug", func(ctx context.Context, _ *run) error { return explode(ctx) })
		w.deploy(define(note("first").Undo(bug), workflow.If("many", func(r *run) bool { return len(r.State.Items) > 0 }, bug),
			note("a").Undo(o.call("back").Retry(twice)), o.call("b").Retry(twice)))
		w.Deliver(begin{ID: "j"})
		rig.Contains(t, w.at(workflow.Running, "b").LastError.Detail, "durable_test.explode")
		w.Advance(time.Minute)
		w.Advance(time.Minute)
		found := w.at(workflow.Stuck, "a/undo/back")
		for _, failure := range []*workflow.Failure{found.Failure, found.Obstacle} {
			rig.Contains(t, failure.Reason+failure.Detail, "attempt 2: panic: boom", "durable_test.explode")
		}

		o.set("a/undo/back", nil)
		rig.Must(t, w.instances().Retry(t.Context(), w.node, found.ID))
		w.Deliver(begin{"k", 1})
		parked := w.Parked(store.Retrying) // the plain undo of j, and the plain step of k
		for _, p := range parked {
			rig.Equal(t, "attempts", p.Attempts, 3)
			rig.Contains(t, p.Reason, "panic: boom", "durable_test.explode")
		}
		rig.Equal(t, "failing messages", len(parked), 2)
		w.at(workflow.Running, "first/undo/bug")
	})
}

func TestAHugeErrorIsCutShort(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("a", func(context.Context) error { return errors.New(strings.Repeat("\xff\x00", 5<<20)) })
		w.deploy(define(workflow.PointOfNoReturn(o.call("a").Retry(handler.Retry{Attempts: 1}))))
		w.Deliver(begin{ID: "j"})
		if size := len(w.at(workflow.Stuck, "a").Obstacle.Reason); size > 8<<10 {
			t.Errorf("the reason has %d bytes", size)
		}
	})
}

// freeze stops node A in the call "a", and returns a way to give messages to a node B alone.
func freeze(t *testing.T, w *world, o *outside, flow *durable.Definition[job]) (gate *rig.Gate, b *rig.Node, toB *memqueue.Transport) {
	gate, toB = rig.NewGate(), memqueue.New()
	o.set("a", gate.Pass)
	w.deploy(flow)
	w.Send(begin{ID: "j"})
	gate.Await(t, 1)
	o.set("a", nil)
	return gate, w.Start(handler.Config{Transport: toB}, flow), toB
}

func TestAFrozenProcessCannotAdvanceAWorkflowAgain(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		gate, b, _ := freeze(t, w, &o, define(o.call("a"), o.call("b"), nap("nap")))
		call := rig.One(t, w.Parked(store.Waiting))
		rig.Until(t, "both calls have been made without A's first", func() bool {
			// As once A is taken for dead. Only its handler is frozen, so it may claim the row back.
			w.Exec("UPDATE {parked} SET owner = NULL, due = 1 WHERE id = ? AND owner = ?", call.ID, call.Owner)
			return w.node.Stats().Handled+b.Stats().Handled == 4 // the start, and three steps
		})
		gate.Open()
		w.Settle()
		rig.Equal(t, "notes", w.at(workflow.Waiting, "nap").State.Notes, []string{"a", "b"})
		o.want(t, "a", "a", "b")
		_, keys := o.seen()
		rig.Equal(t, "the key of the second run", keys[1], keys[0])
		rig.Equal(t, "parked messages", w.Count("{parked}"), 0)
		rig.Must(t, errors.Join(b.Stop(), w.node.Health().Err()))
		w.Deliver(begin{ID: "k"})
		o.want(t, "a", "a", "b", "a", "b")
	})
}

func TestACancellationElsewhereDoesNotLoseACallThatIsUnderWay(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		gate, b, _ := freeze(t, w, &o, define(o.call("a").Undo(o.call("back")), o.call("b")))
		rig.Must(t, b.SendLocal(t.Context(), abort{"j"}))
		rig.Until(t, "B has the cancellation", func() bool { return b.Stats().Handled == 1 })
		rig.Must(t, b.Stop())
		gate.Open()
		w.Settle()
		w.ended("cancelled at a: cancelled by abort")
		o.want(t, "a", "a", "a/undo/back")
	})
}

func TestACancellationDoesNotSitOutACallsRetries(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("a", down)
		w.deploy(define(o.call("a").Retry(handler.Retry{Immediate: -1}).UndoIfUnsure(o.call("check"))))
		w.Deliver(begin{ID: "j"})
		w.Deliver(abort{"j"})
		w.ended("cancelled at a: cancelled by abort")
		o.want(t, "a", "a", "a/undo if unsure/check")
	})
}

func TestUndoingGoesOnInReverseAfterAProcessIsCutOff(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		slow := rig.NewGate()
		o.set("if/then/l/b#1", refused)
		o.set("if/then/l/b/undo/back#0", slow.Pass)
		undoable := func(name string) step { return o.call(name).Undo(o.call("back")) }
		flow := define(
			o.call("first").Undo(ask("back")),
			workflow.If("if", func(*run) bool { return true }, workflow.Foreach("l", items, undoable("a"), undoable("b"))),
			o.call("never"))
		w.node = w.Start(handler.Config{StopTimeout: time.Nanosecond}, flow)
		w.Send(begin{"j", 3})
		slow.Await(t, 1)
		o.set("if/then/l/b/undo/back#0", nil)
		w.deploy(flow)
		w.reply("first/undo/back", yes{})
		w.ended("failed at if/then/l/b: refused")
		o.want(t, "first", "if/then/l/a#0", "if/then/l/b#0", "if/then/l/a#1", "if/then/l/b#1",
			"if/then/l/a/undo/back#1", "if/then/l/b/undo/back#0", "if/then/l/b/undo/back#0", "if/then/l/a/undo/back#0")
		if strings.Contains(w.Log(), "context canceled") {
			t.Errorf("the stop spent an attempt:\n%s", w.Log())
		}
	})
}

func TestAnUndoThatKeepsFailingIsVisibleAndCanBeRetried(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("b/undo/back", down)
		w.deploy(define(o.call("a").Undo(o.call("back")), o.call("b").Undo(o.call("back").Retry(handler.Retry{Attempts: 2})), ask("ask")))
		w.Deliver(begin{ID: "j"})
		id := w.at(workflow.Waiting, "ask").ID
		rig.Must(t, w.instances().Cancel(t.Context(), w.node, id, "by phone"))
		w.Settle()
		rig.Equal(t, "obstacle", w.at(workflow.Stuck, "b/undo/back").Obstacle.Reason, "attempt 2: no route")
		rig.Equal(t, "labelled as stuck", w.Count("{instances} WHERE status = 'stuck at b/undo/back'"), 1)

		o.set("b/undo/back", nil)
		rig.Must(t, w.instances().Retry(t.Context(), w.node, id))
		w.Settle()
		w.ended("cancelled at ask: by phone")
		o.want(t, "a", "b", "b/undo/back", "b/undo/back", "b/undo/back", "a/undo/back")
	})
}

func TestPastThePointOfNoReturnARetryAsksOnlyForWhatIsMissing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.deploy(defineParts(lateNotes[abort](), version(1, workflow.PointOfNoReturn(durable.All("all", ask("pay"), ask("ship"))))))
		w.Deliver(begin{ID: "j"}, abort{"j"})
		w.handledLate("{j} ")
		w.replyTo(w.requests("all")[0], yes{"paid"})
		w.replyTo(w.requests("all")[1], no{"no van"})
		rig.Must(t, w.instances().Retry(t.Context(), w.node, w.at(workflow.Stuck, "all").ID))
		w.Settle()
		rig.Equal(t, "requests", len(w.requests("all")), 3)
		w.reply("all", yes{"shipped"})
		w.completed("paid", "shipped")
	})
}

func TestALoopThatNeverWaitsCanBeCancelled(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var passes atomic.Int64
		w.deploy(define(workflow.While("spin", func(*run) bool { return true }, workflow.Do("count", func(context.Context, *run) error {
			passes.Add(1)
			return nil
		}))))
		w.Send(begin{ID: "j"})
		rig.Until(t, "it has gone on after a commit", func() bool { return passes.Load() > 2000 })
		w.Deliver(abort{"j"})
		rig.Equal(t, "instances", w.Count("{instances}"), 0)
	})
}

func TestARefusalDoesNotRuleOutAnEarlierAttemptOfUnknownOutcome(t *testing.T) {
	for name, refusal := range map[string]error{"permanent": handler.Permanent(errors.New("refused")), "failed": workflow.Fail("refused")} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				var o outside
				o.set("a", func(ctx context.Context) error {
					o.set("a", func(context.Context) error { return refusal })
					return down(ctx)
				})
				w.deploy(define(o.call("a").UndoIfUnsure(o.call("check"))))
				w.Deliver(begin{ID: "j"})
				w.ended("failed at a: refused")
				o.want(t, "a", "a", "a/undo if unsure/check")
			})
		})
	}
}

func TestACallThatUsesTheMessagesTransactionIsToldWhyItHasNone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("a", func(ctx context.Context) error { return handler.DB(ctx).Exec("SELECT 1").Error })
		w.deploy(define(o.call("a")))
		w.Deliver(begin{ID: "j"})
		rig.Contains(t, w.at(workflow.Running, "a").LastError.Reason, "handler.DB is nil in a Call", "workflow.Do")
	})
}
