package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/bench/wire"
)

const slowHandler = 5 * time.Second

// noResult is what a case wants that can never end.
const noResult = ""

// A plan is the events to publish and the one result that each case must end with.
type plan struct {
	events    []wire.Message
	want      map[string]string
	notBefore time.Time // a result that comes earlier is wrong
	distinct  int       // messages for the endpoint to handle or publish, without duplicates

	timed       []string // the cases that the clock waits for
	timedEvents int
}

func newPlan() plan { return plan{want: map[string]string{}} }

// addCase plans a case's result and its events, of the given types.
func (p *plan) addCase(caseNumber, want string, types ...string) {
	p.want[caseNumber] = want
	p.distinct += len(types)
	for _, messageType := range types {
		p.events = append(p.events, wire.Message{ID: uuid.NewString(), Type: messageType, CaseNumber: caseNumber})
	}
}

func (p *plan) time(caseNumber string, events int) {
	p.timed, p.timedEvents = append(p.timed, caseNumber), p.timedEvents+events
}

// ending returns the cases that must have a result.
func (p *plan) ending() (cases []string) {
	for caseNumber, want := range p.want {
		if want != noResult {
			cases = append(cases, caseNumber)
		}
	}
	return cases
}

func payoutPlan(kind wire.Kind, o options) plan {
	rng := rand.New(rand.NewPCG(o.seed, 0))
	// Troubled cases are evenly spread, so that even a small run has its share.
	picks := func(i int, shareOfEvents float64) bool {
		share := shareOfEvents * float64(len(wire.Inputs))
		return math.Ceil(float64(i+1)*share) > math.Ceil(float64(i)*share)
	}
	p := newPlan()
	for i := range o.cases {
		name := fmt.Sprintf("%08x-%d-%d", rng.Uint32(), o.seed, i)
		types, want := slices.Clone(wire.Inputs), wire.PayoutReady
		rng.Shuffle(len(types), func(a, b int) { types[a], types[b] = types[b], types[a] })
		switch {
		case picks(i, o.failing):
			p.addCase(wire.Failing.Case(0, name), noResult, types...)
			continue
		case picks(i, o.slow):
			p.addCase(wire.Slow.Case(slowHandler.Milliseconds(), name), want, types...)
			continue
		case rng.Float64() < o.incomplete:
			types, want = types[:1+rng.IntN(2)], wire.PayoutNotReady
		}
		first, caseNumber := len(p.events), kind.Case(0, name)
		p.addCase(caseNumber, want, types...)
		for _, e := range p.events[first:] {
			if rng.Float64() < o.duplicates {
				p.events = append(p.events, e)
			}
		}
		p.time(caseNumber, len(p.events)-first)
	}
	if !o.adjacent {
		rng.Shuffle(len(p.events), func(a, b int) { p.events[a], p.events[b] = p.events[b], p.events[a] })
	}
	return p
}

// hotPlan has one case count all the messages. If it loses one it has no result, and if it counts
// one twice the last is parked as late.
func hotPlan(messages int) plan {
	p, caseNumber := newPlan(), wire.Hot.Case(int64(messages), "")
	p.addCase(caseNumber, wire.PayoutReady, slices.Repeat([]string{wire.AmountsCalculated}, messages)...)
	p.time(caseNumber, messages)
	return p
}

func timeoutPlan(cases int, due time.Time) plan {
	p := newPlan()
	p.notBefore = due.Truncate(time.Millisecond)
	for range cases {
		caseNumber := wire.Due.Case(due.UnixMilli(), uuid.NewString())
		p.addCase(caseNumber, wire.PayoutNotReady, wire.AmountsCalculated)
		p.time(caseNumber, 1)
	}
	return p
}

func burstPlan(name string, messages int) plan {
	p, burst := newPlan(), wire.Burst.Case(int64(messages), name)
	p.events, p.distinct = []wire.Message{{ID: uuid.NewString(), Type: wire.AmountsCalculated, CaseNumber: burst}}, messages
	for i := range messages {
		p.addCase(wire.BurstCase(burst, i), wire.PayoutReady)
		p.time(wire.BurstCase(burst, i), 1)
	}
	return p
}
