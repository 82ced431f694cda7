package jsonx

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

// unwrapNewtonsoft removes what Newtonsoft.Json adds when told to write type names: $type on every
// object, which would pass for an entry of a map, and wrappers around lists and bytes.
func unwrapNewtonsoft(body []byte) ([]byte, error) {
	if !bytes.Contains(body, []byte(`"$`)) || !json.Valid(body) {
		return body, nil
	}
	var u unwrapper
	plain := u.unwrap(parse(body))
	switch {
	case u.hasReference:
		return nil, &Error{Text: "the body has Newtonsoft's $ref in place of a value; turn PreserveReferencesHandling off in the sender"}
	case !u.changed:
		return body, nil
	}
	return json.Marshal(plain)
}

// parse reads valid JSON, keeping numbers exact.
func parse(text []byte) (tree any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&tree)
	return tree
}

type unwrapper struct{ changed, hasReference bool }

func (u *unwrapper) unwrap(tree any) any {
	switch node := tree.(type) {
	case []any:
		for i, item := range node {
			node[i] = u.unwrap(item)
		}
	case map[string]any:
		u.hasReference = u.hasReference || isSerial(node["$ref"])
		typeName, _ := node["$type"].(string)
		if annotated := strings.Contains(typeName, ", ") || isSerial(node["$id"]); annotated {
			u.changed = true
			delete(node, "$type")
			delete(node, "$id")
			for _, wrapper := range []string{"$values", "$value"} {
				if inner, ok := node[wrapper]; ok {
					return u.unwrap(inner)
				}
			}
		}
		for name, member := range node {
			node[name] = u.unwrap(member)
		}
	}
	return tree
}

// isSerial reports whether value is one of the numbers by which Newtonsoft refers to objects.
func isSerial(value any) bool {
	text, _ := value.(string)
	_, err := strconv.Atoi(text)
	return err == nil
}
