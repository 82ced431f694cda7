package durable

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/saga/workflow"
)

// A Calling is a step that calls the outside world.
type Calling[S any] struct {
	step[S]
	action    *workflow.Action[S]
	plan      *plan
	call      func(context.Context, *workflow.Run[S], string) error
	retry     handler.Retry
	hasBranch bool
}

// Call makes a step that calls the outside world. All before it has committed when it runs, and it
// commits alone, so no later failure makes it run again. A crash or a conflict may, so pass on the
// idempotency key: a UUID that is the same in every attempt at this step in this pass of this instance.
//
// After an error or a panic, its changes to the state are dropped and it is tried again. The workflow
// fails once the attempts are spent, or at once on a [handler.Permanent] error or [workflow.Fail]. A
// cancellation waits for one attempt, since that may be under way in another process.
//
// It has no transaction, and [handler.DB] is nil in it: write your own tables in a [workflow.Do].
func Call[S any](name string, call func(ctx context.Context, r *workflow.Run[S], idempotencyKey string) error) *Calling[S] {
	c := &Calling[S]{plan: &plan{}, call: call}
	if call == nil {
		c.plan.mistakef("it has a nil function")
	}
	c.action = workflow.Wait(name, c.begin, c.attempt).OnCancel(c.interrupt).Describe(flowshape.KindCall, c.plan)
	c.step = c.action
	return c
}

// Retry sets the policy. Fields left zero have the defaults of [handler.Retry].
func (c *Calling[S]) Retry(policy handler.Retry) *Calling[S] {
	if c.retry = policy; policy.Attempts < 0 || policy.Delay < 0 || policy.MaxDelay < 0 {
		c.plan.mistakef("a Retry's Attempts, Delay and MaxDelay cannot be negative")
	}
	return c
}

// Undo is [workflow.Action.Undo].
func (c *Calling[S]) Undo(steps ...workflow.Step[S]) *Calling[S] {
	c.action.Undo(steps...)
	return c
}

// UndoIfUnsure gives the steps that undo a call that has failed, if any attempt ended in an error that
// was not permanent, such as a lost connection. That one may have had its effect, whatever a later one says.
func (c *Calling[S]) UndoIfUnsure(steps ...workflow.Step[S]) *Calling[S] {
	c.action.UndoBranch(branchUnsure, steps...)
	return c
}

// OnFailure gives steps to run in place of failing the workflow, before the step that follows the call.
func (c *Calling[S]) OnFailure(steps ...workflow.Step[S]) *Calling[S] {
	c.hasBranch = true
	c.action.Branch(branchFailure, steps...)
	return c
}

func (c *Calling[S]) begin(ctx context.Context, _ *workflow.Run[S]) error {
	s := sessionIn(ctx)
	s.suspend(&flowshape.Pending{Kind: flowshape.KindCall})
	s.wakeAfter(0, callDue{})
	return nil
}

func (c *Calling[S]) interrupt(ctx context.Context, r *workflow.Run[S]) error {
	s := sessionIn(ctx)
	pending, err := s.pendingAt(r.Address(), flowshape.KindCall)
	if err != nil {
		return err
	}
	if pending.Deadline.After(s.Now()) {
		s.wakeAfter(0, callDue{})
	}
	return workflow.Suspend
}

func (c *Calling[S]) attempt(ctx context.Context, r *workflow.Run[S], _ wake) error {
	s := sessionIn(ctx)
	pending, err := s.pendingAt(r.Address(), flowshape.KindCall)
	if err != nil {
		return err
	}
	restore, err := s.saveState()
	if err != nil {
		return err
	}
	key := sqldb.Hash("call", r.InstanceID(), r.Occurrence()).String()
	result := callOutside(ctx, func(ctx context.Context) error { return c.call(ctx, r, key) })
	s.called = true

	_, jumps := errors.AsType[workflow.Jump](result)
	failure, refused := errors.AsType[*workflow.Failure](result)
	switch fault := engine.FaultOf(result); {
	case errors.Is(result, workflow.Suspend):
		return errors.New("a call cannot return Suspend; return an error to be tried again")
	case result == nil || jumps:
		return result
	case refused:
		return c.fail(r, failure, pending.Attempts > 0)
	case fault.Unsupported || fault.Later > 0 || errors.Is(ctx.Err(), context.Canceled): // none spends an attempt
		return result
	default:
		if err := restore(); err != nil {
			return err
		}
		engine.AttemptIn(ctx).Log().Warn("a workflow's call failed", "saga", s.workflow, "instance", s.instance, "step", r.Address(),
			"attempt", pending.Attempts+1, "error", engine.LogText(result))
		return c.retryOrFail(s, r, pending, fault)
	}
}

// A callContext is a call's context. A failed attempt commits too, so it hides the message's commit.
type callContext struct {
	context.Context
	asked atomic.Bool
}

func (o *callContext) Value(key any) any {
	if key == (*engine.Attempt)(nil) {
		o.asked.Store(true)
		return nil
	}
	return o.Context.Value(key)
}

// callOutside turns a panic into an error, and explains one that may come of a nil handler.DB.
func callOutside(ctx context.Context, call func(context.Context) error) error {
	o, returned := &callContext{Context: ctx}, false
	err := engine.Protect(func() error {
		err := call(o)
		returned = true
		return err
	})
	if !returned && o.asked.Load() {
		return fmt.Errorf("%w (handler.DB is nil in a Call; write your own tables in a workflow.Do)", err)
	}
	return err
}

func (c *Calling[S]) retryOrFail(s *session, r *workflow.Run[S], pending *flowshape.Pending, fault engine.Fault) error {
	pending.Attempts++
	pending.LastError = shorten(&workflow.Failure{Reason: fault.Error(), Detail: fault.Detail})
	if fault.Permanent {
		return c.fail(r, pending.LastError, pending.Attempts > 1)
	}
	cancelled := r.Failure() != nil && !s.checkpoint.Undoing
	if wait, again := c.retry.Wait(pending.Attempts); again && !cancelled {
		s.wakeAfter(wait, callDue{})
		return workflow.Suspend
	}
	return c.fail(r, &workflow.Failure{Reason: fmt.Sprintf("attempt %d: %s", pending.Attempts, pending.LastError.Reason), Detail: pending.LastError.Detail}, true)
}

func (c *Calling[S]) fail(r *workflow.Run[S], failure *workflow.Failure, unsure bool) error {
	if unsure {
		r.Owe(branchUnsure)
	}
	if c.hasBranch {
		return workflow.Take(branchFailure)
	}
	return failure
}

// Sleep makes a step that waits until a time: now.Add(time.Hour), say, or a date in the state.
func Sleep[S any](name string, until func(r *workflow.Run[S], now time.Time) time.Time) workflow.Step[S] {
	p := &plan{note: "sleep"}
	if until == nil {
		p.mistakef("it has a nil function")
	}
	begin := func(ctx context.Context, r *workflow.Run[S]) error {
		s := sessionIn(ctx)
		now := s.Now()
		s.suspend(&flowshape.Pending{Kind: flowshape.KindSleep})
		s.wakeAfter(until(r, now).Sub(now), deadlineDue{})
		return nil
	}
	return workflow.Wait(name, begin, func(ctx context.Context, r *workflow.Run[S], _ wake) error {
		_, err := sessionIn(ctx).pendingAt(r.Address(), flowshape.KindSleep)
		return err
	}).Describe(flowshape.KindSleep, p)
}
