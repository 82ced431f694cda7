package rabbitmq

import (
	"context"
	"fmt"
	"time"
)

const (
	// A cancel looks this often whether deliveries have ceased.
	cancelInterval = 5 * time.Millisecond
	// After so many looks with no delivery, it takes the queue's messages to be for another consumer.
	cancelPatience = 100
)

// Cancel implements [transport.Canceler]. The broker's answer comes behind its deliveries, so if those
// have paused the socket, Cancel returns early and the rest happens as Receive takes them.
func (c *consumer) Cancel(ctx context.Context) error {
	c.mu.Lock()
	if c.cancelled == nil && c.err == nil {
		c.cancelled, c.holdingAcks = make(chan struct{}), true
		go c.cancel()
	}
	cancelled := c.cancelled
	c.mu.Unlock()

	for {
		c.mu.Lock()
		done, err := !c.holdingAcks || c.waitingBytes >= maxWaitingBytes, c.err
		c.mu.Unlock()
		if done || err != nil {
			return err
		}
		select {
		case <-cancelled:
		case <-time.After(cancelInterval):
		case <-ctx.Done():
			return fmt.Errorf("rabbitmq: cancel the consumer of queue %q: %w", c.queue, ctx.Err())
		}
	}
}

// cancel first lets the flow run dry, by holding acks back. A quorum queue takes back whatever is
// between it and the channel when a cancel arrives, and counts that as a delivery.
func (c *consumer) cancel() {
	defer close(c.cancelled)
	c.awaitLastDelivery()
	if err := c.channel.Cancel(consumerTag, false); err != nil {
		c.end(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holdingAcks = false
	if c.err == nil {
		_ = c.send(c.ledger.due()) // fails only on a closed channel, which the next Ack reports
	}
}

// awaitLastDelivery returns once the window is full or the queue is empty.
func (c *consumer) awaitLastDelivery() {
	// On a channel of its own, as the broker closes it if the account may not inspect the queue.
	inspector, err := c.conn.client.Channel()
	if err != nil {
		return
	}
	defer inspector.Close()
	for idle, before := 0, 0; idle < cancelPatience; idle++ {
		c.mu.Lock()
		unacked, over := len(c.ledger.entries), c.err != nil
		c.mu.Unlock()
		if over || unacked >= c.ledger.window {
			return
		}
		if unacked > before {
			idle, before = 0, unacked
		}
		queue, err := inspector.QueueDeclarePassive(c.queue, true, false, false, false, nil)
		if err == nil && queue.Messages == 0 {
			return
		}
		time.Sleep(cancelInterval)
	}
}
