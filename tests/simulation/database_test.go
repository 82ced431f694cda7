package simulation

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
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
	if c.process.killed.Load() {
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
	// The points around the end of the open transaction, as far as its statements have shown.
	before, after point
}

// pass breaks the connection unless the process survives the point, which may be none.
func (c *conn) pass(at point) error {
	if c.broken || !c.process.survives(at) {
		_ = c.Close()
		return c.outage
	}
	return nil
}

// classify tells a transaction's purpose from a statement, and returns the statement's own point.
// Should the store's SQL change beyond these patterns, the simulation fails for faults that never strike.
func (c *conn) classify(query string) point {
	has := func(text string) bool { return strings.Contains(query, text) }
	switch {
	case has(ledgerTable):
		return inOwnWrite
	case c.before == beforeOwnCommit:
	case c.before == beforeCommit, has(`INSERT INTO "sagabus_inbox"`), has(`INSERT INTO "sagabus_instances"`), has(`INSERT INTO "sagabus_parked"`):
		c.before, c.after = beforeCommit, afterCommit
		return inCommit
	case has(`FROM "sagabus_inbox" WHERE id`):
		c.before, c.after = beforeLoad, afterLoad
	case has(`DELETE FROM "sagabus_outbox"`):
		c.before, c.after = beforeClear, afterClear
	case has("SET due =") && has("RETURNING"):
		c.before, c.after = beforeClaim, afterClaim
	}
	return ""
}

func (c *conn) commit(commit func() error) error {
	before, after := c.before, c.after
	c.before, c.after = "", ""
	if err := c.pass(before); err != nil {
		return err
	}
	if err := commit(); err != nil {
		return err
	}
	return c.pass(after)
}

// ExecContext also sees the bus's own transactions begin and end, as they do so in text.
func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	exec := func() error {
		result, err = c.sound.ExecContext(ctx, query, args)
		return err
	}
	if strings.HasSuffix(query, "COMMIT") {
		err = c.commit(exec)
		return result, err
	}
	if strings.Contains(query, "BEGIN") {
		c.before, c.after = "", ""
	}
	if err = c.pass(c.classify(query)); err == nil {
		err = exec()
	}
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.pass(c.classify(query)); err != nil {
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
	c.before, c.after = beforeOwnCommit, afterOwnCommit
	return tx{c, sound}, nil
}

type tx struct {
	conn  *conn
	sound driver.Tx
}

func (t tx) Commit() error { return t.conn.commit(t.sound.Commit) }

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
