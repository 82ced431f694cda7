package engine

import (
	"context"
	"errors"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// One transaction takes changes up to commitBytes, each counting as changeOverhead more than it writes.
const (
	commitBytes    = 16 << 20
	changeOverhead = 8 << 10
)

// A commit is a change on its way to the store. Done is called once change.Lost tells its outcome.
type commit struct {
	change *store.Change
	// blames is set if the change counts a failure against a message.
	blames bool
	done   func()
}

// commitGroups writes whatever is waiting, again and again.
func (e *Engine) commitGroups(ctx context.Context) {
	for e.commits.await(ctx) {
		group := e.commits.takeUpTo(commitBytes, func(c commit) int { return c.change.Size() + changeOverhead })
		if len(group) > 0 {
			e.commitGroup(ctx, group, e.Store.Commit)
		}
	}
}

// commitGroup outlasts an outage, so that handlers need not run again.
func (e *Engine) commitGroup(ctx context.Context, group []commit, write func(context.Context, []*store.Change, bool) error) {
	for len(group) > 0 {
		changes := make([]*store.Change, len(group))
		for i, c := range group {
			changes[i] = c.change
		}
		leased := e.relay.HasRoom()
		err := write(ctx, changes, leased)
		switch onePartAtFault := sqldb.IsContention(err) && e.Store.DB().Postgres || sqldb.IsRejection(err); {
		case err == nil:
			e.monitor.recovered(partCommit)
			e.follow(changes, leased)
			for _, c := range group {
				c.done()
			}
			return
		case onePartAtFault && len(group) > 1:
			if sqldb.IsContention(err) { // the group has waited once, and its parts do not wait again
				write = e.Store.CommitAtOnce
			}
			e.commitGroup(ctx, group[:len(group)/2], write)
			group = group[len(group)/2:]
		case onePartAtFault || e.receiving.Err() != nil:
			if !sqldb.IsContention(err) {
				e.monitor.failed(ctx, partCommit, err)
			}
			group = giveUp(group, func(commit) bool { return true })
		default:
			// A handler that failed just now may have failed for the same outage.
			group = giveUp(group, func(c commit) bool { return c.blames })
			pause(e.receiving, e.monitor.failed(ctx, partCommit, err))
		}
	}
}

// giveUp reports some commits as lost, and returns the rest.
func giveUp(group []commit, lost func(commit) bool) (rest []commit) {
	for _, c := range group {
		if lost(c) {
			c.change.Lost = true
			c.done()
		} else {
			rest = append(rest, c)
		}
	}
	return rest
}

// commitIn commits one change with whatever a handler wrote in tx, or neither.
func (e *Engine) commitIn(tx *sqldb.Shared, change *store.Change) error {
	changes, leased := []*store.Change{change}, e.relay.HasRoom()
	err := tx.Commit(e.lastChance, func(tx *sqldb.Tx) error {
		if err := e.Store.Write(tx, changes, leased); err != nil || !change.Lost {
			return err
		}
		return errLost
	})
	if change.Lost = err != nil; err == nil {
		e.monitor.recovered(partCommit)
		e.follow(changes, leased)
	}
	e.noteOutage(err)
	return err
}

// noteOutage tells the monitor if a lane's own transaction has failed for the database's sake.
func (e *Engine) noteOutage(err error) {
	if err != nil && !errors.Is(err, errLost) && !sqldb.IsContention(err) && !sqldb.IsRejection(err) {
		e.monitor.failed(e.handling, partCommit, err)
	}
}

// follow sets going what committed changes have left to do.
func (e *Engine) follow(changes []*store.Change, leased bool) {
	var sends []*store.Outgoing
	for _, c := range changes {
		if c.Lost {
			continue
		}
		sends = append(sends, c.Sends()...)
		if c.Wakes() {
			e.parkedDue.raise()
		}
	}
	e.relay.Offer(sends, leased)
}
