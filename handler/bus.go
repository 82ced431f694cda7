package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// Config is a bus's settings. Queue, Transport and Store are required.
type Config struct {
	// Queue is where the bus receives, and its name in the store. Processes with the same Queue
	// share the work; those with different ones share nothing.
	Queue     string
	Transport transport.Transport
	Store     *persistence.Store
	// Topics are subscribed to besides the names of the handled messages. On RabbitMQ, write
	// routing-key@exchange to bind to any exchange.
	Topics []string

	// Retry is the policy of handlers that have none of their own.
	Retry Retry
	// Deadline ends the context of an attempt, and 2 seconds later its transaction. It does not run while
	// the handler waits for a connection in [DB]. The default is 1 minute.
	Deadline time.Duration
	// Concurrency is how many messages are handled at once. The default is 256.
	Concurrency int
	// Prefetch is how many messages are taken from the queue ahead of their commit. The default is 2,000.
	Prefetch int
	// Retention is how long a message id counts as seen, a finished key is marked and a late message
	// is kept. The default is 7 days.
	Retention time.Duration
	// DeployWait is how long a message waits for another build, if this one does not know its type or
	// its saga's version. The default is 1 hour.
	DeployWait time.Duration
	// StopTimeout is how long running handlers have to finish once Run's context has ended, before
	// their own ends too. The default is 20 seconds.
	StopTimeout time.Duration

	// Codec encodes messages. The default is [JSON].
	Codec      Codec
	Middleware []Middleware
	// Logger defaults to slog.Default. It gets no message bodies and no saga data but keys.
	Logger *slog.Logger
	// TracerProvider and MeterProvider default to OpenTelemetry's global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

func (c Config) withDefaults() (_ Config, err error) {
	switch {
	case c.Store == nil:
		return c, errors.New("Config.Store is nil; make one with persistence.New, or use NewClient if you only send")
	case strings.Contains(c.Queue, "@"):
		return c, fmt.Errorf("Config.Queue %q has an @, which in an address names an exchange", c.Queue)
	case min(c.Deadline, c.Retention, c.DeployWait, c.StopTimeout) < 0 || min(c.Concurrency, c.Prefetch) < 0:
		return c, errors.New("Config has a negative duration or count; leave it zero for the default")
	}
	c.Deadline, c.StopTimeout = cmp.Or(c.Deadline, time.Minute), cmp.Or(c.StopTimeout, 20*time.Second)
	c.Concurrency, c.Prefetch = cmp.Or(c.Concurrency, 256), cmp.Or(c.Prefetch, 2000)
	c.Retention, c.DeployWait = cmp.Or(c.Retention, store.DefaultRetention), cmp.Or(c.DeployWait, time.Hour)
	c.Retry, err = c.Retry.or(defaultRetry())
	err = errors.Join(err, wiring.CheckName("Config.Queue", c.Queue))
	for _, topic := range c.Topics {
		err = errors.Join(err, wiring.CheckName("the topic", topic))
	}
	return c, err
}

// A Bus is an endpoint: one queue and its handlers.
type Bus struct {
	*Sender
	engine *engine.Engine
}

// NewBus checks the handlers and returns a bus that is ready to send and to run. It contacts neither
// the store nor the transport, and reports every mistake that it finds.
func NewBus(config Config, handlers ...Handler) (*Bus, error) {
	bus, err := newBus(config, handlers)
	if err != nil {
		return nil, fmt.Errorf("new bus: %w", err)
	}
	return bus, nil
}

func newBus(c Config, handlers []Handler) (*Bus, error) {
	c, err := c.withDefaults()
	if err != nil {
		return nil, err
	}
	sender, err := newSender(ClientConfig{c.Transport, c.Store, c.Queue, c.Codec, c.Middleware, c.Logger, c.TracerProvider, c.MeterProvider})
	if err != nil {
		return nil, err
	}
	sender.queue = c.Queue
	registry := &wiring.Registry[Scope]{
		Endpoint: c.Queue, NewScope: sender.newScope, NewTimeout: (*Scope).timeout, Fail: (*Scope).fail, Trace: traceparent,
	}
	for _, h := range handlers {
		if h == nil {
			return nil, errors.New("a handler is nil")
		}
		h.Register(registry)
	}
	router := newRouter(c, sender, registry)
	if err := errors.Join(registry.Errors...); err != nil {
		return nil, err
	}
	bus := &Bus{Sender: sender}
	bus.engine = engine.New(engine.Config{
		Endpoint: c.Queue, Topics: router.topics, Description: router.description, Store: sender.store, Transport: c.Transport,
		Route: router.route, Wrap: bus.wrap, Discard: registry.Discard,
		Window: c.Prefetch, Concurrency: c.Concurrency, Limits: router.limits, Retention: c.Retention, DeployWait: c.DeployWait, StopTimeout: c.StopTimeout,
	}, sender.monitor, sender.relay)
	if registry.Started != nil {
		registry.Started(bus.engine)
	}
	return bus, nil
}

func (b *Bus) wrap(ctx context.Context, a *engine.Attempt, run func(context.Context) error) error {
	return b.telemetry.attempt(ctx, a, func(ctx context.Context) error { return surround(ctx, b.middleware, a, run) })
}

// Run handles messages until ctx ends, and rides out any outage of the transport or the database.
// It then stores what it has received, lets running handlers finish, commits, sends what they sent,
// and returns nil. It fails at once only if the transport refuses the bus from the start, as for a
// wrong password. A bus runs once.
func (b *Bus) Run(ctx context.Context) error { return b.engine.Run(ctx) }

// Ready is closed once the running bus has its queue and subscriptions, and has begun to receive.
func (b *Bus) Ready() <-chan struct{} { return b.engine.Ready() }

// Declare makes the queue and its subscriptions, as Run does. A publish reaches only subscriptions
// that exist, so call it if events may come before the bus first runs.
func (b *Bus) Declare(ctx context.Context) error {
	return b.transport.Declare(ctx, b.queue, b.engine.Topics)
}

// Unsubscribe ends the queue's subscription to a topic. Subscriptions outlive the handlers that made
// them, so call it once no running build handles the message any more.
func (b *Bus) Unsubscribe(ctx context.Context, topic string) error {
	return b.transport.Unsubscribe(ctx, b.queue, topic)
}

// SendLocal sends a message to the bus's own queue.
func (b *Bus) SendLocal(ctx context.Context, message Message, options ...SendOption) error {
	return b.Send(ctx, b.queue, message, options...)
}

// Stats counts what a bus has done since it was made.
type Stats struct {
	Handled      int64 // messages whose handlers committed
	Retried      int64 // failed attempts that another followed
	Conflicts    int64 // times that an instance's messages ran again through no fault of theirs
	Duplicates   int64 // dropped, as their id and name had been seen
	Void         int64 // timeouts dropped, as they were no longer pending
	Held         int64
	Late         int64
	Dead         int64
	Postponed    int64 // times that a message was left for another build
	SteppedAside int64 // times that a handler returned [TryLater]
	Sent         int64 // from the outbox
}

// Stats returns the counts of this process.
func (b *Bus) Stats() Stats {
	n := b.monitor.Total
	return Stats{
		Handled: n(engine.Handled), Retried: n(engine.Retried), Conflicts: n(engine.Conflict), Duplicates: n(engine.Duplicate),
		Void: n(engine.Void), Held: n(engine.Held), Late: n(engine.Late), Dead: n(engine.Dead),
		Postponed: n(engine.Postponed), SteppedAside: n(engine.SteppedAside), Sent: n(engine.Sent),
	}
}
