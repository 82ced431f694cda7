package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/dotnet"
)

// sentTimeLayout has the seven digits that .NET writes.
const sentTimeLayout = "2006-01-02T15:04:05.0000000-07:00"

// A SendOption changes one outgoing message.
type SendOption func(*transport.Outgoing)

// WithID chooses the message's id, such as that of the webhook call that it stands for. An endpoint
// handles a message once for each id and name. A reply to such a message needs a correlation
// rule to find its saga.
func WithID(id string) SendOption { return WithHeader(transport.HeaderID, id) }

// WithHeader adds a header. Headers of the message being handled are not passed on, but for the
// correlation id and the trace.
func WithHeader(name, value string) SendOption {
	return func(m *transport.Outgoing) { m.Headers[name] = value }
}

// WithExpiry lets the transport drop the message once it has been queued for so long.
func WithExpiry(d time.Duration) SendOption {
	return WithHeader(transport.HeaderExpiry, dotnet.TimeSpan(d).String())
}

// To gives Publish a topic other than the message's name, or Defer a queue other than the bus's own.
// On RabbitMQ, write routing-key@exchange to use any exchange.
func To(address string) SendOption {
	return func(m *transport.Outgoing) {
		if m.Topic != "" {
			m.Topic = address
		} else {
			m.Queue = address
		}
	}
}

// A dispatch is a message that is about to be sent.
type dispatch struct {
	message Message
	publish bool
	queue   string
	after   time.Duration
	options []SendOption

	idPrefix string
	cause    *transport.Message // the message being handled
	timeout  bool
}

// compose returns the outbox row of a dispatch, or the reason why it could never be sent.
func (s *Sender) compose(ctx context.Context, d dispatch) (*store.Outgoing, error) {
	if value := reflect.ValueOf(d.message); !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
		return nil, errors.New("send: the message is nil")
	}
	name := d.message.MessageName()
	row, err := s.build(ctx, name, d)
	if err != nil {
		return nil, fmt.Errorf("send %s: %w", store.Clean(name, transport.MaxNameSize), err)
	}
	return row, nil
}

func (s *Sender) build(ctx context.Context, name string, d dispatch) (_ *store.Outgoing, err error) {
	if err := wiring.CheckMessageName(name); err != nil {
		return nil, err
	}
	now := s.now()
	row := &store.Outgoing{ID: sqldb.NewID(), Due: store.Immediately}
	if d.after > 0 {
		row.Due = now.Add(d.after)
	}
	m, codec := &row.Outgoing, s.codecFor(name)
	if m.Body, err = encode(codec, d.message); err != nil {
		return nil, err
	}
	intent := "p2p"
	if m.Queue = d.queue; d.publish {
		m.Topic, intent = name, "pub"
	}
	m.Headers = make(map[string]string, 8)
	m.Headers[transport.HeaderID] = d.idPrefix + row.ID.String()
	for _, option := range d.options {
		option(m)
	}
	m.Headers[transport.HeaderType], m.Headers[transport.HeaderContentType] = name, codec.ContentType()
	if !d.timeout { // which no one else reads, and of which there is often one for each instance
		m.Headers[transport.HeaderIntent] = intent
		setDefault(m.Headers, transport.HeaderSentTime, now.Time().Format(sentTimeLayout))
		if s.queue != "" {
			m.Headers[transport.HeaderSender] = s.queue
			setDefault(m.Headers, transport.HeaderReturnAddress, s.queue)
		}
	}
	converse(m.Headers, d.cause)
	injectTrace(ctx, m.Headers)
	address := timeoutAddress(m)
	for i := len(s.middleware) - 1; i >= 0; i-- {
		if send := s.middleware[i].Send; send != nil {
			if err := send(ctx, m); err != nil {
				return nil, middlewareError{err}
			}
		}
	}
	if d.timeout && timeoutAddress(m) != address {
		return nil, errors.New("middleware changed the id, the type, the queue or a sagabus header of a timeout, which would then never fire")
	}
	if err := s.check(*m); err != nil {
		return nil, err
	}
	return row, nil
}

func timeoutAddress(m *transport.Outgoing) [5]string {
	return [...]string{m.ID(), m.Type(), m.Queue, m.Headers[wiring.HeaderSaga], m.Headers[wiring.HeaderTimeoutOf]}
}

func setDefault(headers map[string]string, name, value string) {
	if _, ok := headers[name]; !ok {
		headers[name] = value
	}
}

// converse makes the message the next in its cause's conversation, or the first of a new one.
func converse(headers map[string]string, cause *transport.Message) {
	id, sequence := headers[transport.HeaderID], 0
	if cause != nil {
		if id = cause.Headers[transport.HeaderCorrelationID]; id == "" || len(id) > maxIncomingID {
			id = cause.ID()
		}
		sequence, _ = strconv.Atoi(cause.Headers[transport.HeaderCorrelationSeq])
		sequence++
	}
	setDefault(headers, transport.HeaderCorrelationID, id)
	setDefault(headers, transport.HeaderCorrelationSeq, strconv.Itoa(sequence))
}

func (s *Sender) check(m transport.Outgoing) error {
	switch {
	case strings.TrimSpace(m.ID()) == "":
		return errors.New("its id is empty, so nothing would tell it from a duplicate")
	case len(m.ID()) > transport.MaxNameSize:
		return fmt.Errorf("its id has %d bytes, over the limit of %d", len(m.ID()), transport.MaxNameSize)
	case m.Queue == "" && m.Topic == "":
		return errors.New("it has no destination; name a queue, with handler.To if this is a Defer from a client")
	}
	if err := wiring.CheckName("the destination", cmp.Or(m.Queue, m.Topic)); err != nil {
		return err
	}
	if err := checkSize(m.Message); err != nil {
		return err
	}
	return s.transport.Check(m)
}

func checkSize(m transport.Message) error {
	if len(m.Body) > transport.MaxBodySize {
		return fmt.Errorf("its body has %d bytes, over the limit of %d MiB; send a reference to the data", len(m.Body), transport.MaxBodySize>>20)
	}
	if size := m.Size() - len(m.Body); size > transport.MaxHeaderSize {
		return fmt.Errorf("its headers have %d bytes, over the limit of %d KiB", size, transport.MaxHeaderSize>>10)
	}
	return nil
}
