package faults

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/internal/testkit/testenv/servers"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

// rideOut has a fault begin while handlers run, and end once health has named it.
func rideOut(s *site, via route, begin func(), named func(handler.Health) bool, end func()) {
	s.t.Helper()
	started, gate := time.Now(), rig.NewGate()
	n := s.start(via, oneAttempt(), gatedLedger(gate, "a0", "a1", "a2")...)
	s.send(deposits("a", 100, 20)...)
	gate.Await(s.t, 3)
	s.until("the work is under way", func() bool { return s.receipts() > 0 })
	begin()
	gate.Open()
	s.until("health names the fault", func() bool { return named(n.Health()) })
	end()

	s.wantCleanLedger(100)
	s.awaitHealthy(n)
	for _, m := range deposits("a", 5, 5) {
		rig.Must(s.t, n.SendLocal(s.t.Context(), m))
	}
	s.wantCleanLedger(105)
	rig.Contains(s.t, s.log.String(), "in trouble", "has recovered")
	s.wantQuietLog(started)
}

func brokerIsNamed(h handler.Health) bool { return h.Receive != nil && h.Send != nil && h.Store == nil }

// The cases take turns on one broker, as starting one takes most of their time.
func TestTheBusRidesOutAFailingBroker(t *testing.T) {
	t.Parallel()
	broker := testenv.StartRabbit(t)
	t.Run("a memory alarm", func(t *testing.T) { rideOutAnAlarm(newSite(t, testenv.PostgresURL(t), broker.URL), broker) })
	t.Run("a crash", func(t *testing.T) {
		s := newSite(t, testenv.PostgresURL(t), broker.URL)
		rideOut(s, route{}, func() { crash(t, broker) }, brokerIsNamed, func() { rig.Must(t, broker.Start()) })
	})
}

// crash first has the broker write its list of queues, which it otherwise does a while after making one.
func crash(t *testing.T, broker *servers.Rabbit) {
	t.Helper()
	_, err := broker.Ctl("eval", "[dets:sync(T) || T <- dets:all()], catch mnesia:sync_log().")
	rig.Must(t, err)
	broker.Crash()
}

func rideOutAnAlarm(s *site, broker *servers.Rabbit) {
	t, gate := s.t, rig.NewGate()
	first := s.start(route{}, oneAttempt(), gatedLedger(gate)...)
	s.send(deposits("a", 50, 50)...)
	gate.Await(t, 50)
	rig.Must(t, broker.MemoryAlarm(true))
	gate.Open()
	blocked := func(n *node) func() bool {
		return func() bool { return strings.Contains(errorText(n.Health().Send), "blocking publishers") }
	}
	s.until("health shows the block", blocked(first))
	rig.Must(t, errors.Join(first.Health().Store, first.Health().Receive))

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	rig.Fails(t, first.Publish(ctx, unheard{}), "blocking publishers")
	rig.Must(t, first.stop())
	rig.Equal(t, "deposits that committed under the alarm", s.count("sagabus_instances"), 50)

	s.endLeases()
	second := s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.until("health shows the block after a restart", blocked(second))
	rig.Must(t, broker.MemoryAlarm(false))
	s.wantCleanLedger(50)
	s.awaitHealthy(second)
}

type unheard struct{}

func (unheard) MessageName() string { return "unheard" }

func TestTheBusRidesOutACutBrokerConnection(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.SQLitePath(t), testenv.RabbitURL(t))
	proxy := testenv.StartProxy(t, s.Brokers[0])
	rideOut(s, route{Brokers: []string{proxy.URL}}, proxy.Cut, brokerIsNamed, proxy.Resume)
}

func TestTheBusRidesOutAStalledBrokerConnection(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	proxy := testenv.StartProxy(t, s.Brokers[0])
	rideOut(s, route{Brokers: []string{proxy.URL}}, proxy.Stall, brokerIsNamed, proxy.Resume)
}

// With a limit of 1, the broker drops a message that comes back for the second time.
func TestCleanRestartsKeepOrderAndLoseNothingUnderABrokersDeliveryLimit(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		const restarts, messages = 5, 200
		s := newSite(t, address, testenv.RabbitURL(t))
		s.queue = testenv.Name(t)
		s.declareQueue(s.queue, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(1)})
		sent := map[string][]string{}
		work := deposits("a", messages, 20)
		for _, m := range work {
			d := m.(deposit)
			sent[d.Account] = append(sent[d.Account], d.Ref)
		}
		s.send(work...)
		var redelivered atomic.Int64
		config := oneAttempt()
		config.Concurrency, config.Prefetch, config.StopTimeout = 2, 30, 100*time.Millisecond
		config.Middleware = []handler.Middleware{{Admit: func(e handler.Envelope) error {
			if count := e.Headers["x-delivery-count"]; count != "" && count != "0" {
				redelivered.Add(1)
			}
			return nil
		}}}
		for range restarts {
			gate := rig.NewGate()
			n := s.start(route{}, config, gatedLedger(gate)...)
			gate.Await(t, 2)
			rig.Must(t, n.stop())
		}
		var mu sync.Mutex
		handled := map[string][]string{}
		s.start(route{}, config, ledger{handling: func(_ context.Context, _ *handler.Scope, m deposit) error {
			mu.Lock()
			defer mu.Unlock()
			if !slices.Contains(handled[m.Account], m.Ref) {
				handled[m.Account] = append(handled[m.Account], m.Ref)
			}
			return nil
		}}.handlers()...)
		s.wantCleanLedger(messages)
		mu.Lock()
		defer mu.Unlock()
		rig.Equal(t, "each account's deposits, in order", handled, sent)
		rig.Equal(t, "messages that went back to the broker", redelivered.Load(), 0)
	})
}

func TestHealthClearsThoughAnotherNodeSentWhatTheBrokerMissed(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	proxy, gate := testenv.StartProxy(t, s.Brokers[0]), rig.NewGate()
	cutOff := s.start(route{Brokers: []string{proxy.URL}}, oneAttempt(), gatedLedger(gate)...)
	s.send(deposit{Account: "a"})
	gate.Await(t, 1)
	proxy.Cut()
	gate.Open()
	s.until("health names the broker", func() bool { return brokerIsNamed(cutOff.Health()) })
	s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.wantCleanLedger(1)
	s.clock.advance(store.Lease)
	proxy.Resume()
	s.awaitHealthy(cutOff)
}

// operate does to the site's broker what an operator might.
func (s *site) operate(do func(*amqp.Channel) error) {
	s.t.Helper()
	conn, err := amqp.Dial(s.Brokers[0])
	rig.Must(s.t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	rig.Must(s.t, err)
	rig.Must(s.t, do(channel))
}

// declareQueue makes a classic queue, unless the arguments say otherwise.
func (s *site) declareQueue(queue string, arguments amqp.Table) {
	s.operate(func(c *amqp.Channel) error {
		_, err := c.QueueDeclare(queue, true, false, false, false, arguments)
		return err
	})
}

func (s *site) deleteQueue() {
	s.operate(func(c *amqp.Channel) error {
		_, err := c.QueueDelete(s.queue, false, false, false)
		return err
	})
}

func TestAQueueThatIsDeletedFromTheBrokerIsMadeAgain(t *testing.T) {
	t.Parallel()
	s, gate := newSite(t, testenv.SQLitePath(t), testenv.RabbitURL(t)), rig.NewGate()
	n := s.start(route{}, oneAttempt(), gatedLedger(gate)...)
	s.send(deposits("a", 10, 10)...)
	gate.Await(t, 10)
	s.deleteQueue()
	s.until("the loss is logged", func() bool { return strings.Contains(s.log.String(), "part=receive") })
	gate.Open()
	s.wantCleanLedger(10)
	s.awaitHealthy(n)
}

func TestHealthNamesADeletedQueueThatOnlyTheBrokersOperatorMayMake(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.SQLitePath(t), testenv.RabbitURL(t))
	restricted, err := rabbitmq.New(rabbitmq.Config{URL: s.Brokers[0], DeclareNothing: true})
	rig.Must(t, err)
	t.Cleanup(func() { _ = restricted.Close() })
	config := oneAttempt()
	config.Transport = restricted
	n := s.start(route{}, config, ledger{}.handlers()...)
	s.deleteQueue()
	s.until("health names the queue", func() bool { return errors.Is(n.Health().Receive, transport.ErrRefused) })
	rig.Must(t, s.wire.Declare(t.Context(), s.queue, nil))
	s.send(deposits("a", 10, 10)...)
	s.wantCleanLedger(10)
	s.awaitHealthy(n)
}

func TestASendToAMissingQueueFailsOrWaitsInViewWithOrWithoutABroker(t *testing.T) {
	onEachQueue(t, func(t *testing.T, s *site) {
		missing := testenv.Name(t)
		if err := s.client.Send(t.Context(), missing, receipt{}); !errors.Is(err, transport.ErrRefused) {
			t.Errorf("a direct send: got %v, want a refusal", err)
		}
		wantItWaitsInView(s, missing, func() { rig.Must(t, s.wire.Declare(t.Context(), missing, nil)) })
	})
}

func TestAFullQueueOnTheBrokerHoldsUpNoOtherSend(t *testing.T) {
	t.Parallel()
	s, full := newSite(t, testenv.SQLitePath(t), testenv.RabbitURL(t)), testenv.Name(t)
	s.declareQueue(full, amqp.Table{"x-max-length": int32(1), "x-overflow": "reject-publish"})
	rig.Must(t, s.client.Send(t.Context(), full, unheard{}))
	wantItWaitsInView(s, full, func() {
		s.operate(func(c *amqp.Channel) error {
			_, err := c.QueuePurge(full, false)
			return err
		})
	})
}

// wantItWaitsInView sends from a handler to a queue that takes nothing until it is mended.
func wantItWaitsInView(s *site, queue string, mend func()) {
	s.t.Helper()
	s.start(route{}, oneAttempt(), ledger{handling: func(_ context.Context, scope *handler.Scope, m deposit) error {
		if m.Account == "sender" {
			scope.Send(queue, unheard{}, handler.WithID("waiting"))
		}
		return nil
	}}.handlers()...)
	s.send(deposit{Account: "sender"})
	s.until("the outbox shows the refusal", func() bool { return s.count("sagabus_outbox WHERE refusal <> ''") == 1 })
	s.send(deposits("a", 10, 10)...)
	s.until("other sends have gone", func() bool { return s.receipts() == 11 })
	mend()
	s.wantCleanLedger(11)
	rig.Equal(s.t, "what arrived", s.receive(queue, 1), []string{"waiting"})
}

func TestTheBusRidesOutABrokerClusterThatLosesItsQueueLeader(t *testing.T) {
	if os.Getenv("SAGABUS_CLUSTER") != "1" {
		t.Skip("set SAGABUS_CLUSTER=1 to start three brokers")
	}
	cluster := testenv.StartRabbitCluster(t, 3)
	// A queue's first leader is the node on which it is declared. The bus is connected to that too.
	s := newSite(t, testenv.PostgresURL(t), cluster[0].URL, cluster[1].URL, cluster[2].URL)
	listing, err := cluster[1].Ctl("list_queues", "--silent", "leader")
	rig.Must(t, err)
	rig.Contains(t, listing, cluster[0].Node)
	rideOut(s, route{}, cluster[0].Crash, func(handler.Health) bool { return strings.Contains(s.log.String(), "part=receive") }, func() {})
}
