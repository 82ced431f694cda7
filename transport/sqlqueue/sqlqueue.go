// Package sqlqueue is a transport with no broker: its queues and subscriptions are tables in the
// store's database.
//
//	queues := sqlqueue.New(store)
//
// Any number of processes can talk through one SQLite file or one PostgreSQL. A consumer leases the
// messages that it receives, and renews the leases while it lives. So a slow handler keeps its
// messages, and those of a dead process come back after 15 seconds.
//
// A send wakes the consumers of the same [Transport] at once. Others find the message by polling,
// within 200 ms. Topics match exactly, with no wildcards.
package sqlqueue

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// contentionPause is the wait before a transaction that lost a lock runs again.
const contentionPause = 5 * time.Millisecond

// A Transport carries messages through a store's database. It is safe for concurrent use, and holds
// nothing that needs closing.
type Transport struct {
	store      *store.Store
	renewEvery time.Duration

	mu        sync.Mutex // guards all below
	consumers map[*consumer]bool
	lastSent  store.Instant
}

var _ transport.Transport = (*Transport)(nil)

// New returns the transport in a store, which has made its tables already.
func New(s *persistence.Store) *Transport {
	return &Transport{store: (*store.Store)(s), renewEvery: store.Lease / 3, consumers: map[*consumer]bool{}}
}

// Declare makes the queue, unless it exists, and subscribes it to the topics.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	if err := checkNames(queue, topics...); err != nil {
		return err
	}
	var rows []*subscription
	for _, topic := range slices.Sorted(slices.Values(topics)) { // in one order, or rivals deadlock
		rows = append(rows, &subscription{topicID(topic), queue, topic})
	}
	err := t.write(ctx, func(tx *sqldb.Tx) error {
		var b sqldb.Batch
		b.Add("INSERT INTO {queues} (id, name) VALUES (?, ?) ON CONFLICT DO NOTHING", queueID(queue), queue)
		subscriptions.Insert(tx.Dialect, &b, rows, "ON CONFLICT DO NOTHING")
		return tx.ExecAll(b)
	})
	return describe(err, "declare", queue)
}

// Unsubscribe ends a subscription. What is queued already stays.
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	if err := checkNames(queue, topic); err != nil {
		return err
	}
	err := t.exec(ctx, "DELETE FROM {subscriptions} WHERE topic_id = ? AND queue = ?", topicID(topic), queue)
	return describe(err, "unsubscribe", queue)
}

func checkNames(queue string, topics ...string) error {
	if err := sendable.CheckNames(queue, topics...); err != nil {
		return err
	}
	return checkText(append([]string{queue}, topics...)...)
}

// checkText refuses on both databases the names that PostgreSQL cannot store.
func checkText(names ...string) error {
	for _, name := range names {
		if !utf8.ValidString(name) || strings.Contains(name, "\x00") {
			return sendable.Refuse("the name %q must be valid UTF-8 with no NUL", name)
		}
	}
	return nil
}

// write commits use, and runs it again if it lost a lock, since that is no outage.
func (t *Transport) write(ctx context.Context, use func(*sqldb.Tx) error) error {
	for {
		err := t.store.DB().Write(ctx, use)
		if !sqldb.IsContention(err) {
			return err
		}
		select {
		case <-time.After(contentionPause):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// exec commits one statement.
func (t *Transport) exec(ctx context.Context, text string, args ...any) error {
	return t.write(ctx, func(tx *sqldb.Tx) error {
		_, err := tx.Exec(text, args...)
		return err
	})
}

// announce tells this transport's consumers of the queues that there are messages.
func (t *Transport) announce(queues map[string]bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.consumers {
		if queues[c.queue] {
			c.expectMessages()
		}
	}
}

func describe(err error, operation, queue string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s queue %q: %w", operation, queue, err)
}
