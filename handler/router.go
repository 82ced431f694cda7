package handler

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

// maxIncomingID is more than we send, as an id from elsewhere need not fit an AMQP property.
const maxIncomingID = 1 << 10

// With these headers, Rebus asks the receiver to keep a message until later.
const (
	headerDeferredUntil  = "rbs2-deferred-until"
	headerDeferRecipient = "rbs2-defer-recipient"
)

// A router makes the engine's plan for each message.
type router struct {
	sender      *Sender
	retry       engine.Retry
	deadline    time.Duration
	types       map[string]*routedType // by every name
	limits      map[string]int         // by current name
	topics      []string
	description store.Description
}

type routedType struct {
	name   string
	names  []store.Name // that and the former ones
	goType reflect.Type
	routes []namedRoute // with Retry and Deadline filled in
}

// newRouter adds the mistakes that it finds to the registry's.
func newRouter(c Config, sender *Sender, registry *wiring.Registry[Scope]) *router {
	r := &router{
		sender: sender, retry: engine.Retry(c.Retry), deadline: c.Deadline, types: map[string]*routedType{}, limits: map[string]int{},
		topics: slices.Clone(c.Topics), description: store.Description{Sagas: registry.Sagas, Retention: c.Retention},
	}
	for _, route := range registry.Routes {
		if err := r.add(route); err != nil {
			registry.Errors = append(registry.Errors, err)
		}
	}
	for _, route := range registry.Routes {
		t := r.types[route.Name]
		if route.Kind == wiring.Failure && t != nil && !t.has(wiring.Ordinary) && !t.has(wiring.Timeout) {
			registry.Errorf("%s has a failure handler, but no handler that could fail", route.Name)
		}
	}
	for name, t := range r.types {
		if name != t.name {
			continue
		}
		if err := t.nameTargets(); err != nil {
			registry.Errors = append(registry.Errors, err)
		}
	}
	r.topics = slices.Compact(slices.Sorted(slices.Values(r.topics)))
	r.description.Messages = slices.Compact(slices.Sorted(slices.Values(r.description.Messages)))
	return r
}

func (r *router) add(route wiring.Route) error {
	t := r.types[route.Name]
	if t == nil {
		t = &routedType{name: route.Name, goType: route.Go}
		if codec, ok := r.sender.codec.(*JSON); ok {
			if err := codec.check(route.Go); err != nil {
				return fmt.Errorf("message %s: %w", route.Name, err)
			}
		}
	}
	names := append([]string{route.Name}, route.Former...)
	for _, name := range names {
		if other := r.types[name]; other != nil && other.goType != route.Go {
			return fmt.Errorf("%s and %s are both called %q; give each its own MessageName", other.goType, route.Go, name)
		}
		if r.types[name] == nil {
			r.types[name], t.names = t, append(t.names, store.NameOf(name))
		}
	}
	retry, err := Retry(*cmp.Or(route.Retry, &engine.Retry{})).or(Retry(r.retry))
	if err != nil {
		return fmt.Errorf("the handler of %s: %w", route.Name, err)
	}
	route.Retry, route.Deadline = (*engine.Retry)(&retry), cmp.Or(route.Deadline, r.deadline)
	t.routes = append(t.routes, namedRoute{Route: route})
	if route.Limit > 0 {
		r.limits[t.name] = min(route.Limit, cmp.Or(r.limits[t.name], route.Limit))
	}
	if route.Subscribe {
		r.topics = append(r.topics, names...)
	}
	if route.Saga == "" {
		r.description.Messages = append(r.description.Messages, route.Name)
	}
	return nil
}

func (t *routedType) has(kind wiring.Kind) bool {
	return slices.ContainsFunc(t.routes, func(r namedRoute) bool { return r.Kind == kind })
}

func (r *router) route(m *engine.Message, plan *engine.Plan) error {
	plan.Retry = r.retry
	for _, name := range [...]string{wiring.HeaderUnwantedBy, wiring.HeaderRepeat} {
		if !m.Admitted && m.Headers[name] != "" {
			plan.Unadmitted = true
			return engine.Permanentf("not admitted: only the endpoint itself may set the header %s; have the sender leave it out", name)
		}
	}
	kind := wiring.Ordinary
	if m.Headers[wiring.HeaderTimeoutOf] != "" {
		// Not admitted like others, so it must not be able to use up their ids.
		kind, plan.Identity = wiring.Timeout, "timeout\x00"+m.ID()
		plan.Timeout.Instance, _ = sqldb.ParseID(m.Headers[wiring.HeaderTimeoutOf])
		plan.Timeout.Token, _ = sqldb.ParseID(m.ID())
	} else if !m.Admitted {
		if err := admit(r.sender.middleware, m); err != nil {
			plan.Unadmitted = true
			return err
		}
	}
	if len(m.ID()) > maxIncomingID {
		return engine.Permanentf("the message id has %d bytes, over the limit of %d", len(m.ID()), maxIncomingID)
	}
	if err := checkSize(m.Message); err != nil {
		return engine.Permanentf("the message is too large: %w", err)
	}
	if until, ok := m.Headers[headerDeferredUntil]; ok && kind == wiring.Ordinary {
		return r.keepUntil(m, until, plan)
	}
	t := r.types[m.Type()]
	switch {
	case m.Type() == "":
		return engine.Permanentf("the message has no type; its sender must set the header %s", transport.HeaderType)
	case t == nil:
		return engine.Unsupportedf("no handler takes messages of type %s", store.Clean(m.Type(), transport.MaxNameSize))
	}
	plan.Name, plan.Names = t.name, t.names
	if r.limits[t.name] > 0 {
		plan.Gate = t.name
	}
	m.Failures = slices.DeleteFunc(m.Failures, t.cannotPlace)
	return r.bind(m, t, kind, plan)
}

// keepUntil plans to keep a message that Rebus has deferred in the store. It comes back under its id.
func (r *router) keepUntil(m *engine.Message, until string, plan *engine.Plan) error {
	due, err := time.Parse(time.RFC3339Nano, until)
	if err != nil {
		return engine.Permanentf("the header %s is not a time such as 2030-01-31T12:00:00.0000000+00:00", headerDeferredUntil)
	}
	later := transport.Outgoing{Message: transport.Message{Headers: maps.Clone(m.Headers), Body: m.Body}}
	later.Queue = r.sender.queue
	if recipient, _, _ := strings.Cut(m.Headers[headerDeferRecipient], "@"); recipient != "" && recipient != later.Queue {
		// It would arrive under our broker account, whoever had sent it.
		return engine.Permanentf("the deferred message is for another queue, and this endpoint is no timeout manager; give its sender a timeout store")
	}
	delete(later.Headers, headerDeferredUntil)
	if err := r.sender.check(later); err != nil {
		return engine.Permanentf("the deferred message cannot be kept: %w", err)
	}
	plan.Identity = "deferred\x00" + until + "\x00" + m.ID()
	plan.Targets = []engine.Target{{Retry: r.retry, Deadline: r.deadline, Run: func(_ context.Context, a *engine.Attempt, _ *store.Draft) error {
		return a.Send(&store.Outgoing{Outgoing: later, ID: sqldb.NewID(), Due: max(store.At(due)+1, store.Immediately)})
	}}}
	return nil
}
