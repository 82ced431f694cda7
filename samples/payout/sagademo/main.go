// Command sagademo runs the payout saga until it is stopped. Several copies share the work.
package main

import (
	"context"
	"flag"
	"log/slog"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/samples/internal/wire"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

func main() {
	flags := wire.Flags{Store: payouts.DefaultStore}
	flags.Register()
	queue := flag.String("queue", payouts.SagaQueue, "the saga's queue")
	timeout := flag.Duration("timeout", 20*time.Second, "how long a case has for its three events")
	quiet := flag.Bool("quiet", false, "log only warnings and errors")

	wire.Main(func(ctx context.Context) error {
		c, err := payouts.Configure(ctx, flags, *queue)
		if err != nil {
			return err
		}
		defer c.Close()
		config := handler.Config{Queue: *queue, Transport: c.Transport, Store: c.Store}
		if !*quiet {
			slog.Info("the payout saga is starting; Ctrl-C stops it", "queue", *queue, "timeout", *timeout)
			config.Middleware = []handler.Middleware{{Handle: logMessage}}
		}
		bus, err := handler.NewBus(config, payouts.PayoutSaga{Patience: *timeout, Log: slog.Default()}.Define())
		if err != nil {
			return err
		}
		return bus.Run(ctx)
	})
}

func logMessage(ctx context.Context, e handler.Envelope, next func(context.Context) error) error {
	slog.Info("handling", "type", e.Type(), "id", e.ID())
	return next(ctx)
}
