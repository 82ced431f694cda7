package durable

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/workflow"
)

// ownParts are the handlers that every workflow's saga has: for its timers, its replies and operators.
func (d *Definition[S]) ownParts() []saga.Part[data[S]] {
	parts := []saga.Part[data[S]]{
		onTimer[deadlineDue](d, wakeTimer),
		onTimer[reminderDue](d, wakeReminder),
		onTimer[callDue](d, wakeTimer, handler.Alone()),
		onTimer[pauseOver](d, nil),
		onTimer[undoDue](d, nil),
		saga.OnFailure(d.undoFailed),
		saga.HandledBy(correlation.ByInstance[data[S]](func(m flowshape.Retry) string { return m.Instance }), d.retry),
		saga.HandledBy(correlation.ByInstance[data[S]](func(m flowshape.Cancel) string { return m.Instance }),
			func(ctx context.Context, s *saga.Instance[data[S]], m flowshape.Cancel) error {
				return d.cancel(ctx, s, m, m.Reason)
			}),
	}
	var replies []handler.Message
	for _, t := range d.types.sorted() {
		if t.awaited {
			replies = append(replies, t.new())
		}
	}
	if len(replies) > 0 {
		parts = append(parts, saga.OnReply(d.receive, handler.For(replies...)))
	}
	return parts
}

func onTimer[M handler.Message, S any](d *Definition[S], cause any, options ...handler.Option) saga.Part[data[S]] {
	return saga.OnTimeout(func(ctx context.Context, s *saga.Instance[data[S]], _ M) error {
		return d.visit(ctx, s, func(ctx context.Context, recipe *workflow.Definition[S], visit *session) error {
			visit.moved = true
			return recipe.Resume(ctx, &s.Data.Instance, cause)
		})
	}, options...)
}

// start begins an instance. The message is for begin if there is one, and otherwise for any wait.
func (d *Definition[S]) start(ctx context.Context, s *saga.Instance[data[S]], message handler.Message, hasBegin bool, begin func()) error {
	s.Data.Version = d.newest
	return d.visit(ctx, s, func(ctx context.Context, recipe *workflow.Definition[S], visit *session) error {
		a, err := visit.arrivalOf(message)
		if err != nil {
			return err
		}
		if hasBegin || visit.uses[a.Type] == nil {
			visit.remember(a)
		} else {
			visit.arrivals = append(visit.arrivals, a)
		}
		if visit.moved = true; hasBegin {
			begin()
		}
		return recipe.Start(ctx, &s.Data.Instance)
	})
}

func (d *Definition[S]) receive(ctx context.Context, s *saga.Instance[data[S]], message handler.Message) error {
	return d.visit(ctx, s, func(ctx context.Context, recipe *workflow.Definition[S], visit *session) error {
		a, err := visit.arrivalOf(message)
		if err != nil {
			return err
		}
		if visit.isRepeat(a) {
			visit.passOn(message, true)
			return nil
		}
		visit.arrivals = append(visit.arrivals, a)
		if visit.checkpoint.Status != workflow.Waiting || visit.Pending != nil && visit.Pending.Kind != flowshape.KindAwait {
			return nil
		}
		visit.moved = true
		return recipe.Resume(ctx, &s.Data.Instance, wakeArrival)
	})
}

func (d *Definition[S]) cancel(ctx context.Context, s *saga.Instance[data[S]], message handler.Message, reason string) error {
	return d.visit(ctx, s, func(ctx context.Context, recipe *workflow.Definition[S], visit *session) error {
		if c := visit.checkpoint; !c.Cancellable() {
			visit.passOn(message, c.Failure != nil && c.Failure.Cancelled)
			return nil
		}
		visit.moved = true
		return recipe.Cancel(ctx, &s.Data.Instance, reason)
	})
}

func (d *Definition[S]) retry(ctx context.Context, s *saga.Instance[data[S]], message flowshape.Retry) error {
	return d.visit(ctx, s, func(ctx context.Context, recipe *workflow.Definition[S], visit *session) error {
		if visit.checkpoint.Status != workflow.Stuck {
			visit.passOn(message, true)
			return nil
		}
		visit.moved, visit.retried = true, visit.Pending
		return recipe.Retry(ctx, &s.Data.Instance)
	})
}

// undoFailed leaves the instance stuck at the undo that has spent its attempts.
func (d *Definition[S]) undoFailed(ctx context.Context, s *saga.Instance[data[S]], _ undoDue, failure handler.Failure) error {
	return d.visit(ctx, s, func(ctx context.Context, _ *workflow.Definition[S], visit *session) error {
		c := visit.checkpoint
		c.Obstacle = &workflow.Failure{Reason: failure.Reason, Detail: engine.AttemptIn(ctx).StandsFor().Detail, Step: c.Step}
		c.Status, visit.moved = workflow.Stuck, true
		return nil
	})
}

// visit surrounds all that a message does to an instance.
func (d *Definition[S]) visit(ctx context.Context, s *saga.Instance[data[S]], act func(context.Context, *workflow.Definition[S], *session) error) error {
	v, c := d.versions[s.Data.Version], &s.Data.Checkpoint
	switch {
	case s.Data.Version == 0:
		return handler.Unsupported(fmt.Errorf("workflow %s: the instance is one of a plain saga of that name; give the workflow its own", d.Name()))
	case v == nil:
		return handler.Unsupported(fmt.Errorf("workflow %s: the instance runs version %d, which this build lacks; keep a version until its instances have ended", d.Name(), s.Data.Version))
	}
	visit := &session{
		Scope: s.Scope, Record: &s.Data.Record, timers: s, workflow: d.Name(), instance: s.ID(), checkpoint: c,
		saveState: s.Data.saveState, types: d.types, uses: v.uses, wasUndoing: c.Undoing, wasStuck: c.Status == workflow.Stuck,
		hadRemembered: max(len(s.Data.Seen), len(s.Data.Spent)) / digestSize,
	}
	for _, kept := range visit.Kept {
		visit.arrivals = append(visit.arrivals, &arrival{Kept: kept})
	}
	s.Data.ID = visit.instance
	err := act(context.WithValue(ctx, sessionKey{}, visit), v.recipe, visit)
	if s.Data.ID = ""; err == nil { // the row has the id already
		if visit.moved {
			visit.rest()
		}
		err = visit.sortArrivals()
	}
	if err != nil {
		return classify(fmt.Errorf("workflow %s, version %d: %w", d.Name(), s.Data.Version, err))
	}
	switch s.SetStatus(flowshape.Label(c, visit.Pending)); {
	case !c.Status.Ended():
	case d.restartable:
		s.MarkAsComplete()
	default:
		s.MarkAsClosed()
	}
	return nil
}

// classify leaves a step that this build does not know for one that does, as in a rolling deploy.
// Either way the message ends as a dead letter if nothing helps, and the instance stays as it was.
func classify(err error) error {
	switch mismatch, ok := errors.AsType[*workflow.MismatchError](err); {
	case !ok:
		return err
	case mismatch.InState:
		return handler.Permanent(err)
	default:
		return handler.Unsupported(err)
	}
}
