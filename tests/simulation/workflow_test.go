package simulation

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

// A trip is a workflow's state, and the message that starts it.
type trip struct {
	ID                string
	Declined, Ignored bool // what becomes of its charge
	Cancelled         bool // a cancellation has been sent
}

type (
	cancellation struct{ Trip string }
	charge       trip
	charged      struct{ OK bool }
	// A stage is published by a step. Run is as in a fact.
	stage struct {
		Trip, Step string
		Run        int64
	}
)

func (trip) MessageName() string         { return "trip" }
func (cancellation) MessageName() string { return "cancellation" }
func (charge) MessageName() string       { return "charge" }
func (charged) MessageName() string      { return "charged" }
func (stage) MessageName() string        { return "stage" }

var byTrip = correlation.NewKey("id", func(t *trip) *string { return &t.ID })

func (v service) trips() []handler.Handler {
	return []handler.Handler{v.tripWorkflow(), handler.Handle(func(_ context.Context, s *handler.Scope, m charge) error {
		if !m.Ignored {
			s.Reply(charged{!m.Declined})
		}
		return nil
	})}
}

func (v service) tripWorkflow() *durable.Definition[trip] {
	type run = *workflow.Run[trip]
	announce := func(step string) *durable.Sending[trip] {
		return durable.Publish(step, func(r run) stage { return stage{r.State.ID, step, v.runs.Add(1)} })
	}
	call := func(step string, flaky bool) *durable.Calling[trip] {
		return durable.Call(step, func(_ context.Context, r run, key string) error {
			v.outside.call(v.process, r.Address()+" "+r.State.ID, key)
			if v.survives(inHandler); flaky && v.roll(3) == 0 {
				return errScripted
			}
			return nil
		}).Retry(handler.Retry{Attempts: 3, Delay: time.Second})
	}
	paid := durable.On(func(_ run, m charged) error {
		if !m.OK {
			return workflow.Fail("declined")
		}
		return nil
	})
	return durable.Define("trip",
		durable.StartedBy(correlation.By(byTrip, func(m trip) string { return m.ID }), func(state *trip, m trip) { *state = m }),
		durable.CancelledBy(correlation.By(byTrip, func(m cancellation) string { return m.Trip })),
		durable.Version(1,
			announce("book").Undo(announce("unbook")),
			call("reserve", true).Undo(call("release", false)).UndoIfUnsure(call("release", false)),
			durable.Send("charge", rig.Queue, func(r run) charge { return charge(*r.State) }).Await(paid).Timeout(time.Minute),
			announce("pay").Undo(announce("refund")),
			call("pack", false),
			announce("go"),
		),
	).HoldFor(forEver)
}

// outside is what handlers call without a transaction.
type outside struct {
	mu   sync.Mutex
	keys map[string][]string // the distinct idempotency keys of each call
}

func (o *outside) call(from *process, what, key string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !from.killed.Load() && !slices.Contains(o.keys[what], key) {
		o.keys[what] = append(o.keys[what], key)
	}
}

// checkTrips requires each workflow to have ended, with each step taken once and either all or none undone.
func (r *round) checkTrips() {
	stages := rig.Sent[stage](r.World)
	slices.SortFunc(stages, func(a, b stage) int { return int(a.Run - b.Run) })
	stories := map[string]string{}
	for _, s := range stages {
		stories[s.Trip] += s.Step + " "
	}
	instances := service{}.tripWorkflow().In(r.Store, rig.Queue)
	for _, t := range r.trips {
		_, err := instances.Find(r.t.Context(), byTrip.Is(t.ID))
		ended, ok := errors.AsType[*saga.EndedError](err)
		if !ok {
			r.broken("a workflow runs to its end", "%+v has not ended: %v", t, err)
			continue
		}
		status, _, _ := strings.Cut(ended.Status, " ")
		allowed := []string{"failed: book unbook "}
		if !t.Declined && !t.Ignored {
			allowed = append(allowed, "completed: book pay go ")
		}
		if t.Cancelled {
			allowed = append(allowed, "cancelled: book unbook ", "cancelled: book pay refund unbook ")
		}
		if story := status + ": " + stories[t.ID]; !slices.Contains(allowed, story) {
			r.broken("a workflow takes and undoes each step once", "%+v was %q", t, story)
		}
		releases := len(r.outside.keys["reserve/undo/release "+t.ID]) + len(r.outside.keys["reserve/undo if unsure/release "+t.ID])
		if reserves := len(r.outside.keys["reserve "+t.ID]); reserves != 1 || releases > 1 || (releases == 0) != (status == "completed") {
			r.broken("a workflow undoes its calls", "%+v is %s after %d reservations and %d releases", t, status, reserves, releases)
		}
		r.seen["trip "+status]++
	}
}
