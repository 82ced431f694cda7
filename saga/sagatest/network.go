package sagatest

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/transport"
)

// A network is the endpoints' transport. It keeps back what they send, for the fixture to deliver
// one message at a time.
type network struct {
	*memqueue.Transport

	mu          sync.Mutex // guards the rest
	outgoing    []transport.Outgoing
	subscribers map[string][]string // by topic, sorted
}

func newNetwork(now func() time.Time) *network {
	n := &network{Transport: memqueue.New(), subscribers: map[string][]string{}}
	n.Now = now
	return n
}

func (n *network) Declare(ctx context.Context, queue string, topics []string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, topic := range topics {
		n.subscribers[topic] = slices.Compact(slices.Sorted(slices.Values(append(n.subscribers[topic], queue))))
	}
	return n.Transport.Declare(ctx, queue, nil)
}

func (n *network) Unsubscribe(_ context.Context, queue, topic string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.subscribers[topic] = slices.DeleteFunc(n.subscribers[topic], func(q string) bool { return q == queue })
	return nil
}

func (n *network) Send(_ context.Context, messages []transport.Outgoing) []error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, m := range messages {
		m.Headers, m.Body = maps.Clone(m.Headers), bytes.Clone(m.Body)
		n.outgoing = append(n.outgoing, m)
	}
	return make([]error, len(messages))
}

// take returns what has been sent since the last call. Endpoints relay side by side, so it goes by sender.
func (n *network) take() []transport.Outgoing {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := n.outgoing
	n.outgoing = nil
	slices.SortStableFunc(taken, func(a, b transport.Outgoing) int { return cmp.Compare(senderOf(a), senderOf(b)) })
	return taken
}

// senderOf allows for the bus's messages to itself, which name no sender.
func senderOf(m transport.Outgoing) string { return cmp.Or(m.Headers[transport.HeaderSender], m.Queue) }

func (n *network) recipients(m transport.Outgoing) []string {
	if m.Topic == "" {
		return []string{m.Queue}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.subscribers[m.Topic])
}

// hand gives a message to a queue's consumer, and waits for its acknowledgement.
func (n *network) hand(ctx context.Context, queue string, m transport.Message) error {
	if err := n.Transport.Send(ctx, []transport.Outgoing{{Message: m, Queue: queue}})[0]; err != nil {
		return err
	}
	return n.WaitIdle(ctx)
}
