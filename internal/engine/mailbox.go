package engine

import (
	"context"
	"sync"
	"time"
)

// A signal wakes one waiter. Signals that nobody has taken yet merge into one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait reports whether the signal came before ctx ended or the time ran out. A nil signal never comes.
func (s signal) wait(ctx context.Context, limit time.Duration) bool {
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

func pause(ctx context.Context, d time.Duration) { signal(nil).wait(ctx, d) }

// A mailbox is a queue whose reader takes whatever is waiting. That is how groups form: they grow
// with the load, and a lone item goes at once.
type mailbox[T any] struct {
	ready signal
	mu    sync.Mutex
	items []T
}

func newMailbox[T any]() *mailbox[T] { return &mailbox[T]{ready: newSignal()} }

func (m *mailbox[T]) put(items ...T) {
	m.mu.Lock()
	m.items = append(m.items, items...)
	m.mu.Unlock()
	m.ready.raise()
}

// take returns everything that is waiting.
func (m *mailbox[T]) take() []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	items := m.items
	m.items = nil
	return items
}

// takeUpTo returns the oldest items, until their sizes reach budget.
func (m *mailbox[T]) takeUpTo(budget int, size func(T) int) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := 0
	for ; n < len(m.items) && budget > 0; n++ {
		budget -= size(m.items[n])
	}
	items := m.items[:n:n]
	if m.items = m.items[n:]; len(m.items) == 0 {
		m.items = nil
	} else {
		m.ready.raise()
	}
	return items
}

// await reports false if ctx ends before there may be something to take.
func (m *mailbox[T]) await(ctx context.Context) bool {
	select {
	case <-m.ready:
		return true
	case <-ctx.Done():
		return false
	}
}

// A tally counts jobs in memory and their bytes, and lets goroutines wait for the count to fall.
type tally struct {
	mu          sync.Mutex
	jobs, bytes int
	falls       int
	fallen      chan struct{} // closed on the next fall; nil while nobody waits
}

func (t *tally) add(jobs, bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.jobs, t.bytes = t.jobs+jobs, t.bytes+bytes
	if jobs >= 0 {
		return
	}
	if t.falls++; t.fallen != nil {
		close(t.fallen)
		t.fallen = nil
	}
}

// finished rises whenever a job leaves.
func (t *tally) finished() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.falls
}

func (t *tally) isEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.jobs == 0
}

// below waits until there are fewer than so many jobs and bytes, or ctx ends.
func (t *tally) below(ctx context.Context, jobs, bytes int) error {
	for {
		t.mu.Lock()
		if t.jobs < jobs && t.bytes < bytes {
			t.mu.Unlock()
			return nil
		}
		if t.fallen == nil {
			t.fallen = make(chan struct{})
		}
		fallen := t.fallen
		t.mu.Unlock()
		select {
		case <-fallen:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (t *tally) empty(ctx context.Context) error { return t.below(ctx, 1, maxBytes) }
