package load

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
)

// wantOthersServed has burst give n visits to the customer "hot", whose handler is stuck. Another customer's
// visit then needs the queue, and for its retry the store.
func wantOthersServed(t *testing.T, w *rig.World, n int, burst func()) {
	t.Helper()
	gate, open := newGate(t)
	config := handler.Config{Codec: new(paddedCodec), Prefetch: 200, Retry: handler.Retry{Immediate: -1, Delay: time.Second}}
	node := w.Start(config, customers(func(ctx context.Context, s *saga.Instance[customer]) error {
		if s.Data.ID == "hot" {
			return gate.Pass(ctx)
		}
		if s.Envelope().Attempt == 1 {
			return errors.New("a blip")
		}
		return nil
	}))
	burst()
	gate.Await(t, 1)
	w.Send(signUp{ID: "other"})
	w.Send(visit{ID: "other"})
	rig.Until(t, "the other visit has failed once", func() bool { return node.Stats().Retried == 1 })
	w.Clock.Advance(time.Second)
	rig.Until(t, "both have signed up and the other has visited", func() bool { return node.Stats().Handled == 3 })
	wantSeenInOrder(t, w, "other", 1)
	rig.Must(t, node.Health().Err())

	open()
	w.Settle()
	wantSeenInOrder(t, w, "hot", n)
	wantNothingLeft(t, w)
}

func sendVisits(w *rig.World, id string, from, to int) {
	for i := from; i < to; i++ {
		w.Send(visit{id, i})
	}
}

func TestOneInstancesBurstHoldsUpNoOther(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		wantOthersServed(t, w, 1000, func() {
			w.Deliver(signUp{ID: "hot"})
			sendVisits(w, "hot", 0, 1000)
		})
	})
}

func TestOneInstancesBurstOfLargeBodiesHoldsUpNoOther(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		const visits = 48 // a bus keeps 32 MiB in memory
		wantOthersServed(t, w, visits, func() {
			w.Deliver(signUp{ID: "hot"})
			for i := range visits {
				sendPadded(t, w, visit{"hot", i}, mib)
			}
		})
	})
}

func TestOneInstancesReleasedMessagesHoldUpNoOther(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		wantOthersServed(t, w, 400, func() {
			sendVisits(w, "hot", 0, 400)
			w.Settle()
			w.Send(signUp{ID: "hot"})
		})
	})
}

// rowsRead leaves out the dead entries of indexes, whose number depends on timing.
const rowsRead = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = ?"

// wantReleasedInOrder holds n messages, and releases them with ten more close behind.
func wantReleasedInOrder(t *testing.T, n int, message func(i int) handler.Message) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		w := rig.New(t, address)
		own := storetest.Open(t, address, w.Clock)
		node := w.Start(handler.Config{Store: own}, customers(nil))
		for i := range n {
			w.Send(message(i))
		}
		w.Settle()
		rig.Equal(t, "held", node.Stats().Held, int64(n))
		w.Send(signUp{"a", "a@example.com"})
		for i := range 10 {
			w.Send(message(n + i))
		}
		w.Settle()
		wantSeenInOrder(t, w, "a", n+10)
		wantNothingLeft(t, w)
		if !onPostgres(w) {
			return
		}

		// A connection reports what it has read when it closes, at the latest.
		rig.Must(t, node.Stop())
		pool, err := own.DB().DB()
		rig.Must(t, err)
		rig.Must(t, pool.Close())
		rig.Until(t, "the bus's connections have reported", func() bool {
			return w.Count("pg_stat_user_tables WHERE relname = 'sagabus_parked' AND n_tup_del >= "+strconv.Itoa(n)) == 1
		})
		for _, table := range []string{"sagabus_parked", "sagabus_lines"} {
			var read int
			rig.Must(t, w.Store.DB().Raw(rowsRead, table).Scan(&read).Error)
			t.Logf("%s: %d rows read for each message", table, read/n)
			if read > 50*n {
				t.Error("that is over 50")
			}
		}
	})
}

// One commit releases 1,000 messages of a key.
func TestManyHeldMessagesOfOneKeyAreReleasedInOrderAtLinearCost(t *testing.T) {
	wantReleasedInOrder(t, 3500, func(i int) handler.Message { return visit{"a", i} })
}

func TestManyHeldMessagesOfTwoKeysInTurnAreReleasedInOrderAtLinearCost(t *testing.T) {
	wantReleasedInOrder(t, 2200, func(i int) handler.Message {
		if i%2 == 0 {
			return visit{"a", i}
		}
		return mail{"a@example.com", i}
	})
}

func TestManyHeldMessagesOfOneKeyAreNotPassedByThoseOfAnother(t *testing.T) {
	wantReleasedInOrder(t, 2400, func(i int) handler.Message {
		if i < 1200 {
			return mail{"a@example.com", i}
		}
		return visit{"a", i}
	})
}
