package rabbitmq_test

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func TestABadConfigIsNamedWithoutItsPassword(t *testing.T) {
	const good = "amqp://user:secret@broker.invalid/"
	for field, configs := range map[string][]rabbitmq.Config{
		"Config.URL": {
			{},
			{URL: "amqp://"},
			{URL: "user:secret@broker.invalid"},
			{URL: "http://user:secret@broker.invalid"},
			{URL: "amqp://user:secret%@broker.invalid"},
			{URL: "amqp://user:my secret@broker.invalid"},
			{URL: "amqp://user:12#secret@broker.invalid"},
			{URL: "amqp://user:12/secret@broker.invalid"},
			{URL: "amqp://user:12?secret@broker.invalid"},
			{URL: good + "?heartbeat=secret"},
			{URL: good + "?auth_mechanism=secret"},
			{URL: good, TLS: &tls.Config{}},
		},
		"Config.Failover[1]":    {{URL: good, Failover: []string{good, "secret"}}},
		"Config.DirectExchange": {{URL: good, DirectExchange: "a\nb"}, {URL: good, DirectExchange: "RebusTopics"}},
		"Config.TopicExchange":  {{URL: good, TopicExchange: strings.Repeat("x", 256)}},
	} {
		for _, config := range configs {
			_, err := rabbitmq.New(config)
			if err == nil || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "secret") {
				t.Errorf("%q: got %v, want an error about %s with no password", config.URL, err, field)
			}
		}
	}
}

func TestAWrongLoginIsRefused(t *testing.T) {
	url := testenv.RabbitURL(t)
	for wrong, mention := range map[string]string{
		strings.Replace(url, ":guest@", ":secret@", 1): "ACCESS_REFUSED",
		url + "elsewhere": "elsewhere",
	} {
		broker := open(t, rabbitmq.Config{URL: wrong})
		for _, err := range []error{broker.Declare(patiently(t), "queue", nil), send(t, broker, to("queue", "a"))} {
			wantRefused(t, err, mention)
			if err != nil && strings.Contains(err.Error(), "secret") {
				t.Errorf("the password is in %q", err)
			}
		}
	}
}

func TestAClosedTransportDoesNotConnectAgain(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue := declare(t, broker)
	consumer := consume(t, broker, queue, 1)
	must(t, broker.Close())

	_, receiveErr := consumer.Receive(patiently(t))
	_, consumeErr := broker.Consume(patiently(t), queue, 1)
	for _, err := range []error{receiveErr, consumeErr, send(t, broker, to(queue, "a")), broker.Declare(patiently(t), queue, nil)} {
		if err == nil || !strings.Contains(err.Error(), "is closed") {
			t.Errorf("got %v, want to hear that it is closed", err)
		}
	}
}
