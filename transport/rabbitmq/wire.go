package rabbitmq

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/dotnet"
)

const (
	// All headers must fit in one frame of 128 KiB, where each costs headerOverhead bytes more.
	maxHeaders     = 4096
	headerOverhead = 6
	// maxExpiry is the longest that the broker accepts.
	maxExpiry = 3650 * 24 * time.Hour
)

// Check refuses a message past the limits of package transport, and any that would make the broker
// close a channel or a connection.
func (t *Transport) Check(m transport.Outgoing) error {
	_, err := t.config.seal(m)
	return err
}

// An envelope is a checked message on its way out.
type envelope struct {
	transport.Message
	to         address
	expiration string // in milliseconds, or empty
	size       int

	exchange string // set by routing
	result   error
}

func (c *Config) seal(m transport.Outgoing) (e envelope, err error) {
	e = envelope{Message: m.Message, size: m.Size()}
	switch {
	case (m.Queue == "") == (m.Topic == ""):
		err = refusef("a message needs either a queue or a topic")
	case m.Queue != "":
		e.to, err = c.queueAddress(m.Queue)
	default:
		e.to, err = c.topicAddress(m.Topic)
	}
	if err = cmp.Or(err, e.checkLimits()); err != nil {
		return e, err
	}
	if text, ok := m.Headers[transport.HeaderExpiry]; ok {
		span, err := dotnet.ParseTimeSpan(text)
		if err != nil {
			return e, refusef("the header %s: %w", transport.HeaderExpiry, err)
		}
		if span < 0 || time.Duration(span) > maxExpiry {
			return e, refusef("the header %s must lie between zero and 3650 days", transport.HeaderExpiry)
		}
		e.expiration = strconv.FormatInt(time.Duration(span).Milliseconds(), 10)
	}
	return e, nil
}

func (e *envelope) checkLimits() error {
	longestName := 0
	for name := range e.Headers {
		if name == "CC" || name == "BCC" {
			return refusef("RabbitMQ keeps the header name %s for routing: choose another", name)
		}
		longestName = max(longestName, len(name))
	}
	for _, limit := range [...]struct {
		what       string
		size, most int
	}{
		{"the body's size", len(e.Body), transport.MaxBodySize},
		{"the headers' size", e.size - len(e.Body), transport.MaxHeaderSize},
		{"the number of headers", len(e.Headers), maxHeaders},
		{"the length of a header's name", longestName, transport.MaxNameSize},
		{"the length of the id", len(e.ID()), transport.MaxNameSize},
		{"the length of the type", len(e.Type()), transport.MaxNameSize},
	} {
		if limit.size > limit.most {
			return refusef("%s is %d, and the limit is %d", limit.what, limit.size, limit.most)
		}
	}
	return nil
}

// headerFrameSize is at least the size of the frame that carries the headers and properties.
func (e *envelope) headerFrameSize() int {
	const properties = 2048
	return e.size - len(e.Body) + len(e.Headers)*headerOverhead + properties
}

// publishing repeats our headers as the properties that other AMQP clients read. It reuses table.
func (e *envelope) publishing(table amqp.Table) amqp.Publishing {
	clear(table)
	for name, value := range e.Headers {
		table[name] = value
	}
	replyQueue, _ := splitAddress(e.Headers[transport.HeaderReturnAddress], "")
	return amqp.Publishing{
		Headers:         table,
		Body:            e.Body,
		DeliveryMode:    amqp.Persistent,
		Expiration:      e.expiration,
		MessageId:       property(e.ID()),
		Type:            property(e.Type()),
		ContentType:     property(e.Headers[transport.HeaderContentType]),
		ContentEncoding: property(e.Headers[transport.HeaderContentEncoding]),
		CorrelationId:   property(e.Headers[transport.HeaderCorrelationID]),
		ReplyTo:         replyTo(replyQueue),
	}
}

// property returns the value if it fits in an AMQP property. The header carries it in any case.
func property(value string) string {
	if len(value) > transport.MaxNameSize || !utf8.ValidString(value) {
		return ""
	}
	return value
}

func replyTo(queue string) string {
	if queue == "amq.rabbitmq.reply-to" {
		return "" // the broker closes a channel that names this without consuming from it
	}
	return property(queue)
}

// read turns a delivery into ours, and fills absent headers from the AMQP properties.
func (c *Config) read(d *amqp.Delivery) transport.Delivery {
	headers := make(map[string]string, len(d.Headers)+1)
	for name, value := range d.Headers {
		headers[name] = headerText(value)
	}
	fill := func(name, value string) {
		if value != "" && headers[name] == "" {
			headers[name] = value
		}
	}
	fill(transport.HeaderID, d.MessageId)
	fill(transport.HeaderContentType, d.ContentType)
	fill(transport.HeaderCorrelationID, d.CorrelationId)
	if strings.Contains(d.ReplyTo, "@") { // all of it is a queue's name
		fill(transport.HeaderReturnAddress, d.ReplyTo+"@"+amqpDefaultExchange)
	}
	fill(transport.HeaderReturnAddress, d.ReplyTo)
	if strings.EqualFold(d.ContentEncoding, "gzip") { // other values are commonly charsets
		fill(transport.HeaderContentEncoding, "gzip")
	}
	message := transport.Message{Headers: headers, Body: d.Body}
	if message.Type() == "" {
		fill(transport.HeaderType, c.foreignType(Foreign{message, d.Exchange, d.RoutingKey, d.Type}))
	}
	return transport.Delivery{Message: message, Tag: d.DeliveryTag, Redelivered: d.Redelivered, User: d.UserId}
}

func (c *Config) foreignType(m Foreign) (name string) {
	if c.TypeOf != nil {
		// One odd message must not end the process on each redelivery.
		defer func() { _ = recover() }()
		name = c.TypeOf(m)
	}
	return cmp.Or(name, m.TypeProperty, m.RoutingKey)
}

// headerText writes a scalar plainly, and an array or a table as JSON with its scalars as strings.
func headerText(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case []byte:
		return string(value)
	case nil:
		return ""
	case time.Time:
		return value.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		return decimalText(value)
	case []any, amqp.Table:
		text, _ := json.Marshal(withTextLeaves(value)) // strings, slices and maps always encode
		return string(text)
	default:
		return fmt.Sprint(value)
	}
}

func withTextLeaves(value any) any {
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = withTextLeaves(item)
		}
		return items
	case amqp.Table:
		fields := make(map[string]any, len(value))
		for name, field := range value {
			fields[name] = withTextLeaves(field)
		}
		return fields
	default:
		return headerText(value)
	}
}

func decimalText(d amqp.Decimal) string {
	divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(d.Scale)), nil)
	return new(big.Rat).SetFrac(big.NewInt(int64(d.Value)), divisor).FloatString(int(d.Scale))
}
