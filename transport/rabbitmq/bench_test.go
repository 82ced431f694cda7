package rabbitmq_test

import (
	"errors"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

// BenchmarkDrain empties a quorum queue as the bus does, and sends one message for every three.
func BenchmarkDrain(b *testing.B) {
	check := func(errs ...error) {
		if err := errors.Join(errs...); err != nil {
			b.Fatal(err)
		}
	}
	ctx, in, out := b.Context(), testenv.Name(b), testenv.Name(b)
	broker, err := rabbitmq.New(rabbitmq.Config{URL: testenv.RabbitURL(b)})
	check(err)
	defer broker.Close()
	check(broker.Declare(ctx, in, nil), broker.Declare(ctx, out, nil))
	messages, results := to(in, numbered(b.N)...), to(out, numbered(b.N/3)...)
	check(broker.Send(ctx, messages)...)

	b.ResetTimer()
	sent := make(chan []error)
	go func() { sent <- broker.Send(ctx, results) }()
	consumer, err := broker.Consume(ctx, in, 2000)
	check(err)
	var finished []uint64
	for left := b.N; left > 0; {
		deliveries, err := consumer.Receive(ctx)
		check(err)
		left -= len(deliveries)
		if finished = append(finished, tags(deliveries)...); len(finished) >= 500 || left == 0 {
			half := len(finished) / 2
			check(consumer.Ack(ctx, finished[half:]), consumer.Ack(ctx, finished[:half]))
			finished = finished[:0]
		}
	}
	check(<-sent...)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
}
