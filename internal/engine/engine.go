// Package engine runs an endpoint. It knows messages, keys and revisioned instances, and none of the
// user's types: a router gives it a Plan for each message. docs/architecture.md explains it.
//
//	queue ─▶ intake ─▶ dispatcher ─▶ slots ─▶ runner ─▶ committer ─▶ ack, relay
//	                     │     ▲
//	       cannot start  ▼     │  its turn has come, and there is room
//	                    the store
//
// A message that can start soon goes straight through. One that cannot becomes a row in the store, is
// acknowledged, and leaves memory. Nothing waits for long anywhere else.
package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/engine/relay"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	// maxBytes bounds the messages in memory, and likewise the instances.
	maxBytes = 32 << 20
	// cancelGrace is how long a stop waits for handlers once it has cancelled them.
	cancelGrace = 5 * time.Second
	// flushTimeout is how long a stop waits for one answer of the store or the transport.
	flushTimeout = 5 * time.Second
)

// Config is an engine's settings. All but Limits and Discard are required.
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

	// Concurrency is how many messages run at once, and Limits how many of those with each Plan.Gate.
	Concurrency int
	Limits      map[string]int
	Window      int

	Retention, DeployWait, StopTimeout time.Duration
}

// An Engine runs one endpoint, once.
type Engine struct {
	Config
	monitor *Monitor
	relay   *relay.Relay
	inbound *inbound

	started          atomic.Bool
	ready, described chan struct{}
}

// New returns an engine that counts on monitor and sends through relay, which it runs.
func New(config Config, monitor *Monitor, relay *relay.Relay) *Engine {
	return &Engine{
		Config: config, monitor: monitor, relay: relay, inbound: newInbound(),
		ready: make(chan struct{}), described: make(chan struct{}),
	}
}

// Ready is closed once the queue and its subscriptions exist and the engine has begun to consume.
func (e *Engine) Ready() <-chan struct{} { return e.ready }

// stages are the contexts by which a stop proceeds, in the order in which they end.
type stages struct {
	starting context.Context // jobs may start
	handling context.Context // handlers may go on
	waiting  context.Context // lanes are waited for
	serving  context.Context // lanes may commit
}

// Run works until ctx ends. It then starts nothing more, stores what it has received, lets running
// handlers finish or cancels them at StopTimeout, commits, and flushes acknowledgements and the relay.
func (e *Engine) Run(ctx context.Context) error {
	if e.started.Swap(true) {
		return errors.New("a bus runs once; make a new one with NewBus")
	}
	starting, stop := context.WithCancel(ctx)
	handling, cancelHandlers := flow.Outlive(starting, e.StopTimeout)
	waiting, giveUp := flow.Outlive(handling, cancelGrace)
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer cancelHandlers()
	stages := stages{starting, handling, waiting, serving}

	hand := newHand()
	committer := newCommitter(e.Store, e.relay, e.monitor, e.inbound.expect)
	runner := newRunner(&e.Config, stages, committer, e.monitor, e.inbound)
	dispatcher := newDispatcher(&e.Config, stages, runner, hand, e.monitor, e.inbound, e.relay.Nudge)
	intake := &intake{config: &e.Config, stages: stages, hand: hand, monitor: e.monitor, inbound: e.inbound, ready: sync.OnceFunc(func() { close(e.ready) })}

	var parts sync.WaitGroup
	var refusal error
	parts.Go(func() {
		refusal = intake.run(dispatcher.room.joined)
		stop()
	})
	parts.Go(func() { committer.run(stages) })
	parts.Go(func() { e.relay.Run(serving) })
	parts.Go(func() { e.keepHouse(starting) })
	parts.Go(func() { e.recordActivity(serving) })
	finished := dispatcher.run()
	stopServing()
	parts.Wait()
	if !finished {
		return errors.New("stopped with handlers or commits still running after their context was cancelled; their messages will be handled again")
	}
	return refusal
}

// Settle waits until the running engine has done all that it has received and all that is due in the
// store. It is for tests, whose transport must tell them whether more is on its way. It returns a number
// that rises whenever the engine does something.
func (e *Engine) Settle(ctx context.Context) (progress int64, err error) {
	for _, stage := range []chan struct{}{e.ready, e.described} {
		select {
		case <-stage:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	for {
		idle := make(chan int64, 1)
		e.inbound.settlers.Put(idle)
		select {
		case progress = <-idle:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		sent, err := e.relay.Flush(ctx)
		if err != nil || !sent {
			return progress, err
		}
	}
}
