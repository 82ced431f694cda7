package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	// The relay keeps up to relayBytes in memory and sends up to batchBytes at once. Each message
	// counts as messageOverhead more than its body.
	relayBytes      = 16 << 20
	batchBytes      = 2 << 20
	messageOverhead = 1 << 10

	sendTimeout  = 10 * time.Second
	flushTimeout = 5 * time.Second
	// clearAt sent rows are deleted without waiting for the next poll.
	clearAt = 2000
	// After a nudge, polls start firstPoll apart and slow down to pollEvery.
	firstPoll = 2 * time.Millisecond
)

// A Relay sends an endpoint's outbox. What this process has just committed comes from memory;
// polling finds later rows, overflow, the application's own transactions and what a dead process left.
type Relay struct {
	endpoint  string
	store     *store.Store
	transport transport.Transport
	monitor   *Monitor

	fresh  *mailbox[leased]
	bytes  atomic.Int64 // in fresh
	nudged atomic.Bool

	mu       sync.Mutex // held during a step; guards the rest
	unsent   []leased   // the batch in hand
	sent     []store.ID // not yet cleared
	nextPoll time.Time
	interval time.Duration
}

type leased struct {
	*store.Outgoing
	until store.Instant
}

func (m leased) size() int { return len(m.Body) + messageOverhead }

// NewRelay returns the relay of an endpoint.
func NewRelay(endpoint string, s *store.Store, t transport.Transport, m *Monitor) *Relay {
	return &Relay{endpoint: endpoint, store: s, transport: t, monitor: m, fresh: newMailbox[leased](), interval: pollEvery}
}

// Nudge tells the relay that a row is about to be committed that it must find by polling.
func (r *Relay) Nudge() {
	r.nudged.Store(true)
	r.fresh.ready.raise()
}

func (r *Relay) hasRoom() bool { return r.bytes.Load() < relayBytes }

// offer takes over committed rows.
func (r *Relay) offer(rows []*store.Outgoing, areLeased bool) {
	now := r.store.Now()
	var fresh []leased
	for _, row := range rows {
		if areLeased && row.Due == store.Immediately {
			m := leased{row, row.Created.Add(store.Lease)}
			fresh = append(fresh, m)
			r.bytes.Add(int64(m.size()))
		} else if row.Due < now.Add(pollEvery) {
			r.Nudge()
		}
	}
	if len(fresh) > 0 {
		r.fresh.put(fresh...)
	}
}

// Run relays until ctx ends. It then sends what it has in memory, for a few seconds at most.
func (r *Relay) Run(ctx context.Context) {
	// A send that is cut off would be sent again, so steps outlive ctx a little.
	work, cancel := outlive(ctx, flushTimeout)
	defer cancel()
	for ctx.Err() == nil {
		if wait, outage := r.step(work); outage {
			pause(ctx, wait)
		} else if wait > 0 {
			r.fresh.ready.wait(ctx, wait)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.refill(); len(r.unsent) > 0 && r.send(work) == nil; r.refill() {
	}
	// If these fail, the leases run out and the rows are sent again.
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	_ = r.clear(last)
	if left := append(r.unsent, r.fresh.take()...); len(left) > 0 {
		_ = r.store.ReturnOutbox(last, idsOf(left))
	}
}

// step sends one batch, and returns how long to wait before the next.
func (r *Relay) step(ctx context.Context) (wait time.Duration, outage bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nudged.Swap(false) {
		r.interval = firstPoll
		if soon := time.Now().Add(firstPoll); soon.Before(r.nextPoll) {
			r.nextPoll = soon
		}
	}
	r.refill()
	if err := r.send(ctx); err != nil {
		return r.monitor.failed(ctx, partSend, err), true
	}
	if len(r.sent) >= clearAt || !time.Now().Before(r.nextPoll) {
		if err := r.poll(ctx); err != nil {
			r.nextPoll = time.Now().Add(r.monitor.failed(ctx, partOutbox, err))
		} else {
			r.monitor.recovered(partOutbox)
			if len(r.unsent) == 0 && r.bytes.Load() == 0 { // what failed to go has gone with another process
				r.monitor.recovered(partSend)
			}
		}
	}
	if len(r.unsent) > 0 {
		return 0, false
	}
	return time.Until(r.nextPoll), false
}

// flush sends all that is due, and reports whether there was anything.
func (r *Relay) flush(ctx context.Context) (worked bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		if r.refill(); len(r.unsent) == 0 {
			if err := r.poll(ctx); err != nil || len(r.unsent) == 0 && r.bytes.Load() == 0 {
				return worked, err
			}
		}
		if worked = true; len(r.unsent) > 0 {
			if err := r.send(ctx); err != nil {
				return worked, err
			}
		}
	}
}

// refill takes the next batch from memory. Rows whose lease has run out are left to polling.
func (r *Relay) refill() {
	batch := r.unsent
	if len(batch) == 0 {
		batch = r.fresh.takeUpTo(batchBytes, leased.size)
		for _, m := range batch {
			r.bytes.Add(-int64(m.size()))
		}
	}
	r.unsent = nil
	now := r.store.Now()
	for _, m := range batch {
		if m.until > now {
			r.unsent = append(r.unsent, m)
		}
	}
}

// poll clears what has been sent, and claims what is due.
func (r *Relay) poll(ctx context.Context) error {
	if err := r.clear(ctx); err != nil {
		return err
	}
	agenda, err := r.store.Agenda(ctx, r.endpoint, pollEvery)
	if err != nil {
		return err
	}
	wait := untilDue(agenda.Outbox, agenda.Now)
	if wait == 0 {
		rows, err := r.store.ClaimOutbox(ctx, r.endpoint)
		if err != nil {
			return err
		}
		for i := range rows {
			r.unsent = append(r.unsent, leased{&rows[i], rows[i].Due})
		}
		if len(rows) == 0 {
			wait = rivalWait
		}
	}
	r.nextPoll, r.interval = time.Now().Add(min(wait, r.interval)), min(2*r.interval, pollEvery)
	return nil
}

func (r *Relay) clear(ctx context.Context) error {
	if len(r.sent) == 0 {
		return nil
	}
	if err := r.store.ClearOutbox(ctx, r.sent); err != nil {
		return err
	}
	r.sent = nil
	return nil
}

// send sends the batch in hand. After an outage it returns the error, and keeps what did not go.
func (r *Relay) send(ctx context.Context) (outage error) {
	batch := r.unsent
	if len(batch) == 0 {
		return nil
	}
	messages := make([]transport.Outgoing, len(batch))
	for i, m := range batch {
		messages[i] = m.Outgoing.Outgoing
	}
	sendCtx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	results := r.transport.Send(sendCtx, messages)

	r.unsent = nil
	refused := map[string][]leased{}
	now := r.store.Now()
	for i, m := range batch {
		switch err := results[i]; {
		case err == nil:
			r.sent = append(r.sent, m.ID)
			r.monitor.Count(Sent, m.Type(), now.Sub(max(m.Created, m.Scheduled)))
		case errors.Is(err, transport.ErrRefused):
			refused[err.Error()] = append(refused[err.Error()], m)
		default:
			r.unsent, outage = append(r.unsent, m), err
		}
	}
	for reason, rows := range refused {
		r.refuse(ctx, reason, rows)
	}
	if outage == nil {
		r.monitor.recovered(partSend)
	}
	return outage
}

// refuse leaves rows in the outbox for later, with the reason for operators to see.
func (r *Relay) refuse(ctx context.Context, reason string, rows []leased) {
	r.monitor.refused(reason, len(rows))
	fewest := rows[0].Refusals
	for _, m := range rows {
		fewest = min(fewest, m.Refusals)
	}
	due := r.store.Now().Add(backoff(time.Second, time.Minute, int(fewest)+1))
	_ = r.store.RefuseOutbox(ctx, idsOf(rows), reason, due) // failing that, they come due as their lease ends
}

func idsOf(rows []leased) []store.ID {
	ids := make([]store.ID, len(rows))
	for i, m := range rows {
		ids[i] = m.ID
	}
	return ids
}
