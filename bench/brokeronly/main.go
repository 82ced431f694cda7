// Command brokeronly is the ceiling: the payout's traffic through RabbitMQ with no database and no
// guarantees. Its state is a map, it acks in runs, and it does not wait for confirms.
package main

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/bench/wire"
)

const prefetch, ackEvery = 2000, 250

func main() { wire.Main(run) }

func run(ctx context.Context, cfg wire.Config) error {
	conn, err := amqp.Dial(cfg.Transport)
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseDeadline(time.Now()) }()
	in, inErr := conn.Channel()
	out, outErr := conn.Channel()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	err = errors.Join(in.Qos(prefetch, 0, false), out.Confirm(false))
	for _, key := range wire.Inputs {
		err = errors.Join(err, in.QueueBind(cfg.Queue, key, wire.Exchange, false, nil))
	}
	if err != nil {
		return err
	}
	deliveries, err := in.ConsumeWithContext(ctx, cfg.Queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	seen := map[string]int{}
	for d := range deliveries {
		m, err := wire.Decode(d.MessageId, d.RoutingKey, d.Body)
		if err != nil {
			return err
		}
		if seen[m.CaseNumber]++; seen[m.CaseNumber] == len(wire.Inputs) {
			delete(seen, m.CaseNumber)
			err = out.PublishWithContext(ctx, wire.Exchange, wire.PayoutReady, false, false, amqp.Publishing{
				DeliveryMode: amqp.Persistent,
				Headers:      amqp.Table{wire.HeaderID: m.ID, wire.HeaderType: wire.PayoutReady, wire.HeaderContentType: wire.ContentType},
				Body:         m.Body(),
			})
		}
		if d.DeliveryTag%ackEvery == 0 {
			err = errors.Join(err, d.Ack(true))
		}
		if err != nil {
			return err
		}
	}
	return errors.New("consumer cancelled")
}
