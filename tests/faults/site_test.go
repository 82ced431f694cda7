package faults

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

// patience is how long a test may go without progress, with servers starting beside it.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		runChild(role)
	}
	// These tests mostly wait, so more of them than there are cores can run at once.
	_ = flag.Set("test.parallel", "8")
	testenv.Main(m)
}

// A route is how a process reaches its servers. With no broker, its queues are in the database.
type route struct {
	Database string
	Brokers  []string
}

func (r route) transport(s *persistence.Store) (transport.Transport, func() error, error) {
	if len(r.Brokers) == 0 {
		return sqlqueue.New(s), func() error { return nil }, nil
	}
	broker, err := rabbitmq.New(rabbitmq.Config{URL: r.Brokers[0], Failover: r.Brokers[1:]})
	return broker, broker.Close, err
}

// A site is one endpoint's servers, and the test's own sound connections to them.
type site struct {
	route
	t      *testing.T
	queue  string
	ahead  atomic.Int64 // how far the store's clock is ahead of the real one
	store  *persistence.Store
	wire   transport.Transport
	client *handler.Client
	log    logBook
}

func newSite(t *testing.T, database string, brokers ...string) *site {
	t.Helper()
	s := &site{route: route{database, brokers}, t: t, queue: testenv.Name(t)}
	s.store, s.wire = s.connect(s.route)
	rig.Must(t, s.store.DB().Exec("CREATE TABLE effects (kind text, subject text)").Error)
	rig.Must(t, s.wire.Declare(t.Context(), s.queue, nil))
	var err error
	s.client, err = handler.NewClient(handler.ClientConfig{Transport: s.wire})
	rig.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the endpoint logged:\n%.6000s", s.log.String())
		}
	})
	return s
}

// onEachQueue runs a test with queues in each database, and on RabbitMQ.
func onEachQueue(t *testing.T, test func(t *testing.T, s *site)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) { test(t, newSite(t, address)) })
	t.Run("rabbitmq", func(t *testing.T) {
		t.Parallel()
		test(t, newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t)))
	})
}

func (s *site) now() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) }

// endLeases moves the clock past every lease. A child process keeps the clock that it started with.
func (s *site) endLeases() { s.ahead.Add(int64(store.Lease + time.Second)) }

func (s *site) connect(r route) (*persistence.Store, transport.Transport) {
	s.t.Helper()
	db := storetest.OpenDB(s.t, cmp.Or(r.Database, s.Database))
	opened, err := persistence.New(s.t.Context(), db, persistence.Config{Clock: s.now})
	rig.Must(s.t, err)
	if r.Brokers == nil {
		r.Brokers = s.Brokers
	}
	wire, closeWire, err := r.transport(opened)
	rig.Must(s.t, err)
	s.t.Cleanup(func() { _ = closeWire() })
	return opened, wire
}

// A node is a bus that runs in the test's process.
type node struct {
	*handler.Bus
	store *persistence.Store
	stop  func() error
}

// start runs a bus until the test ends. What the route leaves empty is the site's.
func (s *site) start(r route, config handler.Config, handlers ...handler.Handler) *node {
	s.t.Helper()
	opened, wire := s.connect(r)
	config.Store, config.Transport = opened, cmp.Or(config.Transport, wire)
	config.Queue, config.Logger = cmp.Or(config.Queue, s.queue), slog.New(slog.NewTextHandler(&s.log, nil))
	bus, err := handler.NewBus(config, handlers...)
	rig.Must(s.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- bus.Run(ctx) }()
	n := &node{bus, opened, sync.OnceValue(func() error {
		cancel()
		return <-stopped
	})}
	s.t.Cleanup(func() { _ = n.stop() })
	rig.Await(s.t, bus.Ready(), "the bus to be ready")
	return n
}

// send sends many at once, so that they share the transport's waits for the disk.
func (s *site) send(messages ...handler.Message) {
	s.t.Helper()
	for len(messages) > 0 {
		var batch []transport.Outgoing
		for size := 0; len(messages) > 0 && size < 1<<20; messages = messages[1:] {
			batch = append(batch, s.encode(messages[0]))
			size += batch[len(batch)-1].Size()
		}
		s.sendRaw(batch...)
	}
}

func (s *site) sendRaw(batch ...transport.Outgoing) {
	s.t.Helper()
	for _, err := range s.wire.Send(s.t.Context(), batch) {
		rig.Must(s.t, err)
	}
}

// until waits for a state that raises no event.
func (s *site) until(what string, holds func() bool) {
	s.t.Helper()
	for limit := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(limit) {
			s.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// outwait is until for work that a fault may have left under a lease. Whenever count stands still
// for a while short of want, it ends the leases.
func (s *site) outwait(what string, want int, count func() int) {
	s.t.Helper()
	last, since := 0, time.Now()
	s.until(what, func() bool {
		got := count()
		if got != last {
			last, since = got, time.Now()
		} else if time.Since(since) > 2*time.Second {
			s.endLeases()
			since = time.Now()
		}
		return got >= want
	})
}

// count counts the rows of a table, which a clause may follow. It returns -1 if the database is away.
func (s *site) count(table string, args ...any) int {
	var n int
	if s.db().Raw("SELECT count(*) FROM "+table, args...).Scan(&n).Error != nil {
		return -1
	}
	return n
}

func (s *site) db() *gorm.DB { return s.store.DB().WithContext(s.t.Context()) }

func (s *site) parked() []store.Parked {
	s.t.Helper()
	rows, err := store.ParkedMessages.Select((*store.Store)(s.store).DB().Direct(s.t.Context()), "")
	rig.Must(s.t, err)
	return rows
}

func (s *site) awaitDeadLetter() store.Parked {
	s.t.Helper()
	s.until("there is a dead letter", func() bool { return s.count("sagabus_parked WHERE state = 'dead'") > 0 })
	return rig.One(s.t, s.parked())
}

func (s *site) awaitHealthy(n *node) {
	s.t.Helper()
	s.until("health clears", func() bool { return n.Health().Err() == nil })
}

func (s *site) logged(text string) int { return strings.Count(s.log.String(), text) }

// wantQuietLog allows each of a bus's seven parts a warning and a recovery in each half minute.
func (s *site) wantQuietLog(since time.Time) {
	s.t.Helper()
	most := 14 * int(1+time.Since(since)/(30*time.Second))
	if lines := s.logged("\n"); lines > most {
		s.t.Errorf("logged %d lines, want %d at most", lines, most)
	}
}

// A logBook collects what an endpoint's processes write.
type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBook) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(text)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
