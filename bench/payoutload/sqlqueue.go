package main

import (
	"context"
	"errors"
	"log"
	"slices"

	"github.com/sagabus/sagabus/bench/wire"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

const sqlQueueBatch, sqlQueueWindow = 500, 2000

// sqlQueue is the carrier in the endpoint's own database.
type sqlQueue struct {
	queues  *sqlqueue.Transport
	results string
}

func newSQLQueue(ctx context.Context, db *database, queue string) (sqlQueue, error) {
	store, err := persistence.New(ctx, db.DB, persistence.Config{})
	if err != nil {
		return sqlQueue{}, err
	}
	q := sqlQueue{sqlqueue.New(store), queue + "_results"}
	return q, errors.Join(q.queues.Declare(ctx, queue, wire.Inputs), q.queues.Declare(ctx, q.results, wire.Outputs))
}

// awaitConsumers has nothing to wait for, as the input queue has its subscriptions already.
func (sqlQueue) awaitConsumers(context.Context, int) error { return nil }

// close leaves the queues to go with their database.
func (sqlQueue) close() {}

func (q sqlQueue) publish(ctx context.Context, events []wire.Message, before func(int)) error {
	i := 0
	for chunk := range slices.Chunk(events, sqlQueueBatch) {
		var batch []transport.Outgoing
		for _, e := range chunk {
			before(i)
			i++
			headers := map[string]string{wire.HeaderID: e.ID, wire.HeaderType: e.Type, wire.HeaderContentType: wire.ContentType}
			batch = append(batch, transport.Outgoing{Topic: e.Type, Message: transport.Message{Headers: headers, Body: e.Body()}})
		}
		if err := errors.Join(q.queues.Send(ctx, batch)...); err != nil {
			return err
		}
	}
	return nil
}

func (q sqlQueue) consumeResults(ctx context.Context, seen *ledger) {
	if err := q.consume(ctx, seen); ctx.Err() == nil {
		log.Print("reading results: ", err) // the rest will be missing
	}
}

func (q sqlQueue) consume(ctx context.Context, seen *ledger) error {
	consumer, err := q.queues.Consume(ctx, q.results, sqlQueueWindow)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		deliveries, err := consumer.Receive(ctx)
		if err != nil {
			return err
		}
		var tags []uint64
		for _, d := range deliveries {
			seen.record(d.ID(), d.Type(), d.Body)
			tags = append(tags, d.Tag)
		}
		if err := consumer.Ack(ctx, tags); err != nil {
			return err
		}
	}
}
