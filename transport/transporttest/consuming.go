package transporttest

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/sagabus/sagabus/transport"
)

func refuseMissingSource(f *fixture) {
	_, err := f.driver.Consume(f.ctx(), f.name("missing"), 1)
	f.wantRefused("Consume", err)
}

func waitForMessage(f *fixture) {
	queue := f.declare("queue")
	consumer := f.consume(queue, 1)
	f.expectNothing(consumer)

	ctx, sent := f.ctx(), make(chan error, 1)
	go func() { sent <- errors.Join(f.driver.Send(ctx, to(queue, "a"))...) }()
	f.expect(consumer, "a")
	f.must("Send", <-sent)
}

func keepWindow(f *fixture) {
	queue := f.declare("queue")
	f.send(to(queue, "a", "b", "c", "d", "e", "f")...)
	consumer := f.consume(queue, 3)
	got := f.expect(consumer, "a", "b", "c")
	f.expectNothing(consumer)

	// An older delivery that is still unacknowledged does not keep the window shut.
	ctx, acked := f.ctx(), make(chan error, 1)
	go func() { acked <- consumer.Ack(ctx, tags(got[1:])) }()
	f.expect(consumer, "d", "e")
	f.must("Ack", <-acked)
	f.expectNothing(consumer)
}

func ackInAnyOrder(f *fixture) {
	queue := f.declare("queue")
	f.send(to(queue, "a", "b", "c", "d", "e", "f")...)
	consumer := f.consume(queue, wide)
	got := f.expect(consumer, "a", "b", "c", "d", "e", "f")
	f.ack(consumer, got[5], got[1])
	f.ack(consumer)
	f.ack(consumer, got[3])
	f.ack(consumer, got[0])
	f.must("Close", consumer.Close())

	next := f.consume(queue, wide)
	if left := ids(f.receive(next, 2)); !sameSet(left, []string{"c", "e"}) {
		f.Errorf("%q came back, want c and e", left)
	}
	f.expectNothing(next)
}

func redeliverAfterClose(f *fixture) {
	queue := f.declare("queue")
	f.send(to(queue, "a", "b")...)
	first := f.consume(queue, wide)
	f.expect(first, "a", "b")
	second := f.consume(queue, wide)
	f.expectNothing(second)
	f.must("Close", first.Close())

	got := f.receive(second, 2)
	if !sameSet(ids(got), []string{"a", "b"}) {
		f.Errorf("%q came back, want a and b", ids(got))
	}
	for _, d := range got {
		f.expectIntact(d.Message, message(d.ID()))
		if !d.Redelivered {
			f.Errorf("message %s came back without the flag Redelivered", d.ID())
		}
	}
}

func stayClosed(f *fixture) {
	queue := f.declare("queue")
	consumer := f.consume(queue, wide)
	f.must("Close", consumer.Close())
	f.must("the second Close", consumer.Close())
	f.expectOnly(queue)

	ctx := f.ctx()
	if got, err := consumer.Receive(ctx); err == nil || ctx.Err() != nil {
		f.Errorf("Receive after Close gave %q and the error %v, want an error at once", ids(got), err)
	}
}

func compete(f *fixture) {
	const window = 5
	queue, want := f.declare("queue"), numbered(100)
	consumers := []transport.Consumer{f.consume(queue, window), f.consume(queue, window), f.consume(queue, window)}
	f.send(to(queue, want...)...)

	// While one consumer's window is full, the others are served.
	firsts := make([][]transport.Delivery, len(consumers))
	for i, consumer := range consumers {
		firsts[i] = f.receive(consumer, window)
	}

	var (
		running sync.WaitGroup
		mu      sync.Mutex // guards got
		got     []string
	)
	ctx := f.ctx()
	receiving, stop := context.WithCancel(ctx)
	defer stop()
	for i, consumer := range consumers {
		running.Go(func() {
			for batch := firsts[i]; ; {
				err := consumer.Ack(ctx, tags(batch))
				if err != nil {
					f.Errorf("Ack: %v", err)
				}
				mu.Lock()
				if got = append(got, ids(batch)...); len(got) >= len(want) {
					stop()
				}
				mu.Unlock()
				if batch, err = consumer.Receive(receiving); err != nil {
					if receiving.Err() == nil {
						f.Errorf("Receive: %v", err)
					}
					return
				}
			}
		})
	}
	running.Wait()
	if !sameSet(got, want) {
		f.Errorf("received %q, want each of %d messages once", got, len(want))
	}
}

func ackAfterCancel(f *fixture) {
	queue := f.declare("queue")
	f.send(to(queue, "a")...)
	consumer := f.consume(queue, wide)
	got := f.expect(consumer, "a")
	f.expectNothing(consumer)
	f.ack(consumer, got...)
	f.must("Close", consumer.Close())
	f.expectOnly(queue)
}

func drainAfterCancel(f *fixture) {
	queue, sent := f.declare("queue"), numbered(100)
	f.send(to(queue, sent...)...)
	consumer := f.consume(queue, 20)
	canceler, ok := consumer.(transport.Canceler)
	if !ok {
		f.Skip("the consumer is no transport.Canceler")
	}
	got, err := consumer.Receive(f.ctx())
	f.must("Receive", err)
	f.ack(consumer, got...) // so that more are on their way
	f.must("Cancel", canceler.Cancel(f.ctx()))
	f.must("the second Cancel", canceler.Cancel(f.ctx()))
	f.send(to(queue, "new")...)

	acked := len(got)
	for {
		more, err := consumer.Receive(f.ctx())
		if errors.Is(err, io.EOF) {
			break
		}
		f.must("Receive after Cancel", err)
		got = append(got, more...)
	}
	if len(got) > len(sent) || !slices.Equal(ids(got), sent[:len(got)]) {
		f.Fatalf("received %q, want the first of those sent before Cancel", ids(got))
	}
	f.ack(consumer, got[acked:]...)
	f.must("Close", consumer.Close())

	for _, d := range f.expect(f.consume(queue, wide), append(sent[len(got):], "new")...) {
		if d.Redelivered {
			f.Errorf("message %s went back to the queue", d.ID())
		}
	}
}

func outliveContext(f *fixture) {
	queue := f.declare("queue")
	ctx, cancel := context.WithCancel(f.ctx())
	consumer, err := f.driver.Consume(ctx, queue, 1)
	cancel()
	f.must("Consume", err)
	defer func() { f.must("Close", consumer.Close()) }()

	for _, id := range []string{"a", "b"} {
		f.send(to(queue, id)...)
		f.ack(consumer, f.expect(consumer, id)...)
	}
}

func honourCancellation(f *fixture) {
	topic := f.name("topic")
	queue := f.declare("queue", topic)
	consumer := f.consume(f.declare("idle"), 1)
	ended, cancel := context.WithCancel(f.Context())
	cancel()

	_, receiveErr := consumer.Receive(ended)
	_, consumeErr := f.driver.Consume(ended, queue, 1)
	for call, err := range map[string]error{
		"Declare":     f.driver.Declare(ended, queue, nil),
		"Unsubscribe": f.driver.Unsubscribe(ended, queue, topic),
		"Send":        errors.Join(f.driver.Send(ended, to(queue, "a"))...),
		"Consume":     consumeErr,
		"Receive":     receiveErr,
	} {
		if !errors.Is(err, context.Canceled) || errors.Is(err, transport.ErrRefused) {
			f.Errorf("%s gave %v, want the context's error and no refusal", call, err)
		}
	}
	f.expectOnly(f.declare("afterwards"))
}
