package persistence

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// A Dialect is a kind of database.
type Dialect string

// The databases that can hold a store.
const (
	PostgreSQL Dialect = "postgres"
	SQLite     Dialect = "sqlite"
)

// ErrNoTables is the error of [New] with Config.SkipMigration, if the database holds no store.
var ErrNoTables = errors.New("the database has none of the store's tables")

// migrationLock is the PostgreSQL advisory lock under which processes take turns to migrate.
const migrationLock = 0x73616761627573 // "sagabus"

// Migrate makes or upgrades the tables, as [New] does by default. It suits a deploy step that has
// more rights than the service.
func Migrate(ctx context.Context, db *gorm.DB, config Config) error {
	config.SkipMigration = false
	_, err := New(ctx, db, config)
	return err
}

// MigrationSQL returns the statements that bring the tables from schema version from, which is 0
// for an empty database, to the one that this release uses. Run them in one transaction.
func MigrationSQL(dialect Dialect, config Config, from int) (string, error) {
	if dialect != PostgreSQL && dialect != SQLite {
		return "", fmt.Errorf("unknown dialect %q; use %q or %q", dialect, PostgreSQL, SQLite)
	}
	if from < 0 || from > len(migrations) {
		return "", fmt.Errorf("no schema version %d; this release knows 0 to %d", from, len(migrations))
	}
	d, err := config.dialect(dialect == PostgreSQL)
	if err != nil {
		return "", err
	}
	script := migrationScript(d, from)
	if from == 0 {
		script = createSchema(d) + script
	}
	return script, nil
}

func createSchema(d sqldb.Dialect) string {
	if d.Schema == "" {
		return ""
	}
	return `CREATE SCHEMA IF NOT EXISTS "` + d.Schema + "\";\n"
}

func migrationScript(d sqldb.Dialect, from int) string {
	var script strings.Builder
	for _, m := range migrations[from:] {
		script.WriteString(d.Expand(columnTypes(d).Replace(m.sql)))
	}
	// The version is set last: a database that publishes all tables refuses to update one that has no
	// primary key, which version 1 left out.
	if newest := len(migrations); from < newest {
		script.WriteString(d.Expand(fmt.Sprintf("UPDATE {schema} SET version = %d, oldest = %d;\n", newest, migrations[newest-1].oldest)))
	}
	return script.String()
}

// migrate checks the version before any DDL, as even a statement that changes nothing waits for
// open writers.
func migrate(ctx context.Context, db *sqldb.DB, allowed bool) error {
	version, err := schemaVersion(db.Direct(ctx))
	if err != nil {
		return err
	}
	outdated := version < len(migrations)
	if version == 0 && !allowed {
		return fmt.Errorf("%w, such as %s (schema version 0); run `sagactl migrate` or persistence.Migrate", ErrNoTables, db.Expand("{schema}"))
	}
	if outdated && !allowed {
		return fmt.Errorf("the tables %s are at schema version %d and this release needs %d; run `sagactl migrate` or persistence.Migrate",
			db.Expand("{schema}"), version, len(migrations))
	}
	if err := prepare(ctx, db); err != nil || !outdated {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour) // in place of the limit on an ordinary transaction
	defer cancel()
	// Processes of the last release may be at work, and the database may end a deadlock in their favour.
	err = db.Write(ctx, upgrade)
	for sqldb.IsContention(err) && ctx.Err() == nil {
		err = db.Write(ctx, upgrade)
	}
	return err
}

// A migration reads whole tables, and may take longer than the service lets a statement take.
const migrationSettings = `SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0;
	SET LOCAL enable_seqscan = on; SET LOCAL enable_bitmapscan = on`

func upgrade(tx *sqldb.Tx) error {
	if tx.Postgres {
		if err := tx.Script(fmt.Sprintf("%s; SELECT pg_advisory_xact_lock(%d)", migrationSettings, migrationLock)); err != nil {
			return err
		}
	}
	version, err := schemaVersion(tx)
	if err != nil || version >= len(migrations) {
		return err
	}
	script := migrationScript(tx.Dialect, version)
	if tx.Schema != "" {
		// IF NOT EXISTS still needs the right to create, which a service may well lack.
		exists := false
		if err := tx.Each([]any{&exists}, nil, "SELECT true FROM pg_namespace WHERE nspname = ?", tx.Schema); err != nil {
			return err
		}
		if !exists {
			script = createSchema(tx.Dialect) + script
		}
	}
	if err := tx.Script(script); err != nil {
		return fmt.Errorf("migrate from schema version %d: %w", version, err)
	}
	return nil
}

// schemaVersion returns 0 if there are no tables, and an error if this release cannot use them.
func schemaVersion(tx *sqldb.Tx) (version int, err error) {
	exists := false
	if tx.Postgres {
		// A query, not to_regclass, whose cache may not know of a table made while we waited.
		err = tx.Each([]any{&exists}, nil, `SELECT true FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE c.relname = ? AND (n.nspname = ? OR ? AND n.nspname = ANY(current_schemas(false)))`,
			tx.Prefix+"schema", tx.Schema, tx.Schema == "")
	} else {
		err = tx.Each([]any{&exists}, nil, "SELECT true FROM sqlite_master WHERE name = ?", tx.Prefix+"schema")
	}
	if err != nil || !exists {
		return 0, err
	}
	var oldest int
	if err := tx.Each([]any{&version, &oldest}, nil, "SELECT version, oldest FROM {schema}"); err != nil {
		return 0, err
	}
	if oldest > len(migrations) {
		return 0, fmt.Errorf("the tables are at schema version %d, for releases that know version %d or later, and this one knows %d; upgrade sagabus",
			version, oldest, len(migrations))
	}
	return version, nil
}

// prepare refuses a database that would lose or mangle data, and turns on SQLite's write-ahead log.
func prepare(ctx context.Context, db *sqldb.DB) error {
	var answer string
	ask := func(query string) error { return db.Direct(ctx).Each([]any{&answer}, nil, query) }
	if db.Postgres {
		if err := ask("SHOW server_encoding"); err != nil || answer == "UTF8" || answer == "SQL_ASCII" {
			return err
		}
		return fmt.Errorf("the database's encoding is %s, which cannot hold all text; create it with ENCODING 'UTF8'", answer)
	}
	// Processes that switch a new file together can fail at once, whatever their busy timeout.
	err := ask("PRAGMA journal_mode = WAL")
	for tries := 0; sqldb.IsContention(err) && tries < 100; tries++ {
		time.Sleep(20 * time.Millisecond)
		err = ask("PRAGMA journal_mode = WAL")
	}
	if err == nil && answer != "wal" {
		return errors.New("an in-memory or temporary SQLite database is another one on each connection; use a file, in tests under t.TempDir()")
	}
	return err
}
