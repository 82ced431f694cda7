package durable

import (
	"fmt"
	"strings"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/saga/workflow"
)

// step lets the steps of this package be workflow steps, without the methods of a workflow.Action.
type step[S any] = workflow.Step[S]

// A plan is what is known of one of our steps whatever its state's type. It is the Detail of its outline.
type plan struct {
	note     string
	parts    []partPlan // of a wait: each needs an answer
	fansOut  bool       // its one part needs an answer for each item
	timeout  string     // in words, such as "within 24h"
	reminder time.Duration
	mistakes []error
}

type partPlan struct {
	asks    bool
	answers []*expectation
}

// An expectation is one type of message that a wait takes.
type expectation struct {
	wiring.MessageType
	identify func(handler.Message) string // nil without a Match
}

// identity returns what an event says of the wait that it is for.
func (e *expectation) identity(message handler.Message) string {
	if e.identify == nil {
		return ""
	}
	return e.identify(message)
}

func (p *plan) mistakef(format string, args ...any) {
	p.mistakes = append(p.mistakes, fmt.Errorf(format, args...))
}

// String is the step's note in a diagram.
func (p *plan) String() string {
	var notes, parts []string
	if p.note != "" {
		notes = append(notes, p.note)
	}
	for _, part := range p.parts {
		names := make([]string, len(part.answers))
		for i, answer := range part.answers {
			names[i] = answer.Name
		}
		parts = append(parts, strings.Join(names, " or "))
	}
	if len(parts) > 0 {
		notes = append(notes, "await "+strings.Join(parts, ", and "))
	}
	if p.fansOut {
		notes = append(notes, "for each item")
	}
	if p.timeout != "" {
		notes = append(notes, p.timeout)
	}
	if p.reminder > 0 {
		notes = append(notes, "remind every "+brief(p.reminder))
	}
	return strings.Join(notes, ", ")
}

// brief writes 24h, not 24h0m0s.
func brief(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}
