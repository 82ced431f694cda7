package store

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
)

const (
	sweepRows = 2000
	// strikeLife outlasts any supervisor's wait before a restart.
	strikeLife = 24 * time.Hour
)

// Sweep deletes some expired rows of every endpoint, in short transactions, and reports whether
// more may be left.
func (s *Store) Sweep(ctx context.Context) (more bool, err error) {
	for _, table := range []string{"{inbox}", "{keys}", "{parked}", "{history}", "{strikes}", "{activity}"} {
		var id ID
		var ids []ID
		err := s.db.Write(ctx, func(tx *sqldb.Tx) error {
			now, err := s.ReadClock(tx)
			if err != nil {
				return err
			}
			err = tx.Each([]any{&id}, func() { ids = append(ids, id) },
				"SELECT id FROM "+table+" WHERE expires > 0 AND expires < ? ORDER BY expires LIMIT ? {skip locked}", int64(now), sweepRows)
			if err != nil || len(ids) == 0 {
				return err
			}
			if table == "{inbox}" {
				if err := spareParked(tx, ids, now); err != nil {
					return err
				}
			}
			_, err = tx.Exec("DELETE FROM "+table+" WHERE id {in} AND expires + 0 < ?", ids, int64(now))
			return err
		})
		if err != nil {
			return false, err
		}
		more = more || len(ids) == sweepRows
	}
	return more, nil
}

// spareParked renews the inbox rows of messages that are still parked. Otherwise a copy could be
// handled, and then the parked one as well.
func spareParked(tx *sqldb.Tx, inbox []ID, now Instant) error {
	var id ID
	var parked []ID
	err := tx.Each([]any{&id}, func() { parked = append(parked, id) }, "SELECT inbox FROM {parked} WHERE inbox {in} AND expires + 0 = 0", inbox)
	if err == nil && len(parked) > 0 {
		_, err = tx.Exec(renewInbox, int64(now.Add(24*time.Hour)), parked)
	}
	return err
}

type strikeRow struct {
	id      ID
	strikes int64
	expires Instant
}

var strikes = sqldb.Table[strikeRow]{
	Name:    "{strikes}",
	Columns: "id, strikes, expires",
	Fields:  func(r *strikeRow) []any { return []any{&r.id, &r.strikes, (*int64)(&r.expires)} },
}

// AddStrikes counts that messages are about to run after a run that never ended, and returns their
// counts. A count that has reached limit is left as it is.
func (s *Store) AddStrikes(ctx context.Context, ids []ID, limit int64) (map[ID]int64, error) {
	ids = slices.Compact(slices.SortedFunc(slices.Values(ids), ID.Compare))
	counts := make(map[ID]int64, len(ids))
	return counts, s.db.Write(ctx, func(tx *sqldb.Tx) error {
		var row strikeRow
		err := tx.Each([]any{&row.id, &row.strikes}, func() { counts[row.id] = row.strikes },
			"SELECT id, strikes FROM {strikes} WHERE id {in}", ids)
		if err != nil {
			return err
		}
		var rows []*strikeRow
		for _, id := range ids {
			if counts[id] < limit {
				counts[id]++
				rows = append(rows, &strikeRow{id, counts[id], s.Now().Add(strikeLife)})
			}
		}
		return writeStrikes(tx, rows...)
	})
}

// SetStrikes sets one message's count.
func (s *Store) SetStrikes(ctx context.Context, id ID, count int64) error {
	return s.db.Write(ctx, func(tx *sqldb.Tx) error {
		return writeStrikes(tx, &strikeRow{id, count, s.Now().Add(strikeLife)})
	})
}

// ClearStrikes forgets the counts.
func (s *Store) ClearStrikes(ctx context.Context, ids []ID) error {
	return s.exec(ctx, "DELETE FROM {strikes} WHERE id {in}", ids)
}

func writeStrikes(tx *sqldb.Tx, rows ...*strikeRow) error {
	var batch sqldb.Batch
	strikes.Insert(tx.Dialect, &batch, rows, sqldb.Replace("strikes", "expires"))
	return tx.ExecAll(batch)
}
