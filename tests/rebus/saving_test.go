package rebus_test

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
)

func TestAllHandlersOfAMessageRunInOrderAndCommitTogether(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		var runs []string
		noting := func(name string) *saga.Definition[Case] {
			return saga.Define(name, starts(func(s instance, _ Opened) {
				runs = append(runs, name)
				note(s, "once")
				s.Publish(Done{name})
			}))
		}
		first, second := noting("first"), noting("second")
		f.Start(handler.Config{}, first, second, handler.Handle(func(_ context.Context, s *handler.Scope, _ Opened) error {
			if runs = append(runs, "plain"); s.Envelope().Attempt == 1 {
				return errBroken
			}
			return nil
		}))
		f.Deliver(Opened{Case: "a"})
		equal(t, runs, []string{"first", "second", "plain", "first", "second", "plain"})
		equal(t, append(dataOf(f, first), dataOf(f, second)...), []Case{{ID: "a", Notes: []string{"once"}}, {ID: "a", Notes: []string{"once"}}})
		sagatest.Published[Done](f).Are(Done{"first"}, Done{"second"})
	})
}

func TestASagaThatCannotBeSavedUndoesTheOthersOfItsMessage(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		first := saga.Define("first", starts(func(s instance, m Opened) { s.Publish(Done{m.Case}) }))
		f.Start(handler.Config{}, first, cases)
		f.Deliver(Opened{"a", "taken"})
		f.Deliver(Opened{"b", "taken"})
		f.Advance(time.Hour)
		sagatest.Dead[Opened](f).Are(Opened{"b", "taken"})
		equal(t, dataOf(f, first), []Case{{ID: "a"}})
		sagatest.Published[Done](f).Are(Done{"a"})
	})
}

func TestTheRevisionRisesOnlyWhenTheInstanceChanges(t *testing.T) {
	definition := saga.Define("cases", opens, notes, handles(func(s instance, _ Ended) { s.Publish(Done{}) }))
	f := sagatest.New(t, definition)
	var revisions []int64
	for _, m := range []handler.Message{Opened{Case: "a"}, Noted{Case: "a"}, Ended{"a"}, Noted{Case: "a"}} {
		f.Deliver(m)
		revisions = append(revisions, sagatest.Instances(f, definition).One().Revision)
	}
	equal(t, revisions, []int64{1, 2, 2, 3})
	sagatest.Published[Done](f).One()
}

func TestCompletingDeletesTheInstanceAndStillSends(t *testing.T) {
	definition := saga.Define("cases", opens, starts(func(s instance, m Ended) {
		s.MarkAsComplete()
		s.Publish(Done{m.Case})
	}))
	f := sagatest.New(t, definition)
	f.Deliver(Opened{Case: "stored"})
	f.Deliver(Ended{"stored"})
	f.Deliver(Ended{"new"})
	sagatest.Instances(f, definition).None()
	sagatest.Published[Done](f).Are(Done{"stored"}, Done{"new"})
}

func TestAFinishedKeyStartsAgainAndAClosedOneNever(t *testing.T) {
	definition := saga.Define("cases", opens, completes, handles(func(s instance, _ Noted) { s.MarkAsClosed() }))
	f := sagatest.New(t, definition)
	for _, m := range []handler.Message{Opened{Case: "finished"}, Opened{Case: "closed"}, Ended{"finished"}, Noted{Case: "closed"}, Opened{Case: "finished"}} {
		f.Deliver(m)
	}
	f.Advance(365 * 24 * time.Hour)
	f.Deliver(Opened{Case: "closed"})
	equal(t, dataOf(f, definition), []Case{{ID: "finished"}})
	sagatest.Late[Opened](f).Are(Opened{Case: "closed"})
}

func TestARepeatedIDHasNoEffectEvenAfterTheSagaHasEnded(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		definition := saga.Define("cases", completes, starts(func(s instance, _ Opened) { s.Send("elsewhere", Ask{}) }))
		runs := 0
		bus := f.Start(handler.Config{}, definition, plain(func(*handler.Scope, Noted) { runs++ }))
		for range 2 {
			f.Deliver(Opened{Case: "a"}, handler.WithID("first"))
			f.Deliver(Opened{Case: "a"}, handler.WithID("first"))
			f.Deliver(Noted{}, handler.WithID("plain"))
			f.Deliver(Ended{"a"}, handler.WithID("last"))
			f.Advance(6 * 24 * time.Hour)
		}
		sagatest.Instances(f, definition).None()
		sagatest.Sent[Ask](f).One()
		sagatest.Published[Done](f).One()
		equal(t, runs, 1)
		equal(t, bus.Stats().Duplicates, 5)
	})
}

func TestHistoryHasEachCommittedMessageAndNoOther(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		definition := saga.Define("cases", opens, notes, completes).KeepHistory(time.Hour)
		f.Start(handler.Config{}, definition, handler.Handle(func(context.Context, *handler.Scope, Noted) error { return handler.Permanent(errBroken) }))
		f.Deliver(Opened{"a", "r"}, handler.WithID("m-1"))
		id := sagatest.Instances(f, definition).One().ID
		f.Deliver(Noted{"a", "fails"})
		f.Deliver(Ended{"unknown"})
		f.Deliver(Ended{"a"}, handler.WithID("m-2"))
		sagatest.Dead[Noted](f).One()

		history, err := definition.In(f.Store(), sagatest.Queue).History(t.Context(), id)
		must(t, err)
		equal(t, len(history), 2)
		first, last := history[0], history[1]
		equal(t, []any{first.Message.ID, first.Message.Type, first.Data, first.Ended}, []any{"m-1", "opened", Case{ID: "a", Ref: "r"}, false})
		equal(t, []any{last.Message.ID, last.Sent[0].Type, last.Ended}, []any{"m-2", "done", true})
	})
}
