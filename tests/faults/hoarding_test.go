package faults

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

// inVirtualTime runs a test in which sleeping is free, with queues in memory.
func inVirtualTime(t *testing.T, test func(t *testing.T, s *site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, testenv.SQLitePath(t))
		s.wire = memqueue.New()
		rig.Must(t, s.wire.Declare(t.Context(), s.queue, nil))
		test(t, s)
	})
}

func taking[M handler.Message](d time.Duration, running *atomic.Int64) handler.Handler {
	return handler.Handle(func(context.Context, *handler.Scope, M) error {
		running.Add(1)
		defer running.Add(-1)
		time.Sleep(d)
		return nil
	})
}

func TestASlowProcessLeavesToOthersWhatItCannotStart(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *site) {
		const messages = 300
		s.send(deposits("a", messages, 1)...)
		slow := s.start(route{}, handler.Config{Transport: s.wire, Concurrency: 2}, taking[deposit](5*time.Second, new(atomic.Int64)))
		time.Sleep(time.Second)
		quick := s.start(route{}, handler.Config{Transport: s.wire}, taking[deposit](0, new(atomic.Int64)))
		time.Sleep(10 * time.Second) // the slow one alone would need twelve minutes
		rig.Equal(t, "handled", slow.Stats().Handled+quick.Stats().Handled, messages)
		rig.Equal(t, "duplicates", slow.Stats().Duplicates+quick.Stats().Duplicates, 0)
		rig.Equal(t, "the log", s.log.String(), "")
	})
}

func TestAProcessThatHasStoredItsBacklogStillFillsItsSlotsWithSlowHandlers(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *site) {
		var running atomic.Int64
		s.send(deposits("a", 500, 1)...)
		n := s.start(route{}, handler.Config{Transport: s.wire, Concurrency: 32}, taking[deposit](19*time.Second, &running))
		time.Sleep(90 * time.Second)
		rig.Equal(t, "handlers running", running.Load(), 32)
		rig.Must(t, n.Health().Err())
	})
}

func TestAShutWindowOpensOnceTheWorkIsQuickWithNoNewConsumer(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *site) {
		const window, slow, quick = 10, 40, 500
		for range slow {
			s.send(receipt{})
		}
		s.send(deposits("a", quick, 1)...)
		queues, counting := s.wire.(*memqueue.Transport), &countingTransport{Transport: s.wire}
		n := s.start(route{}, handler.Config{Transport: counting, Concurrency: 2, Prefetch: window},
			taking[receipt](7*time.Second, new(atomic.Int64)), taking[deposit](0, new(atomic.Int64)))
		time.Sleep(30 * time.Second)
		if left := queues.Pending(); left < quick {
			t.Errorf("the queue has %d messages left, though the slow ones are not done", left)
		}
		time.Sleep(2 * time.Minute) // the slow ones need 140 seconds
		rig.Equal(t, "handled", n.Stats().Handled, slow+quick)
		rig.Equal(t, "consumers", counting.consumers.Load(), 1)
	})
}

// A broker closes the channel of a consumer that keeps a delivery for too long.
func TestAStoredMessageIsAcknowledgedWithinMinutesHoweverLongTheBacklog(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *site) {
		const window, messages = 10, 100
		s.send(deposits("a", messages, 1)...)
		queues := s.wire.(*memqueue.Transport)
		s.start(route{}, handler.Config{Transport: s.wire, Concurrency: 1, Prefetch: window, Deadline: time.Hour, StopTimeout: time.Second},
			handler.Handle(func(ctx context.Context, _ *handler.Scope, _ deposit) error { return rig.NewGate().Pass(ctx) }))
		time.Sleep(time.Minute)
		before := queues.Pending()
		time.Sleep(5 * time.Minute)
		rig.Equal(t, "acknowledged in five minutes", before-queues.Pending(), window-1) // all but the running one
	})
}
