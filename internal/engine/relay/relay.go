// Package relay sends an endpoint's outbox through its transport, at least once.
//
//	Offer ─▶ memory ─┬─▶ first tries ─▶ sent: the row is deleted
//	outbox ─▶ poll ──┴─▶ retries ─────▶ refused: the row gets a reason and a later due time
//
// What this process has just committed comes from memory, in order, under a lease that keeps other
// processes off its rows. Polling finds the rest: later rows, what did not fit in memory, the
// application's own transactions and what a dead process left. Messages that the transport has refused
// are retried by a goroutine of their own, so that they delay no others.
package relay

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	// pollEvery is the longest wait before a row that is due is noticed. After a nudge, polls start
	// firstPoll apart and slow down to that.
	pollEvery = 250 * time.Millisecond
	firstPoll = 2 * time.Millisecond
	// rivalWait is the pause after finding that another process has locked all that is due.
	rivalWait = 10 * time.Millisecond
	// stopTimeout bounds the last sends of a stop, and then its last writes.
	stopTimeout = 5 * time.Second
)

// An Observer hears how a relay fares. Its methods may be called concurrently.
type Observer interface {
	// Sent reports a message, with the time since it was due.
	Sent(messageType string, lag time.Duration)
	// Refused reports how many messages of a batch the transport refused, and one of its reasons.
	Refused(reason string, messages int)
	// SendFailed reports an outage of the transport.
	SendFailed(ctx context.Context, err error) (backoff time.Duration)
	SendRecovered()
	// OutboxFailed reports an outage of the store.
	OutboxFailed(ctx context.Context, err error) (backoff time.Duration)
	OutboxRecovered()
}

// A Relay sends one endpoint's outbox. It is safe for concurrent use.
type Relay struct {
	endpoint string
	store    *store.Store
	observer Observer

	memory     *memory
	nudged     flow.Signal
	retriesDue flow.Signal

	first, retries *sender
}

// New returns the relay of an endpoint.
func New(endpoint string, s *store.Store, t transport.Transport, o Observer) *Relay {
	return &Relay{
		endpoint: endpoint, store: s, observer: o,
		memory: newMemory(), nudged: flow.NewSignal(), retriesDue: flow.NewSignal(),
		first:   &sender{store: s, transport: t, observer: o},
		retries: &sender{store: s, transport: t, observer: o},
	}
}

// Nudge makes the relay poll often for a while, as a row is about to be committed that it must find.
func (r *Relay) Nudge() {
	r.nudged.Raise()
	r.memory.kept.Ready.Raise()
}

// HasRoom reports whether the next commit should lease its messages to this relay.
func (r *Relay) HasRoom() bool { return r.memory.bytes.Load() < roomBytes }

// Offer tells the relay of committed rows, and whether the commit leased those that are due at once.
// It does no I/O.
func (r *Relay) Offer(rows []*store.Outgoing, leased bool) {
	soon := r.store.Now().Add(pollEvery)
	var ours []message
	mustPoll := false
	for _, row := range rows {
		if leased && row.Due == store.Immediately {
			ours = append(ours, message{row, row.Created.Add(store.Lease)})
		} else if row.Due < soon {
			mustPoll = true
		}
	}
	fitted := r.memory.put(ours)
	if mustPoll || !fitted {
		r.Nudge()
	}
}

// Run relays until ctx ends. It then sends what it has in memory, for a few seconds at most.
func (r *Relay) Run(ctx context.Context) {
	// A send that is cut off would be sent again, so the work outlives ctx a little.
	work, cancel := flow.Outlive(ctx, stopTimeout)
	defer cancel()
	var retrying sync.WaitGroup
	retrying.Go(func() { r.runRetries(ctx, work) })
	defer retrying.Wait()

	polls := schedule{interval: pollEvery}
	for ctx.Err() == nil {
		switch result := r.step(work, &polls); {
		case result.outage != nil:
			flow.Pause(ctx, r.observer.SendFailed(work, result.outage))
		case result.tried == 0:
			r.memory.kept.Ready.Wait(ctx, time.Until(polls.next))
		}
	}
	r.stop(work)
}

// A schedule is when Run polls next, and how long it waits at most after that.
type schedule struct {
	next     time.Time
	interval time.Duration
}

// step sends a batch of first tries, and polls if it is time to.
func (r *Relay) step(ctx context.Context, polls *schedule) result {
	r.first.Lock()
	defer r.first.Unlock()
	result := r.sendFirstTries(ctx)
	if result.outage != nil {
		return result
	}
	select {
	case <-r.nudged:
		*polls = schedule{time.Now().Add(min(firstPoll, time.Until(polls.next))), firstPoll}
	default:
	}
	if len(r.first.unsent) > 0 || time.Now().Before(polls.next) && !r.first.hasMuchToRecord() {
		return result
	}
	wait, err := r.poll(ctx)
	if err != nil {
		polls.next = time.Now().Add(r.observer.OutboxFailed(ctx, err))
		return result
	}
	r.observer.OutboxRecovered()
	*polls = schedule{time.Now().Add(min(wait, polls.interval)), min(2*polls.interval, pollEvery)}
	return result
}

func (r *Relay) sendFirstTries(ctx context.Context) result {
	if len(r.first.unsent) == 0 {
		r.first.unsent = r.memory.take(batchBytes)
	}
	return r.first.sendBatch(ctx)
}

// poll brings the outbox up to date, claims first tries that are due, and returns when to poll again.
func (r *Relay) poll(ctx context.Context) (wait time.Duration, err error) {
	if err := r.first.record(ctx); err != nil {
		return 0, err
	}
	// One statement's worth at a time, so that sends from memory go on in between.
	surplus := r.memory.takeSurplus(recordRows, r.store.Now())
	if len(surplus) > 0 {
		r.Nudge()
	}
	if err := r.store.ReturnOutbox(ctx, surplus); err != nil {
		return 0, err
	}

	next, err := r.store.NextOutgoing(ctx, r.endpoint, pollEvery)
	if err != nil {
		return 0, err
	}
	if next.Retry != 0 && next.Retry <= next.Now {
		r.retriesDue.Raise()
	}
	switch {
	case next.FirstTry == 0:
		r.first.endOutage() // whatever failed to go has gone with another process
		return pollEvery, nil
	case next.FirstTry > next.Now:
		return next.FirstTry.Sub(next.Now), nil
	}
	claimed, err := r.claim(ctx, store.FirstTries)
	if len(claimed) == 0 {
		return rivalWait, err
	}
	// Memory goes first, as it may hold the start of a commit whose rest has just been claimed.
	r.first.unsent = append(r.memory.take(everything), claimed...)
	return 0, nil
}

func (r *Relay) claim(ctx context.Context, part store.OutboxPart) ([]message, error) {
	rows, err := r.store.ClaimOutbox(ctx, r.endpoint, part)
	claimed := make([]message, len(rows))
	for i := range rows {
		claimed[i] = message{&rows[i], rows[i].Due}
	}
	return claimed, err
}

// runRetries sends refused messages whenever a poll has found some due, until ctx ends.
func (r *Relay) runRetries(ctx, work context.Context) {
	for ctx.Err() == nil {
		select {
		case <-r.retriesDue:
		case <-ctx.Done():
		}
		for more := true; more && ctx.Err() == nil; {
			switch result, err := r.retry(work); {
			case err != nil:
				flow.Pause(ctx, r.observer.OutboxFailed(work, err))
			case result.outage != nil:
				flow.Pause(ctx, r.observer.SendFailed(work, result.outage))
			default:
				more = result.tried > 0
			}
		}
	}
	r.retries.Lock()
	defer r.retries.Unlock()
	r.retries.giveUp(work, nil)
}

// retry sends a batch of refused messages that are due. Its error is the store's.
func (r *Relay) retry(ctx context.Context) (result, error) {
	r.retries.Lock()
	defer r.retries.Unlock()
	if err := r.retries.record(ctx); err != nil {
		return result{}, err
	}
	if len(r.retries.unsent) == 0 {
		claimed, err := r.claim(ctx, store.Retries)
		if len(claimed) == 0 {
			r.retries.endOutage()
			return result{}, err
		}
		r.retries.unsent = claimed
	}
	return r.retries.sendBatch(ctx), nil
}

// stop sends what is in memory until the transport fails, and leaves the rest to other processes.
func (r *Relay) stop(ctx context.Context) {
	r.first.Lock()
	defer r.first.Unlock()
	for {
		result := r.sendFirstTries(ctx)
		if result.tried == 0 || result.outage != nil {
			break
		}
	}
	r.first.unsent = append(r.first.unsent, r.memory.take(everything)...)
	r.first.giveUp(ctx, r.memory.takeSurplus(everything, r.store.Now()))
}

// Flush sends all that is due, and reports whether there was anything.
func (r *Relay) Flush(ctx context.Context) (sent bool, err error) {
	for _, next := range []func(context.Context) (result, error){r.flushFirstTries, r.retry} {
		for {
			result, err := next(ctx)
			sent = sent || result.tried > 0
			if err != nil || result.outage != nil {
				return sent, cmp.Or(err, result.outage)
			}
			if result.tried == 0 {
				break
			}
		}
	}
	return sent, nil
}

// flushFirstTries sends a batch from memory or else from the outbox. Its error is the store's.
func (r *Relay) flushFirstTries(ctx context.Context) (result, error) {
	r.first.Lock()
	defer r.first.Unlock()
	fromMemory := r.sendFirstTries(ctx)
	if fromMemory.tried > 0 {
		return fromMemory, nil
	}
	if _, err := r.poll(ctx); err != nil {
		return result{}, err
	}
	return r.sendFirstTries(ctx), nil
}
