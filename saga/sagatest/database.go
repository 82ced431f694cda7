package sagatest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mattn/go-sqlite3"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/sagabus/sagabus/persistence"
)

// An opener makes an empty store, and the function that removes it.
type opener func(clock func() time.Time) (s *persistence.Store, release func() error, err error)

// storeIn never uses the tables of a real store, whose records the moved clock would expire.
func storeIn(db *gorm.DB) opener {
	return func(clock func() time.Time) (*persistence.Store, func() error, error) {
		prefix := "sagatest_" + strings.ToLower(rand.Text()[:12]) + "_"
		s, err := persistence.New(context.Background(), db, persistence.Config{Prefix: prefix, Clock: clock})
		return s, func() error {
			tables, err := db.Migrator().GetTables()
			for _, table := range tables {
				if strings.HasPrefix(table, prefix) {
					err = errors.Join(err, db.Exec(`DROP TABLE "`+table+`"`).Error)
				}
			}
			return err
		}, err
	}
}

func temporaryStore(clock func() time.Time) (*persistence.Store, func() error, error) {
	dir, err := os.MkdirTemp("", "sagatest")
	if err != nil {
		return nil, nil, err
	}
	pool := sql.OpenDB(scratchFile(filepath.Join(dir, "sagatest.db")))
	pool.SetMaxIdleConns(8)
	release := func() error { return errors.Join(pool.Close(), os.RemoveAll(dir)) }
	var s *persistence.Store
	db, err := gorm.Open(sqlite.New(sqlite.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	if err == nil {
		s, err = persistence.New(context.Background(), db, persistence.Config{Clock: clock})
	}
	if err != nil {
		return nil, nil, errors.Join(err, release())
	}
	return s, release, nil
}

// A scratchFile is a SQLite file that is never flushed to the disk.
type scratchFile string

func (path scratchFile) Connect(context.Context) (driver.Conn, error) {
	const settings = "_synchronous=OFF&_txlock=immediate&_busy_timeout=10000&_foreign_keys=on&_stmt_cache_size=128"
	address := url.URL{Scheme: "file", OmitHost: true, Path: filepath.ToSlash(string(path)), RawQuery: settings}
	return path.Driver().Open(address.String())
}

// Driver has SQLite ignore the pragma with which the store asks for durable commits.
func (scratchFile) Driver() driver.Driver {
	const allow, ignore, pragma = 0, 2, 19 // as in sqlite3.h; the driver has them only with cgo
	return &sqlite3.SQLiteDriver{ConnectHook: func(conn *sqlite3.SQLiteConn) error {
		conn.RegisterAuthorizer(func(action int, name, _, _ string) int {
			if action == pragma && name == "synchronous" {
				return ignore
			}
			return allow
		})
		return nil
	}}
}
