// Package memqueue is a transport in memory, for the test fixture and the simulation.
//
// It keeps the rules of transporttest, starts no goroutine and uses no timer.
package memqueue

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/transport"
)

// A Transport holds queues in memory. Set its fields before its first use. They are called under
// its lock, so they must not call it back.
type Transport struct {
	// Now is the clock that expiry is judged by. The default is [time.Now].
	Now func() time.Time
	// OnSend, if set, gets a copy of each accepted message, in order and before any consumer does.
	// It also sees a publish that has no subscriber.
	OnSend func(transport.Outgoing)
	// DeliveryLimit, unless 0, is how often a message may go back to its queue unacknowledged. The next
	// time it is dropped, as by a quorum queue of RabbitMQ.
	DeliveryLimit int

	mu      sync.Mutex // guards all below, and every queue and consumer
	queues  map[string]*queue
	lastTag uint64
	dropped int
	changed chan struct{} // closed and replaced after each change
}

type queue struct {
	topics    map[string]bool
	ready     []entry // oldest first
	consumers map[*consumer]bool
}

// An entry's Tag rises with the order of sending. Its Message is shared and never changed.
type entry struct {
	transport.Delivery
	expires time.Time // zero for never
	returns int
}

// New returns a transport with no queues.
func New() *Transport {
	return &Transport{Now: time.Now, queues: map[string]*queue{}, changed: make(chan struct{})}
}

// Declare implements [transport.Transport].
func (t *Transport) Declare(ctx context.Context, name string, topics []string) error {
	if err := sendable.CheckNames(name, topics...); err != nil {
		return err
	}
	return t.change(ctx, func() error {
		if t.queues[name] == nil {
			t.queues[name] = &queue{topics: map[string]bool{}, consumers: map[*consumer]bool{}}
		}
		for _, topic := range topics {
			t.queues[name].topics[topic] = true
		}
		return nil
	})
}

// Unsubscribe implements [transport.Transport].
func (t *Transport) Unsubscribe(ctx context.Context, name, topic string) error {
	return t.change(ctx, func() error {
		if q := t.queues[name]; q != nil {
			delete(q.topics, topic)
		}
		return nil
	})
}

// Check implements [transport.Transport].
func (t *Transport) Check(m transport.Outgoing) error { return sendable.Check(m) }

// Send implements [transport.Transport].
func (t *Transport) Send(ctx context.Context, messages []transport.Outgoing) []error {
	results := make([]error, len(messages))
	for i, m := range messages {
		results[i] = t.change(ctx, func() error { return t.enqueue(m) })
	}
	return results
}

func (t *Transport) enqueue(m transport.Outgoing) error {
	if err := t.Check(m); err != nil {
		return err
	}
	if m.Queue != "" && t.queues[m.Queue] == nil {
		return sendable.MissingQueue(m.Queue)
	}
	t.lastTag++
	e := entry{Delivery: transport.Delivery{Message: clone(m.Message), Tag: t.lastTag}}
	if limit, ok, _ := sendable.Expiry(m.Message); ok {
		e.expires = t.Now().Add(limit)
	}
	for name, q := range t.queues {
		if name == m.Queue || q.topics[m.Topic] {
			q.ready = append(q.ready, e)
		}
	}
	if t.OnSend != nil {
		m.Message = clone(m.Message)
		t.OnSend(m)
	}
	return nil
}

// Pending counts the queued and the unacknowledged messages of the queues that have a consumer.
func (t *Transport) Pending() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pending()
}

// Dropped counts the messages that have exceeded the DeliveryLimit.
func (t *Transport) Dropped() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.dropped
}

// WaitIdle returns once [Transport.Pending] is 0, or with the context's error.
func (t *Transport) WaitIdle(ctx context.Context) error {
	return t.await(ctx, func() bool { return t.pending() == 0 })
}

func (t *Transport) pending() (count int) {
	for _, q := range t.queues {
		if len(q.consumers) > 0 {
			count += len(q.ready)
		}
		for c := range q.consumers {
			count += len(c.unacked)
		}
	}
	return count
}

// change runs apply under the lock, unless the context has ended, and wakes all who wait.
func (t *Transport) change(ctx context.Context, apply func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.announce()
	return apply()
}

func (t *Transport) announce() {
	close(t.changed)
	t.changed = make(chan struct{})
}

// await runs done under the lock, now and after each change, until it reports true.
func (t *Transport) await(ctx context.Context, done func() bool) error {
	for ctx.Err() == nil {
		t.mu.Lock()
		finished, changed := done(), t.changed
		t.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func clone(m transport.Message) transport.Message {
	return transport.Message{Headers: maps.Clone(m.Headers), Body: bytes.Clone(m.Body)}
}
