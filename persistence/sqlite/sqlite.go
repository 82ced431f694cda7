// Package sqlite opens a SQLite file with settings that are safe for a store. It needs cgo.
package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"

	"github.com/mattn/go-sqlite3"
	dialect "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

const (
	options  = "_synchronous=FULL&_txlock=immediate&_busy_timeout=60000&_foreign_keys=on&_stmt_cache_size=128"
	poolSize = 8
)

// A group's commit changes a row or two on each of many pages, and writes each page whole. So the log is
// copied back seldom, and a statement's own journal stays in memory.
const pragmas = "PRAGMA wal_autocheckpoint = 20000; PRAGMA temp_store = MEMORY"

// A connector opens the file that it names.
type connector string

func (c connector) Connect(context.Context) (driver.Conn, error) { return c.Driver().Open(string(c)) }

func (connector) Driver() driver.Driver {
	return &sqlite3.SQLiteDriver{ConnectHook: func(conn *sqlite3.SQLiteConn) error {
		_, err := any(conn).(driver.ExecerContext).ExecContext(context.Background(), pragmas, nil) // the method needs cgo
		return err
	}}
}

// Open opens the file at path, and makes it if it is missing. Commits survive a power loss, a
// writer waits up to a minute for its turn, and GORM logs nothing, as its log would show your data.
func Open(path string) (*gorm.DB, error) {
	if path == "" || path == ":memory:" {
		return nil, errors.New("open SQLite: give the path of a file, in tests one under t.TempDir()")
	}
	db, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("open SQLite file %s: %w", path, err)
	}
	return db, nil
}

func open(path string) (*gorm.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// As a URI, since the driver would cut a plain path at a question mark.
	address := url.URL{Scheme: "file", OmitHost: true, Path: filepath.ToSlash(path), RawQuery: options}
	pool := sql.OpenDB(connector(address.String()))
	pool.SetMaxOpenConns(poolSize)
	pool.SetMaxIdleConns(poolSize)
	db, err := gorm.Open(dialect.New(dialect.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return db, nil
}
