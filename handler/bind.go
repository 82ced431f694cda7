package handler

import (
	"cmp"
	"slices"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

// A binding is one message on its way to a plan.
type binding struct {
	*routedType
	body *wiring.Body
	plan *engine.Plan
}

// bind gives the plan a target for each plain handler, and for each saga one at most.
func (r *router) bind(m *engine.Message, t *routedType, kind wiring.Kind, plan *engine.Plan) (err error) {
	only := cmp.Or(m.Only, m.Headers[wiring.HeaderSaga])
	applies := func(route namedRoute) bool { return route.Kind == kind && (only == "" || route.Saga == only) }
	if !slices.ContainsFunc(t.routes, applies) {
		if only != "" {
			only = ", for saga " + store.Clean(only, transport.MaxNameSize)
		}
		return engine.Unsupportedf("no handler takes %s in the way that it came%s", t.name, only)
	}
	b := binding{t, &wiring.Body{Message: m}, plan}
	b.body.Decode = func() (wiring.Message, error) { return decode(r.sender.codecFor(t.name), m.Message, t.goType) }
	if b.body.Value, err = b.body.Decode(); err != nil {
		return err
	}
	for i := range t.routes {
		if route := &t.routes[i]; applies(*route) {
			b.add(route, nil)
		}
	}
	b.standIn(m.Failures)
	if m.Headers[transport.HeaderContentEncoding] != "" {
		b.body.Value = nil // it waits for its turn packed, and is decoded again then
	}
	switch {
	case len(plan.Targets) == 0 && len(m.Failures) == 0:
		return engine.Permanentf("%s is taken only as a reply, and answers no message of a saga here; send it with Reply, or add a correlation rule", t.name)
	case len(plan.Targets) > 0 && !slices.ContainsFunc(plan.Targets, func(t engine.Target) bool { return t.Err == nil }):
		return plan.Targets[0].Err
	}
	return nil
}

// add binds a route, unless its saga has a target already. A saga in which the message has no usable
// key gets a target that says so, until another of its routes finds one.
func (b binding) add(route *namedRoute, failure *engine.Failure) {
	targets := &b.plan.Targets
	at := slices.IndexFunc(*targets, func(t engine.Target) bool { return t.Saga != "" && t.Saga == route.Saga })
	if at >= 0 && (*targets)[at].Err == nil {
		return
	}
	target := engine.Target{Name: route.target, Saga: route.Saga, Retry: *route.Retry, Deadline: route.Deadline, StandsFor: failure}
	target.HasStandIn = failure == nil && slices.ContainsFunc(b.routes, func(r namedRoute) bool { return r.standsFor(route.Saga) })
	var bound bool
	bound, target.Err = route.Bind(wiring.Payload{Body: b.body, ByValue: route.ByValue}, &target)
	switch {
	case bound && at >= 0:
		(*targets)[at] = target
	case bound, at < 0 && target.Err != nil && failure == nil:
		*targets = append(*targets, target)
	}
	b.plan.Alone = b.plan.Alone || bound && route.Alone
}

// standsFor reports whether the route can take the place of a saga's handler, or of a plain one.
func (r namedRoute) standsFor(saga string) bool {
	return r.Kind == wiring.Failure && (r.Saga == "" || r.BySender && saga == "" || !r.BySender && r.Saga == saga)
}

// standIn replaces each target that has failed for good with its failure handlers.
func (b binding) standIn(failures []engine.Failure) {
	for i := range failures {
		failure, saga := &failures[i], ""
		b.plan.Targets = slices.DeleteFunc(b.plan.Targets, func(t engine.Target) bool {
			failed := t.StandsFor == nil && t.Name == failure.Target
			if failed {
				saga = t.Saga
			}
			return failed
		})
		// A saga's own failure handler is the only one for it.
		hasOwn := saga != "" && slices.ContainsFunc(b.routes, func(r namedRoute) bool { return r.Saga == saga && r.standsFor(saga) })
		for n := range b.routes {
			if route := &b.routes[n]; route.standsFor(saga) && (route.Saga != "" || !hasOwn) {
				b.add(route, failure)
			}
		}
	}
}
