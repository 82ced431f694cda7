package sqldb

import (
	"context"
	"database/sql/driver"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
)

// Table begins a GORM statement in the transaction, on one of our tables, such as "instances". The
// application's callbacks and plugins see it. Its logger does not, as it would print saga data.
//
// The result serves for one statement. Call Session on it to build several from it.
func (tx *Tx) Table(name string) *gorm.DB {
	db := tx.db.gorm.Session(&gorm.Session{
		NewDB: true, Context: tx.ctx, Logger: logger.Discard, SkipDefaultTransaction: true,
		QueryFields: true, // a prepared SELECT * fails once after a migration adds a column
	})
	db.ConnPool = pinned{tx.conn}
	db.Statement.ConnPool = db.ConnPool
	// The application's settings must not change what our statements do or how they fail.
	db.CreateBatchSize, db.DefaultContextTimeout = 0, 0
	db.DryRun, db.TranslateError, db.AllowGlobalUpdate = false, false, false
	db.Error = nil
	if tx.Schema != "" {
		return db.Table(tx.Schema + "." + tx.Prefix + name)
	}
	return db.Table(tx.Prefix + name)
}

// pinned makes our connection a gorm.TxCommitter, which is how a plugin recognizes a transaction. One
// that routes statements to replicas would otherwise take ours off the connection.
type pinned struct{ gorm.ConnPool }

func (pinned) Commit() error   { return errEndedByBus }
func (pinned) Rollback() error { return errEndedByBus }

// In is the GORM condition that a column has one of the ids. Its text is the same for any number of
// them, so the statement stays prepared.
func (tx *Tx) In(column string, ids []ID) clause.Expr {
	text := tx.Pick(" = ANY(?::bytea[])", " IN (SELECT unhex(value) FROM json_each(?))")
	return gorm.Expr(column+text, whole{tx.bindList(ids)})
}

// Contains is the GORM condition that a column has part in it, which is a string for a text column
// and a []byte for a binary one.
func (tx *Tx) Contains(column string, part any) clause.Expr {
	return gorm.Expr(tx.Pick("position(? IN "+column+") > 0", "instr("+column+", ?) > 0"), whole{part})
}

// whole keeps GORM from making an argument of each element of a slice.
type whole struct{ value any }

func (w whole) Value() (driver.Value, error) { return w.value, nil }

// Bytes returns the ID as a model's field has it, which is nil for the zero ID.
func (id ID) Bytes() []byte { return id.bytes() }

// GormValue makes an ID an argument of GORM's conditions. It must not come right after an opening
// parenthesis, where GORM makes an argument of each byte.
func (id ID) GormValue(context.Context, *gorm.DB) clause.Expr { return gorm.Expr("?", id.Bytes()) }
