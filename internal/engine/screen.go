package engine

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// screen routes new jobs. Routing runs the user's decoder and correlation rules, which can kill the
// process as a handler can. So jobs whose last delivery never ended carry a strike of another kind
// for as long as they are being routed. It outlasts an outage, and fails only if ctx ends.
func (e *Engine) screen(ctx context.Context, jobs []*job) error {
	var struck []store.ID
	for _, j := range jobs {
		if !j.strike.IsZero() {
			struck = append(struck, j.routingStrike())
		}
	}
	var counts map[store.ID]int64
	if len(struck) > 0 {
		err := e.persist(ctx, func() (err error) {
			counts, err = e.Store.AddStrikes(ctx, struck, suspectAfter)
			return err
		})
		if err != nil {
			return err
		}
	}
	var suspects []*job
	for _, j := range jobs {
		if !j.strike.IsZero() && counts[j.routingStrike()] >= suspectAfter {
			suspects = append(suspects, j)
		} else {
			e.route(j)
		}
	}
	e.acquit(slices.DeleteFunc(struck, func(id store.ID) bool { return counts[id] >= suspectAfter })...)
	for _, j := range suspects {
		if err := e.routeAlone(ctx, j, counts[j.routingStrike()]); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) routingStrike() store.ID { return sqldb.Hash("routing", j.strike.String()) }

// routeAlone routes a suspect while no handler runs, or plans its dead letter.
func (e *Engine) routeAlone(ctx context.Context, j *job, strikes int64) error {
	if strikes >= suspectAfter+soloDeaths {
		j.strike, j.plan.Unadmitted = store.ID{}, !j.Admitted
		j.planErr = Permanentf("the process died %d times in a row while it decoded and correlated this message and handled no other", soloDeaths)
		return nil
	}
	if err := e.slots.Acquire(ctx, int64(e.Concurrency)); err != nil {
		return err
	}
	defer e.slots.Release(int64(e.Concurrency))
	if err := e.persist(ctx, func() error { return e.Store.SetStrikes(ctx, j.routingStrike(), strikes+1) }); err != nil {
		return err
	}
	e.route(j)
	e.acquit(j.routingStrike())
	return nil
}

// acquit clears strikes. If that fails they stand until the message is next routed.
func (e *Engine) acquit(ids ...store.ID) {
	if len(ids) > 0 {
		_ = e.Store.ClearStrikes(e.lastChance, ids)
	}
}

// persist repeats a step on the store until it works or ctx ends.
func (e *Engine) persist(ctx context.Context, step func() error) error {
	for ctx.Err() == nil {
		err := step()
		if err == nil {
			e.monitor.recovered(partLoad)
			return nil
		}
		pause(ctx, e.monitor.failed(ctx, partLoad, err))
	}
	return ctx.Err()
}
