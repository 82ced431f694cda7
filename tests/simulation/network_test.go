package simulation

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/transport"
)

var errCut = errors.New("the connection to the broker is cut")

// A network is a broker that delays, repeats and reorders what it has confirmed. It loses none of the
// application's messages, but some of those that the bus sends for itself are purged.
type network struct {
	transport.Transport
	*fate
	now       func() time.Time
	consumers atomic.Int64 // that are open

	mu        sync.Mutex // guards the rest
	calm      bool
	delayed   []transport.Outgoing
	purgeNext bool
	purged    int
	queued    map[string]time.Time // when each message id first reached the queue
	receipts  map[string][]receipt // by message id
	received  int
}

// A receipt is one delivery of a message. Later ones have higher numbers.
type receipt struct {
	by          *process
	number      int
	redelivered bool
}

// applicationTypes are all that the application itself sends to the queue.
var applicationTypes = []string{"open", "credit", "pay", "note", "command", "trip", "cancellation", "charge", "charged"}

func (n *network) Send(ctx context.Context, messages []transport.Outgoing) []error {
	n.mu.Lock()
	defer n.mu.Unlock()
	results := make([]error, len(messages))
	for i, m := range messages {
		isOwn := m.Queue != "" && !slices.Contains(applicationTypes, m.Type())
		if isOwn && (n.purgeNext || !n.calm && n.roll(4) == 0) {
			n.purgeNext, n.purged = false, n.purged+1
			continue
		}
		copies := []transport.Outgoing{m}
		if m.Queue != "" && !n.calm {
			switch n.roll(8) {
			case 0:
				copies = append(copies, m)
			case 1:
				n.delayed = append(n.delayed, m)
			case 2, 3:
				n.delayed, copies = append(n.delayed, m), nil
			}
		}
		results[i] = n.enqueue(ctx, copies)
	}
	return results
}

func (n *network) enqueue(ctx context.Context, messages []transport.Outgoing) error {
	if err := errors.Join(n.Transport.Send(ctx, messages)...); err != nil {
		return err
	}
	for _, m := range messages {
		if n.queued[m.ID()].IsZero() {
			n.queued[m.ID()] = n.now()
		}
	}
	return nil
}

// purgeOne loses the next message that the bus sends for itself.
func (n *network) purgeOne() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.purgeNext = true
}

func (n *network) lastReceipt() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.received
}

// release lets some delayed messages arrive. Once calm, it lets all, and delays no more.
func (n *network) release(ctx context.Context, calm bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.calm = calm
	var arriving []transport.Outgoing
	n.delayed = slices.DeleteFunc(n.delayed, func(m transport.Outgoing) bool {
		arrives := calm || n.roll(4) == 0
		if arrives {
			arriving = append(arriving, m)
		}
		return arrives
	})
	return n.enqueue(ctx, arriving)
}

// deliver notes who has received the messages. It repeats some at once, while that consumer is busy,
// so that another process works on the same id at the same time.
func (n *network) deliver(ctx context.Context, to *process, deliveries []transport.Delivery) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	var echoes []transport.Outgoing
	for _, d := range deliveries {
		n.received++
		n.receipts[d.ID()] = append(n.receipts[d.ID()], receipt{to, n.received, d.Redelivered})
		// In a note, no instance's revision stands behind the inbox.
		if !n.calm && len(n.receipts[d.ID()]) == 1 && (d.Type() == string(note) || n.roll(10) == 0) {
			echoes = append(echoes, transport.Outgoing{Queue: rig.Queue, Message: d.Message})
		}
	}
	err := errors.Join(n.Transport.Send(ctx, echoes)...)
	runtime.Gosched()
	return err
}

// A link is one process's connection to the network.
type link struct {
	*network
	process *process
}

// Send may be cut at any message of a batch, and then confirms none.
func (l link) Send(ctx context.Context, messages []transport.Outgoing) []error {
	cut := slices.Repeat([]error{errCut}, len(messages))
	if !l.process.survives(beforePublish) {
		return cut
	}
	first := 1 + l.roll(len(messages))
	results := l.network.Send(ctx, messages[:first])
	if !l.process.survives(afterPublish) {
		return cut
	}
	return append(results, l.network.Send(ctx, messages[first:])...)
}

func (l link) Consume(ctx context.Context, queue string, window int) (transport.Consumer, error) {
	if l.process.killed.Load() {
		return nil, errCut
	}
	sound, err := l.Transport.Consume(ctx, queue, window)
	if err != nil {
		return nil, err
	}
	l.consumers.Add(1)
	c := &consumer{Consumer: sound, link: l}
	c.flowing, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

type consumer struct {
	transport.Consumer
	link    link
	flowing context.Context // ends with Cancel
	cancel  context.CancelFunc
	unacked atomic.Int64
	isCut   atomic.Bool
	closing sync.Once
}

// Cancel implements transport.Canceler, so that a stop goes as it does on RabbitMQ.
func (c *consumer) Cancel(context.Context) error {
	c.cancel()
	return nil
}

func (c *consumer) Close() error {
	c.closing.Do(func() { c.link.consumers.Add(-1) })
	if !c.isCut.Load() {
		c.link.process.returned.Add(c.unacked.Swap(0))
	}
	return c.Consumer.Close()
}

func (c *consumer) cut() error {
	c.isCut.Store(true)
	return errors.Join(errCut, c.Close())
}

// pass closes the consumer unless its process survives the point. The broker then delivers to others
// what this process may still be working on.
func (c *consumer) pass(at point) error {
	if c.link.process.survives(at) {
		return nil
	}
	return c.cut()
}

// Receive is cut whenever the database is down, so a process that consumes regardless runs messages into
// the delivery limit.
func (c *consumer) Receive(ctx context.Context) ([]transport.Delivery, error) {
	if c.flowing.Err() != nil {
		return nil, io.EOF
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(c.flowing, stop)()
	deliveries, err := c.Consumer.Receive(waiting)
	switch {
	case err != nil && c.flowing.Err() != nil:
		return nil, io.EOF
	case err != nil:
		return nil, err
	case c.link.down.Load():
		return nil, c.cut()
	}
	if err := c.pass(afterReceive); err != nil {
		return nil, err
	}
	c.unacked.Add(int64(len(deliveries)))
	return deliveries, c.link.deliver(context.WithoutCancel(ctx), c.link.process, deliveries)
}

func (c *consumer) Ack(ctx context.Context, tags []uint64) error {
	if err := c.pass(beforeAck); err != nil {
		return err
	}
	if err := c.Consumer.Ack(ctx, tags); err != nil {
		return err
	}
	c.unacked.Add(-int64(len(tags)))
	return c.pass(afterAck)
}
