package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/sqlite"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

type Claim struct{ Case string }

func (Claim) MessageName() string { return "claim.approved" }

// storeWithADeadLetter runs a service until its one message has failed.
func storeWithADeadLetter(ctx context.Context) (store *persistence.Store, remove func()) {
	dir := must(os.MkdirTemp("", "example"))
	store = must(persistence.New(ctx, must(sqlite.Open(filepath.Join(dir, "bus.db"))), persistence.Config{}))
	key := correlation.NewKey("case", func(c *Claim) *string { return &c.Case })
	payout := saga.Define("payout", saga.InitiatedBy(correlation.By(key, func(m Claim) string { return m.Case }),
		func(context.Context, *saga.Instance[Claim], Claim) error {
			return handler.Permanent(errors.New("account 42 is frozen"))
		}))
	bus := must(handler.NewBus(handler.Config{Queue: "payouts", Transport: sqlqueue.New(store), Store: store, Logger: slog.New(slog.DiscardHandler)}, payout))
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- bus.Run(running) }()
	<-bus.Ready()
	must(0, bus.SendLocal(ctx, Claim{"123"}))
	for poll := time.Tick(time.Millisecond); len(must(admin.New(store).Find(ctx, "123")).Stories) == 0; {
		<-poll
	}
	stop()
	must(0, <-stopped)
	return store, func() { must(0, errors.Join(store.Close(), os.RemoveAll(dir))) }
}

func ExampleClient_Find() {
	ctx := context.Background()
	store, remove := storeWithADeadLetter(ctx)
	defer remove()

	found := must(admin.New(store).Find(ctx, "123"))
	for _, sentence := range found.Stories[0].Verdict {
		fmt.Println(sentence)
	}
	// Output:
	// No instance has this key: none was started, or it ended too long ago to have left a mark.
	// claim.approved is a dead letter at payouts: account 42 is frozen.
}

func ExampleClient_RetryAll() {
	ctx := context.Background()
	store, remove := storeWithADeadLetter(ctx)
	defer remove()
	ops := admin.New(store)

	cause := must(ops.Causes(ctx, admin.MessageFilter{}))[0]
	selection := must(ops.Select(ctx, admin.MessageFilter{Cause: cause.ID}))
	outcome := must(ops.RetryAll(ctx, admin.Actor{Name: "ada"}, selection, admin.Bulk{PerSecond: 50}))
	action := must(ops.Action(ctx, outcome.ActionID))
	fmt.Println(cause.Text)
	fmt.Println(action.By.Name, action.Kind, action.Count)
	// Output:
	// account … is frozen
	// ada retry 1
}
