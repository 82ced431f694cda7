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

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/transport"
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
	// Each is set once the message has been given another try for that reason.
	rerouted, deniedDefault bool
}

func (c *Config) seal(m transport.Outgoing) (e envelope, err error) {
	if err := cmp.Or(sendable.Check(m), checkHeaders(m.Headers)); err != nil {
		return e, err
	}
	e = envelope{Message: m.Message, size: m.Size()}
	if expiry, ok, _ := sendable.Expiry(m.Message); ok { // Check has parsed it
		if expiry > maxExpiry {
			return e, sendable.Refuse("header %s is past RabbitMQ's limit of 3650 days", transport.HeaderExpiry)
		}
		e.expiration = strconv.FormatInt(expiry.Milliseconds(), 10)
	}
	if m.Queue != "" {
		e.to, err = c.queueAddress(m.Queue)
	} else {
		e.to, err = c.topicAddress(m.Topic)
	}
	return e, err
}

func checkHeaders(headers map[string]string) error {
	if len(headers) > maxHeaders {
		return sendable.Refuse("the number of headers is %d and the limit is %d; move data to the body", len(headers), maxHeaders)
	}
	for _, name := range [...]string{"CC", "BCC"} {
		if _, ok := headers[name]; ok {
			return sendable.Refuse("RabbitMQ keeps the header name %s for routing; choose another", name)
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
	if queue == directReplyTo {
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
