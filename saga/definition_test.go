package saga_test

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
)

func nothing[D, M any](context.Context, *saga.Instance[D], M) error { return nil }

func TestNewBusNamesEachMistakeInADefinition(t *testing.T) {
	w := rig.New(t, testenv.SQLitePath(t))
	byID := correlation.By(accountID, func(m open) string { return m.ID })
	type secretive struct {
		ID    string
		total int //nolint:unused // the mistake
	}
	secretiveID := correlation.NewKey("id", func(s *secretive) *string { return &s.ID })
	for want, def := range map[string]handler.Handler{
		"add saga.InitiatedBy":             saga.Define("s", saga.HandledBy(byID, nothing)),
		"the name":                         saga.Define("", saga.InitiatedBy(byID, nothing)),
		"is nil":                           saga.Define("s", saga.InitiatedBy(byID, nil)),
		"rule for saga_test.open is empty": saga.Define("s", saga.InitiatedBy(correlation.Rule[account, open]{}, nothing)),
		"open has two handlers":            saga.Define("s", saga.InitiatedBy(byID, nothing), saga.HandledBy(byID, nothing)),
		"needs a key, not an instance id":  saga.Define("s", saga.InitiatedBy(correlation.ByInstance[account](func(m open) string { return m.ID }), nothing)),
		"two keys are called":              script{}.saga(saga.IndexedBy(correlation.NewKey("id", func(a *account) *string { return &a.Alias }))),
		"secretive.total is unexported":    saga.Define("s", saga.InitiatedBy(correlation.By(secretiveID, func(m open) string { return m.ID }), nothing)),
		"handler.For":                      script{}.saga(saga.OnReply(nothing[account, handler.Message])),
		"said has a late handler, but no":  script{}.saga(saga.OnLate(func(context.Context, *handler.Scope, said, saga.Ending[account]) error { return nil })),
		"list the steps oldest first":      script{}.saga().Upgrades(saga.Upgrade(func(account) (wallet, error) { return wallet{}, nil })),
		"cannot be negative":               script{}.saga().HoldFor(-time.Second),
		`are both called "tick"`:           script{}.saga(saga.OnReply(nothing[account, alarm])),
		`two sagas are called "taken"`:     script{}.define("taken"),
	} {
		_, err := handler.NewBus(handler.Config{Queue: "q", Transport: w.Transport, Store: w.Store}, script{}.define("taken"), def)
		rig.Fails(t, err, want)
	}
}

type (
	ask    struct{ Note string }
	answer struct{ Note string }
)

func (ask) MessageName() string    { return "ask" }
func (answer) MessageName() string { return "answer" }

func TestAReplyFindsTheInstanceThatAsked(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		sc := script{"ask": do(func(s *instance) { s.Send("oracle", ask{s.Data.ID}) })}
		sc["ask and end"] = func(ctx context.Context, s *instance) error { s.MarkAsComplete(); return sc["ask"](ctx, s) }
		onReply := saga.OnReply(func(ctx context.Context, s *instance, m answer) error { return sc.note(ctx, s, m.Note) })
		silent := script{}.define("silent", onReply)
		w.Start(handler.Config{Queue: "oracle"}, handler.Handle(func(_ context.Context, s *handler.Scope, m ask) error {
			s.Reply(answer{"for " + m.Note})
			return nil
		}))
		w.Start(handler.Config{}, sc.saga(onReply), silent)
		w.Deliver(open{"a", "ask"}, open{"b", "ask"}, open{"c", "ask and end"}, answer{"unasked"})
		rig.Equal(t, "notes", [][]string{notes(t, w, "a"), notes(t, w, "b")}, [][]string{{"ask", "for a"}, {"ask", "for b"}})
		rig.Equal(t, "the other saga's notes", notesOf(t, silent.In(w.Store, rig.Queue), "a"), list("ask"))
		rig.Equal(t, "late for", rig.One(t, w.Parked(store.Late)).Saga, "account")
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "only as a reply")
	})
}

func TestASagaHearsOfWhatFailedForGood(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		sc := script{"fail": fail, "set": setTimeout("x", time.Minute, "fail"), "command": do(func(s *instance) { s.SendLocal(ask{}) })}
		hear := func(s *instance, what string, failure error) error {
			s.Data.Notes = append(s.Data.Notes, what+" "+failure.Error())
			return nil
		}
		w.Start(once, sc.saga(
			saga.OnFailure(func(_ context.Context, s *instance, _ open, err handler.Failure) error { return hear(s, "open", err) }),
			saga.OnFailure(func(_ context.Context, s *instance, _ tick, err handler.Failure) error { return hear(s, "tick", err) }),
			saga.OnFailure(func(_ context.Context, s *instance, _ ask, err handler.Failure) error { return hear(s, "ask", err) }),
		), handler.Handle(func(context.Context, *handler.Scope, ask) error { panic("boom") }))
		w.Deliver(open{"a", "fail"})
		w.Deliver(post{"a", "set"}, post{"a", "command"})
		w.Advance(time.Minute)
		rig.Equal(t, "notes", notes(t, w, "a"), list("open boom", "set", "command", "ask panic: boom", "tick boom"))
		rig.Equal(t, "parked", w.Count("{parked}"), 0)

		w.Deliver(ask{"from no instance"})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "panic: boom", "no live instance")
	})
}
