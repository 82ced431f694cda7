package handler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/engine/relay"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// A Sender sends from outside handlers. A [Bus] and a [Client] each are one. It is safe for
// concurrent use.
//
// A send returns once the transport has stored the message. After an error it may or may not have:
// send it again under the same id ([WithID]), and it takes effect once. Given a handler's context, a
// Sender on the same transport joins that message's commit instead.
type Sender struct {
	name       string // whose outbox it writes
	queue      string // empty for a client
	transport  transport.Transport
	store      *store.Store // nil for a client that has none
	codec      Codec
	middleware []Middleware
	log        *slog.Logger
	telemetry  *telemetry
	monitor    *engine.Monitor
	relay      *relay.Relay

	inTx bool
	tx   *gorm.DB
}

// In returns a sender that writes to the outbox in the application's own transaction, so that its
// messages go out if and only if tx commits. They are relayed by any running bus or client of the
// same name. tx must be on the store's database.
func (s *Sender) In(tx *gorm.DB) *Sender {
	in := *s
	in.inTx, in.tx = true, tx
	return &in
}

// Send sends a message to a queue. It fails if the queue does not exist, except through [Sender.In],
// where the message waits in the outbox.
func (s *Sender) Send(ctx context.Context, queue string, message Message, options ...SendOption) error {
	return s.dispatch(ctx, dispatch{message: message, queue: queue, options: options})
}

// Publish sends a message to every queue that subscribes to its name.
func (s *Sender) Publish(ctx context.Context, message Message, options ...SendOption) error {
	return s.dispatch(ctx, dispatch{message: message, publish: true, options: options})
}

// Defer stores a message, to be sent no sooner than after to the bus's own queue or [To] another.
// A client needs a store for it.
func (s *Sender) Defer(ctx context.Context, after time.Duration, message Message, options ...SendOption) error {
	return s.dispatch(ctx, dispatch{message: message, queue: s.queue, after: after, options: options})
}

func (s *Sender) dispatch(ctx context.Context, d dispatch) error {
	handling := engine.AttemptIn(ctx)
	if handling != nil {
		d.cause = &handling.Message.Message
	}
	ctx, span := s.telemetry.startSend(ctx)
	row, err := s.compose(ctx, d)
	if err == nil {
		if err = s.deliver(ctx, row, handling); err != nil {
			err = fmt.Errorf("send %s: %w", row.Type(), err)
		}
	}
	endSend(span, row, err)
	return err
}

func (s *Sender) deliver(ctx context.Context, row *store.Outgoing, handling *engine.Attempt) error {
	switch {
	case !s.inTx && handling != nil && reflect.ValueOf(s.transport).Comparable() && handling.Transport() == s.transport:
		return handling.Send(row)
	case !s.inTx && row.Due == store.Immediately:
		return s.transport.Send(ctx, []transport.Outgoing{row.Outgoing})[0]
	case s.store == nil:
		return errors.New("the client has no outbox; set ClientConfig.Store and ClientConfig.Name")
	}
	defer s.relay.Nudge()
	switch {
	case !s.inTx:
		return s.store.DB().Write(ctx, func(tx *sqldb.Tx) error { return s.enqueue(tx, row) })
	case s.tx == nil:
		return errors.New("the transaction given to In is nil")
	case s.tx.Error != nil:
		return s.tx.Error
	default:
		return s.enqueue(s.store.DB().Join(ctx, s.tx), row)
	}
}

// enqueue puts a message in the outbox, unless the bus defers it to itself. That one never leaves the store.
func (s *Sender) enqueue(tx *sqldb.Tx, row *store.Outgoing) error {
	if row.Due == store.Immediately || s.queue == "" || row.Queue != s.queue {
		return s.store.Enqueue(tx, s.name, row)
	}
	change := s.store.NewChange(s.queue, 0)
	change.Defer(row, engine.UserOf(s.transport))
	_, err := s.store.Write(tx, []*store.Change{change}, store.CommitOptions{})
	return err
}

func (s *Sender) now() store.Instant {
	if s.store == nil {
		return store.At(time.Now())
	}
	return s.store.Now()
}

// Health is what is wrong right now. A part that works is nil. The bus mends each on its own once
// the cause has gone.
type Health struct {
	Store   error // the database
	Receive error // taking messages from the queue
	Send    error // relaying the outbox
}

// Err returns all that is wrong as one error, or nil.
func (h Health) Err() error { return errors.Join(h.Store, h.Receive, h.Send) }

// Health reports, without I/O, how the latest work of a running bus or client went.
func (s *Sender) Health() (h Health) {
	h.Store, h.Receive, h.Send = s.monitor.Health()
	return h
}
