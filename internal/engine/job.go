package engine

import (
	"cmp"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// The end of a hold is a message of our own. Its id is that of the held row.
const (
	typeHoldEnded = "sagabus.hold-ended"
	headerHeldKey = "sagabus-held-key"
)

// heldLabel is that message's body, for the log.
type heldLabel struct{ Type, MessageID, Saga, Key string }

// A job is a message in memory. It belongs to the scheduler or to one lane, never to both.
type job struct {
	Message
	plan    Plan
	planErr error
	arrival int64
	size    int

	// A job comes from a session, or from the store as parked.
	session *session
	tag     uint64
	parked  *store.Parked
	claimed bool // counted against the limit on claimed rows

	inbox   store.ID // zero if the message is not to be checked against the inbox
	holdEnd store.ID // the held row, if this is the end of a hold
	strike  store.ID // set while a redelivered message has yet to be counted
	strikes int64
	suspect store.ID // set if the message may be what kills processes

	// refs are the message id, keys and instances that the job may touch. Jobs that share one take turns.
	refs     []store.ID
	hints    []store.Key // keys that its handlers are known to set, and its targets' marks
	loadedIn int         // the scheduler's round

	excuses      int // runs in a row that were lost to trouble with its own transaction
	losses       int
	notBefore    time.Time
	blockedSince time.Time
	laneSize     int // if not 0, the most jobs in a lane that this one leads

	report report
}

// A report is what became of a job. It is true only once the lane has committed.
type report struct {
	event      Event // Handled, Duplicate or Void; 0 if the message was only parked
	parked     []*store.Parked
	err        error
	attempt    int
	timeoutDue store.Instant
}

func (e *Engine) deliveredJob(s *session, d transport.Delivery) *job {
	j := &job{Message: Message{Message: d.Message, User: d.User}, session: s, tag: d.Tag, arrival: e.nextArrival()}
	anonymous := strings.TrimSpace(j.ID()) == ""
	if anonymous {
		if j.Headers == nil {
			j.Headers = map[string]string{}
		}
		j.Headers[transport.HeaderID] = sqldb.NewID().String()
	}
	switch {
	case d.Redelivered && anonymous:
		// The body is all there is to know it by. This counts crashes, and never drops a message.
		j.strike = sqldb.Hash(e.Endpoint, j.Type(), string(j.Body))
	case d.Redelivered:
		j.strike = sqldb.Hash(e.Endpoint, j.ID())
	}
	j.size = weigh(j.Message.Message)
	return j
}

func (e *Engine) parkedJob(p *store.Parked) *job {
	j := &job{Message: Message{p.Message, p.User, p.Unadmitted == 0, p.Only, decodeFailures(p.Failures)}, parked: p, arrival: p.Arrival}
	if p.Claims > 1 { // an earlier lease ran out
		j.strike = p.ID
	}
	j.size = weigh(j.Message.Message)
	return j
}

func (e *Engine) route(j *job) {
	if j.Type() == typeHoldEnded {
		// It names the key so as to wait behind a message that is about to take it.
		held, _ := sqldb.ParseID(j.ID())
		if key, _ := sqldb.ParseID(j.Headers[headerHeldKey]); !held.IsZero() && !key.IsZero() {
			j.holdEnd, j.refs = held, []store.ID{held, key}
			return
		}
	}
	j.planErr = Protect(func() error { return e.Route(&j.Message, &j.plan) })
	if j.planErr != nil {
		j.plan.Targets = nil
	}
	if !j.Admitted && !j.plan.Unadmitted {
		j.inbox = store.InboxID(e.Endpoint, cmp.Or(j.plan.Identity, j.ID()))
	}
	for i := range j.plan.Targets {
		if t := &j.plan.Targets[i]; t.Key.Name != "" {
			t.keyID = t.Key.ID(e.Endpoint, t.Saga)
		} else if t.Mark.Name != "" {
			j.hints = append(j.hints, store.Key{ID: t.Mark.ID(e.Endpoint, t.Saga), Saga: t.Saga, KeyName: t.Mark})
		}
	}
	j.resolve(&store.Snapshot{})
}

// nextArrival is the time in microseconds, made to rise strictly. Only the intake calls it.
func (e *Engine) nextArrival() int64 {
	e.lastArrival = max(e.lastArrival+1, e.Store.Stamp())
	return e.lastArrival
}

func compareJobs(a, b *job) int { return cmp.Compare(a.arrival, b.arrival) }

// abandoned reports whether the job's session has ended, so that the transport will deliver it again.
func (j *job) abandoned() bool { return j.session != nil && j.session.life.Err() != nil }

// request adds the rows that the job is decided on.
func (j *job) request(r *store.Request) {
	if !j.inbox.IsZero() {
		r.Inbox = append(r.Inbox, j.inbox)
	}
	if j.parked != nil {
		r.Parked = append(r.Parked, j.parked.ID)
	}
	if !j.holdEnd.IsZero() {
		r.Parked = append(r.Parked, j.holdEnd)
	}
	for _, t := range j.plan.Targets {
		if !t.keyID.IsZero() {
			r.Keys = append(r.Keys, t.keyID)
		} else if !t.Instance.IsZero() {
			r.Instances = append(r.Instances, t.Instance)
		}
	}
	for _, hint := range j.hints {
		r.Keys = append(r.Keys, hint.ID)
	}
}

// resolve sets refs to what the job names, the instances that this leads to, and all their keys.
func (j *job) resolve(loaded *store.Snapshot) {
	if !j.holdEnd.IsZero() {
		return
	}
	if j.refs = j.refs[:0]; j.refs == nil {
		j.refs = make([]store.ID, 0, 3)
	}
	if !j.inbox.IsZero() {
		j.refs = append(j.refs, j.inbox)
	}
	follow := func(key, id store.ID) {
		if !key.IsZero() {
			j.refs = append(j.refs, key)
			if row := loaded.Standing[key]; row.State == store.Live {
				id = row.Instance
			}
		}
		if id.IsZero() {
			return
		}
		j.refs = append(j.refs, id)
		if instance := loaded.Instances[id]; instance != nil && (key.IsZero() || len(instance.Keys) > 1) {
			j.refs = append(j.refs, instance.KeyIDs()...)
		}
	}
	for _, t := range j.plan.Targets {
		follow(t.keyID, t.Instance)
	}
	for _, hint := range j.hints {
		follow(hint.ID, store.ID{})
	}
}

// copyInto gives a lane's change the rows that the job is decided on.
func (j *job) copyInto(c *store.Change, loaded *store.Snapshot) {
	for _, t := range j.plan.Targets {
		if !t.keyID.IsZero() {
			c.CopyKey(loaded, t.keyID, t.Saga, t.Key)
		} else if !t.Instance.IsZero() {
			c.CopyInstance(loaded.Instances[t.Instance])
		}
	}
	for _, hint := range j.hints {
		c.CopyKey(loaded, hint.ID, hint.Saga, hint.KeyName)
	}
}

// row returns the job as a parked row that goes on from the one it came from, if any.
func (j *job) row(state string) *store.Parked {
	p := &store.Parked{Message: j.Message.Message, State: state, User: j.User, Arrival: j.arrival, Only: j.Only, Failures: encodeFailures(j.Failures)}
	if from := j.parked; from != nil {
		p.ID, p.Revision, p.Attempts, p.Inbox = from.ID, from.Revision, from.Attempts, from.Inbox
	} else {
		p.ID = sqldb.NewID()
	}
	p.Inbox = cmp.Or(j.inbox, p.Inbox)
	if j.plan.Unadmitted {
		p.Unadmitted = 1
	}
	for i := range j.plan.Targets {
		if t := &j.plan.Targets[i]; t.Saga != "" {
			t.label(p)
			break
		}
	}
	return p
}

// label tells operators where the message was going.
func (t *Target) label(p *store.Parked) {
	p.Saga, p.KeyID, p.KeyName, p.Instance = t.Saga, t.keyID, t.Key, t.Instance
}
