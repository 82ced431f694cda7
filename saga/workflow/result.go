package workflow

import (
	"errors"
	"fmt"
)

// A Jump is returned by a step's function, as fs.SkipDir is by a walk's, to say where to go on.
type Jump string

// After any of the first four the step counts as finished. In an undo, none leads out of that undo.
const (
	Break    Jump = "break"    // leave the innermost loop
	Continue Jump = "continue" // go to its next pass
	Return   Jump = "return"   // leave the innermost sub-workflow, or the workflow if there is none
	Stop     Jump = "stop"     // complete the whole workflow

	Proceed Jump = "proceed" // from the first phase of a [Wait]: there is no need to wait
	Suspend Jump = "suspend" // from its second phase: go on waiting
)

func (j Jump) Error() string { return "workflow: " + string(j) }

type branchChoice string

func (b branchChoice) Error() string { return "workflow: take branch " + string(b) }

// Take is returned by a step's function to run the step's [Action.Branch] of that name, and then the
// next step. The step leaves no [Action.Undo].
func Take(branch string) error { return branchChoice(branch) }

// Fail is returned by a step's function to fail the workflow, which undoes its finished steps. In an
// undo, or past the point of no return, it leaves the instance [Stuck] instead.
func Fail(reason string) error { return &Failure{Reason: reason} }

// ErrStatus says that an instance's status does not allow what was asked. The instance is unchanged.
var ErrStatus = errors.New("the instance's status does not allow it")

// A MismatchError says that a checkpoint does not fit the recipe or the state.
type MismatchError struct {
	// Step is the address that does not fit.
	Step    string
	Problem string
	// InState is set if it is the state that has changed, and not the recipe.
	InState bool
}

func (e *MismatchError) Error() string {
	remedy := "restore the step, and make such changes in a new version"
	if e.InState {
		remedy = "a collection must keep its length while steps go through it"
	}
	return fmt.Sprintf("step %s %s; %s", e.Step, e.Problem, remedy)
}
