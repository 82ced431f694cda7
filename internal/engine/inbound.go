package engine

import (
	"context"
	"sync"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// inbound is how the other parts tell the dispatcher things. Each of them wakes it.
type inbound struct {
	wake     flow.Signal
	arrivals *flow.Mailbox[arrival]
	ended    *flow.Mailbox[laneEnd]
	due      *flow.Mailbox[store.Instant] // times at which something that was just committed is due
	settlers *flow.Mailbox[chan int64]
	// received is closed once no more arrivals will come.
	received chan struct{}
}

// An arrival is a job or a marker.
type arrival struct {
	job    *job
	marker store.ID
	// anonymous is set if the message came with no id.
	anonymous bool
}

// A laneEnd is a lane that has nothing more to do.
type laneEnd struct {
	lane *lane
	// conflict is set if its first unfinished job has run, and must run again through no fault of its own.
	conflict bool
}

func newInbound() *inbound {
	in := &inbound{
		wake: flow.NewSignal(), arrivals: flow.NewMailbox[arrival](), ended: flow.NewMailbox[laneEnd](),
		due: flow.NewMailbox[store.Instant](), settlers: flow.NewMailbox[chan int64](), received: make(chan struct{}),
	}
	in.arrivals.Ready, in.ended.Ready, in.due.Ready, in.settlers.Ready = in.wake, in.wake, in.wake, in.wake
	return in
}

func (in *inbound) expect(due store.Instant) { in.due.Put(due) }

// A hand is the jobs that a process has in memory. It is safe for concurrent use.
type hand struct {
	// process is the owner of the rows that they have in the store.
	process store.ID

	mu          sync.Mutex
	jobs, bytes int
	rows        map[store.ID]*job
	fallen      flow.Signal
}

func newHand() *hand {
	return &hand{process: sqldb.NewID(), rows: map[store.ID]*job{}, fallen: flow.NewSignal()}
}

// take counts a job. It reports false, and does not, if another has the same revision of its row.
func (h *hand) take(j *job) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if row := j.row.Load(); row != nil {
		if other := h.rows[row.ID]; other != nil && other.row.Load().Revision == row.Revision {
			return false
		}
		h.rows[row.ID] = j
	}
	h.jobs, h.bytes = h.jobs+1, h.bytes+j.size
	return true
}

// give gives a job that is in hand a row.
func (h *hand) give(j *job, row *store.Parked) {
	h.mu.Lock()
	defer h.mu.Unlock()
	j.row.Store(row)
	h.rows[row.ID] = j
}

func (h *hand) drop(jobs ...*job) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, j := range jobs {
		if row := j.row.Load(); row != nil && h.rows[row.ID] == j {
			delete(h.rows, row.ID)
		}
		h.jobs, h.bytes = h.jobs-1, h.bytes-j.size
	}
	h.fallen.Raise()
}

// leased returns the ids of the jobs' rows.
func (h *hand) leased() map[store.ID]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	ids := make(map[store.ID]bool, len(h.rows))
	for id := range h.rows {
		ids[id] = true
	}
	return ids
}

func (h *hand) weight() (jobs, bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.jobs, h.bytes
}

// awaitRoom waits until the jobs take less than maxBytes, or ctx ends. Only the intake calls it.
func (h *hand) awaitRoom(ctx context.Context) error {
	for {
		if _, bytes := h.weight(); bytes < maxBytes {
			return nil
		}
		select {
		case <-h.fallen:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
