package workflow

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// A machine moves one instance through a tree. Its place is in the checkpoint and never in the call
// stack. Most of its methods return the step to enter next, which is nil once the instance rests.
//
// At a step, Frames has one frame for each of the step's owners. A loop that is entered with its own
// frame there too is going to its next pass.
type machine struct {
	*Checkpoint
	tree  *tree
	pause func(context.Context, *Outline) bool
	id    string
	state any
}

func (m *machine) run(ctx context.Context, n *node) (err error) {
	for n != nil && err == nil {
		m.Status, m.Step = Running, n.Address
		if m.pause != nil && m.pause(ctx, &n.Outline) {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return fault(n, err)
		}
		n, err = m.enter(ctx, n)
	}
	return err
}

func fault(n *node, err error) error { return fmt.Errorf("step %s: %w", n.Address, err) }

// at finds a sub-workflow's state anew each time, since a step may have moved it, as append does.
func (m *machine) at(n *node) place {
	p := place{machine: m, state: m.state}
	for _, owner := range n.owners {
		if p.node = owner; owner.spec.part != nil {
			p.state = owner.spec.part(p)
		}
	}
	p.node = n
	return p
}

func (m *machine) enter(ctx context.Context, n *node) (*node, error) {
	if n.NoReturn {
		m.NoReturn, m.Owed = true, nil
	}
	switch s := n.spec; {
	case s.begin != nil:
		result := s.begin(ctx, m.at(n))
		if result == nil && s.resume != nil {
			result = Suspend
		}
		return m.settle(n, result)
	case s.choose != nil:
		return m.open(n, n.branch(s.choose(m.at(n))))
	case s.part != nil:
		return m.open(n, n.branches[0])
	default:
		return m.nextPass(n)
	}
}

func (m *machine) open(n *node, b *block) (*node, error) {
	if b == nil || b.first == nil {
		return m.after(n)
	}
	m.Frames = append(m.Frames, Frame{Name: n.Name, Kind: n.Kind})
	return b.first, nil
}

func (m *machine) nextPass(n *node) (*node, error) {
	depth := len(n.owners)
	if len(m.Frames) > depth {
		m.Frames[depth].Index++
	} else if m.Frames = append(m.Frames, Frame{Name: n.Name, Kind: n.Kind}); n.Kind == KindForeach {
		m.Frames[depth].Length = n.spec.length(m.at(n))
	}
	if frame := m.Frames[depth]; n.Kind == KindForeach && frame.Index >= frame.Length || n.Kind == KindWhile && !n.spec.holds(m.at(n)) {
		return m.after(n)
	}
	return n.branches[0].first, nil
}

// settle acts on what the function of an action has returned.
func (m *machine) settle(n *node, result error) (*node, error) {
	jump, _ := errors.AsType[Jump](result)
	choice, chosen := errors.AsType[branchChoice](result)
	failure, failed := errors.AsType[*Failure](result)
	switch {
	case jump == Suspend && n.spec.resume != nil:
		m.Status = Waiting
		return nil, nil
	case failed:
		return m.fail(n, *failure)
	case chosen:
		if b := n.branch(string(choice)); b == nil || b.undo {
			return nil, fault(n, fmt.Errorf("it has no branch %q to take", string(choice)))
		}
	case result != nil && jump == "":
		return nil, fault(n, result)
	default:
		m.at(n).owe(branchUndo)
	}
	switch {
	case m.Failure != nil && !m.Undoing: // a cancellation has waited for this step
		return m.nextUndo()
	case chosen:
		return m.open(n, n.branch(string(choice)))
	case jump == "" || jump == Proceed:
		return m.after(n)
	default:
		return m.jump(n, jump)
	}
}

func (m *machine) jump(from *node, jump Jump) (*node, error) {
	b := from.block
	for ; b.owner != nil && !b.undo; b = b.owner.block {
		switch {
		case jump == Break && b.owner.IsLoop(), jump == Return && b.owner.Kind == KindSub:
			return m.after(b.owner)
		case jump == Continue && b.owner.IsLoop():
			return m.leave(b)
		}
	}
	if jump != Return && jump != Stop {
		return nil, fault(from, fmt.Errorf("it cannot %s here: Break and Continue need a loop, and Suspend a Wait", string(jump)))
	}
	return m.leave(b)
}

// after returns what follows a step that is over.
func (m *machine) after(n *node) (*node, error) {
	if m.Frames = m.Frames[:len(n.owners)]; n.next != nil {
		return n.next, nil
	}
	return m.leave(n.block)
}

// leave returns what follows a list of steps that is over.
func (m *machine) leave(b *block) (*node, error) {
	switch {
	case b.undo:
		return m.nextUndo()
	case b.owner == nil:
		return m.end(Completed)
	case b.owner.IsLoop():
		m.Frames = m.Frames[:len(b.owner.owners)+1]
		return b.owner, m.checkLength(b.owner)
	default:
		return m.after(b.owner)
	}
}

func (m *machine) end(status Status) (*node, error) {
	*m.Checkpoint = Checkpoint{Status: status, Failure: m.Failure}
	return nil, nil
}

func (m *machine) fail(n *node, failure Failure) (*node, error) {
	failure.Step = n.Address
	if m.Undoing || m.NoReturn {
		m.Status, m.Obstacle = Stuck, &failure
		return nil, nil
	}
	if m.Failure == nil {
		m.Failure = &failure
	}
	return m.nextUndo()
}

// nextUndo opens the newest undo, inside the containers and the passes in which it was left.
func (m *machine) nextUndo() (*node, error) {
	switch m.Undoing = true; {
	case len(m.Owed) > 0:
	case m.Failure != nil && m.Failure.Cancelled:
		return m.end(Cancelled)
	default:
		return m.end(Failed)
	}
	rest, address, passes := m.Owed.pop()
	b := m.tree.undos[address]
	if m.Owed, m.Frames = rest, m.Frames[:0]; b == nil {
		return nil, &MismatchError{Step: address, Problem: "has to run, but is not in the recipe"}
	}
	for _, owner := range b.first.owners {
		frame := Frame{Name: owner.Name, Kind: owner.Kind}
		if len(passes) > 0 && (owner.IsLoop() || owner == b.owner) {
			// Only the item has to be there still: an undo may take the later ones out.
			frame.Index, frame.Length, passes = passes[0], passes[0]+1, passes[1:]
		} else if owner.IsLoop() {
			return nil, &MismatchError{Step: owner.Address, Problem: "has become a loop"}
		}
		m.Frames = append(m.Frames, frame)
	}
	if len(passes) > 0 {
		return nil, &MismatchError{Step: address, Problem: "was left in a loop that is not in the recipe"}
	}
	return b.first, m.checkFrames(b.first.owners)
}

// locate returns the step that the checkpoint is at, if the recipe and the state still fit it.
func (m *machine) locate() (*node, error) {
	n := m.tree.steps[m.Step]
	if n == nil {
		return nil, &MismatchError{Step: m.Step, Problem: "is not in the recipe"}
	}
	open := n.owners
	if n.IsLoop() && len(m.Frames) > len(open) {
		open = append(slices.Clip(open), n)
	}
	switch {
	case m.Status == Waiting && n.spec.resume == nil:
		return nil, &MismatchError{Step: m.Step, Problem: "no longer waits"}
	case len(m.Frames) != len(open) || m.Undoing != n.InUndo:
		return nil, &MismatchError{Step: m.Step, Problem: "is no longer inside the same steps"}
	}
	return n, m.checkFrames(open)
}

func (m *machine) checkFrames(open []*node) error {
	for depth, owner := range open {
		if frame := m.Frames[depth]; frame.Name != owner.Name || frame.Kind != owner.Kind || frame.Index < 0 {
			return &MismatchError{Step: owner.Address, Problem: fmt.Sprintf("is of kind %s, and was of kind %s", owner.Kind, frame.Kind)}
		}
		if err := m.checkLength(owner); err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) checkLength(n *node) error {
	if n.Kind != KindForeach {
		return nil
	}
	frame, length := m.Frames[len(n.owners)], n.spec.length(m.at(n))
	if frame.Index < length && (length == frame.Length || m.Undoing && !n.InUndo) {
		return nil
	}
	return &MismatchError{Step: n.Address, InState: true, Problem: fmt.Sprintf("now has %d items, and had %d", length, frame.Length)}
}
