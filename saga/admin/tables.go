package admin

import (
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence/model"
)

// Two rules hold for the queries of this package. PostgreSQL plans them without their arguments, so
// the condition of a partial index, such as "refusals > 0", is written out in the text. And a struct
// that takes a result names each column in a tag, as the application may have its own naming strategy.

// A table is one of the store's, with the function that decodes its model.
type table[Model, Row any] struct {
	name   string
	decode func(*Model) (Row, error)
	// bulky is the columns that a list has no use for.
	bulky []string
}

var (
	instanceTable = table[model.Instance, store.Instance]{"instances", store.InstanceOf, []string{"data"}}
	keyTable      = table[model.Key, store.Key]{"keys", store.KeyOf, nil}
	parkedTable   = table[model.Parked, store.Parked]{"parked", store.ParkedOf, []string{"headers", "body"}}
	outboxTable   = table[model.Outgoing, store.Outgoing]{"outbox", store.OutgoingOf, []string{"body"}}
	historyTable  = table[model.Entry, store.Entry]{"history", store.EntryOf, nil}
	auditTable    = table[model.Action, record]{"audit", decodeRecord, []string{"headers", "body"}}
)

// query begins a statement on the table.
func (t table[Model, Row]) query(tx *sqldb.Tx) *gorm.DB { return tx.Table(t.name).Model(new(Model)) }

// find returns the query's rows.
func (t table[Model, Row]) find(query *gorm.DB) ([]Row, error) { return store.FindAs(query, t.decode) }

// heads returns the query's rows without their bulky columns.
func (t table[Model, Row]) heads(query *gorm.DB) ([]Row, error) {
	return t.find(query.Omit(t.bulky...))
}

// one returns the query's row with the given id, or ErrNotFound.
func (t table[Model, Row]) one(query *gorm.DB, what string, id store.ID) (*Row, error) {
	rows, err := t.find(query.Where("id = ?", id))
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errorf(ErrNotFound, "there is no %s %s", what, id)
	}
	return &rows[0], nil
}

// GORM drops these on SQLite, where a writer has every lock.
var (
	forUpdate  = clause.Locking{Strength: clause.LockingStrengthUpdate}
	skipLocked = clause.Locking{Strength: clause.LockingStrengthUpdate, Options: clause.LockingOptionsSkipLocked}
)

// reusable lets several statements be built on a query. Without it, each call changes the query itself.
func reusable(query *gorm.DB) *gorm.DB { return query.Session(&gorm.Session{}) }

// filter is the scope in which a column equals a filter's text. An empty text picks everything.
func filter(column, text string) func(*gorm.DB) *gorm.DB {
	return func(query *gorm.DB) *gorm.DB {
		if text == "" {
			return query
		}
		return query.Where(column+" = ?", asColumn(text))
	}
}

// asColumn makes any text an argument that PostgreSQL accepts.
func asColumn(text string) string { return store.Clean(text, len(text)) }

// idAmong is the condition that a row is one that any of the queries finds, each by its own index.
func idAmong(anyOf []*gorm.DB) clause.Expr {
	selects := make([]any, len(anyOf))
	for i, query := range anyOf {
		selects[i] = query.Select("id")
	}
	return gorm.Expr("id IN (?"+strings.Repeat(" UNION ?", len(anyOf)-1)+")", selects...)
}
