package workflow

import (
	"context"
	"fmt"
	"reflect"
	"slices"
)

// A Step is one step of a workflow with state of type S. Its name is what stored instances know it by.
// It must differ from those of its neighbours, and have no slash. A step may be used in several places.
type Step[S any] interface {
	// specify takes an S so that the compiler keeps the steps of unlike states apart, and infers S.
	specify(*S) *spec
}

// A spec is a step with its type erased. Its functions get the state of the sub-workflow that it is in.
type spec struct {
	name, kind string
	detail     fmt.Stringer
	noReturn   bool
	branches   []branchSpec
	incomplete bool // a function is nil

	begin, interrupt func(context.Context, place) error
	resume           func(context.Context, place, any) error
	choose           func(place) string // the branch of an If or a Switch
	holds            func(place) bool   // a While's condition
	length           func(place) int    // of a Foreach's collection
	part             func(place) any    // a sub-workflow's state
}

type branchSpec struct {
	name  string
	undo  bool
	steps []*spec
}

// The names of the branches that the steps of this package have.
const (
	branchUndo    = "undo"
	branchThen    = "then"
	branchElse    = "else"
	branchDefault = "default"
	casePrefix    = "case "
)

// typed gives a spec its state's type again.
type typed[S any] struct{ spec *spec }

func (t typed[S]) specify(*S) *spec { return t.spec }

func (t typed[S]) add(name string, undo bool, steps []Step[S]) {
	t.spec.branches = append(t.spec.branches, branchSpec{name, undo, specsOf(steps)})
}

func specsOf[S any](steps []Step[S]) []*spec {
	specs := make([]*spec, len(steps))
	for i, step := range steps {
		if v := reflect.ValueOf(step); v.IsValid() && !v.IsZero() {
			specs[i] = step.specify(nil)
		}
	}
	return specs
}

// An Action is a step that runs a function.
type Action[S any] struct{ typed[S] }

// Do makes a step that runs a function once.
func Do[S any](name string, do func(ctx context.Context, r *Run[S]) error) *Action[S] {
	return &Action[S]{typed[S]{&spec{name: name, kind: KindDo, incomplete: do == nil, begin: erase(do)}}}
}

// Wait makes a step of two phases. Once begin has returned nil, the instance is suspended. Each answer
// that [Definition.Resume] is then given goes to resume, until that returns anything but [Suspend].
func Wait[S, A any](name string, begin func(ctx context.Context, r *Run[S]) error, resume func(ctx context.Context, r *Run[S], answer A) error) *Action[S] {
	s := &spec{name: name, kind: KindWait, incomplete: begin == nil || resume == nil, begin: erase(begin)}
	s.resume = func(ctx context.Context, p place, input any) error {
		answer, ok := input.(A)
		if !ok {
			return fmt.Errorf("it waits for a %s, and was given a %T", reflect.TypeFor[A](), input)
		}
		return resume(ctx, runAt[S](p), answer)
	}
	return &Action[S]{typed[S]{s}}
}

func erase[S any](f func(context.Context, *Run[S]) error) func(context.Context, place) error {
	return func(ctx context.Context, p place) error { return f(ctx, runAt[S](p)) }
}

// Undo gives the steps that undo this one, if it has finished and the workflow later fails or is
// cancelled. They may wait. They see the state as it then is, and the loop indexes as they were.
func (a *Action[S]) Undo(steps ...Step[S]) *Action[S] { return a.UndoBranch(branchUndo, steps...) }

// UndoBranch gives the step an undo that counts only once its function has called [Run.Owe].
func (a *Action[S]) UndoBranch(name string, steps ...Step[S]) *Action[S] {
	a.add(name, true, steps)
	return a
}

// Branch gives the step a branch that its function can [Take].
func (a *Action[S]) Branch(name string, steps ...Step[S]) *Action[S] {
	a.add(name, false, steps)
	return a
}

// OnCancel gives a [Wait] a function to call if the instance is cancelled while it waits there. If that
// returns [Suspend], the undoing is put off until the step has ended.
func (a *Action[S]) OnCancel(interrupt func(ctx context.Context, r *Run[S]) error) *Action[S] {
	a.spec.interrupt, a.spec.incomplete = erase(interrupt), a.spec.incomplete || interrupt == nil
	return a
}

// Describe sets the Kind and the Detail of the step's [Outline]. It is for packages that add kinds of step.
func (a *Action[S]) Describe(kind string, detail fmt.Stringer) *Action[S] {
	a.spec.kind, a.spec.detail = kind, detail
	return a
}

// A Condition is the step that [If] makes.
type Condition[S any] struct{ typed[S] }

// If runs steps if a condition holds. It is asked once, and not again on resuming.
func If[S any](name string, holds func(r *Run[S]) bool, steps ...Step[S]) *Condition[S] {
	c := &Condition[S]{typed[S]{&spec{name: name, kind: KindIf, incomplete: holds == nil}}}
	c.spec.choose = func(p place) string {
		if holds(runAt[S](p)) {
			return branchThen
		}
		return branchElse
	}
	c.add(branchThen, false, steps)
	return c
}

// Else gives the steps for when the condition does not hold.
func (c *Condition[S]) Else(steps ...Step[S]) Step[S] {
	c.add(branchElse, false, steps)
	return c
}

// A Choice is the step that [Switch] makes.
type Choice[S any, K ~string] struct{ typed[S] }

// Switch runs the [Choice.Case] of a value, or else the [Choice.Default] if it has one.
func Switch[S any, K ~string](name string, value func(r *Run[S]) K) *Choice[S, K] {
	s := &spec{name: name, kind: KindSwitch, incomplete: value == nil}
	s.choose = func(p place) string {
		if chosen := casePrefix + string(value(runAt[S](p))); p.node.branch(chosen) != nil {
			return chosen
		}
		return branchDefault
	}
	return &Choice[S, K]{typed[S]{s}}
}

// Case gives the steps for one value.
func (c *Choice[S, K]) Case(value K, steps ...Step[S]) *Choice[S, K] {
	c.add(casePrefix+string(value), false, steps)
	return c
}

// Default gives the steps for any other value.
func (c *Choice[S, K]) Default(steps ...Step[S]) Step[S] {
	c.add(branchDefault, false, steps)
	return c
}

// While runs steps for as long as a condition holds. It is asked before each pass.
func While[S any](name string, holds func(r *Run[S]) bool, steps ...Step[S]) Step[S] {
	return container[S](&spec{name: name, kind: KindWhile, incomplete: holds == nil, holds: func(p place) bool { return holds(runAt[S](p)) }}, steps)
}

// Foreach runs steps once for each item of a collection in the state, and [Run.Index] says for which.
// The collection must keep its length until the loop ends.
func Foreach[S, Item any](name string, items func(r *Run[S]) []Item, steps ...Step[S]) Step[S] {
	return container[S](&spec{name: name, kind: KindForeach, incomplete: items == nil, length: func(p place) int { return len(items(runAt[S](p))) }}, steps)
}

// Sub runs a sub-workflow, whose state is the part of this one's that part points to. Its undos join
// those of the whole.
func Sub[S, Part any](name string, part func(r *Run[S]) *Part, steps ...Step[Part]) Step[S] {
	return container[S](&spec{name: name, kind: KindSub, incomplete: part == nil, part: func(p place) any { return part(runAt[S](p)) }}, steps)
}

func container[S, Inner any](s *spec, steps []Step[Inner]) Step[S] {
	s.branches = []branchSpec{{steps: specsOf(steps)}}
	return typed[S]{s}
}

// PointOfNoReturn marks the moment just before a step. From then on the instance cannot be cancelled
// and nothing is undone: a failure leaves it [Stuck], to be retried.
func PointOfNoReturn[S any](step Step[S]) Step[S] {
	original := specsOf([]Step[S]{step})[0]
	if original == nil {
		return nil
	}
	marked := *original
	marked.noReturn, marked.branches = true, slices.Clone(marked.branches)
	return typed[S]{&marked}
}
