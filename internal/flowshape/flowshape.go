// Package flowshape is what durable workflows store and obey, in a form that needs none of the user's
// types. Package durable writes it, and operators' tools read it.
//
//	description, ok := flowshape.ReadDescription(sagaDescription.Detail) // ok: the saga is a workflow
//	view, err := flowshape.Read(instance.Data)
//	steps := description.Steps(view.Version)
//	marks := view.Marks(steps)
//	message := flowshape.CancelMessage(instance.Saga, instance.ID.String(), "asked by phone")
//
// An instance's status label is that of [Label], so a search by label is a search by step.
package flowshape

import (
	"encoding/json"
	"time"

	"github.com/sagabus/sagabus/saga/workflow"
)

// The kinds of step that package durable adds to those of package workflow.
const (
	KindSend  = "send"  // sends or publishes, and goes on
	KindAwait = "await" // waits for messages, perhaps after sending requests
	KindSleep = "sleep"
	KindCall  = "call" // calls the outside world
)

// A Description is the steps of each version of a workflow. It is the Detail of its saga's description.
type Description struct {
	Versions []Version `json:"workflowVersions"` // oldest first
}

// A Version is one recipe.
type Version struct {
	Number int                `json:"number"`
	Steps  []workflow.Outline `json:"steps"`
}

// ReadDescription reads a saga's Detail, and reports whether it is that of a workflow.
func ReadDescription(detail json.RawMessage) (d Description, ok bool) {
	err := json.Unmarshal(detail, &d)
	return d, err == nil && len(d.Versions) > 0
}

// Steps returns those of a version, or nil if the build that stored the description lacks it.
func (d Description) Steps(version int) []workflow.Outline {
	for _, v := range d.Versions {
		if v.Number == version {
			return v.Steps
		}
	}
	return nil
}

// A Record is what an instance's data holds beside the members of a [workflow.Instance].
type Record struct {
	Version int `json:"version"`
	// Waits counts the waits that have begun. A request's id ends in this number.
	Waits   int      `json:"waits,omitempty"`
	Pending *Pending `json:"pending,omitempty"`
	// Kept are the answers that no wait has taken yet, oldest first.
	Kept []Kept `json:"kept,omitempty"`
	// Seen has the digests of the latest messages taken, and Spent those of the latest answers whose
	// waits are over, or that came late.
	Seen  string `json:"seen,omitempty"`
	Spent string `json:"spent,omitempty"`
}

// Pending is the progress of the step that has suspended an instance.
type Pending struct {
	Kind string `json:"kind"`
	// Deadline is when a wait times out, a sleep ends or a call is next tried.
	Deadline time.Time `json:"deadline,omitzero"`

	// Awaits are the names of the messages that a wait still takes.
	Awaits []string `json:"awaits,omitempty"`
	// Answered has a '0' or a '1' for each answer that it needs, and Parts is a digest of their names.
	Answered string `json:"answered,omitempty"`
	Parts    string `json:"parts,omitempty"`

	// Attempts counts a call's failures, of which LastError is the latest.
	Attempts  int               `json:"attempts,omitempty"`
	LastError *workflow.Failure `json:"lastError,omitempty"`
}

// Kept is an answer that has come before its wait.
type Kept struct {
	Type string          `json:"type"`
	Body json.RawMessage `json:"body"`
	// Request is set if it is a reply to a wait's request, and says to which.
	Request string `json:"request,omitempty"`
}

// The words that begin a status label.
const (
	LabelWaiting = "waiting at "
	LabelRunning = "running "
	LabelUndoing = "undoing "
	LabelStuck   = "stuck at "
)

// Label returns an instance's status label: one of the words above and the step's address, or once it
// has ended "completed", "failed at step: reason" or "cancelled at step: reason". The store keeps its
// first 200 bytes.
func Label(c *workflow.Checkpoint, pending *Pending) string {
	switch {
	case c.Status.Ended() && c.Failure != nil:
		return string(c.Status) + " at " + c.Failure.Step + ": " + c.Failure.Reason
	case c.Status.Ended():
		return string(c.Status)
	case c.Status == workflow.Stuck:
		return LabelStuck + c.Step
	case c.Undoing:
		return LabelUndoing + c.Step
	case pending == nil || pending.Kind == KindCall:
		return LabelRunning + c.Step
	default:
		return LabelWaiting + c.Step
	}
}
