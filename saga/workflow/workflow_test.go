package workflow_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/saga/workflow"
)

type diary struct {
	Items []int
	Lines []string
}

type (
	run  = workflow.Run[diary]
	step = workflow.Step[diary]
)

func returning(name string, result *error) *workflow.Action[diary] {
	return workflow.Do(name, func(_ context.Context, r *run) error {
		r.State.Lines = append(r.State.Lines, r.Occurrence())
		return *result
	})
}

func note(name string) *workflow.Action[diary] { return returning(name, new(error)) }

func wait(name string) *workflow.Action[diary] {
	return workflow.Wait(name, nothing[diary], func(context.Context, *run, string) error { return nil })
}

func items(r *run) []int { return r.State.Items }

func always(*run) bool { return true }

func start(t testing.TB, d *workflow.Definition[diary], items int) *workflow.Instance[diary] {
	t.Helper()
	i := &workflow.Instance[diary]{ID: "i-1", State: diary{Items: make([]int, items)}}
	must(t, d.Start(t.Context(), i))
	return i
}

func expect(t *testing.T, i *workflow.Instance[diary], status workflow.Status, lines ...string) {
	t.Helper()
	if i.Checkpoint.Status != status || !slices.Equal(i.State.Lines, lines) {
		t.Fatalf("it is %s after %q, want %s after %q", i.Checkpoint.Status, i.State.Lines, status, lines)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func TestAMistakeInARecipeNamesItsStep(t *testing.T) {
	for text, steps := range map[string][]step{
		"has no steps":                         nil,
		"l has no steps":                       {workflow.While("l", always)},
		"two steps have the address l/a":       {workflow.While("l", always, note("a"), note("a"))},
		`"a/b" needs a name`:                   {note("a/b")},
		`"" needs a name`:                      {note("")},
		"step a has a nil function":            {workflow.Do[diary]("a", nil)},
		"step number 2 is nil":                 {note("a"), (*workflow.Action[diary])(nil)},
		`two branches called "case x"`:         {workflow.Switch("s", func(*run) string { return "" }).Case("x").Case("x")},
		"step a/undo/b is part of an undo, wh": {note("a").Undo(note("b").Undo(note("c")))},
		"cannot be the point of no return":     {note("a").Undo(workflow.PointOfNoReturn(note("b")))},
	} {
		_, err := workflow.Define(steps...)
		wantError(t, err, text)
	}
}

func TestAChangedRecipeResumesAtTheNamedStepOrSaysWhyNot(t *testing.T) {
	waiting := start(t, define(t, note("a").Undo(note("u")), workflow.Foreach("l", items, wait("w"))), 1)

	grown := stored(t, waiting)
	must(t, define(t, note("new"), note("a"), workflow.Foreach("l", items, note("x"), wait("w"), note("y"))).Resume(t.Context(), grown, ""))
	expect(t, grown, workflow.Completed, "a", "l/y#0")

	for text, changed := range map[string]step{
		"step l/w is not in the recipe":                    workflow.Foreach("l", items, wait("renamed")),
		"step l/w no longer waits":                         workflow.Foreach("l", items, note("w")),
		"step l is of kind while, and was of kind foreach": workflow.While("l", always, wait("w")),
		"step l now has 0 items, and had 1":                workflow.Foreach("l", func(*run) []int { return nil }, wait("w")),
		"step a/undo has to run, but is not in":            workflow.Foreach("l", items, wait("w")),
	} {
		err := define(t, note("a"), changed).Cancel(t.Context(), stored(t, waiting), "")
		if wantError(t, err, text); !errors.As(err, new(*workflow.MismatchError)) {
			t.Errorf("%v is no MismatchError", err)
		}
	}
}

func TestALoopThatGrowsItsOwnCollectionIsStopped(t *testing.T) {
	d := define(t, workflow.Foreach("l", items, workflow.Do("grow", func(_ context.Context, r *run) error {
		r.State.Items = append(r.State.Items, 0)
		return nil
	})))
	wantError(t, d.Start(t.Context(), &workflow.Instance[diary]{State: diary{Items: []int{0}}}), "step l now has 2 items, and had 1")
}

func TestAFailingUndoIsStuckUntilItIsRetried(t *testing.T) {
	refusal := workflow.Fail("not now")
	d := define(t, note("a").Undo(note("u")), note("b").Undo(note("first"), returning("second", &refusal)), wait("w"))
	i := start(t, d, 0)
	must(t, d.Cancel(t.Context(), i, "asked"))
	expect(t, i, workflow.Stuck, "a", "b", "b/undo/first", "b/undo/second")
	if c := i.Checkpoint; c.Obstacle.Reason != "not now" || c.Failure.Reason != "asked" || c.Failure.Step != "w" {
		t.Errorf("the obstacle is %+v, and the failure %+v", c.Obstacle, c.Failure)
	}
	refusal, i = nil, stored(t, i)
	must(t, d.Retry(t.Context(), i))
	expect(t, i, workflow.Cancelled, "a", "b", "b/undo/first", "b/undo/second", "b/undo/second", "a/undo/u")
}

func TestPastThePointOfNoReturnNothingIsUndone(t *testing.T) {
	refusal := workflow.Fail("not now")
	d := define(t, note("a").Undo(note("u")), workflow.PointOfNoReturn(wait("w")), returning("b", &refusal))
	i := start(t, d, 0)
	wantError(t, d.Cancel(t.Context(), i, ""), "past its point of no return")
	must(t, d.Resume(t.Context(), i, ""))
	expect(t, i, workflow.Stuck, "a", "b")
	refusal = nil
	must(t, d.Retry(t.Context(), i))
	expect(t, i, workflow.Completed, "a", "b", "b")
}

func TestAFaultIsNoFailure(t *testing.T) {
	for text, result := range map[string]error{
		"step b: the disk is full":     errors.New("the disk is full"),
		"step b: it cannot break":      workflow.Break,
		"step b: it cannot suspend":    workflow.Suspend,
		`it has no branch "elsewhere"`: workflow.Take("elsewhere"),
	} {
		i := &workflow.Instance[diary]{}
		wantError(t, define(t, note("a").Undo(note("u")), returning("b", &result)).Start(t.Context(), i), text)
		expect(t, i, workflow.Running, "a", "b")
	}
}

func TestWhatAStatusForbidsIsRefused(t *testing.T) {
	d, ctx := define(t, wait("w")), t.Context()
	i := start(t, d, 0)
	wantError(t, d.Resume(ctx, i, 7), "step w: it waits for a string, and was given a int")
	refusals := []error{d.Start(ctx, i), d.Retry(ctx, i), d.Resume(ctx, &workflow.Instance[diary]{}, "")}
	must(t, d.Resume(ctx, i, ""))
	for n, err := range append(refusals, d.Resume(ctx, i, ""), d.Cancel(ctx, i, "")) {
		if !errors.Is(err, workflow.ErrStatus) {
			t.Errorf("call %d returned %v", n, err)
		}
	}
}

func TestALoopThatNeverWaitsEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	d := define(t, workflow.While("l", always, workflow.Do("a", func(context.Context, *run) error { cancel(); return nil })))
	if err := d.Start(ctx, &workflow.Instance[diary]{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// atPass returns an instance that waits in the given pass of a loop, with undos owed by each before it.
func atPass(t testing.TB, pass int) (*workflow.Definition[diary], []byte) {
	quiet := workflow.Do("quiet", nothing[diary])
	three := func(*run) []int { return make([]int, 3) }
	d := define(t, workflow.While("l", always, workflow.Foreach("inner", three, workflow.Do("a", nothing[diary]).Undo(quiet)), wait("w").Undo(quiet)))
	i := start(t, d, 0)
	for range pass {
		must(t, d.Resume(t.Context(), i, ""))
	}
	text, err := json.Marshal(i)
	must(t, err)
	return d, text
}

func TestTheCheckpointDoesNotGrowWithTheLoop(t *testing.T) {
	_, early := atPass(t, 10)
	if _, late := atPass(t, 1000); len(late) > len(early)+20 {
		t.Errorf("at pass 10:\n%s\nat pass 1,000:\n%s", early, late)
	}
}

func BenchmarkResume(b *testing.B) {
	for _, pass := range []int{10, 1000} {
		b.Run(fmt.Sprint("pass=", pass), func(b *testing.B) {
			d, text := atPass(b, pass)
			for b.Loop() {
				var i workflow.Instance[diary]
				must(b, json.Unmarshal(text, &i))
				must(b, d.Resume(b.Context(), &i, ""))
				_, err := json.Marshal(&i)
				must(b, err)
			}
		})
	}
}

func TestNamesStayTextInADiagram(t *testing.T) {
	if diagram := define(t, note(`"]; click <b>`)).Mermaid(); !strings.Contains(diagram, `s1["#34;#93;#59; click #60;b#62;"]`) {
		t.Error(diagram)
	}
}

func TestTheEngineImportsOnlyTheStandardLibrary(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.Name}}{{end}}", ".").Output()
	if must(t, err); strings.TrimSpace(string(out)) != "workflow" {
		t.Errorf("it needs %s", out)
	}
}
