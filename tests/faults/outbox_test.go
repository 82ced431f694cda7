package faults

import (
	"context"
	"testing"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/internal/testkit/testenv/servers"
	"github.com/sagabus/sagabus/transport"
)

// outbox returns a sender to the endpoint's outbox, in a process that relays nothing.
func (s *site) outbox() *handler.Client {
	s.t.Helper()
	client, err := handler.NewClient(handler.ClientConfig{Transport: s.wire, Store: s.store, Name: s.queue})
	rig.Must(s.t, err)
	return client
}

// declare makes a queue that no bus consumes.
func (s *site) declare() string {
	s.t.Helper()
	queue := testenv.Name(s.t)
	rig.Must(s.t, s.wire.Declare(s.t.Context(), queue, nil))
	return queue
}

// receive waits for n messages on a queue, and returns their ids.
func (s *site) receive(queue string, n int) (ids []string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	consumer, err := s.wire.Consume(ctx, queue, n)
	rig.Must(s.t, err)
	defer consumer.Close()
	for len(ids) < n {
		deliveries, err := consumer.Receive(ctx)
		rig.Must(s.t, err)
		for _, d := range deliveries {
			ids = append(ids, d.ID())
		}
	}
	return ids
}

// A gatedTransport stops each send at a gate.
type gatedTransport struct {
	transport.Transport
	gate *rig.Gate
}

func (g gatedTransport) Send(ctx context.Context, batch []transport.Outgoing) []error {
	_ = g.gate.Pass(ctx) // if ctx has ended, the send fails with that
	return g.Transport.Send(ctx, batch)
}

func TestASendThatCommitsAfterALaterOneIsDeliveredAlsoAfterARestore(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	overtake := func(s *site, round string) {
		n := s.start(route{}, oneAttempt(), receiptHandler())
		slow, quick := s.db().Begin(), s.db().Begin()
		rig.Must(t, s.outbox().In(slow).Send(t.Context(), s.queue, receipt{"slow " + round}))
		rig.Must(t, s.outbox().In(quick).Send(t.Context(), s.queue, receipt{"quick " + round}))
		rig.Must(t, quick.Commit().Error)
		s.until("the later send has arrived", func() bool { return s.count("effects WHERE subject = ?", "quick "+round) == 1 })
		rig.Must(t, slow.Commit().Error)
		s.until("the earlier send has arrived", func() bool { return s.count("effects WHERE subject = ?", "slow "+round) == 1 })
		rig.Must(t, n.stop())
	}
	overtake(s, "before")
	rig.Must(t, s.outbox().Defer(t.Context(), 1, receipt{"in the dump"}, handler.To(s.queue)))

	// Another server, so that its transaction ids start anew.
	restored := &site{route: route{Database: testenv.StartPostgres(t, "fsync=off").URL}, t: t, queue: s.queue, clock: s.clock}
	rig.Must(t, servers.CopyDatabase(s.Database, restored.Database))
	restored.store, restored.wire = restored.connect(restored.route)
	overtake(restored, "after")
	restored.wantEffects("receipt", 5)
}
