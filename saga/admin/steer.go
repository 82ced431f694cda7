package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// FireTimeout makes one of an instance's timeouts due now. Name it by its id, its name or its type.
func (c *Client) FireTimeout(ctx context.Context, by Actor, instanceID, timeout string) error {
	return c.steer(ctx, by, KindFireTimeout, instanceID, func(tx *sqldb.Tx, d *store.Draft, r *record) error {
		at, err := findTimeout(d, timeout, r)
		if err != nil {
			return err
		}
		t, now := &d.Timeouts[at], c.store.Now()
		rows, err := parkedTable.heads(parkedTable.query(tx).Where("id = ?", t.Token))
		if len(rows) > 0 && rows[0].State != store.Scheduled || t.Due <= now {
			return errorf(ErrConflict, "timeout %s has fired already, and is on its way or parked", t.Token)
		}
		t.Due = now
		return err
	})
}

// CancelTimeout drops one of an instance's timeouts, which then reaches no handler even if it is
// already on its way. Name it by its id, its name or its type. It refuses those of a workflow, which
// may have no other way to go on.
func (c *Client) CancelTimeout(ctx context.Context, by Actor, instanceID, timeout string) error {
	return c.steer(ctx, by, KindCancelTimeout, instanceID, func(tx *sqldb.Tx, d *store.Draft, r *record) error {
		at, err := findTimeout(d, timeout, r)
		if err != nil {
			return err
		}
		all, err := readCatalog(tx)
		if err != nil {
			return err
		}
		if all.workflowOf(&d.Instance) != nil {
			return errorf(ErrConflict, "instance %s is a workflow, which needs its timers to go on; fire the timeout, or cancel the workflow", d.ID)
		}
		r.before, _ = d.Message(d.Timeouts[at])
		d.Timeouts = slices.Delete(d.Timeouts, at, at+1)
		rows, err := parkedTable.find(parkedTable.query(tx).Where("id = ?", r.subject))
		if len(rows) > 0 {
			r.before = rows[0].Message
		}
		return err
	})
}

// findTimeout returns the timeout's place in the draft, and describes it in the record.
func findTimeout(d *store.Draft, name string, r *record) (int, error) {
	name = strings.TrimSpace(name)
	token, _ := sqldb.ParseID(name)
	matches := func(t store.Timeout) bool {
		return name != "" && (t.Token == token || t.Name == name || t.Type == name)
	}
	at := slices.IndexFunc(d.Timeouts, matches)
	switch {
	case at < 0:
		return 0, errorf(ErrNotFound, "instance %s has no pending timeout %q", d.ID, store.Clean(name, 60))
	case slices.ContainsFunc(d.Timeouts[at+1:], matches):
		return 0, errorf(ErrInvalid, "instance %s has several timeouts %q; give the id of one", d.ID, name)
	}
	t := d.Timeouts[at]
	r.subject, r.summary = t.Token, fmt.Sprintf("timeout %s, due %s", cmp.Or(t.Name, t.Type), stamp(t.Due.Time()))
	return at, nil
}

// DeletedStatus is the last status of an instance that an operator deleted.
const DeletedStatus = "deleted by an operator"

// A Deletion is the settings of [Client.DeleteInstance].
type Deletion struct {
	// Revision, unless 0, is the one that the instance must still have.
	Revision int64
	// CloseKeys closes the keys for good. Otherwise they are finished, and a message may start a new instance.
	CloseKeys bool
}

// DeleteInstance ends an instance and drops its timeouts, with no handler run and nothing sent. Its
// record keeps the data. Messages that come for it are late.
func (c *Client) DeleteInstance(ctx context.Context, by Actor, instanceID string, how Deletion) error {
	return c.steer(ctx, by, KindDeleteInstance, instanceID, func(_ *sqldb.Tx, d *store.Draft, r *record) error {
		if how.Revision != 0 && how.Revision != d.Revision {
			return errorf(ErrConflict, "instance %s has changed since it was read; look at it again", d.ID)
		}
		if d.Ending = store.Finished; how.CloseKeys {
			d.Ending = store.Closed
		}
		r.summary += ", leaving its keys " + d.Ending
		r.before, d.Status = transport.Message{Body: []byte(d.Data)}, DeletedStatus
		return nil
	})
}

func instanceRecord(row *store.Instance) *record {
	r := &record{endpoint: row.Endpoint, subject: row.ID, instance: row.ID, summary: "instance of " + row.Saga}
	if len(row.Keys) > 0 {
		r.keyID, r.summary = row.KeyIDs()[0], r.summary+" with "+row.Keys[0].String()
	}
	if row.Status != "" {
		r.summary += " (" + row.Status + ")"
	}
	return r
}

// steer changes a locked instance as a handler would, so a lane that has it loaded loses and runs again.
func (c *Client) steer(ctx context.Context, by Actor, kind Kind, instanceID string, edit func(*sqldb.Tx, *store.Draft, *record) error) error {
	return actOn(ctx, c, by, kind, instanceTable, "live instance", instanceID, func(tx *sqldb.Tx, row *store.Instance) (*record, error) {
		all, err := readCatalog(tx)
		if err != nil {
			return nil, err
		}
		r, draft := instanceRecord(row), &store.Draft{Instance: *row}
		draft.Timeouts = slices.Clone(row.Timeouts)
		if err := edit(tx, draft, r); err != nil {
			return nil, err
		}
		change := c.store.NewChange(row.Endpoint, cmp.Or(all[row.Endpoint].Retention, store.DefaultRetention))
		change.CopyInstance(row)
		change.Save(draft, "")
		outcomes, err := c.store.Write(tx, []*store.Change{change}, store.CommitOptions{})
		if err != nil || outcomes[0] == store.Written {
			return r, err
		}
		return nil, errBusy
	})
}
