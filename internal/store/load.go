package store

import (
	"context"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// A Request names the rows to load.
type Request struct {
	Inbox, Parked, Keys, Instances []ID
	// BacklogOf, if set, is the endpoint whose released messages for those keys and instances are wanted too.
	BacklogOf string
}

// A Snapshot is rows as they were at one moment. Nothing changes it.
type Snapshot struct {
	// Standing has the inbox, parked and key rows that exist.
	Standing map[ID]Standing
	// Instances has those asked for and those of live keys.
	Instances map[ID]*Instance
	// Backlog has the released messages of those keys and instances. If there are too many it has the
	// earliest: Horizon is the arrival of the last, and Behind has the keys and instances with any.
	Backlog []ID
	Horizon int64
	Behind  map[ID]bool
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
	if r.BacklogOf != "" && len(r.Keys)+len(r.Instances) > 0 {
		// Mostly there is none at all, and one look says so.
		batch.Add("SELECT id, revision, state, CAST(NULL AS bytea), 0, '' FROM {parked} WHERE state = 'released' AND endpoint = ? LIMIT 1", r.BacklogOf)
	}
	var id ID
	var row Standing
	anyReleased := false
	err := tx.EachAll([]any{&id, &row.Revision, &row.State, &row.Instance, (*int64)(&row.Ended), &row.Outcome}, func() {
		snapshot.Standing[id], anyReleased = row, anyReleased || row.State == Released
		if row.State == Live {
			r.Instances = append(r.Instances, row.Instance)
		}
	}, batch)
	if err == nil && len(r.Instances) > 0 {
		err = snapshot.loadInstances(tx, r.Instances)
	}
	if err == nil && anyReleased {
		err = snapshot.loadBacklog(tx, r)
	}
	return snapshot, err
}

func (s *Snapshot) loadInstances(tx *sqldb.Tx, ids []ID) error {
	s.Instances = make(map[ID]*Instance, len(ids))
	var row Instance
	return tx.Each(Instances.Fields(&row), func() { s.Instances[row.ID] = new(row) },
		"SELECT "+Instances.Columns+" FROM {instances} WHERE id {in}", ids)
}

func (s *Snapshot) loadBacklog(tx *sqldb.Tx, r Request) error {
	for _, instance := range s.Instances {
		r.Keys = append(r.Keys, instance.KeyIDs()...)
	}
	const backlog = `(SELECT id, key_id AS ref, arrival, coalesce(length(body), 0) AS size FROM {parked} WHERE key_id {in} AND state = 'released'
		UNION ALL SELECT id, instance, arrival, coalesce(length(body), 0) FROM {parked} WHERE instance {in} AND state || '' = 'released') backlog`
	var id ID
	var arrival int64
	var size, total int
	err := tx.Each([]any{&id, &arrival, &size}, func() {
		if s.Horizon != 0 {
			return
		}
		if s.Backlog, total = append(s.Backlog, id), total+size; len(s.Backlog) == claimRows || total >= claimBytes {
			s.Horizon = arrival
		}
	}, "SELECT id, arrival, size FROM "+backlog+" ORDER BY arrival LIMIT ?", r.Keys, r.Instances, claimRows)
	if err != nil || s.Horizon == 0 {
		return err
	}
	s.Behind = map[ID]bool{}
	return tx.Each([]any{&id}, func() { s.Behind[id] = true }, "SELECT DISTINCT ref FROM "+backlog, r.Keys, r.Instances)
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
