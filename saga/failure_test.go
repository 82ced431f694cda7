package saga_test

// What a failure of one of a message's handlers means for the others.

import (
	"context"
	"errors"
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
