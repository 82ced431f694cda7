package jsonx

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxDepth is the deepest nesting that encoding/json decodes.
const MaxDepth = 10_000

// An Error says what is wrong without quoting any value, so it is safe to log. Cause may quote.
type Error struct {
	Text  string
	Cause error
}

func (e *Error) Error() string { return e.Text }

// Marshal encodes what pointer points to, if Unmarshal would be able to read it again.
func Marshal(pointer any) ([]byte, error) {
	text, err := json.Marshal(pointer)
	switch {
	case err != nil:
		return nil, explain(err)
	case !utf8.Valid(text):
		return nil, &Error{Text: "it holds raw JSON that is not valid UTF-8"}
	case len(text) > 2*MaxDepth && !json.Valid(text):
		return nil, &Error{Text: fmt.Sprintf("it is nested more than %d levels deep", MaxDepth)}
	}
	return text, nil
}

// Unmarshal decodes a message's body as real senders write it: with or without a byte-order mark,
// with names in any case and unknown ones, and with Newtonsoft's type annotations.
func Unmarshal(body []byte, pointer any) error {
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	switch {
	case len(body) == 0:
		return &Error{Text: "the body is empty"}
	case string(body) == "null":
		return &Error{Text: "the body is null"}
	case !utf8.Valid(body): // decoding would turn distinct keys into the same one
		return &Error{Text: "the body is not valid UTF-8"}
	}
	body, err := unwrapNewtonsoft(body)
	if err != nil {
		return err
	}
	return explain(json.Unmarshal(body, pointer))
}

func explain(err error) error {
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	var unsupported *json.UnsupportedValueError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &syntax) && strings.Contains(err.Error(), "exceeded max depth"):
		return &Error{fmt.Sprintf("the JSON is nested more than %d levels deep", MaxDepth), err}
	case errors.As(err, &syntax):
		return &Error{fmt.Sprintf("the JSON is broken at byte %d", syntax.Offset), err}
	case errors.As(err, &mismatch):
		kind, _, _ := strings.Cut(mismatch.Value, " ")
		if mismatch.Field == "" {
			return &Error{fmt.Sprintf("a JSON %s does not fit %s", kind, mismatch.Type), err}
		}
		return &Error{fmt.Sprintf("field %s holds a JSON %s that does not fit %s", mismatch.Field, kind, mismatch.Type), err}
	case errors.As(err, &unsupported):
		return &Error{"it holds a NaN, an infinity or a cycle, which JSON cannot", err}
	default:
		return &Error{fmt.Sprintf("a field's own type refused its value, with a %T", err), err}
	}
}
