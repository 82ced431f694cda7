// Package store holds the bus's rows and the statements on them. It knows keyed, revisioned state,
// and none of the user's types. The tables are made by package persistence.
//
// Work goes in three steps: Load a Snapshot for many messages, decide on a private Change for each
// lane, and Commit many changes, each only if what it was decided on still holds.
package store

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
)

const (
	// Lease is how long a row that a process is working on is left alone by the others.
	Lease = 15 * time.Second
	// DefaultRetention is how long message ids, marks on finished keys and late messages are kept.
	DefaultRetention = 7 * 24 * time.Hour
)

// ID is the primary key of a row.
type ID = sqldb.ID

// An Instant is a time by the store's clock, in Unix microseconds. Zero is no time.
type Instant int64

// Immediately is the due time of what need not wait.
const Immediately Instant = 1

// At returns t as an Instant.
func At(t time.Time) Instant { return Instant(t.UnixMicro()) }

// Add returns the instant d later, rounded up.
func (i Instant) Add(d time.Duration) Instant {
	micros := d.Microseconds()
	if d%time.Microsecond > 0 {
		micros++
	}
	return i + Instant(micros)
}

// Earliest returns the earlier of two times, of which either may be zero for none.
func Earliest(a, b Instant) Instant {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return i.Time().Sub(earlier.Time()) }

// Time returns the instant in UTC, and the zero time for zero.
func (i Instant) Time() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(i)).UTC()
}

// A Store is the tables in one database. It is safe for concurrent use.
type Store struct {
	db      *sqldb.DB
	clock   func() time.Time // nil when the time is PostgreSQL's
	reading atomic.Pointer[clockReading]
}

// A clockReading is the database's time, and our own just before we asked for it.
type clockReading struct {
	database Instant
	asked    time.Time
}

// New returns the store in a migrated database. A nil clock means the database's own.
func New(ctx context.Context, db *sqldb.DB, clock func() time.Time) (*Store, error) {
	if clock == nil && !db.Postgres {
		clock = time.Now
	}
	s := &Store{db: db, clock: clock}
	return s, db.Read(ctx, func(tx *sqldb.Tx) error {
		_, err := s.ReadClock(tx)
		return err
	})
}

// DB returns the database.
func (s *Store) DB() *sqldb.DB { return s.db }

// Now estimates the store's time without I/O. It errs on the late side, so a due time computed from
// it is never early. Whether something is due is judged by ReadClock.
func (s *Store) Now() Instant {
	if s.clock != nil {
		return At(s.clock())
	}
	r := s.reading.Load()
	return r.database.Add(time.Since(r.asked))
}

// Stamp says when a message arrived. It is Now, except that it moves under a test's clock too.
func (s *Store) Stamp() int64 {
	if s.clock != nil {
		return time.Now().UnixMicro()
	}
	return int64(s.Now())
}

// ReadClock returns the store's time.
func (s *Store) ReadClock(tx *sqldb.Tx) (Instant, error) {
	if s.clock != nil {
		return s.Now(), nil
	}
	r := &clockReading{asked: time.Now()}
	err := tx.Each([]any{&r.database}, func() { s.reading.Store(r) },
		"SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")
	return r.database, err
}

// rereadClockAfter is how old the estimate of the database's clock may get while a bus runs.
const rereadClockAfter = 2 * time.Second

// freshNow is Now, after reading the database's clock again if the estimate has grown old.
func (s *Store) freshNow(tx *sqldb.Tx) (Instant, error) {
	if r := s.reading.Load(); r != nil && time.Since(r.asked) > rereadClockAfter {
		if _, err := s.ReadClock(tx); err != nil {
			return 0, err
		}
	}
	return s.Now(), nil
}

// Clean makes any text fit a text column: valid UTF-8, no NUL, and about limit bytes at most.
func Clean(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
