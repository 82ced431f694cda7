package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// An outcome is how an attempt has ended.
type outcome struct {
	ending ending
	err    error
}

type ending int

const (
	succeeded ending = iota
	failed
	excused   // through no fault of the message, so it does not count
	laneEnded // likewise, as the lane's earlier jobs failed to commit
)

// newAttempt returns the job's next attempt, after the given one of this run, if any.
func (r *run) newAttempt(j *job, last *setback) *Attempt {
	a := &Attempt{Message: &j.Message, Name: j.plan.Name, Number: j.attempts + 1, owner: r, job: j}
	if last != nil {
		a.Number, a.annotated = last.attempts+1, last.headers
	}
	if a.annotated != nil {
		a.Message = new(j.Message)
		a.Headers = a.annotated
	}
	r.attempt = a
	return a
}

// run calls the handlers. Unless they succeed, it leaves no transaction open.
func (a *Attempt) run(calls []call) outcome {
	r := a.owner
	for _, c := range calls {
		a.longest = max(a.longest, c.Deadline)
		if c.instance != nil && a.Trace == "" {
			a.Trace = c.instance.Trace
		}
	}
	ctx := newDeadline(context.WithValue(r.stages.handling, (*Attempt)(nil), a), a.longest)
	defer ctx.cancel()
	a.deadlines = []*deadline{ctx}
	err := Protect(func() error {
		return r.config.Wrap(ctx, a, func(ctx context.Context) error { return a.callAll(ctx, calls) })
	})

	fate := a.close()
	if err == nil {
		err = fate.err
	}
	if err == nil && (r.config.Discard == nil || !r.config.Discard(a.Message)) {
		return outcome{ending: succeeded}
	}
	outage := a.rollback()
	hasTrouble := outage != nil && !interrupted(err) || sqldb.IsContention(err) || sqldb.IsUnavailable(err)
	switch {
	case fate.ending == laneEnded:
		r.conclude(a.earlier, rerun)
		return fate
	case err == nil || fate.ending == excused || r.stages.handling.Err() != nil:
		return outcome{excused, err}
	case ctx.Err() != nil:
		return outcome{failed, overdue(a.longest, err)}
	case a.tx != nil && hasTrouble:
		r.noteOutage(outage)
		if a.job.excuse() {
			return outcome{excused, err}
		}
	}
	return outcome{failed, err}
}

// close keeps goroutines that the handlers have left behind from adding anything.
func (a *Attempt) close() outcome {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.over = true
	return a.fate
}

// rollback ends a closed attempt's transaction, if it has one, and returns an outage that befell it.
func (a *Attempt) rollback() error {
	if a.tx == nil {
		return nil
	}
	return a.tx.Rollback()
}

// abandon ends an attempt whose handler will never return.
func (a *Attempt) abandon() {
	a.close()
	_ = a.rollback() // the attempt has failed already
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
		if err := Protect(func() error { return a.callWithin(ctx, c) }); err != nil {
			return &targetError{c.Target, err}
		}
	}
	return nil
}

// callWithin gives a handler its own deadline, if that is shorter than the attempt's.
func (a *Attempt) callWithin(ctx context.Context, c call) error {
	if c.Deadline == a.longest {
		return a.call(ctx, c)
	}
	own := newDeadline(ctx, c.Deadline)
	defer own.cancel()
	a.mu.Lock()
	a.deadlines = append(a.deadlines, own)
	a.mu.Unlock()
	err := a.call(own, c)
	if err != nil && errors.Is(own.Err(), context.DeadlineExceeded) {
		return overdue(c.Deadline, err)
	}
	return err
}

func (a *Attempt) call(ctx context.Context, c call) (err error) {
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
		draft = a.draftFor(c)
		err = c.Run(ctx, a, draft)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.fate.err != nil {
		return a.fate.err
	}
	if err != nil || draft == nil {
		return err
	}
	a.drafts = append(a.drafts, draft)
	if c.History > 0 {
		a.entries = append(a.entries, a.entry(c, draft, slices.Concat(a.sends[before:], draft.Scheduled)))
	}
	return a.owner.change.CheckKeys(draft)
}

func (a *Attempt) draftFor(c call) *store.Draft {
	if c.instance == nil {
		return &store.Draft{IsNew: true, Instance: store.Instance{ID: sqldb.NewID(), Saga: c.Saga, Meta: store.Meta{Keys: []store.KeyName{c.Key}}}}
	}
	draft := &store.Draft{Instance: *c.instance}
	if token := a.job.plan.Timeout.Token; !token.IsZero() {
		draft.Unlist(token)
	}
	return draft
}

func (a *Attempt) entry(c call, d *store.Draft, sends []*store.Outgoing) *store.Entry {
	now := a.owner.config.Store.Now()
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
func (a *Attempt) save() {
	config, change := a.owner.config, a.owner.change
	for _, m := range a.sends {
		if m.Queue == config.Endpoint && m.Due != store.Immediately {
			change.Defer(m, UserOf(config.Transport))
		} else {
			change.Send(m)
		}
	}
	for _, deliver := range a.passed {
		deliver(change)
	}
	for _, draft := range a.drafts {
		change.Save(draft, a.ID())
	}
	for _, entry := range a.entries {
		change.Record(entry)
	}
	a.job.hints = append(a.job.hints, change.Assumed()...)
}

// UserOf returns the account that receivers see on what a transport sends.
func UserOf(t transport.Transport) string {
	if stamper, ok := t.(transport.Stamper); ok {
		return stamper.User()
	}
	return ""
}

// A targetError says which target failed.
type targetError struct {
	*Target
	err error
}

func (e *targetError) Error() string { return e.err.Error() }
func (e *targetError) Unwrap() error { return e.err }
