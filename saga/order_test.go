package saga_test

// Promise 4: an instance sees its messages one at a time and in order, and holds up no other.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/admin"
)

type transfer struct{ From, To, Note string }

func (transfer) MessageName() string { return "transfer" }

// Messages reach instances by either of two keys, some of them two sagas at once, and some handlers
// take the transaction. None waits for another: they are all in the queue from the start.
func TestInstancesSeeTheirMessagesInArrivalOrder(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rig.Each(t, func(t *testing.T, w *rig.World) {
				withLedger(t, w)
				random := rand.New(rand.NewPCG(seed, 0))
				sc := script{}
				side := func(name string, id func(transfer) string) *saga.Definition[account] {
					return sc.define(name, saga.HandledBy(correlation.By(accountID, id),
						func(ctx context.Context, s *instance, m transfer) error { return sc.note(ctx, s, m.Note) }))
				}
				debit, credit := side("debit", func(m transfer) string { return m.From }), side("credit", func(m transfer) string { return m.To })
				want := map[*saga.Definition[account]]map[string][]string{debit: {}, credit: {}}
				var ids []string
				for n := range 600 {
					note := fmt.Sprint(n)
					pick := func() string { return ids[random.IntN(len(ids))] }
					var from, to string
					switch kind := random.IntN(20); {
					case kind == 0 || n == 0:
						from, to, ids = note, note, append(ids, note)
						sc[note] = setAlias("alias " + note)
						w.Send(open{from, note})
					case kind < 4:
						from, to = pick(), pick()
						w.Send(transfer{from, to, note})
					case kind < 11:
						from = pick()
						to = from
						w.Send(byAlias{"alias " + from, note})
					default:
						from = pick()
						if to = from; kind == 11 {
							sc[note] = func(ctx context.Context, _ *instance) error { return book(ctx, note) }
						}
						w.Send(post{from, note})
					}
					want[debit][from], want[credit][to] = append(want[debit][from], note), append(want[credit][to], note)
				}
				w.Start(handler.Config{Prefetch: 40 << (2 * seed)}, debit, credit)
				w.Settle()
				for def, byID := range want {
					for id, expected := range byID {
						rig.Equal(t, def.Name()+" "+id, notesOf(t, def.In(w.Store, rig.Queue), id), expected)
					}
				}
			})
		})
	}
}

func TestASlowInstanceNeitherFillsTheWindowNorLosesItsOrder(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		node := w.Start(handler.Config{Prefetch: 16}, script{"slow": pass(gate)}.saga())
		want := list("slow")
		w.Send(open{"a", "slow"})
		gate.Await(t, 1)
		for n := range 25 {
			want = append(want, fmt.Sprint(n))
			w.Send(post{"a", fmt.Sprint(n)})
		}
		w.Send(open{"b", "quick"})
		rig.Until(t, "the other instance has had its message", func() bool { return node.Stats().Handled == 1 })
		rig.Equal(t, "the other's notes", notes(t, w, "b"), list("quick"))

		gate.Open()
		w.Settle()
		rig.Equal(t, "notes", notes(t, w, "a"), want)
		rig.Equal(t, "parked", w.Count("{parked}"), 0)
	})
}

func TestMessagesThatWaitedBehindASlowHandlerKeepTheirTurnInTheNextProcess(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		node := w.Start(handler.Config{StopTimeout: time.Millisecond}, script{"slow": pass(gate)}.saga())
		w.Deliver(open{"a", "open"})
		w.Send(post{"a", "slow"})
		gate.Await(t, 1)
		want := list("open", "slow")
		for n := range 600 {
			want = append(want, fmt.Sprint(n))
			w.Send(post{"a", fmt.Sprint(n)})
		}
		rig.Until(t, "they are in the store", func() bool { return w.Count("{parked}") == 601 })
		rig.Must(t, node.Stop())
		w.Send(post{"a", "newer"})
		w.Start(handler.Config{}, script{}.saga())
		w.Settle()
		rig.Equal(t, "notes", notes(t, w, "a"), append(want, "newer"))
	})
}

func TestAMessageThatWaitsForARetryKeepsItsPlace(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{"flaky": func(_ context.Context, s *instance) error {
			if s.Envelope().Attempt < 4 {
				return errBoom
			}
			return nil
		}}.saga())
		w.Deliver(open{"a", "1"}, post{"a", "flaky"}, post{"a", "3"})
		rig.Equal(t, "notes", notes(t, w, "a"), list("1"))
		w.Advance(5 * time.Second)
		rig.Equal(t, "notes", notes(t, w, "a"), list("1", "flaky", "3"))
	})
}

func TestEarlierMessagesAreStoredBeforeAHandlerRunsAlone(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		stored := make(chan []string, 10)
		look := func(context.Context, *instance, transfer) error {
			stored <- notes(t, w, "a")
			return nil
		}
		w.Send(open{"a", "1"})
		w.Send(post{"a", "2"})
		w.Send(transfer{From: "a"})
		w.Start(handler.Config{}, script{}.saga(
			saga.HandledBy(correlation.By(accountID, func(m transfer) string { return m.From }), look, handler.Alone())))
		rig.Equal(t, "stored", rig.Await(t, stored, "the handler"), list("1", "2"))
	})
}

func TestHeldMessagesComeInOrderAndBeforeNewerOnes(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		def := script{"open": setAlias("x")}.saga()
		want := list("open")
		var early []handler.Message
		for n := range 1100 { // more than one load takes
			note := fmt.Sprint(n)
			want, early = append(want, note), append(early, []handler.Message{post{"a", note}, byAlias{"x", note}}[n%2])
		}
		seed(t, w, def, early...)
		rig.Equal(t, "held", len(w.Parked(store.Held)), len(early))

		w.Send(open{"a", "open"})
		w.Send(post{"a", "newer"})
		w.Start(handler.Config{}, def)
		w.Settle()
		rig.Equal(t, "notes", notes(t, w, "a"), append(want, "newer"))
		rig.Equal(t, "rows left over", w.Count("{parked}")+w.Count("{outbox}"), 0)
	})
}

func TestHoldingAMessageConflictsWithTakingItsKey(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		def := script{"open": pass(gate)}.saga()
		w.Start(handler.Config{Prefetch: 1}, def)
		w.Send(open{"a", "open"})
		gate.Await(t, 1)
		other := w.Start(handler.Config{}, def)
		w.Send(post{"a", "early"})
		rig.Until(t, "the other node has held its message", func() bool { return other.Stats().Held == 1 })
		gate.Open()
		w.Settle()
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "early"))
	})
}

func TestAMessageThatWaitsForAnotherBuildKeepsItsPlace(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		old := w.Start(handler.Config{}, script{"alias": setAlias("x"), "new": func(context.Context, *instance) error { return handler.Unsupported(errBoom) }}.saga())
		w.Deliver(open{"a", "alias"}, post{"a", "new"}, byAlias{"x", "3"}, open{"b", "other"})
		rig.Equal(t, "notes", [][]string{notes(t, w, "a"), notes(t, w, "b")}, [][]string{{"alias"}, {"other"}})
		rig.Must(t, old.Stop())
		w.Start(handler.Config{}, script{}.saga())
		w.Advance(time.Second)
		rig.Equal(t, "notes", notes(t, w, "a"), list("alias", "new", "3"))
	})
}

func TestAHandlerThatStepsAsideSpendsNoAttemptAndIsPassed(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		node := w.Start(once, script{"ship": func(_ context.Context, s *instance) error {
			s.Publish(said{"shipped"})
			if !slices.Contains(s.Data.Notes, "paid") {
				return fmt.Errorf("not paid yet: %w", handler.TryLater(time.Minute))
			}
			return nil
		}}.saga())
		w.Deliver(open{"a", "open"}, post{"a", "ship"}, post{"a", "3"})
		w.Advance(time.Minute)
		rig.Contains(t, rig.One(t, w.Parked(store.Waiting)).Reason, "not paid yet", "after 1m0s")
		w.Deliver(post{"a", "paid"})
		w.Advance(time.Minute - time.Millisecond)
		rig.Equal(t, "notes before its time", notes(t, w, "a"), list("open", "3", "paid"))
		w.Advance(time.Millisecond)
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "3", "paid", "ship"))
		rig.Equal(t, "sent", len(rig.Sent[said](w)), 1)
		rig.Equal(t, "steps aside, and retries", []int64{node.Stats().SteppedAside, node.Stats().Retried}, []int64{2, 0})
	})
}

func TestALineGoesOnOnceItsFirstMessageIsDeadOrDiscarded(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{Retry: handler.Retry{Attempts: 2, Immediate: -1}}, script{"bad": fail}.saga())
		w.Deliver(open{"a", "1"}, post{"a", "bad"}, post{"a", "2"}, post{"a", "bad"}, post{"a", "3"})
		w.Advance(5 * time.Second)
		rig.Equal(t, "notes after the dead letter", notes(t, w, "a"), list("1", "2"))
		rig.Must(t, admin.New(w.Store).Discard(t.Context(), admin.Actor{Name: "ada"}, rig.One(t, w.Parked(store.Retrying)).ID.String()))
		w.Settle()
		rig.Equal(t, "notes after the discard", notes(t, w, "a"), list("1", "2", "3"))
		rig.Equal(t, "entries in lines", w.Count("{lines}"), 0)
	})
}
