package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"

	"github.com/sagabus/sagabus/saga/workflow"
)

// A sketch is a random step. It can be built as a real one, and be run by a plain recursive model.
type sketch struct {
	name, kind string
	n          int           // a loop's passes
	jump       workflow.Jump // what an action returns at times
	branches   [][]*sketch
	undo       []*sketch
}

// A tally is a state in which every step and its order leave a mark, and that decides every branch.
type tally struct {
	Sum  uint32
	Part *tally
}

func (t *tally) part() *tally {
	if t.Part == nil {
		t.Part = &tally{}
	}
	return t.Part
}

type sketcher struct {
	*rand.Rand
	names int
}

func (g *sketcher) steps(depth int, inLoop, inUndo bool) (steps []*sketch) {
	for range 1 + g.IntN(3) {
		g.names++
		kinds := []string{"do", "wait", "if", "switch", "while", "foreach", "sub"}
		if depth == 0 {
			kinds = kinds[:2]
		}
		s := &sketch{name: fmt.Sprint("s", g.names), kind: kinds[g.IntN(len(kinds))], n: g.IntN(4)}
		for range map[string]int{"if": 2, "switch": 3, "while": 1, "foreach": 1, "sub": 1}[s.kind] {
			s.branches = append(s.branches, g.steps(depth-1, inLoop || s.kind == "while" || s.kind == "foreach", inUndo))
		}
		if s.branches == nil && !inUndo && g.IntN(3) > 0 {
			s.undo = g.steps(g.IntN(2), false, true)
		}
		if jumps := []workflow.Jump{workflow.Return, workflow.Stop, workflow.Break, workflow.Continue}; g.IntN(5) == 0 {
			if s.jump = jumps[g.IntN(4)]; !inLoop {
				s.jump = jumps[g.IntN(2)]
			}
		}
		steps = append(steps, s)
	}
	return steps
}

// A trace lists the actions that have run. The one with the number failAt fails, if it is no undo.
type trace struct {
	actions []string
	failAt  int
}

func (t *trace) act(s *sketch, state *tally, passes []int, undoing bool) error {
	action := fmt.Sprint(s.name, passes)
	if t.actions = append(t.actions, action); len(t.actions) == t.failAt && !undoing {
		return workflow.Fail("planned")
	}
	if state.Sum = crc32.Update(state.Sum, crc32.IEEETable, []byte(action)); s.jump != "" && state.Sum%2 == 0 {
		return s.jump
	}
	return nil
}

func (t *trace) build(sketches []*sketch, loops []string) (steps []workflow.Step[tally]) {
	for _, s := range sketches {
		steps = append(steps, t.buildOne(s, loops))
	}
	return steps
}

func (t *trace) buildOne(s *sketch, loops []string) workflow.Step[tally] {
	type run = workflow.Run[tally]
	if s.kind == "while" || s.kind == "foreach" {
		loops = append(slices.Clip(loops), s.name)
	}
	branch := func(i int) []workflow.Step[tally] { return t.build(s.branches[i], loops) }
	act := func(_ context.Context, r *run) error {
		var passes []int
		for _, loop := range loops {
			passes = append(passes, r.Index(loop))
		}
		return t.act(s, r.State, passes, r.Failure() != nil)
	}
	action := workflow.Do(s.name, act)
	switch s.kind {
	case "if":
		return workflow.If(s.name, func(r *run) bool { return r.State.Sum%2 == 0 }, branch(0)...).Else(branch(1)...)
	case "switch":
		return workflow.Switch(s.name, func(r *run) string { return fmt.Sprint(r.State.Sum % 3) }).Case("0", branch(0)...).Case("1", branch(1)...).Default(branch(2)...)
	case "while":
		return workflow.While(s.name, func(r *run) bool { return r.Index(s.name) < s.n+int(r.State.Sum%2) }, branch(0)...)
	case "foreach":
		return workflow.Foreach(s.name, func(*run) []int { return make([]int, s.n) }, branch(0)...)
	case "sub":
		return workflow.Sub(s.name, func(r *run) *tally { return r.State.part() }, branch(0)...)
	case "wait":
		action = workflow.Wait(s.name, nothing[tally], func(ctx context.Context, r *run, _ string) error { return act(ctx, r) })
	}
	if s.undo != nil {
		return action.Undo(t.build(s.undo, loops)...)
	}
	return action
}

func nothing[S any](context.Context, *workflow.Run[S]) error { return nil }

// A model runs sketches on the call stack, and never stops.
type model struct {
	trace
	undos   []func()
	undoing bool
}

func (m *model) runAll(sketches []*sketch, state *tally) workflow.Status {
	if _, failed := errors.AsType[*workflow.Failure](m.run(sketches, state, nil)); !failed {
		return workflow.Completed
	}
	m.undoing = true
	for _, undo := range slices.Backward(m.undos) {
		undo()
	}
	return workflow.Failed
}

func (m *model) run(sketches []*sketch, state *tally, passes []int) (result error) {
	for _, s := range sketches {
		switch s.kind {
		case "if", "switch":
			result = m.run(s.branches[int(state.Sum%uint32(len(s.branches)))], state, passes)
		case "sub":
			if result = m.run(s.branches[0], state.part(), passes); errors.Is(result, workflow.Return) {
				result = nil
			}
		case "while", "foreach":
			result = m.loop(s, state, passes)
		default:
			result = m.act(s, state, passes, m.undoing)
			if _, failed := errors.AsType[*workflow.Failure](result); !failed && s.undo != nil {
				m.undos = append(m.undos, func() { _ = m.run(s.undo, state, passes) }) // a jump only ends the undo
			}
		}
		if result != nil {
			return result
		}
	}
	return nil
}

func (m *model) loop(s *sketch, state *tally, passes []int) error {
	for i := 0; i < s.n || s.kind == "while" && i < s.n+int(state.Sum%2); i++ {
		switch result := m.run(s.branches[0], state, append(slices.Clip(passes), i)); {
		case errors.Is(result, workflow.Break):
			return nil
		case result != nil && !errors.Is(result, workflow.Continue):
			return result
		}
	}
	return nil
}
