package store

import (
	"slices"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// A rowSet is what a commit writes once it has locked its guards.
type rowSet struct {
	now Instant

	instances []*Instance
	keys      []*Key
	inbox     []*inboxCopy
	park      []*Parked
	send      []*Outgoing
	history   []*Entry

	endedInstances, unparked, unscheduled []ID
	departures                            []departure
	release                               []ID // keys
	renew                                 []ID // inbox rows, to be kept until renewUntil
	renewUntil                            Instant

	mistakenKeys, mistakenInbox []ID // inserted as guards of a change that is not written
}

func (r *rowSet) undo(c *Change, got map[ID]int64) {
	for _, key := range c.keys {
		if key.isNew() && got[key.ID] == key.Revision {
			r.mistakenKeys = append(r.mistakenKeys, key.ID)
		}
	}
	for _, row := range c.inbox {
		if row.dirty() && row.stored == 0 && got[row.id] != 0 {
			r.mistakenInbox = append(r.mistakenInbox, row.id)
		}
	}
}

func (r *rowSet) add(c *Change) {
	for _, instance := range c.instances {
		switch {
		case instance.ended && instance.stored != 0:
			r.endedInstances = append(r.endedInstances, instance.ID)
		case instance.dirty && !instance.ended:
			r.instances = append(r.instances, &instance.Instance)
		}
	}
	for _, key := range c.keys {
		if key.dirty && !key.isNew() {
			r.keys = append(r.keys, &key.Key)
		}
		if key.State != Free && slices.ContainsFunc(c.taken, func(p *Parked) bool { return p.KeyID == key.ID }) {
			r.release = append(r.release, key.ID)
		}
	}
	for i := range c.inbox {
		if row := &c.inbox[i]; row.dirty() && row.stored != 0 {
			r.inbox = append(r.inbox, row)
		}
	}
	for _, taken := range c.taken {
		at := slices.IndexFunc(c.park, func(p *Parked) bool { return p.ID == taken.ID })
		if at < 0 {
			r.unparked = append(r.unparked, taken.ID)
		}
		// One that had no position when it was read may have got one since.
		if keepsPlace := taken.Position != 0 && at >= 0 && len(c.park[at].Lines) > 0; !keepsPlace {
			r.departures = append(r.departures, departure{taken.ID, c.stride})
		}
		if !taken.Inbox.IsZero() && !slices.ContainsFunc(r.inbox, func(row *inboxCopy) bool { return row.id == taken.Inbox }) {
			r.renew, r.renewUntil = append(r.renew, taken.Inbox), r.now.Add(c.retention)
		}
	}
	r.park = append(r.park, c.park...)
	r.send = append(r.send, c.send...)
	r.history = append(r.history, c.history...)
	r.unscheduled = append(r.unscheduled, c.unscheduled...)
	r.release = append(r.release, c.release...)
}

func (r *rowSet) lease(until Instant) {
	for i, m := range r.send {
		if m.Due == Immediately {
			leased := *m
			leased.Due = until
			r.send[i] = &leased
		}
	}
}

var replaceKey = sqldb.Replace("revision", "state", "instance", "ended", "outcome", "message_id", "expires")

// write may overwrite rows blindly, as their guards are locked.
func (r *rowSet) write(tx *sqldb.Tx) error {
	if err := deleteInstances(tx, r.endedInstances); err != nil {
		return err
	}
	if err := SaveInstances(tx, r.instances); err != nil {
		return err
	}
	var batch sqldb.Batch
	batch.AddFor(r.mistakenKeys, "DELETE FROM {keys} WHERE id {in}")
	batch.AddFor(r.mistakenInbox, "DELETE FROM {inbox} WHERE hash {in}")
	batch.AddFor(r.unparked, "DELETE FROM {parked} WHERE id {in}")
	batch.AddFor(r.unscheduled, "DELETE FROM {parked} WHERE id {in} AND state || '' = 'scheduled'")
	if len(r.renew) > 0 {
		batch.Add(renewInbox, int64(r.renewUntil), r.renew)
	}
	inbox.Insert(tx.Dialect, &batch, r.inbox, replaceInbox)
	Keys.Insert(tx.Dialect, &batch, r.keys, replaceKey)
	History.Insert(tx.Dialect, &batch, r.history, "")
	if err := insertInParts(tx, &batch, ParkedMessages, r.park, replaceParked); err != nil {
		return err
	}
	if err := insertInParts(tx, &batch, Outbox, r.send, ""); err != nil {
		return err
	}
	if err := tx.ExecAll(batch); err != nil {
		return err
	}
	if err := leaveLines(tx, r.now, r.departures); err != nil {
		return err
	}
	// A message that keeps its place after a failure is first in its lines, and has a time of its own.
	if _, err := enterLines(tx, slices.DeleteFunc(r.park, func(p *Parked) bool { return len(p.Lines) == 0 })); err != nil {
		return err
	}
	return release(tx, r.now, r.release)
}

// One statement inserts up to partRows messages and stops at partBytes, to stay within a statement_timeout.
const (
	partRows  = 2000
	partBytes = 4 << 20
)

// insertInParts adds the rows' last part to the batch, and inserts any earlier ones at once.
func insertInParts[Row any, Sized interface {
	*Row
	Size() int
}](tx *sqldb.Tx, batch *sqldb.Batch, table sqldb.Table[Row], rows []*Row, tail string) error {
	for {
		count := 0
		for bytes := 0; count < min(len(rows), partRows) && bytes < partBytes; count++ {
			bytes += Sized(rows[count]).Size()
		}
		if count == len(rows) {
			table.Insert(tx.Dialect, batch, rows, tail)
			return nil
		}
		var part sqldb.Batch
		table.Insert(tx.Dialect, &part, rows[:count], tail)
		if err := tx.ExecAll(part); err != nil {
			return err
		}
		rows = rows[count:]
	}
}
