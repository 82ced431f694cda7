package durable_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/transport"
)

func TestAddingStepsIsSafeForThoseThatWait(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		const jobs = 100
		wait := durable.Await("wait", onEvent())
		w.deploy(defineParts(events, version(1, note("a"), wait, note("z"))))
		for n := range jobs {
			w.Send(begin{ID: fmt.Sprint(n)})
		}
		w.Settle()
		w.deploy(defineParts(events, version(1, note("a"), note("before"), wait, note("after"), note("z"))))
		for n := range jobs {
			w.Send(event{ID: fmt.Sprint(n), Text: "answer"})
		}
		w.Settle()
		reports := rig.Sent[report](w.World)
		for _, r := range reports {
			rig.Equal(t, "notes", r.Notes, []string{"a", "answer", "after", "z"})
		}
		rig.Equal(t, "reports", len(reports), jobs)
	})
}

func TestVersionsRunSideBySide(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.deploy(define(ask("old")))
		w.Deliver(begin{ID: "j"})
		w.deploy(defineParts(version(2, ask("new")), version(1, ask("old"))))
		w.Deliver(begin{ID: "k"})
		rig.Equal(t, "version", w.at(workflow.Waiting, "old").Version, 1)
		w.reply("old", yes{"1"})
		w.reply("new", yes{"2"})
		rig.Equal(t, "reports", rig.Sent[report](w.World), []report{{"j", []string{"1"}}, {"k", []string{"2"}}})
	})
}

func TestADeployThatDoesNotFitLosesNothing(t *testing.T) {
	fewer := func(r *run) []int { return r.State.Items[1:] }
	fan := func(items func(*run) []int) step { return durable.FanOut("fan", items, ask("each")) }
	original := workflow.Foreach("l", items, fan(items))
	for reason, broken := range map[string]part{
		"runs version 1, which this build lacks": version(2, original),
		"step l/fan is not in the recipe":        version(1, workflow.Foreach("renamed", items, fan(items))),
		"step l now has 0 items, and had 1":      version(1, workflow.Foreach("l", fewer, fan(items))),
		"step l/fan now has 0 items, and had 1":  version(1, workflow.Foreach("l", items, fan(fewer))),
		"step l/fan no longer has the same":      version(1, workflow.Foreach("l", items, durable.All("fan", ask("each")))),
		"step l/fan is of kind sleep":            version(1, workflow.Foreach("l", items, nap("fan")), ask("other")),
	} {
		t.Run(reason, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				w.deploy(define(original))
				w.Deliver(begin{"j", 1})
				w.deploy(defineParts(broken))
				w.reply("l/fan#0", yes{"answer"})
				w.Advance(time.Hour)
				rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, reason)
				w.deploy(define(original))
				w.retryDead()
				w.completed("answer")
			})
		})
	}
}

func TestAnAnswerFromAnUnknownSourceCanBeRefused(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		signed := handler.Middleware{Admit: func(e handler.Envelope) error {
			if e.Type() == "event" && e.Headers["signature"] == "" {
				return errors.New("unsigned")
			}
			return nil
		}}
		w.flow = defineParts(events, version(1, ask("ask"), durable.Await("wait", onEvent())))
		w.Start(handler.Config{Middleware: []handler.Middleware{signed}}, w.flow)
		w.Deliver(begin{ID: "j"}, event{ID: "j", Text: "unsigned"})
		w.Send(yes{"guessed"}, handler.WithHeader(transport.HeaderInReplyTo, w.at(workflow.Waiting, "ask").ID))
		w.Send(event{ID: "j", Text: "signed"}, handler.WithHeader("signature", "x"))
		w.reply("ask", yes{"ok"})
		w.completed("ok", "signed")
		rig.Equal(t, "dead letters", len(w.Parked(store.Dead)), 2)
	})
}

func TestAnInstantAnswerFindsItsWorkflowAndCountsOnce(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.Start(handler.Config{Queue: service}, handler.Handle(func(_ context.Context, s *handler.Scope, m request) error {
			s.Reply(yes{m.At}, handler.WithID(m.At))
			s.Reply(yes{m.At}, handler.WithID(m.At))
			return nil
		}))
		w.deploy(define(workflow.Foreach("l", items, ask("ask"))))
		w.Deliver(begin{"j", 2})
		w.completed("l/ask#0", "l/ask#1")
		w.parked(store.Late)
	})
}

func TestAMistakeIsAnErrorFromNewBus(t *testing.T) {
	type leaky struct {
		ID   string
		Done func()
	}
	leakyID := correlation.NewKey("id", func(l *leaky) *string { return &l.ID })
	await := func(name string) *durable.Wait[job] { return durable.Await(name, onEvent()) }
	withEvents := func(steps ...step) handler.Handler { return defineParts(events, version(1, steps...)) }
	w := rig.New(t, testenv.SQLitePath(t))
	for text, flow := range map[string]handler.Handler{
		"workflow job: it has no steps":              defineParts(),
		"add durable.StartedBy":                      durable.Define("job", version(1)),
		"version 1 needs a number of its own":        defineParts(version(1), version(1)),
		"version 1: two steps have the address a":    define(note("a"), ask("a")),
		"step a: it sends no request, so event need": define(await("a")),
		"it receives event, but no step waits":       withEvents(),
		"yes has a late handler, but no step":        defineParts(lateNotes[yes](), version(1)),
		"abort cancels it, so it cannot":             define(durable.Await("a", durable.On(func(*run, abort) error { return nil }))),
		"step l/a: it waits more than once":          withEvents(workflow.Foreach("l", items, await("a"))),
		"step f: it waits more than once":            withEvents(durable.FanOut("f", items, await("a"))),
		"step l/a/undo/u: it waits more than once":   withEvents(workflow.Foreach("l", items, note("a").Undo(await("u")))),
		"step b: it could take the event event":      withEvents(workflow.If("if", func(*run) bool { return true }, await("a")), await("b")),
		"step a/timeout/b: it could take":            withEvents(await("a").Timeout(time.Hour, await("b"))),
		"step a/undo/u: it could take":               withEvents(note("a").Undo(await("u")), await("b")),
		"step a: it waits for nothing":               define(send("a").Await()),
		"step a: it lists yes twice":                 define(send("a").Await(onYes(), onYes())),
		"step a: it can have one Timeout":            define(ask("a").Timeout(0)),
		"step a: it can have one Remind":             define(ask("a").Remind(time.Hour, nil)),
		`step all: its wait "a" has a timeout`:       define(durable.All("all", ask("a").Timeout(time.Hour))),
		`two of its waits are called "a"`:            define(durable.All("all", ask("a"), ask("a"))),
		"UndoIfUnsure belongs on the waits inside":   define(durable.All("all", ask("a"), ask("b")).UndoIfUnsure(note("u"))),
		"step a: it has a nil function":              define(durable.Call[job]("a", nil)),
		`step a: the queue ""`:                       define(durable.Send("a", "", func(*run) yes { return yes{} })),
		"leaky.Done is a func": durable.Define("leaky", durable.StartedBy(correlation.By(leakyID, func(m begin) string { return m.ID }), nil),
			durable.Version(1, durable.Publish("a", func(*workflow.Run[leaky]) yes { return yes{} }))),
	} {
		_, err := handler.NewBus(handler.Config{Queue: "q", Transport: w.Transport, Store: w.Store}, flow)
		rig.Fails(t, err, text)
	}
	// Branches exclude each other, so their waits need no Match.
	w.Start(handler.Config{}, withEvents(workflow.If("if", func(*run) bool { return true }, await("a")).Else(await("b"))))
}
