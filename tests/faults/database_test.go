package faults

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
)

func storeIsNamed(h handler.Health) bool { return h.Store != nil }

func onlyStoreIsNamed(h handler.Health) bool {
	return h.Store != nil && h.Receive == nil && h.Send == nil
}

func TestTheBusRidesOutACrashOfPostgreSQLWithOrWithoutABroker(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	rig.Must(t, storetest.OpenDB(t, server.URL).Exec("CREATE DATABASE second").Error)
	restart := func(t *testing.T) func() { return func() { rig.Must(t, server.Start()) } }
	t.Run("sqlqueue", func(t *testing.T) {
		rideOut(newSite(t, server.URL), route{}, server.Crash, storeIsNamed, restart(t))
	})
	t.Run("rabbitmq", func(t *testing.T) {
		rideOut(newSite(t, server.DatabaseURL("second"), testenv.RabbitURL(t)), route{}, server.Crash, onlyStoreIsNamed, restart(t))
	})
}

func TestTheBusRidesOutACutDatabaseConnection(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	proxy := testenv.StartProxy(t, s.Database)
	rideOut(s, route{Database: proxy.URL}, proxy.Cut, storeIsNamed, proxy.Resume)
}

func TestTheBusRidesOutAStalledDatabaseConnectionBesideABroker(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	proxy := testenv.StartProxy(t, s.Database)
	rideOut(s, route{Database: proxy.URL}, proxy.Stall, onlyStoreIsNamed, proxy.Resume)
}

func TestHealthClearsThoughAnotherNodeHandledWhatTheDatabaseMissed(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	proxy, gate := testenv.StartProxy(t, s.Database), rig.NewGate()
	cutOff := s.start(route{Database: proxy.URL}, oneAttempt(), ledger{handling: func(ctx context.Context, _ *handler.Scope, _ deposit) error {
		tx := handler.DB(ctx)
		return errors.Join(gate.Pass(ctx), tx.Exec("SELECT 1").Error)
	}}.handlers()...)
	s.send(deposit{Account: "a"})
	gate.Await(t, 1)
	proxy.Cut()
	gate.Open()
	s.until("health names the database", func() bool { return cutOff.Health().Receive != nil && cutOff.Health().Store != nil })
	s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.wantCleanLedger(1)
	proxy.Resume()
	s.awaitHealthy(cutOff)
}

// A countingTransport counts the consumers that it has made.
type countingTransport struct {
	transport.Transport
	consumers atomic.Int64
}

func (c *countingTransport) Consume(ctx context.Context, queue string, window int) (transport.Consumer, error) {
	consumer, err := c.Transport.Consume(ctx, queue, window)
	if err == nil {
		c.consumers.Add(1)
	}
	return consumer, err
}

func TestAProcessTakesNothingFromTheBrokerWhileItsStoreIsDown(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	database, broker := testenv.StartProxy(t, s.Database), testenv.StartProxy(t, s.Brokers[0])
	opened, wire := s.connect(route{database.URL, []string{broker.URL}})
	counting := &countingTransport{Transport: wire}
	config := oneAttempt()
	config.Store, config.Transport = opened, counting

	database.Cut()
	s.send(deposits("a", 10, 10)...)
	early := s.launch(config, ledger{}.handlers()...)
	s.until("health names the store", func() bool { return early.Health().Store != nil })
	rig.Must(t, early.stop())
	rig.Equal(t, "consumers of a process that never had its store", counting.consumers.Load(), 0)

	n := s.launch(config, ledger{}.handlers()...)
	s.until("health names the store", func() bool { return n.Health().Store != nil })
	database.Resume()
	s.wantCleanLedger(10)
	s.awaitHealthy(n)

	database.Cut()
	broker.Cut()
	s.until("health names the broker", func() bool { return n.Health().Receive != nil })
	broker.Resume()
	s.send(deposits("a", 10, 10)...)
	s.until("it has the broker and waits for the store", func() bool {
		return strings.Contains(errorText(n.Health().Receive), "wait for the store")
	})
	rig.Equal(t, "consumers, with the one from before the outage", counting.consumers.Load(), 1)
	database.Resume()
	s.wantCleanLedger(20)
	s.awaitHealthy(n)
}

// A deafTransport gives consumers that fail at once, as queues in a full database do.
type deafTransport struct {
	transport.Transport
	consumed chan struct{}
}

type deafConsumer struct{ transport.Consumer }

func (d deafTransport) Consume(ctx context.Context, queue string, window int) (transport.Consumer, error) {
	select {
	case d.consumed <- struct{}{}:
	case <-ctx.Done():
	}
	consumer, err := d.Transport.Consume(ctx, queue, window)
	return deafConsumer{consumer}, err
}

func (deafConsumer) Receive(context.Context) ([]transport.Delivery, error) {
	return nil, syscall.ENOSPC
}

func TestAConsumerThatFailsAtOnceIsNoRecovery(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.SQLitePath(t))
	deaf := deafTransport{s.wire, make(chan struct{}, 1)}
	n := s.start(route{}, handler.Config{Transport: deaf})
	for range 5 {
		rig.Await(t, deaf.consumed, "another try")
	}
	rig.Fails(t, n.Health().Receive, "no space")
	rig.Equal(t, "recoveries in the log", s.logged("has recovered"), 0)
}

// limitFileSize makes every write to a file fail, as on a full disk, or lets them work again.
func limitFileSize(on bool) {
	signal.Ignore(syscall.SIGXFSZ)
	var limit syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit)
	if limit.Cur = limit.Max; on {
		limit.Cur = 0
	}
	if err != nil || syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit) != nil {
		log.Fatal("cannot limit the size of files")
	}
}

func TestTheBusRidesOutAFullSQLiteDiskWithOrWithoutABroker(t *testing.T) {
	t.Parallel()
	ride := func(s *site, work []handler.Message, named func(status) bool) {
		started, c := time.Now(), s.spawn("ledger")
		s.send(deposits("a", 10, 10)...)
		s.until("the first deposits are done", func() bool { return s.receipts() == 10 })
		s.until("the outbox is empty", func() bool { return s.count("sagabus_outbox") == 0 })
		c.ask("fill the disk")
		s.send(work...)
		s.until("health names the disk", func() bool { return named(c.status()) })
		rig.Equal(s.t, "receipts while the disk is full", s.receipts(), 10)
		c.ask("clear the disk")
		s.until("the work is done", func() bool { return s.receipts() >= 10+len(work) })
		s.until("health clears", func() bool { h := c.status(); return h.Store+h.Receive+h.Send == "" })
		s.wantEffects("receipt", 10+len(work))
		s.wantNothingParked()
		s.wantQuietLog(started)
	}
	inStore := func(h status) bool { return h.Store != "" }
	t.Run("sqlqueue", func(t *testing.T) {
		ride(newSite(t, testenv.SQLitePath(t)), deposits("a", 30, 20), func(h status) bool { return h.Receive != "" })
	})
	t.Run("a group's commit", func(t *testing.T) {
		ride(newSite(t, testenv.SQLitePath(t), testenv.RabbitURL(t)), deposits("a", 30, 20), inStore)
	})
	t.Run("a handler's transaction", func(t *testing.T) {
		ride(newSite(t, testenv.SQLitePath(t), testenv.RabbitURL(t)), []handler.Message{receipt{"x"}, receipt{"y"}}, inStore)
	})
}

func TestEveryWriterSharesOneSQLiteFileWithNoBusyError(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.SQLitePath(t))
	var failures atomic.Int64
	config := oneAttempt()
	config.Concurrency = 16
	n := s.start(route{}, config, append(ledger{handling: func(ctx context.Context, _ *handler.Scope, m deposit) error {
		err := record(ctx, "deposit", m.Ref)
		if err != nil {
			failures.Add(1)
		}
		return err
	}}.handlers(), alarms())...)

	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for i, m := range deposits(fmt.Sprint("w", writer), 25, 25) {
				err := n.store.DB().Transaction(func(tx *gorm.DB) error {
					var rows int // a read first, which is what makes SQLite refuse a writer
					tx.Raw("SELECT count(*) FROM effects").Scan(&rows)
					if err := tx.Exec("INSERT INTO effects VALUES ('application', ?)", fmt.Sprint(writer, "-", i)).Error; err != nil {
						return err
					}
					return n.In(tx).Send(t.Context(), s.queue, m)
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	s.send(alarmsAfter(100, 10*time.Millisecond)...)
	writers.Wait()
	for _, kind := range []string{"application", "deposit", "receipt", "rang"} {
		s.wantEffects(kind, 100)
	}
	s.wantNothingParked()
	rig.Equal(t, "errors that handlers saw", failures.Load(), 0)
	rig.Equal(t, "the log", s.log.String(), "")
}
