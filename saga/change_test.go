package saga_test

// Promises 5 and 8, for deploys: builds change while instances live.

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
)

// Another build's types, under the same stored names.
type (
	wallet struct {
		ID   string
		Text string
	}
	opened struct{ ID, Note string }
	alarm  struct{ Note string }
)

func (opened) MessageName() string   { return "wallet.opened" }
func (opened) FormerNames() []string { return list("open") }
func (alarm) MessageName() string    { return "tick" }

var walletID = correlation.NewKey("id", func(w *wallet) *string { return &w.ID })

func secondBuild() *saga.Definition[wallet] {
	return saga.Define("account",
		saga.InitiatedBy(correlation.By(walletID, func(m opened) string { return m.ID }), func(_ context.Context, s *saga.Instance[wallet], m opened) error {
			s.Data.Text += " " + m.Note
			return nil
		}),
		saga.OnTimeout(func(_ context.Context, s *saga.Instance[wallet], m alarm) error {
			s.Data.Text += " " + m.Note
			return nil
		}),
	).Upgrades(saga.Upgrade(func(old account) (wallet, error) { return wallet{old.ID, strings.Join(old.Notes, " ")}, nil }))
}

func TestRenamedTypesOrphanNothingAndAnOldBuildWaits(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		text := func() string {
			found, err := secondBuild().In(w.Store, rig.Queue).Find(t.Context(), walletID.Is("a"))
			rig.Must(t, err)
			return found.Data.Text
		}
		first := script{"1": setTimeout("x", time.Minute, "2")}.saga()
		seed(t, w, first, open{"a", "1"})

		node := w.Start(once, secondBuild())
		w.Advance(time.Minute)
		w.Deliver(open{"a", "3"}, opened{"a", "4"})
		rig.Equal(t, "text", text(), "1 2 3 4")
		rig.Must(t, node.Stop())

		node = w.Start(once, first)
		w.Deliver(open{"a", "5"}, opened{"a", "6"})
		w.Advance(30 * time.Minute)
		rig.Equal(t, "text after the rollback", text(), "1 2 3 4")
		rig.Equal(t, "waiting", len(w.Parked(store.Retrying)), 2)
		rig.Must(t, node.Stop())

		w.Start(once, secondBuild())
		w.Advance(time.Minute)
		rig.Equal(t, "text", text(), "1 2 3 4 5 6")
	})
}

func TestReindexFindsOldInstancesByANewKey(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		old := saga.Define("account", saga.InitiatedBy(correlation.By(accountID, func(m open) string { return m.ID }),
			func(_ context.Context, s *instance, m open) error {
				s.Data.Alias = m.Note
				return nil
			}))
		seed(t, w, old, open{"a", "x"}, open{"b", "same"}, open{"c", "same"}, open{"d", ""})
		def := script{}.saga()
		w.Start(handler.Config{}, def)
		w.Deliver(byAlias{"x", "held until then"})

		changed, err := def.In(w.Store, rig.Queue).Reindex(t.Context())
		rig.Equal(t, "changed", changed, 2)
		rig.Fails(t, err, "1 instances are not indexed", `alias "same"`)
		w.Settle()
		rig.Equal(t, "notes", notes(t, w, "a"), list("held until then"))
	})
}

func TestHistoryIsWrittenWithTheCommitAndExpires(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		def := script{"fail": fail, "end": do(func(s *instance) {
			s.Publish(said{"bye"})
			s.SetStatus("done")
			s.MarkAsComplete()
		})}.saga().KeepHistory(time.Hour)
		instances := def.In(w.Store, rig.Queue)
		w.Start(once, def)
		w.Deliver(open{"a", "1"}, post{"a", "fail"})
		found, err := instances.Find(t.Context(), accountID.Is("a"))
		rig.Must(t, err)
		w.Deliver(post{"a", "end"})

		history, err := instances.History(t.Context(), found.ID)
		rig.Must(t, err)
		rig.Equal(t, "entries", len(history), 2)
		rig.Equal(t, "the first", []any{history[0].Message.Type, history[0].Data.Notes, history[0].Ended}, []any{"open", list("1"), false})
		last := history[1]
		rig.Equal(t, "the last", []any{last.Status, last.Ended, string(rig.One(t, last.Sent).Body)}, []any{"done", true, `{"Note":"bye"}`})

		w.Advance(time.Hour + time.Second)
		w.Sweep()
		rig.Equal(t, "entries left", w.Count("{history}"), 0)
	})
}
