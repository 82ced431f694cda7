package workflow

// An Instance is one run of a workflow: all that has to be kept while it waits. It survives
// encoding/json if its state does.
type Instance[S any] struct {
	// ID is only carried, for steps to read.
	ID         string     `json:"id,omitempty"`
	State      S          `json:"state"`
	Checkpoint Checkpoint `json:"checkpoint"`
}

// A Status says how an instance stands.
type Status string

// The statuses. An instance that is being undone is Running, Waiting or Stuck like any other.
const (
	Running   Status = "running"   // it is paused before a step
	Waiting   Status = "waiting"   // a step has suspended it
	Stuck     Status = "stuck"     // an undo has failed, or a step past the point of no return
	Completed Status = "completed" // it has run to its end
	Failed    Status = "failed"    // a step has failed, and all is undone
	Cancelled Status = "cancelled" // it was cancelled, and all is undone
)

// Ended reports whether nothing more will happen.
func (s Status) Ended() bool { return s == Completed || s == Failed || s == Cancelled }

// A Checkpoint is an instance's place in its workflow. Read it freely, but do not change it.
type Checkpoint struct {
	Status Status `json:"status,omitempty"`
	// Step is the current step's address: its name after those of the containers and branches that
	// lead to it, such as "lines/scarce/then/reorder".
	Step string `json:"step,omitempty"`
	// Frames are the containers that are open, outermost first.
	Frames []Frame `json:"frames,omitempty"`
	// Owed is what a failure would undo.
	Owed UndoLog `json:"owed,omitempty"`
	// NoReturn is set once the point of no return has been passed.
	NoReturn bool `json:"noReturn,omitempty"`
	// Undoing is set from the first undo on.
	Undoing bool `json:"undoing,omitempty"`
	// Failure is why the instance is being undone, or was.
	Failure *Failure `json:"failure,omitempty"`
	// Obstacle is why it is stuck.
	Obstacle *Failure `json:"obstacle,omitempty"`
}

// Cancellable reports whether the instance is live, short of its point of no return, and has neither
// failed nor been cancelled.
func (c *Checkpoint) Cancellable() bool {
	return (c.Status == Running || c.Status == Waiting) && !c.NoReturn && c.Failure == nil
}

// A Frame is an open container. Which of its branches is open is part of the step's address.
type Frame struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Index is a loop's pass, from 0.
	Index int `json:"index,omitempty"`
	// Length is that of a Foreach's collection when the loop began. Around an undo it is the least
	// that the collection must still have.
	Length int `json:"length,omitempty"`
}

// A Failure is a step's verdict that the workflow cannot go on, or a cancellation.
type Failure struct {
	Reason string `json:"reason"`
	// Detail is more for whoever has to mend it, such as a stack.
	Detail string `json:"detail,omitempty"`
	// Step is the address at which it happened.
	Step      string `json:"step,omitempty"`
	Cancelled bool   `json:"cancelled,omitempty"`
}

func (f *Failure) Error() string { return f.Reason }
