package rabbitmq

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/transport"
)

// amqpDefaultExchange routes to every queue by its name, and takes no bindings.
const amqpDefaultExchange = ""

// directReplyTo is the broker's pseudo-queue for replies, and the prefix of each requester's address.
const directReplyTo = "amq.rabbitmq.reply-to"

// An address is a queue or a topic, and the exchange that leads to it.
type address struct {
	name     string
	exchange string
	isQueue  bool
}

// splitAddress divides name@exchange at the last @, as Rebus does.
func splitAddress(text, defaultExchange string) (name, exchange string) {
	if at := strings.LastIndexByte(text, '@'); at >= 0 {
		return text[:at], text[at+1:]
	}
	return text, defaultExchange
}

func (c *Config) queueAddress(text string) (address, error) {
	name, exchange := splitAddress(text, c.DirectExchange)
	if name == "" {
		return address{}, sendable.Refuse("the queue's name is empty")
	}
	// Names that the broker makes up belong to a foreign requester's reply queue.
	if name == text && strings.HasPrefix(name, "amq.") {
		exchange = amqpDefaultExchange
	}
	a := address{name: name, exchange: exchange, isQueue: true}
	return a, a.check("queue")
}

// topicAddress allows an empty routing key beside an exchange, as a fanout exchange needs none.
func (c *Config) topicAddress(text string) (address, error) {
	name, exchange := splitAddress(text, c.TopicExchange)
	if text == "" || exchange == "" {
		return address{}, sendable.Refuse("the topic %.80q is incomplete: write a name, or key@exchange", text)
	}
	a := address{name: name, exchange: exchange}
	return a, a.check("topic")
}

// subscription allows wildcards only beside an exchange, so that no type's name is taken for a pattern.
func (c *Config) subscription(topic string) (address, error) {
	a, err := c.topicAddress(topic)
	words := strings.Split(a.name, ".")
	if err == nil && a.name == topic && (slices.Contains(words, "*") || slices.Contains(words, "#")) {
		return a, sendable.Refuse("the topic %q has a wildcard: if it is meant as a pattern, write %q", topic, topic+"@"+a.exchange)
	}
	return a, err
}

// mandatory reports whether a message that reaches no queue must come back. A topic with no subscriber
// is no fault, and RabbitMQ 3.10 returns a direct reply even when it has delivered it.
func (a address) mandatory() bool { return a.isQueue && !strings.HasPrefix(a.name, directReplyTo) }

func (a address) check(kind string) error {
	if err := checkName(a.name); err != nil {
		return sendable.Refuse("the %s %.80q %w", kind, a.name, err)
	}
	if err := checkName(a.exchange); err != nil {
		return sendable.Refuse("the exchange %.80q %w", a.exchange, err)
	}
	return nil
}

// checkName refuses what the broker would reject or silently change.
func checkName(name string) error {
	switch {
	case len(name) > transport.MaxNameSize:
		return fmt.Errorf("is %d bytes long, and the limit is %d", len(name), transport.MaxNameSize)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("must be UTF-8 text with no control characters")
	}
	return nil
}
