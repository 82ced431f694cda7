package durable

import (
	"errors"
	"fmt"
	"maps"

	"github.com/sagabus/sagabus/saga/workflow"
)

// A use is how the waits of one version take a message type.
type use struct {
	answers   []*expectation
	unbidden  bool // by a wait that sends no request
	whileUndo bool // by a wait that is part of an undo
}

// A surveyor finds a recipe's uses of messages, and the waits that could take each other's events.
type surveyor struct {
	types    messageTypes
	uses     map[string]*use
	mistakes []error
}

// earlier has, by message name, waits that may have come before: one without a Match if there is one.
type earlier map[string]earlierWait

type earlierWait struct {
	address string
	matched bool
}

func (e earlier) add(name string, wait earlierWait) {
	if known, ok := e[name]; !ok || known.matched {
		e[name] = wait
	}
}

func survey(steps []workflow.Outline, types messageTypes) (map[string]*use, error) {
	s := &surveyor{types: types, uses: map[string]*use{}}
	before := earlier{}
	s.walk(steps, before, false)
	s.walkUndos(steps, before, false)
	return s.uses, errors.Join(s.mistakes...)
}

// walk goes through the steps that lead forward. Branches of one step exclude each other.
func (s *surveyor) walk(steps []workflow.Outline, before earlier, looping bool) {
	for i := range steps {
		step := &steps[i]
		if p, ok := step.Detail.(*plan); ok {
			s.visit(step, p, before, looping || p.fansOut)
		}
		entry := maps.Clone(before)
		for _, branch := range step.Branches {
			if branch.Undo {
				continue
			}
			inside := maps.Clone(entry)
			s.walk(branch.Steps, inside, looping || step.IsLoop())
			for name, wait := range inside {
				before.add(name, wait)
			}
		}
	}
}

// walkUndos goes through the undos, which may follow any step. Those of one step exclude each other,
// unless it needs several answers.
func (s *surveyor) walkUndos(steps []workflow.Outline, before earlier, looping bool) {
	for i := range steps {
		step := &steps[i]
		p, _ := step.Detail.(*plan)
		repeats, several := looping || step.IsLoop() || p != nil && p.fansOut, p != nil && len(p.parts) > 1
		entry := maps.Clone(before)
		for _, branch := range step.Branches {
			inside := before
			if branch.Undo && !several {
				inside = maps.Clone(entry)
			}
			if branch.Undo {
				s.walk(branch.Steps, inside, repeats)
			} else {
				s.walkUndos(branch.Steps, inside, repeats)
			}
			for name, wait := range inside {
				before.add(name, wait)
			}
		}
	}
}

func (s *surveyor) visit(step *workflow.Outline, p *plan, before earlier, looping bool) {
	for _, mistake := range p.mistakes {
		s.mistakef(step, "%w", mistake)
	}
	for _, part := range p.parts {
		for _, answer := range part.answers {
			t, err := s.types.add(answer.MessageType)
			if err != nil {
				s.mistakef(step, "%w", err)
				continue
			}
			if t.awaited = true; s.uses[t.Name] == nil {
				s.uses[t.Name] = &use{}
			}
			u, matched := s.uses[t.Name], answer.identify != nil
			u.answers, u.unbidden, u.whileUndo = append(u.answers, answer), u.unbidden || !part.asks, u.whileUndo || step.InUndo
			switch other, again := before[t.Name]; {
			case !t.keyed && !part.asks:
				s.mistakef(step, "it sends no request, so %s needs a rule to find the instance; add durable.Receives", t.Name)
			case !t.keyed:
			case looping && !matched:
				s.mistakef(step, "it waits more than once for the event %s; add Match, to tell one's answer from another's", t.Name)
			case again && (!matched || !other.matched):
				s.mistakef(step, "it could take the event %s that is meant for step %s; add Match to both", t.Name, other.address)
			}
			before.add(t.Name, earlierWait{step.Address, matched})
		}
	}
}

func (s *surveyor) mistakef(step *workflow.Outline, format string, args ...any) {
	s.mistakes = append(s.mistakes, fmt.Errorf("step %s: %w", step.Address, fmt.Errorf(format, args...)))
}
