package sqldb

import (
	"encoding/hex"
	"encoding/json"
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

// bind turns IDs and lists of them into what the driver takes.
func (tx *Tx) bind(args []any) []any {
	bound := slices.Clone(args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case ID:
			bound[i] = arg.bytes()
		case []ID:
			bound[i] = tx.bindList(arg)
		case []int64:
			if !tx.Postgres {
				list, _ := json.Marshal(arg) // numbers always encode
				bound[i] = string(list)
			}
		}
	}
	return bound
}

func (tx *Tx) bindList(ids []ID) any {
	if tx.Postgres {
		array := make([][]byte, len(ids))
		for i := range ids {
			array[i] = ids[i].bytes()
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
