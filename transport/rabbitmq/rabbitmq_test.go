package rabbitmq_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
	"github.com/sagabus/sagabus/transport/transporttest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) {
	transporttest.Run(t, func(t *testing.T) transport.Transport { return open(t, rabbitmq.Config{}) })
}

// open uses the shared broker unless the configuration names another.
func open(t *testing.T, config rabbitmq.Config) *rabbitmq.Transport {
	t.Helper()
	if config.URL == "" {
		config.URL = testenv.RabbitURL(t)
	}
	broker, err := rabbitmq.New(config)
	must(t, err)
	t.Cleanup(func() { must(t, broker.Close()) })
	return broker
}

// foreignClient is another service on the shared broker.
func foreignClient(t *testing.T) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(testenv.RabbitURL(t))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	must(t, err)
	return channel
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefused(t *testing.T, err error, mention string) {
	t.Helper()
	if !errors.Is(err, transport.ErrRefused) || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v, want a refusal that mentions %q", err, mention)
	}
}

func wantOutage(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, transport.ErrRefused) {
		t.Fatalf("got %v, want an outage", err)
	}
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func patiently(t *testing.T) context.Context { return within(t, time.Minute) }

// eventually polls for a state of the broker that gives no sign.
func eventually(t *testing.T, try func() error) {
	t.Helper()
	ctx := patiently(t)
	for err := try(); err != nil; err = try() {
		if ctx.Err() != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func declare(t *testing.T, broker transport.Transport, topics ...string) (queue string) {
	t.Helper()
	queue = testenv.Name(t)
	must(t, broker.Declare(patiently(t), queue, topics))
	return queue
}

func to(queue string, ids ...string) []transport.Outgoing {
	messages := make([]transport.Outgoing, len(ids))
	for i, id := range ids {
		messages[i].Queue = queue
		messages[i].Headers = map[string]string{transport.HeaderID: id, transport.HeaderType: "test"}
	}
	return messages
}

func event(topic, id string) []transport.Outgoing {
	messages := to("", id)
	messages[0].Topic = topic
	return messages
}

func numbered(count int) []string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	return ids
}

func send(t *testing.T, broker transport.Transport, messages []transport.Outgoing) error {
	return errors.Join(broker.Send(patiently(t), messages)...)
}

func consume(t *testing.T, broker transport.Transport, queue string, window int) transport.Consumer {
	t.Helper()
	consumer, err := broker.Consume(patiently(t), queue, window)
	must(t, err)
	return consumer
}

func receive(t *testing.T, consumer transport.Consumer, count int) (got []transport.Delivery) {
	t.Helper()
	for ctx := patiently(t); len(got) < count; {
		more, err := consumer.Receive(ctx)
		must(t, err)
		got = append(got, more...)
	}
	return got
}

// expect receives the messages with these ids, in this order.
func expect(t *testing.T, consumer transport.Consumer, ids ...string) []transport.Delivery {
	t.Helper()
	got := receive(t, consumer, len(ids))
	if !slices.EqualFunc(got, ids, func(d transport.Delivery, id string) bool { return d.ID() == id }) {
		t.Fatalf("received %d messages from %q to %q, want %.10q", len(got), got[0].ID(), got[len(got)-1].ID(), ids[:min(len(ids), 10)])
	}
	return got
}

func tags(deliveries []transport.Delivery) []uint64 {
	tags := make([]uint64, len(deliveries))
	for i, d := range deliveries {
		tags[i] = d.Tag
	}
	return tags
}
