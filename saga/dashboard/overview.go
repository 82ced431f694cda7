package dashboard

import (
	"cmp"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

type overview struct {
	Endpoints []admin.Endpoint
	// Total adds up the endpoints' counts.
	Total    admin.Endpoint
	Concerns []concern
	Chart    chart
}

// A concern is something that will not mend itself.
type concern struct {
	Tone, What, Where, Advice, Link string
	Since                           time.Time
	count                           int64
}

func (v *visit) overview() error {
	status, err := v.ops.Status(v.r.Context())
	if err != nil {
		return err
	}
	o := overview{Endpoints: status.Endpoints}
	if o.Chart, err = v.chart(); err != nil {
		return err
	}
	for _, e := range status.Endpoints {
		o.Total.Instances.Count += e.Instances.Count
		o.Total.Instances.Estimated = o.Total.Instances.Estimated || e.Instances.Estimated
		o.Total.Stuck.Count += e.Stuck.Count
		o.Total.Dead.Count += e.Dead.Count
		o.Total.Retrying.Count += e.Retrying.Count
		o.Total.Waiting.Count += e.Waiting.Count
		o.Total.Held.Count += e.Held.Count
		o.Total.Late.Count += e.Late.Count
		o.Concerns = append(o.Concerns, concernsOf(e)...)
	}
	slices.SortStableFunc(o.Concerns, func(a, b concern) int { return cmp.Or(cmp.Compare(a.Tone, b.Tone), cmp.Compare(b.count, a.count)) }) // "bad" before "warn"
	return v.show(page{Template: "overview", Title: "Overview", Section: "overview", Live: true, Data: o})
}

func concernsOf(e admin.Endpoint) (all []concern) {
	add := func(c admin.Count, tone, thing, advice, to string) {
		if c.Count > 0 {
			all = append(all, concern{tone, legible.Counted(c.Count, thing), e.Name, advice, to, c.Oldest, c.Count})
		}
	}
	add(e.Overdue, "bad", "overdue task", "Sends, timeouts or retries are late. Is the endpoint running?", link("instances", "endpoint", e.Name))
	add(e.Dead, "bad", "dead letter", "Handling failed for good. Mend the cause, then retry.", link("messages", "endpoint", e.Name))
	add(e.Stuck, "bad", "stuck workflow", "A step can neither finish nor be undone.", link("instances", "endpoint", e.Name, "stuck", "1"))
	add(e.Refused, "warn", "refused message", "The transport will not take what was sent.", link("outbox", "endpoint", e.Name))
	return all
}
