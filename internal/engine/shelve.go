package engine

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

const (
	// Jobs behind a slow lane are shelved after shelveAfter if they crowd the window, and after
	// shelveAtLast if not.
	shelveAfter  = 500 * time.Millisecond
	shelveAtLast = 10 * time.Second
)

// unclog keeps a slow lane or a limited type from filling the window, by shelving what waits for it.
func (s *scheduler) unclog(ctx context.Context) {
	now := time.Now()
	if now.Sub(s.reviewed) < reviewEvery {
		return
	}
	s.reviewed = now
	var longest time.Duration
	jobs := s.shelvable(func(j *job) bool {
		if j.blockedSince.IsZero() || now.Sub(j.blockedSince) < shelveAfter {
			return false
		}
		longest = max(longest, now.Sub(j.blockedSince))
		return true
	})
	if len(jobs) > 0 && (len(jobs) >= jobs[0].session.window/4 || longest >= shelveAtLast) {
		s.shelve(ctx, jobs)
	}
}

// shelveEarlier is for a stop. A job that went back to the queue would arrive anew, and so be overtaken
// by a later one that is in the store.
func (s *scheduler) shelveEarlier(ctx context.Context) {
	latest := map[store.ID]int64{}
	for _, j := range s.pending {
		if j.parked != nil && j.parked.State == store.Released {
			for _, ref := range j.refs {
				latest[ref] = max(latest[ref], j.arrival)
			}
		}
	}
	jobs := s.shelvable(func(j *job) bool {
		return slices.ContainsFunc(j.refs, func(ref store.ID) bool { return j.arrival < latest[ref] })
	})
	if len(jobs) > 0 {
		s.shelve(ctx, jobs)
	}
}

// shelvable returns the wanted jobs that are still the transport's, one for each message id.
func (s *scheduler) shelvable(wanted func(*job) bool) (jobs []*job) {
	ids := map[store.ID]bool{}
	for _, j := range s.pending {
		if _, running := s.busy[j.inbox]; j.session != nil && !j.inbox.IsZero() && !running && !ids[j.inbox] && wanted(j) {
			ids[j.inbox], jobs = true, append(jobs, j)
		}
	}
	return jobs
}

// shelve parks jobs under our own lease and acknowledges them. They stay in memory, and as released
// rows they keep their turn in any process.
func (s *scheduler) shelve(ctx context.Context, jobs []*job) {
	changes, rows := make([]*store.Change, len(jobs)), make([]*store.Parked, len(jobs))
	for i, j := range jobs {
		rows[i] = j.row(store.Released)
		rows[i].Due, rows[i].Claims, rows[i].Cause = s.Store.Now().Add(store.Lease), 1, "waiting its turn behind a slow handler"
		changes[i] = s.Store.NewChange(s.Endpoint, s.Retention)
		changes[i].See(j.inbox)
		changes[i].Park(rows[i])
	}
	if err := s.Store.Commit(ctx, changes, false); err != nil {
		// If it did commit, the jobs turn out to be duplicates and the rows take their place.
		s.monitor.failed(ctx, partCommit, err)
		return
	}
	s.monitor.recovered(partCommit)
	var duplicates []*job
	for i, j := range jobs {
		if changes[i].Lost {
			j.report, duplicates = report{event: Duplicate}, append(duplicates, j)
			continue
		}
		s.parked.add(rows[i])
		j.session.acknowledge(j.tag)
		j.session, j.parked, j.inbox, j.Admitted = nil, rows[i], store.ID{}, true
	}
	s.remove(func(j *job) bool { return slices.Contains(duplicates, j) })
	s.finish(duplicates)
}
