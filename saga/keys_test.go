package saga_test

// Promise 6, for sagas: what becomes of a message by the state of its key.

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
)

func TestANewInstanceHasItsKeyAndIsNew(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{"look": do(func(s *instance) {
			s.Data.Notes = append(s.Data.Notes, s.Data.ID, map[bool]string{true: "new", false: "old"}[s.IsNew()])
		})}.saga())
		w.Deliver(open{"a", "look"}, open{"a", "look"})
		rig.Equal(t, "notes", notes(t, w, "a"), list("look", "a", "new", "look", "a", "old"))
	})
}

func TestAHeldMessageIsDeadAfterTheHoldTimeAndWhole(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		node := w.Start(handler.Config{}, script{}.saga().HoldFor(10*time.Minute))
		w.Send(post{"a", "early"}, handler.WithHeader("odd", "\x00\xff"))
		w.Settle()
		w.Advance(10*time.Minute - time.Millisecond)
		rig.One(t, w.Parked(store.Held))
		w.Advance(time.Millisecond)
		dead := rig.One(t, w.Parked(store.Dead))
		rig.Equal(t, "the message", dead.Message, rig.One(t, w.Wire("post")).Message)
		rig.Contains(t, dead.Cause+dead.Reason, "hold time", `id "a"`)
		rig.Contains(t, w.Log(), `dead letter" endpoint=main type=post id=`+dead.MessageID+" saga=account key=a")
		rig.Equal(t, "held and dead", []int64{node.Stats().Held, node.Stats().Dead}, []int64{1, 1})
	})
}

func TestWhatCameInTimeBeatsTheEndOfAHoldAndATimeoutAfterDowntime(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		def := script{"wait": setTimeout("limit", time.Minute, "too late"), "answer": do(func(s *instance) { s.CancelTimeout("limit") })}.saga()
		seed(t, w, def, post{"a", "early"}, open{"b", "wait"})
		w.Send(open{"a", "open"})
		w.Send(post{"b", "answer"})
		w.Clock.Advance(2 * time.Hour)
		w.Start(handler.Config{}, def)
		w.Settle()
		rig.Equal(t, "notes", [][]string{notes(t, w, "a"), notes(t, w, "b")}, [][]string{{"open", "early"}, {"wait", "answer"}})
	})
}

func TestOneSagaHoldingAMessageKeepsItFromNoOther(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		seed(t, w, script{}.saga(), open{"a", "open"})
		second := script{}.define("second")
		w.Start(handler.Config{}, script{}.saga(), second)
		w.Deliver(post{"a", "post"})
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "post"))
		w.Deliver(open{"a", "again"})
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "post", "again"))
		rig.Equal(t, "the second saga's notes", notesOf(t, second.In(w.Store, rig.Queue), "a"), list("again", "post"))
	})
}

func TestAFinishedKeyStartsAgainAndIsOtherwiseLate(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{"end": complete, "alias": setAlias("x")}.saga())
		w.Deliver(open{"a", "alias"}, post{"a", "end"}, post{"a", "late"}, byAlias{"x", "late"})
		rig.Equal(t, "instances and late messages", []int{w.Count("{instances}"), len(w.Parked(store.Late))}, []int{0, 2})
		rig.Contains(t, w.Log(), "message is late", "key=a")
		w.Deliver(open{"a", "anew"})
		rig.Equal(t, "notes", notes(t, w, "a"), list("anew"))

		w.Advance(store.DefaultRetention + time.Second)
		w.Sweep()
		rig.Equal(t, "late messages and marks", w.Count("{parked}")+w.Count("{keys} WHERE state <> 'live'"), 0)
	})
}

func TestAClosedKeyStaysClosed(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		ended := w.Clock.Now()
		endings := make(chan saga.Ending[account], 10)
		def := script{"pay": do(func(s *instance) {
			s.Data.Alias = "x"
			s.SetStatus("paid")
			s.MarkAsClosed()
			s.MarkAsComplete()
		}), "claim": setAlias("x")}.saga(saga.OnLate(func(_ context.Context, s *handler.Scope, m open, e saga.Ending[account]) error {
			s.Publish(said{"refund " + m.Note})
			endings <- e
			return nil
		}))
		w.Start(once, def)
		w.Deliver(open{"a", "pay"})
		w.Advance(100 * store.DefaultRetention)
		w.Sweep()
		w.Deliver(open{"a", "again"}, open{"b", "claim"})
		rig.Equal(t, "sent", rig.Sent[said](w), []said{{"refund again"}})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "closed for good")

		_, err := def.In(w.Store, rig.Queue).Find(t.Context(), accountID.Is("a"))
		var mark *saga.EndedError
		rig.Equal(t, "Find gives the mark", errors.As(err, &mark) && errors.Is(err, saga.ErrNotFound), true)
		rig.Equal(t, "the ending", <-endings, saga.Ending[account]{InstanceID: mark.InstanceID, At: ended, Status: "paid", Closed: true})
	})
}

func TestAMessageWithoutAUsableKeyIsDeadBeforeItsHandler(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{"ran": func(context.Context, *instance) error { panic("the handler ran") }}.saga())
		w.Deliver(open{"", "ran"}, post{" \t", "ran"}, open{"a\x00b", "ran"}, open{"a\xffb", "ran"}, open{strings.Repeat("k", 1025), "ran"})
		dead := w.Parked(store.Dead)
		rig.Equal(t, "dead letters", len(dead), 5)
		for i, cause := range list("no value for key id", "no value for key id", "NUL", "invalid UTF-8", "over the limit") {
			rig.Contains(t, dead[i].Reason, cause)
		}
		for _, id := range list("日本語", "Ünï 😀", "'; DROP TABLE x; -- ? {inbox}", strings.Repeat("k", 1024)) {
			w.Deliver(open{id, "fine"})
			rig.Equal(t, "notes of "+id, notes(t, w, id), list("fine"))
		}
	})
}

func TestReplacingTheDataCannotLoseTheStartingKey(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{
			"reset": do(func(s *instance) { s.Data = account{Alias: "x"} }),
			"pay":   do(func(s *instance) { s.Data = account{}; s.MarkAsClosed() }),
		}.saga())
		w.Deliver(open{"a", "reset"}, open{"b", "pay"}, open{"b", "pay"})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "cleared key id")
		rig.Equal(t, "late", rig.One(t, w.Parked(store.Late)).Value, "b")
	})
}
