package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"
)

type result struct {
	id, messageType string
	at              time.Time
}

// A ledger records every result seen on the wire, by case number.
type ledger struct {
	mu     sync.Mutex // guards byCase
	byCase map[string][]result
}

func newLedger() *ledger { return &ledger{byCase: map[string][]result{}} }

func (l *ledger) record(id, messageType string, body []byte) {
	var about struct{ CaseNumber string }
	_ = json.Unmarshal(body, &about) // an unreadable result is one of no planned case
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byCase[about.CaseNumber] = append(l.byCase[about.CaseNumber], result{id, messageType, time.Now()})
}

// ended counts the cases that have a result.
func (l *ledger) ended() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.byCase)
}

// endOf returns when a case's first result came, or the zero time.
func (l *ledger) endOf(caseNumber string) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if results := l.byCase[caseNumber]; len(results) > 0 {
		return results[0].at
	}
	return time.Time{}
}

// await waits until each of the cases has a result, and reports false if ctx ends first.
func (l *ledger) await(ctx context.Context, cases []string) bool {
	return poll(ctx, func() bool {
		for len(cases) > 0 && !l.endOf(cases[0]).IsZero() {
			cases = cases[1:]
		}
		return len(cases) == 0
	})
}

// A verdict counts cases: missing has no result, doubled has results under two message ids, and wrong
// has the other outcome, an early one, or one that no plan asked for. A result resent under its own id
// is harmless, and only counted.
type verdict struct{ missing, doubled, wrong, resent int }

func (v verdict) err() error {
	if v.missing+v.doubled+v.wrong == 0 {
		return nil
	}
	return fmt.Errorf("%d cases have no result, %d have two, and %d a wrong one", v.missing, v.doubled, v.wrong)
}

// judge compares all results with the plan, but for those of the warm-up.
func (l *ledger) judge(p, warm plan) (v verdict) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for caseNumber, want := range p.want {
		if want != noResult && len(l.byCase[caseNumber]) == 0 {
			v.missing++
		}
	}
	for caseNumber, results := range l.byCase {
		if warm.want[caseNumber] != noResult {
			continue
		}
		ids := map[string]bool{}
		for _, r := range results {
			ids[r.id] = true
		}
		v.resent += len(results) - len(ids)
		isWrong := func(r result) bool {
			return r.id == "" || r.messageType != p.want[caseNumber] || r.at.Before(p.notBefore)
		}
		if len(ids) > 1 {
			v.doubled++
		} else if slices.ContainsFunc(results, isWrong) {
			v.wrong++
		}
	}
	return v
}
