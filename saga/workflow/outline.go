package workflow

import "fmt"

// The kinds of step in this package. [Action.Describe] gives others.
const (
	KindDo      = "do"
	KindWait    = "wait"
	KindIf      = "if"
	KindSwitch  = "switch"
	KindWhile   = "while"
	KindForeach = "foreach"
	KindSub     = "sub"
)

// An Outline is a step without its code, for diagrams and tools.
type Outline struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Kind    string `json:"kind"`
	// Note is the text of Detail, which is what [Action.Describe] was given.
	Note   string       `json:"note,omitempty"`
	Detail fmt.Stringer `json:"-"`
	// NoReturn is set if the point of no return lies just before the step.
	NoReturn bool `json:"noReturn,omitempty"`
	// InUndo is set if the step is part of an undo.
	InUndo   bool     `json:"inUndo,omitempty"`
	Branches []Branch `json:"branches,omitempty"`
}

// IsLoop reports whether the step is a While or a Foreach.
func (o *Outline) IsLoop() bool { return o.Kind == KindWhile || o.Kind == KindForeach }

// A Branch is a list of steps inside another step.
type Branch struct {
	// Name is empty for the body of a loop or a sub-workflow.
	Name    string `json:"name,omitempty"`
	Address string `json:"address"`
	// Undo is set if the steps run only to undo their owner.
	Undo  bool      `json:"undo,omitempty"`
	Steps []Outline `json:"steps,omitempty"`
}
