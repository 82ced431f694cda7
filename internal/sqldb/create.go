package sqldb

import (
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// Create inserts models through GORM, in few distinct statements so that those stay prepared. The models'
// fields must be strings, int64s and byte slices.
func Create[Model any](tx *Tx, table string, rows []Model, clauses ...clause.Expression) error {
	if tx.Postgres && len(rows) > 1 {
		return tx.Table(table).Clauses(clauses...).Clauses(asArrays{}).Create(rows).Error
	}
	for _, size := range []int{128, 32, 8, 2, 1} {
		for ; len(rows) >= size; rows = rows[size:] {
			if err := tx.Table(table).Clauses(clauses...).Create(rows[:size]).Error; err != nil {
				return err
			}
		}
	}
	return nil
}

// asArrays has GORM give PostgreSQL an insert's values as one array for each column.
type asArrays struct{}

func (asArrays) Build(clause.Builder) {}

func (asArrays) ModifyStatement(s *gorm.Statement) {
	s.Clauses["VALUES"] = clause.Clause{Builder: func(c clause.Clause, b clause.Builder) {
		values := c.Expression.(clause.Values)
		names, rows := make([]string, len(values.Columns)), make([]*[]any, len(values.Values))
		for i, column := range values.Columns {
			names[i] = column.Name
		}
		for i := range rows {
			rows[i] = &values.Values[i]
		}
		table := Table[[]any]{Columns: strings.Join(names, ", "), Fields: func(row *[]any) []any { return *row }}
		query, arrays := table.unnest(rows)
		for i, array := range arrays {
			arrays[i] = whole{array}
		}
		gorm.Expr("("+table.Columns+") "+query, arrays...).Build(b)
	}}
}
