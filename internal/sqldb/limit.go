package sqldb

import (
	"context"
	"errors"
	"math"
	"strconv"
	"sync/atomic"
	"time"
)

// ErrExpired is the error of a shared transaction that has outlasted its time.
var ErrExpired = errors.New("sagabus: the message's transaction was rolled back, as the handler kept it past its deadline")

// serverSlack lets the process end a transaction before the server does, which costs the connection.
const serverSlack = time.Second

// A limit is when a shared transaction ends at the latest.
type limit struct {
	ends  time.Time
	timer *time.Timer
	told  atomic.Int64 // the time that was left when the server was last told
}

// EndAfter rolls the transaction back unless it has ended within d. PostgreSQL is told to do the same,
// in case this process is frozen. Call it before the transaction is lent.
func (s *Shared) EndAfter(ctx context.Context, d time.Duration) error {
	s.limit = &limit{ends: time.Now().Add(d)}
	s.limit.timer = time.AfterFunc(d, func() {
		s.trouble.Store(&ErrExpired)
		s.release()
	})
	return s.tellServer(ctx, d)
}

// tighten tells the server again, now and then, since it counts from each statement.
func (s *Shared) tighten(ctx context.Context) {
	if s.limit == nil {
		return
	}
	if left := time.Until(s.limit.ends); time.Duration(s.limit.told.Load())-left > serverSlack {
		_ = s.tellServer(ctx, left) // the statement that follows fails as well, and says why
	}
}

func (s *Shared) tellServer(ctx context.Context, left time.Duration) error {
	s.limit.told.Store(int64(left))
	if !s.db.Postgres {
		return nil
	}
	// A lower statement_timeout of the application's stands.
	const query = `SELECT set_config('idle_in_transaction_session_timeout', $1::text, true), set_config('statement_timeout',
		least(nullif(extract(epoch FROM current_setting('statement_timeout')::interval) * 1000, 0), $1::text::numeric)::bigint::text, true)`
	millis := min(max(left, 0).Milliseconds()+serverSlack.Milliseconds(), math.MaxInt32)
	_, err := s.tx.ExecContext(ctx, query, strconv.FormatInt(millis, 10))
	return err
}

// lift takes the limit off, and reports false if it has struck already.
func (l *limit) lift() bool { return l == nil || l.timer.Stop() }
