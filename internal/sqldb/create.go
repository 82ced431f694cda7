package sqldb

import "gorm.io/gorm/clause"

// Create inserts models through GORM, in batches of a few fixed sizes so that the statements stay prepared.
func Create[Model any](tx *Tx, table string, rows []Model, clauses ...clause.Expression) error {
	for _, size := range []int{128, 32, 8, 2, 1} {
		for ; len(rows) >= size; rows = rows[size:] {
			if err := tx.Table(table).Clauses(clauses...).Create(rows[:size]).Error; err != nil {
				return err
			}
		}
	}
	return nil
}
