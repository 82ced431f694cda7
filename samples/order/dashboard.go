package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/dashboard"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/samples/internal/wire"
	"github.com/sagabus/sagabus/samples/order/orders"
	"github.com/sagabus/sagabus/transport"
)

// A busyShop has had a bad night, and goes on taking orders.
type busyShop struct {
	bus       *handler.Bus
	ops       *admin.Client
	transport transport.Transport
	// outage is set while the card gateway and the carrier are down.
	outage atomic.Bool
	// last is the number of the latest order.
	last int64
}

// runDashboard serves the dashboard of a busy shop until ctx ends.
func runDashboard(ctx context.Context, flags wire.Flags, out io.Writer) error {
	c, err := flags.Open(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	b := &busyShop{ops: admin.New(c.Store), transport: c.Transport, last: 120}
	if flags.Store != "" {
		b.last = time.Now().UnixMilli() // the ids of an earlier run are closed for good
	}
	shop := orders.Shop{Warehouse: orders.NewWarehouse(map[string]int{"teapot": 1e9, "cup": 1e9}), Patience: 24 * time.Hour}
	// The failures are meant, and their log would bury the link.
	config := handler.Config{Transport: c.Transport, Store: c.Store, Retry: handler.Retry{Attempts: 3}, Logger: slog.New(slog.DiscardHandler)}
	config.Queue = orders.OrdersQueue
	if b.bus, err = handler.NewBus(config, shop.Workflow().KeepHistory(24*time.Hour), b.returns()); err != nil {
		return err
	}
	config.Queue = orders.PaymentsQueue
	payments, err := handler.NewBus(config, append(orders.PaymentService(20*time.Second), handler.Handle(b.gateway))...)
	if err != nil {
		return err
	}

	running, alive := errgroup.WithContext(ctx)
	for _, bus := range []*handler.Bus{b.bus, payments} {
		running.Go(func() error { return bus.Run(alive) })
		select {
		case <-bus.Ready():
		case <-alive.Done():
		}
	}
	running.Go(func() error {
		unpaid := b.last + 3
		if err := b.badNight(alive); err != nil {
			return err
		}
		running.Go(func() error { return b.trade(alive) })
		return dashboard.ServeLocal(alive, b.ops, dashboard.Local{
			Config: dashboard.Config{Label: "tea shop"}, Access: dashboard.Access{Name: "shopkeeper", May: dashboard.AllActions()},
			Announce: func(link string) {
				fmt.Fprintf(out, "The dashboard is at\n\n  %s\n\nSearch for %d to see why that order was never paid, and press Retry. Ctrl-C stops the shop.\n", link, unpaid)
			},
		})
	})
	if err := running.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// gateway fails every payment during the outage, and now and then a first attempt.
func (b *busyShop) gateway(_ context.Context, s *handler.Scope, m orders.TakePayment) error {
	if b.outage.Load() || s.Envelope().Attempt == 1 && rand.N(4) == 0 {
		return fmt.Errorf("charge order %s: the card gateway did not answer", m.OrderID)
	}
	return nil
}

// badNight leaves something stuck in each way, and returns once the outage is over.
func (b *busyShop) badNight(ctx context.Context) error {
	const unpaid = 7
	before, err := b.troubles(ctx)
	if err != nil {
		return err
	}
	b.outage.Store(true)
	var night []handler.Message
	for range unpaid {
		night = append(night, b.order(orders.GoodCard))
	}
	if err := b.send(ctx, append(night, returnAsked{OrderID: b.nextID()})...); err != nil {
		return err
	}
	for now := before; now < before+unpaid+1; {
		time.Sleep(50 * time.Millisecond)
		if now, err = b.troubles(ctx); err != nil {
			return err
		}
	}
	b.outage.Store(false)

	soldOut := b.order(orders.GoodCard)
	soldOut.Lines = append(soldOut.Lines, orders.Line{Article: "samovar", Quantity: 1})
	morning := []handler.Message{soldOut, orders.PaymentTaken{OrderID: b.nextID(), PaymentID: "before its order"}, returnAsked{OrderID: b.nextID()}}
	for _, card := range []orders.Card{orders.GoodCard, orders.EmptyCard, orders.SilentCard, orders.SlowCard} {
		morning = append(morning, b.order(card), b.order(card))
	}
	if err := b.send(ctx, morning...); err != nil {
		return err
	}
	// A total in the wrong form is mended by editing the message.
	id := b.nextID()
	return b.transport.Send(ctx, []transport.Outgoing{{Queue: orders.OrdersQueue, Message: transport.Message{
		Headers: map[string]string{transport.HeaderID: "web-" + id, transport.HeaderType: orders.PlaceOrder{}.MessageName()},
		Body:    fmt.Appendf(nil, `{"OrderID":%q,"Lines":[{"Article":"teapot","Quantity":1}],"Total":"35.00","Card":"good"}`, id),
	}}})[0]
}

// troubles counts dead letters and stuck workflows.
func (b *busyShop) troubles(ctx context.Context) (n int64, err error) {
	status, err := b.ops.Status(ctx)
	if err != nil {
		return 0, err
	}
	for _, e := range status.Endpoints {
		n += e.Dead.Count + e.Stuck.Count
	}
	return n, nil
}

// trade places orders, at a pace that changes by the minute.
func (b *busyShop) trade(ctx context.Context) error {
	cards := []orders.Card{orders.GoodCard, orders.GoodCard, orders.GoodCard, orders.GoodCard, orders.SlowCard, orders.EmptyCard}
	for previous := ""; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second + rand.N(time.Duration(1+time.Now().Minute()*3%5)*time.Second)):
		}
		order := b.order(cards[rand.N(len(cards))])
		messages := []handler.Message{order}
		if previous != "" && rand.N(10) == 0 {
			messages = append(messages, orders.CancelOrder{OrderID: previous}) // mostly too late
		}
		previous = order.OrderID
		if err := b.send(ctx, messages...); err != nil {
			return err
		}
	}
}

func (b *busyShop) nextID() string {
	b.last++
	return strconv.FormatInt(b.last, 10)
}

func (b *busyShop) order(card orders.Card) orders.PlaceOrder {
	cups := 2 + rand.N(5)
	lines := []orders.Line{{Article: "teapot", Quantity: 1}, {Article: "cup", Quantity: cups}}
	return orders.PlaceOrder{OrderID: b.nextID(), Lines: lines, Total: int64(3500 + 600*cups), Card: card}
}

func (b *busyShop) send(ctx context.Context, messages ...handler.Message) error {
	for _, m := range messages {
		if err := b.bus.SendLocal(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

type (
	returnAsked  struct{ OrderID string }
	returnBooked struct{ OrderID string }
	parcel       struct{ OrderID, Pickup string }
)

func (returnAsked) MessageName() string  { return "returns.asked" }
func (returnBooked) MessageName() string { return "returns.booked" }

// returns gets stuck if the carrier is down, and writes to a queue that nobody has made.
func (b *busyShop) returns() handler.Handler {
	type run = workflow.Run[parcel]
	key := correlation.NewKey("order-id", func(p *parcel) *string { return &p.OrderID })
	collect := func(_ context.Context, r *run, idempotencyKey string) error {
		if b.outage.Load() {
			return fmt.Errorf("book a pickup for order %s: the carrier answered 503", r.State.OrderID)
		}
		r.State.Pickup = "P-" + idempotencyKey[:8]
		return nil
	}
	return durable.Define("return",
		durable.StartedBy(correlation.By(key, func(m returnAsked) string { return m.OrderID }), func(*parcel, returnAsked) {}),
		durable.Version(1,
			workflow.PointOfNoReturn(durable.Call("collect", collect).Retry(handler.Retry{Attempts: 2})),
			durable.Send("book", "accounting", func(r *run) returnBooked { return returnBooked{r.State.OrderID} }),
			durable.Sleep("inspect", func(_ *run, now time.Time) time.Time { return now.Add(48 * time.Hour) }),
		),
	).KeepHistory(24 * time.Hour)
}
