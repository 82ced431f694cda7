package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"html/template"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

var functions = template.FuncMap{
	"style":     func() template.CSS { return template.CSS(style) },
	"script":    func() template.JS { return template.JS(script) },
	"link":      link,
	"text":      legible.Visible,
	"brief":     func(text string) string { return legible.Visible(legible.Cut(text, 240)) },
	"lines":     visibleLines,
	"number":    legible.Number[int64],
	"counted":   legible.Counted[int64],
	"stamp":     stamp,
	"tone":      statusTone,
	"stateTone": func(s admin.State) string { return stateTones[s] },
	"asBody":    func(data json.RawMessage) admin.Body { return admin.Body{Text: string(data)} },
	"listing":   func(b admin.Body) listing { return listingOf(b, maxShown) },
	"excerpt":   func(b admin.Body) listing { return listingOf(b, maxExcerpt) },
	"list":      func(items ...string) []string { return items },
	"caseOf":    caseOf,
	"own":       func(messageType string) string { return ownMessages[messageType] },
	"isIdle":    isIdle,
	"count":     count,
}

// count marks an estimate as one.
func count(c admin.Count) string {
	if c.Estimated {
		return "~" + legible.Number(c.Count)
	}
	return legible.Number(c.Count)
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

func sentence(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(text[size:], ".") + "."
}

func visibleLines(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(legible.Visible(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")) + "\n")
	}
	return b.String()
}

// A tone is the class that colours something: "bad", "warn", "good", "info" or none.
var stateTones = map[admin.State]string{admin.Dead: "bad", admin.Retrying: "warn", admin.Held: "info", admin.Waiting: "info"}

// statusTone knows the labels of workflows. Those of sagas are the application's own.
func statusTone(status string) string {
	switch {
	case strings.HasPrefix(status, flowshape.LabelStuck):
		return "bad"
	case strings.HasPrefix(status, flowshape.LabelUndoing), strings.HasPrefix(status, "failed at "), strings.HasPrefix(status, "cancelled at "):
		return "warn"
	case status == "completed":
		return "good"
	default:
		return "info"
	}
}

// A listing is a body or data, ready to be shown.
type listing struct {
	Tokens []token
	// Omitted counts the bytes that are not shown.
	Omitted int64
}

type token struct{ Class, Text string }

// How many bytes are shown of a body by itself, and of each of the many in a timeline.
const (
	maxShown   = 32 << 10
	maxExcerpt = 4 << 10
)

var jsonToken = regexp.MustCompile(`("(?:[^"\\]|\\.)*")(:)?|-?\d[\d.eE+-]*|true|false|null`)

func listingOf(b admin.Body, limit int) listing {
	if b.Binary != nil {
		shown := min(len(b.Binary), limit/4)
		return listing{[]token{{Text: hex.Dump(b.Binary[:shown])}}, int64(len(b.Binary) - shown)}
	}
	text, isJSON := indented(b.Text, limit)
	if !isJSON {
		shown := min(len(text), limit)
		return listing{[]token{{Text: visibleLines(text[:shown])}}, int64(len(text) - shown)}
	}
	var l listing
	text, from := visibleLines(text), 0
	for _, at := range jsonToken.FindAllStringSubmatchIndex(text, -1) {
		class, end := "literal", at[1]
		if isName := at[4] >= 0; isName {
			class, end = "name", at[3]
		} else if at[2] >= 0 {
			class = "string"
		}
		l.Tokens, from = append(l.Tokens, token{Text: text[from:at[0]]}, token{class, text[at[0]:end]}), end
	}
	l.Tokens = append(l.Tokens, token{Text: text[from:]})
	return l
}

// indented lays JSON out, and leaves as it is any other text and any that is over the limit.
func indented(text string, limit int) (_ string, ok bool) {
	var flat bytes.Buffer
	if len(text) > limit || json.Indent(&flat, []byte(text), "", "") != nil {
		return text, false
	}
	// With no bound on the indent, a few kilobytes of brackets would grow to hundreds of megabytes.
	const maxDepth = 12
	var b strings.Builder
	depth := 0
	for line := range strings.Lines(flat.String()) {
		if line[0] == '}' || line[0] == ']' {
			depth--
		}
		b.WriteString(strings.Repeat("  ", min(depth, maxDepth)) + line)
		if strings.HasSuffix(line, "{\n") || strings.HasSuffix(line, "[\n") {
			depth++
		}
	}
	return b.String(), true
}
