package faults

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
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
	s.until("lanes wait for the locks", func() bool { return s.lockWaits() > 0 })
	s.send(deposits("free", 40, 40)...)
	s.until("the others are done", func() bool {
		if waits := s.lockWaits(); waits >= config.Concurrency {
			t.Fatalf("%d lanes wait for a lock, and leave no slot for others", waits)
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
	for i, m := range deposits("a", 400, 400) {
		out := s.encode(m)
		if i%2 == 0 {
			rig.Must(t, tx.Exec("INSERT INTO sagabus_inbox VALUES (decode(replace(?, '-', ''), 'hex'), 0)", store.InboxID(s.queue, out.ID()).String()).Error)
		}
		s.sendRaw(out)
	}
	s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.until("the others are done", func() bool { return s.receipts() == 200 })
	rig.Must(t, tx.Rollback().Error)
	s.wantCleanLedger(400)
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

// lockingLedger says when a deposit runs under a lock on its instance.
func lockingLedger(config *handler.Config) []handler.Handler {
	config.Deadline = time.Second
	db := config.Store.DB()
	return ledger{handling: func(context.Context, *handler.Scope, deposit) error {
		// A rival's write makes the lane lose, until it locks the instance.
		rival := db.Exec(`UPDATE sagabus_instances SET revision = revision + 1
			WHERE id IN (SELECT id FROM sagabus_instances FOR UPDATE SKIP LOCKED)`)
		if rival.Error == nil && rival.RowsAffected == 0 {
			say("locked")
			_ = syscall.Kill(syscall.Getpid(), syscall.SIGSTOP)
			time.Sleep(time.Second) // the signal may reach this thread last
		}
		return nil
	}}.handlers()
}

func TestAFrozenProcessLosesItsLocksAndItsStaleWorkIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	first := s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.send(deposit{Account: "a", Ref: "first"})
	s.wantCleanLedger(1)
	rig.Must(t, first.stop())

	frozen := s.spawn("locking ledger")
	s.send(deposit{Account: "a", Ref: "second"})
	frozen.await("locked", 1)
	s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.send(deposits("free", 20, 20)...)
	s.wantCleanLedger(22)

	frozen.signal(syscall.SIGCONT)
	frozen.terminate()
	s.wantCleanLedger(22)
}
