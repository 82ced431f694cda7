package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

type (
	// An order ends once it has had three payments, or when its time is up.
	order struct {
		ID             string
		Payments, Paid int
	}
	placed struct {
		ID    string
		Lasts time.Duration
	}
	payment struct {
		ID     string
		Amount int
		quirks
	}
	expired struct{}
	// A chore has a plain handler.
	chore struct {
		ID string
		quirks
	}
	// A result is the end of an order or a chore.
	result struct{ ID, Outcome, By string }

	quirks struct {
		FailsOnce bool // so that it runs from a claimed row
		Waits     bool // at the gate
		// Either writes a row of the application's, after the gate or before it.
		Writes, WritesFirst bool
	}
)

func (placed) MessageName() string  { return "placed" }
func (payment) MessageName() string { return "payment" }
func (expired) MessageName() string { return "expired" }
func (chore) MessageName() string   { return "chore" }
func (result) MessageName() string  { return "result" }

type shop struct {
	name, results string
	gate          chan struct{}
}

func (s *shop) handlers() []handler.Handler {
	type instance = *saga.Instance[order]
	end := func(i instance, outcome string) {
		i.Send(s.results, result{i.Data.ID, fmt.Sprint(outcome, " ", i.Data.Paid), s.name})
		i.MarkAsComplete()
	}
	id := correlation.NewKey("id", func(o *order) *string { return &o.ID })
	return []handler.Handler{
		saga.Define("order",
			saga.InitiatedBy(correlation.By(id, func(m placed) string { return m.ID }), func(_ context.Context, i instance, m placed) error {
				i.RequestTimeout(m.Lasts, expired{})
				return nil
			}),
			saga.HandledBy(correlation.By(id, func(m payment) string { return m.ID }), func(ctx context.Context, i instance, m payment) error {
				i.Data.Payments++
				i.Data.Paid += m.Amount
				if i.Data.Payments == 3 {
					end(i, "paid")
				}
				return s.act(ctx, i.Scope, m.ID, m.quirks)
			}),
			saga.OnTimeout(func(_ context.Context, i instance, _ expired) error {
				end(i, "expired")
				return nil
			}),
		),
		handler.Handle(func(ctx context.Context, scope *handler.Scope, m chore) error {
			scope.Send(s.results, result{m.ID, "done", s.name})
			return s.act(ctx, scope, m.ID, m.quirks)
		}),
	}
}

func (s *shop) act(ctx context.Context, scope *handler.Scope, id string, q quirks) error {
	if q.FailsOnce && scope.Envelope().Attempt == 1 {
		return errors.New("the first attempt fails")
	}
	write := func(wanted bool) error {
		if !wanted {
			return nil
		}
		return handler.DB(ctx).Exec("INSERT INTO ledger (id, signed) VALUES (?, ?)", id, s.name).Error
	}
	if err := write(q.WritesFirst); err != nil {
		return err
	}
	if q.Waits {
		fmt.Println("waiting", id)
		select {
		case <-s.gate:
			fmt.Println("passed", id)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return write(q.Writes)
}

// placeOrders sends until ctx ends, and says what is to become of each order: its id, how many rows it
// writes and its outcome. A transaction can stay open across a migration only on PostgreSQL.
func placeOrders(ctx context.Context, wire transport.Transport, isPostgres bool) error {
	client, err := handler.NewClient(handler.ClientConfig{Transport: wire})
	if err != nil {
		return err
	}
	var last []handler.Message
	sent := 0
	// send also repeats one in five of the messages of the call before.
	send := func(messages ...handler.Message) {
		deliver := func(number int, m handler.Message) {
			err = errors.Join(err, client.Send(context.WithoutCancel(ctx), *queue, m, handler.WithID(fmt.Sprint("message-", number))))
		}
		for i, m := range messages {
			deliver(sent+i, m)
		}
		for i, m := range last {
			if number := sent - len(last) + i; number%5 == 0 {
				deliver(number, m)
			}
		}
		last, sent = messages, sent+len(messages)
	}
	pay := func(id string, isEarly bool, q quirks) {
		messages := []handler.Message{placed{id, time.Hour}, payment{ID: id, Amount: 1}, payment{ID: id, Amount: 20}, payment{id, 300, q}}
		if isEarly {
			messages[0], messages[2] = messages[2], messages[0]
		}
		send(messages...)
		fmt.Println("expect", id, q.rows(), "paid 321")
	}

	gated := []quirks{{}, {Writes: true}, {FailsOnce: true}, {FailsOnce: true, Writes: true}}
	for n, q := range gated {
		q.Waits = true
		pay(fmt.Sprint("gated-order-", n), false, q)
	}
	if isPostgres {
		gated = append(gated, quirks{WritesFirst: true}, quirks{FailsOnce: true, WritesFirst: true})
	}
	for n, q := range gated {
		q.Waits = true
		send(chore{fmt.Sprint("gated-chore-", n), q})
		fmt.Println("expect", fmt.Sprint("gated-chore-", n), q.rows(), "done")
	}

	pace := time.NewTicker(5 * time.Millisecond)
	defer pace.Stop()
	for n := 0; ctx.Err() == nil && err == nil; n++ {
		<-pace.C
		id := fmt.Sprint("order-", n)
		if n%2 == 0 {
			pay(id, n%3 == 0, quirks{FailsOnce: n%5 == 0, Writes: n%8 == 0})
			continue
		}
		send(placed{id, time.Duration(n%20) * 100 * time.Millisecond})
		fmt.Println("expect", id, 0, "expired 0")
	}
	return err
}

func (q quirks) rows() int {
	if q.Writes || q.WritesFirst {
		return 1
	}
	return 0
}
