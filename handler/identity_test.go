package handler_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
)

// knock is ping under a new name.
type knock ping

func (knock) MessageName() string   { return "knock" }
func (knock) FormerNames() []string { return []string{"ping"} }

type notice struct{}

func (notice) MessageName() string { return "notice" }

func publishKey[M handler.Message](_ context.Context, s *handler.Scope, _ M) error {
	s.Publish(pong{s.IdempotencyKey("call")})
	return nil
}

func TestAMessageIsKnownByItsIDAndItsName(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		node := w.Start(handler.Config{}, handler.Handle(publishKey[ping]), handler.Handle(publishKey[notice]))
		for range 2 {
			for _, m := range []handler.Message{ping{}, notice{}, notice{}, ping{}} {
				w.Send(m, handler.WithID("1"))
			}
			w.Settle()
		}
		keys := rig.Sent[pong](w)
		rig.Equal(t, "handled, and duplicates", []int64{int64(len(keys)), node.Stats().Duplicates}, []int64{2, 6})
		rig.Equal(t, "the first one's key", keys[0].Text, sqldb.Hash("idempotency", rig.Queue, "1", "", "call").String())
		rig.Equal(t, "the second has a key of its own", keys[1] != keys[0], true)

		rig.Must(t, node.Stop())
		renamed := w.Start(handler.Config{}, handler.Handle(publishKey[knock]))
		w.Send(knock{}, handler.WithID("1"))
		w.Settle()
		rig.Equal(t, "duplicates under a new name", renamed.Stats().Duplicates, 1)
	})
}

func TestTheSecondMessageUnderAnIDKeepsItsKeyThroughRetries(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		keys := make(chan string, 10)
		w.Start(handler.Config{}, handler.Handle(publishKey[ping]), handler.Handle(func(_ context.Context, s *handler.Scope, _ notice) error {
			keys <- s.IdempotencyKey("call")
			return errBoom
		}, handler.WithRetry(handler.Retry{Attempts: 2, Immediate: -1})))
		w.Send(ping{}, handler.WithID("1"))
		w.Send(notice{}, handler.WithID("1"))
		w.Settle()
		w.Advance(time.Minute)
		first, second := <-keys, <-keys
		rig.Equal(t, "the key of the retry", second, first)
		rig.Equal(t, "it is not the first message's", first != rig.One(t, rig.Sent[pong](w)).Text, true)
	})
}

func TestARivalUnderTheSameIDChangesNoKey(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		keys, g := make(chan string, 10), rig.NewGate()
		handlers := []handler.Handler{handler.Handle(publishKey[ping]), handler.Handle(func(ctx context.Context, s *handler.Scope, _ notice) error {
			keys <- s.IdempotencyKey("call")
			return g.Pass(ctx)
		})}
		w.Start(handler.Config{Prefetch: 1}, handlers...) // so that the other gets the second message
		w.Send(notice{}, handler.WithID("1"))
		g.Await(t, 1)
		other := w.Start(handler.Config{}, handlers...)
		w.Send(ping{}, handler.WithID("1"))
		rig.Until(t, "the rival has committed", func() bool { return other.Stats().Handled == 1 })
		g.Open()
		w.Settle()
		first, second := <-keys, rig.Await(t, keys, "the second run")
		rig.Equal(t, "the key of the second run", second, first)
		rig.Equal(t, "it is not the rival's", first != rig.One(t, rig.Sent[pong](w)).Text, true)
	})
}

func TestAKeyMayBeAskedForInTheHandlersTransaction(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, handler.Handle(publishKey[ping]), handler.Handle(func(ctx context.Context, s *handler.Scope, m notice) error {
			if err := handler.DB(ctx).Error; err != nil {
				return err
			}
			return publishKey(ctx, s, m)
		}))
		w.Send(notice{}, handler.WithID("1"))
		w.Send(ping{}, handler.WithID("1"))
		w.Settle()
		sent := rig.Sent[pong](w)
		rig.Equal(t, "two keys", len(sent) == 2 && sent[0] != sent[1], true)
	})
}

func TestAStoredFailureFindsItsHandlerOrIsForgotten(t *testing.T) {
	for name, test := range map[string]struct {
		named, swapped bool
		charges        int64
	}{
		"named and swapped":       {true, true, 1},
		"unnamed in one order":    {false, false, 1},
		"unnamed and swapped too": {false, true, 2},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Each(t, func(t *testing.T, w *rig.World) {
				var charges atomic.Int64
				var mailIsUp atomic.Bool
				var options []handler.Option
				if test.named {
					options = append(options, handler.Named("charge"))
				}
				handlers := []handler.Handler{
					handler.Handle(func(context.Context, *handler.Scope, ping) error {
						charges.Add(1)
						return handler.Permanent(errBoom)
					}, options...),
					handler.Handle(echo),
					handler.OnFailure(func(_ context.Context, s *handler.Scope, _ ping, _ handler.Failure) error {
						s.Publish(pong{"compensated"})
						if !mailIsUp.Load() {
							return errBoom
						}
						return nil
					}),
				}
				node := w.Start(handler.Config{}, handlers...)
				w.Deliver(ping{"audited"})
				rig.Must(t, node.Stop())

				mailIsUp.Store(true)
				if test.swapped {
					handlers[0], handlers[1] = handlers[1], handlers[0]
				}
				w.Start(handler.Config{}, handlers...)
				w.Advance(time.Minute)
				rig.Equal(t, "sent", rig.Sent[pong](w), []pong{{"audited"}, {"compensated"}})
				rig.Equal(t, "runs of the failing handler", charges.Load(), test.charges)
				rig.Equal(t, "dead letters", len(w.Parked(store.Dead)), 0)
			})
		})
	}
}

func TestHandlersOfATypeNeedNamesOfTheirOwn(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		_, err := handler.NewBus(handler.Config{Queue: rig.Queue, Transport: w.Transport, Store: w.Store},
			handler.Handle(echo, handler.Named("x")), handler.Handle(echo, handler.Named("x")), handler.Handle(echo, handler.Named(" ")))
		rig.Fails(t, err, `two handlers of ping are named "x"`, "the handler name")
	})
}
