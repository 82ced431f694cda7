package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func TestACutEndsTheConsumerAndLaterCallsConnectAgain(t *testing.T) {
	proxy := testenv.StartProxy(t, testenv.RabbitURL(t))
	broker := open(t, rabbitmq.Config{URL: proxy.URL})
	queue := declare(t, broker)
	must(t, send(t, broker, to(queue, "a")))
	consumer := consume(t, broker, queue, 10)
	stale := tags(expect(t, consumer, "a"))

	proxy.Cut()
	_, err := consumer.Receive(patiently(t))
	wantOutage(t, err)
	wantOutage(t, send(t, broker, to(queue, "lost")))
	wantOutage(t, broker.Declare(patiently(t), queue, nil))

	proxy.Resume()
	next := consume(t, broker, queue, 10)
	expect(t, next, "a")
	wantOutage(t, consumer.Ack(patiently(t), stale))
	must(t, send(t, broker, to(queue, "b")))
	expect(t, next, "b")
}

func TestNoCallOutlastsItsContextOnAStalledNetwork(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.RabbitURL(t))
	broker := open(t, rabbitmq.Config{URL: proxy.URL})
	queue := declare(t, broker)
	must(t, send(t, broker, to(queue, "a")))
	consume(t, broker, queue, 1)

	proxy.Stall()
	large := to(queue, "large")
	large[0].Body = make([]byte, transport.MaxBodySize)
	const brief = 50 * time.Millisecond
	_, consumeErr := broker.Consume(within(t, brief), queue, 1)
	for i, err := range []error{
		consumeErr,
		broker.Send(within(t, brief), large)[0],
		broker.Send(within(t, brief), large)[0],
		broker.Declare(within(t, brief), queue, nil),
	} {
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("call %d gave %v, want the context's error", i, err)
		}
	}
	must(t, broker.Close())
}

func TestFailoverToAnotherNode(t *testing.T) {
	first, second := testenv.StartProxy(t, testenv.RabbitURL(t)), testenv.StartProxy(t, testenv.RabbitURL(t))
	broker := open(t, rabbitmq.Config{URL: first.URL, Failover: []string{second.URL}})
	second.Cut()
	queue := declare(t, broker)
	first.Cut()
	second.Resume()
	eventually(t, func() error { return send(t, broker, to(queue, "a")) })
	expect(t, consume(t, broker, queue, 1), "a")
}

func TestAMemoryAlarmAndACrash(t *testing.T) {
	t.Parallel()
	server := testenv.StartRabbit(t)
	broker := open(t, rabbitmq.Config{URL: server.URL})
	queue, other := declare(t, broker), declare(t, broker)
	must(t, send(t, broker, to(queue, "a", "b")))

	must(t, server.MemoryAlarm(true))
	large := to(other, "x", "y")
	large[1].Body = make([]byte, transport.MaxBodySize)
	blocked := func() error {
		if err := send(t, broker, large); err == nil || !strings.Contains(err.Error(), "blocking") || errors.Is(err, transport.ErrRefused) {
			return fmt.Errorf("got %s, want an outage that names the block", fmt.Sprint(err))
		}
		return nil
	}
	eventually(t, blocked)
	must(t, blocked())

	// Declaring, consuming and acknowledging go on.
	declare(t, broker)
	consumer := consume(t, broker, queue, 1)
	must(t, consumer.Ack(patiently(t), tags(expect(t, consumer, "a"))))
	expect(t, consumer, "b")

	must(t, server.MemoryAlarm(false))
	eventually(t, func() error { return send(t, broker, to(queue, "c")) })

	server.Crash()
	wantOutage(t, send(t, broker, to(queue, "lost")))
	must(t, server.Start())
	eventually(t, func() error { return send(t, broker, to(queue, "d")) })
	expect(t, consume(t, broker, queue, 10), "b", "c", "d")
}
