// Package sqlite opens a SQLite file with settings that are safe for a store. It needs cgo.
package sqlite

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"

	driver "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

const (
	settings = "_synchronous=FULL&_txlock=immediate&_busy_timeout=60000&_foreign_keys=on&_stmt_cache_size=128&_cache_size=-8000"
	poolSize = 8
)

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
	address := url.URL{Scheme: "file", OmitHost: true, Path: filepath.ToSlash(path), RawQuery: settings}
	db, err := gorm.Open(driver.Open(address.String()), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, err
	}
	pool, err := db.DB()
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(poolSize)
	pool.SetMaxIdleConns(poolSize)
	return db, nil
}
