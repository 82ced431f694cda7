// Package flow holds the small concurrency helpers that the parts of the engine share.
package flow

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Signal wakes one waiter. Signals that nobody has taken yet merge into one.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait reports whether the signal came before ctx ended or the time ran out. A nil signal never comes.
func (s Signal) Wait(ctx context.Context, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-s:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}

// Pause sleeps for d, or until ctx ends.
func Pause(ctx context.Context, d time.Duration) { Signal(nil).Wait(ctx, d) }

// Outlive returns a context with parent's values that ends grace after parent does.
func Outlive(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	go func() {
		select {
		case <-parent.Done():
			Pause(ctx, grace)
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// Backoff returns the wait after a try, counted from 1. It doubles from first up to limit, and takes
// off up to a quarter so that waits spread out.
func Backoff(first, limit time.Duration, try int) time.Duration {
	wait := first
	for ; try > 1 && wait < limit; try-- {
		wait *= 2
	}
	wait = min(wait, limit)
	return wait - rand.N(wait/4+1)
}
