package faults

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

// wantAttemptsSpent has one deposit fail for good, and checks that the next is handled.
func wantAttemptsSpent(t *testing.T, l ledger, runs *atomic.Int64, reason ...string) {
	t.Helper()
	s := newSite(t, testenv.SQLitePath(t))
	s.start(route{}, handler.Config{Retry: handler.Retry{Attempts: 3, Immediate: 1, Delay: time.Millisecond}}, l.handlers()...)
	s.send(deposit{Account: "a", Ref: poison})
	dead := s.awaitDeadLetter()
	rig.Equal(t, "attempts and runs", []int64{dead.Attempts, runs.Load()}, []int64{3, 3})
	rig.Contains(t, dead.Reason, reason...)
	s.send(deposit{Account: "a"})
	s.wantLedger(1)
}

func panicAtPoison(runs *atomic.Int64, m deposit) {
	if m.Ref == poison {
		runs.Add(1)
		panic("out of order")
	}
}

func TestAPanicInAHandlerSpendsAnAttemptAndLeavesItsStack(t *testing.T) {
	t.Parallel()
	var runs atomic.Int64
	wantAttemptsSpent(t, ledger{handling: func(_ context.Context, _ *handler.Scope, m deposit) error {
		panicAtPoison(&runs, m)
		return nil
	}}, &runs, "panic: out of order", "faults.panicAtPoison")
}

func TestAPanicInACorrelationSpendsAnAttemptAndLeavesItsStack(t *testing.T) {
	t.Parallel()
	var runs atomic.Int64
	wantAttemptsSpent(t, ledger{correlating: func(m deposit) { panicAtPoison(&runs, m) }}, &runs, "panic: out of order", "faults.panicAtPoison")
}

func TestAHandlerThatAlwaysRunsIntoItsDeadlineIsDeadForThatReason(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		s := newSite(t, address)
		config := handler.Config{Deadline: 20 * time.Millisecond, Retry: handler.Retry{Attempts: 4, Delay: time.Millisecond}}
		gate := rig.NewGate()
		s.start(route{}, config, gatedLedger(gate)...)
		s.send(deposit{Account: "a"})
		dead := s.awaitDeadLetter()
		rig.Equal(t, "attempts and runs", []int{int(dead.Attempts), len(gate.Reached)}, []int{4, 4})
		rig.Contains(t, dead.Reason, "deadline of 20ms")
	})
}
