package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/saga/workflow"
)

// The marks in flowshape.Pending.Answered.
const (
	unanswered = '0'
	answered   = '1'
)

// A waiting is a wait that is open. It has a slot for each answer that it needs: one for each part, or
// if it fans out, for each item.
type waiting[S any] struct {
	*Wait[S]
	session *session
	run     *workflow.Run[S]
	pending *flowshape.Pending
}

func (w *Wait[S]) slots(r *workflow.Run[S]) int {
	if w.items != nil {
		return w.items(r)
	}
	return len(w.parts)
}

func (w waiting[S]) slot(i int) (*part[S], *workflow.Run[S]) {
	if w.items != nil {
		return &w.parts[0], w.run.ForItem(i)
	}
	return &w.parts[i], w.run
}

// open yields the slots that have no answer yet.
func (w waiting[S]) open(yield func(int) bool) {
	for i, mark := range []byte(w.pending.Answered) {
		if mark == unanswered && !yield(i) {
			return
		}
	}
}

func (w *Wait[S]) begin(ctx context.Context, r *workflow.Run[S]) error {
	s := sessionIn(ctx)
	open := waiting[S]{w, s, r, &flowshape.Pending{Kind: flowshape.KindAwait, Parts: w.signature, Answered: strings.Repeat(string(unanswered), w.slots(r))}}
	before := s.retried
	s.suspend(open.pending)
	s.lastWait = r.Address()
	if before != nil && before.Kind == flowshape.KindAwait {
		// What has been answered, also while the instance was stuck, must not be asked again.
		open.pending.Answered, open.pending.Parts = before.Answered, before.Parts
		if err := open.check(); err != nil {
			return err
		}
		if result := open.takeAnswers(); !errors.Is(result, workflow.Suspend) {
			return cmp.Or(result, error(workflow.Proceed))
		}
	}
	s.Waits++
	for i := range open.open {
		if p, r := open.slot(i); p.request != nil {
			p.request.send(s, r, requestTag(s.Waits, i))
		}
	}
	if result := open.takeAnswers(); !errors.Is(result, workflow.Suspend) {
		return cmp.Or(result, error(workflow.Proceed))
	}
	if w.deadline != nil {
		now := s.Now()
		deadline := w.deadline(r, now)
		if deadline.IsZero() {
			return errors.New("its TimeoutAt gives the zero time; set the deadline in the state before this step")
		}
		s.wakeAfter(deadline.Sub(now), deadlineDue{})
	}
	open.setReminder()
	return nil
}

func (w *Wait[S]) reopen(ctx context.Context, r *workflow.Run[S]) (open waiting[S], err error) {
	open = waiting[S]{Wait: w, session: sessionIn(ctx), run: r}
	open.session.lastWait = r.Address()
	if open.pending, err = open.session.pendingAt(r.Address(), flowshape.KindAwait); err == nil {
		err = open.check()
	}
	return open, err
}

func (w waiting[S]) check() error {
	switch now, then := w.slots(w.run), len(w.pending.Answered); {
	case w.pending.Parts != w.signature || now != then && w.items == nil:
		return &workflow.MismatchError{Step: w.run.Address(), Problem: "no longer has the same waits"}
	case now != then:
		return &workflow.MismatchError{Step: w.run.Address(), InState: true, Problem: fmt.Sprintf("now has %d items, and had %d", now, then)}
	}
	return nil
}

func (w *Wait[S]) resume(ctx context.Context, r *workflow.Run[S], cause wake) error {
	open, err := w.reopen(ctx, r)
	switch {
	case err != nil:
		return err
	case cause == wakeArrival:
		return open.takeAnswers()
	case cause == wakeReminder:
		open.remind()
		return workflow.Suspend
	case w.deadline == nil: // a deploy has taken it away
		open.pending.Deadline = noDeadline
		return workflow.Suspend
	}
	result := workflow.Fail("no answer " + w.plan.timeout)
	if w.hasTimeout {
		result = workflow.Take(branchTimeout)
	}
	if !open.sticksOn(result) {
		open.giveUp()
	}
	return result
}

func (w *Wait[S]) interrupt(ctx context.Context, r *workflow.Run[S]) error {
	open, err := w.reopen(ctx, r)
	if err == nil {
		open.giveUp()
	}
	return err
}

func (w waiting[S]) remind() {
	if w.reminder == nil {
		return
	}
	tag := ""
	if len(w.parts) == 1 && w.items == nil {
		tag = requestTag(w.session.Waits, 0)
	}
	w.reminder.send(w.session, w.run, tag)
	w.setReminder()
}

func (w waiting[S]) setReminder() {
	every, deadline := w.plan.reminder, w.pending.Deadline
	if every > 0 && (deadline.IsZero() || w.session.Now().Add(every).Before(deadline)) {
		w.session.timers.SetTimeout(reminderTimer, every, reminderDue{})
	}
}

// takeAnswers applies the messages that are for this wait, oldest first. It returns nil once no slot is
// open, Suspend while one is, and otherwise what an answer has decided.
func (w waiting[S]) takeAnswers() error {
	s := w.session
	s.widest = max(s.widest, len(w.pending.Answered))
	for i := 0; i < len(s.arrivals); i++ {
		arrival := s.arrivals[i]
		slot, a, err := w.match(arrival)
		if err != nil {
			return err
		}
		if a == nil {
			continue
		}
		s.take(i)
		if result := w.apply(slot, a, arrival); result != nil && !errors.Is(result, workflow.Suspend) {
			if !w.sticksOn(result) {
				w.giveUp(slot)
			}
			return result
		}
		if err := w.check(); err != nil {
			return err
		}
		i = -1 // the state has changed, and with it perhaps what a Match wants
	}
	w.pending.Awaits = nil
	for i := range w.open {
		p, _ := w.slot(i)
		for _, a := range p.answers {
			if !slices.Contains(w.pending.Awaits, a.Name) {
				w.pending.Awaits = append(w.pending.Awaits, a.Name)
			}
		}
	}
	if len(w.pending.Awaits) > 0 {
		return workflow.Suspend
	}
	return nil
}

// match returns the open slot that a message answers, if any. A reply to a request answers that, or
// else counts as an event for a wait that has no request of its own.
func (w waiting[S]) match(m *arrival) (slot int, _ *answer[S], err error) {
	t := w.session.types[m.Type]
	if t == nil {
		return 0, nil, nil
	}
	repliedTo := w.session.openSlot(m.Request)
	for i := range w.open {
		if repliedTo != i && !t.keyed {
			continue
		}
		p, r := w.slot(i)
		at := slices.IndexFunc(p.answers, func(a *answer[S]) bool { return a.Name == t.Name })
		if at < 0 || repliedTo != i && m.Request != "" && p.request != nil {
			continue
		}
		if err := m.decode(t); err != nil {
			return 0, nil, err
		}
		if a := p.answers[at]; repliedTo == i || a.identityAt(r) == a.identity(m.message) {
			return i, a, nil
		}
	}
	return 0, nil, nil
}

func (w waiting[S]) apply(slot int, a *answer[S], m *arrival) error {
	p, r := w.slot(slot)
	events := w.eventsOf(slot) // before the answer changes the state
	result := a.apply(r, m.message)
	if errors.Is(result, workflow.Suspend) || w.sticksOn(result) {
		return result
	}
	w.session.spend(events)
	if _, jumps := errors.AsType[workflow.Jump](result); result != nil && !jumps {
		return result
	}
	w.pending.Answered = w.pending.Answered[:slot] + string(answered) + w.pending.Answered[slot+1:]
	if r.Owe(w.branchOf(p, undoOf+a.Name)); result == nil && len(a.then) > 0 {
		return workflow.Take(a.Name)
	}
	return result
}

// sticksOn reports whether a result leaves the instance stuck at this wait, which is then not over.
func (w waiting[S]) sticksOn(result error) bool {
	_, fails := errors.AsType[*workflow.Failure](result)
	return fails && (w.session.checkpoint.Undoing || w.session.checkpoint.NoReturn)
}

// eventsOf returns the digests of the events that would answer a slot.
func (w waiting[S]) eventsOf(slot int) (events digests) {
	p, r := w.slot(slot)
	for _, a := range p.answers {
		if w.session.types[a.Name].keyed {
			events += digests(digest(a.Name, a.identityAt(r)))
		}
	}
	return events
}

// giveUp ends the wait for the slots that are open, but for those that have just had their answer.
func (w waiting[S]) giveUp(except ...int) {
	w.session.widest = max(w.session.widest, len(w.pending.Answered))
	for i := range w.open {
		if !slices.Contains(except, i) {
			p, r := w.slot(i)
			w.session.spend(w.eventsOf(i))
			r.Owe(w.branchOf(p, branchUnsure))
		}
	}
}

// requestTag names one slot of one of an instance's waits.
func requestTag(wait, slot int) string { return strconv.Itoa(wait) + "." + strconv.Itoa(slot) }

// openSlot returns the slot of the current wait that a tag names, or -1 if that is not open.
func (s *session) openSlot(tag string) int {
	text, current := strings.CutPrefix(tag, strconv.Itoa(s.Waits)+".")
	slot, err := strconv.Atoi(text)
	if !current || err != nil || s.Pending == nil || slot < 0 || slot >= len(s.Pending.Answered) || s.Pending.Answered[slot] != unanswered {
		return -1
	}
	return slot
}
