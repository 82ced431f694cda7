package faults

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
)

// hold runs a statement in a transaction that stays open until release is called.
func (s *site) hold(statement string, args ...any) (release func()) {
	s.t.Helper()
	tx := s.db().Begin()
	rig.Must(s.t, tx.Exec(statement, args...).Error)
	return func() { rig.Must(s.t, tx.Rollback().Error) }
}

func (s *site) lockWaits() int {
	return s.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
}

func TestLockedInstancesHoldUpNoOtherAndLeaveThePoolFree(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	config := oneAttempt()
	config.Concurrency = 16
	n := s.start(route{}, config, ledger{}.handlers()...)
	s.send(deposits("locked", 40, 40)...)
	s.wantCleanLedger(40)

	release := s.hold("SELECT 1 FROM sagabus_instances FOR UPDATE")
	s.send(deposits("locked", 40, 40)...)
	s.until("their commits have met the locks", func() bool { return n.Stats().Conflicts > 0 })
	s.send(deposits("free", 40, 40)...)
	s.until("the others are done", func() bool {
		if waits := s.lockWaits(); waits > 0 {
			t.Fatalf("%d connections wait for a lock", waits)
		}
		return s.receipts() == 80
	})
	rig.Must(t, n.Health().Err())
	release()
	s.wantCleanLedger(120)
}

// A process that froze halfway through its commit leaves such rows.
func TestUncommittedInboxRowsHoldUpNoOtherMessageOfTheirGroup(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	tx := s.db().Begin()
	var batch []transport.Outgoing
	for i, m := range deposits("a", 200, 200) {
		out := s.encode(m)
		if i%2 == 0 {
			rig.Must(t, tx.Exec("INSERT INTO sagabus_inbox (hash, expires) VALUES (decode(replace(?, '-', ''), 'hex'), 0)", store.InboxID(s.queue, out.ID()).String()).Error)
		}
		batch = append(batch, out)
	}
	s.sendRaw(batch...)
	s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.until("the others are done", func() bool { return s.receipts() == 100 })
	rig.Must(t, tx.Rollback().Error)
	s.wantCleanLedger(200)
}

func TestALockedOutboxRowHoldsUpNoTimeout(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	gate := rig.NewGate()
	config := oneAttempt()
	config.Transport = gatedTransport{s.wire, gate}
	s.start(route{}, config, append(ledger{}.handlers(), alarms())...)
	s.send(deposit{Account: "a"})
	gate.Await(t, 1)
	release := s.hold("SELECT 1 FROM sagabus_outbox FOR UPDATE")
	gate.Open()
	s.until("the locked row has been sent", func() bool { return s.receipts() == 1 })

	s.send(alarmsAfter(1, 300*time.Millisecond)...)
	s.until("the timeout fires", func() bool { return s.effects("rang") == 1 })
	release()
	s.wantEffects("receipt", 1)
}

const countUp = "UPDATE counter SET n = n + 1"

// countingLedger locks the application's one counter for each deposit to account a, and then calls locked.
func countingLedger(locked func()) []handler.Handler {
	return ledger{handling: func(ctx context.Context, _ *handler.Scope, m deposit) error {
		if m.Account != "a" {
			return nil
		}
		err := handler.DB(ctx).Exec(countUp).Error
		if err == nil {
			locked()
		}
		return err
	}}.handlers()
}

func (s *site) makeCounter() {
	rig.Must(s.t, s.db().Exec("CREATE TABLE counter AS SELECT 0 AS n").Error)
}

// awaitCounterLock returns once it has had the lock. It leaves the counter as it is.
func (s *site) awaitCounterLock() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 20*time.Second) // a third of the default deadline
	defer cancel()
	for s.db().WithContext(ctx).Exec("UPDATE counter SET n = n").Error != nil { // SQLite waits only for a while
		rig.Must(s.t, ctx.Err())
	}
}

// freezingLedger stops its process once, while it holds the lock.
func freezingLedger(config *handler.Config) []handler.Handler {
	config.Deadline, config.Retry = time.Second, handler.Retry{Delay: time.Millisecond}
	return countingLedger(sync.OnceFunc(func() {
		thawed := make(chan os.Signal, 1)
		signal.Notify(thawed, syscall.SIGCONT)
		say("locked")
		_ = syscall.Kill(syscall.Getpid(), syscall.SIGSTOP)
		<-thawed // the stop may reach this thread last
	}))
}

// On SQLite there is no server that could end the transaction.
func TestAFrozenProcessLosesItsLocksAndItsStaleWorkIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	s.makeCounter()
	s.send(deposit{Account: "a", Ref: "frozen"})
	frozen := s.spawn("freezing ledger")
	frozen.await("locked", 1)
	s.awaitCounterLock()

	s.start(route{}, oneAttempt(), countingLedger(func() {})...)
	s.send(deposits("free", 20, 20)...)
	s.wantCleanLedger(21)

	frozen.signal(syscall.SIGCONT)
	frozen.terminate()
	s.wantCleanLedger(21)
	rig.Equal(t, "counters at 1", s.count("counter WHERE n = 1"), 1)
}

func TestAHandlerThatIgnoresItsContextLosesItsLocksAndItsWritesAreRefused(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		s, gate := newSite(t, address), rig.NewGate()
		s.makeCounter()
		config := oneAttempt()
		config.Deadline = time.Second
		s.start(route{}, config, countingLedger(func() { _ = gate.Pass(t.Context()) })...)
		s.send(deposit{Account: "a"})
		gate.Await(t, 1)
		s.awaitCounterLock()
		s.send(deposits("free", 5, 5)...)
		s.until("the others are done", func() bool { return s.receipts() == 5 })

		gate.Open()
		rig.Contains(t, s.awaitDeadLetter().Reason, "deadline of 1s")
		s.wantLedger(5)
		rig.Equal(t, "counters at 0", s.count("counter WHERE n = 0"), 1)
	})
}
