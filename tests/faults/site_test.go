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
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/sqldb"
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
	clock  *clock
	store  *persistence.Store
	wire   transport.Transport
	client *handler.Client
	log    logBook
}

func newSite(t *testing.T, database string, brokers ...string) *site {
	t.Helper()
	s := &site{route: route{database, brokers}, t: t, queue: testenv.Name(t), clock: newClock(t)}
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

// endLeases has a witness check in for a whole lease, in no time. That ends every lease, and every process
// counts as dead, so none should be running.
func (s *site) endLeases() {
	s.t.Helper()
	shared, witness := (*store.Store)(s.store), sqldb.NewID()
	for range store.Lease/store.CheckInEvery + 1 {
		s.clock.advance(store.CheckInEvery)
		_, err := shared.CheckIn(s.t.Context(), s.queue, witness, func() map[store.ID]bool { return nil })
		rig.Must(s.t, err)
	}
	rig.Must(s.t, shared.CheckOut(s.t.Context(), s.queue, witness, nil))
}

func (s *site) connect(r route) (*persistence.Store, transport.Transport) {
	s.t.Helper()
	db := storetest.OpenDB(s.t, cmp.Or(r.Database, s.Database))
	opened, err := persistence.New(s.t.Context(), db, persistence.Config{Clock: s.clock.now})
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
	n := s.launch(config, handlers...)
	rig.Await(s.t, n.Ready(), "the bus to be ready")
	return n
}

// launch runs a bus on config's store and transport, and does not wait for it to be ready.
func (s *site) launch(config handler.Config, handlers ...handler.Handler) *node {
	s.t.Helper()
	config.Queue, config.Logger = cmp.Or(config.Queue, s.queue), slog.New(slog.NewTextHandler(&s.log, nil))
	bus, err := handler.NewBus(config, handlers...)
	rig.Must(s.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- bus.Run(ctx) }()
	n := &node{bus, config.Store, sync.OnceValue(func() error {
		cancel()
		return <-stopped
	})}
	s.t.Cleanup(func() { _ = n.stop() })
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

// outwait is until for work that a fault may have left under a lease. While count stands still short of
// want, it hurries the clock, in steps that let the running processes check in with no gap.
func (s *site) outwait(what string, want int, count func() int) {
	s.t.Helper()
	last, hurryAt := 0, time.Now().Add(time.Second)
	s.until(what, func() bool {
		got := count()
		if got != last {
			last, hurryAt = got, time.Now().Add(time.Second)
		} else if time.Now().After(hurryAt) && s.hasCheckedIn() {
			s.clock.advance(store.CheckInEvery)
		}
		return got >= want
	})
}

// hasCheckedIn reports whether some process has checked in since the clock was last hurried.
func (s *site) hasCheckedIn() bool {
	return s.count("sagabus_processes WHERE seen > ?", s.clock.now().Add(-store.CheckInEvery).UnixMicro()) > 0
}

// outwaitEmpty waits until a table, which a clause may follow, has no rows.
func (s *site) outwaitEmpty(table string) {
	s.t.Helper()
	s.outwait(table+" is empty", 0, func() int {
		if rows := s.count(table); rows >= 0 {
			return -rows
		}
		return -1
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

// stillToRun are the stored messages that a bus will get to by itself. After a fault, some are redelivered
// copies of messages that have had their effect.
const stillToRun = "sagabus_parked WHERE state = 'waiting'"

func (s *site) deadLetters() int { return s.count("sagabus_parked WHERE state = 'dead'") }

func (s *site) awaitDeadLetter() store.Parked {
	s.t.Helper()
	s.outwait("there is a dead letter", 1, s.deadLetters)
	s.outwaitEmpty(stillToRun)
	return rig.One(s.t, s.parked())
}

func (s *site) awaitHealthy(n *node) {
	s.t.Helper()
	s.until("health clears", func() bool { return n.Health().Err() == nil })
}

func (s *site) logged(text string) int { return strings.Count(s.log.String(), text) }

// wantQuietLog allows each of a bus's eight parts a warning and a recovery in each half minute.
func (s *site) wantQuietLog(since time.Time) {
	s.t.Helper()
	most := 16 * int(1+time.Since(since)/(30*time.Second))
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
