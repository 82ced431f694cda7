package store

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// A Request names the rows to load.
type Request struct {
	Inbox, Keys, Instances []ID
	// Parked are the caller's own messages.
	Parked []ID
	// Lines asks what else waits for those keys and instances.
	Lines bool
	// Budget, unless 0, is about how many bytes of large data to load. See [Snapshot.Lacks].
	Budget int
}

// A Snapshot is rows as they were at one moment. Nothing changes it.
type Snapshot struct {
	Inbox map[ID]Receipt
	// Standing has the parked and key rows that exist.
	Standing map[ID]Standing
	// Instances has those asked for and those of live keys.
	Instances map[ID]*Instance
	// First has the position of the first message in the line of each of those keys and instances, and
	// of the instances' other keys, leaving out the caller's own. An empty line is not in it.
	First map[ID]int64
}

// Lacks reports whether id is that of an instance whose data did not fit the budget.
func (s *Snapshot) Lacks(id ID) bool {
	instance := s.Instances[id]
	return instance != nil && instance.Data == ""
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
	// Rows that are no key's have a state that says what they are.
	const inboxRow, lineRow = "inbox", "line"
	var batch sqldb.Batch
	batch.AddFor(r.Keys, "SELECT id, revision, state, instance, ended, outcome FROM {keys} WHERE id {in}")
	batch.AddFor(r.Inbox, "SELECT hash, 0, 'inbox', names, 0, '' FROM {inbox} WHERE hash {in}")
	batch.AddFor(r.Parked, "SELECT id, revision, '', CAST(NULL AS bytea), 0, '' FROM {parked} WHERE id {in}")
	if r.Lines && len(r.Keys)+len(r.Instances) > 0 {
		// Mostly all lines are empty, and one look says so.
		batch.Add("SELECT message, 0, 'line', CAST(NULL AS bytea), 0, '' FROM {lines} ORDER BY message DESC LIMIT 1")
	}
	snapshot := &Snapshot{Inbox: map[ID]Receipt{}, Standing: make(map[ID]Standing, len(r.Keys))}
	var id ID
	var row Standing
	var blob []byte
	anyLine := false
	err := tx.EachAll([]any{&id, &row.Revision, &row.State, &blob, (*int64)(&row.Ended), &row.Outcome}, func() {
		switch row.State {
		case inboxRow:
			snapshot.Inbox[id] = Receipt{Exists: true, names: blob}
		case lineRow:
			anyLine = true
		default:
			row.Instance = ID{}
			copy(row.Instance[:], blob)
			snapshot.Standing[id] = row
		}
	}, batch)
	if err != nil {
		return nil, err
	}

	instances := slices.Clone(r.Instances)
	for _, id := range r.Keys {
		if key := snapshot.Standing[id]; key.State == Live {
			instances = append(instances, key.Instance)
		}
	}
	if len(instances) > 0 {
		if snapshot.Instances, err = loadInstances(tx, instances, r.Budget); err != nil {
			return nil, err
		}
	}
	if !anyLine {
		return snapshot, nil
	}
	lines := slices.Concat(r.Keys, instances)
	for _, instance := range snapshot.Instances {
		lines = append(lines, instance.KeyIDs()...)
	}
	snapshot.First, err = firstInLines(tx, lines, r.Parked)
	return snapshot, err
}
