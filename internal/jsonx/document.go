package jsonx

import (
	"encoding/json"
	"reflect"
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
	return json.Marshal(restore(d.stored, d.known, parse(text)))
}

// restore adds to edited the members that are in stored and not in known, at any depth.
func restore(stored, known, edited any) any {
	switch edited := edited.(type) {
	case map[string]any:
		stored, _ := stored.(map[string]any)
		known, _ := known.(map[string]any)
		for name, member := range stored {
			now, isThere := edited[name]
			if before, wasKnown := known[name]; wasKnown && isThere {
				edited[name] = restore(member, before, now)
			} else if !wasKnown && !hasFold(known, name) && !hasFold(edited, name) {
				edited[name] = member
			}
		}
	case []any:
		stored, _ := stored.([]any)
		known, _ := known.([]any)
		if len(stored) == len(known) {
			restoreItems(stored, known, edited)
		}
	}
	return edited
}

// restoreItems follows each unchanged item to wherever it has moved. Unless the list has shrunk, a
// changed item is taken for the one that was in its place.
func restoreItems(stored, known, edited []any) {
	used, found := make([]bool, len(known)), make([]bool, len(edited))
	next := 0 // items mostly keep their order, so each search starts after the last hit
	for i, item := range edited {
		for n := range known {
			if at := (next + n) % len(known); !used[at] && reflect.DeepEqual(known[at], item) {
				edited[i], used[at], found[i], next = stored[at], true, true, at+1
				break
			}
		}
	}
	for i := range min(len(edited), len(known)) {
		if !found[i] && !used[i] && len(edited) >= len(known) {
			edited[i] = restore(stored[i], known[i], edited[i])
		}
	}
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
