package main

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

// A printer is the one way to the terminal. Whatever it is given to fill in stays visible text.
type printer struct {
	to  io.Writer
	now time.Time // what ages are reckoned from
	err error     // the first failure to write
}

// write takes text that is ours, or that has been made harmless.
func (p *printer) write(text string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.to, text)
	}
}

func (p *printer) line(format string, args ...any) {
	for i, arg := range args {
		if _, isNumber := arg.(int); !isNumber {
			args[i] = legible.Visible(fmt.Sprint(arg))
		}
	}
	p.write(fmt.Sprintf(format, args...) + "\n")
}

// block prints text of several lines, each behind the indent.
func (p *printer) block(indent, text string) {
	for line := range strings.Lines(text) {
		p.write(indent + legible.Visible(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")) + "\n")
	}
}

// grid prints aligned rows.
func (p *printer) grid(indent string, rows [][]string) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(legible.Visible(cell), "-")
		}
		_, _ = fmt.Fprintln(w, indent+strings.Join(cells, "\t")) // a builder cannot fail
	}
	_ = w.Flush()
	p.write(text.String())
}

// table prints a row for each item under the headings, which are separated by commas.
func table[T any](p *printer, indent, headings string, items []T, row func(T) []string) {
	rows := [][]string{strings.Split(headings, ",")}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	p.grid(indent, rows)
}

// fields prints pairs of a name and a value, but for those whose value is empty.
func (p *printer) fields(pairs ...string) {
	p.grid("", slices.DeleteFunc(slices.Collect(slices.Chunk(pairs, 2)), func(pair []string) bool { return pair[1] == "" }))
}

func (p *printer) json(value any) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// The encoder leaves DEL, C1 controls and direction marks as they are. They occur only in strings.
	var safe strings.Builder
	for _, r := range text.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	p.write(safe.String())
	return nil
}

// maxShown is how much of a body or of data goes among other output.
const maxShown = 8 << 10

func (p *printer) body(b admin.Body) {
	text := b.Text
	var indented bytes.Buffer
	if b.Binary != nil {
		text = hex.Dump(b.Binary[:min(len(b.Binary), maxShown)])
	} else if len(text) <= maxShown && json.Indent(&indented, []byte(text), "", "  ") == nil {
		text = indented.String()
	}
	if p.block("  ", text[:min(len(text), maxShown)]); len(text) > maxShown {
		p.line("  … of %d bytes; --json shows all", len(b.Bytes()))
	}
}

func (p *printer) content(c *admin.Content) {
	if len(c.Headers) > 0 {
		p.line("\nHeaders")
		var rows [][]string
		for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
			rows = append(rows, []string{name, c.Headers[name]})
		}
		p.grid("  ", rows)
	}
	p.line("\nBody")
	p.body(c.Body)
}

// relative is "3m ago" or "in 3m", and empty for no time.
func (p *printer) relative(t time.Time) string { return legible.Relative(t, p.now) }

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05Z") }

// moment is a time both ways, and empty for no time.
func (p *printer) moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return stamp(t) + " (" + p.relative(t) + ")"
}

// number has commas between thousands, and is empty for 0.
func number[N int | int64](n N) string {
	if n == 0 {
		return ""
	}
	return legible.Number(n)
}

// show prints a result as JSON, or else has it printed for people.
func (a *app) show(result any, forPeople func()) error {
	if a.json {
		return a.out.json(result)
	}
	forPeople()
	return nil
}

// done reports an action that has no other result.
func (a *app) done(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	return a.show(map[string]string{"done": text}, func() { a.out.line("%s", text) })
}

// showPage prints one page of a list, or says that there is nothing.
func showPage[T any](a *app, page admin.Page[T], nothing string, forPeople func(indent string, items []T)) error {
	return a.show(page, func() {
		if len(page.Items) == 0 {
			a.out.line("%s", nothing)
			return
		}
		if forPeople("", page.Items); page.Next != "" {
			a.out.line("\nThere are more; add --after %s", page.Next)
		}
	})
}
