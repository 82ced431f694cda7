package engine

import (
	"slices"
	"sync"

	"github.com/sagabus/sagabus/internal/store"
)

// A lane is jobs that share refs. They run in order, in one slot, on one change.
type lane struct {
	// These are set before the lane is offered a slot.
	refs      []store.ID
	gate      string
	number    int64 // of its first job
	fromStore bool  // so is its first job
	change    *store.Change
	bytes     int // of the instances in the change

	// followed is set once jobs behind it have gone to the store. It is the dispatcher's.
	followed bool

	// writing is held while the jobs' rows are written: by the runner for a commit, or by the dispatcher
	// to store them. The runner does not take it while it has a transaction open.
	writing sync.Mutex

	mu sync.Mutex // guards the rest once the lane has been offered a slot
	// jobs[:done] have committed, and jobs[:started] have begun.
	jobs          []*job
	done, started int
}

func (l *lane) add(j *job, owners map[store.ID]*lane) {
	l.own(j.refs, owners)
	l.jobs = append(l.jobs, j)
}

// absorb takes over another lane, which a job ties to this one.
func (l *lane) absorb(other *lane, owners map[store.ID]*lane) {
	l.own(other.refs, owners)
	l.jobs, other.jobs = append(l.jobs, other.jobs...), nil
	slices.SortFunc(l.jobs, compareTurns)
}

func (l *lane) own(refs []store.ID, owners map[store.ID]*lane) {
	for _, ref := range refs {
		if owners[ref] != l {
			owners[ref], l.refs = l, append(l.refs, ref)
		}
	}
}

// next starts the next job, and returns nil if there is none or it needs a gate that the lane has not passed.
func (l *lane) next() *job {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.started == len(l.jobs) {
		return nil
	}
	j := l.jobs[l.started]
	if j.plan.Gate != "" && j.plan.Gate != l.gate {
		return nil
	}
	l.started++
	return j
}

// advance notes that n more jobs have committed.
func (l *lane) advance(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.done += n
}

// cut takes away the jobs that wait behind the running one.
func (l *lane) cut() []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	keep := max(l.started, 1)
	rest := l.jobs[keep:]
	l.jobs = l.jobs[:keep]
	return rest
}

func (l *lane) finished() []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.jobs[:l.done]
}

func (l *lane) unfinished() []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.jobs[l.done:]
}
