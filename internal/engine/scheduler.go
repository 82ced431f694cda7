package engine

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

const (
	// A group starts small, since nothing is known yet of the size of the instances.
	firstGroup, maxGroup = 32, 500
	groupBytes           = 8 << 20
	// reviewEvery is how often waiting jobs are looked at when nothing else happens.
	reviewEvery = 250 * time.Millisecond
)

// The scheduler decides which jobs may run, loads their rows and forms their lanes. It is one
// goroutine, and it frees a lane's refs only between loads. So what it loads for a free ref is
// never older than this process's last commit, and keys resolve in arrival order.
type scheduler struct {
	*Engine
	pending  []*job // in compareJobs order, once sorted
	unsorted bool
	busy     map[store.ID]struct{} // the refs of open lanes
	passed   map[store.ID]struct{} // the refs of jobs that a scan has passed over
	lanes    int
	bytes    int // of the instances in open lanes
	group    int
	round    int
	gates    map[string]*gate
	reviewed time.Time // when shelving was last considered
}

// schedule returns once ctx has ended and so has every lane.
func (e *Engine) schedule(ctx context.Context) {
	s := &scheduler{Engine: e, group: firstGroup, busy: map[store.ID]struct{}{}, passed: map[store.ID]struct{}{}, gates: map[string]*gate{}}
	for ctx.Err() == nil {
		s.collect()
		s.unclog(ctx)
		progress, err := s.startLanes(ctx)
		if err != nil {
			pause(ctx, e.monitor.failed(ctx, partLoad, err))
		} else if !progress {
			e.arrived.ready.wait(ctx, s.nextReview())
		}
	}
	for s.collect(); s.lanes > 0; s.collect() {
		if !e.arrived.await(e.lastChance) {
			return
		}
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	s.shelveEarlier(last)
}

// collect takes in new jobs and ended lanes.
func (s *scheduler) collect() {
	for _, l := range s.ended.take() {
		s.lanes, s.bytes = s.lanes-1, s.bytes-l.bytes
		for _, ref := range l.refs {
			delete(s.busy, ref)
		}
		s.enqueue(l.jobs[l.committed:])
	}
	s.enqueue(s.arrived.take())
	s.remove(func(j *job) bool {
		if j.abandoned() && s.receiving.Err() == nil { // a stop still has use for them
			s.forget(j)
			return true
		}
		return false
	})
}

func (s *scheduler) enqueue(jobs []*job) {
	for _, j := range jobs {
		s.unsorted = s.unsorted || len(s.pending) > 0 && compareJobs(j, s.pending[len(s.pending)-1]) < 0
		s.pending = append(s.pending, j)
	}
}

func (s *scheduler) remove(gone func(*job) bool) { s.pending = slices.DeleteFunc(s.pending, gone) }

func (s *scheduler) nextReview() time.Duration {
	if len(s.pending) == 0 {
		return time.Hour
	}
	wait, now := reviewEvery, time.Now()
	for _, j := range s.pending {
		if j.notBefore.After(now) {
			wait = min(wait, j.notBefore.Sub(now))
		}
	}
	return wait
}

// scan offers take, in order, up to limit jobs whose turn it is: they share no ref with an open
// lane, nor with an earlier job that was not taken.
func (s *scheduler) scan(limit int, take func(*job) bool) {
	if s.unsorted {
		slices.SortStableFunc(s.pending, compareJobs)
		s.unsorted = false
	}
	clear(s.passed)
	now := time.Now()
	inUse := func(ref store.ID) bool {
		_, busy := s.busy[ref]
		_, passed := s.passed[ref]
		return busy || passed
	}
	for _, j := range s.pending {
		if limit == 0 {
			return
		}
		if slices.ContainsFunc(j.refs, inUse) {
			j.block(now)
		} else if take(j) {
			limit--
			continue
		}
		for _, ref := range j.refs {
			s.passed[ref] = struct{}{}
		}
	}
}

// startLanes loads one group and starts its lanes. It reports whether there was anything to load.
func (s *scheduler) startLanes(ctx context.Context) (bool, error) {
	if s.bytes >= maxBytes || s.gateFor(&Plan{}).waiting.Load() >= crowd {
		return false, nil
	}
	var group []*job
	request := store.Request{BacklogOf: s.Endpoint}
	picked := map[string]int{}
	now := time.Now()
	s.scan(min(s.group, max(1, s.Window/4)), func(j *job) bool {
		if j.notBefore.After(now) {
			return false
		}
		if gate := j.plan.gateName(); gate != "" {
			// The rest of a limited type waits here, where it can be shelved, and not at its gate.
			if int(s.gateFor(&j.plan).waiting.Load())+picked[gate] >= max(j.plan.Limit, min(minAtGate, s.Window/4)) {
				j.block(now)
				return false
			}
			picked[gate]++
		}
		group = append(group, j)
		j.request(&request)
		return true
	})
	if len(group) == 0 {
		return false, nil
	}
	loaded, err := s.Store.Load(ctx, request)
	if err != nil {
		return false, err
	}
	s.monitor.recovered(partLoad)
	s.resize(loaded, len(group))
	group = s.dropHandled(group, loaded)
	if err := s.countStrikes(ctx, group); err != nil {
		return false, err
	}
	s.round++
	for _, j := range group {
		j.resolve(loaded)
		j.loadedIn = s.round
	}
	if err := s.fetchBacklog(ctx, loaded); err != nil {
		return false, err
	}
	s.formLanes(loaded, len(group))
	return true, nil
}

// resize doubles the group while loads stay within groupBytes.
func (s *scheduler) resize(loaded *store.Snapshot, jobs int) {
	bytes := 1
	for _, instance := range loaded.Instances {
		bytes += len(instance.Data)
	}
	s.group = max(1, min(maxGroup, 2*s.group, groupBytes*jobs/bytes))
}

// dropHandled ends the jobs that another delivery or another process has dealt with.
func (s *scheduler) dropHandled(group []*job, loaded *store.Snapshot) []*job {
	dropped := map[*job]bool{}
	for _, j := range group {
		_, seen := loaded.Standing[j.inbox]
		switch {
		case j.parked != nil && loaded.Standing[j.parked.ID].Revision != j.parked.Revision:
			j.report = report{}
		case j.parked == nil && seen:
			j.report = report{event: Duplicate}
		default:
			continue
		}
		dropped[j] = true
		s.finish([]*job{j})
	}
	if len(dropped) == 0 {
		return group
	}
	s.remove(func(j *job) bool { return dropped[j] })
	return slices.DeleteFunc(group, func(j *job) bool { return dropped[j] })
}

// fetchBacklog brings in the released messages of the loaded instances, which then take their turn
// by when they first arrived.
func (s *scheduler) fetchBacklog(ctx context.Context, loaded *store.Snapshot) error {
	if len(loaded.Backlog) == 0 {
		return nil
	}
	// Any that the poller has brought in must be pending too, and not on their way here.
	s.adopting.Lock()
	defer s.adopting.Unlock()
	s.enqueue(s.arrived.take())
	missing := s.parked.lacking(loaded.Backlog)
	if len(missing) == 0 {
		return nil
	}
	rows, err := s.Store.LoadParked(ctx, missing)
	s.enqueue(s.adopt(slices.DeleteFunc(rows, func(p store.Parked) bool { return p.State != store.Released }), false))
	return err
}

// formLanes scans again, now that the loaded jobs' refs are whole. Jobs that share a ref share a lane.
func (s *scheduler) formLanes(loaded *store.Snapshot, limit int) {
	owners := make(map[store.ID]*lane, 3*limit)
	var lanes []*lane
	s.scan(limit, func(j *job) bool {
		if j.loadedIn != s.round || j.waitsForBacklog(loaded) {
			return false
		}
		var joined []*lane
		for _, ref := range j.refs {
			if l := owners[ref]; l != nil && !slices.Contains(joined, l) {
				joined = append(joined, l)
			}
		}
		if slices.ContainsFunc(joined, (*lane).full) {
			return false
		}
		if len(joined) == 0 {
			joined = append(joined, &lane{Engine: s.Engine})
			lanes = append(lanes, joined[0])
		}
		joined[0].add(j, joined[1:], owners)
		j.loadedIn = taken
		return true
	})
	s.remove(func(j *job) bool { return j.loadedIn == taken })
	for _, l := range lanes {
		if len(l.jobs) == 0 { // merged into another
			continue
		}
		l.prepare(loaded)
		s.lanes, s.bytes = s.lanes+1, s.bytes+l.bytes
		for _, ref := range l.refs {
			s.busy[ref] = struct{}{}
		}
		s.gateFor(&l.jobs[0].plan).put(l)
	}
}

// taken is the loadedIn of a job on its way from pending to a lane.
const taken = -1

// waitsForBacklog reports whether earlier messages for one of the job's instances may still be in the store.
func (j *job) waitsForBacklog(loaded *store.Snapshot) bool {
	return j.arrival > loaded.Horizon && slices.ContainsFunc(j.refs, func(ref store.ID) bool { return loaded.Behind[ref] })
}

func (j *job) block(now time.Time) {
	if j.blockedSince.IsZero() {
		j.blockedSince = now
	}
}
