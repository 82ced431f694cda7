// Package persistence makes the store: the tables that hold saga instances, their keys, the inbox,
// the outbox and parked messages, in the application's own SQLite or PostgreSQL database.
//
//	db, err := postgres.Open(url) // or sqlite.Open(path), or the *gorm.DB that you already have
//	store, err := persistence.New(ctx, db, persistence.Config{})
//
// The store shares the handle's connection pool and leaves the handle as it is. Saga data is loaded,
// saved and deleted through GORM, as the models in package model: the handle's callbacks and plugins
// see those statements, and its logger does not. No statement uses session state, so PgBouncer's
// transaction mode is fine. Any number of endpoints may share a store.
package persistence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A Store is sagabus's tables in one database. It is safe for concurrent use.
type Store store.Store

// Config is a store's settings. The zero value suits most.
type Config struct {
	// Prefix begins the name of every table. The default is "sagabus_".
	Prefix string
	// Schema is the PostgreSQL schema of the tables. The default is the connection's own.
	Schema string
	// SkipMigration makes New fail if the tables are missing or out of date, instead of changing
	// them. Run [Migrate] or [MigrationSQL] beforehand.
	SkipMigration bool
	// Clock replaces the database's clock, by which due times are judged. It is for tests.
	Clock func() time.Time
}

// PostgreSQL cuts a name at 63 bytes without a word, and our longest suffix has 20.
var identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,39}$`)

func (c Config) dialect(postgres bool) (sqldb.Dialect, error) {
	d := sqldb.Dialect{Postgres: postgres, Schema: c.Schema, Prefix: cmp.Or(c.Prefix, "sagabus_")}
	const rule = "must be up to 40 letters, digits and underscores, and not begin with a digit"
	switch {
	case !identifier.MatchString(d.Prefix):
		return d, fmt.Errorf("Config.Prefix %q %s", d.Prefix, rule)
	case d.Schema != "" && !postgres:
		return d, errors.New("SQLite has no schemas; use Config.Prefix in place of Config.Schema")
	case d.Schema != "" && !identifier.MatchString(d.Schema):
		return d, fmt.Errorf("Config.Schema %q %s", d.Schema, rule)
	}
	return d, nil
}

func (c Config) wrap(db *gorm.DB) (*sqldb.DB, error) {
	if db == nil {
		return nil, errors.New("the *gorm.DB is nil; open one with sqlite.Open or postgres.Open")
	}
	if name := db.Name(); name != string(PostgreSQL) && name != string(SQLite) {
		return nil, fmt.Errorf("%s is not supported; use gorm.io/driver/postgres or gorm.io/driver/sqlite", name)
	}
	dialect, err := c.dialect(db.Name() == string(PostgreSQL))
	if err != nil {
		return nil, err
	}
	return sqldb.New(db, dialect)
}

// New returns the store in db, after making or upgrading its tables. Processes may call it at the
// same time. It puts a SQLite file in WAL mode.
func New(ctx context.Context, db *gorm.DB, config Config) (*Store, error) {
	s, err := open(ctx, db, config)
	if err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	return (*Store)(s), nil
}

func open(ctx context.Context, db *gorm.DB, config Config) (*store.Store, error) {
	wrapped, err := config.wrap(db)
	if err != nil {
		return nil, err
	}
	if err := migrate(ctx, wrapped, !config.SkipMigration); err != nil {
		return nil, err
	}
	return store.New(ctx, wrapped, config.Clock)
}

// DB returns the handle that the store was made from.
func (s *Store) DB() *gorm.DB { return (*store.Store)(s).DB().Gorm() }

// Close closes the connection pool of the handle that the store was made from. It is a convenience
// for a program that opened the database for the store alone.
func (s *Store) Close() error { return (*store.Store)(s).DB().Close() }
