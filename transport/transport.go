// Package transport defines the message on the wire and the driver that carries it.
//
// Use [github.com/sagabus/sagabus/transport/rabbitmq] with a broker and
// [github.com/sagabus/sagabus/transport/sqlqueue] without one. A driver only moves messages:
// retries, deduplication, delays and consuming again after an outage are the bus's work. A new
// driver proves itself with [github.com/sagabus/sagabus/transport/transporttest].
package transport

import (
	"context"
	"errors"
)

// ErrRefused marks an error that trying again at once will not mend: a missing queue, a bad name,
// wrong credentials. Any other error from a driver is an outage.
var ErrRefused = errors.New("refused by the transport")

// A Transport carries messages between queues, at least once. It is safe for concurrent use, and
// several buses may share one. Every call returns soon after its context ends, and a call made
// after an outage connects again.
type Transport interface {
	// Declare makes the queue, unless it exists, and subscribes it to the topics. Subscriptions
	// that it has already are kept.
	Declare(ctx context.Context, queue string, topics []string) error

	// Unsubscribe ends a subscription. It is no error if there is none.
	Unsubscribe(ctx context.Context, queue, topic string) error

	// Check reports, without I/O, why the message could never be sent. The bus calls it before a
	// message enters the outbox.
	Check(m Outgoing) error

	// Send delivers the messages in order and returns one result for each. Nil means that the
	// message is stored durably; a topic with no subscriber is a success. A message that is refused
	// fails alone, with ErrRefused. After any other error the message may or may not have arrived.
	// The driver neither changes nor keeps the messages.
	Send(ctx context.Context, messages []Outgoing) []error

	// Consume starts taking messages from a declared queue, with at most window of them
	// unacknowledged. The context bounds the call, not the consumer.
	Consume(ctx context.Context, queue string, window int) (Consumer, error)
}

// A Consumer is one uninterrupted session on a queue. After an error it is of no more use: close it
// and consume again. One Receive and one Ack may run at the same time.
type Consumer interface {
	// Receive waits for a message and returns all that are at hand, oldest first. The caller owns
	// them. If the context ends first, the consumer can still acknowledge.
	Receive(ctx context.Context) ([]Delivery, error)

	// Ack removes deliveries of this consumer from the queue. Each tag is given once, in any order.
	// The driver may keep acknowledgements back for a moment to send them together.
	Ack(ctx context.Context, tags []uint64) error

	// Close sends the acknowledgements kept back and returns all other deliveries to the queue.
	// It takes a few seconds at most, and may be called twice.
	Close() error
}

// A Canceler is a [Consumer] that prefetches, and can stop doing so. A clean stop uses it to take in
// all that the broker has pushed, so that nothing goes back to the queue and no delivery count rises.
type Canceler interface {
	// Cancel stops the flow of messages: the broker sends nothing new, and Receive returns what was
	// already on its way and then io.EOF. Ack and Close work as before. Cancel does not depend on
	// Receive being called, may run at the same time as Receive and Ack, and may be called twice.
	Cancel(ctx context.Context) error
}

// A Stamper is a [Transport] that names its account on the messages that it sends.
type Stamper interface {
	// User returns, without I/O, what receivers see as [Delivery.User] on those messages, or "".
	User() string
}

// Outgoing is a message and where it goes: to a Queue or to a Topic, never both.
// On RabbitMQ either may be written name@exchange.
type Outgoing struct {
	Message
	Queue string
	Topic string
}

// A Delivery is a message taken from a queue and not yet acknowledged.
type Delivery struct {
	Message
	// Tag names the delivery to its consumer.
	Tag uint64
	// Redelivered is set if a consumer may have had the message before.
	Redelivered bool
	// User is the sender's account, as validated by the broker, or empty. No header can set it.
	User string
}
