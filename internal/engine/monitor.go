package engine

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/store"
)

// An Event is something that the engine counts.
type Event int

// The events. All but Retried, Conflict and Sent are counted after their commit.
const (
	Handled   Event = iota + 1
	Retried         // an attempt failed and another will follow
	Conflict        // a lane ran again through no fault of its messages
	Duplicate       // dropped
	Void            // a timeout that was no longer pending; dropped
	Held
	Late
	Dead
	Postponed    // left for a build that supports it
	SteppedAside // its handler asked to be tried later
	Sent         // by the relay, with the time since it was due
	Fired        // a timeout was handled, with the time since it was due
	events
)

// A part is a loop that can fail on its own.
type part int

const (
	partLoad part = iota
	partCommit
	partPoll
	partWait
	partUpkeep
	partOutbox
	partReceive
	partSend
	parts
)

var partNames = [parts]string{"load", "commit", "poll", "wait", "upkeep", "outbox", "receive", "send"}

// A lasting trouble is logged once in remindEvery.
const remindEvery = 30 * time.Second

// A Monitor keeps an endpoint's counts, health and log. It is safe for concurrent use.
type Monitor struct {
	log     *slog.Logger
	observe func(event Event, messageType string, took time.Duration)
	counts  [events]atomic.Int64

	mu          sync.Mutex
	troubles    [parts]trouble
	lastRefusal time.Time
}

type trouble struct {
	err           error
	tries         int
	since, logged time.Time
}

// NewMonitor returns a monitor that also tells observe of each event.
func NewMonitor(log *slog.Logger, observe func(event Event, messageType string, took time.Duration)) *Monitor {
	return &Monitor{log: log, observe: observe}
}

// Count counts one event.
func (m *Monitor) Count(event Event, messageType string, took time.Duration) {
	m.counts[event].Add(1)
	m.observe(event, messageType, took)
}

// Total returns how often an event has been counted.
func (m *Monitor) Total(event Event) int64 { return m.counts[event].Load() }

// Health returns the current trouble with the store, with receiving and with sending.
func (m *Monitor) Health() (storeErr, receiveErr, sendErr error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.troubles[:partReceive] {
		if storeErr == nil {
			storeErr = t.err
		}
	}
	return storeErr, m.troubles[partReceive].err, m.troubles[partSend].err
}

// failed notes a failure, unless it comes of ctx having ended, and returns how long to back off.
func (m *Monitor) failed(ctx context.Context, p part, err error) time.Duration {
	if ctx.Err() != nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t, now := &m.troubles[p], time.Now()
	if t.err == nil {
		t.since = now
	}
	if p < partReceive { // the store, whose errors may quote what was written
		err = discreetError{err}
	}
	t.err, t.tries = fmt.Errorf("%s: %w", partNames[p], err), t.tries+1
	if now.Sub(t.logged) >= remindEvery {
		t.logged = now
		m.log.Warn("sagabus is in trouble and keeps trying", "part", partNames[p], "for", now.Sub(t.since).Round(time.Second), "error", store.Clean(err.Error(), maxLogText))
	}
	return flow.Backoff(20*time.Millisecond, 2*time.Second, t.tries)
}

func (m *Monitor) recovered(p part) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := &m.troubles[p]
	if t.err != nil && !t.logged.Before(t.since) {
		m.log.Info("sagabus has recovered", "part", partNames[p], "after", time.Since(t.since).Round(time.Millisecond))
	}
	*t = trouble{logged: t.logged}
}
