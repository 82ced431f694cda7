package rebus_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

// besideRebus runs a bus on RabbitMQ, and returns it with a channel that stands for a Rebus endpoint.
func besideRebus(t *testing.T, queue string, handlers ...handler.Handler) (*handler.Bus, *amqp.Channel) {
	t.Helper()
	t.Parallel()
	url := testenv.RabbitURL(t)
	connection, err := amqp.Dial(url)
	must(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	must(t, err)
	must(t, channel.ExchangeDeclare("RebusDirect", "direct", true, false, false, false, nil))
	must(t, channel.ExchangeDeclare("RebusTopics", "topic", true, false, false, false, nil))

	broker, err := rabbitmq.New(rabbitmq.Config{URL: url})
	must(t, err)
	t.Cleanup(func() { _ = broker.Close() })
	store := storetest.Open(t, testenv.SQLitePath(t), nil)
	bus, err := handler.NewBus(handler.Config{Queue: queue, Transport: broker, Store: store, Logger: slog.New(slog.DiscardHandler)}, handlers...)
	must(t, err)
	run(t, bus)
	return bus, channel
}

func declare(t *testing.T, channel *amqp.Channel, queue string) {
	t.Helper()
	_, err := channel.QueueDeclare(queue, true, false, false, false, nil)
	must(t, err)
}

func TestOnRabbitMQOurSagaCanTakeThePlaceOfTheRebusOne(t *testing.T) {
	_, channel := besideRebus(t, "payouts", payouts(time.Millisecond))
	event, want := captured(t, "publish"), captured(t, "publish-from-handler")
	logger := testenv.Name(t)
	declare(t, channel, logger)
	must(t, channel.QueueBind(logger, want.RoutingKey, want.Exchange, false, nil))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	deliveries, err := channel.ConsumeWithContext(ctx, logger, "", true, false, false, false, nil)
	must(t, err)

	headers := amqp.Table{}
	for _, h := range event.Headers {
		headers[h.Name] = h.Value
	}
	must(t, channel.PublishWithContext(ctx, event.Exchange, event.RoutingKey, false, false, amqp.Publishing{Headers: headers, Body: event.Body}))

	got := <-deliveries
	texts := map[string]string{}
	for name, value := range got.Headers {
		texts[name], _ = value.(string) // Rebus misreads any other type
	}
	equal(t, got.Body, want.Body)
	equal(t, got.DeliveryMode, amqp.Persistent)
	equal(t, rebusHeaders(texts, transport.HeaderID, transport.HeaderSentTime),
		rebusHeaders(want.message().Headers, transport.HeaderID, transport.HeaderSentTime))
}

func TestOnRabbitMQASendToADeletedQueueFails(t *testing.T) {
	bus, channel := besideRebus(t, testenv.Name(t))
	target := testenv.Name(t)
	declare(t, channel, target)
	must(t, bus.Send(t.Context(), target, Ping{}))
	deleted, err := channel.QueueDelete(target, false, false, false)
	must(t, err)
	equal(t, deleted, 1)
	if err := bus.Send(t.Context(), target, Ping{}); !errors.Is(err, transport.ErrRefused) {
		t.Fatalf("got %v, want a refusal", err)
	}
}
