package sqldb

import (
	"database/sql/driver"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
)

// Table begins a GORM statement in the transaction, on one of our tables, such as "instances". The
// application's callbacks and plugins see it. Its logger does not, as it would print saga data.
func (tx *Tx) Table(name string) *gorm.DB {
	db := tx.db.gorm.Session(&gorm.Session{NewDB: true, Context: tx.ctx, Logger: logger.Discard, SkipDefaultTransaction: true})
	db.ConnPool, db.Statement.ConnPool = tx.conn, tx.conn
	db.CreateBatchSize, db.DryRun, db.TranslateError = 0, false, false
	if tx.Schema != "" {
		return db.Table(tx.Schema + "." + tx.Prefix + name)
	}
	return db.Table(tx.Prefix + name)
}

// In is the GORM condition that a column has one of the ids. Its text is the same for any number of
// them, so the statement stays prepared.
func (tx *Tx) In(column string, ids []ID) clause.Expr {
	text := tx.Pick(" = ANY(?::bytea[])", " IN (SELECT unhex(value) FROM json_each(?))")
	return gorm.Expr(column+text, whole{tx.bindList(ids)})
}

// whole keeps GORM from making an argument of each element of a slice.
type whole struct{ value any }

func (w whole) Value() (driver.Value, error) { return w.value, nil }
