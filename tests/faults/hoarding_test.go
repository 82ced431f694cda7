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
	"github.com/sagabus/sagabus/transport"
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

func TestASlowProcessGivesBackWhatItHasHoarded(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *site) {
		const messages = 300
		s.send(deposits("a", messages, 1)...)
		slow := s.start(route{}, handler.Config{Transport: s.wire, Concurrency: 2}, taking[deposit](5*time.Second, new(atomic.Int64)))
		time.Sleep(time.Second)
		quick := s.start(route{}, handler.Config{Transport: s.wire}, taking[deposit](0, new(atomic.Int64)))
		time.Sleep(20 * time.Second)
		rig.Equal(t, "handled by the quick one while the slow one has them all", quick.Stats().Handled, 0)

		time.Sleep(time.Minute) // the slow one alone would need twelve
		rig.Equal(t, "handled", slow.Stats().Handled+quick.Stats().Handled, messages)
		rig.Equal(t, "duplicates", slow.Stats().Duplicates+quick.Stats().Duplicates, 0)
		rig.Equal(t, "the log", s.log.String(), "")
	})
}

func TestAProcessThatGaveBackWorkStillFillsItsSlotsWithSlowHandlers(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *site) {
		var running atomic.Int64
		s.send(deposits("a", 500, 1)...)
		n := s.start(route{}, handler.Config{Transport: s.wire, Concurrency: 32}, taking[deposit](19*time.Second, &running))
		time.Sleep(90 * time.Second)
		rig.Equal(t, "handlers running", running.Load(), 32)
		rig.Must(t, n.Health().Err())
	})
}

// A watchedTransport knows the window of its latest consumer.
type watchedTransport struct {
	transport.Transport
	window atomic.Int64
}

func (w *watchedTransport) Consume(ctx context.Context, queue string, window int) (transport.Consumer, error) {
	w.window.Store(int64(window))
	return w.Transport.Consume(ctx, queue, window)
}

func TestANarrowedWindowWidensOnceTheWorkIsQuick(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *site) {
		for range 30 {
			s.send(receipt{})
		}
		watched := &watchedTransport{Transport: s.wire}
		s.start(route{}, handler.Config{Transport: watched, Concurrency: 2, Prefetch: 100},
			taking[receipt](7*time.Second, new(atomic.Int64)), taking[deposit](100*time.Millisecond, new(atomic.Int64)))
		s.until("the window narrows", func() bool { return watched.window.Load() == 8 })
		s.send(deposits("a", 500, 1)...)
		s.until("the window is whole again", func() bool { return watched.window.Load() == 100 })
	})
}
