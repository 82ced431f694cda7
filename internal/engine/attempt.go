package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// ErrAttemptOver is the error of using an attempt after its handlers have returned.
var ErrAttemptOver = errors.New("sagabus: the handler has returned, so its message's commit takes nothing more; finish the work before returning")

// An Attempt is one run of a message's handlers. Nothing that it does has any effect unless it
// succeeds. Its methods are safe for concurrent use.
type Attempt struct {
	*Message
	Name   string // that of the Plan
	Number int    // from 1
	// Trace is the traceparent stored with the first instance that the message reaches.
	Trace string

	lane     *lane
	job      *job
	deadline time.Duration // the longest of its handlers
	drafts   []*store.Draft
	entries  []*store.Entry

	mu      sync.Mutex // guards the rest, and the lane while a handler runs
	sends   []*store.Outgoing
	passed  []func(*store.Change)
	err     error
	calling *Target
	keys    map[string]*Target // idempotency keys, and who asked for them
	over    bool
	shared  bool // a handler has the transaction
	void    bool // it ended through no fault of the message, and does not count
}

// Send records a message for the outbox.
func (a *Attempt) Send(m *store.Outgoing) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return ErrAttemptOver
	}
	a.sends = append(a.sends, m)
	return nil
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
	if a.err == nil {
		a.err = err
	}
}

// Annotate adds a header for the message's later attempts to see. Only Wrap may call it.
func (a *Attempt) Annotate(name, value string) {
	headers := maps.Clone(a.Headers)
	headers[name] = value
	a.Headers = headers
}

// DB returns the message's transaction. The first call commits the lane's earlier messages, with no
// connection held, and then begins it.
func (a *Attempt) DB(ctx context.Context) *gorm.DB {
	a.mu.Lock()
	defer a.mu.Unlock()
	l, db := a.lane, a.lane.Store.DB()
	if a.over {
		return db.Broken(ctx, ErrAttemptOver)
	}
	if a.shared {
		return l.tx.Gorm(ctx)
	}
	if a.err == nil {
		a.err = a.begin(ctx)
	}
	if a.err != nil {
		return db.Broken(ctx, a.err)
	}
	a.shared = true
	return l.tx.Gorm(ctx)
}

func (a *Attempt) begin(ctx context.Context) (err error) {
	l := a.lane
	if err := ctx.Err(); err != nil { // the handler has used up its time on something else
		return err
	}
	if l.flush() != nil {
		a.void = true
		return errLost
	}
	if l.tx == nil {
		l.tx, err = l.Store.DB().Share(ctx)
		a.void = err != nil && a.job.excused()
	}
	return err
}

// maxExcuses is how often in a row trouble with a message's own transaction passes for an outage or a
// conflict. The store has answered a load before each run, so after that the handler must be the cause.
const maxExcuses = 10

// excused reports whether a run that such trouble has spoilt spends no attempt.
func (j *job) excused() bool {
	j.excuses++
	return j.excuses%(maxExcuses+1) != 0
}

// ClaimKey fails the attempt if another of its handlers has had the same idempotency key.
func (a *Attempt) ClaimKey(key, purpose string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if owner, ok := a.keys[key]; ok && owner != a.calling && a.err == nil {
		a.err = Permanentf("two handlers of the message ask for the idempotency key for %s, so the second call would be dropped; give each its own purpose", purpose)
	}
	if a.keys == nil {
		a.keys = map[string]*Target{}
	}
	a.keys[key] = a.calling
}

// AttemptIn returns the attempt whose handler was given ctx, or nil.
func AttemptIn(ctx context.Context) *Attempt {
	a, _ := ctx.Value((*Attempt)(nil)).(*Attempt)
	return a
}

// TransactionIn returns the open transaction on s of the handler that was given ctx, or nil.
func TransactionIn(ctx context.Context, s *store.Store) *sqldb.Shared {
	a := AttemptIn(ctx)
	if a == nil || a.lane.Store != s {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return nil
	}
	return a.lane.tx
}

// StandsFor returns the failure that the running failure handler is to deal with.
func (a *Attempt) StandsFor() Failure {
	a.mu.Lock()
	defer a.mu.Unlock()
	return *a.calling.StandsFor
}

// Transport returns that of the attempt's endpoint.
func (a *Attempt) Transport() transport.Transport { return a.lane.Transport }

// Log returns the logger of the attempt's endpoint.
func (a *Attempt) Log() *slog.Logger { return a.lane.monitor.log }

// run calls the handlers. After a failure, the lane has no transaction open.
func (a *Attempt) run(calls []call) error {
	l := a.lane
	for _, c := range calls {
		a.deadline = max(a.deadline, c.Deadline)
		if c.instance != nil && a.Trace == "" {
			a.Trace = c.instance.Trace
		}
	}
	ctx, cancel := context.WithTimeout(context.WithValue(l.handling, (*Attempt)(nil), a), a.deadline)
	defer cancel()
	err := Protect(func() error {
		return l.Wrap(ctx, a, func(ctx context.Context) error { return a.callAll(ctx, calls) })
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over = true; err == nil {
		err = a.err
	}
	if err == nil && l.Discard != nil && l.Discard(a.Message) {
		a.void = true
	}
	if err == nil && !a.void {
		return nil
	}
	outage := l.rollback()
	switch {
	case a.void || l.handling.Err() != nil:
		a.void = true
	case ctx.Err() != nil:
		err = overdue(a.deadline, err)
	case a.shared && (outage != nil && !interrupted(err) || sqldb.IsContention(err) || sqldb.IsUnavailable(err)):
		a.void = a.job.excused()
		l.noteOutage(outage)
	}
	return err
}

func overdue(deadline time.Duration, err error) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	}
	return fmt.Errorf("the handler ran past its deadline of %s: %w", deadline, err)
}

// interrupted reports whether the handler cut a statement short, which costs it the connection.
func interrupted(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

func (a *Attempt) callAll(ctx context.Context, calls []call) error {
	for _, c := range calls {
		if err := Protect(func() error { return a.call(ctx, c) }); err != nil {
			return &targetError{c.Target, err}
		}
	}
	return nil
}

func (a *Attempt) call(ctx context.Context, c call) (err error) {
	if c.Deadline < a.deadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Deadline)
		defer func() {
			if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				err = overdue(c.Deadline, err)
			}
			cancel()
		}()
	}
	a.mu.Lock()
	before := len(a.sends)
	a.calling = c.Target
	a.mu.Unlock()
	var draft *store.Draft
	switch {
	case c.mark != nil:
		err = c.Late(ctx, a, *c.mark)
	case c.Saga == "":
		err = c.Run(ctx, a, nil)
	default:
		draft = c.draft()
		err = c.Run(ctx, a, draft)
	}
	sends, failure := a.progress()
	if failure != nil {
		err = failure
	}
	if err != nil || draft == nil {
		return err
	}
	a.drafts = append(a.drafts, draft)
	if c.History > 0 {
		a.entries = append(a.entries, a.entry(c, draft, slices.Concat(sends[before:], draft.Scheduled)))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lane.change.CheckKeys(draft)
}

func (a *Attempt) progress() ([]*store.Outgoing, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sends, a.err
}

func (c call) draft() *store.Draft {
	if c.instance == nil {
		return &store.Draft{IsNew: true, Instance: store.Instance{ID: sqldb.NewID(), Saga: c.Saga, Meta: store.Meta{Keys: []store.KeyName{c.Key}}}}
	}
	draft := &store.Draft{Instance: *c.instance}
	if !c.Token.IsZero() {
		draft.Timeouts = slices.DeleteFunc(slices.Clone(draft.Timeouts), c.isTimeout)
	}
	return draft
}

func (a *Attempt) entry(c call, d *store.Draft, sends []*store.Outgoing) *store.Entry {
	now := a.lane.Store.Now()
	body, _ := Unpack(a.Message.Message) // it has been decoded, so this cannot fail
	e := &store.Entry{
		ID: sqldb.NewID(), Instance: d.ID, Saga: d.Saga, At: now, Expires: now.Add(c.History),
		MessageID: a.ID(), Type: a.Name, Body: body,
		Version: d.Version, Status: d.Status, Data: d.Data, Ending: d.Ending,
	}
	for _, m := range sends {
		sent := store.Sent{ID: m.Message.ID(), Type: m.Type(), Queue: m.Queue, Topic: m.Topic, Body: m.Body}
		if m.Due != store.Immediately {
			sent.Due = m.Due
		}
		e.Sent = append(e.Sent, sent)
	}
	return e
}

// save adds what a successful attempt did to the lane's change.
func (a *Attempt) save(j *job) {
	change := a.lane.change
	change.Send(a.sends...)
	for _, deliver := range a.passed {
		deliver(change)
	}
	for _, draft := range a.drafts {
		change.Save(draft, j.ID())
	}
	for _, entry := range a.entries {
		change.Record(entry)
	}
	j.hints = append(j.hints, change.Assumed()...)
}

// A targetError says which target failed.
type targetError struct {
	*Target
	err error
}

func (e *targetError) Error() string { return e.err.Error() }
func (e *targetError) Unwrap() error { return e.err }
