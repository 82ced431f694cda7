package store

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// One claim takes at most this many rows, and stops at this many bytes.
const (
	claimRows  = 500
	claimBytes = 8 << 20
)

// rereadClock is how old the estimate of the database's clock may get while a bus runs.
const rereadClock = 2 * time.Second

// An Agenda is the store's estimated time and when an endpoint next has work. Zero is not soon.
type Agenda struct{ Now, Outbox, Parked Instant }

// Agenda looks as far ahead as within, and no further, as the index has a deleted entry for each
// message of the last lease. It only reads, so that an idle endpoint costs next to nothing.
func (s *Store) Agenda(ctx context.Context, endpoint string, within time.Duration) (a Agenda, err error) {
	err = s.db.Read(ctx, func(tx *sqldb.Tx) error {
		if r := s.reading.Load(); r != nil && time.Since(r.asked) > rereadClock {
			if _, err := s.ReadClock(tx); err != nil {
				return err
			}
		}
		a.Now = s.Now()
		horizon := int64(a.Now.Add(within))
		return tx.Each([]any{&a.Outbox, &a.Parked}, nil, `SELECT
			coalesce((SELECT min(due) FROM {outbox} WHERE endpoint = ? AND due <= ?), 0),
			coalesce((SELECT min(due) FROM {parked} WHERE endpoint = ? AND due > 0 AND due <= ?), 0)`, endpoint, horizon, endpoint, horizon)
	})
	return a, err
}

// ClaimParked leases parked messages that are due.
func (s *Store) ClaimParked(ctx context.Context, endpoint string) ([]Parked, error) {
	rows, _, err := claimDue(ctx, s, ParkedMessages, endpoint, ", claims = claims + 1")
	return rows, err
}

func claimDue[T any](ctx context.Context, s *Store, table sqldb.Table[T], endpoint, alsoSet string) (rows []T, order map[ID]int, err error) {
	order = map[ID]int{}
	err = s.db.Write(ctx, func(tx *sqldb.Tx) error {
		now, err := s.ReadClock(tx)
		if err != nil {
			return err
		}
		var ids []ID
		var id ID
		var size, total int
		err = tx.Each([]any{&id, &size}, func() {
			if total < claimBytes {
				order[id], ids, total = len(ids), append(ids, id), total+size
			}
		}, "SELECT id, coalesce(length(body), 0) FROM "+table.Name+
			" WHERE endpoint = ? AND due > 0 AND due <= ? ORDER BY due, id LIMIT ? {skip locked}", endpoint, int64(now), claimRows)
		if err != nil || len(ids) == 0 {
			return err
		}
		rows, err = table.Query(tx, "UPDATE "+table.Name+" SET due = ?"+alsoSet+" WHERE id {in} RETURNING "+table.Columns,
			int64(now.Add(Lease)), ids)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return rows, order, nil
}

// RenewParked extends the lease on parked messages. It leaves alone any that has been parked anew,
// which has no claims.
func (s *Store) RenewParked(ctx context.Context, ids []ID) error {
	return s.exec(ctx, "UPDATE {parked} SET due = ? WHERE id {in} AND due > 0 AND claims > 0", int64(s.Now().Add(Lease)), ids)
}

// ReturnParked ends the lease on parked messages, as if they had never been claimed.
func (s *Store) ReturnParked(ctx context.Context, ids []ID) error {
	return s.exec(ctx, "UPDATE {parked} SET due = ?, claims = claims - 1 WHERE id {in} AND due > 0 AND claims > 0", int64(Immediately), ids)
}

func (s *Store) exec(ctx context.Context, text string, args ...any) error {
	return s.db.Write(ctx, func(tx *sqldb.Tx) error {
		_, err := tx.Exec(text, args...)
		return err
	})
}
