package sqldb

import (
	"slices"
	"strings"
)

// UpdateEach updates the row ids[i] of a table with the SET list assignments, in which {value} stands for
// values[i]. The list may have arguments of its own.
func UpdateEach[V ID | int64](tx *Tx, table string, ids []ID, values []V, assignments string, args ...any) error {
	if len(ids) == 0 {
		return nil
	}
	update := "UPDATE " + table + " SET " + strings.ReplaceAll(assignments, "{value}", "new.value") + " FROM "
	if !tx.Postgres { // where a statement costs no round trip
		for i, id := range ids {
			if _, err := tx.Exec(update+"(SELECT ? AS value) AS new WHERE id = ?", append(slices.Clip(args), values[i], id)...); err != nil {
				return err
			}
		}
		return nil
	}
	array := "bigint[]"
	if _, areIDs := any(values).([]ID); areIDs {
		array = "bytea[]"
	}
	_, err := tx.Exec(update+"unnest(?::bytea[], ?::"+array+") AS new (key, value) WHERE id = new.key AND id {in}", append(slices.Clip(args), ids, values, ids)...)
	return err
}
