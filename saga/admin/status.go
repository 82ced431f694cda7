package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence/model"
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
	Waiting  Count `json:"waiting"`
	Retrying Count `json:"retrying"`
	Late     Count `json:"late"`
	Dead     Count `json:"dead"`
}

func (p *Parked) of(state State) *Count {
	switch state {
	case Held:
		return &p.Held
	case Waiting:
		return &p.Waiting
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
		for _, step := range []func() error{t.descriptions, t.instances, t.parked, t.outbox, t.overdue} {
			err := step()
			if err != nil {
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
func countInstances(query *gorm.DB, estimate int64) (Count, error) {
	query = reusable(query)
	n, oldest := estimate, int64(0)
	err := query.Select("coalesce(min(created), 0)").Find(&oldest).Error
	if err == nil && estimate == 0 {
		err = query.Count(&n).Error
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
			n, err := countInstances(shelf.query, estimate)
			if err != nil {
				return err
			}
			s.Instances.add(n)
			if !shelf.isRest {
				s.Statuses = append(s.Statuses, StatusCount{shelf.status, n})
			}
		}
		slices.SortStableFunc(s.Statuses, func(a, b StatusCount) int { return cmp.Compare(b.Count.Count, a.Count.Count) })
		if s.IsWorkflow {
			s.Stuck, err = countInstances(name.stuck(t.tx), 0)
			if err != nil {
				return err
			}
		}
		t.endpoint(name.endpoint).Instances.add(s.Instances)
		t.endpoint(name.endpoint).Stuck.add(s.Stuck)
	}
	return nil
}

// A countRow is one group of a query that counts messages. It has the columns that were grouped by.
type countRow struct {
	State    State  `gorm:"column:state"`
	Endpoint string `gorm:"column:endpoint"`
	Saga     string `gorm:"column:saga"`
	Count    int64  `gorm:"column:count"`
	Oldest   int64  `gorm:"column:oldest"`
}

func (t tally) parked() error {
	var rows []countRow
	err := parkedTable.query(t.tx).Select("state, endpoint, saga, count(*) AS count, min(parked) AS oldest").Scopes(notScheduled).
		Group("state, endpoint, saga").Find(&rows).Error
	for _, row := range rows {
		count := countOf(row.Count, row.Oldest)
		t.endpoint(row.Endpoint).of(row.State).add(count)
		if row.Saga != "" {
			t.saga(sagaName{row.Endpoint, row.Saga}).of(row.State).add(count)
		}
	}
	return err
}

func (t tally) outbox() error {
	senders, err := distinct(outboxTable.query(t.tx), "endpoint", unlimited)
	if err != nil {
		return err
	}
	for _, name := range senders {
		t.endpoint(name)
	}
	// The concatenation keeps the planner off the index of all rows.
	byEndpoint := clause.GroupBy{Columns: []clause.Column{{Name: "endpoint || ''", Raw: true}}}
	var rows []countRow
	err = refused(t.tx).Select("endpoint || '' AS endpoint, count(*) AS count, min(created) AS oldest").Clauses(byEndpoint).Find(&rows).Error
	for _, row := range rows {
		t.endpoint(row.Endpoint).Refused.add(countOf(row.Count, row.Oldest))
	}
	return err
}

func (t tally) overdue() error {
	for _, e := range t.endpoints {
		err := t.addOverdue(e, outboxTable.query(t.tx), "created")
		if err != nil {
			return err
		}
		err = t.addOverdue(e, parkedTable.query(t.tx), "parked")
		if err != nil {
			return err
		}
		err = t.addOverdue(e, instanceTable.query(t.tx), "updated")
		if err != nil {
			return err
		}
		err = t.addOverdueHolds(e)
		if err != nil {
			return err
		}
	}
	return nil
}

// addOverdue counts the endpoint's overdue messages in one table. What was due at once has 1 in due,
// and has been due since the time in the column written.
func (t tally) addOverdue(e *Endpoint, messages *gorm.DB, written string) error {
	// "due > 0" is the condition of the indexes on parked messages and instances.
	waiting := reusable(messages.Where("endpoint = ? AND due > 0", e.Name).Group("endpoint"))
	limit := int64(t.now.Add(-OverdueAfter))
	for since, condition := range map[string]string{"due": "due > 1", written: "due = 1"} {
		var row countRow
		err := waiting.Select("count(*) AS count, min("+since+") AS oldest").Where(condition).Where(since+" < ?", limit).Find(&row).Error
		if err != nil {
			return err
		}
		e.Overdue.add(countOf(row.Count, row.Oldest))
	}
	return nil
}

func (t tally) addOverdueHolds(e *Endpoint) error {
	var row countRow
	err := parkedTable.query(t.tx).Select("count(*) AS count, min(held_until) AS oldest").
		Where("endpoint = ? AND held_until > 0 AND held_until < ?", e.Name, int64(t.now.Add(-OverdueAfter))).Group("endpoint").Find(&row).Error
	e.Overdue.add(countOf(row.Count, row.Oldest))
	return err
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
		var sums []model.Activity
		err := tx.Table("activity").Select("minute, sum(handled) AS handled, sum(retried) AS retried, sum(dead) AS dead").
			Where("expires >= ?", int64(store.At(first).Add(store.ActivityLife))).Scopes(filter("endpoint", endpoint)).
			Group("minute").Find(&sums).Error
		for _, sum := range sums {
			start := store.Instant(sum.Minute).Time()
			if i := int(start.Sub(first) / time.Minute); i >= 0 && i < len(minutes) {
				minutes[i] = Minute{start, sum.Handled, sum.Retried, sum.Dead}
			}
		}
		return minutes, err
	})
}
