package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/store"
)

const (
	// patience is how long a job may wait in memory. It then goes to the store.
	patience = time.Second
	// After maxConflicts in a row a job goes to the store, where processes take turns at its instance.
	maxConflicts = 3
)

// A turn is what the scheduler knows of a job.
type turn struct {
	// refs are the message id, keys and instances that the job may touch. Jobs that share one take turns.
	refs    []store.ID
	gate    string
	ordered bool // it has lines to keep a place in
	stored  bool // it has a row
	inLine  bool // and that is in its lines
	// Jobs that have a position go first, in that order. The others go by number.
	position int64
	number   int64
	since    time.Time
	ticked   int // see tick

	conflicts int
	notBefore time.Time
	// leaving is set once it is known that the job must go to the store. ahead is then the line, if
	// known, in which an earlier message waits.
	leaving bool
	ahead   store.ID
}

// needsPlace reports whether a later job of its instances could be stored ahead of it.
func (t *turn) needsPlace() bool { return t.ordered && !t.inLine }

func compareTurns(a, b *job) int {
	return cmp.Or(cmp.Compare(cmp.Or(a.position, math.MaxInt64), cmp.Or(b.position, math.MaxInt64)), cmp.Compare(a.number, b.number))
}

// A scheduler keeps the jobs in memory in order. It says which may be loaded, which run together as a
// lane, and which must go to the store. It does no I/O and reads no clock. The dispatcher owns it.
type scheduler struct {
	queue     []*job // in no lane; in the order of their turns, unless unsorted
	unsorted  bool
	ticks     int
	positions *positions
	lanes     map[*lane]bool
	busy      map[store.ID]*lane // the refs of those lanes
	passed    map[store.ID]bool  // scan's, kept for its memory
	// hasLeaving is set while some job is known to be leaving.
	hasLeaving bool
}

func newScheduler(p *positions) *scheduler {
	return &scheduler{positions: p, lanes: map[*lane]bool{}, busy: map[store.ID]*lane{}, passed: map[store.ID]bool{}}
}

// add takes in new jobs.
func (s *scheduler) add(now time.Time, jobs ...*job) {
	for _, j := range jobs {
		j.number, j.since = s.positions.numbered.Add(1), now
	}
	s.requeue(jobs)
}

func (s *scheduler) requeue(jobs []*job) {
	for _, j := range jobs {
		s.unsorted = s.unsorted || len(s.queue) > 0 && compareTurns(j, s.queue[len(s.queue)-1]) < 0
		s.queue, s.hasLeaving = append(s.queue, j), s.hasLeaving || j.leaving
	}
}

// remove takes jobs out of the queue.
func (s *scheduler) remove(jobs []*job) {
	if len(jobs) == 0 {
		return
	}
	s.tick(jobs)
	s.queue = slices.DeleteFunc(s.queue, func(j *job) bool { return j.ticked == s.ticks })
}

// tick marks jobs, in place of any that it has marked before. That is cheaper than a set of them.
func (s *scheduler) tick(jobs []*job) {
	s.ticks++
	for _, j := range jobs {
		j.ticked = s.ticks
	}
}

func (s *scheduler) sort() {
	spans := *s.positions.spans.Load()
	for _, j := range s.queue {
		if j.position == 0 && len(spans) > 0 {
			j.position = spans.of(j.number)
			s.unsorted = s.unsorted || j.position != 0
		}
	}
	if s.unsorted {
		slices.SortFunc(s.queue, compareTurns)
		s.unsorted = false
	}
}

// scan offers take, in order, the jobs whose turn it is: they share no ref with a lane, nor with an earlier
// job that was not taken. It stops once limit have been taken. A job behind one that leaves must leave too.
func (s *scheduler) scan(limit int, take func(*job) bool) {
	s.sort()
	clear(s.passed)
	for _, j := range s.queue {
		if limit == 0 {
			return
		}
		blocked := false
		for _, ref := range j.refs {
			leaves, passed := s.passed[ref]
			l := s.busy[ref]
			blocked = blocked || passed || l != nil
			j.leaving = j.leaving || leaves || l != nil && l.followed && j.needsPlace()
		}
		if !blocked && !j.leaving && take(j) {
			limit--
			continue
		}
		s.hasLeaving = s.hasLeaving || j.leaving
		for _, ref := range j.refs {
			s.passed[ref] = s.passed[ref] || j.leaving && j.ordered
		}
	}
}

// pick returns up to limit jobs to load, and no more for a gate than it has room for. Jobs from the store
// were claimed for the room that there was.
func (s *scheduler) pick(now time.Time, limit int, room map[string]int) (group []*job) {
	s.scan(limit, func(j *job) bool {
		if j.notBefore.After(now) || !j.stored && room[j.gate] <= 0 {
			return false
		}
		room[j.gate]--
		group = append(group, j)
		return true
	})
	return group
}

// claimed counts the jobs from the store that wait only to be loaded.
func (s *scheduler) claimed() (count int) {
	s.scan(len(s.queue), func(j *job) bool {
		if j.stored && j.conflicts == 0 {
			count++
		}
		return false
	})
	return count
}

// form makes lanes of the loaded jobs whose turn it still is, now that their refs are whole. Jobs that
// share a ref share a lane. A job behind a message in the store must leave.
func (s *scheduler) form(group []*job, loaded *store.Snapshot) []*lane {
	s.tick(group)
	owners := make(map[store.ID]*lane, 3*len(group))
	var lanes []*lane
	var taken []*job
	s.scan(len(group), func(j *job) bool {
		if j.ticked != s.ticks {
			return false
		}
		for _, ref := range j.refs {
			if first := loaded.First[ref]; first != 0 && j.ordered && (j.position == 0 || first < j.position) {
				j.leaving, j.ahead = true, ref
			}
		}
		if j.leaving || slices.ContainsFunc(j.refs, loaded.Lacks) {
			return false
		}
		var own *lane
		for _, ref := range j.refs {
			switch other := owners[ref]; {
			case other == nil || other == own:
			case own == nil:
				own = other
			default:
				own.absorb(other, owners)
			}
		}
		if own == nil {
			own = &lane{}
			lanes = append(lanes, own)
		}
		own.add(j, owners)
		taken = append(taken, j)
		return true
	})
	s.remove(taken)
	lanes = slices.DeleteFunc(lanes, func(l *lane) bool { return len(l.jobs) == 0 })
	for _, l := range lanes {
		first := l.jobs[0]
		l.gate, l.number, l.fromStore = first.gate, first.number, first.stored
		s.lanes[l] = true
		for _, ref := range l.refs {
			s.busy[ref] = l
		}
	}
	return lanes
}

// end frees a lane's refs, and queues the jobs that it has not done. After a conflict, the first of them
// waits a little.
func (s *scheduler) end(now time.Time, l *lane, conflict bool) {
	delete(s.lanes, l)
	for _, ref := range l.refs {
		delete(s.busy, ref)
	}
	rest := l.unfinished()
	if conflict && len(rest) > 0 {
		first := rest[0]
		first.conflicts++
		if first.conflicts >= maxConflicts && first.needsPlace() {
			first.leaving = true
		} else if first.conflicts > 1 {
			first.notBefore = now.Add(flow.Backoff(time.Millisecond, patience, first.conflicts))
		}
	}
	s.requeue(rest)
}

// overdue returns the lanes that have had a job since the cutoff or longer.
func (s *scheduler) overdue(cutoff time.Time) (lanes []*lane) {
	for l := range s.lanes {
		if slices.ContainsFunc(l.unfinished(), func(j *job) bool { return !j.since.After(cutoff) }) {
			lanes = append(lanes, l)
		}
	}
	return lanes
}

// leavers returns, in order, the queued jobs that must go to the store, and the lanes whose jobs must be
// stored ahead of them. A job must go if it is known to, if it has waited since the cutoff, or if a later
// one of its instances goes.
func (s *scheduler) leavers(cutoff time.Time) (jobs []*job, ahead []*lane) {
	s.sort()
	needed := map[store.ID]bool{}
	for _, j := range slices.Backward(s.queue) {
		isNeeded := j.needsPlace() && slices.ContainsFunc(j.refs, func(ref store.ID) bool { return needed[ref] })
		if !j.leaving && !isNeeded && j.since.After(cutoff) {
			continue
		}
		jobs = append(jobs, j)
		if !j.needsPlace() {
			continue
		}
		for _, ref := range j.refs {
			if l := s.busy[ref]; l != nil && !needed[ref] && !slices.Contains(ahead, l) {
				ahead = append(ahead, l)
			}
			needed[ref] = true
		}
	}
	slices.Reverse(jobs)
	return jobs, ahead
}

// notBehind drops the jobs that need a place behind a lane, or behind another job that does.
func notBehind(l *lane, jobs []*job) []*job {
	blocked := map[store.ID]bool{}
	for _, ref := range l.refs {
		blocked[ref] = true
	}
	return slices.DeleteFunc(jobs, func(j *job) bool {
		if !j.needsPlace() || !slices.ContainsFunc(j.refs, func(ref store.ID) bool { return blocked[ref] }) {
			return false
		}
		for _, ref := range j.refs {
			blocked[ref] = true
		}
		return true
	})
}

// oldest returns the lowest number among the unfinished jobs that count, or the next number if there is none.
func (s *scheduler) oldest(counts func(*job) bool) int64 {
	oldest := s.positions.numbered.Load() + 1
	look := func(jobs []*job) {
		for _, j := range jobs {
			if counts(j) {
				oldest = min(oldest, j.number)
			}
		}
	}
	look(s.queue)
	for l := range s.lanes {
		look(l.unfinished())
	}
	return oldest
}

// nextRetry returns when the first job that waits after a conflict may be picked, or the zero time.
func (s *scheduler) nextRetry(now time.Time) (next time.Time) {
	for _, j := range s.queue {
		if j.notBefore.After(now) && (next.IsZero() || j.notBefore.Before(next)) {
			next = j.notBefore
		}
	}
	return next
}
