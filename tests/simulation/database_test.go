package simulation

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"runtime"
	"strings"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/persistence"
)

// openStore gives a process its own pool on the world's database, through connections that misbehave.
func openStore(t *testing.T, w *rig.World, p *process) *persistence.Store {
	t.Helper()
	sound, err := w.Store.DB().DB()
	rig.Must(t, err)
	c := &connector{driver: sound.Driver(), address: w.Address, process: p, outage: errors.New("connection reset by peer")}
	pool := sql.OpenDB(c)
	pool.SetMaxOpenConns(4)
	pool.SetMaxIdleConns(4)
	t.Cleanup(func() { _ = pool.Close() })
	dialector := postgres.New(postgres.Config{Conn: pool})
	if w.Store.DB().Name() == string(persistence.SQLite) {
		c.address += "?_txlock=immediate&_busy_timeout=60000"
		c.outage, dialector = errors.New("disk I/O error"), sqlite.New(sqlite.Config{Conn: pool})
	}
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	rig.Must(t, err)
	s, err := persistence.New(t.Context(), db, persistence.Config{Clock: w.Clock.Now})
	rig.Must(t, err)
	return s
}

type connector struct {
	driver  driver.Driver
	address string
	process *process
	outage  error // as this database's driver words one
}

func (c *connector) Driver() driver.Driver { return c.driver }

func (c *connector) Connect(context.Context) (driver.Conn, error) {
	if c.process.killed.Load() || c.process.meetsOutage() {
		return nil, c.outage
	}
	opened, err := c.driver.Open(c.address)
	if err != nil {
		return nil, err
	}
	return &conn{connector: c, sound: opened.(soundConn)}, nil
}

type soundConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

// A conn breaks for good when it is struck, and the database then rolls back what it had open.
type conn struct {
	*connector
	sound  soundConn
	broken bool
}

// pass breaks the connection unless the process survives the point, which may be none.
func (c *conn) pass(at point) error {
	if c.broken || c.process.meetsOutage() || !c.process.survives(at) {
		_ = c.Close()
		return c.outage
	}
	return nil
}

// running returns the transaction that the calling goroutine is in, or none. It goes by the store's method
// on the stack. Should one be renamed, the simulation fails for faults that never strike.
func running() transaction {
	var callers [48]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		_, method, _ := strings.Cut(frame.Function, "/internal/store.(*Store).")
		if transactions[method] != "" {
			return transactions[method]
		}
	}
	return ""
}

// pointOf returns a statement's own point, or none.
func pointOf(query string) point {
	switch {
	case strings.Contains(query, ledgerTable):
		return inOwnWrite
	case strings.Contains(query, "INSERT") && running() == committing:
		return inCommit
	default:
		return ""
	}
}

func (c *conn) commit(what transaction, commit func() error) error {
	if err := c.pass(before(what)); err != nil {
		return err
	}
	if err := commit(); err != nil {
		return err
	}
	return c.pass(after(what))
}

// ExecContext also sees the bus's own transactions end, as they do so in text.
func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	exec := func() error {
		result, err = c.sound.ExecContext(ctx, query, args)
		return err
	}
	if strings.HasSuffix(query, "COMMIT") {
		err = c.commit(running(), exec)
		return result, err
	}
	if err := c.pass(pointOf(query)); err != nil {
		return nil, err
	}
	err = exec()
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.pass(pointOf(query)); err != nil {
		return nil, err
	}
	return c.sound.QueryContext(ctx, query, args)
}

// BeginTx begins the kind of transaction that handlers are lent.
func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if err := c.pass(""); err != nil {
		return nil, err
	}
	sound, err := c.sound.BeginTx(ctx, options)
	if err != nil {
		return nil, err
	}
	return tx{c, sound}, nil
}

type tx struct {
	conn  *conn
	sound driver.Tx
}

func (t tx) Commit() error { return t.conn.commit(ownCommit, t.sound.Commit) }

func (t tx) Rollback() error {
	if err := t.conn.pass(""); err != nil {
		return err
	}
	return t.sound.Rollback()
}

// CheckNamedValue lets pgx take arrays.
func (c *conn) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := c.sound.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

func (c *conn) ResetSession(ctx context.Context) error {
	if resetter, ok := c.sound.(driver.SessionResetter); ok {
		return resetter.ResetSession(ctx)
	}
	return nil
}

func (c *conn) IsValid() bool { return !c.broken }

func (c *conn) Close() error {
	if c.broken {
		return nil
	}
	c.broken = true
	return c.sound.Close()
}

// Statements that came by these two would get past the faults.
func (c *conn) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (c *conn) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }
