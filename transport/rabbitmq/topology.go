package rabbitmq

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/sendable"
)

// Declare makes a quorum queue, unless a queue of that name exists, and binds it to the direct
// exchange and the topics. With [Config.DeclareNothing] it only checks that the queue exists.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	if err := t.topology.declare(ctx, queue, topics); err != nil {
		return fmt.Errorf("rabbitmq: declare queue %.80q: %w", queue, err)
	}
	return nil
}

// Unsubscribe removes the queue's binding to the topic.
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	if err := t.topology.unsubscribe(ctx, queue, topic); err != nil {
		return fmt.Errorf("rabbitmq: unsubscribe queue %.80q from %.80q: %w", queue, topic, err)
	}
	return nil
}

// topology makes queues, exchanges and bindings, and remembers which destinations are ready.
type topology struct {
	config Config
	link   *link

	// defaultDenied is set once the account has been refused AMQP's default exchange.
	defaultDenied atomic.Bool

	mu     sync.Mutex         // guards routes
	routes map[address]string // the exchange to publish to
}

func newTopology(config Config, link *link) *topology {
	return &topology{config: config, link: link, routes: map[address]string{}}
}

// request runs on a channel of its own, because the broker refuses by closing the channel.
func (t *topology) request(ctx context.Context, request func(*amqp.Channel) error) error {
	conn, err := t.link.connection(ctx)
	if err != nil {
		return err
	}
	t.link.channels.Add(1)
	return classify(conn.await(ctx, func() error {
		channel, err := conn.client.Channel()
		if err != nil {
			return err
		}
		defer channel.Close()
		return request(channel)
	}))
}

func (t *topology) declare(ctx context.Context, queue string, topics []string) error {
	own, err := t.config.queueAddress(queue)
	if err != nil {
		return err
	}
	bindings := []address{own}
	for _, topic := range topics {
		subscription, err := t.config.subscription(topic)
		if err != nil {
			return err
		}
		bindings = append(bindings, subscription)
	}
	if err := t.ensureQueue(ctx, own.name); err != nil || t.config.DeclareNothing {
		return err
	}
	ensured := map[string]bool{}
	for _, binding := range bindings {
		if binding.exchange == amqpDefaultExchange {
			continue
		}
		if !ensured[binding.exchange] {
			if err := t.ensureExchange(ctx, binding.exchange); err != nil {
				return err
			}
			ensured[binding.exchange] = true
		}
		if err := t.bind(ctx, own.name, binding); err != nil {
			return err
		}
	}
	return nil
}

func (t *topology) unsubscribe(ctx context.Context, queue, topic string) error {
	own, err := t.config.queueAddress(queue)
	if err != nil {
		return err
	}
	subscription, err := t.config.subscription(topic)
	if err != nil {
		return err
	}
	if t.config.DeclareNothing {
		return sendable.Refuse("Config.DeclareNothing is set, so the broker's operator must remove the binding")
	}
	err = t.request(ctx, func(channel *amqp.Channel) error {
		return channel.QueueUnbind(own.name, subscription.name, subscription.exchange, nil)
	})
	if isMissing(err) {
		return nil
	}
	return err
}

// ensure makes a thing only if it is missing, as declaring one that exists with other arguments fails.
func (t *topology) ensure(ctx context.Context, find, create func(*amqp.Channel) error) error {
	err := t.request(ctx, find)
	if replyCode(err) == amqp.AccessRefused {
		return nil // an account may be allowed to use what it may not inspect
	}
	if !isMissing(err) || create == nil || t.config.DeclareNothing {
		return err
	}
	err = t.request(ctx, create)
	if replyCode(err) == amqp.PreconditionFailed && t.request(ctx, find) == nil {
		return nil // someone else has just made it
	}
	return err
}

func (t *topology) ensureQueue(ctx context.Context, name string) error {
	return t.ensure(ctx, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	}, func(channel *amqp.Channel) error {
		// By default RabbitMQ 4 drops a message after 20 redeliveries, and 3.10 reads -1 as "none at all".
		arguments := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(math.MaxInt32)}
		_, err := channel.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

// ensureExchange makes only our two exchanges. The kind of any other is its owner's to choose.
func (t *topology) ensureExchange(ctx context.Context, name string) error {
	var create func(*amqp.Channel) error
	kinds := map[string]string{t.config.DirectExchange: amqp.ExchangeDirect, t.config.TopicExchange: amqp.ExchangeTopic}
	if kind, ours := kinds[name]; ours {
		create = func(channel *amqp.Channel) error {
			return channel.ExchangeDeclare(name, kind, true, false, false, false, nil)
		}
	}
	return t.ensure(ctx, func(channel *amqp.Channel) error {
		return channel.ExchangeDeclarePassive(name, amqp.ExchangeDirect, true, false, false, false, nil)
	}, create)
}

func (t *topology) bind(ctx context.Context, queue string, to address) error {
	return t.request(ctx, func(channel *amqp.Channel) error {
		return channel.QueueBind(queue, to.name, to.exchange, false, nil)
	})
}
