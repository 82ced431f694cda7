package saga

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

// Register is for [handler.NewBus] to call.
func (d *Definition[D]) Register(r *wiring.Registry[handler.Scope]) {
	if err := d.check(); err != nil {
		r.Errors = append(r.Errors, err)
		return
	}
	if slices.ContainsFunc(r.Sagas, func(other store.SagaDescription) bool { return other.Name == d.name }) {
		r.Errorf("two sagas are called %q; give each its own name", d.name)
		return
	}
	description := store.SagaDescription{Name: d.name, Version: d.version(), History: d.history > 0, Detail: d.detail}
	for _, key := range d.keys {
		description.Keys = append(description.Keys, key.Name())
	}
	p := &dispatcher[D]{d, r}
	byPrecedence := func(a, b *typedHandler[D]) int { return int(a.route - b.route) }
	for _, h := range slices.SortedStableFunc(slices.Values(d.handlers), byPrecedence) {
		for _, t := range h.types {
			description.Messages = append(description.Messages, t.Name)
			p.addRoutes(h, t)
		}
	}
	description.Messages = slices.Compact(slices.Sorted(slices.Values(description.Messages)))
	r.Sagas = append(r.Sagas, description)
}

func (p *dispatcher[D]) addRoutes(h *typedHandler[D], t wiring.MessageType) {
	route := wiring.Route{Saga: p.name, MessageType: t, Options: h.options, Subscribe: h.value != nil}
	finders := []*typedHandler[D]{h}
	switch h.route {
	case byToken:
		route.Kind = wiring.Timeout
	case byFailure:
		// A failed message finds the instance as it did before it failed, or else by who sent it.
		route.Kind, finders = wiring.Failure, append(p.handlersOf(t.Name, byToken, byReply, byRule, bySharedRule), h)
	default:
	}
	var late *lateHandler
	if at := slices.IndexFunc(p.late, func(l lateHandler) bool { return l.message == t.Name }); at >= 0 {
		late = &p.late[at]
	}
	for _, finder := range finders {
		route.BySender = finder.route == byFailure
		route.Bind = func(payload wiring.Payload, target *engine.Target) (bool, error) {
			setKey, found, err := p.find(finder, payload, target)
			if !found {
				return false, err
			}
			target.Starts, target.Hold, target.History = finder.starts && !target.Unwanted, p.hold, p.history
			target.Run = func(ctx context.Context, a *engine.Attempt, draft *store.Draft) error {
				return p.dispatch(ctx, a, h, payload, draft, setKey)
			}
			if late != nil && payload.Headers[wiring.HeaderRepeat] == "" {
				if target.Key.Name == "" {
					target.Mark = p.keyIn(t.Name, payload)
				}
				target.Late = func(ctx context.Context, a *engine.Attempt, mark store.Key) error {
					ended := endingOf(mark.Instance, mark.Ended, mark.Outcome, mark.State)
					return late.run(ctx, p.bus.NewScope(ctx, a, p.name, store.ID{}), payload.Body, ended)
				}
			}
			return true, nil
		}
		p.bus.Routes = append(p.bus.Routes, route)
	}
}

// keyIn returns the first key that a rule finds in the message, if any does.
func (p *dispatcher[D]) keyIn(message string, payload wiring.Payload) store.KeyName {
	for _, h := range p.handlersOf(message, byRule, bySharedRule) {
		if value := h.value(payload); value.Key != "" && value.Text != "" && value.Err == nil {
			return store.KeyName{Name: value.Key, Value: value.Text}
		}
	}
	return store.KeyName{}
}

// find points the target at the message's key or instance, if the handler's route leads to one.
func (p *dispatcher[D]) find(h *typedHandler[D], payload wiring.Payload, target *engine.Target) (setKey func(*D), found bool, err error) {
	if by := payload.Headers[wiring.HeaderUnwantedBy]; by != "" {
		target.Instance, _ = sqldb.ParseID(by)
		target.Unwanted = true
		return nil, true, nil
	}
	switch h.route {
	case byReply:
		target.Instance, found = wiring.Requester(p.bus.Endpoint, p.name, payload.Headers[transport.HeaderInReplyTo])
		return nil, found, nil
	case byFailure:
		target.Instance, found = wiring.Requester(p.bus.Endpoint, p.name, payload.ID())
		return nil, found, nil
	case byToken:
		if payload.Headers[wiring.HeaderTimeoutOf] == "" {
			return nil, false, nil
		}
		target.Instance, _ = sqldb.ParseID(payload.Headers[wiring.HeaderTimeoutOf])
		if token, _ := sqldb.ParseID(payload.ID()); token.IsZero() || target.Instance.IsZero() {
			return nil, false, engine.Permanentf("saga %s: the timeout's id or its header %s is not one of ours", p.name, wiring.HeaderTimeoutOf)
		}
		return nil, true, nil
	default:
	}
	switch value := h.value(payload); {
	case value.Err != nil:
		return nil, false, engine.Permanentf("saga %s: in %s, %w", p.name, payload.Type(), value.Err)
	case value.Text == "":
		return nil, false, engine.Permanentf("saga %s: %s has no value for %s, so it can reach no instance", p.name, payload.Type(), h.source)
	case value.Key != "":
		target.Key = store.KeyName{Name: value.Key, Value: value.Text}
		return value.Set, true, nil
	default:
		if target.Instance, _ = sqldb.ParseID(value.Text); target.Instance.IsZero() {
			return nil, false, engine.Permanentf("saga %s: the instance id in %s is not a UUID", p.name, payload.Type())
		}
		return nil, true, nil
	}
}
