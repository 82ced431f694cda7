package durable

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/wiring"
)

// A messageType is one that a workflow takes, and what for. Inside this package a message is always
// held by pointer, however the user's functions take it.
type messageType struct {
	wiring.MessageType
	keyed                          bool // it has a rule, so it can come as an event
	starts, cancels, awaited, late bool
}

func (t *messageType) new() handler.Message { return reflect.New(t.Go).Interface().(handler.Message) }

// messageTypes are a workflow's, by current and former names.
type messageTypes map[string]*messageType

func (types messageTypes) add(described wiring.MessageType) (*messageType, error) {
	switch t := types[described.Name]; {
	case t != nil && t.Go != described.Go:
		return nil, fmt.Errorf("%s and %s are both called %q; give each its own MessageName", t.Go, described.Go, described.Name)
	case t != nil:
		return t, nil
	}
	if err := jsonx.Check(described.Go); err != nil {
		return nil, fmt.Errorf("message %s may have to be kept as JSON: %w", described.Name, err)
	}
	t := &messageType{MessageType: described}
	for _, name := range append([]string{t.Name}, t.Former...) {
		types[name] = t
	}
	return t, nil
}

func (types messageTypes) sorted() (all []*messageType) {
	for _, name := range slices.Sorted(maps.Keys(types)) {
		if t := types[name]; t.Name == name {
			all = append(all, t)
		}
	}
	return all
}

func describe[M handler.Message]() (wiring.MessageType, error) {
	if t := reflect.TypeFor[M](); t.Kind() == reflect.Interface {
		return wiring.MessageType{}, fmt.Errorf("%s is an interface; name each of its message types, with correlation.As for a shared rule", t)
	}
	types, err := wiring.TypesOf[M](wiring.Options{})
	if err != nil {
		return wiring.MessageType{}, err
	}
	return types[0], nil
}

func pointerTo[M handler.Message](message M) handler.Message {
	if pointer, ok := any(&message).(handler.Message); ok {
		return pointer
	}
	return message // a pointer already
}

func valueOf[M handler.Message](pointer handler.Message) M {
	if exact, ok := any(pointer).(*M); ok {
		return *exact
	}
	return pointer.(M)
}
