package main

import (
	"context"
	"log"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/bench/wire"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

// publisher returns a handler that only takes the driver's requests for a burst. A client then
// publishes it from outside any handler, a message at a time in each goroutine.
func publisher(ctx context.Context, bus handler.Config) (handler.Handler, error) {
	config := handler.ClientConfig{Transport: bus.Transport}
	if *ownTable {
		config.Store, config.Name = bus.Store, "application"
	}
	client, err := handler.NewClient(config)
	if err != nil {
		return nil, err
	}
	go func() { exitOn(ctx, client.Run(ctx)) }()

	publish := func(event payouts.PayoutReady) error {
		if !*ownTable {
			return client.Publish(ctx, event)
		}
		return bus.Store.DB().Transaction(func(tx *gorm.DB) error {
			if err := tx.Create(&wire.Entry{CaseNumber: event.CaseNumber, Type: event.MessageName()}).Error; err != nil {
				return err
			}
			return client.In(tx).Publish(ctx, event)
		})
	}
	return handler.Handle(func(_ context.Context, _ *handler.Scope, request payouts.AmountsCalculated) error {
		_, count := wire.KindOf(request.CaseNumber)
		var taken atomic.Int64
		for range *senders {
			go func() {
				for n := taken.Add(1); n <= count; n = taken.Add(1) {
					about := payouts.About{CaseNumber: wire.BurstCase(request.CaseNumber, int(n-1))}
					exitOn(ctx, publish(payouts.PayoutReady{About: about}))
				}
			}()
		}
		return nil
	}), nil
}

func exitOn(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}
