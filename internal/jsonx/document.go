package jsonx

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
)

// A Document is stored JSON that is being edited through a Go type. Members that the type does not
// know survive the edit, so an old build never erases what a newer one added.
type Document struct {
	// Both are nil unless there are such members.
	stored, known any
}

// Open decodes stored JSON into a zero value.
func Open[T any](text string, into *T) (Document, error) {
	strict := json.NewDecoder(strings.NewReader(text))
	strict.DisallowUnknownFields()
	if strict.Decode(into) == nil {
		return Document{}, nil
	}
	*into = *new(T)
	if err := json.Unmarshal([]byte(text), into); err != nil {
		return Document{}, explain(err)
	}
	known, err := Marshal(into)
	return Document{parse([]byte(text)), parse(known)}, err
}

// Close encodes the edited value.
func (d Document) Close(pointer any) ([]byte, error) {
	text, err := Marshal(pointer)
	if err != nil || d.stored == nil {
		return text, err
	}
	edited := parse(text)
	if !restore(d.stored, d.known, edited) {
		return nil, ErrAmbiguous
	}
	return json.Marshal(edited)
}

// ErrAmbiguous says that an edit cannot be told from a replacement, so unknown members would be lost
// or go to the wrong item.
var ErrAmbiguous = errors.New("the handler changed an item of a list whose items have fields that this build does not know")

// restore adds to edited the members that are in stored and not in known, at any depth. It reports
// false if it cannot tell where they belong.
func restore(stored, known, edited any) bool {
	switch edited := edited.(type) {
	case map[string]any:
		stored, _ := stored.(map[string]any)
		known, _ := known.(map[string]any)
		for name, member := range stored {
			now, isThere := edited[name]
			if before, wasKnown := known[name]; wasKnown && isThere && !restore(member, before, now) {
				return false
			} else if !wasKnown && !hasFold(known, name) && !hasFold(edited, name) {
				edited[name] = member
			}
		}
	case []any:
		stored, _ := stored.([]any)
		known, _ := known.([]any)
		return len(stored) != len(known) || restoreItems(stored, known, edited)
	}
	return true
}

// restoreItems follows each unchanged item to wherever it has moved.
func restoreItems(stored, known, edited []any) bool {
	kept, anyNew := make([]bool, len(known)), false
	next := 0 // items mostly keep their order, so each search starts after the last hit
items:
	for i, item := range edited {
		for n := range known {
			if at := (next + n) % len(known); !kept[at] && reflect.DeepEqual(known[at], item) {
				edited[i], kept[at], next = stored[at], true, at+1
				continue items
			}
		}
		anyNew = true
	}
	for i := range known {
		if anyNew && !kept[i] && hasMore(stored[i], known[i]) {
			return false
		}
	}
	return true
}

// hasMore reports whether stored has a member that known lacks, at any depth.
func hasMore(stored, known any) bool {
	switch stored := stored.(type) {
	case map[string]any:
		known, _ := known.(map[string]any)
		for name, member := range stored {
			if before, ok := known[name]; ok && hasMore(member, before) || !ok && !hasFold(known, name) {
				return true
			}
		}
	case []any:
		known, _ := known.([]any)
		return len(stored) == len(known) && !slices.EqualFunc(stored, known, func(s, k any) bool { return !hasMore(s, k) })
	}
	return false
}

// hasFold matches names as decoding does, so that a field whose name changed case is not kept twice.
func hasFold(object map[string]any, name string) bool {
	for other := range object {
		if strings.EqualFold(other, name) {
			return true
		}
	}
	return false
}
