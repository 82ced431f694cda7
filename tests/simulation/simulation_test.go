// Package simulation runs several buses on one real database while their connections misbehave, and
// checks what they did against a model of the promises.
//
//	go test ./tests/simulation                                     a few fixed seeds
//	SAGABUS_SIMULATE=10m go test -timeout 0 -v ./tests/simulation  random seeds, for so long
//	SAGABUS_SEED=7 go test -count 20 ./tests/simulation            one seed
//	SAGABUS_MUTATE=1 go test -v -run Mutant ./tests/simulation     shows that it finds planted faults
//
// A round has one receiver or three, and is gentle or harsh; any four seeds in a row give each kind. A gentle
// one has errors, clean restarts and an outage, on a queue with a tight delivery limit. A harsh one also has
// kills and cut connections to the broker.
//
// A seed fixes the settings, the messages and the order of the faults. It does not fix how goroutines
// and the database interleave, so a failure may need several runs of its seed to come again.
package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestThePromisesHoldUnderFaults(t *testing.T) {
	// Rounds mostly wait, so more of them run at once than t.Parallel would allow.
	simulate := func(onSQLite, onPostgres []uint64) {
		var rounds sync.WaitGroup
		start := func(seeds []uint64, database string, create func(testing.TB) string) {
			for _, seed := range seeds {
				rounds.Go(func() {
					t.Run(fmt.Sprintf("seed=%d/%s", seed, database), func(t *testing.T) { newRound(t, create(t), seed).play() })
				})
			}
		}
		start(onSQLite, "sqlite", testenv.SQLitePath)
		start(onPostgres, "postgres", testenv.PostgresURL)
		rounds.Wait()
	}
	switch seed, length := os.Getenv("SAGABUS_SEED"), os.Getenv("SAGABUS_SIMULATE"); {
	case seed != "":
		number, err := strconv.ParseUint(seed, 10, 64)
		rig.Must(t, err)
		simulate([]uint64{number}, []uint64{number})
	case length != "":
		d, err := time.ParseDuration(length)
		rig.Must(t, err)
		for end := time.Now().Add(d); !t.Failed() && time.Now().Before(end); {
			seed := rand.Uint64N(1e9)
			simulate([]uint64{seed, seed + 1}, []uint64{seed + 2, seed + 3})
		}
	default:
		simulate([]uint64{1, 2}, []uint64{0, 3})
	}
}

const (
	ordersPerStep = 8
	// The faults are armed over so many steps, and maxSteps ends a round in which they do not all strike.
	steps, maxSteps = 40, 400
	// One step in slowEvery has a slow handler, with a burst for the hot account behind it.
	slowEvery, burst = 20, 20
	restartEvery     = 7
	// outageRefusals is how many calls of each node an outage lasts.
	outageRefusals = 20
	// hot is the account that gets a share of every step's orders, and never ends.
	hot = "hot-0"
	// forEver outlasts any round.
	forEver = 24 * time.Hour
)

// A round is the life of one database under one seed, in which every fault strikes once.
type round struct {
	*rig.World
	*journal
	t      *testing.T
	seed   uint64
	random *rand.Rand // for the script, so that the nodes' pace does not change it

	gentle                bool
	hold                  time.Duration
	prefetch, concurrency int

	fate    *fate
	network *network
	outside *outside
	client  *handler.Client
	nodes   []*node // nil where a process has ended

	orders   map[string]Order
	trips    []trip
	seen     map[string]int // what the round has exercised
	failures map[string]int // by promise
}

type node struct {
	*rig.Node
	*process
	store *persistence.Store
}

func newRound(t *testing.T, address string, seed uint64) *round {
	r := &round{
		World: rig.New(t, address), journal: newJournal(), t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)),
		fate: &fate{random: rand.New(rand.NewPCG(seed, 1))}, outside: &outside{keys: map[string][]string{}},
		orders: map[string]Order{}, seen: map[string]int{}, failures: map[string]int{},
	}
	r.nodes, r.gentle = make([]*node, []int{1, 3}[seed%2]), seed/2%2 == 0
	r.prefetch = []int{0, 8, 8, 0, 8, 0, 0, 8}[seed%8]
	r.hold = []time.Duration{forEver, forEver, 20 * time.Second}[seed%3]
	r.concurrency = []int{0, 2, 0, 0, 3}[seed%5]
	r.Transport.DeliveryLimit = 20 // RabbitMQ's default
	if r.gentle {
		r.Transport.DeliveryLimit = len(r.nodes) + 1 // the outage cuts each node off once, and stops one
	}
	r.network = &network{Transport: r.Transport, fate: r.fate, now: r.Clock.Now, queued: map[string]time.Time{}, receipts: map[string][]receipt{}}
	var err error
	r.client, err = handler.NewClient(handler.ClientConfig{Transport: r.network})
	rig.Must(t, err)
	rig.Must(t, r.Store.DB().AutoMigrate(&ledgerRow{}))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("to run this seed again: SAGABUS_SEED=%d go test -count 20 ./tests/simulation", seed)
		}
	})
	return r
}

func (r *round) broken(promise, format string, args ...any) {
	r.t.Helper()
	r.failures[promise]++
	if r.failures[promise] <= 3 { // the rest mostly follow from these
		r.t.Errorf("broken promise: %s: %s", promise, fmt.Sprintf(format, args...))
	}
}

func (r *round) play() {
	deck, outageAt := deal(r.random, r.gentle), r.random.IntN(steps)
	r.revive()
	r.send(Order{Kind: open, Account: hot})
	for step := 0; step < steps || len(r.fate.waiting()) > 0; step++ {
		if step == maxSteps {
			r.t.Fatalf("no node came to the points of %v", r.fate.waiting())
		}
		for _, f := range deck[min(step, steps)*len(deck)/steps : min(step+1, steps)*len(deck)/steps] {
			r.fate.arm(f)
		}
		r.sendStep(step)
		rig.Must(r.t, r.network.release(r.t.Context(), false))
		r.Clock.Advance(time.Duration(r.random.Int64N(int64(store.CheckInEvery))).Truncate(time.Millisecond))
		if step == outageAt {
			r.outage(step)
		}
		r.provoke(step)
		rig.Until(r.t, "the nodes catch up", func() bool {
			r.revive()
			// Nothing is pending in a queue with no consumer.
			return r.network.consumers.Load() > 0 && r.Transport.Pending() <= ordersPerStep && r.isWatched()
		})
		if step%2 == 0 || step >= steps {
			r.hurry()
		}
	}
	r.revive()
	rig.Must(r.t, r.network.release(r.t.Context(), true))
	r.drain()
	r.ringBehindSlowHandler()
	r.purgeLastMarker()
	for i := range r.nodes {
		r.stop(i)
	}
	r.check()
	r.seen["purged"] = r.network.purged
	r.t.Logf("%d nodes, gentle: %t, %d orders, %d trips, %d runs: %v", len(r.nodes), r.gentle, len(r.orders), len(r.trips), r.runs.Load(), r.seen)
}

// isWatched reports whether a process has checked in so lately that one more step leaves no gap. Only then
// are killed ones taken for dead while the faults go on.
func (r *round) isWatched() bool {
	return r.Count(fmt.Sprint("{processes} WHERE seen > ", store.At(r.Clock.Now().Add(-store.CheckInEvery)))) > 0
}

// hurry spares the nodes their grace for each other's messages, which is in real time and longer than most
// of their lives. It does not wait for them, as a fault may strike meanwhile.
func (r *round) hurry() {
	for _, n := range r.nodes {
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Millisecond)
		_ = n.Settle(ctx)
		cancel()
	}
}

// provoke restarts a node now and then, and brings about what the last faults lie in wait for.
func (r *round) provoke(step int) {
	if step < steps && step%restartEvery == restartEvery-1 || step >= steps && r.fate.awaits(checkingOut) {
		r.stop(step % len(r.nodes))
	}
	cut := fault{point: afterReceive, blow: failure}
	if step >= steps && step%4 == 0 && r.fate.awaits(keeping) && !slices.Contains(r.fate.waiting(), cut) {
		r.fate.arm(cut)
	}
}

// outage takes the database from all nodes while messages keep coming. One node stops before it is over.
func (r *round) outage(step int) {
	r.revive()
	r.fate.down.Store(true)
	r.sendOrders(step)
	rig.Until(r.t, "the outage has lasted", func() bool { return r.fate.refusals.Load() >= int64(outageRefusals*len(r.nodes)) })
	r.stop(0)
	r.fate.down.Store(false)
}

// revive starts a process in the place of each that has ended.
func (r *round) revive() {
	for i, n := range r.nodes {
		if n != nil && !n.killed.Load() && !n.stopping.Load() {
			continue
		}
		r.stop(i)
		p := &process{fate: r.fate}
		config := handler.Config{
			Transport: link{r.network, p}, Store: openStore(r.t, r.World, p),
			Retry: retry, Prefetch: r.prefetch, Concurrency: r.concurrency,
		}
		r.nodes[i] = &node{r.Start(config, service{p, r.journal, r.outside, r.hold, r.Clock.Now}.handlers()...), p, config.Store}
		p.started.Store(true)
	}
}

// stop ends a node's process, if it has one.
func (r *round) stop(i int) {
	n := r.nodes[i]
	if n == nil {
		return
	}
	r.nodes[i] = nil
	rig.Must(r.t, n.Stop())
	rig.Must(r.t, n.store.Close())
	n.ended = r.network.lastReceipt()
	n.crashed = n.killed.Load() || r.fate.down.Load() || n.storeFailures.Load() >= stopTries
	r.seen["conflicts"] += int(n.Stats().Conflicts)
	r.seen["void timeouts"] += int(n.Stats().Void)
	if n.crashed {
		r.seen["crashes"]++
		return
	}
	r.seen["clean stops"]++
	if returned := n.returned.Load(); returned > 0 {
		r.broken(cleanStop, "%d deliveries went back to the queue, after %d failures to store", returned, n.storeFailures.Load())
	}
}

func (r *round) oneIn(n int) bool { return r.random.IntN(n) == 0 }

func (r *round) send(o Order) {
	o.ID = fmt.Sprint("order-", len(r.orders))
	r.orders[o.ID] = o
	rig.Must(r.t, r.client.Send(r.t.Context(), rig.Queue, o.message(), handler.WithID(o.ID)))
}

// sendStep sends some orders, and starts or cancels a trip.
func (r *round) sendStep(step int) {
	r.sendOrders(step)
	if step < steps && step%slowEvery == slowEvery/4 {
		slow := r.draw(step)
		slow.Slow = true
		r.send(slow)
		for range burst {
			r.send(Order{Kind: []kind{credit, open, arm, disarm}[r.random.IntN(4)], Account: []string{hot, hot, slow.Account}[r.random.IntN(3)], After: time.Second})
		}
	}
	if step%2 == 0 {
		r.trips = append(r.trips, trip{ID: fmt.Sprint("trip-", step), Declined: r.oneIn(5), Ignored: r.oneIn(8)})
		rig.Must(r.t, r.client.Send(r.t.Context(), rig.Queue, r.trips[len(r.trips)-1]))
	} else if r.oneIn(2) {
		t := &r.trips[max(0, len(r.trips)-1-r.random.IntN(6))]
		t.Cancelled = true
		rig.Must(r.t, r.client.Send(r.t.Context(), rig.Queue, cancellation{t.ID}))
	}
}

func (r *round) sendOrders(step int) {
	for range ordersPerStep {
		r.send(r.draw(step))
	}
}

// draw returns an order for one of a few accounts and refs at a time, so that they meet.
func (r *round) draw(step int) Order {
	kinds := []kind{open, open, open, open, credit, credit, credit, pay, pay, note, note, relink, relink, arm, arm, arm, disarm, finish, finish}
	o := Order{
		Kind:    kinds[r.random.IntN(len(kinds))],
		Account: fmt.Sprintf("account-%02d", step/3+r.random.IntN(3)), Ref: fmt.Sprint("ref-", step/3+r.random.IntN(3)),
		After: time.Duration(r.random.IntN(3)) * time.Second, Writes: r.oneIn(6), Panics: r.oneIn(3),
	}
	switch {
	case o.Kind == finish && r.oneIn(20):
		o.Kind = shut
	case o.Kind != finish && r.oneIn(4):
		o.Account = hot
	}
	if r.oneIn(8) {
		o.Failures = 1 + r.random.IntN(retry.Attempts)
	}
	if r.oneIn(16) {
		o.NotBefore = r.Clock.Now().Add(8 * time.Second)
	}
	return o
}

// drain lets time pass with no more faults, until nothing is left to do.
func (r *round) drain() {
	r.Settle()
	for range maxSteps {
		if r.Count("{parked} WHERE owner IS NOT NULL") > 0 {
			r.Outlast()
		}
		r.Advance(2 * store.Lease)
		soon := store.At(r.Clock.Now().Add(forEver / 2))
		left := r.Count("{outbox}") + r.Count("{instances} WHERE due > 0") +
			r.Count(fmt.Sprint("{parked} WHERE state NOT IN ('late', 'dead') AND held_until < ", soon))
		if left == 0 {
			return
		}
	}
	r.broken(nothingIsLost, "work is left that never gets done: %d waiting, %d retrying", len(r.Parked(store.Waiting)), len(r.Parked(store.Retrying)))
}

// ringBehindSlowHandler has an alarm come due while events for its account wait in memory, which chance
// seldom brings about.
func (r *round) ringBehindSlowHandler() {
	r.send(Order{Kind: arm, Account: hot, After: time.Hour})
	r.Settle()
	r.Outlast() // so that a lone node knows it is alone, and gives no grace
	r.send(Order{Kind: open, Account: hot, Slow: true})
	r.send(Order{Kind: credit, Account: hot})
	r.send(Order{Kind: open, Account: hot})
	r.Clock.Advance(time.Hour)
	r.drain()
}

// purgeLastMarker loses the marker of a timeout that no later one follows, whose marker would fire both.
func (r *round) purgeLastMarker() {
	r.network.purgeOne()
	r.send(Order{Kind: arm, Account: hot, After: time.Second})
	r.drain()
}
