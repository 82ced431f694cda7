package sqlqueue

import (
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// batchBytes is how much one statement writes or one claim reads, give or take a message.
const batchBytes = transport.MaxBodySize

func queueID(name string) sqldb.ID { return sqldb.Hash("queue", name) }
func topicID(name string) sqldb.ID { return sqldb.Hash("topic", name) }

type subscription struct {
	topicID      sqldb.ID
	queue, topic string
}

var subscriptions = sqldb.Table[subscription]{
	Name:    "{subscriptions}",
	Columns: "topic_id, queue, topic",
	Fields:  func(s *subscription) []any { return []any{&s.topicID, &s.queue, &s.topic} },
}

// A row is one message in one queue. Its column consumer, once set, names who claimed it last.
type row struct {
	id    sqldb.ID
	queue string
	// sent and then id give the order. The store's clock keeps it among hosts whose own differ.
	sent store.Instant
	// due is 0 until the first claim, then the end of the lease, or Immediately if it was given back.
	due     store.Instant
	expires store.Instant // 0 for never
	size    int64
	transport.Message
}

var (
	queued = sqldb.Table[row]{
		Name:    "{queued}",
		Columns: summaries.Columns + ", queue, headers, body",
		Fields: func(r *row) []any {
			return append(summaries.Fields(r), &r.queue, (*store.Headers)(&r.Headers), &r.Body)
		},
	}
	// summaries is the same table without the messages, to choose which to claim.
	summaries = sqldb.Table[row]{
		Name:    "{queued}",
		Columns: "id, sent, due, expires, size",
		Fields: func(r *row) []any {
			return []any{&r.id, (*int64)(&r.sent), (*int64)(&r.due), (*int64)(&r.expires), &r.size}
		},
	}
)
