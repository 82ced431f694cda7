package saga

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/wiring"
)

// InitiatedBy handles a message that starts an instance, unless one has its key already. A new
// instance has zero data but for that key.
func InitiatedBy[D any, M handler.Message](rule correlation.Rule[D, M], handle func(ctx context.Context, s *Instance[D], message M) error, options ...handler.Option) Part[D] {
	return func(d *Definition[D]) {
		if rule.Err() == nil && rule.Index() == nil {
			d.note(fmt.Errorf("%s starts it, so its rule needs a key, not an instance id", reflect.TypeFor[M]()))
		}
		addCorrelated(d, rule, handle, options).starts = true
	}
}

// HandledBy handles a message that needs an instance to exist. One that comes early is held for it.
func HandledBy[D any, M handler.Message](rule correlation.Rule[D, M], handle func(ctx context.Context, s *Instance[D], message M) error, options ...handler.Option) Part[D] {
	return func(d *Definition[D]) { addCorrelated(d, rule, handle, options) }
}

// OnReply handles the answer to a message that an instance sent. It needs no rule, only a responder
// that uses Reply, in sagabus or in Rebus.
func OnReply[D any, M handler.Message](handle func(ctx context.Context, s *Instance[D], message M) error, options ...handler.Option) Part[D] {
	return func(d *Definition[D]) { add(d, byReply, handle, options) }
}

// OnTimeout handles a timeout that an instance set.
func OnTimeout[D any, M handler.Message](handle func(ctx context.Context, s *Instance[D], message M) error, options ...handler.Option) Part[D] {
	return func(d *Definition[D]) { add(d, byToken, handle, options) }
}

// OnFailure stands in for a handler that has spent its attempts or failed permanently: this saga's own
// handler of M, or a plain one on the same bus to which an instance sent the message. Nothing that the
// failed attempts did has any effect. It commits together with the message's other handlers; if it too
// fails for good, or the instance has ended, the message becomes a dead letter.
func OnFailure[D any, M handler.Message](handle func(ctx context.Context, s *Instance[D], message M, failure handler.Failure) error, options ...handler.Option) Part[D] {
	return func(d *Definition[D]) {
		if handle == nil {
			d.note(nilHandler[M]())
		}
		add(d, byFailure, func(ctx context.Context, s *Instance[D], message M) error {
			return handle(ctx, s, message, handler.Failure(wiring.FailureIn(ctx)))
		}, options)
	}
}

// An Ending is what is known of an instance with data D that has ended. Of one that a message names
// by id, as a reply does, only the id is, unless a rule finds the instance's key in the message too.
type Ending[D any] struct {
	InstanceID string
	At         time.Time
	Status     string // as it was last set
	Closed     bool
}

// OnLate handles a message whose instance has ended, such as a payment that came after the deadline
// and needs a refund. The saga must take M in some other part too.
func OnLate[D any, M handler.Message](handle func(ctx context.Context, s *handler.Scope, message M, ended Ending[D]) error, options ...handler.Option) Part[D] {
	return func(d *Definition[D]) {
		settings := wiring.Apply(options)
		types, err := wiring.TypesOf[M](settings)
		if d.note(err); handle == nil {
			d.note(nilHandler[M]())
		}
		if settings.Retry != nil || settings.Deadline != 0 || settings.Limit != 0 || settings.Handler != "" || settings.Alone {
			d.note(fmt.Errorf("the late handler of %s has the settings of the ordinary one; give it no option but handler.For", reflect.TypeFor[M]()))
		}
		for _, t := range types {
			d.late = append(d.late, lateHandler{t.Name, func(ctx context.Context, s *handler.Scope, body *wiring.Body, ended EndedError) error {
				message, err := wiring.Take[M](wiring.Payload{Body: body, ByValue: t.ByValue})
				if err != nil {
					return err
				}
				return handle(ctx, s, message, Ending[D](ended))
			}})
		}
	}
}

// IndexedBy adds a key that no rule uses, so that [Instances.Find] can use it and no two live
// instances can share it.
func IndexedBy[D any, K comparable](key *correlation.Key[D, K]) Part[D] {
	return func(d *Definition[D]) {
		if key == nil {
			d.note(errors.New("IndexedBy has a nil key"))
		} else {
			d.note(key.Err())
			d.addKey(key)
		}
	}
}
