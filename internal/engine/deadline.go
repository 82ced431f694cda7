package engine

import (
	"context"
	"sync"
	"time"
)

// A deadline is a context that ends after some time of a handler's own. Its clock stands still while the
// handler waits for the bus. It sets no timer until someone waits for it, which most handlers never do.
type deadline struct {
	context.Context

	mu       sync.Mutex // guards the rest
	ends     time.Time
	pausedAt time.Time // zero while the clock runs
	err      error
	// These are nil until someone waits.
	waited context.Context
	wake   context.CancelFunc
	timer  *time.Timer
}

func newDeadline(parent context.Context, d time.Duration) *deadline {
	return &deadline{Context: parent, ends: time.Now().Add(d)}
}

func (d *deadline) Deadline() (time.Time, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if outer, ok := d.Context.Deadline(); ok && outer.Before(d.ends) {
		return outer, true
	}
	return d.ends, true
}

func (d *deadline) Err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err == nil {
		d.end(d.Context.Err())
	}
	if d.pausedAt.IsZero() && !time.Now().Before(d.ends) {
		d.end(context.DeadlineExceeded)
	}
	return d.err
}

// end ends the context with err, unless that is nil or it has ended.
func (d *deadline) end(err error) {
	if err == nil || d.err != nil {
		return
	}
	d.err = err
	if d.waited != nil {
		d.timer.Stop()
		d.wake()
	}
}

func (d *deadline) Done() <-chan struct{} { return d.waiter().Done() }

// AfterFunc lets package context derive from a deadline without a goroutine.
func (d *deadline) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(d.waiter(), f) }

func (d *deadline) waiter() context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.waited == nil {
		d.waited, d.wake = context.WithCancel(d.Context)
		d.timer = time.AfterFunc(time.Until(d.ends), func() { _ = d.Err() })
		if d.err != nil {
			d.timer.Stop()
			d.wake()
		}
	}
	return d.waited
}

// pause stops the clock, and returns the function that starts it again.
func (d *deadline) pause() (resume func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pausedAt = time.Now()
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.ends, d.pausedAt = d.ends.Add(time.Since(d.pausedAt)), time.Time{}
		if d.timer != nil && d.err == nil {
			d.timer.Reset(time.Until(d.ends))
		}
	}
}

// cancel ends the context, as its handler has returned.
func (d *deadline) cancel() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.end(context.Canceled)
}
