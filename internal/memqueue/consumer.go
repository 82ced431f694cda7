package memqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/transport"
)

var errClosed = errors.New("the consumer is closed")

type consumer struct {
	transport *Transport
	queue     *queue
	window    int
	unacked   map[uint64]entry
}

// Consume implements [transport.Transport].
func (t *Transport) Consume(ctx context.Context, name string, window int) (transport.Consumer, error) {
	if err := sendable.CheckWindow(window); err != nil {
		return nil, err
	}
	c := &consumer{transport: t, window: window, unacked: map[uint64]entry{}}
	err := t.change(ctx, func() error {
		if c.queue = t.queues[name]; c.queue == nil {
			return sendable.MissingQueue(name)
		}
		c.queue.consumers[c] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *consumer) Receive(ctx context.Context) ([]transport.Delivery, error) {
	var taken []transport.Delivery
	err := c.transport.await(ctx, func() bool {
		if !c.queue.consumers[c] {
			return true
		}
		taken = c.take()
		return len(taken) > 0
	})
	if err == nil && len(taken) == 0 {
		err = errClosed
	}
	return taken, err
}

func (c *consumer) take() (taken []transport.Delivery) {
	now := c.transport.Now()
	for q := c.queue; len(q.ready) > 0 && len(c.unacked) < c.window; q.ready = q.ready[1:] {
		e := q.ready[0]
		if !e.expires.IsZero() && now.After(e.expires) {
			c.transport.announce() // it may have been the last one pending
			continue
		}
		c.unacked[e.Tag] = e
		e.Message = clone(e.Message)
		taken = append(taken, e.Delivery)
	}
	return taken
}

// Ack is as strict as a broker, so that tests find a tag given twice.
func (c *consumer) Ack(ctx context.Context, tags []uint64) error {
	return c.transport.change(ctx, func() error {
		for _, tag := range tags {
			if _, ok := c.unacked[tag]; !ok {
				return fmt.Errorf("tag %d is not an unacknowledged delivery of this consumer", tag)
			}
			delete(c.unacked, tag)
		}
		return nil
	})
}

func (c *consumer) Close() error {
	return c.transport.change(context.Background(), func() error {
		for _, e := range c.unacked {
			e.Redelivered, e.returns = true, e.returns+1
			if limit := c.transport.DeliveryLimit; limit > 0 && e.returns > limit {
				c.transport.dropped++
				continue
			}
			c.queue.ready = append(c.queue.ready, e)
		}
		slices.SortFunc(c.queue.ready, func(a, b entry) int { return cmp.Compare(a.Tag, b.Tag) })
		clear(c.unacked)
		delete(c.queue.consumers, c)
		return nil
	})
}
