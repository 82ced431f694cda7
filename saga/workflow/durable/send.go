package durable

import (
	"context"
	"reflect"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/transport"
)

// A Sending is a step that sends a message, which goes out once the step has committed.
type Sending[S any] struct {
	step[S]
	action  *workflow.Action[S]
	plan    *plan
	name    string
	queue   string // empty to publish
	build   func(*workflow.Run[S]) handler.Message
	options []func(*workflow.Run[S]) handler.SendOption
}

// Send makes a step that sends a message to a queue and goes on, or with [Sending.Await] waits.
func Send[S any, M handler.Message](name, queue string, build func(r *workflow.Run[S]) M) *Sending[S] {
	s := newSending(name, queue, "send ", build)
	if err := wiring.CheckName("the queue", queue); err != nil {
		s.plan.mistakef("%w", err)
	}
	return s
}

// Publish is [Send] to every queue that subscribes to the message.
func Publish[S any, M handler.Message](name string, build func(r *workflow.Run[S]) M) *Sending[S] {
	return newSending(name, "", "publish ", build)
}

func newSending[S any, M handler.Message](name, queue, verb string, build func(*workflow.Run[S]) M) *Sending[S] {
	s := &Sending[S]{plan: &plan{note: verb + "a message"}, name: name, queue: queue}
	s.build = func(r *workflow.Run[S]) handler.Message { return build(r) }
	if build == nil {
		s.plan.mistakef("it has a nil function")
	}
	if reflect.TypeFor[M]().Kind() != reflect.Interface {
		described, err := describe[M]()
		if s.plan.note = verb + described.Name; err != nil {
			s.plan.mistakef("%w", err)
		}
	}
	s.action = workflow.Do(name, func(ctx context.Context, r *workflow.Run[S]) error {
		s.send(sessionIn(ctx), r, "")
		return nil
	}).Describe(flowshape.KindSend, s.plan)
	s.step = s.action
	return s
}

// With adds a send option, such as a header, or [handler.To] for a queue that depends on the state.
func (s *Sending[S]) With(option func(r *workflow.Run[S]) handler.SendOption) *Sending[S] {
	if s.options = append(s.options, option); option == nil {
		s.plan.mistakef("With has a nil function")
	}
	return s
}

// Undo is [workflow.Action.Undo]. A request is undone by [Handling.Undo] instead.
func (s *Sending[S]) Undo(steps ...workflow.Step[S]) workflow.Step[S] {
	return s.action.Undo(steps...)
}

// Await makes the message a request: the step waits for the first of these answers.
func (s *Sending[S]) Await(answers ...Answer[S]) *Wait[S] {
	w := newWait(s.name, newPart(s.name, s, answers))
	w.plan.note = s.plan.note
	return w
}

// send ends the id with the request's tag, if it has one, so that a reply brings that back.
func (s *Sending[S]) send(to *session, r *workflow.Run[S], tag string) {
	var options []handler.SendOption
	if tag != "" {
		options = append(options, func(m *transport.Outgoing) { m.Headers[transport.HeaderID] += ":" + tag })
	}
	for _, option := range s.options {
		options = append(options, option(r))
	}
	if s.queue == "" {
		to.Publish(s.build(r), options...)
	} else {
		to.Send(s.queue, s.build(r), options...)
	}
}
