// Package engine runs an endpoint. It knows messages, keys and revisioned instances, and none of
// the user's types: a router gives it a Plan for each message.
//
//	intake ─▶ scheduler ─▶ gate ─▶ lane ─▶ committer ─▶ ack
//	parked ─▶ (loads many)         (runs)  (writes many) └▶ relay
//
// Each arrow is a mailbox, whose reader takes whatever is waiting. A lane whose commit is lost goes
// back to the scheduler, to be loaded and run again.
package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sagabus/sagabus/internal/engine/relay"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	// maxBytes bounds the messages in memory, and likewise the instances.
	maxBytes = 32 << 20
	// cancelGrace is how long a stop waits for handlers once it has cancelled them.
	cancelGrace = 5 * time.Second
	// flushTimeout bounds the last writes of a stop.
	flushTimeout = 5 * time.Second
)

// Config is an engine's settings. All but Discard are required.
type Config struct {
	Endpoint    string
	Topics      []string
	Description store.Description
	Store       *store.Store
	Transport   transport.Transport

	// Route fills in the plan for a message. Even if it fails, the plan must have its Retry.
	Route func(*Message, *Plan) error
	// Wrap surrounds each attempt. It calls run once at most, and fails if run does.
	Wrap func(ctx context.Context, a *Attempt, run func(context.Context) error) error
	// Discard may throw away a successful attempt, as a conflict would. It is for tests.
	Discard func(*Message) bool

	Window, Concurrency                int
	Retention, DeployWait, StopTimeout time.Duration
}

// An Engine runs one endpoint, once.
type Engine struct {
	Config
	monitor *Monitor
	relay   *relay.Relay

	// The stages of stopping, in the order in which they end.
	receiving  context.Context // jobs may start
	handling   context.Context // handlers may go on
	lastChance context.Context // lanes are waited for
	serving    context.Context // lanes may commit
	drained    chan struct{}   // closed once no lane is waited for

	arrived   *mailbox[*job]
	ended     *mailbox[*lane] // shares its reader with arrived, and wakes it through that
	commits   *mailbox[commit]
	slots     *semaphore.Weighted
	helpers   sync.WaitGroup
	parked    parkedSet
	parkedDue signal
	claiming  sync.Mutex // held from claiming parked rows until they count as in memory
	adopting  sync.Mutex // held from adding rows to parked until their jobs are in arrived or pending

	lockWaiters *semaphore.Weighted

	inMemory, claimed tally
	lastArrival       int64

	started                  atomic.Bool
	ready, described         chan struct{}
	readyOnce, describedOnce func()
}

// New returns an engine that counts on monitor and sends through relay, which it runs.
func New(config Config, monitor *Monitor, relay *relay.Relay) *Engine {
	e := &Engine{
		Config: config, monitor: monitor, relay: relay,
		arrived: newMailbox[*job](), ended: newMailbox[*lane](), commits: newMailbox[commit](),
		slots:  semaphore.NewWeighted(int64(config.Concurrency)),
		parked: parkedSet{revisions: map[store.ID]int64{}}, parkedDue: newSignal(),
		drained: make(chan struct{}), ready: make(chan struct{}), described: make(chan struct{}),
	}
	e.lockWaiters = semaphore.NewWeighted(int64(min(maxLockWaiters, 1+config.Concurrency/4)))
	e.readyOnce = sync.OnceFunc(func() { close(e.ready) })
	e.describedOnce = sync.OnceFunc(func() { close(e.described) })
	return e
}

// Ready is closed once the queue and its subscriptions exist and the engine has begun to consume.
func (e *Engine) Ready() <-chan struct{} { return e.ready }

// Run works until ctx ends, and then stops in stages: no job starts, running handlers finish or
// are cancelled at StopTimeout, their lanes commit, and acknowledgements and the relay are flushed.
func (e *Engine) Run(ctx context.Context) error {
	if e.started.Swap(true) {
		return errors.New("a bus runs once; make a new one with NewBus")
	}
	var stopReceiving, cancelHandlers, giveUp, stopServing context.CancelFunc
	e.receiving, stopReceiving = context.WithCancel(ctx)
	e.handling, cancelHandlers = outlive(e.receiving, e.StopTimeout)
	e.lastChance, giveUp = outlive(e.handling, cancelGrace)
	e.serving, stopServing = context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer cancelHandlers()

	var refusal error
	e.helpers.Go(func() {
		refusal = e.intake(e.receiving)
		stopReceiving()
	})
	e.helpers.Go(func() { e.pollParked(e.receiving) })
	e.helpers.Go(func() { e.keepHouse(e.receiving) })
	e.helpers.Go(func() { e.checkIn(e.serving) })
	e.helpers.Go(func() { e.relay.Run(e.serving) })
	e.helpers.Go(func() { e.commitGroups(e.serving) })

	e.schedule(e.receiving)
	gaveUp := e.lastChance.Err() != nil
	close(e.drained)
	stopServing()
	e.helpers.Wait()
	if gaveUp {
		return errors.New("stopped with handlers or commits still running after their context was cancelled; their messages will be delivered again")
	}
	return refusal
}

// outlive returns a context with parent's values that ends grace after parent does.
func outlive(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	go func() {
		select {
		case <-parent.Done():
			pause(ctx, grace)
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// finish reports and acknowledges jobs whose outcome is in the store.
func (e *Engine) finish(jobs []*job) {
	now := e.Store.Now()
	for _, j := range jobs {
		e.monitor.report(j, now)
		if j.session != nil {
			j.session.acknowledge(j.tag)
			j.session = nil
		}
		e.forget(j)
	}
}

// forget takes a job out of the counts of what is in memory.
func (e *Engine) forget(j *job) {
	if j.session != nil {
		j.session.open.add(-1, 0)
	}
	if j.parked != nil {
		e.parked.remove(j.parked)
	}
	if j.claimed {
		e.claimed.add(-1, -j.size)
	}
	e.inMemory.add(-1, -j.size)
}

// Settle waits until the running engine has done all that it has received and all that is due in
// the store. It is for tests, whose transport must tell them whether more is on its way.
func (e *Engine) Settle(ctx context.Context) error {
	for _, stage := range []chan struct{}{e.ready, e.described} {
		select {
		case <-stage:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for {
		if err := e.inMemory.empty(ctx); err != nil {
			return err
		}
		finished := e.inMemory.finished()
		wait, err := e.claimParked(ctx)
		if err != nil {
			return err
		}
		sent, err := e.relay.Flush(ctx)
		if err != nil {
			return err
		}
		if err := e.inMemory.empty(ctx); err != nil || wait > 0 && !sent && finished == e.inMemory.finished() {
			return err
		}
	}
}
