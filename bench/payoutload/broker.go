package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/bench/wire"
)

// broker is the carrier on RabbitMQ. It shares no code with sagabus's driver.
type broker struct{ url, input, results string }

// newBroker makes the input queue before the endpoint can, so that all are timed on one kind of queue.
func newBroker(url, queue string, quorum bool) (broker, error) {
	b := broker{url, queue, queue + "_results"}
	b.close() // what a killed run of the same name left
	return b, b.with(func(ch *amqp.Channel) error {
		if err := ch.ExchangeDeclare(wire.Exchange, "topic", true, false, false, false, nil); err != nil {
			return err
		}
		var arguments amqp.Table
		if quorum {
			arguments = amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(math.MaxInt32)}
		}
		if _, err := ch.QueueDeclare(b.input, true, false, false, false, arguments); err != nil {
			return err
		}
		_, err := ch.QueueDeclare(b.results, true, false, false, false, nil)
		for _, key := range wire.Outputs {
			err = errors.Join(err, ch.QueueBind(b.results, key, wire.Exchange, false, nil))
		}
		return err
	})
}

func (b broker) with(use func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(b.url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(ch)
}

func (b broker) close() {
	for _, queue := range []string{b.input, b.results} {
		_ = b.with(func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(queue, false, false, false)
			return err
		})
	}
}

func (b broker) awaitConsumers(ctx context.Context, n int) error {
	consuming := func() bool {
		var q amqp.Queue
		err := b.with(func(ch *amqp.Channel) (err error) {
			q, err = ch.QueueDeclarePassive(b.input, true, false, false, false, nil)
			return err
		})
		return err == nil && q.Consumers >= n
	}
	if !pollEvery(ctx, 50*time.Millisecond, consuming) {
		return fmt.Errorf("the endpoint never consumed queue %s", b.input)
	}
	time.Sleep(500 * time.Millisecond) // some endpoints subscribe after they start to consume
	return nil
}

func (b broker) publish(ctx context.Context, events []wire.Message, before func(int)) error {
	return b.with(func(ch *amqp.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		confirms := make([]*amqp.DeferredConfirmation, len(events))
		for i, e := range events {
			before(i)
			var err error
			if confirms[i], err = e.Publish(ctx, ch); err != nil {
				return err
			}
		}
		return wire.AwaitConfirms(ctx, confirms)
	})
}

// consumeResults reconnects until ctx ends, so that it outlives a crash of the broker.
func (b broker) consumeResults(ctx context.Context, seen *ledger) {
	for ctx.Err() == nil {
		_ = b.with(func(ch *amqp.Channel) error {
			deliveries, err := ch.ConsumeWithContext(ctx, b.results, "", false, false, false, false, nil)
			if err != nil {
				return err
			}
			for d := range deliveries {
				var id string
				if header := d.Headers[wire.HeaderID]; header != nil {
					id = fmt.Sprintf("%s", header) // text or bytes
				}
				seen.record(id, d.RoutingKey, d.Body)
				if d.DeliveryTag%100 == 0 {
					_ = d.Ack(true) // a failed ack closes deliveries
				}
			}
			return nil
		})
		time.Sleep(200 * time.Millisecond)
	}
}
