package store

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// WaitsItsTurn is the cause of a message that is parked only because it cannot run yet.
const WaitsItsTurn = "waiting its turn"

// Wait stores messages that cannot run now, at their positions. A row with an Owner stays on lease to that
// process. Any other is left for whichever has room when its turn comes.
//
// A row with Revision 0 is new, and is stored as revision 1. Another is one that the process has claimed,
// and is left alone if it has changed or has another owner. After an error, call Wait again with the same rows.
func (s *Store) Wait(ctx context.Context, process ID, rows []Parked) error {
	return s.db.Write(ctx, func(tx *sqldb.Tx) error {
		var id, owner ID
		var revision int64
		owned := map[ID]int64{} // -1 for another's
		err := tx.Each([]any{&id, &revision, &owner}, func() {
			owned[id] = -1
			if owner == process {
				owned[id] = revision
			}
		}, "SELECT id, revision, owner FROM {parked} WHERE id {in} ORDER BY id {for update}", each(rows, func(p Parked) ID { return p.ID }))
		if err != nil {
			return err
		}
		var writing []*Parked
		for _, p := range rows {
			if owned[p.ID] == p.Revision {
				p.Revision = max(p.Revision, 1)
				writing = append(writing, &p)
			}
		}
		return wait(tx, writing)
	})
}

// wait writes rows that are ready to run as soon as it is their turn.
func wait(tx *sqldb.Tx, rows []*Parked) error {
	behind, err := lineUp(tx, rows)
	if err != nil {
		return err
	}
	for _, p := range rows {
		p.label()
		if p.Owner.IsZero() {
			p.Behind = behind[p.ID]
		}
		if !p.Owner.IsZero() || !p.Behind.IsZero() {
			p.Due = 0
		}
	}
	var batch sqldb.Batch
	ParkedMessages.Insert(tx.Dialect, &batch, rows, replaceParked)
	return tx.ExecAll(batch)
}

// Keep stores messages that nothing has read yet, as they are and in no line. It returns the ids of those
// that it has stored, now or in a call that seemed to fail, and leaves out those that were there before.
func (s *Store) Keep(ctx context.Context, rows []*Parked) (ours map[ID]bool, err error) {
	ours = map[ID]bool{}
	arrivals := map[ID]int64{}
	for _, p := range rows {
		p.label()
		arrivals[p.ID] = p.Arrival
	}
	return ours, s.db.Write(ctx, func(tx *sqldb.Tx) error {
		var batch sqldb.Batch
		ParkedMessages.Insert(tx.Dialect, &batch, rows, "ON CONFLICT DO NOTHING")
		if err := tx.ExecAll(batch); err != nil {
			return err
		}
		var id ID
		var arrival int64
		return tx.Each([]any{&id, &arrival}, func() { ours[id] = arrival == arrivals[id] },
			"SELECT id, arrival FROM {parked} WHERE id {in}", each(rows, parkedID))
	})
}

// An Agenda says when an endpoint next has work in the store. A zero time is not soon.
type Agenda struct {
	Now Instant
	// Gates has the due time of each gate's first message.
	Gates map[string]Instant
	// Timer is the first timeout or end of a hold that is due after the newest marker was sent.
	Timer Instant
	// OldestMarker and NewestMarker are when the markers that are on their way were sent.
	OldestMarker, NewestMarker Instant
	// Processes counts those that may be running.
	Processes int
}

// Agenda looks for timers as far ahead as within, and no further, as their index has a deleted entry for
// each instance that has lately ended. It only reads, so that an idle endpoint costs next to nothing.
func (s *Store) Agenda(ctx context.Context, endpoint string, within time.Duration) (Agenda, error) {
	a := Agenda{Gates: map[string]Instant{}}
	err := s.db.Read(ctx, func(tx *sqldb.Tx) error {
		now, err := s.freshNow(tx)
		if err != nil {
			return err
		}
		a.Now = now
		horizon := int64(a.Now.Add(within))
		var timeout, hold Instant
		var firstGate *string
		err = tx.Each([]any{&a.OldestMarker, &a.NewestMarker, &timeout, &hold, &firstGate, &a.Processes}, nil, `SELECT oldest, newest,
			coalesce((SELECT min(due) FROM {instances} WHERE endpoint = ? AND due > 0 AND due > newest AND due <= ?), 0),
			coalesce((SELECT min(held_until) FROM {parked} WHERE endpoint = ? AND held_until > 0 AND held_until > newest AND held_until <= ?), 0),
			(SELECT min(gate) FROM {parked} WHERE endpoint = ? AND due > 0), (SELECT count(*) FROM {processes} WHERE endpoint = ?)
			FROM (SELECT coalesce(min(sent), 0) AS oldest, coalesce(max(sent), 0) AS newest FROM {markers} WHERE endpoint = ?) markers`,
			endpoint, horizon, endpoint, horizon, endpoint, endpoint, endpoint)
		a.Timer = Earliest(timeout, hold)
		if err != nil || firstGate == nil {
			return err
		}
		// It hops along the index from one gate to the next.
		var gate string
		var due Instant
		return tx.Each([]any{&gate, &due}, func() { a.Gates[gate] = due }, `WITH RECURSIVE gates (name) AS (
				SELECT min(gate) FROM {parked} WHERE endpoint = ? AND due > 0 UNION ALL
				SELECT (SELECT min(gate) FROM {parked} WHERE endpoint = ? AND due > 0 AND gate > name) FROM gates WHERE name IS NOT NULL)
			SELECT name, (SELECT min(due) FROM {parked} WHERE endpoint = ? AND due > 0 AND gate = name) FROM gates WHERE name IS NOT NULL`,
			endpoint, endpoint, endpoint)
	})
	return a, err
}

// Backlog counts, up to limit, the messages that lack nothing but a slot in some process.
func (s *Store) Backlog(ctx context.Context, endpoint string, limit int) (count int, err error) {
	err = s.db.Read(ctx, func(tx *sqldb.Tx) error {
		return tx.Each([]any{&count}, nil, `SELECT count(*) FROM (SELECT 1 FROM {parked}
			WHERE endpoint = ? AND gate = '' AND due > 0 AND due <= ? ORDER BY due LIMIT ?) backlog`, endpoint, int64(s.Now()), limit)
	})
	return count, err
}

const (
	// leaseBytes is where a claim stops, and maxStride is how many followers it takes in all.
	leaseBytes = 8 << 20
	maxStride  = 500
)

// A Claim is the messages that a process has leased.
type Claim struct {
	// Rows are those that were due, in that order, and then some that were in line behind them.
	Rows []Parked
	// More is set if others are due too.
	More bool
}

// Claim leases to a process up to limit of a gate's due messages.
func (s *Store) Claim(ctx context.Context, endpoint string, process ID, gate string, limit int) (Claim, error) {
	var claim Claim
	err := s.db.Write(ctx, func(tx *sqldb.Tx) error {
		now, err := s.ReadClock(tx)
		if err != nil {
			return err
		}
		var id ID
		var ids, leaders []ID
		var size, bytes, stride int
		err = tx.Each([]any{&id, &size, &stride}, func() {
			if len(ids) == limit || bytes >= leaseBytes {
				claim.More = true
				return
			}
			ids, bytes = append(ids, id), bytes+size
			if stride > 0 {
				leaders = append(leaders, id)
			}
		}, `SELECT id, `+messageSize+`, CASE deaths WHEN 0 THEN stride ELSE 0 END FROM {parked}
			WHERE endpoint = ? AND gate = ? AND due > 0 AND due <= ? ORDER BY due, arrival LIMIT ? {skip locked}`, endpoint, gate, int64(now), limit+1)
		if err != nil || len(ids) == 0 {
			return err
		}
		followers, err := lockFollowers(tx, leaders, leaseBytes-bytes)
		if err != nil {
			return err
		}
		ids = append(ids, followers...)
		claim.Rows, err = ParkedMessages.Query(tx, `UPDATE {parked} SET owner = ?, due = 0, behind = NULL, stride = 0,
			state = CASE state WHEN 'scheduled' THEN 'waiting' ELSE state END WHERE id {in} RETURNING `+ParkedMessages.Columns, process, ids)
		order := make(map[ID]int, len(ids))
		for i, id := range ids {
			order[id] = i
		}
		slices.SortFunc(claim.Rows, func(a, b Parked) int { return order[a.ID] - order[b.ID] })
		return err
	})
	if err != nil {
		return Claim{}, err
	}
	return claim, nil
}

const messageSize = "coalesce(length(headers), 0) + coalesce(length(body), 0)"

// lockFollowers returns the messages behind each leader, as far as its stride goes, so that a quick
// handler gets through a long line in few commits. They stop at one that may have killed a process.
func lockFollowers(tx *sqldb.Tx, leaders []ID, budget int) ([]ID, error) {
	if len(leaders) == 0 {
		return nil, nil
	}
	chain, err := selectIDs(tx, `WITH RECURSIVE chain (id, steps, follows) AS (
			SELECT id, stride, false FROM {parked} WHERE id {in} UNION ALL
			SELECT (SELECT p.id FROM {parked} p WHERE p.behind = chain.id AND p.deaths = 0 LIMIT 1), steps - 1, true
			FROM chain WHERE chain.id IS NOT NULL AND steps > 0)
		SELECT id FROM chain WHERE follows AND id IS NOT NULL LIMIT ?`, leaders, maxStride)
	if err != nil || len(chain) == 0 {
		return nil, err
	}
	var id, behind ID
	var size int
	var followers []ID
	taken := map[ID]bool{}
	for _, leader := range leaders {
		taken[leader] = true
	}
	err = tx.Each([]any{&id, &behind, &size}, func() {
		if taken[behind] && budget > 0 {
			taken[id], followers, budget = true, append(followers, id), budget-size
		}
	}, "SELECT id, behind, "+messageSize+" FROM {parked} WHERE id {in} ORDER BY position {skip locked}", chain)
	return followers, err
}
