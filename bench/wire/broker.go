package wire

import (
	"context"
	"errors"
	"log"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Broker is one connection for consuming and one for publishing. It does not reconnect: losing
// either ends the process, for a supervisor to restart.
type Broker struct {
	cfg     Config
	in, out *amqp.Channel
}

// Dial connects and declares the exchange, the queue and its bindings.
func Dial(cfg Config) (*Broker, error) {
	in, err := channel(cfg.Transport)
	if err != nil {
		return nil, err
	}
	out, err := channel(cfg.Transport)
	if err != nil {
		return nil, err
	}
	_, err = in.QueueDeclare(cfg.Queue, true, false, false, false, nil)
	err = errors.Join(err, in.ExchangeDeclare(Exchange, "topic", true, false, false, false, nil))
	for _, key := range Inputs {
		err = errors.Join(err, in.QueueBind(cfg.Queue, key, Exchange, false, nil))
	}
	return &Broker{cfg, in, out}, errors.Join(err, in.Qos(cfg.Prefetch, 0, false), out.Confirm(false))
}

func channel(url string) (*amqp.Channel, error) {
	conn, err := amqp.Dial(url)
	if err != nil {
		return nil, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	go func() { log.Fatal("lost RabbitMQ: ", <-closed) }()
	return ch, nil
}

// Publish sends persistent messages, then waits for all their confirms. It is safe for concurrent use.
func (b *Broker) Publish(ctx context.Context, msgs ...Message) error {
	confirms := make([]*amqp.DeferredConfirmation, len(msgs))
	for i, m := range msgs {
		var err error
		if confirms[i], err = m.Publish(ctx, b.out); err != nil {
			return err
		}
	}
	return AwaitConfirms(ctx, confirms)
}

// Publish sends the message as a persistent one, on a channel in confirm mode.
func (m Message) Publish(ctx context.Context, ch *amqp.Channel) (*amqp.DeferredConfirmation, error) {
	return ch.PublishWithDeferredConfirmWithContext(ctx, Exchange, m.Type, false, false, amqp.Publishing{
		MessageId:    m.ID,
		DeliveryMode: amqp.Persistent,
		Headers:      amqp.Table{HeaderID: m.ID, HeaderType: m.Type, HeaderContentType: ContentType},
		Body:         m.Body(),
	})
}

// AwaitConfirms fails unless the broker confirms them all.
func AwaitConfirms(ctx context.Context, confirms []*amqp.DeferredConfirmation) error {
	for _, c := range confirms {
		if ok, err := c.WaitContext(ctx); !ok {
			return errors.Join(errors.New("publish not confirmed"), err)
		}
	}
	return nil
}

// Consume handles inputs until ctx ends, in lanes partitioned by case so that no two handlers
// contend for one saga. A message is acked once handle returns nil and requeued otherwise.
// Malformed ones are dropped.
func (b *Broker) Consume(ctx context.Context, handle func(context.Context, Message) error) error {
	deliveries, err := b.in.ConsumeWithContext(ctx, b.cfg.Queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	type job struct {
		msg Message
		tag uint64
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	lanes := make([]chan job, b.cfg.Parallelism)
	for i := range lanes {
		lanes[i] = make(chan job, b.cfg.Prefetch)
		defer close(lanes[i])
		wg.Go(func() {
			// A failed ack means a closed channel, which ends the process.
			for j := range lanes[i] {
				if ctx.Err() != nil {
					continue
				}
				if err := handle(ctx, j.msg); err == nil {
					_ = b.in.Ack(j.tag, false)
				} else if ctx.Err() == nil {
					log.Printf("requeueing %s: %v", j.msg.ID, err)
					time.Sleep(100 * time.Millisecond)
					_ = b.in.Nack(j.tag, false, true)
				}
			}
		})
	}
	Ready()
	for d := range deliveries {
		id, _ := d.Headers[HeaderID].(string)
		msgType, _ := d.Headers[HeaderType].(string)
		m, err := Decode(id, msgType, d.Body)
		if err != nil {
			log.Printf("dropping %q: %v", id, err)
			_ = d.Reject(false)
			continue
		}
		lanes[Partition(m.CaseNumber, len(lanes))] <- job{m, d.DeliveryTag}
	}
	return errors.New("consumer cancelled")
}
