package transporttest

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/transport"
)

const (
	// patience bounds the wait for something that must happen.
	patience = 30 * time.Second
	// glance is how long a rule watches for something that must not.
	glance = 50 * time.Millisecond
	// wide is a window that no rule fills.
	wide = 500
)

// A fixture is one rule's transport, with calls that fail the test on any error.
type fixture struct {
	*testing.T
	driver transport.Transport
	suffix string
}

func (f *fixture) ctx() context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	f.Cleanup(cancel)
	return ctx
}

func (f *fixture) must(operation string, err error) {
	f.Helper()
	if err != nil {
		f.Fatalf("%s: %v", operation, err)
	}
}

func (f *fixture) wantRefused(what string, err error) {
	f.Helper()
	if !errors.Is(err, transport.ErrRefused) {
		f.Errorf("%s: got %v, want ErrRefused", what, err)
	}
}

// name makes a queue or topic name that no other rule uses.
func (f *fixture) name(base string) string { return base + "-" + f.suffix }

func (f *fixture) declare(base string, topics ...string) (queue string) {
	f.Helper()
	queue = f.name(base)
	f.must("Declare", f.driver.Declare(f.ctx(), queue, topics))
	return queue
}

func (f *fixture) trySend(messages ...transport.Outgoing) []error {
	f.Helper()
	results := f.driver.Send(f.ctx(), messages)
	if len(results) != len(messages) {
		f.Fatalf("Send gave %d results for %d messages", len(results), len(messages))
	}
	return results
}

func (f *fixture) send(messages ...transport.Outgoing) {
	f.Helper()
	f.must("Send", errors.Join(f.trySend(messages...)...))
}

func (f *fixture) consume(queue string, window int) transport.Consumer {
	f.Helper()
	consumer, err := f.driver.Consume(f.ctx(), queue, window)
	f.must("Consume", err)
	f.Cleanup(func() {
		if err := consumer.Close(); err != nil {
			f.Errorf("Close: %v", err)
		}
	})
	return consumer
}

// receive waits for exactly count deliveries.
func (f *fixture) receive(consumer transport.Consumer, count int) []transport.Delivery {
	f.Helper()
	ctx := f.ctx()
	var got []transport.Delivery
	for len(got) < count {
		more, err := consumer.Receive(ctx)
		if err != nil || len(more) == 0 {
			f.Fatalf("want %d messages, but after %q Receive gave none and the error %v", count, ids(got), err)
		}
		got = append(got, more...)
	}
	if len(got) > count {
		f.Fatalf("received %q, want only %d messages", ids(got), count)
	}
	return got
}

// expect receives the messages with these ids, in this order.
func (f *fixture) expect(consumer transport.Consumer, want ...string) []transport.Delivery {
	f.Helper()
	got := f.receive(consumer, len(want))
	if !slices.Equal(ids(got), want) {
		f.Fatalf("received %q, want %q", ids(got), want)
	}
	return got
}

// expectOnly checks all that a queue holds. A last message marks its end, so nothing is waited out.
func (f *fixture) expectOnly(queue string, want ...string) {
	f.Helper()
	f.send(to(queue, "end")...)
	f.expect(f.consume(queue, wide), slices.Concat(want, []string{"end"})...)
}

func (f *fixture) expectNothing(consumer transport.Consumer) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), glance)
	defer cancel()
	if got, err := consumer.Receive(ctx); len(got) > 0 || !errors.Is(err, context.DeadlineExceeded) {
		f.Fatalf("Receive gave %q and the error %v, want nothing and the context's error", ids(got), err)
	}
}

func (f *fixture) expectIntact(got, sent transport.Message) {
	f.Helper()
	if !bytes.Equal(got.Body, sent.Body) {
		f.Errorf("message %s: the body changed; sent %d bytes, got %d", sent.ID(), len(sent.Body), len(got.Body))
	}
	for name, want := range sent.Headers {
		if value, ok := got.Headers[name]; !ok || value != want {
			f.Errorf("message %s: header %.40q is %.40q (present: %t), want %.40q", sent.ID(), name, value, ok, want)
		}
	}
}

func (f *fixture) ack(consumer transport.Consumer, deliveries ...transport.Delivery) {
	f.Helper()
	f.must("Ack", consumer.Ack(f.ctx(), tags(deliveries)))
}

func message(id string) transport.Message {
	return transport.Message{
		Headers: map[string]string{transport.HeaderID: id, transport.HeaderType: "test.message"},
		Body:    []byte("body of " + id),
	}
}

// to makes a message for the queue with each id.
func to(queue string, ids ...string) []transport.Outgoing {
	messages := make([]transport.Outgoing, len(ids))
	for i, id := range ids {
		messages[i] = transport.Outgoing{Message: message(id), Queue: queue}
	}
	return messages
}

func event(topic, id string) transport.Outgoing {
	return transport.Outgoing{Message: message(id), Topic: topic}
}

func numbered(count int) []string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	return ids
}

func ids(deliveries []transport.Delivery) []string {
	ids := make([]string, len(deliveries))
	for i, d := range deliveries {
		ids[i] = d.ID()
	}
	return ids
}

func tags(deliveries []transport.Delivery) []uint64 {
	tags := make([]uint64, len(deliveries))
	for i, d := range deliveries {
		tags[i] = d.Tag
	}
	return tags
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
