// Package rig runs buses side by side for our own tests: each with a pool of its own on one real
// database, as processes would be, over a transport in memory and a clock that the test moves.
package rig

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

const (
	// Queue is that of a node whose Config names none.
	Queue = "main"
	// Patience is how long a test waits for something before it is deemed never to come.
	Patience = time.Minute
)

// A World is a database, a transport and the nodes on them.
type World struct {
	Address   string
	Clock     *storetest.Clock
	Transport *memqueue.Transport
	// Store is the test's own.
	Store *persistence.Store

	t      *testing.T
	client *handler.Client
	nodes  []*Node

	mu   sync.Mutex // guards sent and log
	sent []transport.Outgoing
	log  bytes.Buffer
}

// Each runs a test in a new world on each database.
func Each(t *testing.T, test func(t *testing.T, w *World)) {
	t.Helper()
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) { test(t, New(t, address)) })
}

// New returns a world on the database at address, with Queue declared.
func New(t *testing.T, address string) *World {
	t.Helper()
	w := &World{t: t, Address: address, Clock: new(storetest.Clock), Transport: memqueue.New()}
	w.Transport.Now = w.Clock.Now
	w.Transport.OnSend = func(m transport.Outgoing) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.sent = append(w.sent, m)
	}
	w.Store = storetest.Open(t, address, w.Clock)
	var err error
	w.client, err = handler.NewClient(handler.ClientConfig{Transport: w.Transport})
	Must(t, err)
	Must(t, w.Transport.Declare(t.Context(), Queue, nil))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the nodes logged:\n%.3000s", w.Log())
		}
	})
	return w
}

// A Node is a running bus.
type Node struct {
	*handler.Bus
	// Stop stops it, and returns what Run returned.
	Stop func() error

	engine  *engine.Engine
	stopped chan struct{}
}

// Register implements handler.Handler, to get at the engine.
func (n *Node) Register(r *wiring.Registry[handler.Scope]) {
	r.Started = func(e *engine.Engine) { n.engine = e }
}

// Settle waits until this node has nothing left that it can do, or ctx ends. Either way, the node next looks
// at the store as soon as it has nothing in hand, and fires timers without a grace for its peers.
func (n *Node) Settle(ctx context.Context) error {
	_, err := n.engine.Settle(ctx)
	return err
}

// Start runs a bus until the test ends, and returns once it is ready. Config's Queue, Transport, Store
// and Logger are the world's unless set.
func (w *World) Start(config handler.Config, handlers ...handler.Handler) *Node {
	w.t.Helper()
	config.Queue = cmp.Or(config.Queue, Queue)
	if config.Transport == nil {
		config.Transport = w.Transport
	}
	if config.Store == nil {
		config.Store = storetest.Open(w.t, w.Address, w.Clock)
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(logWriter{w}, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	n := &Node{stopped: make(chan struct{})}
	var err error
	n.Bus, err = handler.NewBus(config, append(slices.Clip(handlers), n)...)
	Must(w.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(n.stopped)
		err = n.Run(ctx)
	}()
	n.Stop = func() error {
		cancel()
		<-n.stopped
		return err
	}
	w.t.Cleanup(func() { _ = n.Stop() })
	Await(w.t, n.Ready(), "the bus to be ready")
	w.nodes = append(w.nodes, n)
	return n
}

// Send sends a message to Queue.
func (w *World) Send(message handler.Message, options ...handler.SendOption) {
	w.t.Helper()
	Must(w.t, w.client.Send(w.t.Context(), Queue, message, options...))
}

// SendRaw sends any headers and body to Queue.
func (w *World) SendRaw(headers map[string]string, body []byte) {
	w.t.Helper()
	Must(w.t, w.Transport.Send(w.t.Context(), []transport.Outgoing{{Queue: Queue, Message: transport.Message{Headers: headers, Body: body}}})[0])
}

// Deliver sends messages to Queue and settles.
func (w *World) Deliver(messages ...handler.Message) {
	w.t.Helper()
	for _, m := range messages {
		w.Send(m)
	}
	w.Settle()
}

// Settle waits until the running nodes have nothing left that they can do at the clock's time.
func (w *World) Settle() {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), Patience)
	defer cancel()
	for last, progress := int64(-1), int64(0); last != progress || w.Transport.Pending() > 0; {
		last, progress = progress, 0
		Must(w.t, w.Transport.WaitIdle(ctx))
		for _, n := range w.nodes {
			select {
			case <-n.stopped:
			default:
				done, err := n.engine.Settle(ctx)
				Must(w.t, err)
				progress += done + n.Stats().Sent
			}
		}
	}
}

// Outlast lets a lease run out while the running nodes keep checking in, so that they take any other
// process for dead.
func (w *World) Outlast() {
	w.t.Helper()
	for range store.Lease/store.CheckInEvery + 1 {
		w.Advance(store.CheckInEvery)
	}
}

// Advance moves the clock in one jump, and settles.
func (w *World) Advance(d time.Duration) {
	w.t.Helper()
	w.Clock.Advance(d)
	w.Settle()
}

// Sweep clears all that has expired.
func (w *World) Sweep() {
	w.t.Helper()
	for more := true; more; {
		var err error
		more, err = (*store.Store)(w.Store).Sweep(w.t.Context())
		Must(w.t, err)
	}
}

// Wire returns the messages of the named type that the transport has taken.
func (w *World) Wire(name string) []transport.Outgoing {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.sent), func(m transport.Outgoing) bool { return m.Type() != name })
}

// Sent returns the messages of type M that the transport has taken, once for each id.
func Sent[M handler.Message](w *World) (messages []M) {
	w.t.Helper()
	ids := map[string]bool{}
	for _, m := range w.Wire((*new(M)).MessageName()) {
		if !ids[m.ID()] {
			ids[m.ID()], messages = true, append(messages, *new(M))
			Must(w.t, json.Unmarshal(m.Body, &messages[len(messages)-1]))
		}
	}
	return messages
}

// Parked returns the parked messages in a state, oldest first.
func (w *World) Parked(state string) []store.Parked {
	w.t.Helper()
	rows, err := store.ParkedMessages.Select((*store.Store)(w.Store).DB().Direct(w.t.Context()), "WHERE state = ? ORDER BY arrival", state)
	Must(w.t, err)
	return rows
}

// Instances returns the live instances, oldest first.
func (w *World) Instances() []store.Instance {
	w.t.Helper()
	rows, err := store.FindAs((*store.Store)(w.Store).DB().Direct(w.t.Context()).Table("instances").Order("id"), store.InstanceOf)
	Must(w.t, err)
	return rows
}

// Count returns the number of rows in a table, such as "{outbox}", which a clause may follow.
func (w *World) Count(table string) (n int) {
	w.t.Helper()
	Must(w.t, (*store.Store)(w.Store).DB().Direct(w.t.Context()).Each([]any{&n}, nil, "SELECT count(*) FROM "+table))
	return n
}

// Exec runs portable SQL.
func (w *World) Exec(text string, args ...any) {
	w.t.Helper()
	_, err := (*store.Store)(w.Store).DB().Direct(w.t.Context()).Exec(text, args...)
	Must(w.t, err)
}

// Log returns all that the nodes have logged.
func (w *World) Log() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

type logWriter struct{ *World }

func (w logWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}
