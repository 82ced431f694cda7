// Package storetest opens stores for our own tests, and gives them a clock to move.
package storetest

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/persistence/sqlite"
)

// OpenDB opens a postgres:// URL or a SQLite path until the test ends.
func OpenDB(t testing.TB, address string) *gorm.DB {
	t.Helper()
	open := sqlite.Open
	if strings.HasPrefix(address, "postgres://") {
		open = postgres.Open
	}
	db, err := open(address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if pool, err := db.DB(); err == nil {
			_ = pool.Close()
		}
	})
	return db
}

// Open returns a store with a pool of its own, as another process would have. The clock may be nil.
func Open(t testing.TB, address string, clock *Clock) *persistence.Store {
	t.Helper()
	var config persistence.Config
	if clock != nil {
		config.Clock = clock.Now
	}
	store, err := persistence.New(t.Context(), OpenDB(t, address), config)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// A Clock stands still until it is moved. The zero value is ready for use.
type Clock struct{ moved atomic.Int64 }

// Now returns the clock's time.
func (c *Clock) Now() time.Time {
	return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(c.moved.Load()))
}

// Advance moves the clock on.
func (c *Clock) Advance(d time.Duration) { c.moved.Add(int64(d)) }
