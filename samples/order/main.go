// Command order runs the place-order workflow beside a payment service, and shows each of its endings:
// shipped, declined, never paid, and paid too late.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/samples/internal/wire"
	"github.com/sagabus/sagabus/samples/order/orders"
)

// patience stands for 24 hours, so that the timeout can be seen.
const patience = 2 * time.Second

func main() {
	var flags wire.Flags
	flags.Register()
	withDashboard := flag.Bool("dashboard", false, "keep a busy shop running, and serve its dashboard")
	wire.Main(func(ctx context.Context) error {
		if *withDashboard {
			return runDashboard(ctx, flags, os.Stdout)
		}
		return run(ctx, flags, os.Stdout)
	})
}

func run(ctx context.Context, flags wire.Flags, out io.Writer) error {
	c, err := flags.Open(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	shop := orders.Shop{Warehouse: orders.NewWarehouse(map[string]int{"teapot": 10, "cup": 40}), Patience: patience}
	scenario := orders.NewScenario()
	orderBus, err := handler.NewBus(handler.Config{Queue: orders.OrdersQueue, Transport: c.Transport, Store: c.Store}, shop.Workflow(), scenario.Watcher())
	if err != nil {
		return err
	}
	paymentBus, err := handler.NewBus(handler.Config{Queue: orders.PaymentsQueue, Transport: c.Transport, Store: c.Store}, orders.PaymentService(2*patience)...)
	if err != nil {
		return err
	}
	if err := errors.Join(orderBus.Declare(ctx), paymentBus.Declare(ctx)); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return orderBus.Run(ctx) })
	running.Go(func() error { return paymentBus.Run(ctx) })
	running.Go(func() error {
		defer stop()
		fmt.Fprintln(out, "Four orders, each for a teapot and four cups. In stock:", shop.Warehouse.Free())
		if err := scenario.Play(ctx, orderBus, out); err != nil {
			return err
		}
		fmt.Fprintln(out, "In stock:", shop.Warehouse.Free())
		return nil
	})
	return running.Wait()
}
