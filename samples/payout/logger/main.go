// Command logger prints every event of the payout sample until it is stopped.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/samples/internal/wire"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

func main() {
	flags := wire.Flags{Store: payouts.DefaultStore}
	flags.Register()

	wire.Main(func(ctx context.Context) error {
		c, err := payouts.Configure(ctx, flags, payouts.SagaQueue)
		if err != nil {
			return err
		}
		defer c.Close()
		// One at a time, so that lines come in the order of the queue.
		config := handler.Config{Queue: payouts.LoggerQueue, Transport: c.Transport, Store: c.Store, Concurrency: 1}
		bus, err := handler.NewBus(config, payouts.Watch(func(event payouts.Event) {
			fmt.Println(time.Now().Format(time.TimeOnly), payouts.Describe(event))
		}))
		if err != nil {
			return err
		}
		fmt.Println("Waiting for events. Ctrl-C stops.")
		return bus.Run(ctx)
	})
}
