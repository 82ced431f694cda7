package durable

import (
	"context"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/saga/workflow"
)

// stepsPerCommit is how many steps run before the instance commits and lets other messages in, such as
// the cancellation of a loop that never waits.
const stepsPerCommit = 1000

// The most that is kept of a failure, in bytes.
const (
	maxReason = 4 << 10
	maxDetail = 16 << 10
)

// An instance has at most two timeouts pending: what its step waits for, and a reminder.
const (
	stepTimer     = "step"
	reminderTimer = "reminder"
)

type (
	deadlineDue struct{} // a wait times out, or a sleep ends
	reminderDue struct{}
	callDue     struct{}
	pauseOver   struct{}
	undoDue     struct{} // a pause is over, and the next step is part of an undo
)

func (deadlineDue) MessageName() string { return "sagabus.workflow.deadline" }
func (reminderDue) MessageName() string { return "sagabus.workflow.reminder" }
func (callDue) MessageName() string     { return "sagabus.workflow.call" }
func (pauseOver) MessageName() string   { return "sagabus.workflow.continue" }
func (undoDue) MessageName() string     { return "sagabus.workflow.undo" }

// A wake is why a suspended step is resumed.
type wake int

const (
	wakeArrival wake = iota
	wakeTimer
	wakeReminder
)

var noDeadline time.Time

// A session is one message's visit to an instance, with the state's type erased: the steps of a
// sub-workflow have another. Steps find it in their context.
type session struct {
	*handler.Scope
	*flowshape.Record
	timers interface {
		SetTimeout(name string, after time.Duration, message handler.Message)
		CancelTimeout(name string)
	}
	workflow, instance string
	checkpoint         *workflow.Checkpoint
	saveState          func() (restore func() error, err error)
	types              messageTypes
	uses               map[string]*use

	arrivals      []*arrival         // those kept, and then the message itself
	retried       *flowshape.Pending // what the stuck step had got done
	lastWait      string             // the address of the latest wait to be open
	steps         int
	widest        int  // the most answers that a wait has needed during this visit
	hadRemembered int  // how many digests the instance came with
	moved         bool // the recipe has been run
	called        bool // so has a call
	wasUndoing    bool
	wasStuck      bool
	hasSpent      bool
}

type sessionKey struct{}

func sessionIn(ctx context.Context) *session {
	s, ok := ctx.Value(sessionKey{}).(*session)
	if !ok {
		panic("durable: this step needs a bus; give it to durable.Version, not to workflow.Define")
	}
	return s
}

// shouldPause commits what must not be lost to a later step's error: a call, or the decision to undo.
// The next call needs no pause, as it begins with a commit, unless the time is up and it could not begin.
// A Do in an undo begins a commit, so that its fault can leave the instance stuck at that very step.
func shouldPause(ctx context.Context, next *workflow.Outline) bool {
	s := sessionIn(ctx)
	s.steps++
	if next.Kind == flowshape.KindCall && ctx.Err() == nil {
		return false
	}
	return s.called || next.InUndo && (!s.wasUndoing || next.Kind == workflow.KindDo) || s.steps > stepsPerCommit
}

// suspend makes pending the step that the instance waits at, in place of any earlier one.
func (s *session) suspend(pending *flowshape.Pending) {
	s.timers.CancelTimeout(stepTimer)
	s.timers.CancelTimeout(reminderTimer)
	s.Pending, s.retried = pending, nil
}

func (s *session) wakeAfter(wait time.Duration, message handler.Message) {
	s.Pending.Deadline = s.Now().Add(max(wait, 0)).UTC()
	s.timers.SetTimeout(stepTimer, wait, message)
}

func (s *session) pendingAt(address, kind string) (*flowshape.Pending, error) {
	if s.Pending == nil || s.Pending.Kind != kind {
		return nil, &workflow.MismatchError{Step: address, Problem: fmt.Sprintf("is of kind %s, which it was not when it began", kind)}
	}
	return s.Pending, nil
}

// rest leaves the timeouts and the record as the checkpoint needs them, once the recipe has been run.
func (s *session) rest() {
	switch c := s.checkpoint; c.Status {
	case workflow.Waiting:
	case workflow.Running:
		s.suspend(nil)
		if c.Undoing {
			s.timers.SetTimeout(stepTimer, 0, undoDue{})
		} else {
			s.timers.SetTimeout(stepTimer, 0, pauseOver{})
		}
	case workflow.Stuck:
		s.suspend(s.progressOfStuckStep())
	default:
		s.suspend(nil)
	}
	s.checkpoint.Failure, s.checkpoint.Obstacle = shorten(s.checkpoint.Failure), shorten(s.checkpoint.Obstacle)
}

// progressOfStuckStep returns which answers a wait had when it failed, if it was a wait that did.
func (s *session) progressOfStuckStep() *flowshape.Pending {
	if p := s.Pending; p != nil && p.Kind == flowshape.KindAwait && s.lastWait == s.checkpoint.Step {
		return &flowshape.Pending{Kind: p.Kind, Answered: p.Answered, Parts: p.Parts}
	}
	return nil
}

// shorten keeps an error of any size from filling the instance's data.
func shorten(f *workflow.Failure) *workflow.Failure {
	if f != nil {
		f.Reason, f.Detail = store.Clean(f.Reason, maxReason), store.Clean(f.Detail, maxDetail)
	}
	return f
}

// saveState returns a function that puts the state back as it now is.
func (d *data[S]) saveState() (restore func() error, err error) {
	text, err := jsonx.Marshal(&d.State)
	if err != nil {
		return nil, wiring.Discreet("encode the state", err)
	}
	return func() error {
		d.State = *new(S)
		if _, err := jsonx.Open(string(text), &d.State); err != nil {
			return wiring.Discreet("decode the state", err)
		}
		return nil
	}, nil
}
