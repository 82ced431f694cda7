package workflow_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/sagabus/sagabus/saga/workflow"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func define[S any](t testing.TB, steps ...workflow.Step[S]) *workflow.Definition[S] {
	t.Helper()
	d, err := workflow.Define(steps...)
	must(t, err)
	return d
}

// stored returns the instance as another process would read it.
func stored[S any](t testing.TB, i *workflow.Instance[S]) *workflow.Instance[S] {
	t.Helper()
	text, err := json.Marshal(i)
	must(t, err)
	read := new(workflow.Instance[S])
	must(t, json.Unmarshal(text, read))
	return read
}

// advance resumes an instance, whether it waits or is paused.
func advance[S any](ctx context.Context, d *workflow.Definition[S], i *workflow.Instance[S]) error {
	if i.Checkpoint.Status == workflow.Running {
		return d.Resume(ctx, i, nil)
	}
	return d.Resume(ctx, i, "answer")
}

func randomSketches(seed uint64) []*sketch {
	return (&sketcher{Rand: rand.New(rand.NewPCG(seed, 0))}).steps(3, false, false)
}

// compare runs a random workflow in the model, and for real with a stop at every wait and at random
// other steps. It returns how many actions ran.
func compare(t *testing.T, seed uint64, failAt int) int {
	sketches := randomSketches(seed)
	want, wantState := &model{trace: trace{failAt: failAt}}, &tally{}
	wantStatus := want.runAll(sketches, wantState)

	got, dice := &trace{failAt: failAt}, rand.New(rand.NewPCG(seed, uint64(failAt)))
	d := define(t, got.build(sketches, nil)...).PausingIf(func(context.Context, *workflow.Outline) bool { return dice.IntN(4) == 0 })
	i := &workflow.Instance[tally]{}
	err := d.Start(t.Context(), i)
	for err == nil && !i.Checkpoint.Status.Ended() {
		i = stored(t, i)
		err = advance(t.Context(), d, i)
	}
	if err != nil || i.Checkpoint.Status != wantStatus || !slices.Equal(got.actions, want.actions) || !reflect.DeepEqual(lasting(&i.State), lasting(wantState)) {
		t.Fatalf("seed %d, failing at %d: %v\n got %s %v\nwant %s %v\n%s", seed, failAt, err, i.Checkpoint.Status, got.actions, wantStatus, want.actions, d.Mermaid())
	}
	return len(got.actions)
}

// lasting returns the sums of a state, without the parts that were only looked at.
func lasting(state *tally) (sums []uint32) {
	for ; state != nil; state = state.Part {
		sums = append(sums, state.Sum)
	}
	for len(sums) > 0 && sums[len(sums)-1] == 0 {
		sums = sums[:len(sums)-1]
	}
	return sums
}

func TestStoppingAndResumingChangesNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		compare(t, seed, 0)
	}
}

func TestAFailureAtAnyStepUndoesInStrictReverse(t *testing.T) {
	t.Parallel()
	for seed := range uint64(120) {
		whole := &model{}
		if whole.runAll(randomSketches(seed), &tally{}); len(whole.actions) > 25 { // the cost is their square
			continue
		}
		for step := range whole.actions {
			compare(t, seed, step+1)
		}
	}
}

// FuzzCheckpoint gives random recipes damaged checkpoints, with any address in them. Each must be
// refused with an error, or lead somewhere that can be stored and resumed in turn.
func FuzzCheckpoint(f *testing.F) {
	for seed := range uint64(12) {
		d, i := define(f, (&trace{failAt: 6}).build(randomSketches(seed), nil)...), &workflow.Instance[tally]{}
		for err := d.Start(f.Context(), i); !i.Checkpoint.Status.Ended(); err = advance(f.Context(), d, i) {
			must(f, err)
			text, err := json.Marshal(i.Checkpoint)
			must(f, err)
			f.Add(seed, i.Checkpoint.Step, text)
			f.Add(seed+1, i.Checkpoint.Step+"/", text)
		}
	}
	f.Fuzz(func(t *testing.T, seed uint64, address string, text []byte) {
		i := &workflow.Instance[tally]{}
		if json.Unmarshal(text, &i.Checkpoint) != nil {
			return
		}
		i.Checkpoint.Step = address
		d := define(t, (&trace{failAt: 3}).build(randomSketches(seed%16), nil)...).PausingIf(func(context.Context, *workflow.Outline) bool { return true })
		for _, move := range []func(*workflow.Instance[tally]) error{
			func(i *workflow.Instance[tally]) error { return advance(t.Context(), d, i) },
			func(i *workflow.Instance[tally]) error { return d.Cancel(t.Context(), i, "no") },
			func(i *workflow.Instance[tally]) error { return d.Retry(t.Context(), i) },
		} {
			i := stored(t, i)
			err := move(i)
			for n := 0; n < 50 && err == nil; n++ {
				if c := i.Checkpoint; c.Status.Ended() != (c.Step == "") {
					t.Fatalf("an instance that is %s is at step %q", c.Status, c.Step)
				}
				i = stored(t, i)
				err = advance(t.Context(), d, i)
			}
		}
	})
}
