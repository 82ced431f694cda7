package rebus_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

// mute is a transport whose sends all fail, as in an outage.
type mute struct{ transport.Transport }

func (mute) Send(_ context.Context, messages []transport.Outgoing) []error {
	return slices.Repeat([]error{errBroken}, len(messages))
}

func TestWhatACommittedHandlerSentOutlivesAnOutageAndItsProcess(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		definition := saga.Define("cases", starts(func(s instance, _ Opened) {
			if s.IsNew() {
				s.Publish(Done{})
			}
			s.MarkAsComplete()
		}))
		cutOff := c.start(handler.Config{Transport: mute{c.broker}}, definition)
		c.send(Opened{Case: "a"})
		must(t, c.broker.WaitIdle(c.ctx))
		cutOff.stop()
		equal(t, len(c.bodies(Done{})), 0)
		c.start(handler.Config{}, definition)
		c.settle()
		equal(t, len(c.bodies(Done{})), 1)
	})
}

func TestOnlyAMessageWithAnExpiryExpiresInItsQueue(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		c.send(Ask{"expired"}, handler.WithExpiry(time.Minute))
		c.send(Ask{"in time"}, handler.WithExpiry(48*time.Hour))
		c.send(Ask{"no expiry"})
		c.clock.Advance(47 * time.Hour)
		c.start(handler.Config{}, handler.Handle(func(ctx context.Context, _ *handler.Scope, m Ask) error { return write(ctx, m.Text) }))
		c.settle()
		equal(t, lines(t, c.store.DB()), []string{"in time", "no expiry"})
	})
}

func TestStoppingLetsARunningHandlerFinishAndSend(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		ctx, stop := context.WithCancel(c.ctx)
		defer stop()
		bus, err := handler.NewBus(handler.Config{Queue: queue, Transport: c.broker, Store: c.store},
			handler.Handle(func(ctx context.Context, s *handler.Scope, _ Ask) error {
				stop()
				s.Publish(Done{})
				return write(ctx, "finished")
			}))
		must(t, err)
		c.send(Ask{})
		must(t, bus.Run(ctx))
		equal(t, lines(t, c.store.DB()), []string{"finished"})
		equal(t, len(c.bodies(Done{})), 1)
	})
}

func TestAHandlerThatAStopCancelsSpendsNoAttempt(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		config := handler.Config{StopTimeout: time.Millisecond, Retry: handler.Retry{Attempts: 1}}
		running := make(chan struct{})
		announce := sync.OnceFunc(func() { close(running) })
		first := c.start(config, handler.Handle(func(ctx context.Context, _ *handler.Scope, _ Ask) error {
			announce()
			<-ctx.Done()
			return ctx.Err()
		}))
		c.send(Ask{})
		c.await(running)
		first.stop()
		attempt := 0
		c.start(config, plain(func(s *handler.Scope, _ Ask) { attempt = s.Envelope().Attempt }))
		c.settle()
		equal(t, attempt, 1)
	})
}
