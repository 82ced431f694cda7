package saga_test

// What a failure of one of a message's handlers means for the others.

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
)

var noteFailure = saga.OnFailure(func(_ context.Context, s *instance, _ post, failure handler.Failure) error {
	s.Data.Notes = append(s.Data.Notes, failure.Reason)
	return nil
})

func TestAFailureHandlerStandsInForItsOwnHandlerAlone(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		withLedger(t, w)
		failing, healthy := script{"x": fail}.saga(noteFailure), script{}.define("healthy", noteFailure)
		w.Start(once, failing, healthy,
			handler.Handle(func(context.Context, *handler.Scope, post) error { return errors.New("the mailer is down") }),
			handler.Handle(func(ctx context.Context, _ *handler.Scope, _ post) error { return book(ctx, "ledger") }),
			handler.OnFailure(func(ctx context.Context, _ *handler.Scope, _ post, failure handler.Failure) error {
				return book(ctx, failure.Reason)
			}))
		w.Deliver(open{"a", "open"}, post{"a", "x"})
		rig.Equal(t, "the failing saga's notes", notes(t, w, "a"), list("open", "boom"))
		rig.Equal(t, "the healthy saga's notes", notesOf(t, healthy.In(w.Store, rig.Queue), "a"), list("open", "x"))
		var entries []entry
		rig.Must(t, w.Store.DB().Order("note").Find(&entries).Error)
		rig.Equal(t, "entries", entries, []entry{{"ledger"}, {"the mailer is down"}})
		rig.Equal(t, "parked", w.Count("{parked}"), 0)
	})
}

func TestASagaIsNotToldOfAnotherHandlersFailure(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(once, script{}.saga(noteFailure), handler.Handle(func(context.Context, *handler.Scope, post) error { return errBoom }))
		w.Deliver(open{"a", "open"}, post{"a", "paid"})
		rig.Equal(t, "notes", notes(t, w, "a"), list("open"))
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "boom")
	})
}

func TestAMessageWithNoKeyForOneSagaStillReachesTheOthers(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(once, script{}.saga(), saga.Define("other", saga.InitiatedBy(correlation.By(alias, func(m open) string { return m.Note }), nothing)))
		w.Deliver(open{"a", ""})
		rig.Equal(t, "notes", notes(t, w, "a"), list(""))
		dead := rig.One(t, w.Parked(store.Dead))
		rig.Contains(t, dead.Only+": "+dead.Reason, "other: ", "no value for key alias")
	})
}

func TestAParkedMessagesIDStaysSeenUntilARetentionAfterItIsHandled(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(once, script{}.saga())
		sendAndWait := func(d time.Duration) {
			w.Send(post{"a", "post"}, handler.WithID("id"))
			w.Settle()
			w.Advance(d)
			w.Sweep()
		}
		sendAndWait(2 * store.DefaultRetention) // it is held, and then dead
		w.Deliver(open{"a", "open"})
		sendAndWait(0)
		w.Exec("UPDATE {parked} SET state = 'retrying', due = 1, revision = revision + 1") // as an operator's retry does
		sendAndWait(store.DefaultRetention - time.Hour)
		sendAndWait(2 * time.Hour)
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "post"))
		rig.Equal(t, "inbox rows", w.Count("{inbox}"), 0)
	})
}

// A kill during a slow commit is not the message's doing, and must not count as a death while it ran alone.
func TestASuspectIsClearedAsSoonAsItsHandlerReturns(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Send(open{"a", "open"})
		w.Exec("ALTER TABLE {history} RENAME TO away") // so that no commit gets through
		for range 3 {
			node := w.Start(handler.Config{}, script{}.saga().KeepHistory(time.Hour))
			rig.Until(t, "the commit has failed", func() bool { return strings.HasPrefix(fmt.Sprint(node.Health().Store), "commit") })
			rig.Must(t, node.Stop())
		}
		rig.Equal(t, "messages that are one delivery from running alone", w.Count("{strikes} WHERE strikes = 2"), 1)
		gate := rig.NewGate()
		w.Start(handler.Config{}, script{"open": pass(gate)}.saga().KeepHistory(time.Hour))
		gate.Await(t, 1)
		rig.Equal(t, "messages that are running alone", w.Count("{strikes} WHERE strikes = 4"), 1)
		gate.Open()
		rig.Until(t, "it is cleared", func() bool { return w.Count("{strikes} WHERE strikes > 0") == 0 })
	})
}
