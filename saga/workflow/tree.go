package workflow

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxName keeps addresses, and so checkpoints, small.
const maxName = 100

// A tree is a recipe in which every step has its place and its address.
type tree struct {
	root     *block
	steps    map[string]*node  // by address
	undos    map[string]*block // by address
	mistakes []error
}

// A node is a step at one place.
type node struct {
	Outline
	spec     *spec
	block    *block
	next     *node
	owners   []*node // the steps that it is inside, outermost first: one for each frame
	branches []*block
}

// A block is a list of steps.
type block struct {
	name, address string
	undo          bool
	owner         *node // nil for the recipe itself
	first         *node
	outline       []Outline
}

func (n *node) branch(name string) *block {
	if at := slices.IndexFunc(n.branches, func(b *block) bool { return b.name == name }); at >= 0 {
		return n.branches[at]
	}
	return nil
}

func newTree(steps []*spec) *tree {
	t := &tree{root: &block{}, steps: map[string]*node{}, undos: map[string]*block{}}
	if t.fill(t.root, steps); len(steps) == 0 {
		t.mistakef("the workflow has no steps")
	}
	return t
}

func (t *tree) mistakef(format string, args ...any) {
	t.mistakes = append(t.mistakes, fmt.Errorf(format, args...))
}

func join(parent, name string) string {
	if parent == "" || name == "" {
		return parent + name
	}
	return parent + "/" + name
}

func (t *tree) fill(b *block, steps []*spec) {
	link := &b.first
	for i, s := range steps {
		if s == nil {
			t.mistakef("step %s is nil", join(b.address, fmt.Sprint("number ", i+1)))
			continue
		}
		n := t.place(b, s)
		*link, link = n, &n.next
		b.outline = append(b.outline, n.Outline)
	}
}

func (t *tree) place(b *block, s *spec) *node {
	n := &node{spec: s, block: b, Outline: Outline{Name: s.name, Address: join(b.address, s.name), Kind: s.kind, Detail: s.detail, NoReturn: s.noReturn}}
	if b.owner != nil {
		n.owners, n.InUndo = append(slices.Clip(b.owner.owners), b.owner), b.undo || b.owner.InUndo
	}
	if s.detail != nil {
		n.Note = s.detail.String()
	}
	t.check(n)
	t.steps[n.Address] = n
	for _, each := range s.branches {
		inner := &block{name: each.name, address: join(n.Address, each.name), undo: each.undo, owner: n}
		switch {
		case n.branch(each.name) != nil:
			t.mistakef("step %s has two branches called %q; keep one", n.Address, each.name)
		case each.undo && n.InUndo:
			t.mistakef("step %s is part of an undo, which is never undone itself; remove its undo", n.Address)
		case len(each.steps) == 0 && (each.undo || each.name == ""):
			t.mistakef("%s has no steps", inner.address)
		case each.undo:
			t.undos[inner.address] = inner
		}
		t.fill(inner, each.steps)
		n.branches = append(n.branches, inner)
		n.Branches = append(n.Branches, Branch{inner.name, inner.address, inner.undo, inner.outline})
	}
	return n
}

func (t *tree) check(n *node) {
	switch name := n.Name; {
	case name == "" || len(name) > maxName || !utf8.ValidString(name) || strings.ContainsAny(name, "/#") || strings.ContainsFunc(name, unicode.IsControl):
		t.mistakef("step %q needs a name of 1 to %d bytes of printable text, with no / or #", n.Address, maxName)
	case t.steps[n.Address] != nil:
		t.mistakef("two steps have the address %s; give each its own name", n.Address)
	case n.spec.incomplete:
		t.mistakef("step %s has a nil function", n.Address)
	case n.NoReturn && n.InUndo:
		t.mistakef("step %s is part of an undo, so it cannot be the point of no return", n.Address)
	}
}
