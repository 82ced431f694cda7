package load

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/persistence"
)

func TestASecondProcessHelpsWithALimitedBacklogAndNeitherLeasesMoreThanItRuns(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		const limit, backlog = 3, 100
		wantLeased := func(most int) {
			t.Helper()
			awaitPolls(t, w, 2)
			if leased := w.Count("{parked} WHERE owner IS NOT NULL"); leased > most {
				t.Errorf("%d messages are leased, and %d run", leased, most)
			}
		}
		firstGate, openFirst := newGate(t)
		first := w.Start(handler.Config{Prefetch: 40}, chores(firstGate, handler.WithConcurrency(limit)), pings())
		sendChores(w, backlog)
		firstGate.Await(t, limit)
		w.Send(ping{})
		rig.Until(t, "a message behind the backlog is handled", func() bool { return first.Stats().Handled == 1 })
		awaitStored(t, w, chore{}, backlog-limit)
		wantLeased(limit)

		secondGate, openSecond := newGate(t)
		second := w.Start(handler.Config{}, chores(secondGate, handler.WithConcurrency(limit)), pings())
		secondGate.Await(t, limit)
		wantLeased(2 * limit)
		rig.Equal(t, "handlers over the limit", len(firstGate.Reached)+len(secondGate.Reached), 0)

		openSecond()
		rig.Until(t, "the second has done all that the first does not run", func() bool { return second.Stats().Handled == backlog-limit })
		openFirst()
		w.Settle()
		rig.Equal(t, "handled by the first", first.Stats().Handled, 1+limit)
		wantNothingLeft(t, w)
	})
}

func TestTheQueueKeepsTheBulkOfABacklogThatLacksOnlySlots(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		const slots, window, backlog = 2, 20, 300
		gate, open := newGate(t)
		n := w.Start(handler.Config{Concurrency: slots, Prefetch: window}, chores(gate))
		sendChores(w, backlog)
		awaitStored(t, w, chore{}, window+1)
		awaitPolls(t, w, 8) // long enough for two more windows to go to the store
		if stored := w.Count("{parked}"); stored > 2*window+slots {
			t.Errorf("the store has %d messages, with a window of %d", stored, window)
		}
		if left := w.Transport.Pending(); left < backlog-window-slots {
			t.Errorf("the queue has only %d of %d messages", left, backlog)
		}
		open()
		w.Settle()
		rig.Equal(t, "the counts", n.Stats(), handler.Stats{Handled: backlog})
		wantNothingLeft(t, w)
	})
}

// New messages never run out here, as each ping sends another for as long as a stored chore is left.
func TestNewMessagesDoNotStarveStoredOnes(t *testing.T) {
	for name, options := range map[string][]handler.Option{"with no limit": nil, "under a limit": {handler.WithConcurrency(1)}} {
		t.Run(name, func(t *testing.T) {
			rig.Each(t, func(t *testing.T, w *rig.World) {
				const slots, backlog = 1, 30
				gate, open := newGate(t)
				w.Start(handler.Config{Concurrency: slots}, chores(gate, options...), handler.Handle(func(context.Context, *handler.Scope, ping) error {
					if len(gate.Reached) < backlog {
						w.Send(ping{})
					}
					return nil
				}))
				sendChores(w, backlog)
				awaitStored(t, w, chore{}, backlog-slots)
				for range 200 {
					w.Send(ping{})
				}
				open()
				rig.Until(t, "the stored messages have run", func() bool { return len(gate.Reached) == backlog })
				w.Settle()
				wantNothingLeft(t, w)
			})
		})
	}
}

func TestWaitingForAConnectionSpendsNeitherAnAttemptNorTheDeadline(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		const waiters, deadline = 10, 2 * time.Second
		rig.Must(t, w.Store.DB().Exec("CREATE TABLE pings (n bigint)").Error)
		db := storetest.OpenDB(t, w.Address)
		pool, err := db.DB()
		rig.Must(t, err)
		pool.SetMaxOpenConns(2) // one for handlers
		small, err := persistence.New(t.Context(), db, persistence.Config{Clock: w.Clock.Now})
		rig.Must(t, err)

		holding, release := newGate(t)
		asking, ask := newGate(t)
		overdue := make(chan struct{}, 10*waiters)
		n := w.Start(handler.Config{Store: small, Retry: handler.Retry{Attempts: 1}},
			handler.Handle(func(ctx context.Context, _ *handler.Scope, _ chore) error {
				return errors.Join(handler.DB(ctx).Error, holding.Pass(ctx))
			}),
			handler.Handle(func(ctx context.Context, _ *handler.Scope, _ ping) error {
				// It would be overdue after this, if waiting counted.
				time.AfterFunc(deadline+deadline/4, func() { overdue <- struct{}{} })
				err := asking.Pass(ctx)
				if err != nil {
					return err
				}
				return errors.Join(handler.DB(ctx).Exec("INSERT INTO pings VALUES (1)").Error, ctx.Err())
			}, handler.WithDeadline(deadline)))
		// They start first, as on SQLite the open transaction holds up the bus's own writes.
		for range waiters {
			w.Send(ping{})
		}
		w.Send(chore{})
		holding.Await(t, 1)
		ask()
		for range waiters {
			rig.Await(t, overdue, "a deadline to pass")
		}
		release()
		w.Settle()
		rig.Equal(t, "the counts", n.Stats(), handler.Stats{Handled: waiters + 1})
		rig.Equal(t, "runs", len(asking.Reached), waiters)
		rig.Equal(t, "rows", w.Count("pings"), waiters)
	})
}
