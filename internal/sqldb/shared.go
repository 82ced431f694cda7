package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"
)

var errEndedByBus = errors.New("sagabus: the bus ends the message's transaction; return an error to roll back, or nil to commit")

// A Shared transaction is lent to a handler through GORM, and then takes our own statements.
type Shared struct {
	db      *DB
	tx      *sql.Tx
	release func()
	trouble atomic.Pointer[error] // the first failure that was the database's and not the statement's
	limit   *limit                // nil until EndAfter
}

// Share begins a transaction. The context bounds only the wait for it.
func (d *DB) Share(ctx context.Context) (_ *Shared, err error) {
	var undo []func()
	release := sync.OnceFunc(func() {
		for i := len(undo) - 1; i >= 0; i-- {
			undo[i]()
		}
	})
	defer func() {
		if err != nil {
			release()
		}
	}()
	leave, err := acquire(ctx, d.lent)
	if err != nil {
		return nil, err
	}
	undo = append(undo, leave)
	conn, giveBack, err := d.connect(ctx, true)
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	undo = append(undo, func() { giveBack(true) }, end)
	defer context.AfterFunc(ctx, end)()
	s := &Shared{db: d, release: release}
	undo = append(undo, func() {
		if s.tx != nil {
			_ = s.tx.Rollback()
		}
	})
	err = d.awaitLock(ctx, func() (err error) {
		if s.tx, err = conn.BeginTx(d.statementContext(life), nil); err != nil || d.Postgres {
			return err
		}
		// A write first, as SQLite fails a reader that turns writer. The savepoint shows later that
		// SQLite has not rolled back on its own.
		if _, err = s.tx.Exec(d.expand("UPDATE {schema} SET version = version WHERE 0; SAVEPOINT sagabus")); err != nil {
			_ = s.tx.Rollback()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Gorm returns the transaction as the application's handle, with its logger, naming and plugins.
func (s *Shared) Gorm(ctx context.Context) *gorm.DB {
	db := s.db.gorm.Session(&gorm.Session{NewDB: true, Context: ctx})
	db.DisableNestedTransaction = false // or a failed inner transaction would be committed
	db.ConnPool = &lentTx{s.tx, s}
	db.Statement.ConnPool = db.ConnPool
	return db
}

// Broken returns a handle on which everything fails with err.
func (d *DB) Broken(ctx context.Context, err error) *gorm.DB {
	s := &Shared{db: d}
	s.trouble.Store(&err)
	db := s.Gorm(ctx)
	db.Error = err
	return db
}

// Use runs our own statements.
func (s *Shared) Use(ctx context.Context, use func(*Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	return s.use(ctx, use)
}

func (s *Shared) use(ctx context.Context, use func(*Tx) error) error {
	if err := s.troubleSoFar(); err != nil {
		return err
	}
	return use(&Tx{s.db.Dialect, s.db, s.db.statementContext(ctx), s.tx})
}

// Commit runs our last statements and commits, or rolls back if they fail. The caller bounds its time.
func (s *Shared) Commit(ctx context.Context, use func(*Tx) error) error {
	defer s.release()
	if !s.limit.lift() {
		return ErrExpired
	}
	return s.use(ctx, func(tx *Tx) error {
		if err := tx.Script(tx.Pick(postgresSettings, "RELEASE sagabus")); err != nil {
			return err
		}
		if err := use(tx); err != nil {
			return err
		}
		return s.within(tx.ctx, s.tx.Commit)
	})
}

// Rollback ends the transaction. It returns an error if the database or the connection failed
// along the way, as opposed to a statement.
func (s *Shared) Rollback() error {
	defer s.release()
	if !s.limit.lift() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	err := s.within(ctx, s.tx.Rollback)
	if trouble := s.troubleSoFar(); trouble != nil || !s.db.Postgres {
		return trouble
	}
	return err
}

// within gives up the connection if end, which takes no context, outlasts ctx.
func (s *Shared) within(ctx context.Context, end func() error) error {
	defer context.AfterFunc(ctx, s.release)()
	return end()
}

func (s *Shared) troubleSoFar() error {
	if err := s.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// lentTx is the transaction as GORM sees it.
type lentTx struct {
	*sql.Tx
	shared *Shared
}

func (*lentTx) Commit() error   { return errEndedByBus }
func (*lentTx) Rollback() error { return errEndedByBus }

func (l *lentTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if strings.HasPrefix(query, "ROLLBACK TO") {
		// GORM ignores an error here, and the inner writes would then be committed.
		ctx = context.WithoutCancel(ctx)
	}
	return guard(ctx, l.shared, func(ctx context.Context) (sql.Result, error) { return l.Tx.ExecContext(ctx, query, args...) })
}

func (l *lentTx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return guard(ctx, l.shared, func(ctx context.Context) (*sql.Rows, error) { return l.Tx.QueryContext(ctx, query, args...) })
}

func (l *lentTx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if l.shared.troubleSoFar() != nil {
		return failedRow()
	}
	l.shared.tighten(ctx)
	return l.Tx.QueryRowContext(l.shared.db.statementContext(ctx), query, args...)
}

// failedRow returns a row whose Scan fails. A sql.Row can only be made by a query.
func failedRow() *sql.Row {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return new(sql.Tx).QueryRowContext(ctx, "")
}

// guard runs no statement after the database has failed: SQLite may have rolled back, and would
// commit each later statement on its own.
func guard[R any](ctx context.Context, s *Shared, run func(context.Context) (R, error)) (result R, err error) {
	if err := errors.Join(s.troubleSoFar(), ctx.Err()); err != nil {
		return result, err
	}
	s.tighten(ctx)
	result, err = run(s.db.statementContext(ctx))
	if err != nil && !s.db.Postgres && (IsContention(err) || IsUnavailable(err)) {
		s.trouble.CompareAndSwap(nil, &err)
	}
	return result, err
}
