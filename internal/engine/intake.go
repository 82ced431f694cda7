package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/transport"
)

const (
	// hoardLimit is how long a lane may wait for a slot before the process is deemed to have taken
	// more than it can handle. It then consumes anew, with a window that it can finish in paceTime.
	hoardLimit = 30 * time.Second
	paceTime   = 10 * time.Second
	minWindow  = 8

	// A session is a recovery only once it has lasted provenAfter, or one that fails at once would
	// start the backoff anew.
	provenAfter    = 500 * time.Millisecond
	connectTimeout = 30 * time.Second
	ackTimeout     = 10 * time.Second
)

var errResize = errors.New("the window is to be resized")

// A session is one consumer and the jobs that came from it. Once its life has ended, jobs that have
// not started are left for the transport to deliver again.
type session struct {
	life   context.Context
	end    context.CancelCauseFunc
	window int
	open   tally // jobs that are neither acknowledged nor forgotten
	acks   *mailbox[uint64]

	acknowledged atomic.Int64 // since the pace was last taken
	running      atomic.Int64 // lanes
	// pace is the jobs done in the last paceTime, and two for each running lane: handlers that take
	// longer than that must still fill their slots.
	pace atomic.Int64
}

func (s *session) acknowledge(tag uint64) {
	s.acks.put(tag)
	s.acknowledged.Add(1)
	s.open.add(-1, 0)
}

func (s *session) fittingWindow(most int) int { return min(max(int(s.pace.Load()), minWindow), most) }

func (s *session) narrow() {
	if s.fittingWindow(s.window) <= s.window/2 {
		s.end(errResize)
	}
}

// intake consumes until ctx ends, through any outage. It fails only if the transport refuses the
// endpoint from the start, which is a mistake in its set-up.
func (e *Engine) intake(ctx context.Context) error {
	window := e.Window
	for connected := false; ctx.Err() == nil; {
		consumer, err := e.connect(ctx, window)
		if err == nil {
			connected = true
			e.readyOnce()
			window, err = e.consume(ctx, consumer, window)
		}
		if !connected && errors.Is(err, transport.ErrRefused) {
			return err
		}
		if !errors.Is(err, errResize) {
			pause(ctx, e.monitor.failed(ctx, partReceive, err))
		}
	}
	return nil
}

func (e *Engine) connect(ctx context.Context, window int) (transport.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := e.Transport.Declare(ctx, e.Endpoint, e.Topics); err != nil {
		return nil, fmt.Errorf("declare queue %s: %w", e.Endpoint, err)
	}
	consumer, err := e.Transport.Consume(ctx, e.Endpoint, window)
	if err != nil {
		return nil, fmt.Errorf("consume queue %s: %w", e.Endpoint, err)
	}
	return consumer, nil
}

// consume runs one session, and returns the window for the next and why this one ended.
func (e *Engine) consume(ctx context.Context, consumer transport.Consumer, window int) (int, error) {
	s := &session{window: window, acks: newMailbox[uint64]()}
	s.life, s.end = context.WithCancelCause(ctx)
	acking, stopAcking := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	helpers.Go(func() { s.sendAcks(acking, consumer) })
	helpers.Go(func() { s.takePace(e.Window) })
	helpers.Go(func() {
		if pause(s.life, provenAfter); s.life.Err() == nil {
			e.monitor.recovered(partReceive)
		}
	})

	s.end(e.receive(s, consumer))
	cause := context.Cause(s.life)
	e.arrived.ready.raise()
	switch {
	case ctx.Err() != nil:
		<-e.drained
	case errors.Is(cause, errResize):
		// The consumer still works, so what is running can still be acknowledged.
		if s.open.empty(ctx) != nil {
			<-e.drained
		}
		window = s.fittingWindow(e.Window)
	}
	stopAcking()
	helpers.Wait()
	_ = consumer.Close() // whatever it failed to acknowledge comes again, as a duplicate
	return window, cause
}

func (e *Engine) receive(s *session, consumer transport.Consumer) error {
	var deliveries []transport.Delivery
	for {
		err := e.inMemory.below(s.life, 10*e.Window, maxBytes)
		if err != nil {
			return err
		}
		if len(deliveries) == 0 {
			if deliveries, err = consumer.Receive(s.life); err != nil {
				return fmt.Errorf("receive from queue %s: %w", e.Endpoint, err)
			}
		}
		// Some at a time, as small deliveries can unpack to large messages.
		jobs, bytes := make([]*job, 0, len(deliveries)), 0
		for ; len(deliveries) > 0 && bytes < groupBytes; deliveries = deliveries[1:] {
			j := e.deliveredJob(s, deliveries[0])
			jobs, bytes, deliveries[0] = append(jobs, j), bytes+j.size, transport.Delivery{}
		}
		if err := e.screen(s.life, jobs); err != nil {
			return err
		}
		s.open.add(len(jobs), 0)
		e.inMemory.add(len(jobs), bytes)
		e.arrived.put(jobs...)
	}
}

// sendAcks returns after ctx has ended and the last acknowledgements have gone.
func (s *session) sendAcks(ctx context.Context, consumer transport.Consumer) {
	for more := true; more; {
		more = s.acks.await(ctx)
		if tags := s.acks.take(); len(tags) > 0 {
			ackCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ackTimeout)
			err := consumer.Ack(ackCtx, tags)
			cancel()
			if err != nil {
				s.end(fmt.Errorf("acknowledge: %w", err))
				return
			}
		}
	}
}

// takePace measures the session, and ends it once a narrowed window has become much too small.
func (s *session) takePace(most int) {
	for pause(s.life, paceTime); s.life.Err() == nil; pause(s.life, paceTime) {
		s.pace.Store(s.acknowledged.Swap(0) + 2*s.running.Load())
		if s.window < most && int(s.pace.Load()) >= 2*s.window {
			s.end(errResize)
		}
	}
}
