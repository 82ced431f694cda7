package engine

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// What one attempt may send.
const (
	MaxSends     = 500_000
	MaxSendBytes = 256 << 20
)

// transactionGrace is how long past its deadline a handler may keep its transaction.
const transactionGrace = 2 * time.Second

var (
	// ErrAttemptOver is the error of using an attempt after its handlers have returned.
	ErrAttemptOver = errors.New("sagabus: the handler has returned, so its message's commit takes nothing more; finish the work before returning")
	// errRerun ends an attempt whose lane must load again. Handlers see it only from their transaction.
	errRerun = errors.New("sagabus: the saga was changed meanwhile; the message will be handled again")
)

// An Attempt is one run of a message's handlers. Nothing that it does has any effect unless it
// succeeds. Its methods are safe for concurrent use.
type Attempt struct {
	*Message
	Name   string // that of the Plan
	Number int    // from 1
	// Trace is the traceparent stored with the first instance that the message reaches.
	Trace string

	// These are the lane's goroutine's.
	owner     *run
	job       *job
	longest   time.Duration     // of its handlers' deadlines
	annotated map[string]string // the headers, if Annotate has changed them
	drafts    []*store.Draft
	entries   []*store.Entry

	mu         sync.Mutex // guards the rest, and the owner while a handler runs
	deadlines  []*deadline
	calling    *Target
	keys       map[string]*Target // idempotency keys, and who asked for them
	isNamesake bool               // a message of another name owns its id; known once keys is not nil
	sends      []*store.Outgoing
	sendBytes  int
	passed     []func(*store.Change)
	tx         *sqldb.Shared // open once a handler has asked for it
	// fate, unless its err is nil, is how the attempt ends whatever its handlers return.
	fate    outcome
	earlier verdict // of the earlier jobs of the lane, if they failed to commit
	over    bool
}

// Send records a message to be sent.
func (a *Attempt) Send(m *store.Outgoing) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return ErrAttemptOver
	}
	a.sendBytes += m.Size()
	if len(a.sends) < MaxSends && a.sendBytes <= MaxSendBytes {
		a.sends = append(a.sends, m)
		return nil
	}
	a.doom(failed, Permanentf("the handler sends more than the limit of %d messages or %d MiB; send a part, and then a message to itself for the rest",
		MaxSends, MaxSendBytes>>20))
	return a.fate.err
}

// PassOn records a message for [store.Change.Deliver].
func (a *Attempt) PassOn(m transport.Message, saga string, instance store.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.passed = append(a.passed, func(c *store.Change) { c.Deliver(m, saga, instance) })
}

// Fail makes the attempt fail, whatever its handlers return.
func (a *Attempt) Fail(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.doom(failed, err)
}

func (a *Attempt) doom(how ending, err error) {
	if a.fate.err == nil {
		a.fate = outcome{how, err}
	}
}

// Annotate adds a header for the message's later attempts to see. Only Wrap may call it.
func (a *Attempt) Annotate(name, value string) {
	a.annotated = maps.Clone(a.Headers)
	a.annotated[name] = value
}

// DB returns the message's transaction. The first call commits the lane's earlier messages, with no
// connection held, and then begins it. The deadline does not run meanwhile.
func (a *Attempt) DB(ctx context.Context) *gorm.DB {
	a.mu.Lock()
	defer a.mu.Unlock()
	db := a.owner.config.Store.DB()
	if a.over {
		return db.Broken(ctx, ErrAttemptOver)
	}
	if a.tx == nil && a.fate.err == nil {
		a.begin(ctx)
	}
	if a.tx == nil {
		return db.Broken(ctx, a.fate.err)
	}
	return a.tx.Gorm(ctx)
}

func (a *Attempt) begin(ctx context.Context) {
	if err := ctx.Err(); err != nil { // the handler has used up its time on something else
		a.doom(failed, err)
		return
	}
	ends, _ := a.deadlines[0].Deadline()
	left := time.Until(ends)
	for _, d := range a.deadlines {
		defer d.pause()()
	}
	if len(a.owner.results) > 0 {
		if v := a.owner.await(); !v.written {
			a.earlier = v
			a.doom(laneEnded, errRerun)
			return
		}
	}
	tx, err := a.owner.config.Store.DB().Share(ctx)
	if err != nil {
		if ctx.Err() == nil {
			a.owner.noteOutage(err)
		}
		a.doom(excused, err)
		return
	}
	if err := tx.EndAfter(ctx, left+transactionGrace); err != nil {
		_ = tx.Rollback() // the first error says it all
		a.doom(excused, err)
		return
	}
	a.tx = tx
}

// AttemptIn returns the attempt whose handler was given ctx, or nil.
func AttemptIn(ctx context.Context) *Attempt {
	a, _ := ctx.Value((*Attempt)(nil)).(*Attempt)
	return a
}

// TransactionIn returns the open transaction on s of the handler that was given ctx, or nil.
func TransactionIn(ctx context.Context, s *store.Store) *sqldb.Shared {
	a := AttemptIn(ctx)
	if a == nil || a.owner.config.Store != s {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return nil
	}
	return a.tx
}

// StandsFor returns the failure that the running failure handler is to deal with.
func (a *Attempt) StandsFor() Failure {
	a.mu.Lock()
	defer a.mu.Unlock()
	return *a.calling.StandsFor
}

// Transport returns that of the attempt's endpoint.
func (a *Attempt) Transport() transport.Transport { return a.owner.config.Transport }

// Log returns the logger of the attempt's endpoint.
func (a *Attempt) Log() *slog.Logger { return a.owner.monitor.log }
