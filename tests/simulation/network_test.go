package simulation

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/transport"
)

var errCut = errors.New("the connection to the broker is cut")

// A network is a broker that loses nothing it has confirmed, but delays, repeats and reorders it.
type network struct {
	transport.Transport
	*fate

	mu       sync.Mutex // guards the rest
	calm     bool
	delayed  []transport.Outgoing
	receipts map[string][]receipt // by message id
	received int
}

// A receipt is one delivery of a message. Later ones have higher numbers.
type receipt struct {
	by     *consumer
	number int
}

func (n *network) Send(ctx context.Context, messages []transport.Outgoing) []error {
	n.mu.Lock()
	defer n.mu.Unlock()
	results := make([]error, len(messages))
	for i, m := range messages {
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
		results[i] = errors.Join(n.Transport.Send(ctx, copies)...)
	}
	return results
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
	return errors.Join(n.Transport.Send(ctx, arriving)...)
}

// deliver notes who has received the messages. It repeats some at once, while that consumer is busy,
// so that another process works on the same id at the same time.
func (n *network) deliver(ctx context.Context, to *consumer, deliveries []transport.Delivery) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	var echoes []transport.Outgoing
	for _, d := range deliveries {
		n.received++
		n.receipts[d.ID()] = append(n.receipts[d.ID()], receipt{to, n.received})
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
	return &consumer{sound, l}, nil
}

type consumer struct {
	transport.Consumer
	link link
}

// pass closes the consumer unless its process survives the point. The broker then delivers to others
// what this process may still be working on.
func (c *consumer) pass(at point) error {
	if c.link.process.survives(at) {
		return nil
	}
	return errors.Join(errCut, c.Close())
}

func (c *consumer) Receive(ctx context.Context) ([]transport.Delivery, error) {
	deliveries, err := c.Consumer.Receive(ctx)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(c.link.deliver(ctx, c, deliveries), c.pass(afterReceive)); err != nil {
		return nil, err
	}
	return deliveries, nil
}

func (c *consumer) Ack(ctx context.Context, tags []uint64) error {
	if err := c.pass(beforeAck); err != nil {
		return err
	}
	if err := c.Consumer.Ack(ctx, tags); err != nil {
		return err
	}
	return c.pass(afterAck)
}
