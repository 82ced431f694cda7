package sqldb

import (
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Statement is portable SQL with its arguments.
type Statement struct {
	Text string
	Args []any
}

// A Batch is statements that do not depend on each other and write no row twice. On PostgreSQL they
// travel as one.
type Batch []Statement

// Add appends a statement.
func (b *Batch) Add(text string, args ...any) { *b = append(*b, Statement{text, args}) }

// AddFor appends a statement whose one argument is ids, unless there are none.
func (b *Batch) AddFor(ids []ID, text string) {
	if len(ids) > 0 {
		b.Add(text, ids)
	}
}

// ExecAll runs the batch.
func (tx *Tx) ExecAll(b Batch) error {
	for _, s := range tx.merge(b, false) {
		if _, err := tx.Exec(s.Text, s.Args...); err != nil {
			return err
		}
	}
	return nil
}

// EachAll is Each for a batch, in order, whose statements all return the same columns.
func (tx *Tx) EachAll(fields []any, visit func(), b Batch) error {
	for _, s := range tx.merge(b, true) {
		if err := tx.Each(fields, visit, s.Text, s.Args...); err != nil {
			return err
		}
	}
	return nil
}

func (tx *Tx) merge(b Batch, returning bool) Batch {
	if !tx.Postgres || len(b) < 2 {
		return b
	}
	var args []any
	parts, results := make([]string, len(b)), make([]string, len(b))
	for i, s := range b {
		name := "s" + strconv.Itoa(i)
		parts[i], results[i] = name+" AS ("+s.Text+")", "SELECT * FROM "+name
		args = append(args, s.Args...)
	}
	if !returning {
		results = []string{"SELECT 1"}
	}
	return Batch{{"WITH " + strings.Join(parts, ", ") + " " + strings.Join(results, " UNION ALL "), args}}
}

// A Table maps rows of type T to columns.
type Table[T any] struct {
	Name    string // such as "{inbox}"
	Columns string // separated by ", "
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
	if d.Postgres {
		types, arrays := t.arrays(rows)
		b.Add(head+"SELECT * FROM unnest("+types+") "+tail, arrays...)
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

// arrays turns rows into one PostgreSQL array for each column.
func (t Table[T]) arrays(rows []*T) (types string, arrays []any) {
	type column struct {
		texts   []string
		numbers []int64
		blobs   [][]byte
	}
	columns := make([]column, strings.Count(t.Columns, ",")+1)
	for _, row := range rows {
		for i, field := range t.Fields(row) {
			switch c := &columns[i]; field := plain(field).(type) {
			case *string:
				c.texts = appendSized(c.texts, *field, len(rows))
			case *int64:
				c.numbers = appendSized(c.numbers, *field, len(rows))
			case *[]byte:
				c.blobs = appendSized(c.blobs, *field, len(rows))
			case *ID:
				c.blobs = appendSized(c.blobs, field.bytes(), len(rows))
			}
		}
	}
	for _, c := range columns {
		switch {
		case c.texts != nil:
			types, arrays = types+", ?::text[]", append(arrays, c.texts)
		case c.numbers != nil:
			types, arrays = types+", ?::bigint[]", append(arrays, c.numbers)
		default:
			types, arrays = types+", ?::bytea[]", append(arrays, c.blobs)
		}
	}
	return types[2:], arrays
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

// bind turns IDs and lists of them into what the driver takes.
func (tx *Tx) bind(args []any) []any {
	bound := slices.Clone(args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case ID:
			bound[i] = arg.bytes()
		case []ID:
			bound[i] = tx.bindList(arg)
		}
	}
	return bound
}

func (tx *Tx) bindList(ids []ID) any {
	if tx.Postgres {
		array := make([][]byte, len(ids))
		for i := range ids {
			array[i] = ids[i][:]
		}
		return array
	}
	list := append(make([]byte, 0, 35*len(ids)+2), '[')
	for i := range ids {
		if i > 0 {
			list = append(list, ',')
		}
		list = append(hex.AppendEncode(append(list, '"'), ids[i][:]), '"')
	}
	return string(append(list, ']'))
}
