package engine

import (
	"context"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// Idempotency keys are made from a message's id. Where messages of several names share an id, the first to
// ask for a key owns the id, and the others' keys have their names in them too. The owner is in the store
// before any key is given out, so that no order of commits, and no crash, changes a message's keys.

// IdempotencyKey returns the message's key for a saga, or for plain handlers, and a purpose. It fails the
// attempt if another of its handlers has had the same one.
func (a *Attempt) IdempotencyKey(sender, saga, purpose string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.keys == nil {
		a.keys, a.isNamesake = map[string]*Target{}, !a.ownID()
	}
	parts := []string{"idempotency", sender, a.ID(), saga, purpose}
	if a.isNamesake {
		parts = append(parts, a.Type())
	}
	key := sqldb.Hash(parts...).String()
	if owner, ok := a.keys[key]; ok && owner != a.calling {
		a.doom(failed, Permanentf("two handlers of the message ask for the idempotency key for %s, so the second call would be dropped; give each its own purpose", purpose))
	}
	a.keys[key] = a.calling
	return key
}

// ownID makes the message its id's owner unless there is one, and reports whether it is. The deadline does
// not run meanwhile. If the store cannot say, the attempt is over, and its context ends so that no call is made.
func (a *Attempt) ownID() bool {
	for _, d := range a.deadlines {
		defer d.pause()()
	}
	config, names := a.owner.config, a.job.plan.Names
	id := store.OwnerID(config.Endpoint, a.ID())
	for {
		change := config.Store.NewChange(config.Endpoint, config.Retention)
		change.CopyReceipt(&store.Snapshot{}, id)
		change.See(id, names[0])
		owner, err := a.recordOwner(a.owner.stages.handling, change, id)
		if owner.Exists {
			return owner.Has(names)
		}
		if err != nil {
			how := excused
			if a.isOnlyWriter() || sqldb.IsRejection(err) {
				how = failed // the handler's own statements may be the cause
			}
			a.doom(how, err)
			for _, d := range a.deadlines {
				d.cancel()
			}
			return true
		}
	}
}

// recordOwner commits the change, and returns the row as it then is, which may be a rival's.
func (a *Attempt) recordOwner(ctx context.Context, change *store.Change, id store.ID) (owner store.Receipt, err error) {
	s := a.owner.config.Store
	read := func(tx *sqldb.Tx) error {
		loaded, err := store.Load(tx, store.Request{Inbox: []store.ID{id}})
		if err == nil {
			owner = loaded.Inbox[id]
		}
		return err
	}
	switch {
	case a.over:
		return owner, ErrAttemptOver
	case a.isOnlyWriter():
		err = a.tx.Use(ctx, func(tx *sqldb.Tx) error {
			if _, err := s.Write(tx, []*store.Change{change}, store.CommitOptions{}); err != nil {
				return err
			}
			return read(tx)
		})
		return owner, err
	}
	answer := make(chan verdict, 1)
	a.owner.committer.submit(commit{change: change, done: func(v verdict) { answer <- v }})
	select {
	case <-ctx.Done():
		return owner, ctx.Err()
	case v := <-answer:
		if v.written {
			return change.Receipt(id), nil
		}
		if v.rejection != nil {
			return owner, v.rejection
		}
		err = s.DB().Read(ctx, read)
		return owner, err
	}
}

// isOnlyWriter reports whether nobody else can commit until the handler returns.
func (a *Attempt) isOnlyWriter() bool { return a.tx != nil && a.owner.config.Store.DB().HasOneWriter() }
