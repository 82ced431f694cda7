package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/transport"
)

const (
	// One claim takes at most outboxClaimRows, and stops at outboxClaimBytes.
	outboxClaimRows  = 500
	outboxClaimBytes = 8 << 20
	// outboxWriteRows bounds the rows that one statement changes.
	outboxWriteRows = 2000
)

// Outgoing is a message in the outbox.
type Outgoing struct {
	transport.Outgoing
	ID       ID
	Endpoint string  // whose relay sends it
	Due      Instant // also the end of a lease
	Created  Instant
	// Scheduled is the first Due, which no lease or refusal moves.
	Scheduled Instant
	Refusals  int64
	Refusal   string // the transport's latest reason
}

// Outbox is their table.
var Outbox = sqldb.Table[Outgoing]{
	Name:    "{outbox}",
	Columns: "id, endpoint, due, created, scheduled, queue, topic, headers, body, refusals, refusal",
	Fields: func(r *Outgoing) []any {
		return []any{
			&r.ID, &r.Endpoint, (*int64)(&r.Due), (*int64)(&r.Created), (*int64)(&r.Scheduled), &r.Queue, &r.Topic,
			(*Headers)(&r.Headers), &r.Body, &r.Refusals, &r.Refusal,
		}
	},
}

// Enqueue puts messages in an endpoint's outbox, in the caller's transaction.
func (s *Store) Enqueue(tx *sqldb.Tx, endpoint string, messages ...*Outgoing) error {
	now := s.Now()
	for _, m := range messages {
		m.Endpoint, m.Created, m.Scheduled = endpoint, now, m.Due
	}
	var batch sqldb.Batch
	Outbox.Insert(tx.Dialect, &batch, messages, "")
	return tx.ExecAll(batch)
}

// An OutboxPart is a condition that picks one of the two kinds of rows in the outbox. They are claimed
// apart, so that no number of retries delays a first try.
type OutboxPart string

const (
	// FirstTries are the rows that the transport has never refused.
	FirstTries OutboxPart = "refusals = 0"
	// Retries are the others. Their due is never Immediately, so the index skips a backlog of first
	// tries. The sum keeps the planner off the index of all refused rows.
	Retries OutboxPart = "due > 1 AND refusals + 0 > 0"
)

// OutboxDue is the store's estimated time, and when each part of an outbox is next due. Zero is not soon.
type OutboxDue struct{ Now, FirstTry, Retry Instant }

// NextOutgoing looks as far ahead as within, and no further, as the index has a deleted entry for each
// message of the last lease. It only reads, so that an idle endpoint costs next to nothing. It also
// keeps the estimate behind Now fresh.
func (s *Store) NextOutgoing(ctx context.Context, endpoint string, within time.Duration) (next OutboxDue, err error) {
	const earliest = "SELECT min(due) FROM {outbox} WHERE endpoint = ? AND due <= ? AND "
	const query = "SELECT coalesce((" + earliest + FirstTries + "), 0), coalesce((" + earliest + Retries + "), 0)"
	err = s.db.Read(ctx, func(tx *sqldb.Tx) error {
		if next.Now, err = s.freshNow(tx); err != nil {
			return err
		}
		horizon := int64(next.Now.Add(within))
		return tx.Each([]any{&next.FirstTry, &next.Retry}, nil, string(query), endpoint, horizon, endpoint, horizon)
	})
	return next, err
}

// ClaimOutbox leases messages that are due, and returns them oldest first. Their Due is the lease's end.
func (s *Store) ClaimOutbox(ctx context.Context, endpoint string, part OutboxPart) ([]Outgoing, error) {
	var rows []Outgoing
	place := map[ID]int{}
	err := s.db.Write(ctx, func(tx *sqldb.Tx) error {
		now, err := s.ReadClock(tx)
		if err != nil {
			return err
		}
		var ids []ID
		var id ID
		var size, total int
		err = tx.Each([]any{&id, &size}, func() {
			if total < outboxClaimBytes {
				place[id] = len(ids)
				ids = append(ids, id)
				total += size
			}
		}, "SELECT id, coalesce(length(body), 0) FROM {outbox} WHERE endpoint = ? AND due <= ? AND "+string(part)+
			" ORDER BY due, id LIMIT ? {skip locked}", endpoint, int64(now), outboxClaimRows)
		if err != nil || len(ids) == 0 {
			return err
		}
		rows, err = Outbox.Query(tx, "UPDATE {outbox} SET due = ? WHERE id {in} RETURNING "+Outbox.Columns, int64(now.Add(Lease)), ids)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(rows, func(a, b Outgoing) int { return place[a.ID] - place[b.ID] })
	return rows, nil
}

// ClearOutbox deletes messages that have been sent.
func (s *Store) ClearOutbox(ctx context.Context, ids []ID) error {
	err := s.changeOutbox(ctx, "DELETE FROM {outbox} WHERE id {in}", ids)
	if sqldb.IsContention(err) { // a locked row is left, and sent again
		return s.changeOutbox(ctx, "DELETE FROM {outbox} WHERE id IN (SELECT id FROM {outbox} WHERE id {in} {skip locked})", ids)
	}
	return err
}

// ReturnOutbox ends the lease on messages that have not been sent. They are due at once: see Retries
// for why a refused one gets the instant after Immediately.
func (s *Store) ReturnOutbox(ctx context.Context, ids []ID) error {
	return s.changeOutbox(ctx, "UPDATE {outbox} SET due = CASE WHEN refusals = 0 THEN 1 ELSE 2 END WHERE id {in}", ids)
}

// changeOutbox runs a statement on the ids, in as many short transactions as it takes.
func (s *Store) changeOutbox(ctx context.Context, statement string, ids []ID) error {
	for some := range slices.Chunk(ids, outboxWriteRows) {
		err := s.db.Write(ctx, func(tx *sqldb.Tx) error {
			_, err := tx.Exec(statement, some)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// A Refusal is why the transport refused a row of the outbox, and when to try it again.
type Refusal struct {
	ID ID
	// Sender is the instance that sent the message, or zero. Only a refused row records it, so that
	// other sends pay nothing for its index.
	Sender ID
	Reason string
	Due    Instant
}

// RefuseOutbox records refusals. Many share a transaction, however their reasons differ.
func (s *Store) RefuseOutbox(ctx context.Context, refusals []Refusal) error {
	for some := range slices.Chunk(refusals, outboxWriteRows) {
		err := s.db.Write(ctx, func(tx *sqldb.Tx) error { return tx.ExecAll(refuseStatements(tx.Dialect, some)) })
		if err != nil {
			return err
		}
	}
	return nil
}

func refuseStatements(d sqldb.Dialect, refusals []Refusal) (batch sqldb.Batch) {
	const update = "UPDATE {outbox} SET refusals = refusals + 1, "
	if !d.Postgres { // where a statement costs no round trip
		for _, r := range refusals {
			batch.Add(update+"refused_sender = ?, refusal = ?, due = ? WHERE id = ?", r.Sender, Clean(r.Reason, maxLabel), int64(r.Due), r.ID)
		}
		return batch
	}
	var ids, senders []ID
	var reasons []string
	var dues []int64
	for _, r := range refusals {
		ids, senders = append(ids, r.ID), append(senders, r.Sender)
		reasons, dues = append(reasons, Clean(r.Reason, maxLabel)), append(dues, int64(r.Due))
	}
	batch.Add(update+`refused_sender = nullif(new.sender, ?), refusal = new.reason, due = new.due
		FROM unnest(?::bytea[], ?::bytea[], ?::text[], ?::bigint[]) AS new (key, sender, reason, due) WHERE id = new.key AND id {in}`,
		make([]byte, len(ID{})), ids, senders, reasons, dues, ids)
	return batch
}

// SenderOf returns the instance that sent a message, or zero if none did. See wiring.IDPrefix.
func SenderOf(messageID string) ID {
	instance, _, found := strings.Cut(messageID, ":")
	if id, err := sqldb.ParseID(instance); found && err == nil {
		return id
	}
	return ID{}
}
