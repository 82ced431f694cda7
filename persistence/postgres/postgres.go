// Package postgres opens a PostgreSQL database with settings that are safe for a store.
// It needs no cgo.
package postgres

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	driver "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

const (
	poolSize       = 20
	connectTimeout = 10 * time.Second
)

// ErrAddress is the error of an address that cannot be read. It gives no details, which could quote the password.
var ErrAddress = errors.New("open PostgreSQL: the address is not valid; write postgres://user:password@host:5432/database, " +
	"with any @ / ? # or % in the password percent-encoded, and check its options")

// Open connects to a postgres:// URL, or to a libpq string such as "host=db dbname=orders". The
// pool has up to 20 connections, and GORM logs nothing, as its log would show your data.
//
// Behind PgBouncer before 1.21, or with its max_prepared_statements at 0, add
// default_query_exec_mode=cache_describe to the address.
func Open(address string) (*gorm.DB, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil || passwordSpills(address) {
		return nil, ErrAddress
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	pool := stdlib.OpenDB(*config)
	pool.SetMaxOpenConns(poolSize)
	pool.SetMaxIdleConns(poolSize)
	pool.SetConnMaxIdleTime(5 * time.Minute)
	db, err := gorm.Open(driver.New(driver.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open PostgreSQL: %w", err), pool.Close())
	}
	return db, nil
}

// passwordSpills reports whether an unescaped character may have ended a URL's password early. The
// rest of it would be taken for a host or a database, and be shown in errors.
func passwordSpills(address string) bool {
	_, rest, isURL := strings.Cut(address, "://")
	if before, options, ok := strings.Cut(rest, "?"); ok && strings.Contains(strings.Split(options, "@")[0], "=") {
		rest = before // an option, such as user, may hold an @
	}
	at := strings.LastIndex(rest, "@")
	return isURL && at >= 0 && strings.ContainsAny(rest[:at], "/?#@")
}
