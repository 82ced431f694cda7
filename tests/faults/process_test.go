package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/transport"
)

func TestKilledEndpointsLoseAndDoubleNothingWithOrWithoutABroker(t *testing.T) {
	onEachQueue(t, func(_ *testing.T, s *site) {
		const kills, each = 4, 60
		running := []*child{s.spawn("ledger"), s.spawn("ledger")}
		for i := range kills {
			before := s.receipts()
			s.send(deposits("a", each, 20)...)
			s.until("the work is under way", func() bool { return s.receipts() > before })
			running[i%2].kill()
			running[i%2] = s.spawn("ledger")
		}
		s.start(route{}, oneAttempt(), ledger{}.handlers()...)
		s.wantCleanLedger(kills * each)
	})
}

// slowLedger finishes each deposit only once the process has been told to stop.
func slowLedger(*handler.Config) []handler.Handler {
	return ledger{handling: func(_ context.Context, _ *handler.Scope, m deposit) error {
		stopping, cancel := untilTerminated()
		defer cancel()
		say("running", m.Ref)
		<-stopping.Done()
		time.Sleep(100 * time.Millisecond)
		return nil
	}}.handlers()
}

func TestSIGTERMLetsSlowHandlersFinishAndSendWithOrWithoutABroker(t *testing.T) {
	onEachQueue(t, func(t *testing.T, s *site) {
		s.send(deposits("a", 50, 50)...)
		c := s.spawn("slow ledger")
		c.await("running", 50)
		c.terminate()
		rig.Equal(t, "instances at the stop", s.count("sagabus_instances"), 50)
		rig.Equal(t, "unsent messages at the stop", s.count("sagabus_outbox"), 0)

		n := s.start(route{}, oneAttempt(), ledger{}.handlers()...)
		s.wantCleanLedger(50)
		rig.Equal(t, "messages that came again", n.Stats().Duplicates, 0)
	})
}

// A halfTransport sends half of a batch and then hangs.
type halfTransport struct{ transport.Transport }

func (h halfTransport) Send(ctx context.Context, batch []transport.Outgoing) []error {
	h.Transport.Send(ctx, batch[:len(batch)/2])
	say("halfway")
	select {}
}

func halfARelay(config *handler.Config) []handler.Handler {
	config.Transport = halfTransport{config.Transport}
	return nil
}

func TestWhatAKilledRelayHeldReachesTheBrokerUnderItsIDsAfterOneLease(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	out := s.declare()
	tx := s.db().Begin()
	for i := range 100 {
		rig.Must(t, s.outbox().In(tx).Send(t.Context(), out, receipt{}, handler.WithID(fmt.Sprint("m", i))))
	}
	rig.Must(t, tx.Commit().Error)
	relay := s.spawn("half a relay")
	relay.await("halfway", 1)
	relay.kill()

	s.endLeases()
	s.start(route{}, oneAttempt())
	arrivals := map[string]int{}
	for _, id := range s.receive(out, 150) {
		arrivals[id]++
	}
	for i := range 100 {
		rig.Equal(t, fmt.Sprint("arrivals of m", i), arrivals[fmt.Sprint("m", i)], 2-i/50)
	}
}

func alwaysFailing(config *handler.Config) []handler.Handler {
	config.Retry = handler.Retry{Attempts: 3, Immediate: -1, Delay: time.Second}
	return ledger{handling: func(context.Context, *handler.Scope, deposit) error {
		say("running")
		return errors.New("out of order")
	}}.handlers()
}

func TestFiveNodesOnABrokerShareOneLimitOfAttemptsThoughOneIsKilled(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	var nodes []*child
	for range 5 {
		nodes = append(nodes, s.spawn("always failing"))
	}
	s.send(deposit{Account: "a"})
	hasRun := func(c *child) bool { return len(c.said("running")) > 0 }
	s.until("the handler has run", func() bool { return slices.ContainsFunc(nodes, hasRun) })
	nodes[slices.IndexFunc(nodes, hasRun)].kill()
	nodes = append(nodes, s.spawn("always failing"))

	rig.Equal(t, "attempts", s.awaitDeadLetter().Attempts, 3)
	runs := 0
	for _, c := range nodes {
		c.kill()
		runs += len(c.said("running"))
	}
	if runs != 3 && runs != 4 {
		t.Errorf("the handler ran %d times, want 3, or 4 with an interrupted one", runs)
	}
}

func TestAStopThatCancelsAnImmediateRetryKeepsTheCountOfEarlierAttempts(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.SQLitePath(t))
	var runs atomic.Int64
	gate := rig.NewGate()
	failing := ledger{handling: func(ctx context.Context, _ *handler.Scope, _ deposit) error {
		if runs.Add(1) == 3 {
			return gate.Pass(ctx)
		}
		return errors.New("out of order")
	}}
	config := handler.Config{Retry: handler.Retry{Attempts: 3}, StopTimeout: time.Millisecond}
	first := s.start(route{}, config, failing.handlers()...)
	s.send(deposit{Account: "a"})
	gate.Await(t, 1)
	rig.Must(t, first.stop())
	s.start(route{}, config, failing.handlers()...)
	rig.Equal(t, "attempts", s.awaitDeadLetter().Attempts, 3)
	rig.Equal(t, "runs, with the cancelled one", runs.Load(), 4)
}

// transfers is a workflow that makes a call and then leaves a receipt.
func transfers(queue string, call func(context.Context) error) []handler.Handler {
	return []handler.Handler{
		durable.Define("transfer",
			durable.StartedBy(correlation.By(accountID(), func(m deposit) string { return m.Account }), func(*account, deposit) {}),
			durable.Version(1,
				durable.Call("call", func(ctx context.Context, _ *workflow.Run[account], _ string) error { return call(ctx) }),
				durable.Send("tell", queue, func(r *workflow.Run[account]) receipt { return receipt{r.State.ID} }),
			),
		),
		receiptHandler(),
	}
}

func stuckWorkflows(config *handler.Config) []handler.Handler {
	return transfers(config.Queue, func(ctx context.Context) error {
		say("calling")
		<-ctx.Done()
		return ctx.Err()
	})
}

func TestAKilledWorkersWorkflowsFinishThoughTheDatabaseCrashesDuringTheTakeover(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	s := newSite(t, server.URL)
	s.send(deposits("a", 250, 250)...)
	worker := s.spawn("stuck workflows")
	worker.await("calling", 250)
	worker.kill()

	s.endLeases()
	gate := rig.NewGate()
	n := s.start(route{}, oneAttempt(), transfers(s.queue, gate.Pass)...)
	gate.Await(t, 100)
	server.Crash()
	gate.Open()
	s.until("health names the store", func() bool { return n.Health().Store != nil })
	rig.Must(t, server.Start())

	s.wantEffects("receipt", 250)
	rig.Equal(t, "unfinished workflows", s.count("sagabus_instances"), 0)
	s.wantNothingParked()
	s.awaitHealthy(n)
}
