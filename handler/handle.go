package handler

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
)

// A Message is a struct that says what it is called on the wire and in the store. The name is the
// same for every value of the type, and is also the topic that it is published to.
//
// A message that has been renamed keeps arriving under its old names if it also has the method
//
//	FormerNames() []string
type Message interface {
	MessageName() string
}

// A Handler is something that a bus runs: the result of [Handle] or [OnFailure], a saga or a workflow.
type Handler interface {
	// Register is for [NewBus] to call.
	Register(*wiring.Registry[Scope])
}

type registration func(*wiring.Registry[Scope])

func (f registration) Register(r *wiring.Registry[Scope]) { f(r) }

// Handle makes a handler for messages of type M, and subscribes the queue to them. If M is an
// interface, list its types with [For]. A type may have several handlers: they run in the order in
// which the bus was given them, and commit together.
func Handle[M Message](handle func(ctx context.Context, s *Scope, message M) error, options ...Option) Handler {
	return plain(wiring.Ordinary, handle, options)
}

// A Failure is how a handler has failed for good. It has been through the store, so of the last
// attempt's error only these are left.
type Failure struct {
	Reason    string // its text
	Attempts  int
	Permanent bool // it was marked with [Permanent]
	TimedOut  bool // it was, or came after, a context's deadline; a call may have taken effect
}

func (f Failure) Error() string { return f.Reason }

// OnFailure makes a handler that stands in for any other handler of M which has spent its attempts or
// failed permanently, unless that is a saga with an OnFailure of its own. Nothing that the failed
// attempts did has any effect. It commits together with the message's other handlers; if it too fails
// for good, the message becomes a dead letter.
func OnFailure[M Message](handle func(ctx context.Context, s *Scope, message M, failure Failure) error, options ...Option) Handler {
	if handle == nil {
		return plain[M](wiring.Failure, nil, options)
	}
	return plain(wiring.Failure, func(ctx context.Context, s *Scope, message M) error {
		return handle(ctx, s, message, Failure(wiring.FailureIn(ctx)))
	}, options)
}

func plain[M Message](kind wiring.Kind, handle func(context.Context, *Scope, M) error, options []Option) Handler {
	return registration(func(r *wiring.Registry[Scope]) {
		settings := wiring.Apply(options)
		types, err := wiring.TypesOf[M](settings)
		if err == nil && handle == nil {
			err = errors.New("the handler of " + types[0].Name + " is nil")
		}
		if err == nil && settings.Handler != "" {
			err = wiring.CheckName("the handler name", settings.Handler)
		}
		if err != nil {
			r.Errors = append(r.Errors, err)
			return
		}
		bind := func(p wiring.Payload, t *engine.Target) (bool, error) {
			t.Run = func(ctx context.Context, a *engine.Attempt, _ *store.Draft) error {
				message, err := wiring.Take[M](p)
				if err != nil {
					return err
				}
				return handle(ctx, r.NewScope(ctx, a, "", store.ID{}), message)
			}
			return true, nil
		}
		for _, t := range types {
			r.Routes = append(r.Routes, wiring.Route{Kind: kind, MessageType: t, Options: settings, Subscribe: kind == wiring.Ordinary, Func: reflect.ValueOf(handle).Pointer(), Bind: bind})
		}
	})
}

// An Option is a setting of one handler, plain or of a saga.
type Option func(*wiring.Options)

// For lists, by example, the message types of a handler that takes an interface.
func For(types ...Message) Option {
	return func(o *wiring.Options) {
		for _, t := range types {
			o.Types = append(o.Types, t)
		}
	}
}

// Named gives a plain handler a name, by which the store remembers that it has failed for good while
// its [OnFailure] has yet to succeed. Keep the name from build to build. Without one, that is remembered
// only by the same program with the same order of handlers, and any other runs the handler again.
func Named(name string) Option { return func(o *wiring.Options) { o.Handler = name } }

// WithRetry gives the handler a policy in place of the bus's. Fields left zero are the bus's.
func WithRetry(policy Retry) Option {
	return func(o *wiring.Options) { o.Retry = (*engine.Retry)(&policy) }
}

// WithDeadline gives each of the handler's attempts this long, in place of [Config.Deadline].
func WithDeadline(d time.Duration) Option { return func(o *wiring.Options) { o.Deadline = d } }

// WithConcurrency limits how many messages of each of the handler's types this process handles at once.
func WithConcurrency(n int) Option { return func(o *wiring.Options) { o.Limit = n } }

// Alone commits an instance's earlier messages before the handler runs, and this one before any
// later. It suits a saga's handler that calls the outside world: the state that it sees is stored,
// and no later message's failure makes it run again. A conflict or a crash still can.
func Alone() Option { return func(o *wiring.Options) { o.Alone = true } }
