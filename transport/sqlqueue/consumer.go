package sqlqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/transport"
)

const (
	// The wait between polls starts short after a delivery, and doubles while there is nothing.
	firstPoll   = 2 * time.Millisecond
	slowestPoll = 200 * time.Millisecond

	closeTimeout = 3 * time.Second
)

var errClosed = errors.New("the consumer is closed")

type polled struct {
	deliveries []transport.Delivery
	err        error
}

type consumer struct {
	transport *Transport
	id        sqldb.ID
	queue     string
	window    int

	life       context.Context // ends with Close
	end        context.CancelCauseFunc
	background sync.WaitGroup // the renewals, and one poll at a time
	doubtful   []sqldb.ID     // of a claim that failed and yet may have committed; polls add, and Close reads
	wake       chan struct{}  // there may be messages, or room for them
	expected   atomic.Bool    // there are likely to be messages, so peeking first would be a waste

	receiving sync.Mutex  // held by Receive and Close; guards polling
	polling   chan polled // the result to come of a poll that has started

	mu      sync.Mutex          // guards all below
	ids     map[uint64]sqldb.ID // the unacknowledged deliveries, by tag
	held    map[sqldb.ID]bool   // the same, as a set
	lastTag uint64
}

// Consume starts taking messages from a declared queue. The consumer renews its leases until it is
// closed.
func (t *Transport) Consume(ctx context.Context, queue string, window int) (transport.Consumer, error) {
	if err := cmp.Or(checkNames(queue), sendable.CheckWindow(window)); err != nil {
		return nil, err
	}
	exists := false
	err := t.store.DB().Read(ctx, func(tx *sqldb.Tx) error {
		return tx.Each([]any{&exists}, nil, "SELECT true FROM {queues} WHERE id = ?", queueID(queue))
	})
	if err != nil {
		return nil, describe(err, "consume", queue)
	}
	if !exists {
		return nil, sendable.MissingQueue(queue)
	}

	c := &consumer{
		transport: t, id: sqldb.NewID(), queue: queue, window: window,
		wake: make(chan struct{}, 1), ids: map[uint64]sqldb.ID{}, held: map[sqldb.ID]bool{},
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.background.Go(c.keepLeases)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.consumers[c] = true
	return c, nil
}

func (c *consumer) Receive(ctx context.Context) ([]transport.Delivery, error) {
	c.receiving.Lock()
	defer c.receiving.Unlock()

	for pause := firstPoll; ctx.Err() == nil && c.life.Err() == nil; pause = min(2*pause, slowestPoll) {
		var pollAgain <-chan time.Time // never, while the window is full
		if c.polling != nil || c.room() > 0 {
			if deliveries, err := c.awaitPoll(ctx); len(deliveries) > 0 || err != nil {
				return deliveries, err
			}
			pollAgain = time.After(pause)
		}
		select {
		case <-pollAgain:
		case <-c.wake:
			pause = firstPoll
		case <-ctx.Done():
		case <-c.life.Done():
		}
	}
	return nil, cmp.Or(context.Cause(c.life), ctx.Err())
}

// awaitPoll lets a poll outlast the context, and leaves its result to the next call. An interrupted
// claim could still commit, or keep rows locked, and newer messages would overtake those.
func (c *consumer) awaitPoll(ctx context.Context) ([]transport.Delivery, error) {
	if c.polling == nil {
		polling := make(chan polled, 1)
		c.polling = polling
		c.background.Go(func() {
			deliveries, err := c.poll(c.life, c.room())
			polling <- polled{deliveries, describe(err, "receive from", c.queue)}
		})
	}
	select {
	case result := <-c.polling:
		c.polling = nil
		return result.deliveries, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// poll delivers up to limit messages, if there are any now.
func (c *consumer) poll(ctx context.Context, limit int) ([]transport.Delivery, error) {
	if !c.expected.Swap(false) {
		if found, err := c.peek(ctx); err != nil || !found {
			return nil, err
		}
	}

	var claimed claim
	err := c.transport.write(ctx, func(tx *sqldb.Tx) (err error) {
		claimed, err = c.claim(tx, limit)
		return err
	})
	if err != nil {
		for _, r := range claimed.rows {
			c.doubtful = append(c.doubtful, r.id)
		}
		return nil, err
	}
	if claimed.more {
		c.expectMessages()
	}
	return c.deliver(claimed.rows), nil
}

func (c *consumer) deliver(rows []row) []transport.Delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	deliveries := make([]transport.Delivery, len(rows))
	for i, r := range rows {
		c.lastTag++
		c.ids[c.lastTag], c.held[r.id] = r.id, true
		deliveries[i] = transport.Delivery{Message: r.Message, Tag: c.lastTag, Redelivered: r.due != 0}
	}
	return deliveries
}

// Ack deletes a message even if its lease has passed to another consumer, since it has been handled.
func (c *consumer) Ack(ctx context.Context, tags []uint64) error {
	ids, err := c.lookUp(tags)
	if err == nil && len(ids) > 0 {
		err = c.transport.exec(ctx, "DELETE FROM {queued} WHERE id {in}", ids)
	}
	if err != nil {
		return describe(err, "acknowledge on", c.queue)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.ids) >= c.window {
		c.nudge()
	}
	for i, tag := range tags {
		delete(c.ids, tag)
		delete(c.held, ids[i])
	}
	return nil
}

func (c *consumer) lookUp(tags []uint64) ([]sqldb.ID, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids := make([]sqldb.ID, len(tags))
	for i, tag := range tags {
		if ids[i] = c.ids[tag]; ids[i].IsZero() {
			return nil, fmt.Errorf("tag %d is not an unacknowledged delivery of this consumer", tag)
		}
	}
	return ids, nil
}

// Close gives back what is unacknowledged. If that fails, it comes back when the leases end.
func (c *consumer) Close() error {
	c.end(errClosed)
	c.receiving.Lock()
	defer c.receiving.Unlock()
	c.background.Wait()

	c.transport.mu.Lock()
	delete(c.transport.consumers, c)
	c.transport.mu.Unlock()

	ids := append(c.unacknowledged(), c.doubtful...)
	c.mu.Lock()
	c.ids, c.held, c.doubtful = nil, nil, nil
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return describe(c.giveBack(ctx, ids), "give messages back to", c.queue)
}

// keepLeases renews until Close. A failure is left to the next round: at worst a message is delivered
// twice, and Receive or Ack reports the outage.
func (c *consumer) keepLeases() {
	rounds := time.Tick(c.transport.renewEvery)
	for {
		select {
		case <-rounds:
			if ids := c.unacknowledged(); len(ids) > 0 {
				_ = c.renew(c.life, ids)
			}
		case <-c.life.Done():
			return
		}
	}
}

func (c *consumer) expectMessages() {
	c.expected.Store(true)
	c.nudge()
}

func (c *consumer) nudge() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *consumer) room() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.window - len(c.ids)
}

func (c *consumer) holds(id sqldb.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held[id]
}

func (c *consumer) unacknowledged() []sqldb.ID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.held))
}
