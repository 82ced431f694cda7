package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// An Outcome is what a commit has made of one change.
type Outcome int

// The outcomes.
const (
	Written Outcome = iota
	Stale           // a row that it was decided on has changed
	Locked          // another transaction has locked such a row; it may be committed again
)

// CommitOptions are the settings of one commit.
type CommitOptions struct {
	// Leased leaves the messages that are due at once to the caller to send, for one Lease.
	Leased bool
	// Impatient fails the commit where it would wait for a lock.
	Impatient bool
}

// CommitTime is how long a commit of so many bytes may take.
func CommitTime(bytes int) time.Duration {
	return sqldb.Patience + time.Duration(bytes>>20)*time.Second
}

// Commit writes, in one transaction, each change whose guards hold, and returns an outcome for each.
// No two changes may see the same message id. After an error it is safe to commit them again.
func (s *Store) Commit(ctx context.Context, changes []*Change, o CommitOptions) (outcomes []Outcome, err error) {
	size := 0
	for _, c := range changes {
		size += c.Size()
	}
	ctx, cancel := context.WithTimeout(ctx, CommitTime(size))
	defer cancel()
	err = s.db.Write(ctx, func(tx *sqldb.Tx) error {
		outcomes, err = s.Write(tx, changes, o)
		return err
	})
	return outcomes, err
}

// Write is Commit in the caller's transaction.
func (s *Store) Write(tx *sqldb.Tx, changes []*Change, o CommitOptions) ([]Outcome, error) {
	if o.Impatient {
		if err := tx.WaitForNoLock(); err != nil {
			return nil, err
		}
	}
	guards := s.guardsOf(changes)
	got, err := guards.lock(tx)
	if err != nil {
		return nil, err
	}
	outcomes := make([]Outcome, len(changes))
	all := rowSet{now: s.Now()}
	var unlocked map[ID]int64
	for i, c := range changes {
		if c.holds(got) {
			all.add(c)
			continue
		}
		all.undo(c, got)
		if unlocked == nil {
			if unlocked, err = guards.look(tx, got); err != nil {
				return nil, err
			}
		}
		outcomes[i] = Stale
		if c.holds(unlocked) {
			outcomes[i] = Locked
		}
	}
	if o.Leased {
		all.lease(all.now.Add(Lease))
	}
	return outcomes, all.write(tx)
}

// guards are the rows that some changes were decided on.
type guards struct {
	instances, keys, parked, inbox []ID
	// These must not exist yet.
	newKeys  []*Key
	newInbox []*inboxCopy
}

func (s *Store) guardsOf(changes []*Change) *guards {
	g, now := &guards{}, s.Now()
	for _, c := range changes {
		for _, instance := range c.instances {
			if instance.stored != 0 {
				g.instances = append(g.instances, instance.ID)
			}
		}
		for _, key := range c.keys {
			if key.isNew() {
				g.newKeys = append(g.newKeys, &key.Key)
			} else if !key.owned {
				g.keys = append(g.keys, key.ID)
			}
		}
		for _, taken := range c.taken {
			g.parked = append(g.parked, taken.ID)
		}
		for i := range c.inbox {
			row := &c.inbox[i]
			row.expires = now.Add(c.retention)
			if row.dirty() && row.stored == 0 {
				g.newInbox = append(g.newInbox, row)
			} else if row.dirty() {
				g.inbox = append(g.inbox, row.id)
			}
		}
	}
	return g
}

func (g *guards) selects(lock string) (batch sqldb.Batch) {
	batch.AddFor(g.instances, "SELECT id, revision FROM {instances} WHERE id {in}"+lock)
	batch.AddFor(g.keys, "SELECT id, revision FROM {keys} WHERE id {in}"+lock)
	batch.AddFor(g.parked, "SELECT id, revision FROM {parked} WHERE id {in}"+lock)
	batch.AddFor(g.inbox, "SELECT hash, "+inboxRevision+" FROM {inbox} WHERE hash {in}"+lock)
	return batch
}

// lock locks the rows that exist and inserts those that must be new. It returns the revision of each row
// that it got. It passes over locked rows and inserts in id order, so that processes neither wait long
// nor deadlock.
func (g *guards) lock(tx *sqldb.Tx) (map[ID]int64, error) {
	slices.SortFunc(g.newKeys, func(a, b *Key) int { return a.ID.Compare(b.ID) })
	slices.SortFunc(g.newInbox, func(a, b *inboxCopy) int { return a.id.Compare(b.id) })
	batch := g.selects(" {skip locked}")
	Keys.Insert(tx.Dialect, &batch, g.newKeys, "ON CONFLICT DO NOTHING RETURNING id, revision")
	inbox.Insert(tx.Dialect, &batch, g.newInbox, "ON CONFLICT DO NOTHING RETURNING hash, "+inboxRevision)
	got := make(map[ID]int64, len(g.instances)+len(g.keys)+len(g.parked)+len(g.newKeys)+len(g.newInbox))
	return got, readRevisions(tx, batch, got)
}

// look returns what lock would have got if no row had been locked.
func (g *guards) look(tx *sqldb.Tx, got map[ID]int64) (map[ID]int64, error) {
	unlocked := maps.Clone(got)
	return unlocked, readRevisions(tx, g.selects(""), unlocked)
}

func readRevisions(tx *sqldb.Tx, batch sqldb.Batch, into map[ID]int64) error {
	var id ID
	var revision int64
	return tx.EachAll([]any{&id, &revision}, func() { into[id] = revision }, batch)
}

func (k *keyCopy) isNew() bool { return k.stored == 0 && !k.owned }

// holds reports whether every row that the change was decided on has the revision that it should.
func (c *Change) holds(got map[ID]int64) bool {
	for _, instance := range c.instances {
		if got[instance.ID] != instance.stored {
			return false
		}
	}
	for _, key := range c.keys {
		if key.isNew() && got[key.ID] != key.Revision || !key.isNew() && !key.owned && got[key.ID] != key.stored {
			return false
		}
	}
	for _, row := range c.inbox {
		if row.dirty() && got[row.id] != cmp.Or(row.stored, row.revision()) {
			return false
		}
	}
	return !slices.ContainsFunc(c.taken, func(p *Parked) bool { return got[p.ID] != p.Revision })
}
