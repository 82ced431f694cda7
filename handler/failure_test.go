package handler_test

// Promises 5 and 6: what spends an attempt, and that nothing vanishes.

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

func TestRetriesAreImmediateThenDurableAndGrowingThenDead(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var runs atomic.Int64
		h := handler.Handle(func(_ context.Context, s *handler.Scope, _ ping) error {
			s.Publish(pong{})
			if run := runs.Add(1); int64(s.Envelope().Attempt) != run {
				t.Errorf("run %d is attempt %d", run, s.Envelope().Attempt)
			}
			return errBoom
		})
		node := w.Start(handler.Config{}, h)
		w.Send(ping{"x"}, handler.WithID("id"))
		w.Settle()
		for i, seconds := range []int{5, 10, 20, 40, 80, 160, 300} {
			most := time.Duration(seconds) * time.Second
			rig.Equal(t, "runs", runs.Load(), int64(3+i))
			wait := rig.One(t, w.Parked(store.Retrying)).Due.Time().Sub(w.Clock.Now())
			if wait > most || wait < most*3/4 {
				t.Errorf("wait %d is %s, want up to a quarter under %s", i, wait, most)
			}
			rig.Must(t, node.Stop())
			node = w.Start(handler.Config{}, h)
			w.Send(ping{"x"}, handler.WithID("id")) // starts no second chain
			w.Advance(wait - time.Microsecond)
			rig.Equal(t, "runs before the wait is over", runs.Load(), int64(3+i))
			w.Advance(time.Microsecond)
		}
		dead := rig.One(t, w.Parked(store.Dead))
		rig.Equal(t, "attempts, runs and sends", fmt.Sprint(dead.Attempts, runs.Load(), len(w.Wire("pong"))), "10 10 0")
		rig.Equal(t, "the message", dead.Message, w.Wire("ping")[0].Message)
		rig.Equal(t, "the reason", dead.Reason, "boom")
	})
}

func TestTheReasonOfADeadLetter(t *testing.T) {
	for name, test := range map[string]struct {
		handle   pingFunc
		options  []handler.Option
		attempts int64
		reason   []string
	}{
		"permanent":      {failing(fmt.Errorf("pay: %w", handler.Permanent(errBoom))), nil, 1, []string{"pay: boom"}},
		"its own policy": {failing(errBoom), []handler.Option{handler.WithRetry(handler.Retry{Attempts: 3})}, 3, []string{"boom"}},
		"panic":          {func(context.Context, *handler.Scope, ping) error { panic("oh no") }, nil, 2, []string{"panic: oh no", "failure_test.go"}},
		"huge and odd":   {failing(errors.New("\x00\xff" + strings.Repeat("é", 1<<20))), nil, 2, []string{"éé…"}},
		"no way back":    {func(_ context.Context, s *handler.Scope, _ ping) error { s.Reply(pong{}); return nil }, nil, 1, []string{"no return address"}},
		"its transaction after the deadline": {func(ctx context.Context, _ *handler.Scope, _ ping) error { <-ctx.Done(); return book(ctx, "x") },
			[]handler.Option{handler.WithDeadline(time.Millisecond)}, 2, []string{"deadline of 1ms"}},
		"what passes for an outage": {func(ctx context.Context, _ *handler.Scope, _ ping) error {
			return errors.Join(handler.DB(ctx).Error, errors.New("the provider says: database is locked"))
		}, []handler.Option{handler.WithRetry(handler.Retry{Attempts: 1})}, 1, []string{"the provider says"}},
		"deadline": {func(ctx context.Context, _ *handler.Scope, _ ping) error { <-ctx.Done(); return errBoom },
			[]handler.Option{handler.WithDeadline(time.Millisecond)}, 2, []string{"deadline of 1ms", "boom"}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Each(t, func(t *testing.T, w *rig.World) {
				w.Start(handler.Config{Retry: handler.Retry{Attempts: 2}}, handler.Handle(echo), handler.Handle(test.handle, test.options...))
				w.Deliver(ping{})
				dead := rig.One(t, w.Parked(store.Dead))
				rig.Equal(t, "attempts", dead.Attempts, test.attempts)
				rig.Contains(t, dead.Reason, test.reason...)
				rig.Equal(t, "the reason and the log are short", len(dead.Reason) < 20_000 && len(w.Log()) < 20_000, true)
			})
		})
	}
}

func TestAHandlerThatExitsItsGoroutineLosesNothing(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var runs atomic.Int64
		w.Start(handler.Config{}, handler.Handle(func(ctx context.Context, s *handler.Scope, m ping) error {
			if runs.Add(1) == 1 {
				runtime.Goexit()
			}
			return echo(ctx, s, m)
		}))
		w.Deliver(ping{"x"})
		rig.Equal(t, "sent", rig.Sent[pong](w), []pong{{"x"}})
	})
}

func TestAFailureHandlerGetsWhatFailedForGood(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		withLedger(t, w)
		w.Start(once,
			handler.Handle(func(ctx context.Context, s *handler.Scope, m ping) error {
				s.Publish(pong{"first"})
				return errors.Join(book(ctx, "first "+m.Text), errBoom)
			}),
			handler.OnFailure(func(ctx context.Context, s *handler.Scope, m ping, failure handler.Failure) error {
				if m.Text == "hopeless" {
					return errors.New("nor can I")
				}
				s.Publish(pong{m.Text + ": " + failure.Error()})
				return book(ctx, "second")
			}))
		w.Deliver(ping{"x"}, ping{"hopeless"})
		rig.Equal(t, "sent", rig.Sent[pong](w), []pong{{"x: boom"}})
		rig.Equal(t, "rows", []int{w.Count("entries"), w.Count("entries WHERE text = 'second'")}, []int{1, 1})
		dead := rig.One(t, w.Parked(store.Dead))
		rig.Contains(t, dead.Reason, "boom", "nor can I")
		rig.Equal(t, "the cause, and where a retry starts", []string{dead.Cause, dead.Failures}, []string{"boom", ""})
	})
}

func TestAFailureHandlerLearnsWhatKindOfFailureItWas(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		failures := make(chan handler.Failure, 10)
		w.Start(handler.Config{Retry: handler.Retry{Attempts: 2}},
			handler.Handle(func(_ context.Context, _ *handler.Scope, m ping) error {
				return map[string]error{"refused": handler.Permanent(errors.New("")), "slow": context.DeadlineExceeded}[m.Text]
			}),
			handler.OnFailure(func(_ context.Context, _ *handler.Scope, _ ping, failure handler.Failure) error {
				failures <- failure
				return nil
			}))
		w.Deliver(ping{"refused"})
		rig.Equal(t, "a refusal with no text", <-failures, handler.Failure{Attempts: 1, Permanent: true})
		w.Deliver(ping{"slow"})
		rig.Equal(t, "a timeout", <-failures, handler.Failure{Reason: "context deadline exceeded", Attempts: 2, TimedOut: true})
	})
}

func TestTwoHandlersCannotShareAnIdempotencyKey(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var calls atomic.Int64
		pay := handler.Handle(func(_ context.Context, s *handler.Scope, _ ping) error {
			if first, again := s.IdempotencyKey("pay"), s.IdempotencyKey("pay"); first == again {
				calls.Add(1)
			}
			return nil
		})
		w.Start(handler.Config{}, pay, pay)
		w.Deliver(ping{})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "its own purpose")
		rig.Equal(t, "runs", calls.Load(), 2)
	})
}

func TestAnUnknownTypeWaitsForAnotherBuildAndSpendsNoAttempt(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		old := w.Start(once)
		w.Deliver(ping{"x"}, pong{})
		w.Advance(59 * time.Minute)
		rig.Equal(t, "waiting", len(w.Parked(store.Retrying)), 2)
		rig.Must(t, old.Stop())

		w.Start(once, handler.Handle(func(_ context.Context, s *handler.Scope, _ ping) error {
			rig.Equal(t, "attempt", s.Envelope().Attempt, 1)
			return nil
		}))
		w.Advance(time.Minute)
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "no handler takes messages of type pong")
		rig.Equal(t, "parked", w.Count("{parked}"), 1)
	})
}

func TestALostConnectionSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	w := rig.New(t, testenv.PostgresURL(t))
	withLedger(t, w)
	var runs atomic.Int64
	w.Start(once, handler.Handle(func(ctx context.Context, _ *handler.Scope, _ ping) error {
		if runs.Add(1) <= 3 {
			return handler.DB(ctx).Exec("SELECT pg_terminate_backend(pg_backend_pid())").Error
		}
		return book(ctx, "x")
	}))
	w.Deliver(ping{})
	rig.Equal(t, "rows and parked messages", []int{w.Count("entries"), w.Count("{parked}")}, []int{1, 0})
}

func TestStopLetsRunningHandlersFinishAndStartsNoOthers(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		bus, err := handler.NewBus(handler.Config{Queue: rig.Queue, Transport: w.Transport, Store: w.Store, Concurrency: 5},
			handler.Handle(func(ctx context.Context, s *handler.Scope, m ping) error {
				return errors.Join(gate.Pass(ctx), ctx.Err(), echo(ctx, s, m))
			}))
		rig.Must(t, err)
		for range 8 {
			w.Send(ping{})
		}
		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- bus.Run(ctx) }()
		gate.Await(t, 5)
		stop()
		gate.Open()
		rig.Must(t, rig.Await(t, stopped, "the stop"))
		rig.Equal(t, "sent, unsent and stored", []int{len(w.Wire("pong")), w.Count("{outbox}"), len(w.Parked(store.Waiting))}, []int{5, 0, 3})
		rig.Fails(t, bus.Run(t.Context()), "runs once")

		next := w.Start(once, handler.Handle(echo))
		w.Settle()
		rig.Equal(t, "handled and duplicates afterwards", []int64{next.Stats().Handled, next.Stats().Duplicates}, []int64{3, 0})
	})
}

func TestAHandlerCancelledByAStopSpendsNoAttempt(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		config := once
		config.StopTimeout = time.Millisecond
		node := w.Start(config, handler.Handle(func(ctx context.Context, _ *handler.Scope, _ ping) error { return gate.Pass(ctx) }))
		w.Send(ping{"x"})
		gate.Await(t, 1)
		rig.Must(t, node.Stop())
		w.Start(once, handler.Handle(echo))
		w.Settle()
		rig.Equal(t, "sent", rig.Sent[pong](w), []pong{{"x"}})
	})
}

func TestALimitOnOneTypeHoldsUpNoOther(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		gate := rig.NewGate()
		node := w.Start(handler.Config{Concurrency: 3, Prefetch: 16},
			handler.Handle(func(ctx context.Context, _ *handler.Scope, _ ping) error { return gate.Pass(ctx) }, handler.WithConcurrency(2)),
			handler.Handle(func(context.Context, *handler.Scope, pong) error { return nil }))
		for range 20 { // more than the window
			w.Send(ping{})
		}
		w.Send(pong{})
		gate.Await(t, 2)
		rig.Until(t, "the other type is handled", func() bool { return node.Stats().Handled == 1 })
		rig.Equal(t, "more at the gate", len(gate.Reached), 0)
		gate.Open()
		w.Settle()
		rig.Equal(t, "handled", node.Stats().Handled, 21)
	})
}
