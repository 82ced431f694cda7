package rabbitmq_test

import (
	"errors"
	"io"
	"math"
	"runtime"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func TestAnAckBehindALastingGapIsSentUnasked(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue, ids := declare(t, broker), numbered(11)
	must(t, send(t, broker, to(queue, ids...)))
	consumer := consume(t, broker, queue, 10)
	got := expect(t, consumer, ids[:10]...)
	must(t, consumer.Ack(patiently(t), tags(got[1:2])))
	expect(t, consumer, "10")
}

func TestCloseSendsEveryAckKeptBack(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue, ids := declare(t, broker), numbered(900)
	must(t, send(t, broker, to(queue, ids...)))
	consumer := consume(t, broker, queue, 2000)
	must(t, consumer.Ack(patiently(t), tags(expect(t, consumer, ids...)[1:])))
	must(t, consumer.Close())

	next := consume(t, broker, queue, 2000)
	expect(t, next, "0")
	must(t, send(t, broker, to(queue, "end")))
	expect(t, next, "end")
}

func TestABadTagNeverReachesTheBroker(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue := declare(t, broker)
	must(t, send(t, broker, to(queue, "a", "b")))
	consumer := consume(t, broker, queue, 1)
	first := tags(expect(t, consumer, "a"))
	must(t, consumer.Ack(patiently(t), first))
	if consumer.Ack(patiently(t), first) == nil || consumer.Ack(patiently(t), []uint64{99}) == nil {
		t.Error("a repeated or unknown tag was accepted")
	}
	must(t, consumer.Ack(patiently(t), tags(expect(t, consumer, "b"))))
}

func TestDeletingTheQueueEndsItsConsumer(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue := declare(t, broker)
	consumer := consume(t, broker, queue, 1)
	_, err := foreignClient(t).QueueDelete(queue, false, false, false)
	must(t, err)
	ctx := patiently(t)
	_, err = consumer.Receive(ctx)
	wantOutage(t, err)
	must(t, ctx.Err())
}

func TestLargeMessagesWaitAtTheBroker(t *testing.T) {
	const size, count = 4 << 20, 24
	broker := open(t, rabbitmq.Config{})
	queue, body := foreignQueue(t, nil), make([]byte, size)
	messages := to(queue, numbered(count)...)
	for i := range messages {
		messages[i].Body = body
	}
	must(t, send(t, broker, messages))

	before := liveHeap()
	consumer := consume(t, open(t, rabbitmq.Config{URL: testenv.RabbitURL(t) + "?heartbeat=1"}), queue, 2000)
	time.Sleep(2 * time.Second) // long enough to read them all, and to miss the broker's heartbeats
	if grown := liveHeap() - before; grown > size*count/2 {
		t.Errorf("%d MiB were read in before Receive", grown>>20)
	}
	expect(t, consumer, numbered(count)...)
}

// drain cancels a consumer and returns what was on its way.
func drain(t *testing.T, consumer transport.Consumer) (got []transport.Delivery) {
	t.Helper()
	must(t, consumer.(transport.Canceler).Cancel(patiently(t)))
	for {
		more, err := consumer.Receive(patiently(t))
		if errors.Is(err, io.EOF) {
			return got
		}
		must(t, err)
		got = append(got, more...)
	}
}

func TestCleanStopsInFullFlowReturnNothingToAQuorumQueue(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue, ids := declare(t, broker), numbered(3000)
	must(t, send(t, broker, to(queue, ids...)))
	for next := 0; next < len(ids); {
		consumer := consume(t, broker, queue, 200)
		got := receive(t, consumer, 1)
		must(t, consumer.Ack(patiently(t), tags(got)))
		rest := drain(t, consumer)
		must(t, consumer.Ack(patiently(t), tags(rest)))
		must(t, consumer.Close())
		for _, d := range append(got, rest...) {
			if d.Redelivered || d.ID() != ids[next] {
				t.Fatalf("got message %s (redelivered: %t), want %s for the first time", d.ID(), d.Redelivered, ids[next])
			}
			next++
		}
	}
}

func TestSingleAcksAfterACancelCount(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue, ids := declare(t, broker), numbered(1900)
	must(t, send(t, broker, to(queue, ids...)))
	consumer := consume(t, broker, queue, 2000)
	must(t, consumer.Ack(patiently(t), tags(drain(t, consumer)[1:])))
	must(t, consumer.Close())

	next := consume(t, broker, queue, 2000)
	expect(t, next, "0")
	must(t, send(t, broker, to(queue, "end")))
	expect(t, next, "end")
}

func TestCancelDoesNotWaitBehindUnreadDeliveries(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue, body := declare(t, broker), make([]byte, 4<<20)
	messages := to(queue, numbered(10)...)
	for i := range messages {
		messages[i].Body = body
	}
	must(t, send(t, broker, messages))
	consumer := consume(t, broker, queue, 2000)
	got := drain(t, consumer)
	if len(got) != len(messages) {
		t.Fatalf("received %d messages, want %d", len(got), len(messages))
	}
	must(t, consumer.Ack(patiently(t), tags(got)))
	must(t, consumer.Close())
	must(t, send(t, broker, to(queue, "end")))
	expect(t, consume(t, broker, queue, 10), "end")
}

func TestAConsumerOnStandbyCanBeCancelled(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue := foreignQueue(t, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": int32(math.MaxInt32)})
	must(t, send(t, broker, to(queue, "a", "b")))
	expect(t, consume(t, broker, queue, 1), "a")
	if got := drain(t, consume(t, broker, queue, 10)); len(got) > 0 {
		t.Errorf("received %d messages", len(got))
	}
}

func TestAMessagePastTheLimitIsStillReceived(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue := foreignQueue(t, nil)
	for range 3 {
		publishForeign(t, queue, amqp.Publishing{Body: make([]byte, transport.MaxBodySize+1)})
	}
	for _, d := range receive(t, consume(t, broker, queue, 10), 3) {
		if len(d.Body) != transport.MaxBodySize+1 {
			t.Errorf("the body has %d bytes", len(d.Body))
		}
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
