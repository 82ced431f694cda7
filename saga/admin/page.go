package admin

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm"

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
	Rank int64    `gorm:"column:rank"`
	ID   store.ID `gorm:"column:id"`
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
	return cmp.Or(cmp.Compare(a.Rank, b.Rank), a.ID.Compare(b.ID))
}

// sort is the scope that puts rows in this order.
func (o order) sort(query *gorm.DB) *gorm.DB {
	if o.descending {
		return query.Order(o.column + " DESC, id DESC")
	}
	return query.Order(o.column + ", id")
}

// beyond narrows a query to the rows that sort after a place.
func (o order) beyond(query *gorm.DB, at place) *gorm.DB {
	if o.descending {
		return query.Where("("+o.column+", id) < (?, ?)", at.Rank, at.ID)
	}
	return query.Where("("+o.column+", id) > (?, ?)", at.Rank, at.ID)
}

// list returns one page of the rows that any of the queries finds, which must not overlap. It sorts
// places, which an index holds, and then reads only the page's rows, without their bulky columns.
func list[Model, Row, View any](tx *sqldb.Tx, t table[Model, Row], view func(*Row) View, o order, p Paging, anyOf ...*gorm.DB) (Page[View], error) {
	limit := cmp.Or(p.Limit, DefaultLimit)
	if limit < 0 || limit > MaxLimit {
		return Page[View]{}, errorf(ErrInvalid, "the limit is %d, and must be from 1 to %d", limit, MaxLimit)
	}
	after, err := parsePlace(p.After)
	if err != nil {
		return Page[View]{}, err
	}
	var places []place
	for _, query := range anyOf {
		if p.After != "" {
			query = o.beyond(query, after)
		}
		var found []place
		err := query.Select(o.column + " AS rank, id").Scopes(o.sort).Limit(limit + 1).Find(&found).Error
		if err != nil {
			return Page[View]{}, err
		}
		places = append(places, found...)
	}
	slices.SortFunc(places, o.compare)
	var page Page[View]
	if len(places) > limit {
		places = places[:limit]
		page.Next = strconv.FormatInt(places[limit-1].Rank, 10) + "_" + places[limit-1].ID.String()
	}
	ids := views(places, func(at *place) store.ID { return at.ID })
	rows, err := t.heads(t.query(tx).Where(tx.In("id", ids)).Scopes(o.sort))
	page.Items = views(rows, view)
	return page, err
}

func parsePlace(text string) (at place, err error) {
	if text == "" {
		return at, nil
	}
	rank, id, _ := strings.Cut(text, "_")
	at.Rank, err = strconv.ParseInt(rank, 10, 64)
	if err == nil {
		at.ID, err = sqldb.ParseID(id)
	}
	if err != nil {
		return at, errorf(ErrInvalid, "%q does not mark the end of a page; start from the first", store.Clean(text, 60))
	}
	return at, nil
}
