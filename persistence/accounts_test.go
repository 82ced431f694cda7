package persistence_test

import (
	"context"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

// This is the service of testdata/busy-1.*.sql. The release of schema version 1 ran this very file to
// write them, so its names and shapes never change.

type (
	account struct{ ID string }
	// opened starts an account, with a timeout unless Lasts is 0.
	opened struct {
		ID, Note string
		Lasts    time.Duration
	}
	expired struct{ Note string }
	entry   struct{ ID, Text string }
	// notice goes to its account and to a plain handler.
	notice struct{ ID string }
	// transfer has a failure handler in the saga, and audit has a plain one.
	transfer struct{ ID string }
	audit    struct{ ID string }
	errand   struct{ ID string }
	// logged is what each handler publishes.
	logged struct{ ID, Text string }
)

func (opened) MessageName() string   { return "opened" }
func (expired) MessageName() string  { return "expired" }
func (entry) MessageName() string    { return "entry" }
func (notice) MessageName() string   { return "notice" }
func (transfer) MessageName() string { return "transfer" }
func (audit) MessageName() string    { return "audit" }
func (errand) MessageName() string   { return "errand" }
func (logged) MessageName() string   { return "logged" }

// An outsideCall is made by each run of a handler, with its idempotency key. Its error is the handler's.
type outsideCall func(ctx context.Context, what logged, key string) error

func accountHandlers(call outsideCall) []handler.Handler {
	type instance = *saga.Instance[account]
	type run = *workflow.Run[errand]
	log := func(ctx context.Context, s *handler.Scope, id, text string) error {
		s.Publish(logged{id, text})
		return call(ctx, logged{id, text}, s.IdempotencyKey("call"))
	}
	announce := func(text string) *durable.Sending[errand] {
		return durable.Publish(text, func(r run) logged { return logged{r.State.ID, text} })
	}
	id := correlation.NewKey("id", func(a *account) *string { return &a.ID })
	errandID := correlation.NewKey("id", func(e *errand) *string { return &e.ID })
	return []handler.Handler{
		saga.Define("account",
			saga.InitiatedBy(correlation.By(id, func(m opened) string { return m.ID }), func(_ context.Context, s instance, m opened) error {
				if m.Lasts > 0 {
					s.SetTimeout("end", m.Lasts, expired{m.Note})
				}
				return nil
			}),
			saga.HandledBy(correlation.By(id, func(m entry) string { return m.ID }), func(ctx context.Context, s instance, m entry) error {
				return log(ctx, s.Scope, m.ID, m.Text)
			}),
			saga.HandledBy(correlation.By(id, func(m notice) string { return m.ID }), func(ctx context.Context, s instance, m notice) error {
				return log(ctx, s.Scope, m.ID, "notice")
			}),
			saga.HandledBy(correlation.By(id, func(m transfer) string { return m.ID }), func(ctx context.Context, s instance, m transfer) error {
				return log(ctx, s.Scope, m.ID, "transfer")
			}),
			saga.OnFailure(func(ctx context.Context, s instance, m transfer, f handler.Failure) error {
				return log(ctx, s.Scope, m.ID, "failed: "+f.Reason)
			}),
			saga.OnTimeout(func(ctx context.Context, s instance, m expired) error {
				return log(ctx, s.Scope, s.Data.ID, fmt.Sprint("expired ", len(m.Note)))
			}),
		),
		handler.Handle(func(ctx context.Context, s *handler.Scope, m notice) error { return log(ctx, s, m.ID, "plain notice") }),
		handler.Handle(func(ctx context.Context, s *handler.Scope, m audit) error { return log(ctx, s, m.ID, "audit") }),
		handler.OnFailure(func(ctx context.Context, s *handler.Scope, m audit, f handler.Failure) error {
			return log(ctx, s, m.ID, "failed: "+f.Reason)
		}),
		durable.Define("errand",
			durable.StartedBy(correlation.By(errandID, func(m errand) string { return m.ID }), func(*errand, errand) {}),
			durable.Version(1,
				announce("begun").Undo(announce("undone")),
				durable.Call("call", func(ctx context.Context, r run, key string) error {
					return call(ctx, logged{r.State.ID, "call"}, key)
				}).Retry(handler.Retry{Immediate: -1, Delay: 90 * time.Minute}),
				durable.Sleep("rest", func(_ run, now time.Time) time.Time { return now.Add(4 * time.Hour) }),
				announce("done"),
			),
		),
	}
}
