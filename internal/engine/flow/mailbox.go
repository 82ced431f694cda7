package flow

import (
	"context"
	"sync"
)

// A Mailbox is a queue whose reader takes whatever is waiting. That is how groups form: they grow
// with the load, and a lone item goes at once. It is safe for concurrent use.
type Mailbox[T any] struct {
	// Ready is raised when there may be something to take.
	Ready Signal

	mu    sync.Mutex // guards items
	items []T
}

// NewMailbox returns an empty mailbox.
func NewMailbox[T any]() *Mailbox[T] { return &Mailbox[T]{Ready: NewSignal()} }

// Put adds items, and never blocks.
func (m *Mailbox[T]) Put(items ...T) {
	m.mu.Lock()
	m.items = append(m.items, items...)
	m.mu.Unlock()
	m.Ready.Raise()
}

// Take returns everything that is waiting.
func (m *Mailbox[T]) Take() []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	items := m.items
	m.items = nil
	return items
}

// TakeUpTo returns the oldest items, until their sizes reach budget. If any are left, it raises Ready.
func (m *Mailbox[T]) TakeUpTo(budget int, size func(T) int) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := 0
	for ; n < len(m.items) && budget > 0; n++ {
		budget -= size(m.items[n])
	}
	items := m.items[:n:n]
	m.items = m.items[n:]
	if len(m.items) == 0 {
		m.items = nil
	} else {
		m.Ready.Raise()
	}
	return items
}

// Await reports false if ctx ends before there may be something to take.
func (m *Mailbox[T]) Await(ctx context.Context) bool {
	select {
	case <-m.Ready:
		return true
	case <-ctx.Done():
		return false
	}
}
