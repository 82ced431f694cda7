package rabbitmq

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/transport"
)

// A batch is confirmed before the next is written, which bounds the memory that a Send takes.
const (
	maxBatchMessages = 1024
	maxBatchBytes    = 4 << 20
)

// Send publishes the messages as persistent and waits for the broker's confirms. Before its first
// send to a queue it binds that queue to the exchange, as Rebus does.
func (t *Transport) Send(ctx context.Context, messages []transport.Outgoing) []error {
	envelopes := make([]envelope, len(messages))
	unsent := make([]*envelope, 0, len(messages))
	for i, m := range messages {
		e, err := t.config.seal(m)
		e.result = err
		envelopes[i] = e
		if err == nil {
			unsent = append(unsent, &envelopes[i])
		}
	}
	for len(unsent) > 0 {
		count := batchLength(unsent)
		outage := t.sendBatch(ctx, unsent[:count])
		if unsent = unsent[count:]; outage != nil {
			fail(unsent, outage)
			break
		}
	}

	results := make([]error, len(messages))
	for i := range envelopes {
		if err := envelopes[i].result; err != nil {
			results[i] = fmt.Errorf("rabbitmq: send to %.80q: %w", messages[i].Queue+messages[i].Topic, err)
		}
	}
	return results
}

func batchLength(envelopes []*envelope) (count int) {
	for size := 0; count < min(len(envelopes), maxBatchMessages) && size < maxBatchBytes; count++ {
		size += envelopes[count].size
	}
	return count
}

// sendBatch sets each result, and returns an outage that makes further batches pointless.
//
// A rejection may mean only that a route has gone stale, and one that closes the channel hits all
// messages in flight. So each rejected message gets a second try, alone and freshly routed.
func (t *Transport) sendBatch(ctx context.Context, batch []*envelope) (outage error) {
	outage = t.attempt(ctx, batch)
	var rejected []*envelope
	for _, e := range batch {
		if errors.As(e.result, new(rejection)) {
			rejected = append(rejected, e)
		}
	}
	if len(rejected) > 0 {
		t.topology.forgetRoutes()
	}
	for ; len(rejected) > 0 && outage == nil; rejected = rejected[1:] {
		outage = t.attempt(ctx, rejected[:1])
	}
	fail(rejected, outage)
	return outage
}

func (t *Transport) attempt(ctx context.Context, batch []*envelope) (outage error) {
	routed := make([]*envelope, 0, len(batch))
	refusals := map[address]error{}
	for _, e := range batch {
		if e.result = refusals[e.to]; e.result == nil {
			e.exchange, e.result = t.topology.route(ctx, e.to)
		}
		switch {
		case e.result == nil:
			routed = append(routed, e)
		case isRefused(e.result):
			refusals[e.to] = e.result
		default:
			fail(batch, e.result)
			return e.result
		}
	}
	if len(routed) == 0 {
		return nil
	}
	return t.publisher.publish(ctx, routed)
}

func fail(envelopes []*envelope, err error) {
	for _, e := range envelopes {
		e.result = err
	}
}
