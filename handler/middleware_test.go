package handler_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/transport"
)

type next = func(context.Context) error

func TestMiddlewareNestsInOrder(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var calls []string
		layer := func(name string) handler.Middleware {
			return handler.Middleware{
				Handle: func(ctx context.Context, _ handler.Envelope, next next) error {
					calls = append(calls, name+" in")
					defer func() { calls = append(calls, name+" out") }()
					return next(ctx)
				},
				Send: func(_ context.Context, m *transport.Outgoing) error {
					m.Headers["layers"] += name
					return nil
				},
			}
		}
		w.Start(handler.Config{Middleware: []handler.Middleware{layer("a"), {}, layer("b")}}, handler.Handle(echo))
		w.Deliver(ping{})
		rig.Equal(t, "calls", calls, []string{"a in", "b in", "b out", "a out"})
		rig.Equal(t, "the header", rig.One(t, w.Wire("pong")).Headers["layers"], "ba")
	})
}

func TestMiddlewareCannotCommitAFailedAttempt(t *testing.T) {
	for name, handle := range map[string]func(context.Context, handler.Envelope, next) error{
		"swallowing": func(ctx context.Context, _ handler.Envelope, next next) error { _ = next(ctx); return nil },
		"retrying":   func(ctx context.Context, _ handler.Envelope, next next) error { _ = next(ctx); return next(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			rig.Each(t, func(t *testing.T, w *rig.World) {
				config := once
				config.Middleware = []handler.Middleware{{Handle: handle}}
				w.Start(config, handler.Handle(echo), handler.Handle(failing(errBoom)))
				w.Deliver(ping{})
				rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "boom")
				rig.Equal(t, "sent", len(w.Wire("pong")), 0)
			})
		})
	}
}

func TestARefusedMessageDoesNotUseUpItsID(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var open atomic.Bool
		w.Start(handler.Config{Middleware: []handler.Middleware{{Admit: func(e handler.Envelope) error {
			if e.Headers["pass"] == "" && !open.Load() {
				return errors.New("no pass")
			}
			return nil
		}}}}, handler.Handle(echo))
		w.Send(ping{"forged"}, handler.WithID("id"))
		w.Send(ping{"forged as a timeout"}, handler.WithID("id"), handler.WithHeader("sagabus-timeout-of", "x"))
		w.Settle()
		w.Send(ping{"genuine"}, handler.WithID("id"), handler.WithHeader("pass", "yes"))
		w.Settle()
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "not admitted: no pass")

		// If it is let in later, it is a duplicate after all.
		open.Store(true)
		w.Exec("UPDATE {parked} SET state = 'retrying', due = 1, revision = revision + 1 WHERE state = 'dead'")
		w.Settle()
		rig.Equal(t, "sent", rig.Sent[pong](w), []pong{{"genuine"}})
		rig.Equal(t, "dead letters", len(w.Parked(store.Dead)), 0)
	})
}

func TestTheCodecIsReplaceable(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		node := w.Start(handler.Config{Codec: XML{}}, handler.Handle(echo))
		rig.Must(t, node.SendLocal(t.Context(), ping{"x"}))
		w.SendRaw(map[string]string{transport.HeaderType: "ping"}, []byte("<hunter2></b>"))
		w.Settle()
		sent := rig.One(t, w.Wire("pong"))
		rig.Equal(t, "sent", sent.Headers[transport.HeaderContentType]+" "+string(sent.Body), "application/xml <pong><Text>x</Text></pong>")
		dead := rig.One(t, w.Parked(store.Dead))
		rig.Contains(t, dead.Reason, "hunter2")
		rig.Equal(t, "the log quotes the body", strings.Contains(w.Log(), "hunter2"), false)
	})
}

type basket struct{ Items []string }

func (*basket) MessageName() string { return "basket" }

func TestEachRunGetsItsOwnCopyOfTheMessage(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var seen []string
		eat := handler.Handle(func(_ context.Context, _ *handler.Scope, m *basket) error {
			seen, m.Items[0] = append(seen, m.Items[0]), "eaten"
			return map[int]error{2: errBoom}[len(seen)]
		})
		w.Start(handler.Config{}, eat, eat)
		w.Deliver(&basket{[]string{"apple"}})
		rig.Equal(t, "seen", seen, []string{"apple", "apple", "apple", "apple"})
	})
}

func TestAMessageDeferredToTheOwnQueueStaysInTheStoreAndPassesAdmit(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		node := w.Start(handler.Config{Middleware: []handler.Middleware{{Admit: func(e handler.Envelope) error {
			if e.Headers["pass"] == "" {
				return errors.New("no pass")
			}
			return nil
		}}}}, handler.Handle(echo))
		rig.Must(t, node.Defer(t.Context(), time.Hour, ping{"with"}, handler.WithHeader("pass", "yes")))
		rig.Must(t, node.Defer(t.Context(), time.Hour, ping{"without"}))
		w.Advance(time.Hour - time.Millisecond)
		rig.Equal(t, "handled early", node.Stats().Handled, 0)
		w.Advance(time.Millisecond)
		rig.Equal(t, "sent", rig.Sent[pong](w), []pong{{"with"}})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "no pass")
		rig.Equal(t, "on the wire", len(w.Wire("ping")), 0)
	})
}
