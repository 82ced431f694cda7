package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"
)

const (
	// With the driver's default for synchronous, a power loss can undo an acknowledged commit. The busy
	// timeout is short because SQLite's own wait ignores the context and looks ever more seldom.
	writerSettings = "PRAGMA synchronous = FULL; PRAGMA busy_timeout = 20; PRAGMA cache_size = -16000"
	// The writer keeps its connection for writerLinger, if the pool has lingerPool or more.
	writerLinger = 100 * time.Millisecond
	lingerPool   = 4
)

// A writer is how this process writes to SQLite: one transaction at a time, in the order of asking, and
// on one connection, since a commit empties the page cache of every other.
type writer struct {
	turn    chan struct{} // its holder may use the rest
	conn    *sql.Conn
	restore string // the application's settings
	idle    *time.Timer
}

func newWriter() *writer {
	w := &writer{turn: make(chan struct{}, 1)}
	w.idle = time.AfterFunc(time.Hour, w.retireIfIdle)
	w.idle.Stop()
	return w
}

// connect returns a connection, and the function that gives it back. One that is not healthy may have
// a transaction open, and is closed.
func (d *DB) connect(ctx context.Context, writing bool) (_ *sql.Conn, giveBack func(healthy bool), err error) {
	w := d.writer
	if w == nil || !writing {
		conn, err := d.pool.Conn(ctx)
		return conn, func(healthy bool) { closeConn(conn, healthy) }, err
	}
	leave, err := acquire(ctx, w.turn)
	if err != nil {
		return nil, nil, err
	}
	giveBack = func(healthy bool) {
		defer leave()
		if size := d.pool.Stats().MaxOpenConnections; healthy && (size == 0 || size >= lingerPool) {
			w.idle.Reset(writerLinger)
		} else {
			w.retire(healthy)
		}
	}
	if w.conn == nil {
		if err := w.open(ctx, d.pool); err != nil {
			giveBack(false)
			return nil, nil, err
		}
	}
	return w.conn, giveBack, nil
}

func (w *writer) open(ctx context.Context, pool *sql.DB) (err error) {
	if w.conn, err = pool.Conn(ctx); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	var wait, cache int
	if err := w.conn.QueryRowContext(ctx, "SELECT * FROM pragma_busy_timeout, pragma_cache_size").Scan(&wait, &cache); err != nil {
		return err
	}
	w.restore = fmt.Sprintf("PRAGMA busy_timeout = %d; PRAGMA cache_size = %d", wait, cache)
	_, err = w.conn.ExecContext(ctx, writerSettings)
	return err
}

func (w *writer) retireIfIdle() {
	select {
	case w.turn <- struct{}{}:
		w.retire(true)
		<-w.turn
	default:
	}
}

func (w *writer) retire(healthy bool) {
	if w.conn == nil {
		return
	}
	if healthy {
		_, err := w.conn.ExecContext(context.Background(), w.restore)
		healthy = err == nil
	}
	closeConn(w.conn, healthy)
	w.conn = nil
}

func closeConn(conn *sql.Conn, healthy bool) {
	if !healthy {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = conn.Close()
}

// awaitLock repeats begin for as long as another process has SQLite's write lock.
func (d *DB) awaitLock(ctx context.Context, begin func() error) error {
	err := begin()
	for ; !d.Postgres && IsContention(err); err = begin() {
		if ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		time.Sleep(time.Millisecond) // some kinds of busy come at once
	}
	return err
}
