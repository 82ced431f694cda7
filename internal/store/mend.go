package store

import "github.com/sagabus/sagabus/internal/sqldb"

// These are operators' changes to parked messages that they have locked.

// Requeue makes messages due at the given times. A dead, late or held one starts afresh. One that is in
// line keeps its place there. The new revision voids any run that a process began on the old one.
func (s *Store) Requeue(tx *sqldb.Tx, ids []ID, due []int64) error {
	const inLine = "state IN ('waiting', 'retrying')"
	return sqldb.UpdateEach(tx, "{parked}", ids, due, `due = CASE WHEN behind IS NULL THEN {value} ELSE 0 END,
		revision = revision + 1, owner = NULL, held_until = 0, expires = 0, parked = ?,
		attempts = CASE WHEN `+inLine+` THEN attempts ELSE 0 END, position = CASE WHEN `+inLine+` THEN position ELSE 0 END,
		state = CASE WHEN `+inLine+` THEN state ELSE 'retrying' END`, int64(s.Now()))
}

// Remove deletes messages, and lets those behind them go on.
func (s *Store) Remove(tx *sqldb.Tx, ids []ID) error {
	if _, err := tx.Exec("DELETE FROM {parked} WHERE id {in}", ids); err != nil {
		return err
	}
	return leaveLines(tx, s.Now(), each(ids, func(id ID) departure { return departure{id: id} }))
}
