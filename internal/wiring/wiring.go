// Package wiring is where handlers and sagas hand themselves to a bus, with their types erased.
package wiring

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// Headers of our own.
const (
	HeaderSaga      = store.HeaderSaga
	HeaderTimeoutOf = store.HeaderTimeoutOf
	// HeaderUnwantedBy makes a message late, as the named instance has had it and has no use for it.
	// Such a message goes round through the store. From the transport, this header and the next are refused.
	HeaderUnwantedBy = "sagabus-unwanted-by"
	// HeaderRepeat keeps an unwanted message from the late handler, as its like has taken effect.
	HeaderRepeat = "sagabus-repeat"
)

// A Registry gathers what one bus runs. Scope is handler.Scope, which cannot be imported here.
type Registry[Scope any] struct {
	Endpoint string

	Routes []Route
	Sagas  []store.SagaDescription
	Errors []error

	// NewScope returns what a handler sends through. The saga and the instance may be zero.
	NewScope func(ctx context.Context, a *engine.Attempt, saga string, instance store.ID) *Scope
	// NewTimeout returns the outbox row of a timeout, or fails the attempt and returns nil.
	NewTimeout func(s *Scope, message Message, after time.Duration) *store.Outgoing
	// Fail fails the scope's attempt.
	Fail func(s *Scope, err error)
	// Trace returns the traceparent of the span in ctx, if any.
	Trace func(ctx context.Context) string

	// For test fixtures: Started is given the bus's engine, and Discard is engine.Config's.
	Started func(*engine.Engine)
	Discard func(*engine.Message) bool
}

// Errorf records a mistake in a definition.
func (r *Registry[Scope]) Errorf(format string, args ...any) {
	r.Errors = append(r.Errors, fmt.Errorf(format, args...))
}

// Message is handler.Message.
type Message = interface{ MessageName() string }

// A Kind is the occasion on which a route applies.
type Kind int

// The kinds of route.
const (
	Ordinary Kind = iota
	Timeout
	Failure // a handler has failed for good, and this one is to stand in for it
)

// A Route leads from a message type to one handler. Of a saga's routes for a type, the first that
// binds is the only one.
type Route struct {
	Kind Kind
	Saga string
	MessageType
	Options
	Subscribe bool
	// Func is the address of a plain handler's code.
	Func uintptr
	// BySender marks a saga's failure handler as the one for messages that its instances sent.
	BySender bool
	// Bind fills in the target, but for its Retry and Deadline. If the route is not for this message,
	// it returns false and may say why that is an error, should none of the saga's other routes be.
	Bind func(Payload, *engine.Target) (bool, error)
}

// Options are the settings of one handler. Zero means the bus's.
type Options struct {
	Handler  string    // the name of a plain one
	Types    []Message // for a handler of an interface
	Retry    *engine.Retry
	Deadline time.Duration
	Limit    int
	Alone    bool
}

// A MessageType is a concrete Go type and its names.
type MessageType struct {
	Name   string
	Former []string
	Go     reflect.Type // never a pointer
	// ByValue is set if a handler of an interface gets the value, and not a pointer to it.
	ByValue bool
}

// TypesOf returns the message types that a handler of M takes.
func TypesOf[M Message](o Options) ([]MessageType, error) {
	declared := reflect.TypeFor[M]()
	types := []reflect.Type{declared}
	switch isInterface := declared.Kind() == reflect.Interface; {
	case isInterface && len(o.Types) == 0:
		return nil, fmt.Errorf("%s is an interface; list its message types with handler.For", declared)
	case !isInterface && len(o.Types) > 0:
		return nil, fmt.Errorf("%s is no interface, so handler.For has no use; remove it", declared)
	case o.Deadline < 0 || o.Limit < 0:
		return nil, fmt.Errorf("the handler of %s has a negative deadline or limit", declared)
	case isInterface:
		types = nil
		for _, example := range o.Types {
			if _, ok := example.(M); !ok {
				return nil, fmt.Errorf("handler.For lists %T, which does not implement %s", example, declared)
			}
			types = append(types, reflect.TypeOf(example))
		}
	}
	described := make([]MessageType, len(types))
	for i, t := range types {
		d := MessageType{Go: t, ByValue: t.Kind() != reflect.Pointer}
		if !d.ByValue {
			d.Go = t.Elem()
		}
		example := reflect.New(d.Go).Interface()
		d.Name = example.(Message).MessageName()
		if renamed, ok := example.(interface{ FormerNames() []string }); ok {
			d.Former = renamed.FormerNames()
		}
		for _, name := range append([]string{d.Name}, d.Former...) {
			if err := CheckMessageName(name); err != nil {
				return nil, fmt.Errorf("%s: %w", t, err)
			}
		}
		described[i] = d
	}
	return described, nil
}

// CheckName refuses what cannot be the name of a queue, a saga, a key or a timeout.
func CheckName(what, name string) error {
	if name == "" || len(name) > transport.MaxNameSize || !utf8.ValidString(name) ||
		strings.TrimSpace(name) != name || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%s %q must be 1 to %d bytes of printable text, with no space at either end",
			what, store.Clean(name, 60), transport.MaxNameSize)
	}
	return nil
}

// CheckMessageName also refuses a name that, as a topic, would stand for something else.
func CheckMessageName(name string) error {
	if err := CheckName("the message name", name); err != nil {
		return err
	}
	wildcard := false
	for word := range strings.SplitSeq(name, ".") {
		wildcard = wildcard || word == "*" || word == "#"
	}
	if wildcard || strings.Contains(name, "@") {
		return fmt.Errorf("the message name %q is its topic too, so it may have no @, nor * or # as a word", name)
	}
	return nil
}

// Apply returns the settings that options make.
func Apply[Option ~func(*Options)](options []Option) (o Options) {
	for _, option := range options {
		option(&o)
	}
	return o
}
