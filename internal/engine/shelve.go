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

// shelve keeps a slow lane from filling the window. The jobs that wait for it are parked under our
// own lease and acknowledged, but stay in memory and keep their turn.
func (s *scheduler) shelve(ctx context.Context) {
	now := time.Now()
	if now.Sub(s.shelved) < reviewEvery {
		return
	}
	s.shelved = now
	var jobs []*job
	var longest time.Duration
	ids := map[store.ID]bool{}
	for _, j := range s.pending {
		if j.session == nil || j.inbox.IsZero() || j.blockedSince.IsZero() || now.Sub(j.blockedSince) < shelveAfter {
			continue
		}
		if _, running := s.busy[j.inbox]; !running && !ids[j.inbox] {
			ids[j.inbox], jobs = true, append(jobs, j)
			longest = max(longest, now.Sub(j.blockedSince))
		}
	}
	if len(jobs) == 0 || len(jobs) < jobs[0].session.window/4 && longest < shelveAtLast {
		return
	}

	changes, rows := make([]*store.Change, len(jobs)), make([]*store.Parked, len(jobs))
	for i, j := range jobs {
		rows[i] = j.row(store.Retrying)
		rows[i].Due, rows[i].Claims, rows[i].Cause = s.Store.Now().Add(store.Lease), 1, "waiting its turn behind a slow handler"
		changes[i] = s.Store.NewChange(s.Endpoint, s.Retention)
		changes[i].See(j.inbox)
		changes[i].Park(rows[i])
	}
	if err := s.Store.Commit(ctx, changes, false); err != nil {
		s.monitor.failed(ctx, partCommit, err)
		s.findShelved(ctx, jobs, rows)
		return
	}
	s.monitor.recovered(partCommit)
	var duplicates []*job
	for i, j := range jobs {
		if changes[i].Lost {
			j.report, duplicates = report{event: Duplicate}, append(duplicates, j)
			continue
		}
		s.shelvedAs(j, rows[i])
	}
	s.remove(func(j *job) bool { return slices.Contains(duplicates, j) })
	s.finish(duplicates)
}

func (s *scheduler) shelvedAs(j *job, row *store.Parked) {
	s.parked.add(row)
	j.session.acknowledge(j.tag)
	j.session, j.parked, j.inbox, j.Admitted = nil, row, store.ID{}, true
}

// findShelved learns which rows a commit that reported failure has written after all. Their jobs would
// otherwise pass for duplicates, and be overtaken until the rows' lease ends.
func (s *scheduler) findShelved(ctx context.Context, jobs []*job, rows []*store.Parked) {
	var request store.Request
	for _, row := range rows {
		request.Parked = append(request.Parked, row.ID)
	}
	for ctx.Err() == nil {
		loaded, err := s.Store.Load(ctx, request)
		if err != nil {
			pause(ctx, s.monitor.failed(ctx, partLoad, err))
			continue
		}
		s.monitor.recovered(partLoad)
		for i, j := range jobs {
			if _, written := loaded.Standing[rows[i].ID]; written {
				s.shelvedAs(j, rows[i])
			}
		}
		return
	}
}
