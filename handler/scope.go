package handler

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

// A Scope is one run of one handler. What it sends is only recorded, and goes out after the message
// has committed. A send that cannot be recorded fails the attempt, so none returns an
// error; each returns the id of the message that it recorded.
//
// A Scope is safe for concurrent use until the handler returns.
type Scope struct {
	ctx      context.Context
	sender   *Sender
	attempt  *engine.Attempt
	saga     string
	instance store.ID
}

func (s *Sender) newScope(ctx context.Context, a *engine.Attempt, saga string, instance store.ID) *Scope {
	return &Scope{ctx, s, a, saga, instance}
}

// DB returns the transaction of the message that is being handled, or nil if ctx is not a handler's.
// What is written through it commits with the message, or not at all. Do not commit or roll it back.
//
// The first call begins the transaction, so make slow calls before it: on SQLite it holds up every
// other commit. A handler that never calls DB shares its commit with hundreds of others.
func DB(ctx context.Context) *gorm.DB {
	if a := engine.AttemptIn(ctx); a != nil {
		return a.DB(ctx)
	}
	return nil
}

// Send sends a message to a queue. If the queue does not exist, the message waits in the outbox.
func (s *Scope) Send(queue string, message Message, options ...SendOption) string {
	return s.record(dispatch{message: message, queue: queue, options: options})
}

// SendLocal sends a message to the bus's own queue.
func (s *Scope) SendLocal(message Message, options ...SendOption) string {
	return s.Send(s.sender.queue, message, options...)
}

// Publish sends a message to every queue that subscribes to its name.
func (s *Scope) Publish(message Message, options ...SendOption) string {
	return s.record(dispatch{message: message, publish: true, options: options})
}

// Defer sends a message to the bus's own queue, or [To] another, no sooner than after. Nothing can
// cancel it; in a saga, prefer a timeout.
func (s *Scope) Defer(after time.Duration, message Message, options ...SendOption) string {
	return s.record(dispatch{message: message, queue: s.sender.queue, after: after, options: options})
}

// Reply sends a message to the return address of the one being handled.
func (s *Scope) Reply(message Message, options ...SendOption) string {
	address := s.attempt.Headers[transport.HeaderReturnAddress]
	if address == "" {
		s.fail(errors.New("reply: the message has no return address, as when a client sent it; use Send or Publish"))
		return ""
	}
	return s.Send(address, message, append([]SendOption{WithHeader(transport.HeaderInReplyTo, s.attempt.ID())}, options...)...)
}

// Envelope returns the message that is being handled, as it came.
func (s *Scope) Envelope() Envelope { return envelopeOf(s.attempt.Message, s.attempt.Number) }

// IdempotencyKey returns a UUID for a call to the outside world. It is the same in every run of this
// handler for this message, in any process, and differs between sagas and between purposes, such
// as "charge" and "refund". Plain handlers of one message need a purpose each.
//
// A run's first call waits for a commit, which keeps apart the keys of messages that share an id. Make it
// before [DB].
func (s *Scope) IdempotencyKey(purpose string) string {
	return s.attempt.IdempotencyKey(s.sender.name, s.saga, purpose)
}

// Now returns the time by the store's clock, which timeouts go by and tests can move.
func (s *Scope) Now() time.Time { return s.sender.now().Time() }

func (s *Scope) record(d dispatch) string {
	if !s.instance.IsZero() {
		d.idPrefix = wiring.IDPrefix(s.sender.name, s.saga, s.instance)
	}
	row := s.compose(d)
	if row == nil {
		return ""
	}
	if row.Queue == s.sender.queue && row.Headers[wiring.HeaderUnwantedBy] != "" {
		s.attempt.PassOn(row.Message, s.saga, s.instance)
		return row.Message.ID()
	}
	if err := s.attempt.Send(row); err != nil {
		if errors.Is(err, engine.ErrAttemptOver) { // any other fails the attempt, and is logged with that
			s.sender.log.Error("a message was not sent", "type", row.Type(), "error", err)
		}
		return ""
	}
	return row.Message.ID()
}

func (s *Scope) compose(d dispatch) *store.Outgoing {
	d.cause = &s.attempt.Message.Message
	row, err := s.sender.compose(s.ctx, d)
	if err != nil {
		s.fail(err)
	}
	return row
}

func (s *Scope) timeout(message wiring.Message, after time.Duration) *store.Outgoing {
	return s.compose(dispatch{message: message, queue: s.sender.queue, after: after, timeout: true, options: []SendOption{
		WithHeader(wiring.HeaderSaga, s.saga), WithHeader(wiring.HeaderTimeoutOf, s.instance.String()),
	}})
}

// fail fails the attempt. Only middleware's refusal may pass with time.
func (s *Scope) fail(err error) {
	if !errors.As(err, new(middlewareError)) {
		err = Permanent(err)
	}
	s.attempt.Fail(err)
}
