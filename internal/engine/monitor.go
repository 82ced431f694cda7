package engine

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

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
	Postponed // left for a build that supports it
	Sent      // by the relay, with the time since it was due
	Fired     // a timeout was handled, with the time since it was due
	events
)

// A part is a loop that can fail on its own.
type part int

const (
	partLoad part = iota
	partCommit
	partPoll
	partUpkeep
	partOutbox
	partReceive
	partSend
	parts
)

var partNames = [parts]string{"load", "commit", "poll", "upkeep", "outbox", "receive", "send"}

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
	return backoff(20*time.Millisecond, 2*time.Second, t.tries)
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

func (m *Monitor) refused(reason string, messages int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.lastRefusal) >= remindEvery {
		m.lastRefusal = time.Now()
		m.log.Warn("the transport refuses messages, which wait in the outbox", "messages", messages, "error", store.Clean(reason, maxLogText))
	}
}

// report counts and logs what became of a job. Bodies and saga data are never logged.
func (m *Monitor) report(j *job, now store.Instant) {
	if due := j.report.timeoutDue; due != 0 {
		m.Count(Fired, j.plan.Name, now.Sub(due))
	}
	if j.report.event != 0 {
		m.Count(j.report.event, j.plan.Name, 0)
	}
	for _, p := range j.report.parked {
		event, level, text := Retried, slog.LevelWarn, "message failed and will be tried again"
		switch {
		case p.State == store.Held:
			event, level, text = Held, slog.LevelDebug, "message is held until an instance takes its key"
		case p.State == store.Late:
			event, level, text = Late, slog.LevelWarn, "message is late: "+p.Cause
		case p.State == store.Dead:
			event, level, text = Dead, slog.LevelError, "message is a dead letter"
		case p.Unsupported != 0:
			event, text = Postponed, "message waits for a build that supports it"
			if j.parked != nil && j.parked.Unsupported != 0 {
				level = slog.LevelDebug
			}
		case p.Attempts == 0:
			text = "message failed for good and goes to its failure handlers"
		}
		m.Count(event, j.plan.Name, 0)
		if m.log.Enabled(context.Background(), level) {
			m.log.LogAttrs(context.Background(), level, text, describe(p, j.report)...)
		}
	}
}

func describe(p *store.Parked, r report) []slog.Attr {
	attrs := make([]slog.Attr, 0, 7)
	add := func(name, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(name, value))
		}
	}
	add("type", p.Type)
	add("id", p.MessageID)
	add("saga", p.Saga)
	add("key", p.Value)
	add("parked", p.ID.String())
	if r.err != nil {
		attrs = append(attrs, slog.Int("attempt", r.attempt), slog.String("error", LogText(r.err)))
	} else if p.State == store.Dead {
		add("error", p.Cause)
	}
	return attrs
}
