// Package simulation runs several buses on one real database while their connections misbehave, and
// checks what they did against a model of the promises.
//
//	go test ./tests/simulation                                     a few fixed seeds
//	SAGABUS_SIMULATE=10m go test -timeout 0 -v ./tests/simulation  random seeds, for so long
//	SAGABUS_SEED=7 go test -count 20 ./tests/simulation            one seed
//	SAGABUS_MUTATE=1 go test -v -run Mutant ./tests/simulation     shows that it finds planted faults
//
// A seed fixes the settings, the messages and the order of the faults. It does not fix how goroutines
// and the database interleave, so a failure may need several runs of its seed to come again.
package simulation

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestThePromisesHoldUnderFaults(t *testing.T) {
	simulate := func(seed uint64) bool {
		return t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			testenv.EachDatabase(t, func(t *testing.T, address string) { newRound(t, address, seed).play() })
		})
	}
	switch seed, length := os.Getenv("SAGABUS_SEED"), os.Getenv("SAGABUS_SIMULATE"); {
	case seed != "":
		number, err := strconv.ParseUint(seed, 10, 64)
		rig.Must(t, err)
		simulate(number)
	case length != "":
		d, err := time.ParseDuration(length)
		rig.Must(t, err)
		for end := time.Now().Add(d); simulate(rand.Uint64N(1e9)) && time.Now().Before(end); {
		}
	default:
		simulate(1)
		simulate(2)
	}
}

const (
	nodes         = 3
	ordersPerStep = 10
	// maxSteps ends a round whose faults do not all strike.
	maxSteps = 1000
	// forEver outlasts any round.
	forEver = 24 * time.Hour
)

// A round is the life of one database under one seed, in which every fault strikes once.
type round struct {
	*rig.World
	t      *testing.T
	seed   uint64
	random *rand.Rand // for the script, so that the nodes' pace does not change it

	hold                  time.Duration
	prefetch, concurrency int

	fate    *fate
	network *network
	outside *outside
	runs    atomic.Int64
	nodes   [nodes]node

	orders   map[string]Order
	trips    []trip
	seen     map[string]int // what the round has exercised
	failures int
}

type node struct {
	*rig.Node
	*process
	stop func()
}

func newRound(t *testing.T, address string, seed uint64) *round {
	r := &round{
		World: rig.New(t, address), t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)),
		fate: &fate{random: rand.New(rand.NewPCG(seed, 1))}, outside: &outside{keys: map[string][]string{}},
		orders: map[string]Order{}, seen: map[string]int{},
	}
	r.prefetch = []int{0, 8}[seed%2]
	r.hold = []time.Duration{forEver, 20 * time.Second}[seed/2%2]
	r.concurrency = []int{0, 0, 2}[seed%3]
	r.network = &network{Transport: r.Transport, fate: r.fate, receipts: map[string][]receipt{}}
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
	if r.failures++; r.failures <= 10 { // the rest mostly follow from these
		r.t.Errorf("broken promise: %s: %s", promise, fmt.Sprintf(format, args...))
	}
}

func (r *round) play() {
	client, err := handler.NewClient(handler.ClientConfig{Transport: r.network})
	rig.Must(r.t, err)
	deck := deal(r.random)
	for step := 0; step < len(deck) || len(r.fate.waiting()) > 0; step++ {
		if step == maxSteps {
			r.t.Fatalf("no node came to the points of %v", r.fate.waiting())
		}
		r.revive()
		if step < len(deck) {
			r.fate.arm(deck[step])
		}
		r.sendStep(client, step)
		rig.Must(r.t, r.network.release(r.t.Context(), false))
		r.Clock.Advance(time.Duration(r.random.IntN(4000)) * time.Millisecond)
		rig.Until(r.t, "the nodes catch up", func() bool {
			r.revive()
			return r.Transport.Pending() <= ordersPerStep
		})
	}
	r.drain()
	r.check()
	r.t.Logf("%d orders, %d trips, %d runs: %v", len(r.orders), len(r.trips), r.runs.Load(), r.seen)
}

// revive starts a process in the place of each that has ended.
func (r *round) revive() {
	for i, n := range r.nodes {
		if n.process != nil && !n.killed.Load() && !n.stopping.Load() {
			continue
		}
		if n.process != nil {
			n.stop()
		}
		p := &process{fate: r.fate}
		config := handler.Config{
			Transport: link{r.network, p}, Store: openStore(r.t, r.World, p),
			Retry: retry, Prefetch: r.prefetch, Concurrency: r.concurrency,
		}
		started := r.Start(config, service{p, &r.runs, r.outside, r.hold}.handlers()...)
		p.started.Store(true)
		r.nodes[i] = node{started, p, func() {
			rig.Must(r.t, started.Stop())
			rig.Must(r.t, config.Store.Close())
			r.seen["conflicts"] += int(started.Stats().Conflicts)
			r.seen["void timeouts"] += int(started.Stats().Void)
		}}
	}
}

// sendStep sends orders for a few accounts and refs at a time, so that they meet, and starts a trip.
func (r *round) sendStep(client *handler.Client, step int) {
	send := func(m handler.Message, options ...handler.SendOption) {
		rig.Must(r.t, client.Send(r.t.Context(), rig.Queue, m, options...))
	}
	oneIn := func(n int) bool { return r.random.IntN(n) == 0 }
	kinds := []kind{open, open, open, open, credit, credit, credit, pay, pay, note, note, relink, relink, arm, arm, arm, disarm, finish, finish}
	for range ordersPerStep {
		o := Order{
			ID: fmt.Sprint("order-", len(r.orders)), Kind: kinds[r.random.IntN(len(kinds))],
			Account: fmt.Sprintf("account-%02d", step/3+r.random.IntN(3)), Ref: fmt.Sprint("ref-", step/3+r.random.IntN(3)),
			After: time.Duration(r.random.IntN(3)) * time.Second, Writes: oneIn(6), Panics: oneIn(3),
		}
		if o.Kind == finish && oneIn(20) {
			o.Kind = shut
		}
		if oneIn(8) {
			o.Failures = 1 + r.random.IntN(retry.Attempts)
		}
		r.orders[o.ID] = o
		send(o.message(), handler.WithID(o.ID))
	}
	if step%2 == 0 {
		r.trips = append(r.trips, trip{ID: fmt.Sprint("trip-", step), Declined: oneIn(5), Ignored: oneIn(8)})
		send(r.trips[len(r.trips)-1])
	} else if oneIn(2) {
		t := &r.trips[max(0, len(r.trips)-1-r.random.IntN(6))]
		t.Cancelled = true
		send(cancellation{t.ID})
	}
}

// drain lets time pass with no more faults, until nothing is left to do.
func (r *round) drain() {
	r.revive()
	rig.Must(r.t, r.network.release(r.t.Context(), true))
	for range 100 {
		r.Advance(2 * store.Lease)
		busy := r.Count("{outbox} WHERE due < "+fmt.Sprint(store.At(r.Clock.Now().Add(forEver/2)))) + r.Count("{parked} WHERE due > 0")
		if busy+r.pardon() == 0 {
			for _, n := range r.nodes {
				n.stop()
			}
			return
		}
	}
	r.broken(nothingIsLost, "work is left that never gets done")
}

// pardon retries the messages that by bad luck ran alone in one killed process after another, and so
// were rightly taken for the cause.
func (r *round) pardon() (pardoned int) {
	for _, p := range r.Parked(store.Dead) {
		if strings.Contains(p.Reason, "the process died") {
			rig.Must(r.t, admin.New(r.Store).Retry(r.t.Context(), admin.Actor{Name: "simulation"}, p.ID.String()))
			pardoned++
		}
	}
	r.seen["pardoned"] += pardoned
	return pardoned
}
