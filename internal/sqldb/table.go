package sqldb

import (
	"database/sql/driver"
	"fmt"
	"strconv"
	"strings"
)

// A Table maps rows of type T to columns.
type Table[T any] struct {
	Name    string // such as "{inbox}"
	Columns string // separated by ", "; one of them is the id
	// Fields returns a pointer for each column: *string, *int64, *[]byte, *ID, or a sql.Scanner that
	// is also a driver.Valuer of a string or of bytes.
	Fields func(*T) []any
}

// Query returns the rows of a statement that yields the table's columns.
func (t Table[T]) Query(tx *Tx, text string, args ...any) ([]T, error) {
	var row, zero T
	var rows []T
	err := tx.Each(t.Fields(&row), func() { rows, row = append(rows, row), zero }, text, args...)
	return rows, err
}

// Select returns the rows that a clause such as "WHERE id = ?" picks.
func (t Table[T]) Select(tx *Tx, clause string, args ...any) ([]T, error) {
	return t.Query(tx, "SELECT "+t.Columns+" FROM "+t.Name+" "+clause, args...)
}

// Replace is the tail for Insert that overwrites these columns of a row with the same id.
func Replace(columns ...string) string {
	set := make([]string, len(columns))
	for i, column := range columns {
		set[i] = column + " = excluded." + column
	}
	return "ON CONFLICT (id) DO UPDATE SET " + strings.Join(set, ", ")
}

// Insert adds to b the statements that insert rows in order, each ending in tail. However many rows
// there are, only a few distinct texts arise, so they stay prepared.
func (t Table[T]) Insert(d Dialect, b *Batch, rows []*T, tail string) {
	if len(rows) == 0 {
		return
	}
	head := "INSERT INTO " + t.Name + " (" + t.Columns + ") "
	if d.Postgres && len(rows) > 1 {
		query, arrays := t.unnest(rows)
		b.Add(head+query+" "+tail, arrays...)
		return
	}
	width := strings.Count(t.Columns, ",") + 1
	tuple := ",(?" + strings.Repeat(",?", width-1) + ")"
	for _, size := range []int{64, 8, 1} {
		for ; len(rows) >= size; rows = rows[size:] {
			args := make([]any, 0, size*width)
			for _, row := range rows[:size] {
				for _, field := range t.Fields(row) {
					args = append(args, valueOf(field))
				}
			}
			b.Add(head+"VALUES "+strings.Repeat(tuple, size)[1:]+" "+tail, args...)
		}
	}
}

// unnest returns a PostgreSQL query that yields the rows, from one array for each column. Most columns
// have one value throughout, so a column of texts or numbers stops short if the rest equal its first.
func (t Table[T]) unnest(rows []*T) (query string, arrays []any) {
	type column struct {
		texts   []string
		numbers []int64
		blobs   [][]byte
	}
	columns := make([]column, strings.Count(t.Columns, ",")+1)
	for n, row := range rows {
		for i, field := range t.Fields(row) {
			switch c := &columns[i]; field := plain(field).(type) {
			case *string:
				c.texts = extend(c.texts, *field, n, len(rows))
			case *int64:
				c.numbers = extend(c.numbers, *field, n, len(rows))
			case *[]byte:
				c.blobs = appendSized(c.blobs, *field, len(rows))
			case *ID:
				c.blobs = appendSized(c.blobs, field.bytes(), len(rows))
			case string: // GORM gives values, not pointers
				c.texts = extend(c.texts, field, n, len(rows))
			case int64:
				c.numbers = extend(c.numbers, field, n, len(rows))
			case []byte:
				c.blobs = appendSized(c.blobs, field, len(rows))
			}
		}
	}
	var values, params, names strings.Builder
	for i, c := range columns {
		n := strconv.Itoa(i)
		value, kind, array := "coalesce(v"+n+", a"+n+"[1])", "text", any(c.texts)
		if c.numbers != nil {
			kind, array = "bigint", c.numbers
		} else if c.blobs != nil {
			value, kind, array = "v"+n, "bytea", c.blobs
		}
		arrays = append(arrays, array)
		values.WriteString(", " + value)
		params.WriteString(", ?::" + kind + "[] AS a" + n)
		names.WriteString(", a" + n)
	}
	list := names.String()[2:]
	return "SELECT " + values.String()[2:] + " FROM (SELECT " + params.String()[2:] + ") a, unnest(" + list + ") v(" + strings.ReplaceAll(list, "a", "v") + ")", arrays
}

// extend puts value at index n, unless all values so far are the same.
func extend[V comparable](values []V, value V, n, size int) []V {
	switch {
	case n == 0:
		return []V{value}
	case len(values) == 1 && value == values[0]:
		return values
	case len(values) == 1:
		first := values[0]
		values = make([]V, n, size)
		for i := range values {
			values[i] = first
		}
	}
	return append(values, value)
}

func appendSized[V any](values []V, value V, size int) []V {
	if values == nil {
		values = make([]V, 0, size)
	}
	return append(values, value)
}

// plain encodes a field that is a driver.Valuer. It panics if that fails, which is a mistake in our
// own code.
func plain(field any) any {
	valuer, ok := field.(driver.Valuer)
	if !ok {
		return field
	}
	value, err := valuer.Value()
	switch value := value.(type) {
	case string:
		return &value
	case []byte:
		return &value
	}
	panic(fmt.Errorf("encode a column of type %T: %w", field, err))
}

func valueOf(field any) any {
	switch field := plain(field).(type) {
	case *string:
		return *field
	case *int64:
		return *field
	case *ID:
		return field.bytes()
	default:
		return *field.(*[]byte)
	}
}
