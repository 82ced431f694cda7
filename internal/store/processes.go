package store

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
)

const (
	// CheckInEvery is how often a process must check in to keep its leases.
	CheckInEvery = Lease / 5
	// MaxDeaths is how many processes must die owning a message before it is a dead letter.
	MaxDeaths = 10
	// firstDeathWait is the longest wait after a message's first death. It doubles with each further one.
	firstDeathWait = 3 * time.Second
)

// DeathWait returns how long a message waits after so many deaths. The waits are spread widely, so that
// one which kills its process soon parts from the messages that ran beside it.
func DeathWait(deaths int64) time.Duration {
	longest := firstDeathWait << (deaths - 1)
	return longest/5 + rand.N(longest*4/5)
}

// A CheckIn is what a process learns by checking in.
type CheckIn struct {
	// Orphans counts the messages of dead processes that will run again, and Condemned has those that will not.
	Orphans   int
	Condemned []Parked
}

// CheckIn renews a process's leases, and makes them those on the messages that it has in hand. It also
// frees the messages of processes that have died.
//
// A process counts as dead once the store has answered others for a whole Lease without hearing from
// it. Silence during an outage of the store says nothing.
func (s *Store) CheckIn(ctx context.Context, endpoint string, process ID, inHand func() map[ID]bool) (CheckIn, error) {
	var result CheckIn
	err := s.db.Write(ctx, func(tx *sqldb.Tx) error {
		now, err := s.ReadClock(tx)
		if err != nil {
			return err
		}
		// steady is since when some process has checked in without a gap.
		var id ID
		var seen, theirSteady Instant
		var silent []ID
		steady, alive := now, map[ID]bool{}
		err = tx.Each([]any{&id, &seen, &theirSteady}, func() {
			if now.Sub(seen) <= 2*CheckInEvery {
				steady = min(steady, theirSteady)
			}
			switch {
			case id == process:
			case now.Sub(seen) < Lease:
				alive[id] = true
			default:
				silent = append(silent, id)
			}
		}, "SELECT id, seen, steady FROM {processes} WHERE endpoint = ?", endpoint)
		if err != nil {
			return err
		}
		_, err = tx.Exec("INSERT INTO {processes} (id, endpoint, seen, steady) VALUES (?, ?, ?, ?) "+sqldb.Replace("seen", "steady"),
			process, endpoint, int64(now), int64(steady))
		if err != nil {
			return err
		}

		var owner ID
		var ours, orphans []ID
		err = tx.Each([]any{&id, &owner}, func() {
			if owner == process {
				ours = append(ours, id)
			} else if !alive[owner] {
				orphans = append(orphans, id)
			}
		}, "SELECT id, owner FROM {parked} WHERE endpoint = ? AND owner IS NOT NULL", endpoint)
		if err != nil {
			return err
		}
		if err := reconcile(tx, process, ours, inHand()); err != nil {
			return err
		}
		if now.Sub(steady) < Lease {
			return nil
		}
		return result.bury(tx, now, silent, orphans)
	})
	return result, err
}

// reconcile gives back what the process owns without knowing it, as after a claim whose answer was lost.
// It takes back what the process still has in hand although it was taken for dead.
func reconcile(tx *sqldb.Tx, process ID, owned []ID, inHand map[ID]bool) error {
	var unknown, lost []ID
	for _, id := range owned {
		if !inHand[id] {
			unknown = append(unknown, id)
		}
		delete(inHand, id)
	}
	for id := range inHand {
		lost = append(lost, id)
	}
	var batch sqldb.Batch
	if len(unknown) > 0 {
		batch.Add("UPDATE {parked} SET owner = NULL, due = ? WHERE id {in} AND owner = ?", int64(Immediately), unknown, process)
	}
	if len(lost) > 0 {
		batch.Add(`UPDATE {parked} SET owner = ?, due = 0, behind = NULL, deaths = deaths - 1
			WHERE id {in} AND owner IS NULL AND deaths > 0 AND state <> 'dead'`, process, lost)
	}
	return tx.ExecAll(batch)
}

// bury counts a death against each message of a dead process.
func (c *CheckIn) bury(tx *sqldb.Tx, now Instant, processes, orphans []ID) error {
	if len(processes) > 0 {
		_, err := tx.Exec("DELETE FROM {processes} WHERE id IN (SELECT id FROM {processes} WHERE id {in} {skip locked})", processes)
		if err != nil {
			return err
		}
	}
	if len(orphans) == 0 {
		return nil
	}
	// The owners are checked again, as one may have checked in since we looked.
	var row Parked
	var again []ID
	var dues []int64
	var condemned []departure
	err := tx.Each([]any{&row.ID, &row.Deaths}, func() {
		if deaths := row.Deaths + 1; deaths < MaxDeaths {
			again, dues = append(again, row.ID), append(dues, int64(now.Add(DeathWait(deaths))))
		} else {
			condemned = append(condemned, departure{id: row.ID})
		}
	}, `SELECT id, deaths FROM {parked} p WHERE id {in} AND owner IS NOT NULL
		AND coalesce((SELECT seen FROM {processes} WHERE id = p.owner), 0) <= ? {skip locked}`, orphans, int64(now.Add(-Lease)))
	if err != nil {
		return err
	}
	c.Orphans = len(again)
	if err := sqldb.UpdateEach(tx, "{parked}", again, dues, "due = {value}, owner = NULL, deaths = deaths + 1"); err != nil || len(condemned) == 0 {
		return err
	}
	reason := fmt.Sprintf("the process died %d times in a row while it had this message in hand", MaxDeaths)
	c.Condemned, err = ParkedMessages.Query(tx, `UPDATE {parked} SET state = 'dead', revision = revision + 1, owner = NULL, position = 0,
		deaths = 0, failures = '', unsupported = 0, parked = ?, cause = ?, reason = ? WHERE id {in} RETURNING `+ParkedMessages.Columns,
		int64(now), reason, reason, each(condemned, func(d departure) ID { return d.id }))
	if err != nil {
		return err
	}
	return leaveLines(tx, now, condemned)
}

// CheckOut ends a process's leases, so that others need not wait for them, and withdraws the markers that
// it has received and not acted on, so that others send new ones.
func (s *Store) CheckOut(ctx context.Context, endpoint string, process ID, markers []ID) error {
	return s.db.Write(ctx, func(tx *sqldb.Tx) error {
		var batch sqldb.Batch
		batch.Add("UPDATE {parked} SET owner = NULL, due = ? WHERE endpoint = ? AND owner = ?", int64(Immediately), endpoint, process)
		batch.Add("DELETE FROM {processes} WHERE id = ?", process)
		batch.AddFor(markers, "DELETE FROM {markers} WHERE id {in}")
		return tx.ExecAll(batch)
	})
}

// Probe fails unless the store takes a write. That tells an outage from one commit's own trouble.
func (s *Store) Probe(ctx context.Context) error {
	return s.db.Write(ctx, func(tx *sqldb.Tx) error {
		id := sqldb.NewID()
		if _, err := tx.Exec("INSERT INTO {markers} (id, endpoint, sent) VALUES (?, '', 0)", id); err != nil {
			return err
		}
		_, err := tx.Exec("DELETE FROM {markers} WHERE id = ?", id)
		return err
	})
}

// InHand returns those of the parked messages that a live process owns.
func (s *Store) InHand(tx *sqldb.Tx, ids []ID) ([]ID, error) {
	return selectIDs(tx, "SELECT id FROM {parked} p WHERE id {in} AND (SELECT seen FROM {processes} WHERE id = p.owner) > ?",
		ids, int64(s.Now().Add(-Lease)))
}
