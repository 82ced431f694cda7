package workflow

import (
	"context"
	"errors"
	"fmt"
)

// A Definition is a checked recipe. It is safe for concurrent use, each instance by one caller at a time.
//
// Its methods change the instance in place. They return nil also when the workflow has failed, which
// the checkpoint tells. After an error or a panic the instance may be half changed: drop it, and try
// again from the stored copy.
type Definition[S any] struct {
	tree  *tree
	pause func(context.Context, *Outline) bool
}

// Define checks a recipe, and reports every mistake in it.
func Define[S any](steps ...Step[S]) (*Definition[S], error) {
	t := newTree(specsOf(steps))
	if err := errors.Join(t.mistakes...); err != nil {
		return nil, err
	}
	return &Definition[S]{tree: t}, nil
}

// Outline returns the steps. Do not change it.
func (d *Definition[S]) Outline() []Outline { return d.tree.root.outline }

// PausingIf returns a definition that asks pause before each step and each pass of a loop. If that says
// yes, the call returns with the instance [Running], and [Definition.Resume] goes on from there.
func (d *Definition[S]) PausingIf(pause func(ctx context.Context, next *Outline) bool) *Definition[S] {
	return &Definition[S]{d.tree, pause}
}

func (d *Definition[S]) machine(i *Instance[S]) *machine {
	return &machine{Checkpoint: &i.Checkpoint, tree: d.tree, pause: d.pause, id: i.ID, state: &i.State}
}

// Start runs a new instance until it waits or ends.
func (d *Definition[S]) Start(ctx context.Context, i *Instance[S]) error {
	if i.Checkpoint.Status != "" {
		return refusal("start", &i.Checkpoint)
	}
	m := d.machine(i)
	*m.Checkpoint = Checkpoint{}
	return m.run(ctx, d.tree.root.first)
}

// Resume gives an answer to the step that an instance waits at, and runs on until it waits again or
// ends. An instance that is only paused takes no answer.
func (d *Definition[S]) Resume(ctx context.Context, i *Instance[S], answer any) error {
	m := d.machine(i)
	if m.Status != Waiting && (m.Status != Running || answer != nil) {
		return refusal("resume", m.Checkpoint)
	}
	n, err := m.locate()
	if err != nil {
		return err
	}
	if m.Status == Running {
		n, err = m.enter(ctx, n)
	} else {
		n, err = m.settle(n, n.spec.resume(ctx, m.at(n), answer))
	}
	if err != nil {
		return err
	}
	return m.run(ctx, n)
}

// Cancel gives up the current step and undoes the finished ones. It returns [ErrStatus] unless the
// checkpoint is [Checkpoint.Cancellable].
func (d *Definition[S]) Cancel(ctx context.Context, i *Instance[S], reason string) error {
	m := d.machine(i)
	if !m.Cancellable() {
		return refusal("cancel", m.Checkpoint)
	}
	n, err := m.locate()
	if err != nil {
		return err
	}
	m.Failure = &Failure{Reason: reason, Step: n.Address, Cancelled: true}
	if m.Status == Waiting && n.spec.interrupt != nil {
		if err := n.spec.interrupt(ctx, m.at(n)); errors.Is(err, Suspend) {
			return nil
		} else if err != nil {
			return fault(n, err)
		}
	}
	if n, err = m.nextUndo(); err != nil {
		return err
	}
	return m.run(ctx, n)
}

// Retry runs the step that an instance is [Stuck] at again, from its first phase, and goes on.
func (d *Definition[S]) Retry(ctx context.Context, i *Instance[S]) error {
	m := d.machine(i)
	if m.Status != Stuck {
		return refusal("retry", m.Checkpoint)
	}
	n, err := m.locate()
	if err != nil {
		return err
	}
	m.Obstacle = nil
	return m.run(ctx, n)
}

func refusal(doing string, c *Checkpoint) error {
	status := string(c.Status)
	switch {
	case c.Status == "":
		status = "not started"
	case c.Status.Ended():
	case c.Failure != nil:
		status += ", and being undone"
	case c.NoReturn:
		status += ", past its point of no return"
	}
	return fmt.Errorf("%s the workflow: %w: it is %s", doing, ErrStatus, status)
}
