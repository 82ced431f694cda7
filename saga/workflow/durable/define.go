package durable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/workflow"
)

// A Definition is a workflow whose instances have state of type S. Give it to [handler.NewBus], which
// reports any mistake in it. Do not change it after that; several buses may then share it.
type Definition[S any] struct {
	saga        *saga.Definition[data[S]]
	parts       []saga.Part[data[S]]
	versions    map[int]*version[S]
	newest      int
	types       messageTypes
	restartable bool
	mistakes    []error
}

type version[S any] struct {
	recipe *workflow.Definition[S]
	uses   map[string]*use // by message name
}

// data is what the saga stores.
type data[S any] struct {
	workflow.Instance[S]
	flowshape.Record
}

// Wrapped is for correlation.Within.
func (d *data[S]) Wrapped() *S { return &d.State }

// A Part is one piece of a definition.
type Part[S any] func(*Definition[S])

// Define makes a workflow. The name is what the store knows its instances by, so keep it for good.
func Define[S any](name string, parts ...Part[S]) *Definition[S] {
	d := &Definition[S]{versions: map[int]*version[S]{}, types: messageTypes{}}
	for _, part := range parts {
		part(d)
	}
	var description flowshape.Description
	for _, number := range slices.Sorted(maps.Keys(d.versions)) {
		v := d.versions[number]
		var err error
		if v.uses, err = survey(v.recipe.Outline(), d.types); err != nil {
			d.note(fmt.Errorf("version %d: %w", number, err))
		}
		description.Versions = append(description.Versions, flowshape.Version{Number: number, Steps: v.recipe.Outline()})
	}
	d.check()
	detail, err := json.Marshal(description)
	d.note(err)
	d.saga = saga.Define(name, append(d.parts, d.ownParts()...)...).Describe(detail)
	return d
}

func (d *Definition[S]) note(mistake error) {
	if mistake != nil {
		d.mistakes = append(d.mistakes, mistake)
	}
}

func (d *Definition[S]) check() {
	sound := len(d.mistakes) == 0 // or else it may only seem that a message has no step
	if d.note(jsonx.Check(reflect.TypeFor[S]())); d.newest == 0 {
		d.note(errors.New("it has no steps; add durable.Version"))
	}
	started := false
	for _, t := range d.types.sorted() {
		switch started = started || t.starts; {
		case t.cancels && (t.awaited || t.starts):
			d.note(fmt.Errorf("%s cancels it, so it cannot also start it or answer a wait", t.Name))
		case !sound || t.awaited || t.starts || t.cancels:
		case !t.keyed:
			d.note(fmt.Errorf("%s has a late handler, but no step waits for it; add durable.Receives", t.Name))
		case !t.late:
			d.note(fmt.Errorf("it receives %s, but no step waits for that; add durable.Await", t.Name))
		}
	}
	if !started {
		d.note(errors.New("no message starts it; add durable.StartedBy"))
	}
}

// Name returns the name that the workflow was defined with.
func (d *Definition[S]) Name() string { return d.saga.Name() }

// Register is for [handler.NewBus] to call.
func (d *Definition[S]) Register(r *wiring.Registry[handler.Scope]) {
	if err := errors.Join(d.mistakes...); err != nil {
		r.Errorf("workflow %s: %w", d.Name(), err)
		return
	}
	d.saga.Register(r)
}

// Restartable lets a starting message begin a new instance once the one with its key has ended. By
// default an instance closes its keys for good, however it ends, and such a message is late.
func (d *Definition[S]) Restartable() *Definition[S] {
	d.restartable = true
	return d
}

// HoldFor is [saga.Definition.HoldFor]: how long an event waits for its instance to be started.
func (d *Definition[S]) HoldFor(hold time.Duration) *Definition[S] {
	d.saga.HoldFor(hold)
	return d
}

// KeepHistory is [saga.Definition.KeepHistory].
func (d *Definition[S]) KeepHistory(retention time.Duration) *Definition[S] {
	d.saga.KeepHistory(retention)
	return d
}

// Mermaid returns the newest version as a Mermaid flowchart, or "" if that has a mistake.
func (d *Definition[S]) Mermaid() string {
	if v := d.versions[d.newest]; v != nil {
		return v.recipe.Mermaid()
	}
	return ""
}

// Version gives the workflow's steps. New instances take the highest number, and keep to it, so list an
// old version for as long as it has instances. Adding a step needs no new version.
func Version[S any](number int, steps ...workflow.Step[S]) Part[S] {
	return func(d *Definition[S]) {
		recipe, err := workflow.Define(steps...)
		switch d.newest = max(d.newest, number); {
		case number < 1 || d.versions[number] != nil:
			d.note(fmt.Errorf("version %d needs a number of its own, from 1 up", number))
		case err != nil:
			d.note(fmt.Errorf("version %d: %w", number, err))
		default:
			d.versions[number] = &version[S]{recipe: recipe.PausingIf(shouldPause)}
		}
	}
}

// StartedBy names a message that starts an instance, unless one has its key. The new state has only that
// key, and begin fills in the rest. If begin is nil, the message is kept for a wait to take, as when any
// of several events may be the first.
func StartedBy[S any, M handler.Message](rule correlation.Rule[S, M], begin func(state *S, message M)) Part[S] {
	return func(d *Definition[S]) {
		t := typeIn[M](d)
		t.keyed, t.starts = true, true
		d.parts = append(d.parts, saga.InitiatedBy(correlation.Within[data[S]](rule), func(ctx context.Context, s *saga.Instance[data[S]], message M) error {
			if !s.IsNew() {
				return d.receive(ctx, s, pointerTo(message))
			}
			return d.start(ctx, s, pointerTo(message), begin != nil, func() { begin(&s.Data.State, message) })
		}))
	}
}

// Receives says how an event finds its instance, and subscribes the queue to it. A reply needs no rule.
func Receives[S any, M handler.Message](rule correlation.Rule[S, M]) Part[S] {
	return func(d *Definition[S]) {
		typeIn[M](d).keyed = true
		d.parts = append(d.parts, saga.HandledBy(correlation.Within[data[S]](rule), func(ctx context.Context, s *saga.Instance[data[S]], message M) error {
			return d.receive(ctx, s, pointerTo(message))
		}))
	}
}

// CancelledBy names a message that cancels an instance: its finished steps are undone. Past the point of
// no return, or once undoing has begun, the message is late.
func CancelledBy[S any, M handler.Message](rule correlation.Rule[S, M]) Part[S] {
	return func(d *Definition[S]) {
		typeIn[M](d).cancels = true
		d.parts = append(d.parts, saga.HandledBy(correlation.Within[data[S]](rule), func(ctx context.Context, s *saga.Instance[data[S]], message M) error {
			return d.cancel(ctx, s, message, "cancelled by "+message.MessageName())
		}))
	}
}

// OnLate handles a message that no wait will take, such as a payment that came after its timeout and
// needs a refund. Without it such a message is logged, and kept for the retention period.
//
// If the instance has ended and M has a rule, ended.Status is "completed", "failed", "cancelled" or, by an
// operator, "deleted"; otherwise it is empty. An instance that has ended no longer knows a repeat from a
// second answer, so look at the status, and make what you send safe to repeat.
func OnLate[S any, M handler.Message](handle func(ctx context.Context, s *handler.Scope, message M, ended saga.Ending[S]) error) Part[S] {
	return func(d *Definition[S]) {
		if typeIn[M](d).late = true; handle == nil {
			d.note(fmt.Errorf("the late handler of %s is nil", reflect.TypeFor[M]()))
		}
		d.parts = append(d.parts, saga.OnLate(func(ctx context.Context, s *handler.Scope, message M, ended saga.Ending[data[S]]) error {
			ended.Status, _, _ = strings.Cut(ended.Status, " ") // without where and why
			return handle(ctx, s, message, saga.Ending[S](ended))
		}))
	}
}

func typeIn[M handler.Message, S any](d *Definition[S]) *messageType {
	described, err := describe[M]()
	if err == nil {
		var t *messageType
		if t, err = d.types.add(described); err == nil {
			return t
		}
	}
	d.note(err)
	return &messageType{}
}
