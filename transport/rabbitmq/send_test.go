package rabbitmq_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func TestADeletedQueueIsRefusedAloneUntilItIsBack(t *testing.T) {
	broker, foreign := open(t, rabbitmq.Config{}), foreignClient(t)
	kept, deleted := declare(t, broker), foreignQueue(t, nil)
	must(t, send(t, broker, to(deleted, "first")))
	_, err := foreign.QueueDelete(deleted, false, false, false)
	must(t, err)

	results := broker.Send(patiently(t), slices.Concat(to(kept, "a"), to(deleted, "a", "b"), to(kept, "b")))
	must(t, results[0])
	wantRefused(t, results[1], "no queue")
	wantRefused(t, results[2], "no queue")
	must(t, results[3])
	expect(t, consume(t, broker, kept, 10), "a", "b")

	for range 2 { // the second time, the binding that the sender remembers is gone
		_, err = foreign.QueueDeclare(deleted, true, false, false, false, nil)
		must(t, err)
		must(t, send(t, broker, to(deleted, "again")))
		count, err := foreign.QueueDelete(deleted, false, false, false)
		if err != nil || count != 1 {
			t.Fatalf("the queue held %d messages (%v), want 1", count, err)
		}
	}
}

func TestAMessageThatClosesTheChannelFailsAlone(t *testing.T) {
	broker, exchange := open(t, rabbitmq.Config{}), foreignExchange(t, "topic")
	queue := declare(t, broker)
	must(t, send(t, broker, event("key@"+exchange, "first")))
	must(t, foreignClient(t).ExchangeDelete(exchange, false, false))

	results := broker.Send(patiently(t), slices.Concat(to(queue, "before"), event("key@"+exchange, "culprit"), to(queue, "after")))
	must(t, results[0])
	wantRefused(t, results[1], "no exchange")
	must(t, results[2])

	var ids []string
	for consumer := consume(t, broker, queue, 10); !slices.Contains(ids, "after"); {
		for _, d := range receive(t, consumer, 1) {
			ids = append(ids, d.ID())
		}
	}
	if !slices.Equal(slices.Compact(ids), []string{"before", "after"}) {
		t.Errorf("received %q", ids)
	}
}

// sendAmong sends a message to the queue after each troubled one, and checks that only the latter
// fail. It returns the ids of the former.
func sendAmong(t *testing.T, broker transport.Transport, queue string, troubled []transport.Outgoing, mention string) []string {
	t.Helper()
	ids := numbered(len(troubled))
	var messages []transport.Outgoing
	for i, m := range troubled {
		messages = append(messages, m, to(queue, ids[i])[0])
	}
	for pair := range slices.Chunk(broker.Send(patiently(t), messages), 2) {
		wantRefused(t, pair[0], mention)
		must(t, pair[1])
	}
	return ids
}

// expectAtLeastOnce receives all that a queue holds, and checks the order of first arrivals.
func expectAtLeastOnce(t *testing.T, broker transport.Transport, queue string, want []string) {
	t.Helper()
	must(t, send(t, broker, to(queue, "end")))
	var ids []string
	for consumer := consume(t, broker, queue, 2000); !slices.Contains(ids, "end"); {
		for _, d := range receive(t, consumer, 1) {
			if !slices.Contains(ids, d.ID()) {
				ids = append(ids, d.ID())
			}
		}
	}
	if !slices.Equal(ids, append(want, "end")) {
		t.Errorf("received %q", ids)
	}
}

func TestManyTroubledMessagesCostFewChannels(t *testing.T) {
	internal := testenv.Name(t)
	must(t, foreignClient(t).ExchangeDeclare(internal, "topic", true, false, true, false, nil))
	for mention, troubled := range map[string]func(name string) []transport.Outgoing{
		"no queue":          func(name string) []transport.Outgoing { return to(name, "x") },
		"no exchange":       func(name string) []transport.Outgoing { return event(name+"@absent", "x") },
		"internal exchange": func(name string) []transport.Outgoing { return event(name+"@"+internal, "x") },
	} {
		t.Run(mention, func(t *testing.T) {
			broker := open(t, rabbitmq.Config{})
			queue := declare(t, broker)
			var messages []transport.Outgoing
			for range 200 {
				messages = append(messages, troubled(testenv.Name(t))...)
			}
			before := broker.ChannelsOpened()
			ids := sendAmong(t, broker, queue, messages, mention)
			if opened := broker.ChannelsOpened() - before; opened > 6 {
				t.Errorf("the send opened %d channels", opened)
			}
			expect(t, consume(t, broker, queue, 500), ids...)
		})
	}
}

func TestQueuesThatWentAfterASendCostFewChannels(t *testing.T) {
	broker, foreign := open(t, rabbitmq.Config{}), foreignClient(t)
	var messages []transport.Outgoing
	for range 20 {
		gone := foreignQueue(t, nil)
		must(t, send(t, broker, to(gone, "x")))
		_, err := foreign.QueueDelete(gone, false, false, false)
		must(t, err)
		messages = append(messages, to(gone, "x")...)
	}
	queue := declare(t, broker)
	before := broker.ChannelsOpened()
	ids := sendAmong(t, broker, queue, messages, "no queue")
	if opened := broker.ChannelsOpened() - before; opened > 6 {
		t.Errorf("the send opened %d channels", opened)
	}
	expect(t, consume(t, broker, queue, 500), ids...)
}

func TestABrokerWithLimitsRefusesOnlyWhatBreaksThem(t *testing.T) {
	t.Parallel()
	server := testenv.StartRabbit(t, "max_message_size = 10000")
	_, err := server.Ctl("set_permissions", "guest", ".*", "^(Rebus|test)", ".*")
	must(t, err)
	broker := open(t, rabbitmq.Config{URL: server.URL})

	t.Run("an account that may not use the default exchange", func(t *testing.T) {
		queue := declare(t, broker)
		gone := slices.Concat(to(testenv.Name(t), "x"), to(testenv.Name(t), "y"))
		expectAtLeastOnce(t, broker, queue, sendAmong(t, broker, queue, gone, "no queue"))
		if err := send(t, broker, to(queue+"@", "x")); !errors.Is(err, transport.ErrRefused) {
			t.Errorf("a send that names the default exchange gave %v", err)
		}
	})
	t.Run("messages over the broker's size limit", func(t *testing.T) {
		queue := declare(t, broker)
		large := to(queue, "x", "y", "z")
		for i := range large {
			large[i].Body = make([]byte, 20000)
		}
		expectAtLeastOnce(t, broker, queue, sendAmong(t, broker, queue, large, "size"))
	})
}

func TestAFullQueueRefusesItsMessageOnly(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	full := foreignQueue(t, amqp.Table{"x-max-length": int32(0), "x-overflow": "reject-publish"})
	results := broker.Send(patiently(t), slices.Concat(to(full, "a"), to(declare(t, broker), "b")))
	wantRefused(t, results[0], "may be full")
	must(t, results[1])
}

func TestCheckRefusesWhatWouldCloseAChannel(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	many := map[string]string{}
	for _, name := range numbered(15000) {
		many[name] = ""
	}
	for mention, headers := range map[string]map[string]string{
		"CC":                {"CC": "x"},
		"BCC":               {"BCC": "x"},
		"3650 days":         {transport.HeaderExpiry: "3651.00:00:00"},
		"number of headers": many,
	} {
		wantRefused(t, broker.Check(transport.Outgoing{Queue: "queue", Message: transport.Message{Headers: headers}}), mention)
	}
}

func TestALongSendKeepsItsOrder(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue, ids := declare(t, broker), numbered(2500)
	must(t, send(t, broker, to(queue, ids...)))
	expect(t, consume(t, broker, queue, len(ids)), ids...)
}

func TestSendersThatGiveUpDoNotHarmOthers(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	kept, other := declare(t, broker), declare(t, broker)
	var senders sync.WaitGroup
	for i := range 100 {
		senders.Go(func() {
			if err := send(t, broker, to(kept, strconv.Itoa(i))); err != nil {
				t.Error(err)
			}
		})
		senders.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*time.Millisecond)
			defer cancel()
			broker.Send(ctx, to(other, numbered(20)...))
		})
	}
	senders.Wait()
	if got := receive(t, consume(t, broker, kept, 200), 100); len(got) != 100 {
		t.Errorf("received %d messages, want 100", len(got))
	}
}
