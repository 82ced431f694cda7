package engine

import (
	"context"

	"github.com/sagabus/sagabus/internal/store"
)

// A message gets a strike each time it is about to run after a delivery that never ended. Strikes
// are shared with all that was in flight beside it, so suspectAfter of them only make it run alone.
// It is condemned by soloDeaths more in a row, during which nothing else ran. That is enough for random
// kills, even several a second, to condemn no innocent.
const (
	suspectAfter = 3
	soloDeaths   = 5
)

// countStrikes records, before any handler runs, that redelivered jobs are about to.
func (s *scheduler) countStrikes(ctx context.Context, group []*job) error {
	var ids []store.ID
	for _, j := range group {
		if !j.strike.IsZero() {
			ids = append(ids, j.strike)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	counts, err := s.Store.AddStrikes(ctx, ids, suspectAfter)
	if err != nil {
		return err
	}
	for _, j := range group {
		if count := counts[j.strike]; count >= suspectAfter {
			j.suspect, j.strikes = j.strike, count
		}
		j.strike = store.ID{}
	}
	return nil
}

// runSuspect runs a job while the lane holds every slot.
func (l *lane) runSuspect(j *job) {
	if l.receiving.Err() != nil || j.abandoned() {
		return
	}
	strike, condemned := j.suspect, j.strikes >= suspectAfter+soloDeaths
	if condemned {
		j.plan.Targets = nil
		j.planErr = Permanentf("the process died %d times in a row while it handled this message and no other", soloDeaths)
	} else if l.Store.SetStrikes(l.receiving, strike, j.strikes+1) != nil {
		l.setback = true
		return
	}
	l.apply(j)
	// A survivor is cleared before its commit, which may take far longer than it did. If clearing fails,
	// the message is one strike nearer to a dead letter, from which it can be retried.
	if !condemned || l.flush() == nil {
		j.suspect = store.ID{}
		_ = l.Store.SetStrikes(l.lastChance, strike, 0)
	}
	_ = l.flush() // before another suspect can kill the process; it sets lost
}
