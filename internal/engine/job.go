package engine

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A job is a message in memory.
type job struct {
	// These do not change once it has been routed.
	Message
	plan       Plan
	unroutable error
	arrival    int64
	size       int
	attempts   int      // spent before it came into memory
	inbox      store.ID // its row there, or zero if it has no use for one
	recorded   bool     // it has been checked against the inbox and entered in it

	// The dispatcher may store a job while it runs, so these are shared with the runner.
	receipt atomic.Pointer[receipt]      // nil once the transport has been answered
	row     atomic.Pointer[store.Parked] // nil unless it is in the store, on lease to us
	excuses atomic.Int64                 // see excuse

	// hints are keys to load beside its own: those that its handlers are known to set, and its targets'
	// marks. The runner adds to them, and the dispatcher reads them when the job is in no lane.
	hints []store.Key
	// taken is the row that its commit takes out of the store. It is passed on like hints.
	taken *store.Parked

	turn // the scheduler's
}

// storedJob returns the job of a row that is on lease to us.
func storedJob(row *store.Parked) *job {
	j := &job{arrival: row.Arrival, size: weigh(row.Message), attempts: int(row.Attempts), inbox: row.Inbox, recorded: row.Stage == store.Recorded}
	j.Message = Message{row.Message, row.User, row.Stage != store.Received, row.Only, decodeFailures(row.Failures)}
	j.row.Store(row)
	j.excuses.Store(row.Excuses)
	j.stored, j.inLine, j.position = true, row.Position != 0, row.Position
	return j
}

// route runs the user's decoder and correlation rules.
func (j *job) route(c *Config) {
	failures := len(j.Failures)
	j.unroutable = Protect(func() error { return c.Route(&j.Message, &j.plan) })
	if j.unroutable != nil {
		j.plan.Targets = nil
	}
	if len(j.Failures) < failures { // its ordinary handlers start afresh
		j.attempts = 0
	}
	if !j.recorded && !j.plan.Unadmitted {
		j.inbox = store.InboxID(c.Endpoint, cmp.Or(j.plan.Identity, j.ID()))
	}
	if j.plan.Names == nil {
		j.plan.Names = []store.Name{store.NameOf(j.Type())}
	}
	for i := range j.plan.Targets {
		t := &j.plan.Targets[i]
		if t.Key.Name != "" {
			t.keyID = t.Key.ID(c.Endpoint, t.Saga)
		} else if t.Mark.Name != "" {
			j.hints = append(j.hints, store.Key{ID: t.Mark.ID(c.Endpoint, t.Saga), Saga: t.Saga, KeyName: t.Mark})
		}
	}
	j.gate, j.ordered = j.plan.Gate, len(j.lines()) > 0
	j.resolve(&store.Snapshot{})
}

// lines returns the keys and instances among whose messages the job keeps its place.
func (j *job) lines() (lines []store.ID) {
	add := func(line store.ID) {
		if !line.IsZero() && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	add(j.plan.Timeout.Instance)
	for i := range j.plan.Targets {
		if t := &j.plan.Targets[i]; !t.Unwanted {
			add(cmp.Or(t.keyID, t.Instance))
		}
	}
	return lines
}

// subjects calls visit for each key, or else instance, that the job is decided on.
func (j *job) subjects(visit func(key store.Key)) {
	if owner := j.plan.Timeout.Instance; !owner.IsZero() {
		visit(store.Key{Instance: owner})
	}
	for i := range j.plan.Targets {
		if t := &j.plan.Targets[i]; !t.keyID.IsZero() || !t.Instance.IsZero() {
			visit(store.Key{ID: t.keyID, Saga: t.Saga, KeyName: t.Key, Instance: t.Instance})
		}
	}
	for _, hint := range j.hints {
		visit(hint)
	}
}

// request adds the rows that the job is decided on.
func (j *job) request(r *store.Request) {
	if !j.inbox.IsZero() {
		r.Inbox = append(r.Inbox, j.inbox)
	}
	if row := j.row.Load(); row != nil {
		r.Parked = append(r.Parked, row.ID)
	}
	j.subjects(func(key store.Key) {
		if key.ID.IsZero() {
			r.Instances = append(r.Instances, key.Instance)
		} else {
			r.Keys = append(r.Keys, key.ID)
		}
	})
}

// resolve sets refs to the message's id, what it names, the instances that this leads to, and all their keys.
func (j *job) resolve(loaded *store.Snapshot) {
	j.refs = slices.Grow(j.refs[:0], 3)
	if !j.inbox.IsZero() {
		j.refs = append(j.refs, j.inbox)
	}
	j.subjects(func(key store.Key) {
		id := key.Instance
		if !key.ID.IsZero() {
			j.refs, id = append(j.refs, key.ID), store.ID{}
			if row := loaded.Standing[key.ID]; row.State == store.Live {
				id = row.Instance
			}
		}
		if id.IsZero() {
			return
		}
		j.refs = append(j.refs, id)
		if instance := loaded.Instances[id]; instance != nil && (key.ID.IsZero() || len(instance.Keys) > 1) {
			j.refs = append(j.refs, instance.KeyIDs()...)
		}
	})
}

// copyInto gives a lane's change the rows that the job is decided on.
func (j *job) copyInto(c *store.Change, loaded *store.Snapshot) {
	if !j.inbox.IsZero() {
		c.CopyReceipt(loaded, j.inbox)
	}
	j.subjects(func(key store.Key) {
		if key.ID.IsZero() {
			c.CopyInstance(loaded.Instances[key.Instance])
		} else {
			c.CopyKey(loaded, key.ID, key.Saga, key.KeyName)
		}
	})
}

// hasLostRow reports whether the job's row has changed or gone since it was leased.
func (j *job) hasLostRow(loaded *store.Snapshot) bool {
	row := j.row.Load()
	return row != nil && loaded.Standing[row.ID].Revision != row.Revision
}

// isDuplicate reports whether the inbox has the message, and not because of this very job.
func (j *job) isDuplicate(inbox store.Receipt) bool {
	return !j.recorded && inbox.Has(j.plan.Names)
}

// asRow returns the job as a parked row that waits its turn. It goes on from the one that the job has, if any.
func (j *job) asRow() *store.Parked {
	p := &store.Parked{ID: sqldb.NewID(), State: store.Waiting, Cause: store.WaitsItsTurn, Message: j.Message.Message, User: j.User, Arrival: j.arrival}
	if row := j.row.Load(); row != nil {
		*p = *row
	}
	switch {
	case j.plan.Unadmitted:
		p.Stage = store.Received
	case !j.recorded:
		p.Stage = store.Admitted
	}
	p.Due, p.Owner, p.Behind, p.Ahead, p.Position = 0, store.ID{}, store.ID{}, store.ID{}, 0 // the caller's to set
	p.Lines, p.Gate = j.lines(), j.plan.Gate
	p.Attempts, p.Failures, p.Excuses = int64(j.attempts), encodeFailures(j.Failures), j.excuses.Load()
	if at := slices.IndexFunc(j.plan.Targets, func(t Target) bool { return t.Saga != "" }); at >= 0 {
		j.plan.Targets[at].label(p)
	}
	return p
}

// markRecorded says in a row of the job that the commit which writes it has the message in the inbox.
func (j *job) markRecorded(p *store.Parked) {
	if !j.plan.Unadmitted {
		p.Stage, p.Inbox = store.Recorded, j.inbox
	}
}

// label tells operators where the message was going.
func (t *Target) label(p *store.Parked) {
	if t.keyID.IsZero() || t.keyID != p.KeyID {
		p.Instance = t.Instance
	}
	p.Saga, p.KeyID, p.KeyName = t.Saga, t.keyID, t.Key
}

// maxExcuses is how often in a row trouble with a message's own commit passes for an outage or a conflict.
// The store has answered a load before each run, so after that the message must be the cause.
const maxExcuses = 10

// excuse counts a run that such trouble has spoilt, and reports whether it spends no attempt.
func (j *job) excuse() bool { return j.excuses.Add(1)%(maxExcuses+1) != 0 }

// commitsAlone reports whether the job shares its commit with no other of its lane. One that may have
// killed a process or spoilt a commit does not, so that the blame falls where it belongs.
func (j *job) commitsAlone() bool {
	row := j.row.Load()
	return j.plan.Alone || j.excuses.Load() > 0 || row != nil && row.Deaths > 0
}
