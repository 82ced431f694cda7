package simulation

import (
	"sync"
	"sync/atomic"
)

// A journal is what handlers have done in all processes, whether or not it has committed.
type journal struct {
	runs atomic.Int64 // see fact.Run

	guard   sync.Mutex         // of the rest
	stories map[string]*story  // by message id
	ranIn   map[int64]*process // by run
	running map[slot]int
	peaks   map[string]int // the most messages of a type that one process has run at once
}

// A story is the runs of one message.
type story struct {
	Order
	began  map[int]int64 // the first run of each attempt
	failed map[int]bool  // the attempts in which the script has failed it
	latest int64
	// steppedAside is the first run that asked to be tried later, or 0.
	steppedAside int64
}

type slot struct {
	*process
	messageType string
}

func newJournal() *journal {
	return &journal{stories: map[string]*story{}, ranIn: map[int64]*process{}, running: map[slot]int{}, peaks: map[string]int{}}
}

// begin notes a run, and reports whether it is the message's first.
func (j *journal) begin(p *process, id string, f fact) (isFirst bool) {
	j.guard.Lock()
	defer j.guard.Unlock()
	j.ranIn[f.Run] = p
	isFirst = j.stories[id] == nil
	if isFirst {
		j.stories[id] = &story{Order: f.Order, began: map[int]int64{}, failed: map[int]bool{}}
	}
	s := j.stories[id]
	s.latest = f.Run
	if s.began[f.Attempt] == 0 {
		s.began[f.Attempt] = f.Run
	}
	return isFirst
}

func (j *journal) fail(id string, attempt int) {
	j.guard.Lock()
	defer j.guard.Unlock()
	j.stories[id].failed[attempt] = true
}

func (j *journal) stepAside(id string) {
	j.guard.Lock()
	defer j.guard.Unlock()
	if s := j.stories[id]; s.steppedAside == 0 {
		s.steppedAside = s.latest
	}
}

// occupy counts a handler as running until leave is called.
func (j *journal) occupy(p *process, messageType string) (leave func()) {
	add := func(n int) {
		j.guard.Lock()
		defer j.guard.Unlock()
		s := slot{p, messageType}
		j.running[s] += n
		j.peaks[messageType] = max(j.peaks[messageType], j.running[s])
	}
	add(1)
	return func() { add(-1) }
}
