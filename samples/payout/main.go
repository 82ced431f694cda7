// Command payout runs the whole payout scenario in one process: a case that is paid, and one that
// times out. The programs in the folders below are the same parts, to run apart.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/samples/internal/wire"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

// patience is short, so that the timeout can be seen.
const patience = 2 * time.Second

func main() {
	var flags wire.Flags
	flags.Register()
	wire.Main(func(ctx context.Context) error { return run(ctx, flags, os.Stdout) })
}

func run(ctx context.Context, flags wire.Flags, out io.Writer) error {
	c, err := payouts.Configure(ctx, flags, payouts.SagaQueue)
	if err != nil {
		return err
	}
	defer c.Close()

	sagaBus, err := handler.NewBus(handler.Config{Queue: payouts.SagaQueue, Transport: c.Transport, Store: c.Store},
		payouts.PayoutSaga{Patience: patience, Log: slog.Default()}.Define())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running, ctx := errgroup.WithContext(ctx)
	seen := make(chan payouts.Event)
	loggerBus, err := handler.NewBus(handler.Config{Queue: payouts.LoggerQueue, Transport: c.Transport, Store: c.Store, Concurrency: 1},
		payouts.Watch(func(event payouts.Event) {
			select {
			case seen <- event:
			case <-ctx.Done():
			}
		}))
	if err != nil {
		return err
	}
	running.Go(func() error { return sagaBus.Run(ctx) })
	running.Go(func() error { return loggerBus.Run(ctx) })
	running.Go(func() error {
		defer stop()
		// A paid case stays closed, so a store that has seen this scenario needs new numbers.
		number := fmt.Sprint(time.Now().UnixMilli())
		fmt.Fprintln(out, "A case gets its three events, in any order:")
		if err := follow(ctx, sagaBus, number+"-A", "tpa", seen, out); err != nil {
			return err
		}
		fmt.Fprintf(out, "\nAnother gets only two, and its %s run out:\n", patience)
		return follow(ctx, sagaBus, number+"-B", "at", seen, out)
	})
	return running.Wait()
}

// follow publishes a case's events, and prints what the logger sees of it until its outcome.
func follow(ctx context.Context, bus *handler.Bus, caseNumber, letters string, seen <-chan payouts.Event, out io.Writer) error {
	events, err := payouts.Events(caseNumber, letters)
	if err != nil {
		return err
	}
	for _, event := range events {
		if err := bus.Publish(ctx, event); err != nil {
			return err
		}
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case event := <-seen:
			if event.Case() != caseNumber {
				continue
			}
			fmt.Fprintln(out, " ", payouts.Describe(event))
			switch event.(type) {
			case payouts.PayoutReady, payouts.PayoutNotReady:
				return nil
			}
		}
	}
}
