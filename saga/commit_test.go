package saga_test

// Promises 1 to 3: one commit for a message, one effect for an id, one instance for a key.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
)

func everything(ctx context.Context, s *instance) error {
	s.Publish(said{"sent"})
	s.RequestTimeout(time.Minute, tick{"fired"})
	return book(ctx, "booked")
}

func TestAllEffectsOfAMessageCommitTogetherOrNotAtAll(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		withLedger(t, w)
		var broken atomic.Bool
		broken.Store(true)
		first, second := script{"go": everything}.saga(), script{"go": everything}.define("second")
		last := handler.Handle(func(context.Context, *handler.Scope, open) error {
			if broken.Load() {
				return errBoom
			}
			return nil
		})
		w.Start(handler.Config{Retry: handler.Retry{Delay: time.Second}}, first, second, last)
		effects := func() []int {
			return []int{w.Count("{instances}"), w.Count("entries"), len(rig.Sent[said](w)), w.Count("{instances} WHERE due > 0")}
		}

		w.Deliver(open{"a", "go"})
		rig.Equal(t, "instances, rows, sends and timeouts after the last handler failed", effects(), []int{0, 0, 0, 0})

		broken.Store(false)
		w.Advance(time.Second)
		rig.Equal(t, "instances, rows, sends and timeouts after the retry", effects(), []int{2, 2, 2, 2})
		rig.Equal(t, "notes", notesOf(t, second.In(w.Store, rig.Queue), "a"), list("go"))
	})
}

func TestNothingIsSentOrAcknowledgedBeforeTheCommit(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		// With its history table away, the saga's commit fails at its last statement.
		w.Exec("ALTER TABLE {history} RENAME TO away")
		node := w.Start(handler.Config{}, script{"go": do(func(s *instance) { s.Publish(said{"sent"}) })}.saga().KeepHistory(time.Hour))
		w.Send(open{"a", "go"})
		rig.Until(t, "the commit has failed", func() bool { return strings.HasPrefix(fmt.Sprint(node.Health().Store), "commit") })
		rig.Equal(t, "unacknowledged", w.Transport.Pending(), 1)
		rig.Equal(t, "inbox, instances and sends", []int{w.Count("{inbox}"), w.Count("{instances}"), len(rig.Sent[said](w))}, []int{0, 0, 0})

		w.Exec("ALTER TABLE away RENAME TO {history}")
		w.Settle()
		rig.Equal(t, "sends", len(rig.Sent[said](w)), 1)
		rig.Equal(t, "retries", node.Stats().Retried, 0)
	})
}

func TestASendThatCannotBeRecordedFailsTheAttempt(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{"go": do(func(s *instance) {
			s.Publish(said{"fine"})
			s.Send("", said{"nowhere"})
		})}.saga())
		w.Deliver(open{"a", "go"})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "send said", "no destination")
		rig.Equal(t, "instances and sends", w.Count("{instances}")+len(rig.Sent[said](w)), 0)
	})
}

func TestAnAttemptWorksOnItsOwnCopy(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{"flaky": func(_ context.Context, s *instance) error {
			if s.Envelope().Attempt < 3 {
				s.Data.Notes[0] = "spoilt"
				s.MarkAsComplete()
				return errBoom
			}
			return nil
		}}.saga())
		w.Deliver(open{"a", "1"}, post{"a", "flaky"}, post{"a", "3"})
		rig.Equal(t, "notes", notes(t, w, "a"), list("1", "flaky", "3"))
	})
}

func TestAnIDTakesEffectOncePerEndpointForTheRetention(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		def := script{}.saga()
		node, other := w.Start(handler.Config{}, def), w.Start(handler.Config{Queue: "other"}, def)
		publish := func() {
			rig.Must(t, node.Publish(t.Context(), open{"a", "x"}, handler.WithID("the-id")))
		}
		publish()
		publish()
		w.Settle()
		w.Advance(store.DefaultRetention - time.Minute)
		w.Sweep()
		publish()
		w.Settle()
		rig.Equal(t, "notes", notes(t, w, "a"), list("x"))
		rig.Equal(t, "the other endpoint's notes", notesOf(t, def.In(w.Store, "other"), "a"), list("x"))
		rig.Equal(t, "duplicates", []int64{node.Stats().Duplicates, other.Stats().Duplicates}, []int64{2, 2})

		w.Advance(store.DefaultRetention)
		w.Sweep()
		rig.Equal(t, "inbox after the retention", w.Count("{inbox}"), 0)
	})
}

// race has two nodes each take one of the messages, and run its handler up to the gate, at once.
func race(t *testing.T, w *rig.World, gate *rig.Gate, def *saga.Definition[account], send func(i int)) (conflicts int64) {
	t.Helper()
	config := once
	config.Prefetch = 1
	var nodes []*rig.Node
	for i := range 2 {
		nodes = append(nodes, w.Start(config, def))
		send(i)
		gate.Await(t, 1)
	}
	gate.Open()
	w.Settle()
	rig.Equal(t, "dead letters", len(w.Parked(store.Dead)), 0)
	return nodes[0].Stats().Conflicts + nodes[1].Stats().Conflicts
}

// seed starts an instance through a node that then stops.
func seed(t *testing.T, w *rig.World, def *saga.Definition[account], messages ...handler.Message) {
	t.Helper()
	node := w.Start(handler.Config{}, def)
	w.Deliver(messages...)
	rig.Must(t, node.Stop())
}

func TestOneIDOnTwoNodesCommitsOnce(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		withLedger(t, w)
		gate := rig.NewGate()
		var keys sync.Map
		def := script{"go": func(ctx context.Context, s *instance) error {
			keys.Store(s.IdempotencyKey("pay"), true)
			if err := gate.Pass(ctx); err != nil {
				return err
			}
			return everything(ctx, s)
		}}.saga()
		// Under different keys, so that nothing but the inbox stands between them.
		race(t, w, gate, def, func(i int) { w.Send(open{fmt.Sprint(i), "go"}, handler.WithID("the-id")) })
		rig.Equal(t, "instances, rows and sends", []int{w.Count("{instances}"), w.Count("entries"), len(rig.Sent[said](w))}, []int{1, 1, 1})
		distinct := 0
		for range keys.Range {
			distinct++
		}
		rig.Equal(t, "idempotency keys", distinct, 1)
	})
}

func TestRacingInitiatorsStartOneInstance(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		conflicts := race(t, w, gate, script{"0": pass(gate), "1": pass(gate)}.saga(), func(i int) { w.Send(open{"a", fmt.Sprint(i)}) })
		rig.Equal(t, "instances", w.Count("{instances}"), 1)
		rig.Equal(t, "notes", slices.Sorted(slices.Values(notes(t, w, "a"))), list("0", "1"))
		rig.Equal(t, "there was a conflict", conflicts > 0, true)
	})
}

func TestRacingUpdatesBothCount(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		def := script{"0": pass(gate), "1": pass(gate)}.saga()
		seed(t, w, def, open{"a", "open"})
		race(t, w, gate, def, func(i int) { w.Send(post{"a", fmt.Sprint(i)}) })
		rig.Equal(t, "notes", slices.Sorted(slices.Values(notes(t, w, "a"))), list("0", "1", "open"))
	})
}

func TestRacingCompletionsCommitOnce(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		def := script{"end": func(ctx context.Context, s *instance) error {
			s.Publish(said{"ended"})
			s.MarkAsComplete()
			return gate.Pass(ctx)
		}}.saga()
		seed(t, w, def, open{"a", "open"})
		race(t, w, gate, def, func(int) { w.Send(post{"a", "end"}) })
		rig.Equal(t, "sends and late messages", []int{len(rig.Sent[said](w)), len(w.Parked(store.Late))}, []int{1, 1})
	})
}

// Outcomes that write nothing to the instance are checked against its revision all the same.
func TestAStaleDecisionIsMadeAgain(t *testing.T) {
	for name, decide := range map[string]func(s *instance) error{
		"changed nothing": func(s *instance) error { s.Publish(said{"too few"}); return nil },
		"failed":          func(*instance) error { return handler.Permanent(errBoom) },
	} {
		t.Run(name, func(t *testing.T) {
			rig.Each(t, func(t *testing.T, w *rig.World) {
				gate := rig.NewGate()
				def := script{"check": func(ctx context.Context, s *instance) error {
					s.Data.Notes = s.Data.Notes[:len(s.Data.Notes)-1]
					if len(s.Data.Notes) == 2 {
						s.Publish(said{"enough"})
						return nil
					}
					_ = gate.Pass(ctx)
					return decide(s)
				}}.saga()
				seed(t, w, def, open{"a", "1"})
				w.Start(handler.Config{Prefetch: 1}, def)
				w.Send(post{"a", "check"})
				gate.Await(t, 1)
				other := w.Start(handler.Config{}, def)
				w.Send(post{"a", "2"})
				rig.Until(t, "the other node has committed", func() bool { return other.Stats().Handled == 1 })
				gate.Open()
				w.Settle()
				rig.Equal(t, "sent", rig.Sent[said](w), []said{{"enough"}})
				rig.Equal(t, "dead letters", len(w.Parked(store.Dead)), 0)
			})
		})
	}
}

func TestAKeyThatAnotherInstanceHasCannotBeTaken(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(once, script{"claim": setAlias("x"), "move": setAlias("y")}.saga())
		w.Deliver(open{"a", "claim"}, open{"b", "claim"})
		loser := rig.One(t, w.Parked(store.Dead))
		rig.Contains(t, loser.Reason, `alias "x" belongs to the live instance`)
		winner := map[string]string{"a": "b", "b": "a"}[loser.Value]

		w.Deliver(post{winner, "move"})
		w.Deliver(open{"c", "claim"})
		w.Deliver(byAlias{"x", "to x"}, byAlias{"y", "to y"})
		rig.Equal(t, "the new owner's notes", notes(t, w, "c"), list("claim", "to x"))
		rig.Equal(t, "the old owner's notes", notes(t, w, winner), list("claim", "move", "to y"))
	})
}

func TestNoNodeLosesABusyInstanceForEver(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		// On each of its runs, the slow handler waits for the other node to change the instance or to
		// be kept from it. So it can win only by locking.
		var fast *rig.Node
		var runs atomic.Int64
		def := script{"slow": func(ctx context.Context, _ *instance) error {
			runs.Add(1)
			before := fast.Stats()
			if err := fast.Send(context.Background(), rig.Queue, post{"a", "fast"}); err != nil {
				return err
			}
			for limit := time.After(time.Second); fast.Stats() == before; {
				select {
				case <-limit: // on SQLite it waits for the lock, and counts nothing
					return nil
				case <-time.After(time.Millisecond):
				}
			}
			return ctx.Err()
		}}.saga()
		seed(t, w, def, open{"a", "open"})
		gate := rig.NewGate()
		w.Start(handler.Config{Prefetch: 1, Middleware: []handler.Middleware{{
			Handle: func(ctx context.Context, _ handler.Envelope, next func(context.Context) error) error {
				_ = gate.Pass(ctx)
				return next(ctx)
			},
		}}}, def)
		w.Send(post{"a", "slow"})
		gate.Await(t, 1)
		fast = w.Start(handler.Config{}, def)
		gate.Open()
		w.Settle()
		rig.Equal(t, "the slow message committed", slices.Contains(notes(t, w, "a"), "slow"), true)
		rig.Equal(t, "notes", len(notes(t, w, "a")), 2+int(runs.Load()))
	})
}
