package relay_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/engine/relay"
	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const endpoint = "orders"

var errOutage = errors.New("the broker is away")

// A fixture is a relay on a real store whose clock stands still. It is also the relay's transport,
// which refuses queues named gone..., and its observer.
type fixture struct {
	transport.Transport
	*relay.Relay
	t     *testing.T
	store *store.Store
	clock *storetest.Clock

	away, failing, mended atomic.Bool
	refusing              atomic.Pointer[rig.Gate] // stops sends to queues that are gone

	mu      sync.Mutex // guards arrived
	arrived []string
}

func each(t *testing.T, test func(*testing.T, *fixture)) {
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		f := &fixture{t: t, clock: new(storetest.Clock)}
		f.store = (*store.Store)(storetest.Open(t, address, f.clock))
		f.Relay = f.newRelay()
		test(t, f)
	})
}

func (f *fixture) newRelay() *relay.Relay { return relay.New(endpoint, f.store, f, f) }

func (f *fixture) Send(ctx context.Context, messages []transport.Outgoing) []error {
	results := make([]error, len(messages))
	for i, m := range messages {
		switch {
		case f.away.Load():
			results[i] = errOutage
		case strings.HasPrefix(m.Queue, "gone") && !f.mended.Load():
			if gate := f.refusing.Load(); gate != nil {
				_ = gate.Pass(ctx)
			}
			results[i] = sendable.MissingQueue(m.Queue)
		default:
			f.mu.Lock()
			f.arrived = append(f.arrived, m.ID())
			f.mu.Unlock()
		}
	}
	return results
}

func (f *fixture) Sent(string, time.Duration) {}
func (f *fixture) Refused(string, int)        {}
func (f *fixture) SendRecovered()             { f.failing.Store(false) }
func (f *fixture) OutboxRecovered()           {}

func (f *fixture) SendFailed(context.Context, error) time.Duration {
	f.failing.Store(true)
	return time.Millisecond
}

func (f *fixture) OutboxFailed(_ context.Context, err error) time.Duration {
	f.t.Error(err)
	return time.Second
}

// rows makes messages to a queue, with the ids queue0, queue1 and so on.
func rows(queue string, n int) (made []*store.Outgoing) {
	for i := range n {
		row := &store.Outgoing{ID: sqldb.NewID(), Due: store.Immediately}
		row.Queue, row.Headers = queue, map[string]string{transport.HeaderID: queue + strconv.Itoa(i)}
		made = append(made, row)
	}
	return made
}

func ids(rows []*store.Outgoing) (ids []string) {
	for _, row := range rows {
		ids = append(ids, row.Message.ID())
	}
	return ids
}

// commit stores rows and offers them, as the engine does.
func (f *fixture) commit(rows []*store.Outgoing, leased bool) {
	stored := make([]*store.Outgoing, len(rows))
	for i, row := range rows {
		row.Created = f.store.Now()
		stored[i] = new(*row)
		stored[i].Body = nil // only memory is under test
		if leased && row.Due == store.Immediately {
			stored[i].Due = row.Created.Add(store.Lease)
		}
	}
	rig.Must(f.t, f.store.DB().Write(f.t.Context(), func(tx *sqldb.Tx) error { return f.store.Enqueue(tx, endpoint, stored...) }))
	f.Offer(rows, leased)
}

func (f *fixture) run() (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	f.t.Cleanup(stop)
	return stop
}

// flush returns what the relay's Flush sends.
func (f *fixture) flush(r *relay.Relay) []string {
	f.t.Helper()
	before := len(f.arrivals())
	_, err := r.Flush(f.t.Context())
	rig.Must(f.t, err)
	return append([]string(nil), f.arrivals()[before:]...)
}

func (f *fixture) arrivals() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.arrived)
}

func (f *fixture) count(where string) (n int) {
	rig.Must(f.t, f.store.DB().Direct(f.t.Context()).Each([]any{&n}, nil, "SELECT count(*) FROM {outbox} WHERE "+where))
	return n
}

func TestWhatIsOfferedGoesInOrderAndOnlyThroughItsOwnRelay(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		offered := rows("a", 2500)
		f.commit(offered, true)
		rig.Equal(t, "sent by another", f.flush(f.newRelay()), nil)
		rig.Equal(t, "sent", f.flush(f.Relay), ids(offered))
		rig.Equal(t, "rows left", f.count("true"), 0)
	})
}

func TestPollingFindsRowsInOrderOnceTheyAreDue(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		now, later := rows("now", 1200), rows("later", 1)
		later[0].Due = f.store.Now().Add(time.Hour)
		f.commit(append(later, now...), false)
		rig.Equal(t, "sent at once", f.flush(f.Relay), ids(now))
		sent, err := f.Flush(t.Context())
		rig.Must(t, err)
		rig.Equal(t, "Flush reports a send", sent, false)
		f.clock.Advance(time.Hour)
		rig.Equal(t, "sent later", f.flush(f.Relay), ids(later))
	})
}

func TestAMessageWhoseLeaseHasRunOutIsNotSentFromMemory(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		f.commit(rows("a", 1), true)
		f.clock.Advance(store.Lease)
		rig.Equal(t, "sent by another", f.flush(f.newRelay()), []string{"a0"})
		rig.Equal(t, "sent again", f.flush(f.Relay), nil)
	})
}

func TestAFloodGoesBackToPollingAndHoldsUpNoOtherDestination(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		flood, body := rows("flood", 4500), make([]byte, 64<<10)
		for _, row := range flood {
			row.Body = body
		}
		f.commit(slices.Concat(flood, rows("beside", 1)), true)
		rig.Equal(t, "room after the flood", f.HasRoom(), true)
		f.commit(rows("after", 1), true)
		stop := f.run()
		rig.Until(t, "the outbox is empty", func() bool { return f.count("true") == 0 })
		stop()

		got := f.arrivals()
		if place := max(slices.Index(got, "beside0"), slices.Index(got, "after0")); place > 100 {
			t.Errorf("a send to another queue waited for %d messages", place)
		}
		rig.Equal(t, "arrivals", len(got), len(flood)+2)
		rig.Equal(t, "the flood", slices.DeleteFunc(got, func(id string) bool { return !strings.HasPrefix(id, "flood") }), ids(flood))
	})
}

func TestEachRefusalKeepsItsReasonAndIsTriedAgainLater(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		var gone []*store.Outgoing
		for i := range 3 {
			gone = append(gone, rows(fmt.Sprint("gone-", i), 1)...)
		}
		gone[0].Headers[transport.HeaderID] = sqldb.NewID().String() + ":1"
		f.commit(slices.Concat(gone, rows("a", 1)), true)
		rig.Equal(t, "sent", f.flush(f.Relay), []string{"a0"})
		rig.Equal(t, "rows with their own reason", f.count("refusals = 1 AND refusal LIKE '%' || queue || '%'"), 3)
		rig.Equal(t, "rows with a sender", f.count("refused_sender IS NOT NULL"), 1)

		f.clock.Advance(time.Second)
		f.flush(f.Relay)
		f.mended.Store(true)
		f.clock.Advance(time.Second)
		rig.Equal(t, "sent before the longer wait is over", f.flush(f.Relay), nil)
		f.clock.Advance(time.Second)
		rig.Equal(t, "sent after it", f.flush(f.Relay), ids(gone))
	})
}

func TestASlowRetryHoldsUpNoFirstTry(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		f.commit(rows("gone", 1200), true)
		f.flush(f.Relay)
		gate := rig.NewGate()
		defer gate.Open()
		f.refusing.Store(gate)
		f.clock.Advance(time.Second)
		f.run()
		gate.Await(t, 1)

		f.commit(rows("offered", 1), true)
		f.commit(rows("polled", 1), false)
		rig.Until(t, "both have arrived", func() bool { return len(f.arrivals()) == 2 })
		rig.Equal(t, "retries that have ended", f.count("refusals > 1"), 0)
	})
}

func TestAnOutageIsReportedAndKeepsTheOrder(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		f.away.Store(true)
		f.run()
		f.commit(rows("a", 2), true)
		rig.Until(t, "the outage is reported", f.failing.Load)
		f.commit(rows("b", 1), true)
		f.away.Store(false)
		rig.Until(t, "the outbox is empty", func() bool { return f.count("true") == 0 })
		rig.Equal(t, "sent", f.arrivals(), []string{"a0", "a1", "b0"})
		rig.Equal(t, "still reported", f.failing.Load(), false)
	})
}

func TestAStopSendsWhatIsInMemory(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		f.commit(rows("a", 2), true)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		f.Run(ended)
		rig.Equal(t, "sent", f.arrivals(), []string{"a0", "a1"})
		rig.Equal(t, "rows left", f.count("true"), 0)
	})
}

func TestAStopInAnOutageLeavesEverythingToOthersAtOnce(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		f.commit(rows("gone", 1), true)
		f.flush(f.Relay)
		f.clock.Advance(time.Second)
		f.away.Store(true)
		_, err := f.Flush(t.Context())
		rig.Fails(t, err, errOutage.Error())
		flood, body := rows("flood", 10), make([]byte, 8<<20)
		for _, row := range flood {
			row.Body = body
		}
		f.commit(flood, true)
		f.run()()

		f.away.Store(false)
		f.mended.Store(true)
		rig.Equal(t, "sent by another", f.flush(f.newRelay()), append(ids(flood), "gone0"))
	})
}
