package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/engine/relay"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// ClientConfig is a client's settings. Only Transport is required.
type ClientConfig struct {
	Transport transport.Transport
	// Store gives the client an outbox, which [Sender.In] and [Sender.Defer] need.
	Store *persistence.Store
	// Name is whose outbox that is, and is required with a Store. Under the name of a bus's queue,
	// the bus relays it and the client need not run.
	Name string

	// The rest is as in [Config].
	Codec          Codec
	Middleware     []Middleware
	Logger         *slog.Logger
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// A Client sends, and has no queue.
type Client struct{ *Sender }

// NewClient returns a client that is ready to send. It does no I/O.
func NewClient(config ClientConfig) (*Client, error) {
	if config.Store != nil {
		if err := wiring.CheckName("ClientConfig.Name", config.Name); err != nil {
			return nil, fmt.Errorf("new client: a Store needs a name for its outbox: %w", err)
		}
	}
	sender, err := newSender(config)
	if err != nil {
		return nil, fmt.Errorf("new client: %w", err)
	}
	return &Client{sender}, nil
}

// Run relays the client's outbox until ctx ends. A client with no store need not run.
func (c *Client) Run(ctx context.Context) error {
	if c.relay == nil {
		<-ctx.Done()
	} else {
		c.relay.Run(ctx)
	}
	return nil
}

func newSender(config ClientConfig) (*Sender, error) {
	if config.Transport == nil {
		return nil, errors.New("the Transport is nil; make one with rabbitmq.New or sqlqueue.New")
	}
	telemetry, err := newTelemetry(config.Name, config.TracerProvider, config.MeterProvider)
	if err != nil {
		return nil, err
	}
	s := &Sender{
		name: config.Name, transport: config.Transport, store: (*store.Store)(config.Store),
		codec: config.Codec, middleware: slices.Clone(config.Middleware), telemetry: telemetry,
		log: cmp.Or(config.Logger, slog.Default()).With("endpoint", config.Name),
	}
	if s.codec == nil {
		s.codec = new(JSON)
	}
	s.monitor = engine.NewMonitor(s.log, telemetry.observe)
	if s.store != nil {
		s.relay = relay.New(s.name, s.store, s.transport, s.monitor)
	}
	return s, nil
}
