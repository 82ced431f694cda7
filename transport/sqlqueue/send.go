package sqlqueue

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// Check reports why the message could never be sent: it is past a limit of package transport, or its
// destination is not valid UTF-8.
func (t *Transport) Check(m transport.Outgoing) error {
	if err := sendable.Check(m); err != nil {
		return err
	}
	return checkText(m.Queue, m.Topic)
}

// Send stores the messages in one transaction, with a copy for each subscriber of a topic.
func (t *Transport) Send(ctx context.Context, messages []transport.Outgoing) []error {
	results := make([]error, len(messages))
	destinations := make([]sqldb.ID, len(messages))
	distinct := map[sqldb.ID]bool{}
	for i, m := range messages {
		if results[i] = t.Check(m); results[i] == nil {
			destinations[i] = destinationID(m)
			distinct[destinations[i]] = true
		}
	}
	if len(distinct) == 0 {
		return results
	}

	var routes map[sqldb.ID][]string
	reached := map[string]bool{}
	err := t.write(ctx, func(tx *sqldb.Tx) (err error) {
		if routes, err = readRoutes(tx, slices.Collect(maps.Keys(distinct))); err != nil {
			return err
		}
		now, err := t.store.ReadClock(tx)
		if err != nil {
			return err
		}
		var rows []*row
		sent := t.stamp(now)
		for i, m := range messages {
			for _, queue := range routes[destinations[i]] {
				rows = append(rows, newRow(queue, m.Message, sent))
				reached[queue] = true
			}
		}
		if err := insert(tx, rows); err != nil {
			return err
		}
		return sweep(tx, rows, now)
	})
	t.announce(reached)

	for i, m := range messages {
		switch {
		case results[i] != nil:
		case err != nil:
			results[i] = fmt.Errorf("queue the message: %w", err)
		case m.Queue != "" && routes[destinations[i]] == nil:
			results[i] = sendable.MissingQueue(m.Queue)
		}
	}
	return results
}

func destinationID(m transport.Outgoing) sqldb.ID {
	if m.Queue != "" {
		return queueID(m.Queue)
	}
	return topicID(m.Topic)
}

// readRoutes returns the queues that each destination leads to.
func readRoutes(tx *sqldb.Tx, destinations []sqldb.ID) (map[sqldb.ID][]string, error) {
	var (
		id    sqldb.ID
		queue string
	)
	routes := map[sqldb.ID][]string{}
	err := tx.Each([]any{&id, &queue}, func() { routes[id] = append(routes[id], queue) },
		"SELECT id, name FROM {queues} WHERE id {in} UNION ALL SELECT topic_id, queue FROM {subscriptions} WHERE topic_id {in}",
		destinations, destinations)
	return routes, err
}

// stamp keeps this transport's sends in order even if the clock is set back.
func (t *Transport) stamp(now store.Instant) store.Instant {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastSent = max(t.lastSent, now)
	return t.lastSent
}

func newRow(queue string, m transport.Message, sent store.Instant) *row {
	r := &row{id: sqldb.NewID(), queue: queue, sent: sent, size: int64(m.Size()), Message: m}
	if limit, ok, _ := sendable.Expiry(m); ok { // Check has seen any error
		r.expires = sent.Add(limit)
	}
	return r
}

func insert(tx *sqldb.Tx, rows []*row) error {
	for len(rows) > 0 {
		count := 0
		for size := int64(0); count < len(rows) && size < batchBytes; count++ {
			size += rows[count].size
		}
		var b sqldb.Batch
		queued.Insert(tx.Dialect, &b, rows[:count], "")
		if err := tx.ExecAll(b); err != nil {
			return err
		}
		rows = rows[count:]
	}
	return nil
}

// sweep deletes two expired rows for each added one that will expire. So they cannot pile up in a
// queue that nobody consumes, and other sends pay nothing.
func sweep(tx *sqldb.Tx, added []*row, now store.Instant) error {
	limit := 0
	for _, r := range added {
		if r.expires != 0 {
			limit += 2
		}
	}
	if limit == 0 {
		return nil
	}
	_, err := tx.Exec(`WITH expired AS MATERIALIZED (
			SELECT id FROM {queued} WHERE expires > 0 AND expires < ? ORDER BY expires LIMIT ? {skip locked})
		DELETE FROM {queued} WHERE id IN (SELECT id FROM expired)`, int64(now), limit)
	return err
}
