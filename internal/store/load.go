package store

import (
	"context"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// backlogPage is how many released messages one load looks at.
const backlogPage = 200

// A Request names the rows to load.
type Request struct{ Inbox, Parked, Keys, Instances []ID }

// A Snapshot is rows as they were at one moment. Nothing changes it.
type Snapshot struct {
	// Standing has the inbox, parked and key rows that exist.
	Standing map[ID]Standing
	// Instances has those asked for and those of live keys.
	Instances map[ID]*Instance
	// Backlog has the first released messages of each instance that has any, in order.
	Backlog map[ID][]ID
}

// Standing is what decisions need to know of a row. Only keys have all of it.
type Standing struct {
	Revision int64
	State    string
	Instance ID
	Ended    Instant
	Outcome  string
}

// Load reads the rows in one transaction.
func (s *Store) Load(ctx context.Context, r Request) (snapshot *Snapshot, err error) {
	err = s.db.Read(ctx, func(tx *sqldb.Tx) error {
		snapshot, err = Load(tx, r)
		return err
	})
	return snapshot, err
}

// Load reads the rows in the caller's transaction.
func Load(tx *sqldb.Tx, r Request) (*Snapshot, error) {
	snapshot := &Snapshot{Standing: make(map[ID]Standing, len(r.Keys))}
	var batch sqldb.Batch
	batch.AddFor(r.Keys, "SELECT id, revision, state, instance, ended, outcome FROM {keys} WHERE id {in}")
	batch.AddFor(r.Inbox, "SELECT id, 1, '', CAST(NULL AS bytea), 0, '' FROM {inbox} WHERE id {in}")
	batch.AddFor(r.Parked, "SELECT id, revision, state, CAST(NULL AS bytea), 0, '' FROM {parked} WHERE id {in}")
	var id ID
	var row Standing
	err := tx.EachAll([]any{&id, &row.Revision, &row.State, &row.Instance, (*int64)(&row.Ended), &row.Outcome}, func() {
		snapshot.Standing[id] = row
		if row.State == Live {
			r.Instances = append(r.Instances, row.Instance)
		}
	}, batch)
	if err != nil || len(r.Instances) == 0 {
		return snapshot, err
	}
	instances, err := Instances.Select(tx, "WHERE id {in}", r.Instances)
	if err != nil {
		return nil, err
	}
	snapshot.Instances = make(map[ID]*Instance, len(instances))
	for i := range instances {
		snapshot.Instances[instances[i].ID] = &instances[i]
	}
	return snapshot, snapshot.loadBacklog(tx)
}

func (s *Snapshot) loadBacklog(tx *sqldb.Tx) error {
	owners := map[ID]*Instance{}
	var keys []ID
	for _, instance := range s.Instances {
		if instance.Backlog {
			instance.Backlog = false
			for _, key := range instance.KeyIDs() {
				owners[key], keys = instance, append(keys, key)
			}
		}
	}
	if len(keys) == 0 {
		return nil
	}
	s.Backlog = map[ID][]ID{}
	var id, key ID
	return tx.Each([]any{&id, &key}, func() {
		owner := owners[key]
		owner.Backlog = true
		if len(s.Backlog[owner.ID]) < backlogPage {
			s.Backlog[owner.ID] = append(s.Backlog[owner.ID], id)
		}
	}, "SELECT id, key_id FROM {parked} WHERE key_id {in} AND state = 'released' ORDER BY arrival, id", keys)
}

// KeyIDs returns the ids of the instance's keys.
func (i *Instance) KeyIDs() []ID {
	ids := make([]ID, len(i.Keys))
	for n, key := range i.Keys {
		ids[n] = key.ID(i.Endpoint, i.Saga)
	}
	return ids
}

// LoadParked reads whole parked messages.
func (s *Store) LoadParked(ctx context.Context, ids []ID) (rows []Parked, err error) {
	err = s.db.Read(ctx, func(tx *sqldb.Tx) error {
		rows, err = ParkedMessages.Select(tx, "WHERE id {in}", ids)
		return err
	})
	return rows, err
}
