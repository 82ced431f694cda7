package admin

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// The sizes of a page.
const (
	DefaultLimit = 50
	MaxLimit     = 1000
)

// Paging picks one page of a list. The zero value is the first.
type Paging struct {
	// Limit is the most items to return, up to [MaxLimit]. The default is [DefaultLimit].
	Limit int
	// After is the Next of the page before.
	After string
}

// A Page is part of a list. Rows that come and go meanwhile make it skip or repeat no others.
type Page[T any] struct {
	Items []T `json:"items"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
}

// A place is where a row sorts in its list.
type place struct {
	rank int64
	id   store.ID
}

// An order is how a list is sorted: by a column, then by id.
type order struct {
	column     string
	descending bool
}

func (o order) compare(a, b place) int {
	if o.descending {
		a, b = b, a
	}
	return cmp.Or(cmp.Compare(a.rank, b.rank), a.id.Compare(b.id))
}

// A condition is a WHERE clause and its arguments.
type condition struct {
	text string
	args []any
}

func where(text string, args ...any) condition { return condition{text, args} }

func (c condition) and(text string, args ...any) condition {
	return condition{c.text + " AND " + text, slices.Concat(c.args, args)}
}

// andText adds a clause about a filter's text, unless that is empty.
func (c condition) andText(clause, text string) condition {
	if text == "" {
		return c
	}
	return c.and(clause, asColumn(text))
}

// asColumn makes any text an argument that PostgreSQL accepts.
func asColumn(text string) string { return store.Clean(text, len(text)) }

// contains is the clause for a column that has its argument in it.
func contains(tx *sqldb.Tx, column string) string {
	return tx.Pick("position(? IN "+column+") > 0", "instr("+column+", ?) > 0")
}

// list returns one page of the rows that meet any of the conditions, which must not overlap. It sorts
// places, which an index holds, and then reads only the page's rows.
func list[Row, View any](tx *sqldb.Tx, table sqldb.Table[Row], view func(*Row) View, o order, p Paging, anyOf ...condition) (Page[View], error) {
	limit := cmp.Or(p.Limit, DefaultLimit)
	if limit < 0 || limit > MaxLimit {
		return Page[View]{}, errorf(ErrInvalid, "the limit is %d, and must be from 1 to %d", limit, MaxLimit)
	}
	after, err := parsePlace(p.After)
	if err != nil {
		return Page[View]{}, err
	}
	beyond, direction := ">", ""
	if o.descending {
		beyond, direction = "<", " DESC"
	}
	var places []place
	for _, c := range anyOf {
		if p.After != "" {
			c = c.and("("+o.column+", id) "+beyond+" (?, ?)", after.rank, after.id)
		}
		var at place
		err := tx.Each([]any{&at.rank, &at.id}, func() { places = append(places, at) },
			"SELECT "+o.column+", id FROM "+table.Name+" WHERE "+c.text+" ORDER BY "+o.column+direction+", id"+direction+" LIMIT ?",
			append(slices.Clip(c.args), limit+1)...)
		if err != nil {
			return Page[View]{}, err
		}
	}
	slices.SortFunc(places, o.compare)
	var page Page[View]
	if len(places) > limit {
		places = places[:limit]
		page.Next = strconv.FormatInt(places[limit-1].rank, 10) + "_" + places[limit-1].id.String()
	}
	ids := views(places, func(at *place) store.ID { return at.id })
	rows, err := table.Select(tx, "WHERE id {in} ORDER BY "+o.column+direction+", id"+direction, ids)
	page.Items = views(rows, view)
	return page, err
}

func parsePlace(text string) (at place, err error) {
	if text == "" {
		return at, nil
	}
	rank, id, _ := strings.Cut(text, "_")
	if at.rank, err = strconv.ParseInt(rank, 10, 64); err == nil {
		at.id, err = sqldb.ParseID(id)
	}
	if err != nil {
		return at, errorf(ErrInvalid, "%q does not mark the end of a page; start from the first", store.Clean(text, 60))
	}
	return at, nil
}

// without returns the table with stand-ins for bulky columns, which a list has no use for.
func without[T any](table sqldb.Table[T], standIns map[string]string) sqldb.Table[T] {
	columns := strings.Split(table.Columns, ", ")
	for i, column := range columns {
		columns[i] = cmp.Or(standIns[column], column)
	}
	table.Columns = strings.Join(columns, ", ")
	return table
}
