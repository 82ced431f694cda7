package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

const (
	// A lane starts no further job after laneTime or laneBytes, so that what it has done commits.
	laneTime  = 100 * time.Millisecond
	laneBytes = 1 << 20
	// A lane that adds lightChange bytes or more keeps its slot until they are written, so that handlers
	// cannot fill the memory faster than the database empties it.
	lightChange = 16 << 10
)

// A runner runs the lanes that get slots, each on a goroutine.
type runner struct {
	config    *Config
	stages    stages
	slots     *slots
	positions *positions
	committer *committer
	monitor   *Monitor
	inbound   *inbound
}

func newRunner(c *Config, s stages, committer *committer, m *Monitor, in *inbound) *runner {
	return &runner{
		config: c, stages: s, committer: committer, monitor: m, inbound: in,
		slots: newSlots(c.Concurrency, c.Limits), positions: newPositions(c.Store.NewBlock),
	}
}

func (r *runner) start(lanes []*lane) {
	for _, l := range lanes {
		go r.work(l)
	}
}

// work runs a lane, and then each one to which its slot passes.
func (r *runner) work(l *lane) {
	growStack()
	var current *run
	defer func() {
		if l != nil { // a handler called runtime.Goexit, as t.Fatal does
			current.blame(errors.New("the handler ended its goroutine with runtime.Goexit"), true)
			if next := r.release(current); next != nil {
				go r.work(next)
			}
		}
	}()
	for ; l != nil; l = r.release(current) {
		current = &run{runner: r, lane: l, change: l.change, began: time.Now()}
		current.runLane()
	}
}

func (r *runner) release(ended *run) *lane {
	next, hungry := r.slots.release(ended.lane, ended.began, time.Now())
	if hungry {
		r.inbound.wake.Raise()
	}
	return next
}

// growStack makes a new goroutine's stack large enough for a typical handler. Growing it here is cheap;
// growing it three times over, deep in encoding/json, is not.
//
//go:noinline
func growStack() {
	var room [8 << 10]byte
	runtime.KeepAlive(&room)
}

// A run is one lane's time in a slot. It belongs to that goroutine, and to the committer for its last commit.
type run struct {
	*runner
	lane   *lane
	change *store.Change
	began  time.Time
	// results are those of the jobs that are in the change and not yet committed.
	results []result
	attempt *Attempt // the latest
}

// A result is what has become of a job. It is true only once it is committed.
type result struct {
	job        *job
	event      Event           // Handled, Duplicate or Void; 0 if the message is only parked
	parked     []*store.Parked // for some of its sagas, or as a whole after a setback
	setback    *setback
	timeoutDue store.Instant
}

// A step says how a lane goes on after a job.
type step int

const (
	goOn   step = iota
	reload      // what it has done commits, and the other jobs are loaded again
	rerun       // likewise, and this job runs again too, with no attempt spent
	ended       // the lane has been given back
)

func (r *run) runLane() {
	last := goOn
	for count := 0; last == goOn && r.mayStartMore(count); count++ {
		j := r.lane.next()
		if j == nil {
			break
		}
		last = r.runJob(j)
	}
	switch {
	case last == ended:
	case len(r.results) == 0:
		r.end(last == rerun)
	case r.change.Size() < r.lane.bytes+lightChange:
		// The usual case: nobody waits for the commit, and the slot is free at once.
		r.submit(func(v verdict) { r.conclude(v, last) })
	default:
		r.conclude(r.await(), last)
	}
}

func (r *run) mayStartMore(started int) bool {
	hasRoom := started == 0 || time.Since(r.began) < laneTime && r.change.Size() < r.lane.bytes+laneBytes
	return hasRoom && r.stages.starting.Err() == nil
}

func (r *run) runJob(j *job) step {
	alone := j.commitsAlone()
	if alone && !r.flush() {
		return ended
	}
	next := r.apply(j)
	if next == goOn && r.change.Unsettled() {
		return reload
	}
	if next == goOn && alone && !r.flush() {
		return ended
	}
	return next
}

// flush commits the results so far and waits. If that fails, it ends the lane and reports false.
func (r *run) flush() bool {
	if len(r.results) == 0 {
		return true
	}
	v := r.await()
	if !v.written {
		r.conclude(v, reload)
	}
	return v.written
}

func (r *run) await() verdict {
	done := make(chan verdict, 1)
	r.submit(func(v verdict) { done <- v })
	select {
	case v := <-done:
		return v
	case <-r.stages.serving.Done():
		return verdict{}
	}
}

// submit hands the change to the committer. If it is written, its jobs are finished before done is called.
func (r *run) submit(done func(verdict)) {
	r.lane.writing.Lock()
	r.seal()
	blames := slices.ContainsFunc(r.results, func(each result) bool { return each.setback != nil })
	r.committer.submit(commit{change: r.change, blames: blames, done: func(v verdict) {
		if v.written {
			r.finish()
		}
		r.lane.writing.Unlock()
		done(v)
	}})
}

// seal adds what depends on the jobs' rows, which they may have got while they ran.
func (r *run) seal() {
	for i := range r.results {
		result := &r.results[i]
		result.job.taken = result.job.row.Load()
		if result.job.taken != nil {
			r.change.Take(result.job.taken)
		}
		if result.setback != nil {
			p := result.setback.park(r.config.Store.Now(), r.config.DeployWait)
			if len(p.Lines) > 0 {
				p.Position = r.positions.ofJob(result.job)
			}
			if key, ok := r.change.FindKey(p.KeyID); ok {
				p.Instance = key.Instance
			}
			r.change.Park(p)
			result.parked = append(result.parked, p)
		}
	}
	r.change.SetPace(int(laneTime * time.Duration(len(r.lane.finished())+len(r.results)) / max(time.Since(r.began), 1)))
}

// finish reports and acknowledges the jobs of a change that has been written.
func (r *run) finish() {
	now := r.config.Store.Now()
	for _, result := range r.results {
		r.monitor.report(result, now)
		result.job.acknowledge()
	}
	r.lane.advance(len(r.results))
	r.change.Continue()
	r.results = nil
}

// conclude ends the lane after its last commit.
func (r *run) conclude(v verdict, last step) {
	switch {
	case v.written:
		r.end(last == rerun)
	case v.rejection != nil:
		go r.blame(fmt.Errorf("the database refused the message's commit: %w", v.rejection), false) // this may be the committer's goroutine
	default:
		r.monitor.Count(Conflict, r.lane.unfinished()[0].plan.Name, 0)
		r.end(true)
	}
}

// blame ends a lane whose change is spoilt, by one of its results or else by the running attempt. If just
// one job is in it, that has failed. Otherwise each runs again on its own.
func (r *run) blame(err error, isRunning bool) {
	var suspects []*job
	for _, result := range r.results {
		suspects = append(suspects, result.job)
	}
	if isRunning {
		r.attempt.abandon()
		suspects = append(suspects, r.attempt.job)
	}
	if len(suspects) > 1 {
		for _, j := range suspects {
			j.excuse()
		}
		r.end(true)
		return
	}
	j := suspects[0]
	spent := j.attempts + 1
	if r.attempt != nil && r.attempt.job == j {
		spent = r.attempt.Number
	}
	r.change, r.results = r.change.Blank(), nil
	if r.fail(&setback{job: j, err: err, attempts: spent}) == rerun {
		r.end(true)
		return
	}
	v := r.await()
	if v.rejection != nil {
		r.monitor.failed(r.stages.serving, partCommit, v.rejection)
	}
	r.end(!v.written)
}

// end gives the lane, with the jobs that are not done, back to the dispatcher.
func (r *run) end(conflict bool) { r.inbound.ended.Put(laneEnd{r.lane, conflict}) }

// commitIn commits the one result of the change together with what its handler wrote in tx, or neither.
func (r *run) commitIn(tx *sqldb.Shared) step {
	r.seal()
	changes, leased := []*store.Change{r.change}, r.committer.relay.HasRoom()
	var outcomes []store.Outcome
	ctx, cancel := context.WithTimeout(r.stages.waiting, store.CommitTime(r.change.Size()))
	defer cancel()
	err := tx.Commit(ctx, func(tx *sqldb.Tx) (err error) {
		for try := 1; ; try++ {
			outcomes, err = r.config.Store.Write(tx, changes, store.CommitOptions{Leased: leased})
			if err != nil || outcomes[0] == store.Written {
				return err
			}
			if outcomes[0] == store.Stale || try == commitTries/2 {
				return errRerun
			}
			flow.Pause(r.stages.waiting, flow.Backoff(10*time.Millisecond, time.Second, try))
		}
	})
	if err == nil {
		r.committer.follow(changes, outcomes, leased)
		r.finish()
		return goOn
	}
	r.noteOutage(err)
	switch {
	case errors.Is(err, sqldb.ErrExpired):
		r.blame(overdue(r.attempt.longest, err), false)
	case errors.Is(err, errRerun) || !sqldb.IsRejection(err) && r.attempt.job.excuse():
		r.conclude(verdict{}, rerun)
	default:
		r.blame(fmt.Errorf("the handler's transaction did not commit: %w", err), false)
	}
	return ended
}

// noteOutage tells the monitor if a handler's transaction has failed for the database's sake.
func (r *runner) noteOutage(err error) {
	isOwn := errors.Is(err, errRerun) || errors.Is(err, sqldb.ErrExpired) || sqldb.IsContention(err) || sqldb.IsRejection(err)
	if err != nil && !isOwn {
		r.monitor.failed(r.stages.handling, partCommit, err)
	}
}
