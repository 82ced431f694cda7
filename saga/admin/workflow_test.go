package admin_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

type trip struct{ ID string }

func (trip) MessageName() string { return "trip.planned" }

type confirmed struct{ ID string }

func (confirmed) MessageName() string { return "trip.confirmed" }

func trips(canRelease *atomic.Bool) handler.Handler {
	type run = *workflow.Run[trip]
	key := correlation.NewKey("trip", func(t *trip) *string { return &t.ID })
	release := func(context.Context, run, string) error {
		if canRelease.Load() {
			return nil
		}
		return handler.Permanent(errors.New("the hotel does not answer"))
	}
	return durable.Define("trip",
		durable.StartedBy(correlation.By(key, func(m trip) string { return m.ID }), func(*trip, trip) {}),
		durable.Receives(correlation.By(key, func(m confirmed) string { return m.ID })),
		durable.Version(1,
			durable.Call("book", func(context.Context, run, string) error { return nil }).Undo(durable.Call("release", release)),
			workflow.Foreach("nights", func(run) []int { return []int{1, 2} },
				durable.Sleep("sleep", func(_ run, now time.Time) time.Time { return now.Add(time.Hour) })),
			durable.Await("confirm", durable.On(func(run, confirmed) error { return nil })),
		))
}

func TestAWorkflowIsFoundByStepAndSteered(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		var canRelease atomic.Bool
		f := start(t, address, trips(&canRelease))
		finds := func(want int, filter admin.InstanceFilter) {
			t.Helper()
			if got := must(f.ops.Instances(t.Context(), filter, admin.Paging{})).Items; len(got) != want {
				t.Fatalf("%+v finds %d, want %d", filter, len(got), want)
			}
		}
		f.Send(trip{"t"})
		s := f.story("t", "waiting at nights/sleep")
		id, steps := s.InstanceID, s.Workflow.Steps
		if steps[0].Mark != "finished" || steps[1].Pass != 1 || steps[1].Passes != 2 || steps[1].Branches[0].Steps[0].Mark != "current" || steps[2].Mark != "" {
			t.Fatalf("got %+v", steps)
		}
		for step, want := range map[string]int{"nights": 1, "sleep": 1, "nights/sleep": 1, "confirm": 0, "night": 0} {
			finds(want, admin.InstanceFilter{Step: step})
		}
		f.fails(f.ops.CancelTimeout(t.Context(), ada, id, s.Instance.Timeouts[0].ID), admin.ErrConflict, "needs its timers")
		f.fails(f.ops.RetryWorkflow(t.Context(), ada, id), admin.ErrConflict, "not stuck")
		f.clock.Advance(time.Hour)
		f.ok(f.ops.FireTimeout(t.Context(), ada, id, f.story("t", "due at 2030-01-01 02:00").Instance.Timeouts[0].ID))
		f.story("t", "Step confirm waits for trip.confirmed")
		finds(0, admin.InstanceFilter{Stuck: true})

		f.ok(f.ops.CancelWorkflow(t.Context(), ada, id))
		f.story("t", "cancelled by ada: incident 7", "until an operator retries it", "the hotel does not answer")
		finds(1, admin.InstanceFilter{Stuck: true, Step: "release"})
		if e := must(f.ops.Status(t.Context())).Endpoints[1]; e.Stuck.Count != 1 || !e.NeedsAttention() || !e.Sagas[1].IsWorkflow {
			t.Fatalf("got %+v", e)
		}
		f.fails(f.ops.CancelWorkflow(t.Context(), ada, id), admin.ErrConflict, "undone already")
		canRelease.Store(true)
		f.ok(f.ops.RetryWorkflow(t.Context(), ada, id))
		if s = f.story("t", "It ended", `with status "cancelled`); len(s.Actions) != 3 {
			t.Fatalf("got %+v", s.Actions)
		}
	})
}
