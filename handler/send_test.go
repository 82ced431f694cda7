package handler_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
)

func TestEachWayToSendReachesItsQueue(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		got := make(chan string, 20)
		listen := func(queue string) handler.Handler {
			return handler.Handle(func(_ context.Context, _ *handler.Scope, m pong) error {
				got <- queue + " " + m.Text
				return nil
			})
		}
		w.Start(handler.Config{}, listen("main"), handler.Handle(func(_ context.Context, s *handler.Scope, m ping) error {
			map[string]func(){
				"send":     func() { s.Send("other", pong(m)) },
				"local":    func() { s.SendLocal(pong(m)) },
				"reply":    func() { s.Reply(pong(m)) },
				"topic":    func() { s.Publish(pong(m), handler.To("news")) },
				"defer":    func() { s.Defer(time.Minute, pong(m)) },
				"defer to": func() { s.Defer(time.Minute, &pong{m.Text}, handler.To("other")) },
			}[m.Text]()
			return nil
		}))
		other := w.Start(handler.Config{Queue: "other", Topics: []string{"news"}}, listen("other"))
		for way, queue := range map[string]string{"send": "other", "local": "main", "reply": "other", "topic": "other", "defer": "main", "defer to": "other"} {
			rig.Must(t, other.Send(t.Context(), rig.Queue, ping{way}))
			w.Settle()
			if strings.HasPrefix(way, "defer") {
				w.Advance(time.Minute - time.Microsecond)
				rig.Equal(t, "early", len(got), 0)
				w.Advance(time.Microsecond)
			}
			rig.Equal(t, "deliveries", len(got), 1)
			rig.Equal(t, "delivery", <-got, queue+" "+way)
		}

		rig.Must(t, other.Publish(t.Context(), pong{}))
		w.Settle()
		rig.Equal(t, "subscribers", len(got), 2)
		rig.Must(t, other.Unsubscribe(t.Context(), "pong"))
		rig.Must(t, other.Publish(t.Context(), pong{}))
		w.Settle()
		rig.Equal(t, "deliveries after one unsubscribed", len(got), 3)
	})
}

func TestASendToAMissingQueueWaitsInTheOutbox(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		node := w.Start(handler.Config{}, handler.Handle(func(ctx context.Context, s *handler.Scope, m ping) error {
			s.Send("missing", pong{"waited"})
			return echo(ctx, s, m)
		}))
		rig.Equal(t, "a direct send is refused", errors.Is(node.Send(t.Context(), "missing", pong{}), transport.ErrRefused), true)
		w.Deliver(ping{"went"})
		w.Advance(time.Hour)
		rig.Equal(t, "refused rows", w.Count("{outbox} WHERE refusal LIKE '%missing%'"), 1)
		rig.Must(t, w.Transport.Declare(t.Context(), "missing", nil))
		w.Advance(time.Minute)
		rig.Equal(t, "sent", rig.Sent[pong](w), []pong{{"went"}, {"waited"}})
	})
}

// deaf takes no sends, as if its process had died after the commit.
type deaf struct{ transport.Transport }

func (deaf) Send(_ context.Context, messages []transport.Outgoing) []error {
	errs := make([]error, len(messages))
	for i := range errs {
		errs[i] = errBoom
	}
	return errs
}

func TestAnotherProcessSendsWhatOneCouldNotOnceItsLeaseEnds(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		ids := make(chan string, 1)
		bus, err := handler.NewBus(handler.Config{Queue: rig.Queue, Transport: deaf{w.Transport}, Store: w.Store, Logger: slog.New(slog.DiscardHandler)},
			handler.Handle(func(_ context.Context, s *handler.Scope, _ ping) error {
				ids <- s.Publish(pong{})
				return nil
			}))
		rig.Must(t, err)
		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- bus.Run(ctx) }()
		w.Send(ping{})
		rig.Until(t, "its health shows the trouble", func() bool { return bus.Health().Send != nil })
		rig.Fails(t, bus.Health().Err(), "boom")

		w.Start(handler.Config{})
		w.Advance(store.Lease - time.Second)
		rig.Equal(t, "sent during the lease", len(w.Wire("pong")), 0)
		stop()
		rig.Must(t, <-stopped)
		w.Settle()
		rig.Equal(t, "id", rig.One(t, w.Wire("pong")).ID(), <-ids)
	})
}

func TestSendingInTheApplicationsTransaction(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		withLedger(t, w)
		s := storetest.Open(t, w.Address, w.Clock)
		client, err := handler.NewClient(handler.ClientConfig{Transport: w.Transport, Store: s, Name: "webhooks"})
		rig.Must(t, err)
		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- client.Run(ctx) }()
		for _, outcome := range []error{errBoom, nil} {
			err := s.DB().Transaction(func(tx *gorm.DB) error {
				rig.Must(t, client.In(tx).Publish(ctx, pong{"paid"}))
				rig.Must(t, tx.Create(&entry{"paid"}).Error)
				return outcome
			})
			rig.Equal(t, "the transaction's error", err, outcome)
		}
		rig.Until(t, "it is sent", func() bool { return len(w.Wire("pong")) > 0 })
		stop()
		rig.Must(t, <-stopped)
		rig.Equal(t, "sends, rows and outbox", []int{len(w.Wire("pong")), w.Count("entries"), w.Count("{outbox}")}, []int{1, 1, 0})
	})
}

func TestTheBusJoinsTheCommitOfTheHandlerThatUsesIt(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var node *rig.Node
		contexts := make(chan context.Context, 2)
		node = w.Start(once, handler.Handle(func(ctx context.Context, _ *handler.Scope, m ping) error {
			contexts <- context.WithoutCancel(ctx)
			return errors.Join(node.Publish(ctx, pong(m)), map[string]error{"fail": errBoom}[m.Text])
		}))
		w.Deliver(ping{"fail"}, ping{"fine"})
		rig.Equal(t, "sent", rig.Sent[pong](w), []pong{{"fine"}})
		stale := <-contexts
		rig.Fails(t, node.Publish(stale, pong{}), "the handler has returned")
		rig.Fails(t, handler.DB(stale).Exec("SELECT 1").Error, "the handler has returned")
	})
}

type (
	lossy struct {
		Amount any
	}
	measure  struct{ Value float64 }
	wildcard struct{}
)

func (lossy) MessageName() string    { return "lossy" }
func (measure) MessageName() string  { return "measure" }
func (wildcard) MessageName() string { return "orders.#" }

func TestWhatCouldNeverBeSentIsRefusedAtOnce(t *testing.T) {
	w := rig.New(t, testenv.SQLitePath(t))
	client, err := handler.NewClient(handler.ClientConfig{Transport: w.Transport})
	rig.Must(t, err)
	ctx := t.Context()
	for want, err := range map[string]error{
		"is nil":                     client.Publish(ctx, (*ping)(nil)),
		"lossy.Amount is an":         client.Publish(ctx, lossy{}),
		"NaN":                        client.Publish(ctx, measure{math.NaN()}),
		"its topic too":              client.Publish(ctx, wildcard{}),
		"over the limit of 8 MiB":    client.Publish(ctx, ping{strings.Repeat("x", transport.MaxBodySize)}),
		"over the limit of 64 KiB":   client.Publish(ctx, ping{}, handler.WithHeader("h", strings.Repeat("x", transport.MaxHeaderSize))),
		"id is empty":                client.Publish(ctx, ping{}, handler.WithID("")),
		"id has 256 bytes":           client.Publish(ctx, ping{}, handler.WithID(strings.Repeat("x", 256))),
		"the destination":            client.Send(ctx, "a\x00b", ping{}),
		"with handler.To":            client.Defer(ctx, time.Second, ping{}),
		"set ClientConfig.Store and": client.Defer(ctx, time.Second, ping{}, handler.To(rig.Queue)),
	} {
		rig.Fails(t, err, want)
	}
	rig.Equal(t, "sent", len(w.Wire("ping")), 0)
}

func TestNewBusNamesEachMistake(t *testing.T) {
	w := rig.New(t, testenv.SQLitePath(t))
	anything := func(context.Context, *handler.Scope, handler.Message) error { return nil }
	for want, h := range map[string]handler.Handler{
		"a handler is nil":         nil,
		"handler of ping is nil":   handler.Handle[ping](nil),
		"list its message types":   handler.Handle(anything),
		"is no interface":          handler.Handle(echo, handler.For(ping{})),
		"lossy.Amount":             handler.Handle(anything, handler.For(lossy{})),
		"its topic too":            handler.Handle(anything, handler.For(wildcard{})),
		"cannot be negative":       handler.Handle(echo, handler.WithRetry(handler.Retry{Attempts: -1})),
		"no handler that could fa": handler.OnFailure(func(context.Context, *handler.Scope, ping, handler.Failure) error { return nil }),
	} {
		_, err := handler.NewBus(handler.Config{Queue: "q", Transport: w.Transport, Store: w.Store}, h)
		rig.Fails(t, err, want)
	}
	for want, config := range map[string]handler.Config{
		"Config.Queue":     {Transport: w.Transport, Store: w.Store},
		"has an @":         {Queue: "q@x", Transport: w.Transport, Store: w.Store},
		"Transport is nil": {Queue: "q", Store: w.Store},
		"Store is nil":     {Queue: "q", Transport: w.Transport},
		"negative":         {Queue: "q", Transport: w.Transport, Store: w.Store, Prefetch: -1},
	} {
		_, err := handler.NewBus(config)
		rig.Fails(t, err, want)
	}
}
