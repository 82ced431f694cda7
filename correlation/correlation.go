// Package correlation says which instance of a saga a message is for.
//
// A [Key] is a field of the saga's data that names at most one live instance. A [Rule] finds that
// key's value in a message. The compiler checks that the two have the same type.
//
//	orderID := correlation.NewKey("order-id", func(o *Order) *string { return &o.ID })
//	rule := correlation.By(orderID, func(m PaymentTaken) string { return m.OrderID })
//
// A key may be a string, an integer, a type with MarshalText such as a UUID, a type defined from
// one of those, or a struct of them. Values match exactly. The zero value, 0 included, and blank
// text mean "not set": an instance is not found by such a key, and a message that has only such a
// key becomes a dead letter. A struct is set once all its parts are, but for integers and bools.
package correlation

import (
	"fmt"
	"reflect"

	"github.com/sagabus/sagabus/internal/wiring"
)

// MaxKeySize is the longest value of a key, in bytes of text.
const MaxKeySize = 1 << 10

// A Key is a field of type K in saga data of type D. An instance is indexed under whatever the field
// holds after each message, so a handler may set it late, or change it.
type Key[D any, K comparable] struct {
	name  string
	field func(*D) *K
	err   error
}

// NewKey declares a key. The name is what the store knows it by, so keep it when the field is renamed.
func NewKey[D any, K comparable](name string, field func(data *D) *K) *Key[D, K] {
	k := &Key[D, K]{name: name, field: field, err: wiring.CheckName("the key name", name)}
	if field == nil {
		k.err = fmt.Errorf("key %s has a nil function", name)
	} else if err := checkType(reflect.TypeFor[K](), false); err != nil {
		k.err = fmt.Errorf("key %s: %w", name, err)
	}
	return k
}

// An Index is a [Key] of any type, as package saga uses it.
type Index[D any] interface {
	// Name is the key's name in the store.
	Name() string
	// Of returns the key's value in data.
	Of(data *D) Value[D]
	// Err returns the mistake in the key's declaration, if any.
	Err() error
}

// Name implements [Index].
func (k *Key[D, K]) Name() string { return k.name }

// Err implements [Index].
func (k *Key[D, K]) Err() error { return k.err }

// Of implements [Index].
func (k *Key[D, K]) Of(data *D) Value[D] {
	if field := k.field(data); field != nil {
		return k.Is(*field)
	}
	return Value[D]{Key: k.name}
}

// Is returns one value of the key, by which to look an instance up.
func (k *Key[D, K]) Is(value K) Value[D] {
	v := Value[D]{Key: k.name, Set: func(data *D) { *k.field(data) = value }}
	if v.Err = k.err; v.Err == nil {
		if v.Text, v.Err = format(value); v.Err != nil {
			v.Err = fmt.Errorf("key %s %w", k.name, v.Err)
		}
	}
	return v
}

// A Value is one value of a key, as the store has it.
type Value[D any] struct {
	// Key is the key's name, and empty if Text is an instance's id.
	Key string
	// Text is empty if the value is not set. That of a struct is a JSON list of its parts' texts.
	Text string
	// Err says why the value cannot be a key.
	Err error
	// Set writes the value to the key's field.
	Set func(*D)
}

// A Rule leads from a message of type M to an instance with data of type D.
type Rule[D, M any] struct {
	index  Index[D]
	source string
	value  func(message M, headers map[string]string) Value[D]
	err    error
}

// By finds the key's value in the message. M may be an interface that several messages share.
func By[D any, K comparable, M any](key *Key[D, K], value func(message M) K) Rule[D, M] {
	if key == nil || value == nil {
		return Rule[D, M]{}
	}
	return Rule[D, M]{index: key, source: "key " + key.name, err: key.err,
		value: func(message M, _ map[string]string) Value[D] { return key.Is(value(message)) }}
}

// ByHeader finds the key's value in a header. Name the message type: ByHeader[OrderPlaced](key, "order-id").
func ByHeader[M, D any, K comparable](key *Key[D, K], header string) Rule[D, M] {
	if key == nil {
		return Rule[D, M]{}
	}
	rule := Rule[D, M]{index: key, source: fmt.Sprintf("key %s (header %s)", key.name, header), err: key.err}
	if isComposite(reflect.TypeFor[K]()) {
		rule.err = fmt.Errorf("key %s is a struct, which a header cannot hold; give it MarshalText and UnmarshalText", key.name)
	}
	rule.value = func(_ M, headers map[string]string) Value[D] {
		value, err := parse[K](headers[header])
		if err != nil {
			return Value[D]{Key: key.name, Err: fmt.Errorf("header %s does not hold a %T, as key %s needs", header, value, key.name)}
		}
		return key.Is(value)
	}
	return rule
}

// ByInstance finds in the message the id of an instance, which its handlers know as ID(). Such a
// message cannot start one. Name the data type: ByInstance[Order](func(m Cancel) string { ... }).
func ByInstance[D, M any](id func(message M) string) Rule[D, M] {
	if id == nil {
		return Rule[D, M]{}
	}
	return Rule[D, M]{source: "instance id", value: func(message M, _ map[string]string) Value[D] { return Value[D]{Text: id(message)} }}
}

// As makes a rule for an interface serve a handler of one type that implements it: As[OrderPlaced](rule).
func As[M, D, Shared any](rule Rule[D, Shared]) Rule[D, M] {
	narrowed := Rule[D, M]{index: rule.index, source: rule.source, err: rule.Err()}
	if m, shared := reflect.TypeFor[M](), reflect.TypeFor[Shared](); !m.AssignableTo(shared) {
		narrowed.err = fmt.Errorf("correlation.As: %s does not implement %s", m, shared)
	}
	narrowed.value = func(message M, headers map[string]string) Value[D] { return rule.value(any(message).(Shared), headers) }
	return narrowed
}

// Within makes a rule serve data of type Outer that wraps a D, as a workflow's does its state.
func Within[Outer any, P wrapper[Outer, D], D, M any](rule Rule[D, M]) Rule[Outer, M] {
	outer := Rule[Outer, M]{source: rule.source, err: rule.Err()}
	if rule.index != nil {
		outer.index = wrappedIndex[Outer, P, D]{rule.index}
	}
	outer.value = func(message M, headers map[string]string) Value[Outer] {
		return wrappedValue[Outer, P](rule.value(message, headers))
	}
	return outer
}

type wrapper[Outer, D any] interface {
	*Outer
	Wrapped() *D
}

// A wrappedIndex equals another of the same key, so that several rules can share it.
type wrappedIndex[Outer any, P wrapper[Outer, D], D any] struct{ Index[D] }

func (w wrappedIndex[Outer, P, D]) Of(data *Outer) Value[Outer] {
	return wrappedValue[Outer, P](w.Index.Of(P(data).Wrapped()))
}

func wrappedValue[Outer any, P wrapper[Outer, D], D any](v Value[D]) Value[Outer] {
	return Value[Outer]{v.Key, v.Text, v.Err, func(data *Outer) { v.Set(P(data).Wrapped()) }}
}

// Index returns the key that the rule leads to, or nil if it leads to an instance's id.
func (r Rule[D, M]) Index() Index[D] { return r.index }

// Of applies the rule to a message.
func (r Rule[D, M]) Of(message M, headers map[string]string) Value[D] {
	return r.value(message, headers)
}

// Err returns the mistake in the rule, if any.
func (r Rule[D, M]) Err() error {
	if r.value == nil {
		return fmt.Errorf("the rule for %s is empty; give correlation.By a key and a function", reflect.TypeFor[M]())
	}
	return r.err
}

// String says where the rule looks.
func (r Rule[D, M]) String() string { return r.source }
