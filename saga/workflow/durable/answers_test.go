package durable_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/transport"
)

func nap(name string) step {
	return durable.Sleep(name, func(_ *run, now time.Time) time.Time { return now.Add(time.Hour) })
}

func TestAnAnswerTwoStepsEarlyOutlastsARestart(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		flow := defineParts(events, version(1, nap("nap"), ask("ask"), durable.Await("wait", onEvent())))
		w.deploy(flow)
		w.Deliver(begin{ID: "j"}, event{ID: "j", Text: "early"})
		w.deploy(flow)
		w.Advance(time.Hour - time.Second)
		rig.Equal(t, "deadline", w.at(workflow.Waiting, "nap").Deadline, w.Clock.Now().Add(time.Second))
		w.Advance(time.Second)
		w.reply("ask", yes{"asked"})
		w.completed("asked", "early")
	})
}

func TestAnEventBeforeTheStartIsHeldForIt(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.deploy(defineParts(events, version(1, durable.Await("wait", onEvent()))))
		w.Deliver(event{ID: "j", Text: "first"})
		w.Deliver(begin{ID: "j"})
		w.completed("first")
	})
}

func TestEachPassNeedsItsOwnReply(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.deploy(defineParts(lateNotes[yes](), version(1, workflow.Foreach("l", items, ask("ask").Timeout(time.Hour, note("gave-up"))))))
		w.Deliver(begin{"j", 4})
		w.reply("l/ask#0", yes{"ok"})
		w.reply("l/ask#0", yes{"ok"})
		w.reply("l/ask#0", yes{"second"})
		w.Advance(time.Hour)
		w.reply("l/ask#1", yes{"slow"})
		w.Advance(time.Hour - time.Second)
		w.reply("l/ask#2", yes{"ok"})
		w.Advance(time.Hour - time.Second) // the timeout of the pass before is void
		w.reply("l/ask#3", yes{"ok"})
		w.completed("ok", "l/ask/timeout/gave-up#1", "ok", "ok")
		w.handledLate("{second} ", "{slow} ")
		w.parked(store.Late, `{"Text":"ok"}`)
	})
}

func TestEachPassNeedsItsOwnEvent(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.deploy(defineParts(events, lateNotes[event](), version(1,
			workflow.Foreach("l", items, durable.Await("wait", onEventFor("l")).Timeout(time.Hour, note("gave-up"))))))
		w.Deliver(begin{"j", 4}, event{"j", 3, "early"}, event{"j", 3, "early"}, event{"j", 9, "stray"}, event{"j", 8, "stray"},
			event{"j", 0, "first"}, event{"j", 0, "first"}, event{"j", 0, "reworded"})
		w.Advance(time.Hour)
		w.Deliver(event{"j", 1, "slow"})
		w.handledLate("{j 0 reworded} ", "{j 1 slow} ")

		w.Deliver(event{"j", 2, "third"})
		w.Deliver(event{"j", 2, "afterwards"})
		w.completed("first", "l/wait/timeout/gave-up#1", "third", "early")
		w.handledLate("{j 0 reworded} ", "{j 1 slow} ", "{j 2 afterwards} completed", "{j 8 stray} completed", "{j 9 stray} completed")
		w.parked(store.Late, `{"ID":"j","For":3,"Text":"early"}`, `{"ID":"j","For":0,"Text":"first"}`)
	})
}

func TestEventsInAnyOrderAndWithRepeatsEachFindTheirWait(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		const jobs, passes = 20, 6
		inFan := durable.On(func(r *run, m event) error {
			r.State.Items[r.Index("fan")] = m.For
			return nil
		}).Match(func(r *run) string { return fmt.Sprint(passes + r.Index("fan")) }, func(m event) string { return fmt.Sprint(m.For) })
		w.deploy(defineParts(events, durable.Version(1,
			workflow.Foreach("l", items, durable.Await("wait", onEventFor("l"))),
			durable.FanOut("fan", items, durable.Await("each", inFan)),
			durable.Publish("report", func(r *run) report { return report{r.State.ID, append(r.State.Notes, fmt.Sprint(r.State.Items))} }))))
		for seed := range uint64(jobs) {
			id, dice := fmt.Sprint("seed ", seed), rand.New(rand.NewPCG(seed, 0))
			messages := []handler.Message{begin{id, passes}}
			for n := range 2 * passes {
				for range 1 + dice.IntN(2) {
					messages = append(messages, event{id, n, fmt.Sprint(n)})
				}
			}
			for _, i := range dice.Perm(len(messages)) {
				w.Send(messages[i])
			}
		}
		w.Settle()
		reports := rig.Sent[report](w.World)
		for _, r := range reports {
			rig.Equal(t, r.ID, r.Notes, []string{"0", "1", "2", "3", "4", "5", "[6 7 8 9 10 11]"})
		}
		rig.Equal(t, "reports", len(reports), jobs)
		w.parked(store.Dead)
	})
}

func TestAnAnswerThatIsBothRepliedAndPublishedCountsOnce(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.deploy(defineParts(events, lateNotes[event](), version(1, send("pay").Await(onEvent()), ask("ask"))))
		w.Deliver(begin{ID: "j"})
		w.reply("pay", event{ID: "j", Text: "paid"})
		w.Deliver(event{ID: "j", Text: "paid"})
		w.handledLate()
		w.reply("ask", yes{"ok"})
		w.reply("pay", event{ID: "j", Text: "paid"})
		w.completed("paid", "ok")
		w.handledLate("{j 0 paid} completed")
	})
}

func TestWithoutALateHandlerNothingVanishes(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.deploy(defineParts(events, version(1, note("a").Undo(nap("nap")), ask("ask").Timeout(time.Minute), durable.Await("wait", onEvent()))))
		w.Deliver(begin{ID: "j"}, event{ID: "j", Text: "kept"})
		w.Advance(time.Minute)
		id := w.at(workflow.Waiting, "a/undo/nap").ID
		w.reply("ask", yes{"while undoing"})
		w.Advance(time.Hour)
		w.reply("ask", yes{"afterwards"})
		w.ended("failed at ask: no answer within 1m")
		w.parked(store.Late, `{"ID":"j","For":0,"Text":"kept"}`, `{"Text":"while undoing"}`, `{"Text":"afterwards"}`)
		for _, p := range w.Parked(store.Late) {
			rig.Equal(t, "instance", p.Instance.String(), id)
		}
	})
}

func TestAnAnswerCanBranchOrLeaveTheWaitOpen(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		progress := durable.On(func(*run, yes) error { return workflow.Suspend })
		w.deploy(define(send("ask").Await(progress, durable.On(func(*run, no) error { return nil }).Then(note("sorry")))))
		w.Deliver(begin{ID: "j"})
		w.reply("ask", yes{"working on it"})
		w.reply("ask", no{})
		w.completed("ask/no/sorry")
	})
}

func TestRemindersLeaveTheWaitOpen(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.deploy(define(ask("first").Remind(time.Hour, send("again")), ask("second").Timeout(3*time.Hour, nap("nap")).Remind(time.Hour, send("again"))))
		w.Deliver(begin{ID: "j"})
		w.Advance(time.Hour)
		rig.Equal(t, "awaited", w.at(workflow.Waiting, "first").Awaits, []string{"yes", "no"})
		w.reply("first", yes{"to the reminder"})
		for range 5 {
			w.Advance(time.Hour)
		}
		w.completed("to the reminder")
		rig.Equal(t, "requests and reminders", []int{len(w.requests("first")), len(w.requests("second"))}, []int{2, 3})
	})
}

func TestADeadlineCanComeFromTheState(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		anHourEach := func(r *run, now time.Time) time.Time {
			if len(r.State.Items) == 0 {
				return time.Time{}
			}
			return now.Add(time.Duration(len(r.State.Items)) * time.Hour)
		}
		past := func(_ *run, now time.Time) time.Time { return now.Add(-time.Hour) }
		w.deploy(define(ask("first").TimeoutAt(anHourEach, note("gave-up")), ask("second").TimeoutAt(past)))
		w.Deliver(begin{"j", 3})
		w.Advance(3*time.Hour - time.Second)
		w.at(workflow.Waiting, "first")
		w.Advance(time.Second)
		w.ended("failed at second: no answer by its deadline")

		w.Deliver(begin{"unset", 0})
		rig.Contains(t, rig.One(t, w.Parked(store.Retrying)).Reason, "step first: its TimeoutAt gives the zero time")
	})
}

func TestAllUndoesWhatWasAnsweredAndWhatIsUnsure(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		part := func(name string) *durable.Wait[job] {
			return send(name).Await(onYes().Undo(o.call("back")), onNo()).UndoIfUnsure(o.call("check"))
		}
		w.deploy(define(durable.All("all", part("stock"), part("pay"), part("fraud"))))
		w.Deliver(begin{ID: "j"})
		requests := w.requests("all")
		w.replyTo(requests[0], yes{})
		w.replyTo(requests[1], no{"declined"})
		w.ended("failed at all: declined")
		o.want(t, "all/fraud undo if unsure/check", "all/stock undo yes/back")
	})
}

func TestAFanOutGathersOneAnswerForEachItem(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		gather := durable.On(func(r *run, m yes) error { return write(r, fmt.Sprint(r.Index("fan"), m.Text)) }).Undo(o.call("back"))
		numbered := func(r *run) handler.SendOption { return handler.WithHeader("item", fmt.Sprint(r.Index("fan"))) }
		w.deploy(define(durable.FanOut("fan", items, send("each").With(numbered).Await(gather)), ask("ask")))
		w.Deliver(begin{"j", 3})
		requests := map[string]transport.Outgoing{}
		for _, m := range w.requests("fan") {
			requests[m.Headers["item"]] = m
		}
		w.replyTo(requests["2"], yes{"c"})
		w.replyTo(requests["2"], yes{"d"})
		w.replyTo(requests["0"], yes{"a"})
		w.at(workflow.Waiting, "fan")
		w.replyTo(requests["1"], yes{"a"})
		rig.Equal(t, "notes", w.at(workflow.Waiting, "ask").State.Notes, []string{"2c", "0a", "1a"})
		w.Deliver(abort{"j"})
		o.want(t, "fan/each undo yes/back#1", "fan/each undo yes/back#0", "fan/each undo yes/back#2")

		w.Deliver(begin{"empty", 0})
		rig.Equal(t, "jobs past the fan-out", len(w.requests("ask")), 2)
	})
}

func TestAFanOutCanSettleForItsFirstAnswer(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		enough := durable.On(func(*run, yes) error { return workflow.Proceed })
		w.deploy(defineParts(lateNotes[yes](), version(1, durable.FanOut("fan", items, send("each").Await(enough)), ask("ask"))))
		w.Deliver(begin{"j", 2})
		w.replyTo(w.requests("fan")[1], yes{"first"})
		w.replyTo(w.requests("fan")[0], yes{"second"})
		w.at(workflow.Waiting, "ask")
		w.handledLate("{second} ")
	})
}

func TestWhatIsKeptIsBounded(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.deploy(defineParts(events, version(1, workflow.Foreach("l", items, durable.Await("wait", onEventFor("l"))))))
		w.Send(begin{"j", 2})
		for n := range durable.MaxKept + 1 {
			w.Send(event{ID: "j", For: 2 + n})
		}
		w.Settle()
		rig.Contains(t, rig.One(t, w.Parked(store.Waiting)).Reason, "keeps 250 answers")
		w.Deliver(event{"j", 0, "a"}, event{"j", 1, "b"})
		w.completed("a", "b")
	})
}

func TestAnyOfSeveralEventsStartsItHoweverTheyRace(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		const jobs = 50
		flow := durable.Define("job",
			durable.StartedBy(correlation.By(jobID, func(m begin) string { return m.ID }), nil),
			durable.StartedBy(correlation.By(jobID, func(m abort) string { return m.ID }), nil),
			durable.StartedBy(correlation.By(jobID, func(m *event) string { return m.ID }), nil),
			version(1, durable.All("all",
				durable.Await("a", durable.On(func(r *run, _ begin) error { return write(r, "x") })),
				durable.Await("b", durable.On(func(r *run, _ *abort) error { return write(r, "x") })),
				durable.Await("c", onEvent()),
			).Timeout(time.Hour)))
		w.deploy(flow)
		w.Start(handler.Config{}, flow)
		for n := range jobs {
			id := fmt.Sprint(n)
			for i := range 3 {
				w.Send([]handler.Message{begin{ID: id}, abort{id}, event{ID: id, Text: "x"}}[(n+i)%3])
			}
		}
		w.Settle()
		reports := rig.Sent[report](w.World)
		for _, r := range reports {
			rig.Equal(t, "notes", r.Notes, []string{"x", "x", "x"})
		}
		rig.Equal(t, "reports and parked messages", []int{len(reports), w.Count("{parked}")}, []int{jobs, 0})
	})
}

func TestAWorkflowStartsOnceUnlessItIsRestartable(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.deploy(define(ask("ask")))
		w.Deliver(begin{ID: "j"}, begin{ID: "j"})
		w.reply("ask", yes{"ok"})
		w.Advance(30 * 24 * time.Hour)
		w.Sweep()
		w.Deliver(begin{ID: "j"})
		w.completed("ok")
		rig.Equal(t, "requests", len(w.requests("ask")), 1)

		w.deploy(define(ask("again")).Restartable())
		w.Deliver(begin{ID: "k"})
		first := w.requests("again")[0]
		w.replyTo(first, yes{"first run"})
		w.Deliver(begin{ID: "k"})
		w.replyTo(first, yes{"first run"})
		rig.Equal(t, "requests and reports", []int{len(w.requests("again")), len(rig.Sent[report](w.World))}, []int{2, 2})
	})
}
