package handler

import (
	"context"
	"errors"
	"maps"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/transport"
)

// An Envelope is a received message as it came. Its Body must not be changed.
type Envelope struct {
	transport.Message
	// User is the sender's account as validated by the broker, or empty. Unlike a header, it cannot
	// be forged.
	User string
	// Attempt counts the runs of its handlers from 1. It is 0 before the first.
	Attempt int
}

func envelopeOf(m *engine.Message, attempt int) Envelope {
	return Envelope{transport.Message{Headers: maps.Clone(m.Headers), Body: m.Body}, m.User, attempt}
}

// Middleware sees the messages that come and go. Any of its functions may be nil, and all must be
// safe for concurrent use. Of several, the first is the outermost.
type Middleware struct {
	// Admit sees each message once, before it is decoded or any saga is loaded. An error makes it a
	// dead letter, and leaves its id free for a genuine message. A saga's own timeouts, which carry a
	// secret token, do not pass through it, nor does what operators ask through the store.
	Admit func(e Envelope) error

	// Handle surrounds each attempt, that is, all of a message's handlers. It may call next once. If
	// it does not, the message counts as handled; if next fails, so does the attempt.
	Handle func(ctx context.Context, e Envelope, next func(context.Context) error) error

	// Send may change each outgoing message, or refuse it. The message is complete, and has yet to be
	// committed.
	Send func(ctx context.Context, m *transport.Outgoing) error
}

// A middlewareError is Middleware.Send's refusal of a message.
type middlewareError struct{ error }

func (e middlewareError) Unwrap() error { return e.error }

func admit(middleware []Middleware, m *engine.Message) error {
	for _, each := range middleware {
		if each.Admit == nil {
			continue
		}
		if err := engine.Protect(func() error { return each.Admit(envelopeOf(m, 0)) }); err != nil {
			return engine.Permanentf("not admitted: %w", err)
		}
	}
	return nil
}

func surround(ctx context.Context, middleware []Middleware, a *engine.Attempt, run func(context.Context) error) error {
	for len(middleware) > 0 && middleware[0].Handle == nil {
		middleware = middleware[1:]
	}
	if len(middleware) == 0 {
		return run(ctx)
	}
	var called bool
	var inner error
	outer := middleware[0].Handle(ctx, envelopeOf(a.Message, a.Number), func(ctx context.Context) error {
		if called {
			inner = errors.Join(inner, errors.New("middleware called next twice; leave retries to the bus"))
			return inner
		}
		// If next panics and the middleware recovers, this stands.
		called, inner = true, errors.New("middleware recovered from a panic")
		inner = surround(ctx, middleware[1:], a, run)
		return inner
	})
	if outer == nil {
		return inner
	}
	return outer
}
