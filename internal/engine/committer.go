package engine

import (
	"context"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

const (
	// One transaction takes changes up to commitBytes, each counting as changeOverhead more than it holds.
	commitBytes    = 16 << 20
	changeOverhead = 8 << 10
	// A change of largeChange bytes or more is committed beside the others, so that it holds none up.
	largeChange = 2 << 20
	// A change that meets a lock or fails on its own is committed up to commitTries times, in about two seconds.
	commitTries = 8
)

// A verdict is how a commit has ended for one change.
type verdict struct {
	written bool
	// rejection, if set, is why the change could not be written however often it was tried. With neither,
	// its jobs must be loaded and run again, through no fault of theirs.
	rejection error
}

// A commit is a change on its way to the store.
type commit struct {
	change *store.Change
	// blames is set if the change counts a failure against a message.
	blames bool
	done   func(verdict)
	tries  int
	// hasFailed is set once it has failed on its own, and not for a lock or an outage.
	hasFailed bool
}

// committing is what a committer needs of the store.
type committing interface {
	Commit(context.Context, []*store.Change, store.CommitOptions) ([]store.Outcome, error)
	Probe(context.Context) error
	Now() store.Instant
}

// relaying is what it needs of the relay.
type relaying interface {
	HasRoom() bool
	Offer(rows []*store.Outgoing, leased bool)
}

// A committer writes whatever changes are waiting in one transaction, again and again. Large and troubled
// changes have a second goroutine, so that one commit's trouble stays its own.
type committer struct {
	store   committing
	relay   relaying
	monitor *Monitor
	expect  func(due store.Instant)

	ordinary, apart *flow.Mailbox[commit]
}

func newCommitter(s committing, r relaying, m *Monitor, expect func(store.Instant)) *committer {
	return &committer{store: s, relay: r, monitor: m, expect: expect, ordinary: flow.NewMailbox[commit](), apart: flow.NewMailbox[commit]()}
}

func (c *committer) submit(commit commit) {
	if commit.change.Size() >= largeChange {
		c.apart.Put(commit)
	} else {
		c.ordinary.Put(commit)
	}
}

func (c *committer) run(s stages) {
	var both sync.WaitGroup
	for _, waiting := range []*flow.Mailbox[commit]{c.ordinary, c.apart} {
		both.Go(func() {
			for waiting.Await(s.serving) {
				c.write(s, waiting.TakeUpTo(commitBytes, func(c commit) int { return c.change.Size() + changeOverhead }), false)
			}
		})
	}
	both.Wait()
}

// write gives each commit its verdict, or sets it apart to be tried again. It outlasts an outage, so that
// handlers need not run again. A group that fails while the store answers is split.
func (c *committer) write(s stages, group []commit, impatient bool) {
	for len(group) > 0 {
		err := c.try(s.serving, group, impatient)
		if err == nil {
			return
		}
		if !sqldb.IsContention(err) && !sqldb.IsRejection(err) {
			// A handler that failed just now may have failed for the same outage.
			group = giveUp(group, func(c commit) bool { return c.blames })
			if len(group) == 0 || c.store.Probe(s.serving) != nil {
				flow.Pause(s.starting, c.monitor.failed(s.serving, partCommit, err))
				group = giveUp(group, func(commit) bool { return s.starting.Err() != nil })
				continue
			}
		}
		if len(group) == 1 {
			c.failAlone(s.serving, group[0], err)
			return
		}
		impatient = impatient || sqldb.IsContention(err) // the group has waited once, and its parts do not wait again
		c.write(s, group[:len(group)/2], impatient)
		group = group[len(group)/2:]
	}
}

// giveUp has some commits' jobs run again, and returns the rest.
func giveUp(group []commit, which func(commit) bool) (rest []commit) {
	for _, c := range group {
		if which(c) {
			c.done(verdict{})
		} else {
			rest = append(rest, c)
		}
	}
	return rest
}

func (c *committer) try(ctx context.Context, group []commit, impatient bool) error {
	changes := make([]*store.Change, len(group))
	for i, commit := range group {
		changes[i] = commit.change
	}
	leased := c.relay.HasRoom()
	outcomes, err := c.store.Commit(ctx, changes, store.CommitOptions{Leased: leased, Impatient: impatient})
	if err != nil {
		return err
	}
	c.follow(changes, outcomes, leased)
	for i, commit := range group {
		if outcomes[i] != store.Locked || !c.tryLater(commit) {
			commit.done(verdict{written: outcomes[i] == store.Written})
		}
	}
	return nil
}

// tryLater reports false if the commit has had all its tries.
func (c *committer) tryLater(commit commit) bool {
	commit.tries++
	if commit.tries == commitTries {
		return false
	}
	time.AfterFunc(flow.Backoff(10*time.Millisecond, time.Second, commit.tries), func() { c.apart.Put(commit) })
	return true
}

// failAlone deals with a commit that has failed on its own while the store answers.
func (c *committer) failAlone(ctx context.Context, commit commit, err error) {
	isOthersDoing := sqldb.IsContention(err) || sqldb.IsUnavailable(err)
	isTooLarge := !isOthersDoing && commit.change.Size() >= largeChange && commit.hasFailed
	commit.hasFailed = commit.hasFailed || !isOthersDoing
	if sqldb.IsRejection(err) || isTooLarge {
		commit.done(verdict{rejection: err})
		return
	}
	if !sqldb.IsContention(err) {
		c.monitor.failed(ctx, partCommit, err)
	}
	if !c.tryLater(commit) {
		commit.done(verdict{})
	}
}

// follow sets going what written changes have left to do.
func (c *committer) follow(changes []*store.Change, outcomes []store.Outcome, leased bool) {
	c.monitor.recovered(partCommit)
	var sends []*store.Outgoing
	var due store.Instant
	for i, change := range changes {
		if outcomes[i] == store.Written {
			sends, due = append(sends, change.Sends()...), store.Earliest(due, change.NextDue())
		}
	}
	c.relay.Offer(sends, leased)
	if due != 0 && due < c.store.Now().Add(pollEvery) {
		c.expect(due)
	}
}
