package sagatest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/persistence"
)

// Queue is the queue of the endpoint that [New] starts.
const Queue = "sagatest"

// T is the part of [testing.TB] that a fixture uses.
type T interface {
	Helper()
	Cleanup(func())
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
}

// A Fixture is some endpoints, their store and their clock. Use it from the test's goroutine.
type Fixture struct {
	t       T
	store   *persistence.Store
	release func() error // removes the store
	codec   handler.Codec
	network *network
	journal *journal

	elapsed    atomic.Int64 // by the clock
	discarding atomic.Bool  // each message's first successful run is thrown away
	endpoints  []*endpoint
	sent       []Envelope
	looked     map[parkedState]bool
	closed     bool
}

// New starts a fixture on a temporary SQLite file, which needs cgo. If there are handlers, it runs
// them on [Queue] with default settings; [Fixture.Start] runs others.
//
// In an Example t may be nil. A failure then panics, and the caller must call [Fixture.Close].
func New(t T, handlers ...handler.Handler) *Fixture {
	t = orPanicking(t)
	t.Helper()
	return start(t, temporaryStore, handlers)
}

// NewOn is [New] on the test's own SQLite or PostgreSQL database. The store has tables of its own
// there, which are dropped at the end, so fixtures can share a database.
func NewOn(t T, db *gorm.DB, handlers ...handler.Handler) *Fixture {
	t = orPanicking(t)
	t.Helper()
	return start(t, storeIn(db), handlers)
}

func start(t T, open opener, handlers []handler.Handler) *Fixture {
	t.Helper()
	f := &Fixture{t: t, codec: new(handler.JSON), looked: map[parkedState]bool{}}
	f.network, f.journal = newNetwork(f.Now), &journal{elapsed: &f.elapsed}
	var err error
	f.store, f.release, err = open(f.Now)
	f.must(err)
	t.Cleanup(func() {
		t.Helper()
		f.Close()
	})
	if len(handlers) > 0 {
		f.Start(handler.Config{}, handlers...)
	}
	return f
}

// Store returns the endpoints' store. Its DB is where handlers' own tables go.
func (f *Fixture) Store() *persistence.Store { return f.store }

func (f *Fixture) rows() *store.Store { return (*store.Store)(f.store) }

// Now returns the clock's time, which starts at the first instant of 2030, UTC.
func (f *Fixture) Now() time.Time {
	return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(f.elapsed.Load()))
}

// Start runs an endpoint with the fixture's transport and store, on [Queue] unless config names
// another. It takes the place of one that runs on that queue, as a new build would. The test's own
// messages go through the last Codec that it was given.
//
// After sending through the bus, as application code does, call [Fixture.Settle].
func (f *Fixture) Start(config handler.Config, handlers ...handler.Handler) *handler.Bus {
	f.t.Helper()
	config.Transport, config.Store = f.network, f.store
	config.Queue, config.Concurrency = cmp.Or(config.Queue, Queue), cmp.Or(config.Concurrency, 1)
	config.Logger = cmp.Or(config.Logger, f.journal.logger())
	if config.Codec != nil {
		f.codec = config.Codec
	}
	e := &endpoint{discarding: &f.discarding}
	bus, err := handler.NewBus(config, append(slices.Clip(handlers), e)...)
	f.must(err)
	f.Settle() // what was published before must not reach the new subscriptions
	if old := f.endpoint(config.Queue); old != nil {
		f.endpoints = slices.DeleteFunc(f.endpoints, func(e *endpoint) bool { return e == old })
		f.must(old.stop())
		f.journal.add("%s is started anew", config.Queue)
	}
	f.must(bus.Declare(context.Background()))
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- bus.Run(ctx) }()
	e.stop = func() error {
		cancel()
		return <-stopped
	}
	f.endpoints = append(f.endpoints, e)
	f.Settle()
	return bus
}

// Close makes the last checks, stops the endpoints and removes the store. The end of a test does it too.
func (f *Fixture) Close() {
	f.t.Helper()
	if f.closed {
		return
	}
	f.closed = true
	defer func() {
		if err := f.release(); err != nil {
			f.t.Errorf("sagatest: remove the store: %v", err)
		}
	}()
	var failures []error
	for _, e := range f.endpoints {
		failures = append(failures, e.stop())
	}
	for _, err := range append(failures, f.overlooked()) {
		if err != nil {
			f.t.Errorf("sagatest: %v", err)
		}
	}
	if f.t.Failed() {
		f.t.Logf("%s", f)
	}
}

func (f *Fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("sagatest: %v", err)
	}
}

// An endpoint is a running bus. It is given to the bus as a handler, to get at its engine.
type endpoint struct {
	*engine.Engine
	stop       func() error
	discarding *atomic.Bool
	discarded  sync.Map
}

func (e *endpoint) Register(r *wiring.Registry[handler.Scope]) {
	r.Started = func(started *engine.Engine) { e.Engine = started }
	r.Discard = func(m *engine.Message) bool {
		if !e.discarding.Load() {
			return false
		}
		_, before := e.discarded.LoadOrStore([...]string{m.ID(), m.Only, fmt.Sprint(len(m.Failures))}, true)
		return !before
	}
}

func (f *Fixture) endpoint(queue string) *endpoint {
	if at := slices.IndexFunc(f.endpoints, func(e *endpoint) bool { return e.Endpoint == queue }); at >= 0 {
		return f.endpoints[at]
	}
	return nil
}

// panicking stands in for a test in an Example.
type panicking struct{}

func orPanicking(t T) T {
	if t == nil {
		return panicking{}
	}
	return t
}

func (panicking) Helper()                             {}
func (panicking) Cleanup(func())                      {}
func (panicking) Logf(string, ...any)                 {}
func (panicking) Failed() bool                        { return false }
func (p panicking) Errorf(format string, args ...any) { p.Fatalf(format, args...) }
func (panicking) Fatalf(format string, args ...any)   { panic(fmt.Sprintf(format, args...)) }
