package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sagabus/sagabus/bench/wire"
)

// A carrier is the driver's end of the transport.
type carrier interface {
	// awaitConsumers returns once events that are published will reach the endpoints.
	awaitConsumers(ctx context.Context, n int) error
	// publish returns once every event is stored. It calls before ahead of each.
	publish(ctx context.Context, events []wire.Message, before func(i int)) error
	// consumeResults records results until ctx ends.
	consumeResults(ctx context.Context, seen *ledger)
	close()
}

// A trial is one run: a new database and queue, and the endpoint on them.
type trial struct {
	options
	db        *database
	carrier   carrier
	endpoints *fleet
	seen      *ledger
	warm      plan
	figures   []string
}

func run(ctx context.Context, o options, command []string) (err error) {
	t := &trial{options: o, seen: newLedger()}
	queue := fmt.Sprintf("payoutload_%d", time.Now().UnixNano())
	if t.db, err = newDatabase(ctx, o, queue); err != nil {
		return err
	}
	defer t.db.drop()
	if o.prefill > 0 {
		queue = prefilledQueue
	}
	store := t.db.address
	if o.delay > 0 {
		if store, err = startDelay(ctx, store, o.delay); err != nil {
			return err
		}
	}
	if o.sqlqueue {
		o.amqpURL = ""
		t.carrier, err = newSQLQueue(ctx, t.db, queue)
	} else {
		t.carrier, err = newBroker(o.amqpURL, queue, o.quorum)
	}
	if err != nil {
		return err
	}
	defer t.carrier.close()

	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	ctx, cancel := context.WithTimeout(ctx, o.limit+o.duration)
	defer cancel()
	go t.carrier.consumeResults(ctx, t.seen)

	command = append(command, "-transport", o.amqpURL, "-store", store, "-queue", queue, "-timeout", o.sagaTimeout.String())
	t.endpoints = &fleet{command: command, profile: o.profile, abort: abort}
	defer t.endpoints.stop()
	if err = t.warmUp(ctx); err == nil {
		err = works[o.work](t, ctx)
		fmt.Println(strings.Join(t.figures, " "))
	}
	if err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return nil
}

func (t *trial) warmUp(ctx context.Context) error {
	// Not every peer can create its tables concurrently.
	if err := t.endpoints.grow(t.instances, time.Duration(t.instances-1)*300*time.Millisecond); err != nil {
		return err
	}
	if err := t.carrier.awaitConsumers(ctx, t.instances); err != nil {
		return err
	}
	t.warm = payoutPlan(wire.Warm, options{cases: t.warmup, seed: t.seed})
	if t.work == "publish" {
		t.warm = burstPlan("warm", t.warmup)
	}
	if err := t.publish(ctx, t.warm); err != nil {
		return err
	}
	if !t.seen.await(ctx, t.warm.timed) {
		return errors.New("the warm-up did not end")
	}
	return nil
}

func (t *trial) publish(ctx context.Context, p plan) error {
	return t.carrier.publish(ctx, p.events, func(int) {})
}

// report adds key=value pairs to the line of figures.
func (t *trial) report(format string, args ...any) {
	t.figures = append(t.figures, fmt.Sprintf(format, args...))
}

// check waits for the rest of a plan's results, and fails unless they and the store are right.
func (t *trial) check(ctx context.Context, p plan) error {
	if t.seen.await(ctx, p.ending()) {
		time.Sleep(t.settle)
	}
	v := t.seen.judge(p, t.warm)
	t.report("missing=%d doubled=%d wrong=%d resent=%d", v.missing, v.doubled, v.wrong, v.resent)
	if err := v.err(); err != nil {
		return err
	}
	if t.rows != "" {
		if err := t.db.expectRows(ctx, t.rows, t.warm.distinct+p.distinct); err != nil {
			return err
		}
	}
	if !t.db.Migrator().HasTable(parkedTable) {
		return nil // a peer
	}
	// Nothing is dead or late, and a message that fails has not vanished. Its case's later ones wait behind it.
	return t.db.expectRows(ctx, "(SELECT 1 FROM "+parkedTable+" WHERE state <> 'waiting') AS parked", len(p.want)-len(p.ending()))
}
