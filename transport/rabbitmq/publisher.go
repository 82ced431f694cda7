package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/sendable"
)

const (
	// maxPublishChannels is how many batches may wait for confirms at once.
	maxPublishChannels = 32
	// watchInterval is how often a waiting batch looks for an alarm or a silent broker.
	watchInterval = time.Second
)

// A nack is a refusal, as it concerns one queue. An outage would hold up the whole outbox.
var errNacked = sendable.Refuse("the broker did not take the message: the queue may be full or without a leader")

// A closure is the refusal with which the broker closed a channel. Every message in flight gets it.
type closure struct{ error }

func (c closure) Unwrap() error { return c.error }

// unroutable is the refusal of a message that came back.
type unroutable struct{ error }

func (u unroutable) Unwrap() error { return u.error }

func cameBackFrom(exchange string) unroutable {
	if exchange == amqpDefaultExchange {
		return unroutable{sendable.Refuse("there is no queue of that name: declare the queue first")}
	}
	return unroutable{sendable.Refuse("no such queue is bound to the exchange %q: declare the queue first", exchange)}
}

// A publisher gives each batch a channel to itself, so that returns, refusals and an ended context
// touch no other caller.
type publisher struct {
	link      *link
	stampUser bool
	slots     chan struct{}        // one for each channel in use
	idle      chan *publishChannel // has room for all of them
}

func newPublisher(config Config, link *link) *publisher {
	return &publisher{
		link:      link,
		stampUser: config.StampUser,
		slots:     make(chan struct{}, maxPublishChannels),
		idle:      make(chan *publishChannel, maxPublishChannels),
	}
}

// publish sets each result, and returns any outage.
func (p *publisher) publish(ctx context.Context, batch []*envelope) (outage error) {
	c, err := p.acquire(ctx)
	if err != nil {
		fail(batch, err)
		return err
	}
	confirms, writeErr := c.write(batch, p.stampUser)
	waitErr := c.wait(ctx, confirms)
	outage = c.settle(batch, confirms, errors.Join(waitErr, writeErr))
	if waitErr == nil {
		p.release(c)
		return outage
	}
	// Late returns would be taken for the next batch's. The slot stays taken until the broker has
	// read this one, which bounds what piles up in the socket.
	go func() {
		_ = c.channel.Close()
		p.release(c)
	}()
	return outage
}

func (p *publisher) acquire(ctx context.Context) (*publishChannel, error) {
	conn, err := p.link.connection(ctx)
	if err != nil {
		return nil, err
	}
	if err := conn.blocked(); err != nil {
		return nil, err
	}
	if err := watch(ctx, conn, func(done <-chan struct{}, tick <-chan time.Time) bool {
		select {
		case p.slots <- struct{}{}:
			return true
		case <-done:
		case <-tick:
		}
		return false
	}); err != nil {
		return nil, err
	}
	select {
	case c := <-p.idle:
		if !c.channel.IsClosed() {
			return c, nil
		}
	default:
	}
	return p.open(ctx, conn)
}

// open makes a channel for a slot that is taken, and gives the slot back if the caller gets none.
func (p *publisher) open(ctx context.Context, conn *connection) (*publishChannel, error) {
	var c *publishChannel
	var openErr error
	opened := make(chan struct{})
	p.link.channels.Add(1)
	go func() {
		defer close(opened)
		c, openErr = openPublishChannel(conn)
	}()
	if err := watch(ctx, conn, closing(opened)); err != nil {
		go func() {
			<-opened
			p.release(c)
		}()
		return nil, err
	}
	if openErr != nil {
		p.release(nil)
	}
	return c, openErr
}

func (p *publisher) release(c *publishChannel) {
	if c != nil && !c.channel.IsClosed() {
		p.idle <- c
	}
	<-p.slots
}

// A waiter blocks until its event happens, and reports true, or until done or tick interrupts it.
type waiter func(done <-chan struct{}, tick <-chan time.Time) bool

func closing(event <-chan struct{}) waiter {
	return func(done <-chan struct{}, tick <-chan time.Time) bool {
		select {
		case <-event:
			return true
		case <-done:
		case <-tick:
		}
		return false
	}
}

// watch waits for an event that depends on the broker. It gives up when the context ends, when the
// broker blocks publishers, or, dropping the connection, when the broker keeps silent.
func watch(ctx context.Context, conn *connection, happened waiter) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for start := time.Now(); !happened(ctx.Done(), ticker.C); {
		switch blocked := conn.blocked(); {
		case blocked != nil && ctx.Err() != nil:
			return fmt.Errorf("%w: %w", blocked, ctx.Err())
		case blocked != nil:
			return blocked
		case ctx.Err() != nil:
			return ctx.Err()
		case time.Since(start) >= answerTimeout:
			conn.socket.abort()
			return errNoAnswer
		}
	}
	return nil
}

// A publishChannel is in confirm mode, and carries one batch at a time.
type publishChannel struct {
	conn    *connection
	channel *amqp.Channel
	returns chan amqp.Return // holds a whole batch, as the client drops what does not fit
	closes  chan *amqp.Error
	table   amqp.Table
}

func openPublishChannel(conn *connection) (*publishChannel, error) {
	channel, err := conn.client.Channel()
	if err != nil {
		return nil, err
	}
	c := &publishChannel{
		conn:    conn,
		channel: channel,
		returns: channel.NotifyReturn(make(chan amqp.Return, maxBatchMessages)),
		closes:  channel.NotifyClose(make(chan *amqp.Error, 1)),
		table:   amqp.Table{},
	}
	if err := channel.Confirm(false); err != nil {
		return nil, err
	}
	return c, nil
}

// write returns a confirm for each message, nil for one that was not written.
func (c *publishChannel) write(batch []*envelope, stampUser bool) ([]*amqp.DeferredConfirmation, error) {
	confirms := make([]*amqp.DeferredConfirmation, len(batch))
	frameSize := c.conn.client.Config.FrameSize
	err := c.conn.socket.batch(func() (err error) {
		defer clear(c.table)
		for i, e := range batch {
			if frameSize > 0 && e.headerFrameSize() > frameSize {
				e.result = sendable.Refuse("the headers do not fit in the broker's frame_max of %d bytes", frameSize)
				continue
			}
			publishing := e.publishing(c.table)
			if stampUser {
				publishing.UserId = c.conn.user
			}
			if confirms[i], err = c.channel.PublishWithDeferredConfirm(e.exchange, e.to.name, e.to.mandatory(), false, publishing); err != nil {
				return err
			}
		}
		return nil
	})
	return confirms, err
}

func (c *publishChannel) wait(ctx context.Context, confirms []*amqp.DeferredConfirmation) error {
	return watch(ctx, c.conn, func(done <-chan struct{}, tick <-chan time.Time) bool {
		for ; len(confirms) > 0; confirms = confirms[1:] {
			if confirms[0] != nil && !closing(confirms[0].Done())(done, tick) {
				return false
			}
		}
		return true
	})
}

// settle sets the result of each message. The cause, if any, is why confirms are missing.
func (c *publishChannel) settle(batch []*envelope, confirms []*amqp.DeferredConfirmation, cause error) (outage error) {
	unconfirmed := errNacked
	switch {
	case c.channel.IsClosed():
		unconfirmed = classify(closeReason(c.closes))
		if isRefused(unconfirmed) {
			unconfirmed = closure{unconfirmed}
		} else {
			outage = unconfirmed
		}
	case cause != nil:
		unconfirmed, outage = cause, cause
	}
	for i, e := range batch {
		if e.result == nil && (confirms[i] == nil || !confirms[i].Acked()) {
			e.result = unconfirmed
		}
	}

	// An unroutable message is returned and then confirmed, so returns are read after the confirms.
	// They have no sequence number.
	type identity struct{ exchange, key, id string }
	returned := map[identity]bool{}
	for range len(c.returns) {
		r := <-c.returns
		returned[identity{r.Exchange, r.RoutingKey, r.MessageId}] = true
	}
	for _, e := range batch {
		if len(returned) > 0 && e.to.mandatory() && returned[identity{e.exchange, e.to.name, property(e.ID())}] {
			e.result = cameBackFrom(e.exchange)
		}
	}
	return outage
}

// closeReason waits for the reason of a channel that is known to be closing.
func closeReason(closes <-chan *amqp.Error) error {
	if reason := <-closes; reason != nil {
		return fmt.Errorf("the channel was closed: %w", reason)
	}
	return errClosed
}
