package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

// pollEvery is the longest wait before work that another process left in the store is noticed.
const pollEvery = 250 * time.Millisecond

// parkedSet is the parked rows that are in memory as jobs, with their newest revision there.
type parkedSet struct {
	mu        sync.Mutex
	revisions map[store.ID]int64
}

// add reports false if the row is in memory already.
func (s *parkedSet) add(p *store.Parked) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.revisions[p.ID] >= p.Revision {
		return false
	}
	s.revisions[p.ID] = p.Revision
	return true
}

func (s *parkedSet) remove(p *store.Parked) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.revisions[p.ID] == p.Revision {
		delete(s.revisions, p.ID)
	}
}

func (s *parkedSet) lacking(ids []store.ID) []store.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(ids), func(id store.ID) bool { return s.revisions[id] != 0 })
}

func (s *parkedSet) all() []store.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.revisions))
}

// adopt makes jobs of the rows that are not in memory yet, unless the engine is stopping.
func (e *Engine) adopt(rows []store.Parked, claimed bool) (jobs []*job) {
	for _, row := range rows {
		if e.parked.add(&row) {
			jobs = append(jobs, e.parkedJob(&row))
		}
	}
	if e.screen(e.receiving, jobs) != nil {
		return nil
	}
	for _, j := range jobs {
		e.inMemory.add(1, j.size)
		if j.claimed = claimed; claimed {
			e.claimed.add(1, j.size)
		}
	}
	return jobs
}

// pollParked brings parked messages back as they come due.
func (e *Engine) pollParked(ctx context.Context) {
	for e.claimed.below(ctx, max(1, e.Window/2), maxBytes/2) == nil && ctx.Err() == nil {
		wait, err := e.claimParked(ctx)
		if err != nil {
			pause(ctx, e.monitor.failed(ctx, partPoll, err))
			continue
		}
		e.monitor.recovered(partPoll)
		if e.inMemory.isEmpty() { // the work that failed has gone to another process
			e.monitor.recovered(partLoad)
			e.monitor.recovered(partCommit)
		}
		e.parkedDue.wait(ctx, wait)
	}
}

// claimParked returns how long to wait before the next call, which is 0 if it found something.
func (e *Engine) claimParked(ctx context.Context) (time.Duration, error) {
	e.claiming.Lock()
	defer e.claiming.Unlock()
	agenda, err := e.Store.Agenda(ctx, e.Endpoint, pollEvery)
	if wait := untilDue(agenda.Parked, agenda.Now); err != nil || wait > 0 {
		return wait, err
	}
	rows, err := e.Store.ClaimParked(ctx, e.Endpoint)
	if len(rows) == 0 {
		return rivalWait, err
	}
	e.adopting.Lock()
	defer e.adopting.Unlock()
	e.arrived.put(e.adopt(rows, true)...)
	return 0, nil
}

// rivalWait is the pause after finding that another process has locked all that is due.
const rivalWait = 10 * time.Millisecond

func untilDue(due, now store.Instant) time.Duration {
	if due == 0 {
		return pollEvery
	}
	return min(max(due.Sub(now), 0), pollEvery)
}
