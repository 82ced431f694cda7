package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// Lines keep each instance's stored messages in order.
//
// A message has an entry in the line of each key or instance that it names, under one position. An
// instance's messages are thus in its own line and in those of its keys. Load decides whose turn it is:
// a message may run once no earlier one is in any of those lines.
//
// The column behind only saves work. A message that is behind another is not due, so a long line costs
// nothing until it moves. Whoever puts a message behind another locks that one's entry, and whoever
// removes the entry then makes the message due, so no message is left behind one that has gone.

// An entry is one message in one line.
type entry struct {
	line     ID
	position int64
	message  ID
}

var lines = sqldb.Table[entry]{
	Name:    "{lines}",
	Columns: "line, position, message",
	Fields:  func(e *entry) []any { return []any{&e.line, &e.position, &e.message} },
}

// BlockSize is how many positions a block has. The schema's sequence counts in such steps.
const BlockSize = 1 << 20

// NewBlock returns the first of BlockSize positions that come after all that have been given out.
func (s *Store) NewBlock(ctx context.Context) (first int64, err error) {
	err = s.db.Write(ctx, func(tx *sqldb.Tx) error {
		first, err = newBlock(tx)
		return err
	})
	return first, err
}

func newBlock(tx *sqldb.Tx) (first int64, err error) {
	query := tx.Pick("SELECT nextval('{positions}')", "UPDATE {positions} SET last = last + "+strconv.Itoa(BlockSize)+" RETURNING last")
	err = tx.Each([]any{&first}, nil, query)
	return first, err
}

// enterLines puts rows that have positions in their Lines, in place of any that they were in. It returns
// the new entries, line by line and in order.
func enterLines(tx *sqldb.Tx, rows []*Parked) ([]*entry, error) {
	var entries []*entry
	for _, p := range rows {
		for _, line := range p.Lines {
			entries = append(entries, &entry{line, p.Position, p.ID})
		}
	}
	if len(entries) == 0 {
		return nil, nil
	}
	slices.SortFunc(entries, func(a, b *entry) int {
		return cmp.Or(a.line.Compare(b.line), cmp.Compare(a.position, b.position), a.message.Compare(b.message))
	})
	if _, err := tx.Exec("DELETE FROM {lines} WHERE message {in}", each(rows, parkedID)); err != nil {
		return nil, err
	}

	var batch sqldb.Batch
	lines.Insert(tx.Dialect, &batch, entries, "")
	return entries, tx.ExecAll(batch)
}

// lineUp enters rows in their lines, and returns, for each that is not first, an earlier message that it
// may be put behind.
func lineUp(tx *sqldb.Tx, rows []*Parked) (map[ID]ID, error) {
	entries, err := enterLines(tx, rows)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	behind := map[ID]ID{}
	var firsts []*entry
	for i, e := range entries {
		if i > 0 && entries[i-1].line == e.line {
			behind[e.message] = entries[i-1].message
		} else {
			firsts = append(firsts, e)
		}
	}
	for _, p := range rows {
		if !p.Ahead.IsZero() && !slices.Contains(p.Lines, p.Ahead) {
			firsts = append(firsts, &entry{p.Ahead, p.Position, p.ID})
		}
	}
	var index int
	var earlier ID
	err = tx.Each([]any{&index, &earlier}, func() {
		if message := firsts[index].message; behind[message].IsZero() {
			behind[message] = earlier
		}
	}, `SELECT n, (SELECT message FROM {lines} WHERE line = pair.id AND position < pair.number
		ORDER BY position DESC LIMIT 1 `+tx.Pick("FOR KEY SHARE SKIP LOCKED", "")+`) FROM `+pairs(tx),
		pairArgs(tx, firsts)...)
	return behind, err
}

// pairs is the table pair (n, id, number), with a row for each of pairArgs' entries. n counts from 0.
func pairs(tx *sqldb.Tx) string {
	return tx.Pick(
		"(SELECT n - 1 AS n, id, number FROM unnest(?::bytea[], ?::bigint[]) WITH ORDINALITY AS u (id, number, n)) pair",
		"(SELECT key AS n, unhex(value) AS id, ? ->> key AS number FROM json_each(?)) pair")
}

func pairArgs(tx *sqldb.Tx, entries []*entry) []any {
	ids, numbers := each(entries, func(e *entry) ID { return e.line }), each(entries, func(e *entry) int64 { return e.position })
	if tx.Postgres {
		return []any{ids, numbers}
	}
	return []any{numbers, ids}
}

// A departure is a message that leaves its lines. The next in line may be claimed together with up to
// stride of those behind it.
type departure struct {
	id     ID
	stride int
}

// leaveLines takes messages out of their lines, and makes those behind them due.
func leaveLines(tx *sqldb.Tx, now Instant, departures []departure) error {
	if len(departures) == 0 {
		return nil
	}
	removed, err := tx.Exec("DELETE FROM {lines} WHERE message {in}", each(departures, func(d departure) ID { return d.id }))
	if err != nil || removed == 0 {
		return err
	}
	// A statement of its own, so that it sees what was put behind them while the delete waited for a lock.
	byStride := map[int][]ID{}
	for _, d := range departures {
		byStride[d.stride] = append(byStride[d.stride], d.id)
	}
	for _, stride := range slices.Sorted(maps.Keys(byStride)) {
		_, err := tx.Exec("UPDATE {parked} SET behind = NULL, due = ?, stride = ? WHERE behind {in}", int64(now), stride, byStride[stride])
		if err != nil {
			return err
		}
	}
	return nil
}

// releaseRows is how many held messages of a key one commit releases. Each commit that handles one of them
// releases as many more, and no claim takes that many, so a later message never passes those still held.
const releaseRows = 2 * maxStride

// release moves the first messages that are held on the keys to their lines.
func release(tx *sqldb.Tx, now Instant, keys []ID) error {
	if len(keys) == 0 {
		return nil
	}
	keys, err := selectIDs(tx, "SELECT line FROM "+listed(tx)+
		" WHERE (SELECT 1 FROM {parked} WHERE key_id = list.line AND state = 'held' ORDER BY position LIMIT 1) = 1", distinct(keys))
	if err != nil || len(keys) == 0 {
		return err
	}
	var rows []*Parked
	for _, key := range keys {
		var p Parked
		err := tx.Each([]any{&p.ID, &p.Position}, func() { rows = append(rows, &Parked{ID: p.ID, Position: p.Position, Lines: []ID{key}}) },
			"SELECT id, position FROM {parked} WHERE key_id = ? AND state = 'held' ORDER BY position LIMIT ? {for update}", key, releaseRows)
		if err != nil {
			return err
		}
	}
	behind, err := lineUp(tx, rows)
	if err != nil {
		return err
	}
	return sqldb.UpdateEach(tx, "{parked}", each(rows, parkedID), each(rows, func(p *Parked) ID { return behind[p.ID] }),
		"behind = {value}, due = CASE WHEN {value} IS NULL THEN CAST(? AS bigint) ELSE 0 END, "+
			"state = 'waiting', cause = '"+WaitsItsTurn+"', reason = '', held_until = 0, revision = revision + 1", int64(now))
}

// listed is the table list (line), with a row for each id of its argument.
func listed(tx *sqldb.Tx) string {
	return tx.Pick("unnest(?::bytea[]) AS list (line)", "(SELECT unhex(value) AS line FROM json_each(?)) list")
}

func distinct(ids []ID) []ID {
	return slices.Compact(slices.SortedFunc(slices.Values(ids), ID.Compare))
}

// firstInLines returns the position of the first message in each of the lines that has any but the given ones.
func firstInLines(tx *sqldb.Tx, ids, but []ID) (map[ID]int64, error) {
	firsts := map[ID]int64{}
	var line ID
	var position int64
	err := tx.Each([]any{&line, &position}, func() {
		if position != 0 {
			firsts[line] = position
		}
	}, `SELECT line, coalesce((SELECT position FROM {lines} l WHERE l.line = list.line AND message NOT IN (`+
		tx.Pick("SELECT unnest(?::bytea[])", "SELECT unhex(value) FROM json_each(?)")+`) ORDER BY position LIMIT 1), 0) FROM `+listed(tx),
		but, distinct(ids))
	return firsts, err
}
