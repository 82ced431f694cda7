package workflow

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Run is an instance as one step sees it. It is valid until the step's function returns.
type Run[S any] struct {
	// State is the workflow's, or that of the sub-workflow that the step is in.
	State *S

	place
}

// A place is a step that a machine is at, with its state.
type place struct {
	machine *machine
	node    *node
	state   any
	item    int // 1 more than the index that ForItem gave
}

func runAt[S any](p place) *Run[S] { return &Run[S]{p.state.(*S), p} }

// InstanceID returns the instance's ID.
func (r *Run[S]) InstanceID() string { return r.machine.id }

// Address returns the step's address, such as "lines/reserve".
func (r *Run[S]) Address() string { return r.node.Address }

// Occurrence returns the address with the passes of the loops around it, such as "lines/reserve#2". It
// tells this run of the step from every other in the instance, and is the same when it is retried.
func (r *Run[S]) Occurrence() string {
	var text strings.Builder
	text.WriteString(r.node.Address)
	for _, frame := range r.frames() {
		if frame.Kind == KindWhile || frame.Kind == KindForeach || frame.Length > 0 {
			text.WriteString("#" + strconv.Itoa(frame.Index))
		}
	}
	return text.String()
}

// Index returns the pass, from 0, of the loop of that name around the step. It panics if there is none.
func (r *Run[S]) Index(loop string) int {
	if r.item > 0 && r.node.Name == loop {
		return r.item - 1
	}
	for _, frame := range slices.Backward(r.frames()) {
		if frame.Name == loop && (frame.Kind == KindWhile || frame.Length > 0) {
			return frame.Index
		}
	}
	panic(fmt.Sprintf("workflow: step %s is in no loop called %q", r.node.Address, loop))
}

// Failure returns why the instance is being undone, or nil if it has neither failed nor been cancelled.
func (r *Run[S]) Failure() *Failure { return r.machine.Failure }

// ForItem is for a step that goes through a collection by itself. In the Run that it returns, and in an
// undo that this owes, Index of the step's own name is index.
func (r *Run[S]) ForItem(index int) *Run[S] {
	item := *r
	item.item = index + 1
	return &item
}

// Owe adds the step's [Action.UndoBranch] of that name, if it has one, to what a failure would undo.
func (r *Run[S]) Owe(branch string) { r.owe(branch) }

func (p place) owe(name string) {
	m, branch := p.machine, p.node.branch(name)
	if branch == nil || !branch.undo || m.NoReturn {
		return
	}
	var passes []int
	for depth, owner := range p.node.owners {
		if owner.IsLoop() {
			passes = append(passes, m.Frames[depth].Index)
		}
	}
	if p.item > 0 {
		passes = append(passes, p.item-1)
	}
	m.Owed = m.Owed.push(branch.address, passes)
}

// frames returns those around the step and, if it is a loop, its own.
func (p place) frames() []Frame {
	return p.machine.Frames[:min(len(p.machine.Frames), len(p.node.owners)+1)]
}
