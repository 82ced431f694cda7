package main

import (
	"testing"
	"time"

	"github.com/sagabus/sagabus/bench/wire"
)

func TestJudge(t *testing.T) {
	paid := wire.Message{ID: "1", Type: wire.PayoutReady, CaseNumber: "a"}
	for name, c := range map[string]struct {
		results   []wire.Message
		notBefore time.Time
		want      verdict
		fails     bool
	}{
		"right":               {results: []wire.Message{paid}},
		"resent under its id": {results: []wire.Message{paid, paid}, want: verdict{resent: 1}},
		"of the warm-up":      {results: []wire.Message{paid, {ID: "2", Type: wire.PayoutReady, CaseNumber: "warm"}}},
		"missing":             {want: verdict{missing: 1}, fails: true},
		"doubled":             {results: []wire.Message{paid, {ID: "2", Type: wire.PayoutReady, CaseNumber: "a"}}, want: verdict{doubled: 1}, fails: true},
		"the other outcome":   {results: []wire.Message{{ID: "1", Type: wire.PayoutNotReady, CaseNumber: "a"}}, want: verdict{wrong: 1}, fails: true},
		"with no id":          {results: []wire.Message{{Type: wire.PayoutReady, CaseNumber: "a"}}, want: verdict{wrong: 1}, fails: true},
		"of no planned case":  {results: []wire.Message{paid, {ID: "2", Type: wire.PayoutReady, CaseNumber: "b"}}, want: verdict{wrong: 1}, fails: true},
		"of a failing case":   {results: []wire.Message{paid, {ID: "2", Type: wire.PayoutReady, CaseNumber: "stuck"}}, want: verdict{wrong: 1}, fails: true},
		"early":               {results: []wire.Message{paid}, notBefore: time.Now().Add(time.Hour), want: verdict{wrong: 1}, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			seen := newLedger()
			for _, m := range c.results {
				seen.record(m.ID, m.Type, m.Body())
			}
			p := plan{want: map[string]string{"a": wire.PayoutReady, "stuck": noResult}, notBefore: c.notBefore}
			got := seen.judge(p, plan{want: map[string]string{"warm": wire.PayoutReady}})
			if got != c.want || (got.err() != nil) != c.fails {
				t.Errorf("got %+v and error %v, want %+v", got, got.err(), c.want)
			}
		})
	}
}

func TestTroubledCasesHaveTheirShareAndAreNotTimed(t *testing.T) {
	p := payoutPlan(wire.Plain, options{cases: 1000, failing: 0.01})
	failing := len(p.want) - len(p.ending())
	if len(p.events) != 3000 || failing != 30 || len(p.timed) != 970 || p.timedEvents != 2910 {
		t.Errorf("%d events, %d failing, %d cases and %d events timed", len(p.events), failing, len(p.timed), p.timedEvents)
	}
}
