package store

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// Commit writes, in one transaction, each change whose guards hold, and sets Lost on the others.
// If leased is set, messages that are due at once are left to the caller to send for one Lease.
// No two changes may see the same message id. After an error it is safe to commit them again.
func (s *Store) Commit(ctx context.Context, changes []*Change, leased bool) error {
	return s.db.Write(ctx, func(tx *sqldb.Tx) error { return s.Write(tx, changes, leased) })
}

// CommitAtOnce is Commit that fails in place of waiting for a locked row.
func (s *Store) CommitAtOnce(ctx context.Context, changes []*Change, leased bool) error {
	return s.db.Write(ctx, func(tx *sqldb.Tx) error {
		if err := tx.WaitForNoLock(); err != nil {
			return err
		}
		return s.Write(tx, changes, leased)
	})
}

// Write is Commit in the caller's transaction.
func (s *Store) Write(tx *sqldb.Tx, changes []*Change, leased bool) error {
	held, err := s.claim(tx, changes)
	if err != nil {
		return err
	}
	var all rowSet
	for _, c := range changes {
		if c.Lost = c.Lost || !c.holds(held); c.Lost {
			all.undo(c, held)
		} else {
			all.add(c)
		}
	}
	if leased {
		all.lease(s.Now().Add(Lease))
	}
	return all.write(tx)
}

// claim locks the rows that the changes rest on and inserts those that must be new. It returns the
// revision of each row that it got. It passes over locked rows and inserts in id order, so that
// processes neither wait long nor deadlock.
func (s *Store) claim(tx *sqldb.Tx, changes []*Change) (map[ID]int64, error) {
	var instances, keys, parked []ID
	var newKeys []*Key
	var seen []*inboxRow
	inserted := make(map[ID]bool, len(changes))
	now := s.Now()
	for _, c := range changes {
		c.Lost = false
		for _, instance := range c.instances {
			if instance.stored != 0 {
				instances = append(instances, instance.ID)
			}
		}
		for _, key := range c.keys {
			switch {
			case key.owned:
			case key.stored != 0:
				keys = append(keys, key.ID)
			case inserted[key.ID]:
				c.Lost = true
			default:
				inserted[key.ID], newKeys = true, append(newKeys, &key.Key)
			}
		}
		for _, g := range slices.Concat(c.taken, c.endHolds) {
			parked = append(parked, g.id)
		}
		for _, id := range c.seen {
			seen = append(seen, &inboxRow{id, now.Add(c.retention)})
		}
	}
	slices.SortFunc(newKeys, func(a, b *Key) int { return a.ID.Compare(b.ID) })
	slices.SortFunc(seen, func(a, b *inboxRow) int { return a.id.Compare(b.id) })

	var batch sqldb.Batch
	batch.AddFor(instances, "SELECT id, revision FROM {instances} WHERE id {in} {skip locked}")
	batch.AddFor(keys, "SELECT id, revision FROM {keys} WHERE id {in} {skip locked}")
	batch.AddFor(parked, "SELECT id, revision FROM {parked} WHERE id {in} {skip locked}")
	Keys.Insert(tx.Dialect, &batch, newKeys, "ON CONFLICT DO NOTHING RETURNING id, revision")
	inbox.Insert(tx.Dialect, &batch, seen, "ON CONFLICT DO NOTHING RETURNING id, 1")
	held := make(map[ID]int64, len(instances)+len(keys)+len(parked)+len(newKeys)+len(seen))
	var row guard
	return held, tx.EachAll([]any{&row.id, &row.revision}, func() { held[row.id] = row.revision }, batch)
}

func (k *keyCopy) isNew() bool { return k.stored == 0 && !k.owned }

// holds reports whether claim got every row of the change, at the revision that was copied.
func (c *Change) holds(held map[ID]int64) bool {
	for _, instance := range c.instances {
		if held[instance.ID] != instance.stored {
			return false
		}
	}
	for _, key := range c.keys {
		if key.isNew() && held[key.ID] != key.Revision || !key.isNew() && !key.owned && held[key.ID] != key.stored {
			return false
		}
	}
	stale := func(g guard) bool { return held[g.id] != g.revision }
	return !slices.ContainsFunc(c.taken, stale) && !slices.ContainsFunc(c.endHolds, stale) &&
		!slices.ContainsFunc(c.seen, func(id ID) bool { return held[id] == 0 })
}

// A rowSet is what remains to be written after claim.
type rowSet struct {
	newInstances, instances     []*Instance
	keys                        []*Key
	park                        []*Parked
	send                        []*Outgoing
	history                     []*Entry
	endedInstances, unparked    []ID
	unsend, release, endedHolds []ID
	renew                       []ID // inbox rows, to be kept until renewUntil
	renewUntil                  Instant
	mistakenKeys, mistakenInbox []ID // inserted by claim for a change that was lost
}

func (r *rowSet) undo(c *Change, held map[ID]int64) {
	for _, key := range c.keys {
		if key.isNew() && held[key.ID] == key.Revision {
			r.mistakenKeys = append(r.mistakenKeys, key.ID)
		}
	}
	for _, id := range c.seen {
		if held[id] != 0 {
			r.mistakenInbox = append(r.mistakenInbox, id)
		}
	}
}

func (r *rowSet) add(c *Change) {
	for _, instance := range c.instances {
		switch {
		case instance.ended && instance.stored != 0:
			r.endedInstances = append(r.endedInstances, instance.ID)
		case instance.ended || !instance.dirty:
		case instance.stored == 0:
			r.newInstances = append(r.newInstances, &instance.Instance)
		default:
			r.instances = append(r.instances, &instance.Instance)
		}
	}
	for _, key := range c.keys {
		if key.dirty && !key.isNew() {
			r.keys = append(r.keys, &key.Key)
		}
	}
	for _, taken := range c.taken {
		if !slices.ContainsFunc(c.park, func(p *Parked) bool { return p.ID == taken.id }) {
			r.unparked = append(r.unparked, taken.id)
		}
	}
	for _, g := range c.endHolds {
		r.endedHolds = append(r.endedHolds, g.id)
	}
	if len(c.renew) > 0 {
		r.renew, r.renewUntil = append(r.renew, c.renew...), c.store.Now().Add(c.retention)
	}
	r.park = append(r.park, c.park...)
	r.send = append(r.send, c.send...)
	r.history = append(r.history, c.history...)
	r.unsend = append(r.unsend, c.unsend...)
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

var (
	replaceInstance = sqldb.Replace("revision", "version", "status", "data", "meta", "updated")
	replaceKey      = sqldb.Replace("revision", "state", "instance", "ended", "outcome", "message_id", "expires")
	replaceParked   = sqldb.Replace("revision", "state", "headers", "attempts", "inbox", "unadmitted", "failures", "unsupported", "due", "claims", "parked",
		"held_until", "expires", "saga", "key_id", "key_name", "key_value", "instance", "cause", "reason")
)

const renewInbox = "UPDATE {inbox} SET expires = ? WHERE id {in}"

// write may overwrite rows blindly, as claim has locked them.
func (r *rowSet) write(tx *sqldb.Tx) error {
	var batch sqldb.Batch
	batch.AddFor(r.mistakenKeys, "DELETE FROM {keys} WHERE id {in}")
	batch.AddFor(r.mistakenInbox, "DELETE FROM {inbox} WHERE id {in}")
	batch.AddFor(r.endedInstances, "DELETE FROM {instances} WHERE id {in}")
	batch.AddFor(r.unparked, "DELETE FROM {parked} WHERE id {in}")
	batch.AddFor(r.unsend, "DELETE FROM {outbox} WHERE id {in}")
	batch.AddFor(r.endedHolds, `UPDATE {parked} SET state = 'dead', revision = revision + 1, parked = held_until,
		cause = '`+HoldEnded+`' WHERE id {in}`)
	if len(r.renew) > 0 {
		batch.Add(renewInbox, int64(r.renewUntil), r.renew)
	}
	Instances.Insert(tx.Dialect, &batch, r.newInstances, "")
	Instances.Insert(tx.Dialect, &batch, r.instances, replaceInstance)
	Keys.Insert(tx.Dialect, &batch, r.keys, replaceKey)
	ParkedMessages.Insert(tx.Dialect, &batch, r.park, replaceParked)
	Outbox.Insert(tx.Dialect, &batch, r.send, "")
	History.Insert(tx.Dialect, &batch, r.history, "")
	if err := tx.ExecAll(batch); err != nil || len(r.release) == 0 {
		return err
	}

	// Apart from the batch, since it must see the messages that the batch held. The message that
	// would have ended a hold has the held row's id.
	var id ID
	var released []ID
	err := tx.Each([]any{&id}, func() { released = append(released, id) },
		"UPDATE {parked} SET state = 'released', revision = revision + 1, due = ? WHERE key_id {in} AND state = 'held' RETURNING id",
		int64(Immediately), r.release)
	if err != nil || len(released) == 0 {
		return err
	}
	_, err = tx.Exec("DELETE FROM {outbox} WHERE id {in}", released)
	return err
}

// Lock waits for the locks on the change's instances and copies them again, so that the change
// cannot lose them until tx ends. It reports false if one has ended or has other keys,
// as the change must then be loaded anew. Call it before anything is saved.
func (c *Change) Lock(tx *sqldb.Tx) (bool, error) {
	ids := make([]ID, len(c.instances))
	for i, instance := range c.instances {
		ids[i] = instance.ID
	}
	rows, err := Instances.Select(tx, "WHERE id {in} ORDER BY id "+tx.Pick("FOR UPDATE", ""), ids)
	if err != nil || len(rows) != len(ids) {
		return false, err
	}
	for _, row := range rows {
		instance := c.findInstance(row.ID)
		if row.Revision == instance.stored {
			continue
		}
		if !slices.Equal(row.Keys, instance.Keys) {
			return false, nil
		}
		instance.Instance, instance.stored = row, row.Revision
	}
	return true, nil
}

// HasInstances reports whether the change rests on any instance.
func (c *Change) HasInstances() bool { return len(c.instances) > 0 }
