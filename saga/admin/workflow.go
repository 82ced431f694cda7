package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/transport"
)

// Workflow is where a live instance of a workflow stands.
type Workflow struct {
	Version int             `json:"version"`
	Status  workflow.Status `json:"status"`
	// Step is the address of the current step.
	Step string `json:"step"`
	// Awaits is the message types that the step waits for, and Deadline is when it gives up, wakes
	// or tries its call again.
	Awaits   []string  `json:"awaits,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Early is the types of the answers that have come before their steps.
	Early []string `json:"early,omitempty"`
	// Attempts counts the failures of the step's call, of which LastError is the latest.
	Attempts  int               `json:"attempts,omitempty"`
	LastError *workflow.Failure `json:"last_error,omitempty"`
	// Failure is why it is Undoing its steps, and Obstacle is why it is stuck.
	Undoing  bool              `json:"undoing,omitempty"`
	Failure  *workflow.Failure `json:"failure,omitempty"`
	Obstacle *workflow.Failure `json:"obstacle,omitempty"`

	CanCancel bool `json:"can_cancel"`
	CanRetry  bool `json:"can_retry"`
	// State is the user's part of the instance's data.
	State json.RawMessage `json:"state,omitempty"`
	// Steps is empty if the endpoint last started without this version.
	Steps []Step `json:"steps"`
}

// A Step is one of a workflow's, and what an instance has made of it.
type Step struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Kind    string `json:"kind"`
	Note    string `json:"note,omitempty"`
	// Mark is "finished", "current", "open" for a step that holds the current one, "interrupted"
	// where a failure or a cancellation came, or empty.
	Mark string `json:"mark,omitempty"`
	// Pass counts an open loop's passes from 1, and Passes is how many there will be, if that is known.
	Pass   int `json:"pass,omitempty"`
	Passes int `json:"passes,omitempty"`
	// NoReturn is set if the point of no return lies just before the step.
	NoReturn bool     `json:"no_return,omitempty"`
	Branches []Branch `json:"branches,omitempty"`
}

// A Branch is a list of steps inside another step. That of a loop has no name.
type Branch struct {
	Name string `json:"name,omitempty"`
	// Undo is set if the steps run only to undo their owner.
	Undo  bool   `json:"undo,omitempty"`
	Steps []Step `json:"steps"`
}

// workflowOf returns nil if the instance is not a workflow's.
func (c catalog) workflowOf(row *store.Instance) *Workflow {
	described := c.saga(row.Endpoint, row.Saga)
	description, isWorkflow := flowshape.ReadDescription(described.Detail)
	v, err := flowshape.Read(row.Data)
	if retired := described.Name == ""; err != nil || !isWorkflow && !retired {
		return nil
	}
	outlines := description.Steps(v.Version)
	return &Workflow{
		Version: v.Version, Status: v.Status, Step: v.Step, Awaits: v.Pending.Awaits, Deadline: v.Pending.Deadline,
		Early: views(v.Kept, func(k *flowshape.Kept) string { return k.Type }), Attempts: v.Pending.Attempts, LastError: v.Pending.LastError,
		Undoing: v.Undoing, Failure: v.Failure, Obstacle: v.Obstacle, CanCancel: v.CanCancel(), CanRetry: v.CanRetry(),
		State: v.State, Steps: viewSteps(outlines, v.Marks(outlines), v.Frames),
	}
}

// viewSteps takes the open containers from this depth on.
func viewSteps(outlines []workflow.Outline, marks map[string]flowshape.Mark, frames []workflow.Frame) []Step {
	return views(outlines, func(o *workflow.Outline) Step {
		s := Step{Name: o.Name, Address: o.Address, Kind: o.Kind, Note: o.Note, Mark: string(marks[o.Address]), NoReturn: o.NoReturn}
		inner := frames
		if len(frames) > 0 && frames[0].Name == o.Name && marks[o.Address] == flowshape.Open {
			if inner = frames[1:]; o.IsLoop() {
				s.Pass, s.Passes = frames[0].Index+1, frames[0].Length
			}
		}
		for _, b := range o.Branches {
			s.Branches = append(s.Branches, Branch{b.Name, b.Undo, viewSteps(b.Steps, marks, inner)})
		}
		return s
	})
}

// stuck narrows the instances of a workflow to those that are stuck. The character after a space is !.
func (n sagaName) stuck(tx *sqldb.Tx) *gorm.DB {
	return n.instances(tx).Where("status > ? AND status < ?", flowshape.LabelStuck, strings.TrimSpace(flowshape.LabelStuck)+"!")
}

// labelsAt returns the statuses of instances that are at a step, given by name or by address, or inside it.
func labelsAt(d flowshape.Description, step string, words ...string) (labels []string) {
	addresses := []string{step}
	var walk func(outlines []workflow.Outline, inside bool)
	walk = func(outlines []workflow.Outline, inside bool) {
		for _, o := range outlines {
			matches := inside || o.Name == step || o.Address == step
			if matches {
				addresses = append(addresses, o.Address)
			}
			for _, b := range o.Branches {
				walk(b.Steps, matches)
			}
		}
	}
	for _, version := range d.Versions {
		walk(version.Steps, false)
	}
	for _, word := range words {
		for _, address := range addresses {
			labels = append(labels, store.Clean(word+address, maxStatus))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(labels)))
}

// maxStatus is where saga.Instance.SetStatus cuts a label.
const maxStatus = 200

// CancelWorkflow asks an instance to stop and undo its finished steps. The actor's note is the reason.
// The request waits for a running process of the endpoint, and is late if the instance has by then
// passed its point of no return.
func (c *Client) CancelWorkflow(ctx context.Context, by Actor, instanceID string) error {
	return c.ask(ctx, by, KindCancelWorkflow, instanceID, func(row *store.Instance, w *Workflow) (transport.Message, error) {
		if !w.CanCancel {
			return transport.Message{}, errorf(ErrConflict, "instance %s is past its point of no return, or is being undone already", row.ID)
		}
		reason := strings.TrimSuffix("cancelled by "+by.Name+": "+by.Note, ": ")
		return flowshape.CancelMessage(row.Saga, row.ID.String(), reason), nil
	})
}

// RetryWorkflow asks a stuck instance to try its step again.
func (c *Client) RetryWorkflow(ctx context.Context, by Actor, instanceID string) error {
	return c.ask(ctx, by, KindRetryWorkflow, instanceID, func(row *store.Instance, w *Workflow) (transport.Message, error) {
		if !w.CanRetry {
			return transport.Message{}, errorf(ErrConflict, "instance %s is not stuck; it is %s", row.ID, row.Status)
		}
		return flowshape.RetryMessage(row.Saga, row.ID.String()), nil
	})
}

// ask leaves a control message in the store, since an operator could not sign one for the queue.
func (c *Client) ask(ctx context.Context, by Actor, kind Kind, instanceID string, request func(*store.Instance, *Workflow) (transport.Message, error)) error {
	return actOn(ctx, c, by, kind, instanceTable, "live instance", instanceID, func(tx *sqldb.Tx, row *store.Instance) (*record, error) {
		all, err := readCatalog(tx)
		if err != nil {
			return nil, err
		}
		w := all.workflowOf(row)
		if w == nil {
			return nil, errorf(ErrConflict, "instance %s is one of %s, which is no workflow", row.ID, row.Saga)
		}
		m, err := request(row, w)
		if err != nil {
			return nil, err
		}
		change := c.store.NewChange(row.Endpoint, 0)
		change.Deliver(m, row.Saga, row.ID)
		_, err = c.store.Write(tx, []*store.Change{change}, store.CommitOptions{})
		return instanceRecord(row), err
	})
}

// position says what a workflow waits for, or why it cannot go on.
func (w *Workflow) position() (sentences []string) {
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	if w.Failure != nil {
		say("It is undoing its steps, after %s: %s.", w.Failure.Step, w.Failure.Reason)
	}
	switch {
	case w.Obstacle != nil:
		say("It is stuck at %s until an operator retries it: %s.", w.Step, w.Obstacle.Reason)
	case w.LastError != nil:
		say("Attempt %d at step %s failed: %s.", w.Attempts, w.Step, w.LastError.Reason)
	case len(w.Awaits) > 0:
		say("Step %s waits for %s.", w.Step, strings.Join(w.Awaits, ", "))
	}
	return sentences
}
