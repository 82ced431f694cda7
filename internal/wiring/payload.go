package wiring

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A Body is a message that has been decoded once, and can be again.
type Body struct {
	*engine.Message
	// Value points to the decoded message, until a handler takes it.
	Value  Message
	Decode func() (Message, error)
}

// A Payload is a body as one route sees it.
type Payload struct {
	*Body
	ByValue bool
}

// Peek returns the message for a correlation rule to read, while the route is being bound.
func Peek[M any](p Payload) M { return convert[M](p.Value, p.ByValue) }

// Take returns a copy of the message that no handler has had, since a handler may change its own.
func Take[M any](p Payload) (message M, err error) {
	value := p.Value
	if p.Value = nil; value == nil {
		if value, err = p.Decode(); err != nil {
			return message, err
		}
	}
	return convert[M](value, p.ByValue), nil
}

func convert[M any](pointer any, byValue bool) M {
	if exact, ok := pointer.(*M); ok {
		return *exact
	}
	if byValue {
		return reflect.ValueOf(pointer).Elem().Interface().(M)
	}
	return pointer.(M)
}

// The id of a message from a saga is instance:tag:unique, where the tag stands for the endpoint and
// the saga. A reply names its request's id, so it finds the instance with no help from the responder.

// IDPrefix returns the start of the ids of an instance's messages.
func IDPrefix(endpoint, saga string, instance store.ID) string {
	return instance.String() + ":" + sagaTag(endpoint, saga) + ":"
}

// Requester returns the instance of this saga that sent the message with the given id, if one did.
func Requester(endpoint, saga, requestID string) (store.ID, bool) {
	instance, rest, _ := strings.Cut(requestID, ":")
	id, err := sqldb.ParseID(instance)
	return id, err == nil && !id.IsZero() && strings.HasPrefix(rest, sagaTag(endpoint, saga)+":")
}

func sagaTag(endpoint, saga string) string { return sqldb.Hash("saga", endpoint, saga).String()[:8] }

// Discreet returns a codec's error in words that are safe to log. What may quote a value becomes the
// detail, which only the store gets.
func Discreet(doing string, err error) error {
	var safe *jsonx.Error
	if !errors.As(err, &safe) {
		safe = &jsonx.Error{Text: fmt.Sprintf("the codec failed with a %T", err), Cause: err}
	}
	fault := &engine.Fault{Err: fmt.Errorf("%s: %s", doing, safe.Text)}
	if safe.Cause != nil {
		fault.Detail = safe.Cause.Error()
	}
	return fault
}

// A Summary is handler.Failure.
type Summary struct {
	Reason              string
	Attempts            int
	Permanent, TimedOut bool
}

// FailureIn returns what the failure handler that was given ctx stands in for.
func FailureIn(ctx context.Context) Summary {
	f := engine.AttemptIn(ctx).StandsFor()
	return Summary{f.Reason, f.Attempts, f.Permanent, f.TimedOut}
}
