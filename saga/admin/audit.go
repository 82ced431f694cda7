package admin

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"gorm.io/gorm/clause"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence/model"
	"github.com/sagabus/sagabus/transport"
)

// An Actor is who takes an action, and why.
type Actor struct {
	Name string `json:"name"` // required
	Note string `json:"note,omitempty"`
}

// A Kind of action is what its record calls it, and what a permission can name.
type Kind string

// The kinds of action.
const (
	KindRetry           Kind = "retry"
	KindEdit            Kind = "edit"
	KindDiscard         Kind = "discard"
	KindFireTimeout     Kind = "fire-timeout"
	KindCancelTimeout   Kind = "cancel-timeout"
	KindDeleteInstance  Kind = "delete-instance"
	KindCancelWorkflow  Kind = "cancel-workflow"
	KindRetryWorkflow   Kind = "retry-workflow"
	KindResend          Kind = "resend"
	KindDiscardOutgoing Kind = "discard-outgoing"
)

// An Action is the record of something that an operator did. It is kept for good.
type Action struct {
	ID      string    `json:"id"`
	At      time.Time `json:"at"`
	By      Actor     `json:"by"`
	Kind    Kind      `json:"kind"`
	Summary string    `json:"summary"`
	// Count is how many messages a bulk action took, each with a record that is PartOf this one.
	Count    int64  `json:"count,omitempty"`
	PartOf   string `json:"part_of,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	// Subject is the id of the message, timeout or instance.
	Subject    string `json:"subject,omitempty"`
	InstanceID string `json:"instance_id,omitempty"`
	// Before is what the action removed or replaced, if anything. It is left out of lists.
	Before *Content `json:"before,omitempty"`
}

type record struct {
	id, partOf               store.ID
	at                       store.Instant
	by                       Actor
	kind                     Kind
	count                    int64
	endpoint                 string
	subject, keyID, instance store.ID
	summary                  string
	before                   transport.Message
}

func decodeRecord(m *model.Action) (record, error) {
	r := record{
		at: store.Instant(m.At), by: Actor{m.Actor, m.Note}, kind: Kind(m.Kind), count: m.Count, endpoint: m.Endpoint,
		summary: m.Summary, before: transport.Message{Body: m.Body},
	}
	err := errors.Join(
		store.ReadID(&r.id, m.ID), store.ReadID(&r.partOf, m.PartOf), store.ReadID(&r.subject, m.Subject),
		store.ReadID(&r.keyID, m.KeyID), store.ReadID(&r.instance, m.Instance), (*store.Headers)(&r.before.Headers).Scan(m.Headers),
	)
	return r, err
}

func (r *record) encode() model.Action {
	return model.Action{
		ID: r.id.Bytes(), PartOf: r.partOf.Bytes(), At: int64(r.at), Actor: r.by.Name, Note: r.by.Note, Kind: string(r.kind), Count: r.count,
		Endpoint: r.endpoint, Subject: r.subject.Bytes(), KeyID: r.keyID.Bytes(), Instance: r.instance.Bytes(), Summary: r.summary,
		Headers: store.Headers(r.before.Headers).Bytes(), Body: r.before.Body,
	}
}

// saveRecords adds the records. That of a bulk action may be there already, and gets the new count.
func saveRecords(tx *sqldb.Tx, records []*record) error {
	if len(records) == 0 {
		return nil
	}
	rows := views(records, func(r **record) model.Action { return (*r).encode() })
	recount := clause.OnConflict{Columns: []clause.Column{{Name: "id"}}, DoUpdates: clause.AssignmentColumns([]string{"count"})}
	return auditTable.query(tx).Clauses(recount).Create(&rows).Error
}

var newestRecord = order{"at", true}

func viewAction(r *record) Action {
	a := Action{
		ID: r.id.String(), At: r.at.Time(), By: r.by, Kind: r.kind, Summary: r.summary, Count: r.count, PartOf: idText(r.partOf),
		Endpoint: r.endpoint, Subject: idText(r.subject), InstanceID: idText(r.instance),
	}
	if r.before.Size() > 0 {
		a.Before = contentOf(r.before)
	}
	return a
}

// Actions lists what operators have done, newest first. A bulk action is one item; give its id as
// partOf to list its messages.
func (c *Client) Actions(ctx context.Context, partOf string, p Paging) (Page[Action], error) {
	var whole store.ID
	if partOf != "" {
		id, err := parseID("an action", partOf)
		if err != nil {
			return Page[Action]{}, err
		}
		whole = id
	}
	return read(ctx, c, func(tx *sqldb.Tx) (Page[Action], error) {
		matching := auditTable.query(tx)
		if whole.IsZero() {
			matching = matching.Where("part_of IS NULL")
		} else {
			matching = matching.Where("part_of = ?", whole)
		}
		return list(tx, auditTable, viewAction, newestRecord, p, matching)
	})
}

// Action returns one record, with what the action removed or replaced.
func (c *Client) Action(ctx context.Context, id string) (*Action, error) {
	parsed, err := parseID("an action", id)
	if err != nil {
		return nil, err
	}
	return read(ctx, c, func(tx *sqldb.Tx) (*Action, error) {
		r, err := auditTable.one(auditTable.query(tx), "recorded action", parsed)
		if err != nil {
			return nil, err
		}
		return new(viewAction(r)), nil
	})
}

const (
	maxActorName = 300
	maxNote      = 2000
	// An action that meets an endpoint's lock is run again, for a few seconds in all.
	actTries = 12
)

// errBusy makes act run an action again.
var errBusy = errors.New("a running endpoint holds the row")

// act commits an action together with the records that it returns. It may run it more than once.
func (c *Client) act(ctx context.Context, by Actor, kind Kind, action func(*sqldb.Tx) ([]*record, error)) error {
	by = Actor{asColumn(strings.TrimSpace(by.Name)), asColumn(strings.TrimSpace(by.Note))}
	if by.Name == "" || len(by.Name) > maxActorName || len(by.Note) > maxNote {
		return errorf(ErrInvalid, "an action needs the name of who takes it, of up to %d bytes, and its note may have up to %d", maxActorName, maxNote)
	}
	for try := 1; ; try++ {
		err := c.store.DB().Write(ctx, func(tx *sqldb.Tx) error {
			now, err := c.store.ReadClock(tx)
			if err != nil {
				return err
			}
			made, err := action(tx)
			if err != nil {
				return err
			}
			for _, r := range made {
				r.at, r.by, r.kind, r.summary = now, by, kind, asColumn(r.summary)
				if r.id.IsZero() {
					r.id = sqldb.NewID()
				}
			}
			return saveRecords(tx, made)
		})
		if !errors.Is(err, errBusy) && !sqldb.IsContention(err) {
			return err
		}
		if try == actTries {
			return errorf(ErrConflict, "a running handler holds what was to be changed; try again")
		}
		err = pause(ctx, rand.N(time.Duration(try)*20*time.Millisecond))
		if err != nil {
			return err
		}
	}
}

// actOn is act for the one row that an id names, which it locks.
func actOn[Model, Row any](ctx context.Context, c *Client, by Actor, kind Kind, t table[Model, Row], what, id string, action func(*sqldb.Tx, *Row) (*record, error)) error {
	parsed, err := parseID("a "+what, id)
	if err != nil {
		return err
	}
	return c.act(ctx, by, kind, func(tx *sqldb.Tx) ([]*record, error) {
		row, err := t.one(t.query(tx).Clauses(forUpdate), what, parsed)
		if err != nil {
			return nil, err
		}
		r, err := action(tx, row)
		return []*record{r}, err
	})
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
