package durable_test

import (
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

func TestALateAnswerThatIsToldAgainIsHandledOnce(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.deploy(defineParts(events, lateNotes[event](), version(1, send("pay").Await(onEvent()).Timeout(time.Hour, nap("nap")))))
		w.Deliver(begin{ID: "j"})
		w.Advance(time.Hour)
		payment := event{ID: "j", Text: "slow"}
		w.reply("pay", payment)
		w.reply("pay", payment)
		w.Deliver(payment)
		w.handledLate("{j 0 slow} ")
	})
}

func TestLateAnswersDoNotMakeItForgetOneThatItHasTaken(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.deploy(defineParts(events, version(1, send("pay").Await(onEvent()), nap("nap"))))
		payment := event{ID: "j", Text: "paid"}
		w.Send(begin{ID: "j"})
		w.Send(payment)
		for n := range 100 {
			w.Send(event{ID: "j", For: 1 + n})
		}
		w.Settle()
		w.deploy(defineParts(events, lateNotes[event](), version(1, send("pay").Await(onEvent()), nap("nap"))))
		w.Deliver(payment)
		w.handledLate()
	})
}

func TestARepeatIsStillKnownOnceAWideFanOutIsOver(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.deploy(defineParts(events, lateNotes[event](), version(1, durable.FanOut("fan", items, durable.Await("each", onEventFor("fan"))), nap("nap"))))
		w.Send(begin{"j", 100})
		for n := range 100 {
			w.Send(event{ID: "j", For: n})
		}
		w.Settle()
		w.Deliver(event{ID: "j", For: 0}, event{ID: "j", For: 1, Text: "second"})
		w.handledLate("{j 1 second} ")
		w.parked(store.Late, `{"ID":"j","For":0,"Text":""}`)
	})
}

type renamedEvent event

func (renamedEvent) MessageName() string   { return "renamed" }
func (renamedEvent) FormerNames() []string { return []string{"event"} }

func TestARepeatIsStillKnownOnceItsMessageIsRenamed(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.deploy(defineParts(events, version(1, send("pay").Await(onEvent()), nap("nap"))))
		w.Deliver(begin{ID: "j"}, event{ID: "j", Text: "paid"})
		w.deploy(defineParts(durable.Receives(correlation.By(jobID, func(m renamedEvent) string { return m.ID })), lateNotes[renamedEvent](),
			version(1, send("pay").Await(durable.On(func(*run, renamedEvent) error { return nil })), nap("nap"))))
		w.Deliver(renamedEvent{ID: "j", Text: "paid"}, renamedEvent{ID: "j", Text: "second"})
		w.handledLate("{j 0 second} ")
		w.Advance(time.Hour)
		w.handledLate("{j 0 second} ")
	})
}
