package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	// A consumer is a recovery only once it has lasted provenAfter, or one that fails at once would
	// start the backoff anew.
	provenAfter    = 500 * time.Millisecond
	connectTimeout = 30 * time.Second
	ackTimeout     = 10 * time.Second
)

// A receipt is a delivery that has yet to be acknowledged. Once its consumer has ended, that does nothing,
// and the copy that the transport delivers again is a duplicate.
type receipt struct {
	acks *flow.Mailbox[uint64]
	tag  uint64
}

func (r *receipt) send() { r.acks.Put(r.tag) }

// acknowledge answers the transport, unless that has been done.
func (j *job) acknowledge() {
	if r := j.receipt.Swap(nil); r != nil {
		r.send()
	}
}

// The intake turns deliveries into jobs for the dispatcher. It is one goroutine.
type intake struct {
	config  *Config
	stages  stages
	hand    *hand
	monitor *Monitor
	inbound *inbound
	ready   func()

	lastArrival int64
}

// run consumes until the engine stops, through any outage. It fails only if the transport refuses the
// endpoint from the start, which is a mistake in its set-up.
func (in *intake) run(joined <-chan struct{}) error {
	received := sync.OnceFunc(func() {
		close(in.inbound.received)
		in.inbound.wake.Raise()
	})
	defer received()
	for ctx, connected := in.stages.starting, false; ctx.Err() == nil; {
		consumer, err := in.connect(ctx, joined)
		if err == nil {
			connected = true
			in.ready()
			err = in.consume(consumer, received)
		}
		if !connected && errors.Is(err, transport.ErrRefused) {
			return err
		}
		flow.Pause(ctx, in.monitor.failed(ctx, partReceive, err))
	}
	return nil
}

// connect consumes only once the store answers. What a process takes and cannot store goes back to the
// queue, and counts against any limit on deliveries.
func (in *intake) connect(ctx context.Context, joined <-chan struct{}) (transport.Consumer, error) {
	c := in.config
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := c.Transport.Declare(ctx, c.Endpoint, c.Topics); err != nil {
		return nil, fmt.Errorf("declare queue %s: %w", c.Endpoint, err)
	}
	var err error
	if isClosed(joined) {
		err = c.Store.Probe(ctx)
	} else {
		select {
		case <-joined:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("wait for the store before consuming queue %s: %w", c.Endpoint, discreetError{err})
	}
	consumer, err := c.Transport.Consume(ctx, c.Endpoint, c.Window)
	if err != nil {
		return nil, fmt.Errorf("consume queue %s: %w", c.Endpoint, err)
	}
	return consumer, nil
}

// consume runs one consumer, and returns why it ended. In a stop it calls received once it has taken in
// all that the transport had pushed, and keeps the consumer until that is acknowledged.
func (in *intake) consume(consumer transport.Consumer, received func()) error {
	life, end := context.WithCancelCause(in.stages.waiting)
	receiving, stopReceiving := context.WithCancel(life)
	acking, stopAcking := context.WithCancel(context.WithoutCancel(life))
	acks := flow.NewMailbox[uint64]()
	var helpers sync.WaitGroup
	helpers.Go(func() { end(sendAcks(acking, acks, consumer)) })
	helpers.Go(func() {
		defer stopReceiving()
		in.watch(receiving, consumer)
	})

	err := in.receive(life, receiving, consumer, acks)
	stopReceiving()
	if life.Err() != nil {
		err = context.Cause(life)
	} else if in.stages.starting.Err() != nil {
		received()
		<-in.stages.serving.Done()
	}
	stopAcking()
	helpers.Wait()
	_ = consumer.Close() // whatever it failed to acknowledge comes again, as a duplicate
	return err
}

// watch returns when the consumer is to receive no more. In a stop, one that prefetches is drained first.
func (in *intake) watch(receiving context.Context, consumer transport.Consumer) {
	proven := time.AfterFunc(provenAfter, func() { in.monitor.recovered(partReceive) })
	defer proven.Stop()
	select {
	case <-receiving.Done():
		return
	case <-in.stages.starting.Done():
	}
	canceler, prefetches := consumer.(transport.Canceler)
	if !prefetches {
		return
	}
	ctx, cancel := context.WithTimeout(receiving, flushTimeout)
	defer cancel()
	if canceler.Cancel(ctx) == nil {
		flow.Pause(receiving, in.config.StopTimeout)
	}
}

// sendAcks returns after ctx has ended and the last acknowledgements have gone.
func sendAcks(ctx context.Context, acks *flow.Mailbox[uint64], consumer transport.Consumer) error {
	for more := true; more; {
		more = acks.Await(ctx)
		tags := acks.Take()
		if len(tags) == 0 {
			continue
		}
		ackCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ackTimeout)
		err := consumer.Ack(ackCtx, tags)
		cancel()
		if err != nil {
			return fmt.Errorf("acknowledge: %w", err)
		}
	}
	return nil
}

func (in *intake) receive(life, receiving context.Context, consumer transport.Consumer, acks *flow.Mailbox[uint64]) error {
	for {
		deliveries, err := consumer.Receive(receiving)
		if err != nil {
			return fmt.Errorf("receive from queue %s: %w", in.config.Endpoint, err)
		}
		// Some at a time, as small deliveries can unpack to large messages.
		for len(deliveries) > 0 {
			if err := in.hand.awaitRoom(life); err != nil {
				return err
			}
			var batch []arrival
			for bytes := 0; len(deliveries) > 0 && len(batch) < maxGroup && bytes < groupBytes; deliveries = deliveries[1:] {
				a := in.arrivalOf(deliveries[0], acks)
				batch, bytes, deliveries[0] = append(batch, a), bytes+a.job.size, transport.Delivery{}
			}
			if err := in.admit(life, batch); err != nil {
				return err
			}
		}
	}
}

// Under schema version 1 the end of a hold was a message. One that is still in the queue does nothing.
const typeHoldEnded, headerHeldKey = "sagabus.hold-ended", "sagabus-held-key"

func (in *intake) arrivalOf(d transport.Delivery, acks *flow.Mailbox[uint64]) arrival {
	in.lastArrival = max(in.lastArrival+1, in.config.Store.Stamp())
	j := &job{Message: Message{Message: d.Message, User: d.User}, arrival: in.lastArrival, size: weigh(d.Message)}
	j.receipt.Store(&receipt{acks, d.Tag})
	if d.Type() == store.TypeMarker || d.Type() == typeHoldEnded && d.Headers[headerHeldKey] != "" {
		if id, _ := sqldb.ParseID(d.ID()); !id.IsZero() {
			return arrival{job: j, marker: id}
		}
	}
	a := arrival{job: j, anonymous: strings.TrimSpace(d.ID()) == ""}
	if d.Redelivered {
		now := in.config.Store.Now()
		j.row.Store(&store.Parked{
			ID: fingerprint(in.config.Endpoint, d), Endpoint: in.config.Endpoint, Revision: 1, State: store.Waiting, Stage: store.Received,
			User: d.User, Arrival: j.arrival, Parked: now, Owner: in.hand.process, Cause: store.WaitsItsTurn,
		})
	}
	if a.anonymous {
		if j.Headers == nil {
			j.Headers = map[string]string{}
		}
		j.Headers[transport.HeaderID] = sqldb.NewID().String()
	}
	return a
}
