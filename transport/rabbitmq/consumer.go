package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/transport"
)

const (
	// maxWaitingBytes of messages may wait for Receive before the socket is no longer read.
	maxWaitingBytes = 16 << 20
	// An ack behind an unfinished delivery is kept back for one or two of these intervals.
	keepBackInterval = 250 * time.Millisecond
	// manyAcks is half of what keeps a quorum queue busy on RabbitMQ 3.10; see close.
	manyAcks    = 16
	consumerTag = "sagabus"
)

var errConsumerClosed = errors.New("the consumer is closed")

// Consume opens a connection and consumes the queue, with the window as its prefetch count.
func (t *Transport) Consume(ctx context.Context, queue string, window int) (transport.Consumer, error) {
	c, err := t.consume(ctx, queue, min(window, math.MaxUint16))
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: consume queue %.80q: %w", queue, err)
	}
	return c, nil
}

func (t *Transport) consume(ctx context.Context, queue string, window int) (*consumer, error) {
	source, err := t.config.queueAddress(queue)
	if err != nil {
		return nil, err
	}
	if err := sendable.CheckWindow(window); err != nil {
		return nil, err
	}
	conn, err := t.cluster.dial(ctx, "consume "+source.name)
	if err != nil {
		return nil, err
	}
	c := &consumer{
		owner:   t,
		queue:   source.name,
		conn:    conn,
		changed: make(chan struct{}, 1),
		drained: make(chan struct{}),
		ledger:  ledger{window: window},
	}
	if err := conn.await(ctx, c.start); err != nil {
		if replyCode(err) == 0 {
			conn.socket.abort() // there is no point in waiting for a goodbye
		}
		conn.close()
		return nil, classify(err)
	}

	t.mu.Lock()
	open := t.consumers != nil
	if open {
		t.consumers[c] = true
	}
	t.mu.Unlock()
	if !open {
		c.close()
		return nil, errClosed
	}
	return c, nil
}

// A consumer is one channel on a connection of its own, so its tags can never reach another.
type consumer struct {
	owner   *Transport
	queue   string
	conn    *connection
	channel *amqp.Channel
	changed chan struct{} // wakes Receive
	drained chan struct{} // closed when collect has returned
	closing sync.Once

	mu           sync.Mutex // guards the fields below, and keeps acks in order
	waiting      []transport.Delivery
	waitingBytes int
	ledger       ledger
	ageing       *time.Timer   // runs while acks are kept back
	cancelled    chan struct{} // made by Cancel, and closed when the broker has answered
	holdingAcks  bool          // between those two
	lateAcks     int           // sent since then
	exhausted    bool          // the last delivery after a Cancel has arrived
	err          error         // why the consumer is of no more use
}

func (c *consumer) start() (err error) {
	if c.channel, err = c.conn.client.Channel(); err != nil {
		return err
	}
	closes := c.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err := c.channel.Qos(c.ledger.window, 0, false); err != nil {
		return err
	}
	deliveries, err := c.channel.Consume(c.queue, consumerTag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	go c.collect(deliveries, closes)
	return nil
}

// collect empties the client's unbounded buffer into ours, where the bytes are counted.
func (c *consumer) collect(deliveries <-chan amqp.Delivery, closes <-chan *amqp.Error) {
	defer close(c.drained)
	for d := range deliveries {
		c.keep(c.owner.config.read(&d))
	}
	c.mu.Lock()
	cancelled := c.cancelled != nil && !c.channel.IsClosed()
	c.exhausted = cancelled
	c.mu.Unlock()
	switch {
	case cancelled:
		c.wake()
	case c.channel.IsClosed():
		c.end(closeReason(closes))
	default:
		c.end(errors.New("the broker cancelled the consumer: the queue may have been deleted"))
	}
}

func (c *consumer) keep(d transport.Delivery) {
	size := d.Size()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	c.ledger.add(d.Tag)
	c.waiting = append(c.waiting, d)
	if c.waitingBytes += size; c.waitingBytes >= maxWaitingBytes {
		c.conn.socket.pauseReading(true)
	}
	c.wake()
}

// end makes Receive and Ack fail from now on. The first reason stands.
func (c *consumer) end(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = fmt.Errorf("rabbitmq: consume queue %q: %w", c.queue, reason)
	}
	c.takeWaiting() // the broker delivers them again
	c.wake()
}

func (c *consumer) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *consumer) takeWaiting() []transport.Delivery {
	if c.waitingBytes >= maxWaitingBytes {
		c.conn.socket.pauseReading(false)
	}
	taken := c.waiting
	c.waiting, c.waitingBytes = nil, 0
	return taken
}

func (c *consumer) Receive(ctx context.Context) ([]transport.Delivery, error) {
	for ctx.Err() == nil {
		c.mu.Lock()
		deliveries, exhausted, err := c.takeWaiting(), c.exhausted, c.err
		c.mu.Unlock()
		if len(deliveries) > 0 || err != nil {
			return deliveries, err
		}
		if exhausted {
			return nil, io.EOF
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// Ack never waits, so it has no use for its context.
func (c *consumer) Ack(_ context.Context, tags []uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return c.err
	}
	err := c.ledger.mark(tags)
	if !c.holdingAcks {
		err = errors.Join(err, c.send(c.ledger.due()))
	}
	if err != nil {
		return fmt.Errorf("rabbitmq: acknowledge on queue %q: %w", c.queue, err)
	}
	return nil
}

func (c *consumer) send(acks []ack) error {
	if c.ledger.kept > 0 && c.ageing == nil {
		c.ageing = time.AfterFunc(keepBackInterval, c.sendOverdue)
	}
	if c.cancelled != nil {
		c.lateAcks += len(acks)
	}
	return c.conn.socket.batch(func() error {
		for _, a := range acks {
			if err := c.channel.Ack(a.tag, a.cumulative); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *consumer) sendOverdue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ageing = nil
	if c.err == nil && !c.holdingAcks {
		_ = c.send(c.ledger.age()) // fails only on a closed channel, which collect reports
	}
}

// Close returns nil even if the broker is away, as that too returns the deliveries to the queue.
func (c *consumer) Close() error {
	c.close()
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	delete(c.owner.consumers, c)
	return nil
}

func (c *consumer) close() {
	c.closing.Do(func() {
		watchdog := time.AfterFunc(closeTimeout, c.conn.socket.abort)
		defer watchdog.Stop()
		c.end(errConsumerClosed)
		if c.cancelled != nil { // which nothing sets after end
			<-c.cancelled // a channel takes one request at a time
		}

		c.mu.Lock()
		_ = c.send(c.ledger.release(finished))
		lateAcks := c.lateAcks
		c.mu.Unlock()
		// On RabbitMQ 3.10 a channel sets acks aside while a quorum queue is busy with earlier ones,
		// and forgets them if it closes. The cancel is answered once the queue has caught up, and one
		// more round trip to the queue lets the channel pass them on. A second cancel does not
		// reach the queue, so after a Cancel we can only give it time.
		_ = c.channel.Cancel(consumerTag, false)
		if lateAcks > manyAcks {
			time.Sleep(keepBackInterval)
		}
		_, _ = c.channel.QueueDeclarePassive(c.queue, true, false, false, false, nil)
		_ = c.channel.Close()
		c.conn.close()
		<-c.drained
	})
}
