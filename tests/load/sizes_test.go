package load

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/model"
	"github.com/sagabus/sagabus/saga"
)

// sending is a handler that publishes n times a body of some size, for each chore.
func sending(n, size int, runs *atomic.Int64) handler.Handler {
	body := make([]byte, size)
	return handler.Handle(func(_ context.Context, s *handler.Scope, _ chore) error {
		runs.Add(1)
		for range n {
			s.Publish(bulk{body})
		}
		return nil
	})
}

// A refusal is how the databases fail a commit that sends a bulk.
type refusal struct{ sqlState, sqlite string }

var (
	// A rejection says that the same would fail again.
	rejection = refusal{"23514", "RAISE(ABORT, 'constraint failed: no bulk')"}
	// A cancellation is what a statement_timeout gives, and says nothing of the cause.
	cancellation = refusal{"57014", "abs(-9223372036854775807 - (length(NEW.body) > 0))"}
)

func (r refusal) install(t *testing.T, w *rig.World) {
	t.Helper()
	trigger := "CREATE TRIGGER refuse BEFORE INSERT ON sagabus_outbox WHEN NEW.topic = 'bulk' BEGIN SELECT " + r.sqlite + "; END"
	if onPostgres(w) {
		rig.Must(t, w.Store.DB().Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN RAISE 'no bulk' USING ERRCODE = '`+r.sqlState+`'; END $$`).Error)
		trigger = "CREATE TRIGGER refuse BEFORE INSERT ON sagabus_outbox FOR EACH ROW WHEN (NEW.topic = 'bulk') EXECUTE FUNCTION refuse()"
	}
	rig.Must(t, w.Store.DB().Exec(trigger).Error)
}

// others is how many pings sendAmongPings sends.
const others = 100

func sendAmongPings(w *rig.World, m handler.Message) {
	for i := range others {
		if i == others/2 {
			w.Send(m)
		}
		w.Send(ping{})
	}
}

// wantOwnTrouble puts a chore whose commit fails among pings, and checks that only it pays.
func wantOwnTrouble(t *testing.T, r refusal, size int) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		r.install(t, w)
		sendAmongPings(w, chore{})
		var runs atomic.Int64
		n := w.Start(handler.Config{Codec: new(paddedCodec), Retry: handler.Retry{Attempts: 2, Immediate: -1}}, sending(1, size, &runs), pings())
		rig.Until(t, "the others are done", func() bool { return n.Stats().Handled == others })
		rig.Until(t, "it has spent an attempt", func() bool { return n.Stats().Retried == 1 })
		w.Advance(time.Minute)
		dead := rig.One(t, w.Parked(store.Dead))
		rig.Equal(t, "the dead letter", fmt.Sprint(dead.Type, " after ", dead.Attempts), "chore after 2")
		rig.Contains(t, dead.Reason, "refused the message's commit")
		rig.Equal(t, "runs, and attempts that any message spent before its last", []int64{runs.Load(), n.Stats().Retried}, []int64{2, 1})
		rig.Must(t, n.Health().Err())
	})
}

func TestARefusedCommitHoldsUpNoOtherAndSpendsItsOwnAttempts(t *testing.T) {
	wantOwnTrouble(t, rejection, 10)
}

func TestAnOversizedCommitHoldsUpNoOtherAndSpendsItsOwnAttempts(t *testing.T) {
	wantOwnTrouble(t, cancellation, 3*mib)
}

// Nothing says that a small commit which fails like this is the message's fault, so it spends no attempt.
func TestACommitThatFailsForNoKnownCauseHoldsUpNoOtherAndWaitsToBeMended(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		cancellation.install(t, w)
		sendAmongPings(w, chore{})
		n := w.Start(handler.Config{Codec: new(paddedCodec)}, sending(1, 10, new(atomic.Int64)), pings())
		rig.Until(t, "the others are done", func() bool { return n.Stats().Handled == others })
		rig.Until(t, "health names the store", func() bool { return n.Health().Store != nil })
		if onPostgres(w) {
			w.Exec("DROP FUNCTION refuse CASCADE")
		} else {
			w.Exec("DROP TRIGGER refuse")
		}
		w.Settle()
		rig.Equal(t, "handled, and attempts spent", []int64{n.Stats().Handled, n.Stats().Retried}, []int64{others + 1, 0})
		rig.Must(t, n.Health().Err())
	})
}

// wantOverTheLimit runs on one database, as no send reaches it.
func wantOverTheLimit(t *testing.T, sender handler.Handler) {
	t.Parallel()
	w := rig.New(t, testenv.SQLitePath(t))
	n := w.Start(handler.Config{Codec: new(paddedCodec)}, sender, pings())
	w.Deliver(chore{}, ping{})
	rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "limit of 500000 messages or 256 MiB")
	rig.Equal(t, "the counts", n.Stats(), handler.Stats{Handled: 1, Dead: 1})
}

func TestAnAttemptThatSendsTooManyBytesIsDeadAtOnceAndSendsNothing(t *testing.T) {
	wantOverTheLimit(t, sending(engine.MaxSendBytes/mib+1, mib, new(atomic.Int64)))
}

func TestAnAttemptThatSendsTooManyMessagesIsDeadAtOnceAndSendsNothing(t *testing.T) {
	wantOverTheLimit(t, handler.Handle(func(ctx context.Context, s *handler.Scope, _ chore) error {
		// The same one over and over, as so many real ones take long to make.
		attempt, filler := engine.AttemptIn(ctx), new(store.Outgoing)
		for range engine.MaxSends {
			err := attempt.Send(filler)
			if err != nil {
				t.Errorf("a send within the limit: %v", err)
				return err
			}
		}
		s.Publish(ping{})
		return nil
	}))
}

func TestAnAttemptsManySendsAllGoOut(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		const sends = 5000 // more than one statement takes
		n := w.Start(handler.Config{Codec: new(paddedCodec)}, sending(sends, 1, new(atomic.Int64)))
		w.Deliver(chore{})
		rig.Equal(t, "the counts", n.Stats(), handler.Stats{Handled: 1, Sent: sends})
	})
}

// A gauge knows the most that a sum has been. It is safe for concurrent use.
type gauge struct {
	mu        sync.Mutex
	sum, most int
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sum += n
	g.most = max(g.most, g.sum)
}

func (g *gauge) wantAtMost(t *testing.T, what string, limit int) {
	t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.most == 0 || g.most > limit {
		t.Errorf("%s: got %d KiB, want some and at most %d", what, g.most>>10, limit>>10)
	}
}

func TestLoadsOfLargeInstancesAreBoundedInBytes(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		const instances = 56
		maker := w.Start(handler.Config{}, customers(nil))
		for i := range instances {
			w.Send(signUp{ID: fmt.Sprint(i)})
		}
		w.Settle()
		rig.Must(t, maker.Stop())
		w.Exec("UPDATE {instances} SET data = data || ?", strings.Repeat(" ", mib))

		var oneLoad, running gauge
		db := storetest.OpenDB(t, w.Address)
		rig.Must(t, db.Callback().Query().After("gorm:query").Register("weigh", func(tx *gorm.DB) {
			if rows, ok := tx.Statement.Dest.(*[]model.Instance); ok {
				bytes := 0
				for _, row := range *rows {
					bytes += len(row.Data)
				}
				oneLoad.add(bytes)
				oneLoad.add(-bytes)
			}
		}))
		watched, err := persistence.New(t.Context(), db, persistence.Config{Clock: w.Clock.Now})
		rig.Must(t, err)

		// Small messages first, so that the size of earlier loads is no guide.
		for range 500 {
			w.Send(ping{})
		}
		for i := range instances {
			w.Send(visit{ID: fmt.Sprint(i)})
		}
		gate, open := newGate(t)
		n := w.Start(handler.Config{Store: watched}, pings(), customers(func(ctx context.Context, _ *saga.Instance[customer]) error {
			running.add(mib)
			defer running.add(-mib)
			return gate.Pass(ctx)
		}))
		gate.Await(t, 32)
		awaitPolls(t, w, 2)
		open()
		w.Settle()
		rig.Equal(t, "handled", n.Stats().Handled, 500+instances)
		oneLoad.wantAtMost(t, "the largest load", 9*mib)
		running.wantAtMost(t, "instances that ran at once", (32+9)*mib)
	})
}

// weighingCodec adds each body that it decodes to a gauge.
type weighingCodec struct {
	paddedCodec
	*gauge
}

func (c *weighingCodec) Unmarshal(contentType string, body []byte, into handler.Message) error {
	c.add(len(body))
	return c.paddedCodec.Unmarshal(contentType, body, into)
}

func TestClaimsOfLargeStoredMessagesAreBoundedInBytes(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		const messages, size = 24, 4 * mib
		old := w.Start(handler.Config{}) // it stores them for another build
		for i := range messages {
			sendPadded(t, w, chore{i}, size)
		}
		w.Settle()
		rig.Must(t, old.Stop())
		w.Clock.Advance(time.Minute)

		var inMemory gauge
		gate, open := newGate(t)
		n := w.Start(handler.Config{Codec: &weighingCodec{gauge: &inMemory}}, chores(gate))
		gate.Await(t, 8)
		awaitPolls(t, w, 3)
		inMemory.wantAtMost(t, "messages in memory", (64+12)*mib)
		open()
		w.Settle()
		rig.Equal(t, "handled", n.Stats().Handled, messages)
	})
}
