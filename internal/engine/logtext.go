package engine

import (
	"regexp"
	"strings"

	"github.com/sagabus/sagabus/internal/store"
)

const maxLogText = 1 << 10

// harmless matches the start of a text that quotes only names of things, such as constraint "pk".
var harmless = regexp.MustCompile(`^(?:(?:relation|table|column|constraint|index|schema|database|queue) "[\w.@-]+"|[^"])*`)

// LogText returns an error's text for a log or a trace: short, and without the values that databases
// and parsers quote, as those come from messages and saga data. The parked message keeps the whole.
func LogText(err error) string {
	text := err.Error()
	if before, _, found := strings.Cut(text, "unable to encode "); found { // pgx goes on with the argument, unquoted
		text = before + "unable to encode an argument"
	}
	if before := harmless.FindString(text[:min(len(text), maxLogText)]); strings.HasPrefix(text[len(before):], `"`) {
		// Up to the last quote of all, since PostgreSQL does not escape those in a value.
		rest, after := text[len(before)+1:], ""
		if end := strings.LastIndex(rest, `"`); end >= 0 {
			after = rest[end+1:]
		}
		text = before + `"…"` + after
	}
	return store.Clean(text, maxLogText)
}

// A discreetError reads as its LogText.
type discreetError struct{ error }

func (e discreetError) Error() string { return LogText(e.error) }
func (e discreetError) Unwrap() error { return e.error }
