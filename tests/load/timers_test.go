package load

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/transport"
)

type (
	trialOver struct{}
	verdict   struct{ Visited bool }
)

func (trialOver) MessageName() string { return "trial-over" }
func (verdict) MessageName() string   { return "verdict" }

// trials is a saga that says whether a customer's visit came within an hour. The options are the visit's.
func trials(onVisit func(context.Context) error, options ...handler.Option) handler.Handler {
	id := customerID()
	return saga.Define("trial",
		saga.InitiatedBy(correlation.By(id, func(m signUp) string { return m.ID }), func(_ context.Context, s *saga.Instance[customer], _ signUp) error {
			s.RequestTimeout(time.Hour, trialOver{})
			return nil
		}),
		saga.HandledBy(correlation.By(id, func(m visit) string { return m.ID }), func(ctx context.Context, s *saga.Instance[customer], _ visit) error {
			s.Publish(verdict{Visited: true})
			s.MarkAsComplete()
			return onVisit(ctx)
		}, options...),
		saga.OnTimeout(func(_ context.Context, s *saga.Instance[customer], _ trialOver) error {
			s.Publish(verdict{})
			s.MarkAsComplete()
			return nil
		}),
	)
}

func atOnce(context.Context) error { return nil }

const onTrial = 20

// startTrials starts one more than onTrial, whose customer will not visit.
func startTrials(w *rig.World) {
	for i := range onTrial + 1 {
		w.Send(signUp{ID: fmt.Sprint(i)})
	}
	w.Settle()
}

func visitInTime(w *rig.World) {
	for i := range onTrial {
		w.Send(visit{ID: fmt.Sprint(i)})
	}
	w.Clock.Advance(time.Hour + time.Second) // so the visits are stored only after the timeouts are due
}

func wantVisitsFirst(t *testing.T, w *rig.World) {
	t.Helper()
	w.Settle()
	visited := map[bool]int{}
	for _, v := range rig.Sent[verdict](w) {
		visited[v.Visited]++
	}
	rig.Equal(t, "trials by whether they saw their visit", visited, map[bool]int{true: onTrial, false: 1})
	wantNothingLeft(t, w)
}

func TestTimeoutsDoNotOvertakeEventsThatWaitForASlot(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate, open := newGate(t)
		w.Start(handler.Config{Concurrency: 2}, trials(atOnce), chores(gate))
		startTrials(w)
		sendChores(w, 2)
		gate.Await(t, 2)
		visitInTime(w)
		awaitStored(t, w, trialOver{}, onTrial+1)
		open()
		wantVisitsFirst(t, w)
	})
}

func TestTimeoutsDoNotOvertakeEventsThatWaitUnderALimit(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate, open := newGate(t)
		w.Start(handler.Config{}, trials(gate.Pass, handler.WithConcurrency(1)))
		startTrials(w)
		visitInTime(w)
		rig.Until(t, "the trial with no visit has ended", func() bool { return len(rig.Sent[verdict](w)) > 0 })
		open()
		wantVisitsFirst(t, w)
	})
}

func TestTimeoutsDoNotOvertakeEventsThatAreStillInTheQueue(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate, open := newGate(t)
		w.Start(handler.Config{Concurrency: 2, Prefetch: 10}, trials(atOnce), chores(gate))
		startTrials(w)
		sendChores(w, 100)
		gate.Await(t, 2)
		visitInTime(w)
		awaitPolls(t, w, 4)
		open()
		wantVisitsFirst(t, w)
	})
}

// A purger is a transport whose queue is purged of each message as it comes, until the purging ends.
type purger struct {
	transport.Transport
	purging atomic.Bool
	purged  atomic.Int64
}

func (p *purger) Send(ctx context.Context, batch []transport.Outgoing) (errs []error) {
	for _, m := range batch {
		if p.purging.Load() && m.Queue == rig.Queue {
			p.purged.Add(1)
			errs = append(errs, nil)
		} else {
			errs = append(errs, p.Transport.Send(ctx, []transport.Outgoing{m})...)
		}
	}
	return errs
}

// purgeWhenDue delivers a message, and purges all that the bus sends itself until two hours later.
func purgeWhenDue(w *rig.World, first handler.Message, handlers ...handler.Handler) (purged int64) {
	p := &purger{Transport: w.Transport}
	p.purging.Store(true)
	w.Start(handler.Config{Transport: p}, handlers...)
	w.Deliver(first)
	w.Advance(time.Hour)
	w.Advance(time.Hour)
	p.purging.Store(false)
	w.Advance(time.Minute)
	return p.purged.Load()
}

func TestAPurgeLosesNoTimeout(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		if purgeWhenDue(w, signUp{ID: "a"}, trials(atOnce)) == 0 {
			t.Error("nothing was purged")
		}
		rig.Equal(t, "verdicts", rig.Sent[verdict](w), []verdict{{}})
		rig.Equal(t, "markers", w.Count("{markers}"), 0)
	})
}

func TestAPurgeLosesNoEndOfAHold(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		if purgeWhenDue(w, visit{ID: "nobody"}, customers(nil).HoldFor(time.Hour)) == 0 {
			t.Error("nothing was purged")
		}
		rig.Equal(t, "the cause", rig.One(t, w.Parked(store.Dead)).Cause, store.HoldEnded)
	})
}

func TestAPurgeLosesNoMessageThatAHandlerDeferred(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var got atomic.Int64
		purgeWhenDue(w, chore{},
			handler.Handle(func(_ context.Context, s *handler.Scope, _ chore) error {
				s.Defer(time.Hour, ping{})
				return nil
			}),
			handler.Handle(func(context.Context, *handler.Scope, ping) error {
				got.Add(1)
				return nil
			}))
		rig.Equal(t, "deferred messages handled", got.Load(), 1)
	})
}

func TestAPurgeLosesNoMessageThatTheBusDeferred(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		p := &purger{Transport: w.Transport}
		p.purging.Store(true)
		n := w.Start(handler.Config{Transport: p}, pings())
		rig.Must(t, n.Defer(t.Context(), time.Hour, ping{}))
		w.Advance(time.Hour)
		p.purging.Store(false)
		w.Advance(time.Minute)
		rig.Equal(t, "handled", n.Stats().Handled, 1)
	})
}

func TestAPurgeLosesNoCallOfAWorkflow(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var calls atomic.Int64
		call := func(context.Context, *workflow.Run[customer], string) error {
			if calls.Add(1) == 2 {
				return errors.New("a blip")
			}
			return nil
		}
		purgeWhenDue(w, signUp{ID: "a"}, durable.Define("welcome",
			durable.StartedBy(correlation.By(customerID(), func(m signUp) string { return m.ID }), func(*customer, signUp) {}),
			durable.Version(1,
				durable.Call("first", call),
				durable.Call("second", call),
				durable.Sleep("rest", func(_ *workflow.Run[customer], now time.Time) time.Time { return now.Add(time.Minute) }),
				durable.Call("third", call),
			)))
		w.Advance(time.Minute)
		rig.Equal(t, "calls, with one that failed", calls.Load(), 4)
		rig.Equal(t, "unfinished workflows", len(w.Instances()), 0)
		wantNothingLeft(t, w)
	})
}
