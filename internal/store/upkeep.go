package store

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
)

const sweepRows = 2000

// Sweep deletes some expired rows of every endpoint, in short transactions, and reports whether
// more may be left.
func (s *Store) Sweep(ctx context.Context) (more bool, err error) {
	for _, table := range []string{"{inbox}", "{keys}", "{parked}", "{history}", "{activity}"} {
		key := "id"
		if table == "{inbox}" {
			key = "hash"
		}
		var ids []ID
		err := s.db.Write(ctx, func(tx *sqldb.Tx) error {
			now, err := s.ReadClock(tx)
			if err != nil {
				return err
			}
			ids, err = selectIDs(tx, "SELECT "+key+" FROM "+table+" WHERE expires > 0 AND expires < ? ORDER BY expires LIMIT ? {skip locked}", int64(now), sweepRows)
			if err != nil || len(ids) == 0 {
				return err
			}
			if table == "{inbox}" {
				if err := spareParked(tx, ids, now); err != nil {
					return err
				}
			}
			_, err = tx.Exec("DELETE FROM "+table+" WHERE "+key+" {in} AND expires + 0 < ?", ids, int64(now))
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
	parked, err := selectIDs(tx, "SELECT inbox FROM {parked} WHERE inbox {in} AND expires + 0 = 0", inbox)
	if err == nil && len(parked) > 0 {
		_, err = tx.Exec(renewInbox, int64(now.Add(24*time.Hour)), parked)
	}
	return err
}
