package workflow

import (
	"fmt"
	"strings"
	"unicode"
)

// Mermaid returns the recipe as a Mermaid flowchart. Undos hang from their steps by dotted lines. Where
// a function's result leads, such as [Break] or [Fail], is not drawn.
func (d *Definition[S]) Mermaid() string {
	var c chart
	c.WriteString("flowchart TD\n  start((start))\n")
	last := c.draw(d.Outline(), []exit{{from: "start"}})
	c.WriteString("  finish((end))\n")
	c.connect(last, "finish")
	return c.String()
}

type chart struct {
	strings.Builder
	boxes int
}

// An exit is a line that has yet to lead somewhere.
type exit struct {
	from, label string
	dotted      bool
}

func (c *chart) connect(exits []exit, to string) {
	for _, e := range exits {
		line := "-->"
		if e.dotted {
			line = "-.->"
		}
		if e.label != "" {
			line += `|"` + escape(e.label) + `"|`
		}
		fmt.Fprintf(c, "  %s %s %s\n", e.from, line, to)
	}
}

// draw draws steps that the entries lead to, and returns the ways out of them.
func (c *chart) draw(steps []Outline, entries []exit) []exit {
	for i := range steps {
		step := &steps[i]
		box := c.box(step)
		c.connect(entries, box)
		entries = nil
		passable := step.Kind != KindSub
		for _, b := range step.Branches {
			exits := c.draw(b.Steps, []exit{{box, b.Name, b.Undo}})
			switch {
			case b.Undo:
			case step.IsLoop():
				c.connect(exits, box)
			default:
				entries = append(entries, exits...)
				passable = passable && (step.Kind != KindIf || b.Name != branchElse) && (step.Kind != KindSwitch || b.Name != branchDefault)
			}
		}
		if step.IsLoop() {
			entries = append(entries, exit{from: box, label: "done"})
		} else if passable {
			entries = append(entries, exit{from: box})
		}
	}
	return entries
}

func (c *chart) box(step *Outline) string {
	text, shape := escape(step.Name), `["%s"]`
	if step.Note != "" {
		text += "<br>" + escape(step.Note)
	}
	if step.NoReturn {
		text += "<br>point of no return"
	}
	switch step.Kind {
	case KindIf, KindSwitch:
		shape = `{"%s"}`
	case KindWhile, KindForeach:
		shape = `{{"` + step.Kind + ` %s"}}`
	case KindSub:
		shape = `[["%s"]]`
	}
	c.boxes++
	id := fmt.Sprint("s", c.boxes)
	fmt.Fprintf(c, "  %s"+shape+"\n", id, text)
	return id
}

// escape keeps a name from being read as Mermaid, Markdown or HTML.
func escape(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" -_.,", r) {
			safe.WriteRune(r)
		} else {
			fmt.Fprintf(&safe, "#%d;", r)
		}
	}
	return safe.String()
}
