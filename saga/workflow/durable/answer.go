package durable

import (
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga/workflow"
)

// An Answer is a message that a wait takes, and what follows from it. Make one with [On].
type Answer[S any] interface{ erased() *answer[S] }

type answer[S any] struct {
	expectation
	apply      func(*workflow.Run[S], handler.Message) error
	wanted     func(*workflow.Run[S]) string // nil without a Match
	then, undo []workflow.Step[S]
	incomplete bool
	mistake    error
}

// identityAt returns what an event must say to be this answer.
func (a *answer[S]) identityAt(r *workflow.Run[S]) string {
	if a.wanted == nil {
		return ""
	}
	return a.wanted(r)
}

// A Handling is the [Answer] that a message of type M is.
type Handling[S any, M handler.Message] struct{ answer answer[S] }

func (h *Handling[S, M]) erased() *answer[S] { return &h.answer }

// On takes a message of type M as an answer. Apply copies what matters into the state, and returns what
// any step may: nil to go on, [workflow.Fail] for a refusal, or [workflow.Suspend] to go on waiting.
// In a wait for several answers, [workflow.Proceed] goes on without the rest.
func On[S any, M handler.Message](apply func(r *workflow.Run[S], message M) error) *Handling[S, M] {
	a := answer[S]{incomplete: apply == nil}
	a.MessageType, a.mistake = describe[M]()
	a.apply = func(r *workflow.Run[S], message handler.Message) error { return apply(r, valueOf[M](message)) }
	return &Handling[S, M]{a}
}

// Match takes only an event of which got says what wanted does, such as the number of this instalment.
// It is required where several waits, passes or items could take an event. Replies need none.
func (h *Handling[S, M]) Match(wanted func(r *workflow.Run[S]) string, got func(message M) string) *Handling[S, M] {
	a := &h.answer
	a.wanted, a.identify = wanted, func(message handler.Message) string { return got(valueOf[M](message)) }
	a.incomplete = a.incomplete || wanted == nil || got == nil
	return h
}

// Then gives steps that run after this answer alone, before the step that follows the wait.
func (h *Handling[S, M]) Then(steps ...workflow.Step[S]) *Handling[S, M] {
	h.answer.then = append(h.answer.then, steps...)
	return h
}

// Undo gives the steps that undo what this answer reports, should the workflow later fail or be cancelled.
func (h *Handling[S, M]) Undo(steps ...workflow.Step[S]) *Handling[S, M] {
	h.answer.undo = append(h.answer.undo, steps...)
	return h
}
