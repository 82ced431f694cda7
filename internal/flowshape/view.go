package flowshape

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/sagabus/sagabus/saga/workflow"
)

// A View is a live instance of any workflow. The checkpoint has its status, current step, open loops,
// failure and obstacle. Pending, which is never nil, has the awaited messages and the deadline.
type View struct {
	Record
	workflow.Checkpoint `json:"checkpoint"`
	// State is the user's.
	State json.RawMessage `json:"state"`
}

// Read reads an instance's stored data.
func Read(data string) (View, error) {
	var v View
	if json.Unmarshal([]byte(data), &v) != nil || v.Version == 0 || v.Status == "" {
		return View{}, errors.New("the instance's data is not that of a workflow")
	}
	if v.Pending == nil {
		v.Pending = &Pending{}
	}
	return v, nil
}

// CanCancel reports whether a [Cancel] would be obeyed now. One that is not becomes a late message.
func (v View) CanCancel() bool { return v.Cancellable() }

// CanRetry reports whether the instance is stuck, which is what a [Retry] mends.
func (v View) CanRetry() bool { return v.Status == workflow.Stuck }

// A Mark is what an instance has made of a step.
type Mark string

// The marks.
const (
	Finished    Mark = "finished"
	Open        Mark = "open" // it holds the current step
	Current     Mark = "current"
	Interrupted Mark = "interrupted" // the failure or the cancellation came here
)

// Marks returns, by address, the marks of the steps of the instance's version. A step is finished if
// it lies on the way to the current one, or has left an undo; inside a container that has been left,
// nothing else is recorded. In an open loop the marks are those of the current pass.
func (v View) Marks(steps []workflow.Outline) map[string]Mark {
	marks := map[string]Mark{}
	markOwed(steps, owedBranches(v.Owed), marks)
	if v.Undoing && v.Failure != nil {
		markWay(steps, v.Failure.Step, Interrupted, marks)
	}
	markWay(steps, v.Step, Current, marks)
	return marks
}

// markWay marks the step at address and the way to it, and reports whether it is among steps.
func markWay(steps []workflow.Outline, address string, mark Mark, marks map[string]Mark) bool {
	for i, step := range steps {
		holds := func(b workflow.Branch) bool { return markWay(b.Steps, address, mark, marks) }
		switch {
		case step.Address == address:
			marks[address] = mark
		case !slices.ContainsFunc(step.Branches, holds):
			continue
		case mark == Current:
			marks[step.Address] = Open
		}
		for _, before := range steps[:i] {
			marks[before.Address] = Finished
		}
		return true
	}
	return false
}

func markOwed(steps []workflow.Outline, owed []string, marks map[string]Mark) {
	for _, step := range steps {
		for _, branch := range step.Branches {
			if markOwed(branch.Steps, owed, marks); branch.Undo && slices.Contains(owed, branch.Address) {
				marks[step.Address] = Finished
			}
		}
	}
}

func owedBranches(log workflow.UndoLog) (addresses []string) {
	for _, entry := range log {
		addresses = append(append(addresses, entry.Branch), owedBranches(entry.Each)...)
	}
	return addresses
}
