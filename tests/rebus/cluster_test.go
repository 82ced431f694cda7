package rebus_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

const queue = "work"

// A cluster is buses that run side by side, each with its own connections, as processes would.
type cluster struct {
	*testing.T
	ctx     context.Context // ends if the test hangs
	address string
	clock   storetest.Clock
	store   *persistence.Store
	broker  *memqueue.Transport
	client  *handler.Client
	nodes   []*node

	mu   sync.Mutex // guards sent
	sent []transport.Outgoing
}

type node struct {
	*handler.Bus
	engine *engine.Engine
	stop   func()
}

func (n *node) Register(r *wiring.Registry[handler.Scope]) {
	r.Started = func(e *engine.Engine) { n.engine = e }
}

func onEachCluster(t *testing.T, test func(*testing.T, *cluster)) {
	t.Helper()
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		c := &cluster{T: t, ctx: ctx, address: address, broker: memqueue.New()}
		c.store = storetest.Open(t, address, &c.clock)
		must(t, c.store.DB().AutoMigrate(&Line{}))
		c.broker.Now = c.clock.Now
		c.broker.OnSend = func(m transport.Outgoing) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.sent = append(c.sent, m)
		}
		must(t, c.broker.Declare(ctx, queue, nil))
		var err error
		c.client, err = handler.NewClient(handler.ClientConfig{Transport: c.broker})
		must(t, err)
		test(t, c)
	})
}

// start runs one more node, on the cluster's queue unless config names another.
func (c *cluster) start(config handler.Config, handlers ...handler.Handler) *node {
	c.Helper()
	if config.Queue == "" {
		config.Queue = queue
	}
	if config.Transport == nil {
		config.Transport = c.broker
	}
	config.Store, config.Logger = storetest.Open(c.T, c.address, &c.clock), slog.New(slog.DiscardHandler)
	n := &node{}
	var err error
	n.Bus, err = handler.NewBus(config, append(handlers, n)...)
	must(c.T, err)
	stop := run(c.T, n.Bus)
	n.stop = func() {
		stop()
		c.nodes = slices.DeleteFunc(c.nodes, func(other *node) bool { return other == n })
	}
	c.nodes = append(c.nodes, n)
	return n
}

// run runs a bus until the test ends or stop is called.
func run(t *testing.T, bus *handler.Bus) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- bus.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
	select {
	case <-bus.Ready():
		t.Cleanup(stop)
	case err := <-stopped:
		t.Fatal(err)
	}
	return stop
}

func (c *cluster) send(m handler.Message, options ...handler.SendOption) {
	c.Helper()
	must(c.T, c.client.Send(c.ctx, queue, m, options...))
}

// settle waits until a whole round over the nodes has found nothing to do.
func (c *cluster) settle() {
	c.Helper()
	for last, progress := int64(-1), int64(0); last != progress || c.broker.Pending() > 0; {
		last, progress = progress, 0
		must(c.T, c.broker.WaitIdle(c.ctx))
		for _, n := range c.nodes {
			done, err := n.engine.Settle(c.ctx)
			must(c.T, err)
			progress += done + n.Stats().Sent
		}
	}
}

func (c *cluster) stats() (sum handler.Stats) {
	for _, n := range c.nodes {
		s := n.Stats()
		sum.Handled += s.Handled
		sum.Retried += s.Retried
		sum.Conflicts += s.Conflicts
		sum.Duplicates += s.Duplicates
		sum.Held += s.Held
		sum.Late += s.Late
		sum.Dead += s.Dead
		sum.Postponed += s.Postponed
		sum.Sent += s.Sent
	}
	return sum
}

// blameless checks that no message has spent an attempt.
func (c *cluster) blameless() {
	c.Helper()
	if s := c.stats(); s.Retried+s.Dead > 0 {
		c.Fatalf("%d retries and %d dead letters", s.Retried, s.Dead)
	}
}

// bodies returns, sorted, those of the messages of a type that have reached the broker.
func (c *cluster) bodies(of handler.Message) (bodies []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.sent {
		if m.Type() == of.MessageName() {
			bodies = append(bodies, string(m.Body))
		}
	}
	slices.Sort(bodies)
	return bodies
}

func (c *cluster) find(id string) Case {
	c.Helper()
	found, err := cases.In(c.store, queue).Find(c.ctx, caseID.Is(id))
	must(c.T, err)
	return found.Data
}

func (c *cluster) await(event <-chan struct{}) {
	select {
	case <-event:
	case <-c.ctx.Done():
		c.Error("an event never came")
	}
}

// meeting returns a function that holds up its first two callers until both are in it.
func (c *cluster) meeting() func() {
	var come atomic.Int64
	met := make(chan struct{})
	return func() {
		if come.Add(1) == 2 {
			close(met)
		}
		c.await(met)
	}
}

// rivals starts two nodes that take one message each, so that two messages meet only in the store.
func (c *cluster) rivals(handlers ...handler.Handler) {
	c.Helper()
	for range 2 {
		c.start(handler.Config{Prefetch: 1}, handlers...)
	}
}
