package saga

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/wiring"
)

// A Definition is a saga whose instances have data of type D. Give it to [handler.NewBus], which
// reports any mistake in it. Do not change it after that; several buses may then share it.
type Definition[D any] struct {
	name     string
	keys     []correlation.Index[D]
	handlers []*typedHandler[D]
	late     []lateHandler
	hold     time.Duration
	history  time.Duration
	upgrades []UpgradeStep
	detail   json.RawMessage
	mistakes []error
}

// A Part is one piece of a definition.
type Part[D any] func(*Definition[D])

// Define makes a saga. The name is what the store knows its instances by, so keep it for good.
//
// A message type may be in several parts, as when either of two keys may be all that it carries.
// The first part that finds a value takes the message: OnReply, then those for the very type, then
// those for an interface.
func Define[D any](name string, parts ...Part[D]) *Definition[D] {
	d := &Definition[D]{name: name, hold: time.Hour}
	for _, part := range parts {
		part(d)
	}
	return d
}

// Name returns the name that the saga was defined with.
func (d *Definition[D]) Name() string { return d.name }

// HoldFor sets how long a message waits for an instance to take its key, before it becomes a dead
// letter. The default is 1 hour.
func (d *Definition[D]) HoldFor(hold time.Duration) *Definition[D] {
	d.hold = hold
	return d
}

// KeepHistory records each message that an instance handles, what it sent and its data afterwards,
// in the same commit. An entry is kept for the given time, also after its instance has ended.
func (d *Definition[D]) KeepHistory(retention time.Duration) *Definition[D] {
	d.history = retention
	return d
}

// Describe stores JSON with the saga's description, for operators' tools. Workflows put their steps there.
func (d *Definition[D]) Describe(detail json.RawMessage) *Definition[D] {
	d.detail = detail
	return d
}

// A route is the way by which a message finds its instance. They are in order of precedence.
type route int

const (
	byReply route = iota
	byRule
	bySharedRule // for an interface
	byToken
	byFailure
)

// A typedHandler is a handler with its message type erased.
type typedHandler[D any] struct {
	route   route
	types   []wiring.MessageType
	options wiring.Options
	starts  bool
	key     string                                      // that its rule leads to
	source  string                                      // where its rule looks
	value   func(p wiring.Payload) correlation.Value[D] // applies its rule
	run     func(ctx context.Context, s *Instance[D], p wiring.Payload) error
}

type lateHandler struct {
	message string
	run     func(ctx context.Context, s *handler.Scope, body *wiring.Body, ended EndedError) error
}

func add[D any, M handler.Message](d *Definition[D], by route, handle func(context.Context, *Instance[D], M) error, options []handler.Option) *typedHandler[D] {
	h := &typedHandler[D]{route: by, options: wiring.Apply(options)}
	var err error
	h.types, err = wiring.TypesOf[M](h.options)
	if d.note(err); handle == nil {
		d.note(nilHandler[M]())
	}
	h.run = func(ctx context.Context, s *Instance[D], p wiring.Payload) error {
		message, err := wiring.Take[M](p)
		if err != nil {
			return err
		}
		return handle(ctx, s, message)
	}
	d.handlers = append(d.handlers, h)
	return h
}

func addCorrelated[D any, M handler.Message](d *Definition[D], rule correlation.Rule[D, M], handle func(context.Context, *Instance[D], M) error, options []handler.Option) *typedHandler[D] {
	h := add(d, byRule, handle, options)
	if reflect.TypeFor[M]().Kind() == reflect.Interface {
		h.route = bySharedRule
	}
	h.source = rule.String()
	h.value = func(p wiring.Payload) correlation.Value[D] { return rule.Of(wiring.Peek[M](p), p.Headers) }
	if d.note(rule.Err()); rule.Index() != nil {
		h.key = rule.Index().Name()
		d.addKey(rule.Index())
	}
	return h
}

func nilHandler[M any]() error { return fmt.Errorf("the handler of %s is nil", reflect.TypeFor[M]()) }

func (d *Definition[D]) addKey(key correlation.Index[D]) {
	switch other := d.key(key.Name()); other {
	case nil:
		d.keys = append(d.keys, key)
	case key:
	default:
		d.note(fmt.Errorf("two keys are called %q; call NewKey once for each field, and use the result in every rule", key.Name()))
	}
}

func (d *Definition[D]) key(name string) correlation.Index[D] {
	if at := slices.IndexFunc(d.keys, func(k correlation.Index[D]) bool { return k.Name() == name }); at >= 0 {
		return d.keys[at]
	}
	return nil
}

func (d *Definition[D]) note(mistake error) {
	if mistake != nil {
		d.mistakes = append(d.mistakes, mistake)
	}
}

// check returns every mistake in the definition.
func (d *Definition[D]) check() error {
	mistakes := append(slices.Clone(d.mistakes), wiring.CheckName("the name", d.name), jsonx.Check(reflect.TypeFor[D]()), d.checkUpgrades())
	add := func(format string, args ...any) { mistakes = append(mistakes, fmt.Errorf(format, args...)) }
	if d.hold < 0 || d.history < 0 {
		add("HoldFor and KeepHistory cannot be negative")
	}
	if d.detail != nil && !json.Valid(d.detail) {
		add("Describe needs valid JSON")
	}
	if !slices.ContainsFunc(d.handlers, func(h *typedHandler[D]) bool { return h.starts }) {
		add("no message starts it; add saga.InitiatedBy")
	}
	type use struct {
		message, source string
		route           route
	}
	used := map[use]bool{}
	for _, h := range d.handlers {
		for _, t := range h.types {
			if used[use{t.Name, h.source, h.route}] {
				add("%s has two handlers that it reaches in the same way; keep one", t.Name)
			}
			used[use{t.Name, h.source, h.route}] = true
		}
	}
	for i, late := range d.late {
		if len(d.handlersOf(late.message, byReply, byRule, bySharedRule)) == 0 {
			add("%s has a late handler, but no other; add saga.HandledBy or saga.OnReply", late.message)
		}
		if slices.ContainsFunc(d.late[:i], func(other lateHandler) bool { return other.message == late.message }) {
			add("%s has two late handlers; keep one", late.message)
		}
	}
	if err := errors.Join(mistakes...); err != nil {
		return fmt.Errorf("saga %s: %w", d.name, err)
	}
	return nil
}

// handlersOf returns the handlers that a message type reaches by these routes, in that order.
func (d *Definition[D]) handlersOf(message string, routes ...route) (found []*typedHandler[D]) {
	for _, by := range routes {
		for _, h := range d.handlers {
			if h.route == by && slices.ContainsFunc(h.types, func(t wiring.MessageType) bool { return t.Name == message }) {
				found = append(found, h)
			}
		}
	}
	return found
}
