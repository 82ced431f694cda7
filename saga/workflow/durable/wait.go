package durable

import (
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/saga/workflow"
)

// The names of our steps' branches, which are part of stored addresses. An answer's is its message's name.
const (
	branchTimeout = "timeout"
	branchFailure = "failure"
	branchUnsure  = "undo if unsure"
	undoOf        = "undo "
)

// A Wait is a step that waits for messages. Make one with [Await], [Sending.Await], [All] or [FanOut].
type Wait[S any] struct {
	step[S]
	action     *workflow.Action[S]
	plan       *plan
	name       string
	parts      []part[S]
	signature  string                     // of the parts, if there are several
	items      func(*workflow.Run[S]) int // nil unless it fans out
	reminder   *Sending[S]
	deadline   func(*workflow.Run[S], time.Time) time.Time // nil if it never times out
	hasTimeout bool                                        // a branch, that is
}

// A part is one answer that a wait needs, of any of several types.
type part[S any] struct {
	name    string
	request *Sending[S] // nil if the answer comes unbidden
	answers []*answer[S]
	unsure  []workflow.Step[S]
}

func newPart[S any](name string, request *Sending[S], answers []Answer[S]) part[S] {
	p := part[S]{name: name, request: request}
	for _, each := range answers {
		if each == nil {
			p.answers = append(p.answers, &answer[S]{incomplete: true})
		} else {
			p.answers = append(p.answers, each.erased())
		}
	}
	return p
}

// Await makes a step that waits for the first of these events. Each needs a rule: see [Receives].
func Await[S any](name string, answers ...Answer[S]) *Wait[S] {
	return newWait(name, newPart(name, nil, answers))
}

// All makes one step of several waits. It sends all their requests, and ends once each has its answer.
func All[S any](name string, waits ...*Wait[S]) *Wait[S] {
	w := combine(name, waits)
	names := make([]string, len(w.parts))
	for i, p := range w.parts {
		if names[i] = p.name; slices.Contains(names[:i], p.name) {
			w.plan.mistakef("two of its waits are called %q; give each its own name", p.name)
		}
	}
	w.signature = digest(names...)
	return w
}

// FanOut makes a step that begins a wait for each item of a collection in the state, all at once, and
// ends once each has its answer. In their functions and undos, Index(name) says which item it is.
func FanOut[S, Item any](name string, items func(r *workflow.Run[S]) []Item, each *Wait[S]) *Wait[S] {
	w := combine(name, []*Wait[S]{each})
	w.items, w.plan.fansOut = func(r *workflow.Run[S]) int { return len(items(r)) }, true
	if items == nil {
		w.plan.mistakef("it has a nil function")
	} else if each != nil {
		w.plan.note = each.plan.note
	}
	return w
}

func combine[S any](name string, waits []*Wait[S]) *Wait[S] {
	var parts []part[S]
	var inner plan
	for _, w := range waits {
		switch {
		case w == nil || len(w.parts) != 1 || w.plan.fansOut:
			inner.mistakef("it takes only waits made with Await")
		case w.deadline != nil || w.plan.reminder != 0:
			inner.mistakef("its wait %q has a timeout or a reminder; give that to the whole step", w.name)
		case slices.ContainsFunc(w.parts[0].answers, func(a *answer[S]) bool { return len(a.then) > 0 }):
			inner.mistakef("its wait %q has a Then; branch on the state in the next step", w.name)
		default:
			parts = append(parts, w.parts[0])
		}
	}
	w := newWait(name, parts...)
	if w.plan.mistakes = append(w.plan.mistakes, inner.mistakes...); len(waits) == 0 {
		w.plan.mistakef("it has no waits")
	}
	return w
}

func newWait[S any](name string, parts ...part[S]) *Wait[S] {
	w := &Wait[S]{name: name, parts: parts, plan: &plan{}}
	w.action = workflow.Wait(name, w.begin, w.resume).OnCancel(w.interrupt).Describe(flowshape.KindAwait, w.plan)
	w.step = w.action
	for i := range parts {
		p := &parts[i]
		if len(p.answers) == 0 {
			w.plan.mistakef("it waits for nothing; add durable.On")
		}
		if p.request != nil {
			w.plan.mistakes = append(w.plan.mistakes, p.request.plan.mistakes...)
		}
		if len(p.unsure) > 0 {
			w.action.UndoBranch(w.branchOf(p, branchUnsure), p.unsure...)
		}
		w.plan.parts = append(w.plan.parts, partPlan{p.request != nil, w.addAnswers(p)})
	}
	return w
}

func (w *Wait[S]) addAnswers(p *part[S]) (expected []*expectation) {
	for _, a := range p.answers {
		switch {
		case a.mistake != nil:
			w.plan.mistakef("%w", a.mistake)
		case a.incomplete:
			w.plan.mistakef("one of its answers has a nil function")
		case slices.ContainsFunc(expected, func(e *expectation) bool { return e.Name == a.Name }):
			w.plan.mistakef("it lists %s twice; keep one", a.Name)
		default:
			if expected = append(expected, &a.expectation); len(a.then) > 0 {
				w.action.Branch(a.Name, a.then...)
			}
			if len(a.undo) > 0 {
				w.action.UndoBranch(w.branchOf(p, undoOf+a.Name), a.undo...)
			}
		}
	}
	return expected
}

// branchOf keeps the branches of several parts apart.
func (w *Wait[S]) branchOf(p *part[S], branch string) string {
	if p.name == w.name {
		return branch
	}
	return p.name + " " + branch
}

// Timeout ends the wait after so long. It runs steps and then the step that follows the wait, or if
// there are none, fails the workflow. An answer that still comes is late.
func (w *Wait[S]) Timeout(after time.Duration, steps ...workflow.Step[S]) *Wait[S] {
	if after <= 0 {
		w.plan.mistakef("it can have one Timeout, of more than 0")
	}
	w.TimeoutAt(func(_ *workflow.Run[S], now time.Time) time.Time { return now.Add(after) }, steps...)
	w.plan.timeout = "within " + brief(after)
	return w
}

// TimeoutAt is [Wait.Timeout] at a time that depends on the state, such as a departure. It is asked as
// the wait begins. A time that has passed ends the wait at once, and the zero time is a fault.
func (w *Wait[S]) TimeoutAt(deadline func(r *workflow.Run[S], now time.Time) time.Time, steps ...workflow.Step[S]) *Wait[S] {
	if deadline == nil {
		w.plan.mistakef("TimeoutAt has a nil function")
	} else if w.deadline != nil {
		w.plan.mistakef("it can have one Timeout or TimeoutAt")
	}
	w.deadline, w.plan.timeout = deadline, "by its deadline"
	if w.hasTimeout = len(steps) > 0; w.hasTimeout {
		w.action.Branch(branchTimeout, steps...)
	}
	return w
}

// Remind sends a message again and again for as long as the wait is open. If the wait needs just one
// answer, a reply to a reminder counts as one to the request.
func (w *Wait[S]) Remind(every time.Duration, reminder *Sending[S]) *Wait[S] {
	if every <= 0 || reminder == nil || w.reminder != nil {
		w.plan.mistakef("it can have one Remind, with a message and a time of more than 0")
		return w
	}
	w.plan.reminder, w.reminder, w.plan.mistakes = every, reminder, append(w.plan.mistakes, reminder.plan.mistakes...)
	return w
}

// UndoIfUnsure gives the steps that undo a request which had no answer when the wait ended, as by a
// timeout, a cancellation or another part's failure. Like any undo, they run if the workflow fails or is
// cancelled. The request may have had no effect, or have yet to have it, and they must cope with both.
func (w *Wait[S]) UndoIfUnsure(steps ...workflow.Step[S]) *Wait[S] {
	if len(w.parts) != 1 || w.parts[0].name != w.name || w.plan.fansOut {
		w.plan.mistakef("UndoIfUnsure belongs on the waits inside it")
		return w
	}
	w.parts[0].unsure = steps
	w.action.UndoBranch(branchUnsure, steps...)
	return w
}
