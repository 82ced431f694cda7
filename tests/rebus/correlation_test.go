package rebus_test

import (
	"context"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
)

func TestOnlyTheFirstInitiatorMeetsANewInstanceWithItsKeySet(t *testing.T) {
	var isNew []bool
	var keys, ids []string
	definition := saga.Define("cases", starts(func(s instance, _ Opened) {
		isNew, keys, ids = append(isNew, s.IsNew()), append(keys, s.Data.ID), append(ids, s.ID())
	}))
	f := sagatest.New(t, definition)
	f.Deliver(Opened{Case: "a"})
	f.Deliver(Opened{Case: "a"})
	id := sagatest.Instances(f, definition).One().ID
	must(t, uuid.Validate(id))
	equal(t, isNew, []bool{true, false})
	equal(t, keys, []string{"a", "a"})
	equal(t, ids, []string{id, id})
}

func TestWhicheverInitiatorComesFirstStartsTheInstance(t *testing.T) {
	definition := saga.Define("cases", opens, starts(func(s instance, m Noted) { note(s, m.Text) }))
	sagatest.EveryOrder(t, []handler.Message{Opened{"a", "r"}, Noted{"a", "x"}}, func(t *testing.T, order sagatest.Order) {
		f := sagatest.New(t, definition)
		f.Play(order)
		equal(t, dataOf(f, definition), []Case{{"a", "r", []string{"x"}}})
	})
}

func TestAnEarlyMessageIsHeldForItsInstanceAndDeadIfNoneComes(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		bus := f.Start(handler.Config{}, cases)
		early := []Noted{{"a", "1"}, {"never", "2"}, {"a", "3"}}
		for _, m := range early {
			f.Deliver(m)
		}
		sagatest.Held[Noted](f).Are(early...)
		equal(t, bus.Stats().Held, 3)

		f.Advance(time.Hour - time.Second)
		f.Deliver(Opened{Case: "a"})
		equal(t, dataOf(f, cases), []Case{{ID: "a", Notes: []string{"1", "3"}}})
		sagatest.Dead[Noted](f).None()
		f.Advance(time.Second)
		sagatest.Dead[Noted](f).Are(Noted{"never", "2"})
		sagatest.Held[Noted](f).None()
	})
}

func TestALateMessageIsKeptOrGivenToTheLateHandler(t *testing.T) {
	f := sagatest.New(t, saga.Define("cases", opens, notes, refers, completes,
		saga.OnLate(func(_ context.Context, s *handler.Scope, m Noted, _ saga.Ending[Case]) error {
			if m.Text == "bad" {
				return handler.Permanent(errBroken)
			}
			s.Send("refunds", Ask{m.Text})
			return nil
		})))
	for _, m := range []handler.Message{Opened{"a", "r"}, Ended{"a"}, Referred{"r", "x"}, Noted{"a", "good"}, Noted{"a", "bad"}} {
		f.Deliver(m)
	}
	sagatest.Late[handler.Message](f).Are(Referred{"r", "x"})
	sagatest.Sent[Ask](f).Are(Ask{"good"})
	sagatest.Dead[Noted](f).Are(Noted{"a", "bad"})
}

func TestOfSeveralRulesTheFirstWithAValueTakesTheMessageAndSetsItsKey(t *testing.T) {
	definition := saga.Define("cases",
		saga.InitiatedBy(byCase[OfCase](), step(func(s instance, _ OfCase) { note(s, "interface") }), handler.For(Opened{})),
		saga.InitiatedBy(correlation.By(ref, func(m Opened) string { return m.Ref }), step(func(s instance, _ Opened) { note(s, "type") })))
	f := sagatest.New(t, definition)
	f.Deliver(Opened{Case: "a"})
	f.Deliver(Opened{Ref: "r"})
	f.Deliver(Opened{Case: "a", Ref: "r"})
	equal(t, dataOf(f, definition), []Case{{ID: "a", Notes: []string{"interface"}}, {Ref: "r", Notes: []string{"type", "type"}}})
}

func TestAChangedKeyMatchesByItsNewValueOnly(t *testing.T) {
	f := sagatest.New(t, cases)
	for _, m := range []handler.Message{Opened{"a", "old"}, Referred{"old", "1"}, Opened{"a", "new"}, Referred{"old", "2"}, Referred{"new", "3"}, Noted{"a", "4"}} {
		f.Deliver(m)
	}
	equal(t, dataOf(f, cases), []Case{{"a", "new", []string{"1", "3", "4"}}})
	sagatest.Held[Referred](f).Are(Referred{"old", "2"})
}

func TestAFaultyRuleIsAnErrorAtStartUp(t *testing.T) {
	type priced struct{ Price float64 }
	price := correlation.NewKey("price", func(p *priced) *float64 { return &p.Price })
	config := handler.Config{Queue: "q", Transport: memqueue.New(), Store: sagatest.New(t).Store()}
	_, err := handler.NewBus(config, saga.Define("prices",
		saga.InitiatedBy(correlation.By(price, func(Opened) float64 { return 1 }), step(func(*saga.Instance[priced], Opened) {}))))
	refused(t, err, "key price")
	_, err = handler.NewBus(config, saga.Define("cases", opens, saga.HandledBy(correlation.Rule[Case, Noted]{}, step(func(instance, Noted) {}))))
	refused(t, err, "is empty")
}

func TestANestedKeyIsSetFromAHeaderOfAnotherType(t *testing.T) {
	type account struct {
		Owner struct{ ID uuid.UUID }
		Seen  int
	}
	owner := correlation.NewKey("owner", func(a *account) *uuid.UUID { return &a.Owner.ID })
	definition := saga.Define("accounts",
		saga.InitiatedBy(correlation.ByHeader[Opened](owner, "owner"), step(func(s *saga.Instance[account], _ Opened) { s.Data.Seen++ })))
	f := sagatest.New(t, definition)
	id := uuid.New()
	f.Deliver(Opened{}, handler.WithHeader("owner", id.String()))
	f.Deliver(Opened{}, handler.WithHeader("owner", id.String()))
	f.Deliver(Opened{})
	f.Deliver(Opened{}, handler.WithHeader("owner", "nobody"))
	got := sagatest.Instances(f, definition).One().Data
	equal(t, got.Owner.ID, id)
	equal(t, got.Seen, 2)
	for _, dead := range sagatest.Dead[Opened](f).Exactly(2) {
		says(t, dead.Reason, "header owner")
	}
}

func TestARuleThatPanicsFailsItsMessage(t *testing.T) {
	f := sagatest.New(t, saga.Define("cases",
		saga.InitiatedBy(correlation.By(caseID, func(Opened) string { panic("no key") }), step(func(instance, Opened) {}))))
	f.Deliver(Opened{})
	f.Advance(time.Hour)
	says(t, sagatest.Dead[Opened](f).One().Reason, "panic: no key")
}

func TestAnInstanceIDFindsOnlyThatSagasInstance(t *testing.T) {
	byID := correlation.ByInstance[Case](func(m Referred) string { return m.Ref })
	definition := saga.Define("by-id", opens, saga.HandledBy(byID, step(func(s instance, m Referred) { note(s, m.Text) })))
	other := saga.Define("other", opens)
	f := sagatest.New(t, definition, other)
	f.Deliver(Opened{Case: "a"})
	foreign := Referred{sagatest.Instances(f, other).One().ID, "foreign"}
	f.Deliver(Referred{sagatest.Instances(f, definition).One().ID, "own"})
	f.Deliver(foreign)
	f.Deliver(Referred{"", "empty"})
	equal(t, dataOf(f, definition), []Case{{ID: "a", Notes: []string{"own"}}})
	equal(t, dataOf(f, other), []Case{{ID: "a"}})
	sagatest.Late[Referred](f).Are(foreign)
	sagatest.Dead[Referred](f).Are(Referred{"", "empty"})
}

func TestAMessageWithNoKeyIsDeadBeforeItsHandlerRuns(t *testing.T) {
	type numbered struct{ Number int }
	number := correlation.NewKey("number", func(n *numbered) *int { return &n.Number })
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		runs := 0
		f.Start(handler.Config{}, saga.Define("cases", starts(func(instance, Opened) { runs++ })), saga.Define("numbers",
			saga.InitiatedBy(correlation.By(number, func(Ask) int { return 0 }), step(func(*saga.Instance[numbered], Ask) { runs++ }))))
		f.Deliver(Opened{})
		f.Deliver(Opened{Case: " "})
		f.DeliverRaw(sagatest.Queue, raw("opened", `{}`))
		f.DeliverRaw(sagatest.Queue, raw("opened", `{"Case":null}`))
		f.Deliver(Ask{})
		for _, dead := range sagatest.Dead[Opened](f).Exactly(4) {
			says(t, dead.Reason, "no value for key case-id")
		}
		says(t, sagatest.Dead[Ask](f).One().Reason, "no value for key number")
		equal(t, runs, 0)
	})
}

func TestTwoInstancesOfOneSagaCannotShareAKey(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		f.Start(handler.Config{}, cases)
		other := saga.Define("other", opens, refers)
		f.Start(handler.Config{Queue: "other"}, other)
		f.Deliver(Opened{"a", "r"})
		f.Deliver(Opened{"b", "r"}, handler.To(sagatest.Queue))
		f.Advance(time.Hour)
		says(t, sagatest.Dead[Opened](f).One().Reason, `key ref "r" belongs to the live instance`)
		equal(t, dataOf(f, cases), []Case{{ID: "a", Ref: "r"}})
		equal(t, dataOf(f, other), []Case{{ID: "a", Ref: "r"}})
	})
}

func TestUnsetKeysDoNotCollide(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		f.Start(handler.Config{}, cases)
		f.Deliver(Opened{Case: "a"})
		f.Deliver(Opened{Case: "b"})
		equal(t, dataOf(f, cases), []Case{{ID: "a"}, {ID: "b"}})
	})
}

func TestAHandlerForAnInterfaceTakesEachListedType(t *testing.T) {
	types := handler.For(Opened{}, Noted{})
	definition := saga.Define("cases", saga.InitiatedBy(byCase[OfCase](), step(func(s instance, m OfCase) { note(s, m.MessageName()) }), types))
	f := sagatest.New(t, definition)
	f.Start(handler.Config{Queue: "audit"}, plain(func(s *handler.Scope, m OfCase) { s.Publish(Done{m.MessageName()}) }, types))
	f.Deliver(Noted{Case: "a"})
	f.Deliver(Opened{Case: "a"})
	equal(t, dataOf(f, definition), []Case{{ID: "a", Notes: []string{"noted", "opened"}}})
	sagatest.Published[Done](f).Are(Done{"noted"}, Done{"opened"})
}
