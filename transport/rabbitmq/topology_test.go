package rabbitmq_test

import (
	"math"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func foreignQueue(t *testing.T, arguments amqp.Table) string {
	t.Helper()
	queue, err := foreignClient(t).QueueDeclare(testenv.Name(t), true, false, false, false, arguments)
	must(t, err)
	return queue.Name
}

func foreignExchange(t *testing.T, kind string) string {
	t.Helper()
	name := testenv.Name(t)
	must(t, foreignClient(t).ExchangeDeclare(name, kind, true, false, false, false, nil))
	return name
}

func TestANewQueueIsAQuorumQueueThatKeepsRedelivering(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue := declare(t, broker)
	// Declaring with other arguments than a queue's own would fail.
	_, err := foreignClient(t).QueueDeclare(queue, true, false, false, false,
		amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(math.MaxInt32)})
	must(t, err)

	must(t, send(t, broker, to(queue, "a")))
	for range 25 {
		consumer := consume(t, broker, queue, 1)
		expect(t, consumer, "a")
		must(t, consumer.Close())
	}
}

func TestAnExistingQueueIsUsedAsItIs(t *testing.T) {
	broker, topic := open(t, rabbitmq.Config{}), testenv.Name(t)
	queue := foreignQueue(t, amqp.Table{"x-max-priority": int32(3)})
	must(t, send(t, broker, to(queue, "bound by its sender")))
	must(t, broker.Declare(patiently(t), queue, []string{topic}))
	must(t, send(t, broker, event(topic, "published")))
	expect(t, consume(t, broker, queue, 10), "bound by its sender", "published")
}

func TestExchangesAreRebusOrAsConfigured(t *testing.T) {
	direct, topics := testenv.Name(t), testenv.Name(t)
	for exchanges, config := range map[[2]string]rabbitmq.Config{
		{"RebusDirect", "RebusTopics"}: {},
		{direct, topics}:               {DirectExchange: direct, TopicExchange: topics},
	} {
		broker, foreign, topic := open(t, config), foreignClient(t), testenv.Name(t)
		queue := declare(t, broker, topic)
		must(t, foreign.ExchangeDeclare(exchanges[0], "direct", true, false, false, false, nil))
		must(t, foreign.ExchangeDeclare(exchanges[1], "topic", true, false, false, false, nil))
		must(t, foreign.Publish(exchanges[0], queue, false, false, amqp.Publishing{MessageId: "sent"}))
		must(t, foreign.Publish(exchanges[1], topic, false, false, amqp.Publishing{MessageId: "published"}))
		expect(t, consume(t, broker, queue, 10), "sent", "published")
	}
}

func TestAnAddressMayNameItsExchange(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	topics, fanout, direct := foreignExchange(t, "topic"), foreignExchange(t, "fanout"), foreignExchange(t, "direct")
	queue := declare(t, broker, "order.*@"+topics, "@"+fanout)
	must(t, send(t, broker, event("order.placed@"+topics, "matched")))
	must(t, send(t, broker, event("stock.low@"+topics, "unmatched")))
	must(t, send(t, broker, event("@"+fanout, "fanned out")))
	must(t, broker.Unsubscribe(patiently(t), queue, "@"+fanout))
	must(t, send(t, broker, event("@"+fanout, "unsubscribed")))
	must(t, send(t, broker, to(queue+"@"+direct, "direct")))
	must(t, send(t, broker, to(queue+"@", "default")))
	expect(t, consume(t, broker, queue+"@"+direct, 10), "matched", "fanned out", "direct", "default")
}

func TestNamesThatTheBrokerWouldMisreadAreRefused(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	for queue, mention := range map[string]string{"a\nb": "control", "a\xff": "UTF-8", "amq.mine": "reserved", "@x": "empty"} {
		wantRefused(t, broker.Declare(patiently(t), queue, nil), mention)
	}
	for topic, mention := range map[string]string{"a.*": "wildcard", "#": "wildcard", "a@": "incomplete", "a@absent": "no exchange"} {
		wantRefused(t, broker.Declare(patiently(t), testenv.Name(t), []string{topic}), mention)
	}
}

func TestDeclareNothing(t *testing.T) {
	foreign, direct := foreignClient(t), foreignExchange(t, "direct")
	broker := open(t, rabbitmq.Config{DeclareNothing: true, DirectExchange: direct, TopicExchange: testenv.Name(t)})
	wantRefused(t, broker.Declare(patiently(t), testenv.Name(t), nil), "no queue")

	queue := foreignQueue(t, nil)
	must(t, broker.Declare(patiently(t), queue, []string{"topic"}))
	wantRefused(t, send(t, broker, event("topic", "a")), "no exchange")
	wantRefused(t, send(t, broker, to(queue, "b")), "bound")
	wantRefused(t, broker.Unsubscribe(patiently(t), queue, "topic"), "DeclareNothing")

	must(t, foreign.QueueBind(queue, queue, direct, false, nil))
	must(t, send(t, broker, to(queue, "c")))
	expect(t, consume(t, broker, queue, 10), "c")
}
