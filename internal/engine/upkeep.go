package engine

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/store"
)

const (
	recordEvery = 5 * time.Second
	sweepEvery  = time.Minute
	sweepPause  = 20 * time.Millisecond
)

// recordActivity adds our counts to the activity chart, and does so once more when ctx ends. Counts that
// fail to be added go with the next.
func (e *Engine) recordActivity(ctx context.Context) {
	work, cancel := flow.Outlive(ctx, flushTimeout)
	defer cancel()
	var recorded store.Activity
	for last := false; !last; {
		flow.Pause(ctx, recordEvery)
		last = ctx.Err() != nil
		m := e.monitor
		total := store.Activity{Handled: m.Total(Handled), Retried: m.Total(Retried), Dead: m.Total(Dead)}
		added := store.Activity{Handled: total.Handled - recorded.Handled, Retried: total.Retried - recorded.Retried, Dead: total.Dead - recorded.Dead}
		if total != recorded && e.Store.AddActivity(work, e.Endpoint, added) == nil {
			recorded = total
		}
	}
}

// keepHouse stores the endpoint's description, and then clears expired rows.
func (e *Engine) keepHouse(ctx context.Context) {
	for !isClosed(e.described) && ctx.Err() == nil {
		if err := e.Store.Describe(ctx, e.Endpoint, e.Description); err != nil {
			flow.Pause(ctx, e.monitor.failed(ctx, partUpkeep, err))
			continue
		}
		close(e.described)
	}
	for ctx.Err() == nil {
		more, err := e.Store.Sweep(ctx)
		if err != nil {
			flow.Pause(ctx, e.monitor.failed(ctx, partUpkeep, err))
			continue
		}
		e.monitor.recovered(partUpkeep)
		if more {
			flow.Pause(ctx, sweepPause)
		} else {
			flow.Pause(ctx, sweepEvery)
		}
	}
}
