package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// Status is the counts and ages of all that a store holds.
type Status struct {
	Now       time.Time  `json:"now"`
	Endpoints []Endpoint `json:"endpoints"`
}

// A Count is how many there are of something, and since when the oldest has been so.
type Count struct {
	Count  int64     `json:"count"`
	Oldest time.Time `json:"oldest,omitzero"`
	// Estimated is set if Count comes from a sample. That is so only for tens of thousands of live
	// instances with one status, in a large store on PostgreSQL.
	Estimated bool `json:"estimated,omitempty"`
}

func (c *Count) add(other Count) {
	if c.Count == 0 || other.Count > 0 && other.Oldest.Before(c.Oldest) {
		c.Oldest = other.Oldest
	}
	c.Count, c.Estimated = c.Count+other.Count, c.Estimated || other.Estimated
}

// Parked counts parked messages by their state.
type Parked struct {
	Held     Count `json:"held"`
	Released Count `json:"released"`
	Retrying Count `json:"retrying"`
	Late     Count `json:"late"`
	Dead     Count `json:"dead"`
}

func (p *Parked) of(state State) *Count {
	switch state {
	case Held:
		return &p.Held
	case Released:
		return &p.Released
	case Late:
		return &p.Late
	case Dead:
		return &p.Dead
	default:
		return &p.Retrying
	}
}

// An Endpoint is a bus's queue, or the name of a client that has an outbox.
type Endpoint struct {
	Name string `json:"name"`
	// Started is when a process of it last started, and zero for a client.
	Started time.Time `json:"started,omitzero"`
	// Handles is the message types of its plain handlers.
	Handles   []string `json:"handles,omitempty"`
	Sagas     []Saga   `json:"sagas"`
	Instances Count    `json:"instances"`
	// Stuck is the workflows' instances that wait for an operator. Oldest is when the first started.
	Stuck Count `json:"stuck"`
	Parked
	// Refused is the outgoing messages that the transport will not take.
	Refused Count `json:"refused"`
	// Overdue is the sends, timeouts and retries that have been due for over [OverdueAfter]. No
	// process of the endpoint runs, or it cannot keep up or reach its transport.
	Overdue Count `json:"overdue"`
}

// OverdueAfter is how long work may be due before it counts as overdue.
const OverdueAfter = time.Minute

// NeedsAttention reports whether the endpoint has dead letters, stuck workflows, refused messages
// or overdue work.
func (e Endpoint) NeedsAttention() bool {
	return e.Dead.Count+e.Stuck.Count+e.Refused.Count+e.Overdue.Count > 0
}

// A Saga is one saga or workflow of an endpoint.
type Saga struct {
	Name string `json:"name"`
	// Retired is set if the endpoint last started without it, so that no more than its name is known.
	Retired      bool     `json:"retired,omitempty"`
	IsWorkflow   bool     `json:"is_workflow,omitempty"`
	Version      int64    `json:"version,omitempty"`
	Keys         []string `json:"keys,omitempty"`
	Handles      []string `json:"handles,omitempty"`
	KeepsHistory bool     `json:"keeps_history,omitempty"`
	Instances    Count    `json:"instances"`
	Stuck        Count    `json:"stuck"`
	// Statuses has the commonest first. Of a saga with over 100, it lacks those last in the alphabet.
	Statuses []StatusCount `json:"statuses"`
	Parked
}

// A StatusCount counts the live instances that have one status.
type StatusCount struct {
	Status string `json:"status"`
	Count
}

// Status counts everything at one moment.
func (c *Client) Status(ctx context.Context) (*Status, error) {
	return read(ctx, c, func(tx *sqldb.Tx) (*Status, error) {
		now, err := c.store.ReadClock(tx)
		if err != nil {
			return nil, err
		}
		t := tally{tx, now, map[string]*Endpoint{}}
		for _, step := range []func() error{t.descriptions, t.instances, t.parked, t.outbox} {
			if err := step(); err != nil {
				return nil, err
			}
		}
		return &Status{now.Time(), views(slices.Sorted(maps.Keys(t.endpoints)), func(name *string) Endpoint {
			e := *t.endpoints[*name]
			slices.SortFunc(e.Sagas, func(a, b Saga) int { return cmp.Compare(a.Name, b.Name) })
			return e
		})}, nil
	})
}

// A tally is a Status in the making.
type tally struct {
	tx        *sqldb.Tx
	now       store.Instant
	endpoints map[string]*Endpoint
}

func (t tally) endpoint(name string) *Endpoint {
	if t.endpoints[name] == nil {
		t.endpoints[name] = &Endpoint{Name: name, Sagas: []Saga{}}
	}
	return t.endpoints[name]
}

func (t tally) saga(n sagaName) *Saga {
	e := t.endpoint(n.endpoint)
	at := slices.IndexFunc(e.Sagas, func(s Saga) bool { return s.Name == n.saga })
	if at < 0 {
		at, e.Sagas = len(e.Sagas), append(e.Sagas, Saga{Name: n.saga, Retired: true, Statuses: []StatusCount{}})
	}
	return &e.Sagas[at]
}

func countOf(n, oldest int64) Count { return Count{Count: n, Oldest: store.Instant(oldest).Time()} }

// countInstances counts them unless there is an estimate. It asks for the oldest apart, as that is
// then the first row of the index.
func (t tally) countInstances(c condition, estimate int64) (Count, error) {
	n, oldest, from := estimate, int64(0), " FROM {instances} WHERE "+c.text
	err := t.tx.Each([]any{&oldest}, nil, "SELECT coalesce(min(created), 0)"+from, c.args...)
	if err == nil && estimate == 0 {
		err = t.tx.Each([]any{&n}, nil, "SELECT count(*)"+from, c.args...)
	}
	count := countOf(n, oldest)
	count.Estimated = estimate != 0
	return count, err
}

func (t tally) descriptions() error {
	all, err := readCatalog(t.tx)
	for name, d := range all {
		e := t.endpoint(name)
		e.Started, e.Handles = d.started.Time(), d.Messages
		for _, described := range d.Sagas {
			s := t.saga(sagaName{name, described.Name})
			s.Retired, s.Version, s.Keys, s.Handles, s.KeepsHistory = false, described.Version, described.Keys, described.Messages, described.History
			_, s.IsWorkflow = flowshape.ReadDescription(described.Detail)
		}
	}
	return err
}

func (t tally) instances() error {
	names, err := liveSagas(t.tx)
	if err != nil {
		return err
	}
	estimates, err := estimateCommon(t.tx)
	if err != nil {
		return err
	}
	for _, name := range names {
		shelves, err := shelvesOf(t.tx, name)
		if err != nil {
			return err
		}
		s := t.saga(name)
		for _, shelf := range shelves {
			var estimate int64
			if !shelf.isRest {
				estimate = estimates[sagaStatus{name, shelf.status}]
			}
			n, err := t.countInstances(shelf.condition, estimate)
			if err != nil {
				return err
			}
			if s.Instances.add(n); !shelf.isRest {
				s.Statuses = append(s.Statuses, StatusCount{shelf.status, n})
			}
		}
		slices.SortStableFunc(s.Statuses, func(a, b StatusCount) int { return cmp.Compare(b.Count.Count, a.Count.Count) })
		if s.IsWorkflow {
			if s.Stuck, err = t.countInstances(name.stuck(), 0); err != nil {
				return err
			}
		}
		t.endpoint(name.endpoint).Instances.add(s.Instances)
		t.endpoint(name.endpoint).Stuck.add(s.Stuck)
	}
	return nil
}

func (t tally) parked() error {
	var state State
	var name sagaName
	var n, oldest int64
	return t.tx.Each([]any{&state, &name.endpoint, &name.saga, &n, &oldest}, func() {
		count := countOf(n, oldest)
		if t.endpoint(name.endpoint).of(state).add(count); name.saga != "" {
			t.saga(name).of(state).add(count)
		}
	}, "SELECT state, endpoint, saga, count(*), min(parked) FROM {parked} GROUP BY state, endpoint, saga")
}

func (t tally) outbox() error {
	senders, err := distinct(t.tx, "{outbox}", "endpoint", where("true"), unlimited)
	if err != nil {
		return err
	}
	for _, name := range senders {
		t.endpoint(name)
	}
	var name string
	var n, oldest int64
	add := func(to func(*Endpoint) *Count, query string, args ...any) error {
		return t.tx.Each([]any{&name, &n, &oldest}, func() { to(t.endpoint(name)).add(countOf(n, oldest)) }, query, args...)
	}
	// The concatenation keeps the planner off the index of all rows.
	err = add(func(e *Endpoint) *Count { return &e.Refused }, "SELECT endpoint || '', count(*), min(created) FROM {outbox} WHERE refusals > 0 GROUP BY 1")
	if err != nil {
		return err
	}
	// What was due at once has no time in due, and has been due since it was written.
	limit := int64(t.now.Add(-OverdueAfter))
	for _, endpoint := range slices.Collect(maps.Keys(t.endpoints)) {
		for table, written := range map[string]string{"{outbox}": "created", "{parked}": "parked"} {
			err := add(func(e *Endpoint) *Count { return &e.Overdue },
				"SELECT endpoint, count(*), min(due) FROM "+table+" WHERE endpoint = ? AND due > 0 AND due > 1 AND due < ? GROUP BY endpoint "+
					"UNION ALL SELECT endpoint, count(*), min("+written+") FROM "+table+" WHERE endpoint = ? AND due > 0 AND due = 1 AND "+written+" < ? GROUP BY endpoint",
				endpoint, limit, endpoint, limit)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// A Minute is what was done in one minute. A process that dies loses its last seconds of counts.
type Minute struct {
	Start   time.Time `json:"start"`
	Handled int64     `json:"handled"`
	Retried int64     `json:"retried"`
	Dead    int64     `json:"dead"`
}

// Activity returns every minute of the last span, up to 48 hours, ending with the current one. An
// empty endpoint means all of them together.
func (c *Client) Activity(ctx context.Context, endpoint string, span time.Duration) ([]Minute, error) {
	if span < time.Minute || span > store.ActivityLife {
		return nil, errorf(ErrInvalid, "activity is kept by the minute for %.0f hours, so a span of %s cannot be shown", store.ActivityLife.Hours(), span)
	}
	return read(ctx, c, func(tx *sqldb.Tx) ([]Minute, error) {
		minutes := make([]Minute, span/time.Minute)
		first := c.Now().Truncate(time.Minute).Add(-time.Duration(len(minutes)-1) * time.Minute)
		for i := range minutes {
			minutes[i].Start = first.Add(time.Duration(i) * time.Minute)
		}
		recent := where("expires >= ?", int64(store.At(first).Add(store.ActivityLife))).andText("endpoint = ?", endpoint)
		var start int64
		var m Minute
		return minutes, tx.Each([]any{&start, &m.Handled, &m.Retried, &m.Dead}, func() {
			m.Start = store.Instant(start).Time()
			if i := int(m.Start.Sub(first) / time.Minute); i >= 0 && i < len(minutes) {
				minutes[i] = m
			}
		}, "SELECT minute, sum(handled), sum(retried), sum(dead) FROM {activity} WHERE "+recent.text+" GROUP BY minute", recent.args...)
	})
}
