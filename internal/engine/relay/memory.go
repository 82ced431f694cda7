package relay

import (
	"math"
	"sync/atomic"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/store"
)

const (
	// Commits lease their messages while less than roomBytes wait in memory, which takes up to maxBytes.
	roomBytes = 16 << 20
	maxBytes  = 2 * roomBytes
	// A message counts as messageOverhead more than its body.
	messageOverhead = 1 << 10

	everything = math.MaxInt
)

// A message is a row of the outbox that this process may send until its lease ends.
type message struct {
	*store.Outgoing
	leaseEnd store.Instant
}

func (m message) size() int { return len(m.Body) + messageOverhead }

// A lease is all that is remembered of a message that did not fit.
type lease struct {
	id  store.ID
	end store.Instant
}

// memory holds committed messages until they are sent. It is safe for concurrent use.
type memory struct {
	kept    *flow.Mailbox[message]
	bytes   atomic.Int64         // of kept
	surplus *flow.Mailbox[lease] // to be ended, so that polling finds the rows
}

func newMemory() *memory {
	return &memory{kept: flow.NewMailbox[message](), surplus: flow.NewMailbox[lease]()}
}

// put keeps the messages, and reports whether all of them fitted. If not, it keeps only a batch for
// each destination, so that a flood to one leaves room for the others and for later commits.
func (m *memory) put(messages []message) (fitted bool) {
	size, room := sizeOf(messages), maxBytes-int(m.bytes.Load())
	fitted = size <= room
	if !fitted {
		var surplus []lease
		messages, surplus = ration(messages, room)
		size = sizeOf(messages)
		// Only after the messages that are kept, or polling could overtake them.
		defer m.surplus.Put(surplus...)
	}
	if len(messages) > 0 {
		m.bytes.Add(int64(size))
		m.kept.Put(messages...)
	}
	return fitted
}

func ration(messages []message, room int) (kept []message, surplus []lease) {
	type destination struct{ queue, topic string }
	taken := map[destination]int{}
	for _, m := range messages {
		to := destination{m.Queue, m.Topic}
		if room <= 0 || taken[to] >= batchBytes {
			surplus = append(surplus, lease{m.ID, m.leaseEnd})
			continue
		}
		kept = append(kept, m)
		taken[to] += m.size()
		room -= m.size()
	}
	return kept, surplus
}

// take returns the oldest messages, until their sizes reach budget.
func (m *memory) take(budget int) []message {
	messages := m.kept.TakeUpTo(budget, message.size)
	m.bytes.Add(-int64(sizeOf(messages)))
	return messages
}

// takeSurplus returns up to limit rows that did not fit. It drops those whose lease has run out, as
// another process may hold them by now.
func (m *memory) takeSurplus(limit int, now store.Instant) (ids []store.ID) {
	for len(ids) == 0 {
		leases := m.surplus.TakeUpTo(limit, func(lease) int { return 1 })
		if len(leases) == 0 {
			break
		}
		for _, l := range leases {
			if l.end > now {
				ids = append(ids, l.id)
			}
		}
	}
	return ids
}

func sizeOf(messages []message) (size int) {
	for _, m := range messages {
		size += m.size()
	}
	return size
}
