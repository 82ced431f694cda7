// Package sqldb runs one SQL text on both SQLite and PostgreSQL, over the pool of a *gorm.DB.
//
// In a text, {name} is a table, {.name} is a prefixed name without the schema, {skip locked} locks
// the selected rows and passes over locked ones, and ? is an argument. An argument of type []ID
// is written "column {in}".
//
// Such statements go straight to the connection. They are for what GORM cannot say, or says too slowly:
// many rows as arrays, several statements in one round trip, and locking. For the rest, [Tx.Table]
// begins a GORM statement in the same transaction.
package sqldb

import (
	"database/sql"
	"fmt"
	"regexp"
	"strconv"
	"sync"

	"gorm.io/gorm"
)

// unlimitedPoolShare is how many transactions handlers may hold open on a pool that has no limit.
const unlimitedPoolShare = 16

// A Dialect turns portable SQL into that of one database and one set of tables.
type Dialect struct {
	Postgres       bool
	Schema, Prefix string
}

var placeholder = regexp.MustCompile(`\{[a-z_. ]+\}|\?`)

// Expand replaces the placeholders in text.
func (d Dialect) Expand(text string) string {
	arguments := 0
	argument := func() string {
		arguments++
		return d.Pick("$"+strconv.Itoa(arguments), "?")
	}
	return placeholder.ReplaceAllStringFunc(text, func(found string) string {
		switch found {
		case "?":
			return argument()
		case "{in}":
			return fmt.Sprintf(d.Pick("= ANY(%s::bytea[])", "IN (SELECT unhex(value) FROM json_each(%s))"), argument())
		case "{for update}":
			return d.Pick("FOR UPDATE", "")
		case "{skip locked}":
			return d.Pick("FOR UPDATE SKIP LOCKED", "")
		}
		name := found[1 : len(found)-1]
		switch {
		case name[0] == '.':
			return `"` + d.Prefix + name[1:] + `"`
		case d.Schema != "":
			return `"` + d.Schema + `"."` + d.Prefix + name + `"`
		default:
			return `"` + d.Prefix + name + `"`
		}
	})
}

// Pick returns the text for this dialect.
func (d Dialect) Pick(postgres, sqlite string) string {
	if d.Postgres {
		return postgres
	}
	return sqlite
}

// A DB is a database and the names of our tables in it. It is safe for concurrent use.
type DB struct {
	Dialect
	gorm  *gorm.DB
	pool  *sql.DB
	texts sync.Map // portable text to expanded text

	writer *writer // nil on PostgreSQL
	// lent counts transactions open to handlers, which must leave the pool a connection.
	lent chan struct{}
}

// New wraps the application's database.
func New(db *gorm.DB, dialect Dialect) (*DB, error) {
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("get the connection pool: %w", err)
	}
	d := &DB{Dialect: dialect, gorm: db, pool: pool}
	share := unlimitedPoolShare
	if size := pool.Stats().MaxOpenConnections; size > 0 {
		share = max(1, size-1)
	}
	if !d.Postgres {
		// With one in the writers' queue, the bus's own commits take turns with handlers.
		d.writer, share = newWriter(), 1
	}
	d.lent = make(chan struct{}, share)
	return d, nil
}

// HasOneWriter reports whether a handler's open transaction keeps every other write waiting.
func (d *DB) HasOneWriter() bool { return !d.Postgres || d.pool.Stats().MaxOpenConnections == 1 }

// Gorm returns the application's handle.
func (d *DB) Gorm() *gorm.DB { return d.gorm }

// Close closes the application's pool.
func (d *DB) Close() error {
	if d.writer != nil {
		d.writer.retireIfIdle()
	}
	return d.pool.Close()
}

func (d *DB) expand(text string) string {
	expanded, ok := d.texts.Load(text)
	if !ok {
		expanded = d.Expand(text)
		d.texts.Store(text, expanded)
	}
	return expanded.(string)
}
