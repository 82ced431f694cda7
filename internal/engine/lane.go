package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

const (
	// A lane starts no further job after laneTime or laneBytes, so that what it has done commits.
	laneTime  = 100 * time.Millisecond
	laneBytes = 4 << 20
	// A lane that adds lightChange bytes or more keeps its slot until they are written, so that handlers
	// cannot fill the memory faster than the database empties it.
	lightChange = 16 << 10
	// After lockAfter losses in a row, a lane locks its instances before it runs, so that no process
	// loses a busy instance for ever.
	lockAfter = 3
	lockWait  = 5 * time.Second
	// Few lanes wait for locks at once, as each has a slot and a connection meanwhile.
	maxLockWaiters = 8
)

// errLost ends an attempt whose lane must load again. Handlers see it only from their transaction.
var errLost = errors.New("sagabus: the saga was changed meanwhile; the message will be handled again")

// A lane runs jobs that share refs, in order, on one change.
type lane struct {
	*Engine
	jobs   []*job
	refs   []store.ID
	formed time.Time
	bytes  int

	change *store.Change
	tx     *sqldb.Shared // open while the lane has locks, or a handler has the transaction
	seen   []store.ID    // message ids that are in the inbox or in the change
	holds  map[store.ID]store.Standing

	// jobs[:committed] are done, and jobs[committed:applied] are in the change.
	committed, applied int
	// setback is set if jobs[committed] must run again after a wait; lost, if the change is void too.
	setback, lost bool
}

func (l *lane) full() bool { return len(l.jobs) == l.jobs[0].laneSize }

// add takes in a job, and the other lanes that it ties to this one.
func (l *lane) add(j *job, others []*lane, owners map[store.ID]*lane) {
	own := func(refs []store.ID) {
		for _, ref := range refs {
			if owners[ref] != l {
				owners[ref], l.refs = l, append(l.refs, ref)
			}
		}
	}
	for _, other := range others {
		own(other.refs)
		l.jobs, other.jobs = append(l.jobs, other.jobs...), nil
	}
	if len(others) > 0 {
		slices.SortStableFunc(l.jobs, compareJobs)
	}
	own(j.refs)
	l.jobs = append(l.jobs, j)
}

// prepare copies all that the lane needs, so that a slow lane does not keep the snapshot alive.
func (l *lane) prepare(loaded *store.Snapshot) {
	l.formed, l.change = time.Now(), l.Store.NewChange(l.Endpoint, l.Retention)
	for _, j := range l.jobs {
		j.loadedIn = 0
		j.copyInto(l.change, loaded)
		if _, seen := loaded.Standing[j.inbox]; seen {
			l.seen = append(l.seen, j.inbox)
		}
		if !j.holdEnd.IsZero() {
			if l.holds == nil {
				l.holds = map[store.ID]store.Standing{}
			}
			l.holds[j.holdEnd] = loaded.Standing[j.holdEnd]
		}
	}
	l.bytes = l.change.Size()
}

func (l *lane) run() {
	returned := false
	defer func() {
		if !returned { // a handler called runtime.Goexit, as t.Fatal does
			_ = l.rollback()
			if j := l.jobs[l.applied]; !j.excused() {
				j.planErr = errors.New("the handler ended its goroutine with runtime.Goexit")
			}
			l.lost = true
			l.end()
		}
	}()
	switch first := l.jobs[0]; {
	case !first.suspect.IsZero():
		l.runSuspect(first)
	case first.losses >= lockAfter && l.change.HasInstances() && !l.lock():
		l.lost = true
	default:
		l.runJobs()
	}
	returned = true
	if l.tx == nil && !l.lost && l.applied > l.committed && l.change.Size() < l.bytes+lightChange {
		// The usual case: nobody waits for the commit, and the lane's slot is free at once.
		l.commits.put(commit{l.change, l.hasFailures(), func() {
			l.settle()
			l.end()
		}})
		return
	}
	_ = l.flush()    // it sets lost
	_ = l.rollback() // of a lock that no job needed
	l.end()
}

func (l *lane) runJobs() {
	start := time.Now()
	for i, j := range l.jobs {
		if l.receiving.Err() != nil || j.abandoned() || i > 0 && !l.admits(j) {
			return
		}
		if i > 0 && (time.Since(start) > laneTime || l.change.Size() > l.bytes+laneBytes) {
			// A short lane next, so that most of a slow instance's jobs can be shelved.
			j.laneSize = 2 * i
			return
		}
		if j.plan.Alone && l.flush() != nil {
			return
		}
		if !l.apply(j) || l.change.Unsettled() {
			return
		}
	}
}

// admits reports whether the slots that the lane holds are enough for j.
func (l *lane) admits(j *job) bool {
	return j.suspect.IsZero() && (j.plan.Limit == 0 || j.plan.gateName() == l.jobs[0].plan.gateName())
}

func (l *lane) lock() bool {
	if !l.lockWaiters.TryAcquire(1) {
		return false
	}
	defer l.lockWaiters.Release(1)
	ctx, cancel := context.WithTimeout(l.receiving, lockWait)
	defer cancel()
	var err error
	if l.tx, err = l.Store.DB().Share(ctx); err != nil {
		return false
	}
	locked := false
	err = l.tx.Use(ctx, func(tx *sqldb.Tx) (err error) {
		if err = tx.EndIfIdleFor(l.longestDeadline()); err == nil {
			locked, err = l.change.Lock(tx)
		}
		return err
	})
	return locked && err == nil
}

func (l *lane) longestDeadline() (longest time.Duration) {
	for _, j := range l.jobs {
		for _, t := range j.plan.Targets {
			longest = max(longest, t.Deadline)
		}
	}
	return longest
}

// flush commits the jobs applied so far, and waits for the outcome. It returns errLost, or the
// error with which the lane's own transaction failed.
func (l *lane) flush() error {
	if l.lost {
		return errLost
	}
	if l.applied == l.committed {
		return nil
	}
	var err error
	if tx := l.tx; tx != nil {
		l.tx = nil
		err = l.commitIn(tx, l.change)
	} else {
		done := make(chan struct{})
		l.commits.put(commit{l.change, l.hasFailures(), func() { close(done) }})
		select {
		case <-done:
		case <-l.serving.Done():
			l.lost = true
			return errLost
		}
	}
	if l.settle(); l.lost && err == nil {
		return errLost
	}
	return err
}

func (l *lane) hasFailures() bool {
	return slices.ContainsFunc(l.jobs[l.committed:l.applied], func(j *job) bool { return j.report.err != nil })
}

// settle takes in the outcome of a commit.
func (l *lane) settle() {
	if l.lost = l.change.Lost; l.lost {
		return
	}
	l.change.Continue()
	l.finish(l.jobs[l.committed:l.applied])
	l.committed = l.applied
}

// rollback ends the lane's transaction, if it has one, and returns an outage that befell it.
func (l *lane) rollback() error {
	tx := l.tx
	if l.tx = nil; tx == nil {
		return nil
	}
	return tx.Rollback()
}

// end gives the lane, with the jobs that are not done, back to the scheduler.
func (l *lane) end() {
	if rest := l.jobs[l.committed:]; len(rest) > 0 && (l.lost || l.setback) {
		first := rest[0]
		if first.losses++; first.losses > 1 {
			first.notBefore = time.Now().Add(backoff(time.Millisecond, 2*time.Second, first.losses))
		}
		if l.lost {
			l.monitor.Count(Conflict, first.plan.Name, 0)
		}
	}
	l.ended.put(l)
	l.arrived.ready.raise()
}
