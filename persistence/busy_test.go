package persistence_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

// testdata/busy-1.*.sql have every kind of row of schema version 1, and what was in the broker's queue.
// testdata/write_busy_test.go shows how each came about.

func busyPath(db *gorm.DB) string { return filepath.Join("testdata", "busy-1."+db.Name()+".sql") }

// A busyWorld has upgraded such a database.
type busyWorld struct {
	*rig.World
	t      *testing.T
	stored string   // the file
	keys   sync.Map // the idempotency key of each outside call
}

func eachBusy(t *testing.T, test func(t *testing.T, w *busyWorld)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		db := storetest.OpenDB(t, address)
		stored := load(t, db, busyPath(db), 1)
		test(t, &busyWorld{World: rig.New(t, address), t: t, stored: stored})
	})
}

// restoreQueue gives the world's transport what the broker had at the upgrade.
func (w *busyWorld) restoreQueue() {
	consumer, err := sqlqueue.New(w.Store).Consume(w.t.Context(), rig.Queue, 100)
	rig.Must(w.t, err)
	deliveries, err := consumer.Receive(w.t.Context())
	rig.Must(w.t, errors.Join(err, consumer.Close()))
	rig.Equal(w.t, "messages in the queue", len(deliveries), w.Count("{queued}"))
	for _, d := range deliveries {
		w.SendRaw(d.Headers, d.Body)
	}
}

// start runs the new build, in which all succeeds and only the message "forged" is refused.
func (w *busyWorld) start() *rig.Node {
	handlers := accountHandlers(func(_ context.Context, what logged, key string) error {
		w.keys.Store(what.ID+": "+what.Text, key)
		return nil
	})
	handlers = append(handlers, handler.Handle(func(_ context.Context, s *handler.Scope, _ happened) error {
		s.Publish(logged{"unknown type", "handled"})
		return nil
	}))
	admit := func(e handler.Envelope) error {
		if e.ID() == "forged" && e.Headers["signed"] == "" {
			return errors.New("not signed")
		}
		return nil
	}
	node := w.Start(handler.Config{Middleware: []handler.Middleware{{Admit: admit}}}, handlers...)
	w.Settle()
	return node
}

// pass lets time go by in steps, so that what one step schedules can happen in the next.
func (w *busyWorld) pass(hours int) {
	w.Advance(store.Lease)
	for range hours {
		w.Advance(time.Hour)
	}
}

// log returns what has been published about each account or errand since the upgrade, in order.
func (w *busyWorld) log() map[string]string {
	log := map[string]string{}
	for _, m := range rig.Sent[logged](w.World) {
		log[m.ID] = strings.TrimPrefix(log[m.ID]+", "+m.Text, ", ")
	}
	return log
}

func (w *busyWorld) expect(when string, want map[string]string) {
	w.t.Helper()
	log := w.log()
	for id, texts := range want {
		rig.Equal(w.t, id+" "+when, log[id], texts)
	}
}

func TestEveryKindOfWorkOfVersion1IsFinishedInOrderAndOnce(t *testing.T) {
	eachBusy(t, func(t *testing.T, w *busyWorld) {
		w.restoreQueue()
		for _, id := range []string{"died", "stopped", "retrying", "saga failure"} {
			w.Send(entry{id, "new"})
		}
		w.Send(opened{ID: "only"})
		rig.Must(t, w.Transport.Declare(t.Context(), "other", nil))
		w.start()
		w.expect("at once", map[string]string{"died": "1, 2, 3, 4, 5, new", "queued": "in time, expired 0", "cancelled": "undone", "retrying": ""})
		w.pass(2)
		w.expect("before their time", map[string]string{"large": "", "deferred": "", "other": "refused"})
		w.pass(5)

		want := map[string]string{
			"died":             "1, 2, 3, 4, 5, new",
			"stopped":          "1, 2, 3, 4, 5, new",
			"retrying":         "fails, new",
			"saga failure":     "failed: refused, new",
			"plain failure":    "audit", // an unnamed handler's failure counts only in the build that stored it
			"only":             "notice",
			"unknown type":     "handled",
			"struck":           "1",
			"leased":           "unsent",
			"other":            "refused, deferred",
			"deferred":         "to itself",
			"opened in time":   "held",
			"queued":           "in time, expired 0",
			"unconfirmed":      "expired 0",
			"parked":           "expired 0",
			"large":            "expired 3000",
			"call in queue":    "done",
			"call in outbox":   "begun, done",
			"call backing off": "done",
			"cancelled":        "undone",
		}
		w.expect("in the end", want)
		rig.Equal(t, "accounts and errands with news", len(w.log()), len(want))

		var dead []string
		for _, p := range w.Parked(store.Dead) {
			dead = append(dead, string(p.Body))
		}
		rig.Equal(t, "dead letters", dead,
			[]string{`{"ID":"never opened","Text":"held"}`, `{"ID":"door","Text":"forged"}`, `{"ID":"door","Text":"unadmitted"}`})
		for _, rows := range []string{"{parked} WHERE state <> 'dead'", "{lines}", "{outbox}", "{instances} WHERE saga = 'errand' OR due > 0"} {
			rig.Equal(t, "rows of "+rows, w.Count(rows), 0)
		}

		compared := 0
		for line := range strings.Lines(w.stored) {
			rest, isKey := strings.CutPrefix(strings.TrimSpace(line), "-- key ")
			released, what, _ := strings.Cut(rest, " ")
			key, ranAgain := w.keys.Load(what)
			if isKey && ranAgain {
				rig.Equal(t, "the idempotency key of "+what, key, any(released))
				compared++
			}
		}
		rig.Equal(t, "keys that both releases have given", compared, 9)
	})
}

func TestAnInboxRowOfVersion1MatchesAnyName(t *testing.T) {
	eachBusy(t, func(t *testing.T, w *busyWorld) {
		node := w.start()
		for _, id := range []string{"seen", "unseen"} {
			w.Send(entry{"door", id}, handler.WithID(id))
			w.Send(transfer{"door"}, handler.WithID(id))
		}
		w.Settle()
		w.expect("in the end", map[string]string{"door": "unseen, transfer"})
		rig.Equal(t, "duplicates", node.Stats().Duplicates, 2)
	})
}

func TestWhatVersion1DidNotAdmitMustStillPassAndKeepsItsIDFree(t *testing.T) {
	eachBusy(t, func(t *testing.T, w *busyWorld) {
		refused := w.Parked(store.Dead)
		w.start()
		for _, p := range refused {
			rig.Must(t, admin.New(w.Store).Retry(t.Context(), admin.Actor{Name: "operator"}, p.ID.String()))
		}
		w.Settle()
		w.Send(entry{"door", "a copy"}, handler.WithID("unadmitted"))
		w.Send(entry{"door", "genuine"}, handler.WithID("forged"), handler.WithHeader("signed", "yes"))
		w.Settle()
		w.expect("in the end", map[string]string{"door": "unadmitted, genuine"})
	})
}

func TestATimeoutOfVersion1NoLongerNeedsTheQueue(t *testing.T) {
	eachBusy(t, func(t *testing.T, w *busyWorld) {
		for _, p := range w.Parked(store.Scheduled) {
			rig.Equal(t, "the message id that operators see", p.MessageID, p.Headers[transport.HeaderID])
			rig.Equal(t, "the instance that operators see", p.Instance.String(), p.Headers[store.HeaderTimeoutOf])
		}
		for _, instance := range w.Instances() {
			if instance.Data != `{"ID":"large"}` {
				continue
			}
			due := rig.One(t, instance.Timeouts).Due
			rig.Equal(t, "instances that are due with the large timeout", w.Count(fmt.Sprint("{instances} WHERE due = ", due)), 1)
			rig.Must(t, admin.New(w.Store).FireTimeout(t.Context(), admin.Actor{Name: "operator"}, instance.ID.String(), "end"))
		}
		w.start()
		w.expect("with the queue purged", map[string]string{"large": "expired 3000", "unconfirmed": "expired 0"})
		rig.Equal(t, "timeouts sent through the queue", len(w.Wire("expired")), 0)
		rig.Equal(t, "holds that have ended", w.Count("{parked} WHERE cause = '"+store.HoldEnded+"'"), 2)
	})
}
