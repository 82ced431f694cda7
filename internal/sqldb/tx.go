package sqldb

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"
)

// Patience bounds one of our transactions, so that a stalled connection is given up.
const Patience = 30 * time.Second

// Our statements all go by an index. PostgreSQL would keep a sequential scan that it planned while a
// table was small, and planning anew each time costs more than the statement. The timeouts keep a
// frozen process from holding up the others.
const postgresSettings = `SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
	SET LOCAL plan_cache_mode = force_generic_plan;
	SET LOCAL lock_timeout = '500ms'; SET LOCAL idle_in_transaction_session_timeout = '10s'`

// A Tx is an open transaction, for one goroutine at a time.
type Tx struct {
	Dialect
	db   *DB
	ctx  context.Context
	conn gorm.ConnPool
}

// Read runs use on one snapshot, taking no locks. Its statements should go by an index.
func (d *DB) Read(ctx context.Context, use func(*Tx) error) error {
	return d.transact(ctx, false, d.Pick("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "+postgresSettings, "BEGIN"), use)
}

// Write runs use and commits unless it fails. After an error from the commit itself, the outcome
// is unknown.
func (d *DB) Write(ctx context.Context, use func(*Tx) error) error {
	return d.transact(ctx, true, d.Pick("BEGIN ISOLATION LEVEL READ COMMITTED; "+postgresSettings, "BEGIN IMMEDIATE"), use)
}

// Direct runs statements outside any transaction and without our settings, for reports and for
// set-up that no transaction may hold.
func (d *DB) Direct(ctx context.Context) *Tx { return &Tx{d.Dialect, d, ctx, d.pool} }

// Join runs statements in the application's own transaction, which the application ends.
func (d *DB) Join(ctx context.Context, tx *gorm.DB) *Tx {
	return &Tx{d.Dialect, d, d.statementContext(ctx), tx.Statement.ConnPool}
}

// transact issues BEGIN itself, so that the settings share its round trip.
func (d *DB) transact(ctx context.Context, writing bool, begin string, use func(*Tx) error) error {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, Patience)
		defer cancel()
	}
	conn, giveBack, err := d.connect(ctx, writing)
	if err != nil {
		return err
	}
	tx := &Tx{d.Dialect, d, d.statementContext(ctx), conn}
	committed := false
	defer func() { giveBack(committed || tx.Script("ROLLBACK") == nil) }()
	if err := d.awaitLock(ctx, func() error { return tx.Script(begin) }); err != nil {
		return err
	}
	if err := use(tx); err != nil {
		return err
	}
	err = tx.Script("COMMIT")
	committed = err == nil
	return err
}

// statementContext keeps cancellation from SQLite, where interrupting a write rolls back the whole
// transaction unnoticed.
func (d *DB) statementContext(ctx context.Context) context.Context {
	if d.Postgres {
		return ctx
	}
	return context.WithoutCancel(ctx)
}

// acquire takes a place in slots.
func acquire(ctx context.Context, slots chan struct{}) (release func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// WaitForNoLock makes the transaction's statements fail at once on a locked row.
func (tx *Tx) WaitForNoLock() error {
	if !tx.Postgres {
		return nil
	}
	return tx.Script("SET LOCAL lock_timeout = 1")
}

// Script runs expanded statements that take no arguments, in one round trip.
func (tx *Tx) Script(text string) error {
	_, err := tx.conn.ExecContext(tx.ctx, text)
	return err
}

// Exec runs a statement and returns how many rows it changed.
func (tx *Tx) Exec(text string, args ...any) (int64, error) {
	result, err := tx.conn.ExecContext(tx.ctx, tx.db.expand(text), tx.bind(args)...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Each runs a query, and for each row scans into fields and calls visit, which may be nil.
func (tx *Tx) Each(fields []any, visit func(), text string, args ...any) error {
	rows, err := tx.conn.QueryContext(tx.ctx, tx.db.expand(text), tx.bind(args)...)
	if err != nil {
		return err
	}
	for rows.Next() {
		if err := rows.Scan(fields...); err != nil {
			return errors.Join(err, rows.Close())
		}
		if visit != nil {
			visit()
		}
	}
	return rows.Err()
}
