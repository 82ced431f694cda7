package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// An Instance is one live run of a saga or a workflow.
type Instance struct {
	ID       string    `json:"id"`
	Endpoint string    `json:"endpoint"`
	Saga     string    `json:"saga"`
	Status   string    `json:"status"`
	Keys     []Key     `json:"keys"`
	Timeouts []Timeout `json:"timeouts"` // the soonest first
	Revision int64     `json:"revision"`
	Version  int64     `json:"version"` // of the data
	Started  time.Time `json:"started"`
	Updated  time.Time `json:"updated"`
	// Trace is the W3C traceparent of the process, if it is traced.
	Trace string `json:"trace,omitempty"`
	// Data is left out of lists.
	Data json.RawMessage `json:"data,omitempty"`
}

// A Key is one value of one of a saga's keys.
type Key struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// A Timeout is one that is pending.
type Timeout struct {
	ID   string    `json:"id"`
	Name string    `json:"name,omitempty"`
	Type string    `json:"type"`
	Due  time.Time `json:"due"`
}

func viewInstance(row *store.Instance) Instance {
	timeouts := views(row.Timeouts, func(t *store.Timeout) Timeout { return Timeout{t.Token.String(), t.Name, t.Type, t.Due.Time()} })
	slices.SortStableFunc(timeouts, func(a, b Timeout) int { return a.Due.Compare(b.Due) })
	return Instance{
		ID: row.ID.String(), Endpoint: row.Endpoint, Saga: row.Saga, Status: row.Status,
		Keys: views(row.Keys, func(k *store.KeyName) Key { return Key(*k) }), Timeouts: timeouts,
		Revision: row.Revision, Version: row.Version, Started: row.Created.Time(), Updated: row.Updated.Time(),
		Trace: row.Trace, Data: json.RawMessage(row.Data),
	}
}

// An InstanceFilter picks live instances. The zero value picks all, oldest first.
type InstanceFilter struct {
	Endpoint, Saga string
	// Status, unless nil, must match exactly.
	Status *string
	// Step picks workflows' instances that are at or inside a step, given by name or by address, and
	// Stuck those that wait for an operator. Neither goes with Status, which says the same.
	Step  string
	Stuck bool
	// OlderThan picks those that started longer ago.
	OlderThan   time.Duration
	NewestFirst bool
}

// Instances lists live instances by when they started. To find one by a key, use [Client.Find].
func (c *Client) Instances(ctx context.Context, f InstanceFilter, p Paging) (Page[Instance], error) {
	if f.Status != nil && (f.Step != "" || f.Stuck) {
		return Page[Instance]{}, errorf(ErrInvalid, "a workflow's status says at which step it is and whether it is stuck; give either the status or those")
	}
	return read(ctx, c, func(tx *sqldb.Tx) (page Page[Instance], err error) {
		names, err := liveSagas(tx)
		if err != nil {
			return page, err
		}
		all, err := readCatalog(tx)
		if err != nil {
			return page, err
		}
		var anyOf []*gorm.DB
		for _, name := range names {
			if name != (sagaName{cmp.Or(f.Endpoint, name.endpoint), cmp.Or(f.Saga, name.saga)}) {
				continue
			}
			runs, err := f.queries(tx, all, name)
			if err != nil {
				return page, err
			}
			for _, run := range runs {
				if f.OlderThan > 0 {
					run = run.Where("created < ?", int64(c.store.Now().Add(-f.OlderThan)))
				}
				anyOf = append(anyOf, run)
			}
		}
		return list(tx, instanceTable, viewInstance, order{"created", f.NewestFirst}, p, anyOf...)
	})
}

// queries returns the runs of the index that hold the saga's matching instances.
func (f InstanceFilter) queries(tx *sqldb.Tx, all catalog, name sagaName) ([]*gorm.DB, error) {
	description, isWorkflow := flowshape.ReadDescription(all.saga(name.endpoint, name.saga).Detail)
	var statuses []string
	switch {
	case f.Status != nil:
		statuses = []string{asColumn(*f.Status)}
	case f.Step == "" && !f.Stuck:
		shelves, err := shelvesOf(tx, name)
		return views(shelves, func(s *shelf) *gorm.DB { return s.query }), err
	case !isWorkflow:
	case f.Step == "":
		return []*gorm.DB{name.stuck(tx)}, nil
	case f.Stuck:
		statuses = labelsAt(description, f.Step, flowshape.LabelStuck)
	default:
		statuses = labelsAt(description, f.Step, flowshape.LabelWaiting, flowshape.LabelRunning, flowshape.LabelUndoing, flowshape.LabelStuck)
	}
	return views(statuses, func(status *string) *gorm.DB { return name.instances(tx).Where("status = ?", *status) }), nil
}

// An Entry of history is what one message did to an instance.
type Entry struct {
	At        time.Time       `json:"at"`
	MessageID string          `json:"message_id"`
	Type      string          `json:"type"`
	Body      Body            `json:"body"`
	Sent      []Sent          `json:"sent"`
	Status    string          `json:"status"` // afterwards, as is Data
	Data      json.RawMessage `json:"data,omitempty"`
	Ended     bool            `json:"ended,omitempty"`
}

// Sent is a message or a timeout that a handler sent.
type Sent struct {
	MessageID string    `json:"message_id"`
	Type      string    `json:"type"`
	Queue     string    `json:"queue,omitempty"`
	Topic     string    `json:"topic,omitempty"`
	Due       time.Time `json:"due,omitzero"`
	Body      Body      `json:"body"`
}

func viewEntry(e *store.Entry) Entry {
	sent := views(e.Sent, func(s *store.Sent) Sent { return Sent{s.ID, s.Type, s.Queue, s.Topic, dueTime(s.Due), bodyOf(s.Body)} })
	return Entry{e.At.Time(), e.MessageID, e.Type, bodyOf(e.Body), sent, e.Status, json.RawMessage(e.Data), e.Ending != ""}
}

// dueTime is zero for what need not wait.
func dueTime(due store.Instant) time.Time {
	if due == store.Immediately {
		return time.Time{}
	}
	return due.Time()
}

// History lists, newest first, what a saga that keeps history has of a live or ended instance.
func (c *Client) History(ctx context.Context, instanceID string, p Paging) (Page[Entry], error) {
	id, err := parseID("an instance", instanceID)
	if err != nil {
		return Page[Entry]{}, err
	}
	return read(ctx, c, func(tx *sqldb.Tx) (Page[Entry], error) { return history(tx, id, p) })
}

func history(tx *sqldb.Tx, instance store.ID, p Paging) (Page[Entry], error) {
	return list(tx, historyTable, viewEntry, order{"revision", true}, p, historyTable.query(tx).Where("instance = ?", instance))
}
