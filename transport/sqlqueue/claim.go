package sqlqueue

import (
	"cmp"
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A claim is what one transaction took from the head of a queue.
type claim struct {
	rows []row // newly leased, oldest first, each with its due time from before
	more bool  // it stopped at a limit, and not at the end of the queue
}

// peek reports, without writing or locking, whether a claim would find anything.
func (c *consumer) peek(ctx context.Context) (found bool, err error) {
	err = c.transport.store.DB().Read(ctx, func(tx *sqldb.Tx) error {
		now, err := c.transport.store.ReadClock(tx)
		if err != nil {
			return err
		}
		return tx.Each([]any{&found}, nil,
			"SELECT true FROM {queued} WHERE queue = ? AND due <= ? ORDER BY due LIMIT 1", c.queue, int64(now))
	})
	return found, err
}

// claim leases up to limit messages, and deletes the expired ones that it meets.
func (c *consumer) claim(tx *sqldb.Tx, limit int) (claim, error) {
	now, err := c.transport.store.ReadClock(tx)
	if err != nil {
		return claim{}, err
	}
	free, err := c.lockFree(tx, now, limit)
	if err != nil {
		return claim{}, err
	}

	result := claim{more: len(free) == limit}
	var expired, kept, taken []sqldb.ID
	var size int64
	for _, r := range free {
		switch {
		case r.due != 0 && c.holds(r.id): // our own lease ran out, and nobody else has taken it
			kept = append(kept, r.id)
		case r.expires != 0 && r.expires < now:
			expired = append(expired, r.id)
		case size >= batchBytes:
			result.more = true
		default:
			taken, result.rows, size = append(taken, r.id), append(result.rows, r), size+r.size
		}
	}

	var b sqldb.Batch
	b.AddFor(expired, "DELETE FROM {queued} WHERE id {in}")
	if leased := slices.Concat(kept, taken); len(leased) > 0 {
		b.Add("UPDATE {queued} SET due = ?, consumer = ? WHERE id {in}", int64(now.Add(store.Lease)), c.id, leased)
	}
	if err := tx.ExecAll(b); err != nil || len(taken) == 0 {
		return result, err
	}
	slices.SortFunc(result.rows, func(a, b row) int { return cmp.Or(cmp.Compare(a.sent, b.sent), a.id.Compare(b.id)) })
	return result, readMessages(tx, result.rows, taken)
}

// lockFree returns the first rows that nobody has a lease on. Those that were delivered before go
// ahead of the backlog. Each query reads one range of the index, however long the queue is.
func (c *consumer) lockFree(tx *sqldb.Tx, now store.Instant, limit int) ([]row, error) {
	const first = "WHERE queue = ? AND due BETWEEN ? AND ? ORDER BY due, sent, id LIMIT ? {skip locked}"
	returned, err := summaries.Select(tx, first, c.queue, int64(store.Immediately), int64(now), limit)
	if err != nil {
		return nil, err
	}
	fresh, err := summaries.Select(tx, first, c.queue, 0, 0, limit-len(returned))
	return append(returned, fresh...), err
}

// readMessages fills in the headers and bodies of rows, which have these ids.
func readMessages(tx *sqldb.Tx, rows []row, ids []sqldb.ID) error {
	byID := make(map[sqldb.ID]*row, len(rows))
	for i := range rows {
		byID[rows[i].id] = &rows[i]
	}
	var r row
	return tx.Each([]any{&r.id, (*store.Headers)(&r.Headers), &r.Body}, func() { byID[r.id].Message = r.Message },
		"SELECT id, headers, body FROM {queued} WHERE id {in}", ids)
}

// renew extends the leases that are still this consumer's. It passes over locked rows, as waiting
// could deadlock with the acknowledgement that is deleting them.
func (c *consumer) renew(ctx context.Context, ids []sqldb.ID) error {
	return c.transport.write(ctx, func(tx *sqldb.Tx) error {
		now, err := c.transport.store.ReadClock(tx)
		if err != nil {
			return err
		}
		_, err = tx.Exec(`WITH ours AS MATERIALIZED (SELECT id FROM {queued} WHERE id {in} AND consumer = ? {skip locked})
			UPDATE {queued} SET due = ? WHERE id IN (SELECT id FROM ours)`, ids, c.id, int64(now.Add(store.Lease)))
		return err
	})
}

// giveBack ends the leases that are still this consumer's.
func (c *consumer) giveBack(ctx context.Context, ids []sqldb.ID) error {
	if len(ids) == 0 {
		return nil
	}
	defer c.transport.announce(map[string]bool{c.queue: true})
	return c.transport.exec(ctx, "UPDATE {queued} SET due = ? WHERE id {in} AND consumer = ?", int64(store.Immediately), ids, c.id)
}
