package engine

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

const (
	checkInEvery = store.Lease / 3
	sweepEvery   = time.Minute
	sweepPause   = 20 * time.Millisecond
)

// checkIn renews the leases on the parked rows in memory and adds our counts to the activity chart.
// When ctx ends it gives the rows back. Failures can be ignored: a lease that runs out costs only a
// second run, of which one commits.
func (e *Engine) checkIn(ctx context.Context) {
	work, cancel := outlive(ctx, flushTimeout)
	defer cancel()
	var recorded store.Activity
	for last := false; !last; {
		pause(ctx, checkInEvery)
		last = ctx.Err() != nil
		if ids := e.parked.all(); len(ids) > 0 && last {
			_ = e.Store.ReturnParked(work, ids)
		} else if len(ids) > 0 {
			_ = e.Store.RenewParked(work, ids)
		}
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
	for described := false; ctx.Err() == nil; {
		more, err := true, error(nil)
		if described {
			more, err = e.Store.Sweep(ctx)
		} else {
			err = e.Store.Describe(ctx, e.Endpoint, e.Description)
			described = err == nil
		}
		if err != nil {
			pause(ctx, e.monitor.failed(ctx, partUpkeep, err))
			continue
		}
		e.monitor.recovered(partUpkeep)
		e.describedOnce()
		if more {
			pause(ctx, sweepPause)
		} else {
			pause(ctx, sweepEvery)
		}
	}
}
