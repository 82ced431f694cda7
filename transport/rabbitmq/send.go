package rabbitmq

import (
	"context"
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

// sendBatch sets each result, and returns an outage that makes further batches pointless. Messages
// that get another try go together and in order, so the round trips do not grow with their number.
func (t *Transport) sendBatch(ctx context.Context, batch []*envelope) (outage error) {
	for len(batch) > 0 {
		outage = t.attempt(ctx, batch)
		again, explained := t.review(batch)
		switch {
		case outage != nil:
			fail(again, outage)
			return outage
		case explained:
			batch = again
		case len(batch) == 1:
			return nil // it has closed a channel alone
		default:
			// Halving finds the message that closed the channel.
			half := len(again) / 2
			outage = t.sendBatch(ctx, again[:half])
			batch = again[half:]
			if outage != nil {
				fail(batch, outage)
				return outage
			}
		}
	}
	return nil
}

// attempt routes and publishes the messages once.
func (t *Transport) attempt(ctx context.Context, batch []*envelope) (outage error) {
	router := router{topology: t.topology}
	routed := make([]*envelope, 0, len(batch))
	for _, e := range batch {
		e.exchange, e.result = router.route(ctx, e.to)
		switch {
		case e.result == nil:
			routed = append(routed, e)
		case !isRefused(e.result):
			fail(batch, e.result)
			return e.result
		}
	}
	if len(routed) == 0 {
		return nil
	}
	return t.publisher.publish(ctx, routed)
}

// review returns the messages of an attempt that get another: those whose route may only have been
// stale, once, and those whose channel another message closed. It reports false if the channel was
// closed and the broker's reason points to none of them.
func (t *Transport) review(batch []*envelope) (again []*envelope, explained bool) {
	closed, blamed := false, false
	for _, e := range batch {
		_, interrupted := e.result.(closure) //nolint:errorlint // publish does not wrap it
		_, returned := e.result.(unroutable) //nolint:errorlint // likewise
		guilty := interrupted && blames(e.result, e.exchange, e.to.name)
		closed, blamed = closed || interrupted, blamed || guilty
		stale := returned && e.exchange != amqpDefaultExchange || guilty && isMissing(e.result)
		switch {
		case interrupted && !guilty:
			again = append(again, e)
		case guilty && e.exchange == amqpDefaultExchange && e.to.exchange != amqpDefaultExchange && !e.deniedDefault:
			t.topology.defaultDenied.Store(true)
			e.deniedDefault = true
			again = append(again, e)
		case stale && !e.rerouted:
			t.topology.forget(e.to)
			e.rerouted = true
			again = append(again, e)
		}
	}
	return again, blamed || !closed
}

func fail(envelopes []*envelope, err error) {
	for _, e := range envelopes {
		e.result = err
	}
}
