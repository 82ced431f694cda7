package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// fingerprint is the same for each delivery of a message.
func fingerprint(endpoint string, d transport.Delivery) store.ID {
	parts := []string{"redelivery", endpoint, d.User, string(d.Body)}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		if name != "x-delivery-count" && name != "x-acquired-count" { // which RabbitMQ raises each time
			parts = append(parts, name, d.Headers[name])
		}
	}
	return sqldb.Hash(parts...)
}

// admit routes a batch and passes it on. A redelivered message may have killed the process that last had
// it, even while it was decoded. So it is stored first, where deaths are counted.
func (in *intake) admit(ctx context.Context, batch []arrival) error {
	var redelivered []arrival
	for _, a := range batch {
		row := a.job.row.Load()
		for !in.hand.take(a.job) { // it has a twin in memory, and the inbox will tell which counts
			row.ID = sqldb.NewID()
		}
		if row != nil {
			row.Message = a.job.Message.Message
			redelivered = append(redelivered, a)
		}
	}
	known, err := in.keep(ctx, redelivered)
	if err != nil {
		for _, a := range batch {
			in.hand.drop(a.job)
		}
		return err
	}
	batch = slices.DeleteFunc(batch, func(a arrival) bool { return known[a.job] })
	for _, a := range redelivered {
		a.job.stored, a.job.leaving = true, true
		a.job.acknowledge()
		if known[a.job] {
			in.hand.drop(a.job)
		}
	}
	for _, a := range batch {
		if a.marker.IsZero() {
			a.job.route(in.config)
		}
	}
	in.inbound.arrivals.Put(batch...)
	return nil
}

// keep stores redeliveries, and returns those of which the store had a copy already. A process has died
// before it could acknowledge those, so they are not to be decoded now.
func (in *intake) keep(ctx context.Context, redelivered []arrival) (known map[*job]bool, err error) {
	if len(redelivered) == 0 {
		return nil, nil
	}
	var rows []*store.Parked
	for _, a := range redelivered {
		rows = append(rows, a.job.row.Load())
	}
	ours, err := in.write(ctx, rows)
	if err != nil {
		return nil, err
	}
	known, rows = map[*job]bool{}, nil
	for _, a := range redelivered {
		row := *a.job.row.Load()
		known[a.job] = !ours[row.ID]
		switch {
		case !known[a.job]:
		case a.anonymous: // with no id it may be another message that only looks the same
			row.ID, row.Owner, row.Due = sqldb.NewID(), store.ID{}, row.Parked.Add(store.DeathWait(1))
			rows = append(rows, &row)
		default:
			in.monitor.Count(Duplicate, "", 0)
		}
	}
	if len(rows) > 0 {
		_, err = in.write(ctx, rows)
	}
	return known, err
}

// write outlasts an outage. Only in a stop does it give up.
func (in *intake) write(ctx context.Context, rows []*store.Parked) (map[store.ID]bool, error) {
	for triesLeft := stopTries; ; {
		ours, err := in.config.Store.Keep(ctx, rows)
		if err == nil {
			in.monitor.recovered(partWait)
			return ours, nil
		}
		if in.stages.starting.Err() != nil {
			triesLeft--
		}
		if ctx.Err() != nil || triesLeft == 0 {
			return nil, err
		}
		flow.Pause(in.stages.starting, in.monitor.failed(ctx, partWait, err))
	}
}
