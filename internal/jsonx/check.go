// Package jsonx is encoding/json without its silent losses: it refuses types that would be cut
// short, keeps members that a type does not know, and words errors without quoting values.
package jsonx

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

const omit = "or tag it `json:\"-\"` if it need not be kept"

// Check returns an error that names the first field of t that would not survive encoding and decoding.
func Check(t reflect.Type) error { return check(t, t.String(), map[reflect.Type]bool{}) }

func check(t reflect.Type, path string, visited map[reflect.Type]bool) error {
	if visited[t] {
		return nil
	}
	visited[t] = true
	if encodesItself(t) {
		return checkPromotion(t, path)
	}
	switch t.Kind() {
	case reflect.Interface:
		return fmt.Errorf("%s is an interface, whose type JSON forgets; give it a concrete type or json.RawMessage, %s", path, omit)
	case reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("%s is a %s, which JSON cannot hold; remove it, %s", path, t.Kind(), omit)
	case reflect.Map:
		if key := t.Key(); !encodesItself(key) && key.Kind() != reflect.String && !reflect.Zero(key).CanInt() && !reflect.Zero(key).CanUint() {
			return fmt.Errorf("%s has keys of type %s, which JSON cannot hold; use strings or integers", path, key)
		}
		return check(t.Elem(), path, visited)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return check(t.Elem(), path, visited)
	case reflect.Struct:
		return checkFields(t, path, map[string]string{}, visited)
	default:
		return nil
	}
}

// checkFields collects in names the JSON members of a struct and of those that it embeds.
func checkFields(t reflect.Type, path string, names map[string]string, visited map[reflect.Type]bool) error {
	for field := range t.Fields() {
		tag, at := field.Tag.Get("json"), path+"."+field.Name
		name, _, _ := strings.Cut(tag, ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer && field.IsExported() {
			inner = inner.Elem()
		}
		var err error
		switch member := cmp.Or(name, field.Name); {
		case tag == "-" || field.Name == "_":
		case field.Anonymous && name == "" && inner.Kind() == reflect.Struct && names["."+inner.String()] == "":
			names["."+inner.String()] = at
			err = checkFields(inner, at, names, visited)
		case !field.IsExported():
			err = fmt.Errorf("%s is unexported, so JSON would drop it; export it, %s", at, omit)
		case names[member] != "":
			err = fmt.Errorf("%s and %s are both %q in JSON, so one would be dropped; rename one", names[member], at, member)
		default:
			names[member] = at
			err = check(field.Type, at, visited)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func encodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) && p.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) && p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// checkPromotion refuses a struct that got its MarshalJSON by embedding, as from a time.Time, since
// that method knows nothing of the other fields.
func checkPromotion(t reflect.Type, path string) error {
	if t.Kind() != reflect.Struct || t.NumField() < 2 {
		return nil
	}
	for field := range t.Fields() {
		if !field.Anonymous || !encodesItself(field.Type) {
			continue
		}
		whole, _ := json.Marshal(reflect.New(t).Interface())
		part, err := json.Marshal(reflect.New(field.Type).Interface())
		if err == nil && bytes.Equal(whole, part) {
			return fmt.Errorf("%s embeds %s, whose encoding would stand for the whole struct; give that field a name", path, field.Type)
		}
	}
	return nil
}
