package store

import (
	"context"
	"maps"
	"slices"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// A Request names the rows to load.
type Request struct{ Inbox, Parked, Keys, Instances []ID }

// A Snapshot is rows as they were at one moment. Nothing changes it.
type Snapshot struct {
	// Standing has the inbox, parked and key rows that exist.
	Standing map[ID]Standing
	// Instances has those asked for and those of live keys.
	Instances map[ID]*Instance
	// Backlog has the released messages of those instances. If there are too many, it has the
	// earliest, and Horizon is the arrival of the last of them.
	Backlog []ID
	Horizon int64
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

// loadBacklog also clears the Backlog flag of each instance that turns out to have none.
func (s *Snapshot) loadBacklog(tx *sqldb.Tx) error {
	owners := map[ID]*Instance{}
	for _, instance := range s.Instances {
		if instance.Backlog {
			for _, key := range instance.KeyIDs() {
				owners[key] = instance
			}
		}
	}
	if len(owners) == 0 {
		return nil
	}
	waiting := map[*Instance]bool{}
	var id, key ID
	var arrival int64
	var size, total int
	err := tx.Each([]any{&id, &key, &arrival, &size}, func() {
		if s.Horizon != 0 {
			return
		}
		s.Backlog, total, waiting[owners[key]] = append(s.Backlog, id), total+size, true
		if len(s.Backlog) == claimRows || total >= claimBytes {
			s.Horizon = arrival
		}
	}, "SELECT id, key_id, arrival, coalesce(length(body), 0) FROM {parked} WHERE key_id {in} AND state = 'released' ORDER BY arrival LIMIT ?",
		slices.Collect(maps.Keys(owners)), claimRows)
	for _, instance := range owners {
		instance.Backlog = waiting[instance] || s.Horizon != 0
	}
	return err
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
