package workflow

import "slices"

// An UndoLog lists, oldest first, the undos that finished steps have left. Passes of a loop that left
// the same ones share an entry, so the log does not grow with their number.
type UndoLog []UndoEntry

// An UndoEntry is one undo, or else Count passes of a loop that each left those of Each.
type UndoEntry struct {
	// Branch is the address of the undo's steps, such as "lines/reserve/undo".
	Branch string  `json:"branch,omitempty"`
	First  int     `json:"first,omitempty"`
	Count  int     `json:"count,omitempty"`
	Each   UndoLog `json:"each,omitempty"`
}

// push adds an undo that was left in the given passes of the loops around it.
func (l UndoLog) push(branch string, passes []int) UndoLog {
	if len(passes) == 0 {
		return append(l, UndoEntry{Branch: branch})
	}
	if n := len(l); n == 0 || l[n-1].Count != 1 || l[n-1].First != passes[0] {
		l = append(l.fold(), UndoEntry{First: passes[0], Count: 1})
	}
	last := &l[len(l)-1]
	last.Each = last.Each.push(branch, passes[1:])
	return l
}

// fold joins the last entry, to which nothing more will be added, to the one before if they are alike.
func (l UndoLog) fold() UndoLog {
	if len(l) < 2 {
		return l
	}
	before, last := &l[len(l)-2], l[len(l)-1]
	if before.Count == 0 || last.Count == 0 || before.First+before.Count != last.First || !before.Each.equal(last.Each) {
		return l
	}
	before.Count += last.Count
	return l[:len(l)-1]
}

// pop takes the newest undo from a log that is not empty. In a damaged log, its branch may be empty.
func (l UndoLog) pop() (rest UndoLog, branch string, passes []int) {
	last := &l[len(l)-1]
	if len(last.Each) == 0 {
		return l[:len(l)-1], last.Branch, nil
	}
	if last.Count > 1 {
		last.Count--
		return append(l, UndoEntry{First: last.First + last.Count, Count: 1, Each: last.Each.clone()}).pop()
	}
	if last.Each, branch, passes = last.Each.pop(); len(last.Each) == 0 {
		l = l[:len(l)-1]
	}
	return l, branch, slices.Insert(passes, 0, last.First)
}

func (l UndoLog) equal(other UndoLog) bool {
	return slices.EqualFunc(l, other, func(a, b UndoEntry) bool {
		return a.Branch == b.Branch && a.First == b.First && a.Count == b.Count && a.Each.equal(b.Each)
	})
}

func (l UndoLog) clone() UndoLog {
	l = slices.Clone(l)
	for i := range l {
		l[i].Each = l[i].Each.clone()
	}
	return l
}
