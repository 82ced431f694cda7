package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// A scriptedStore fails a commit with the error of any of its changes, and is a relay too.
type scriptedStore struct {
	mu       sync.Mutex
	down     bool
	errors   map[*store.Change]error
	outcomes map[*store.Change]store.Outcome
	commits  int
}

func (s *scriptedStore) Commit(ctx context.Context, changes []*store.Change, _ store.CommitOptions) (outcomes []store.Outcome, err error) {
	err = s.Probe(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commits++
	for _, c := range changes {
		outcomes, err = append(outcomes, s.outcomes[c]), errors.Join(err, s.errors[c])
	}
	return outcomes, err
}

func (s *scriptedStore) Probe(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return errors.New("connection refused")
	}
	return nil
}

func (s *scriptedStore) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

func (*scriptedStore) Now() store.Instant            { return 1 }
func (*scriptedStore) HasRoom() bool                 { return true }
func (*scriptedStore) Offer([]*store.Outgoing, bool) {}

// sqlError is an error with PostgreSQL's code.
type sqlError string

func (e sqlError) Error() string    { return "SQLSTATE " + string(e) }
func (e sqlError) SQLState() string { return string(e) }

func quietMonitor() *Monitor {
	return NewMonitor(slog.New(slog.DiscardHandler), func(Event, string, time.Duration) {})
}

// commitAll submits the commits as one group, and returns where each one's verdict will come.
func commitAll(t *testing.T, s *scriptedStore, commits ...commit) (verdicts []chan verdict) {
	c := newCommitter(s, s, quietMonitor(), func(store.Instant) {})
	for _, each := range commits {
		done := make(chan verdict, 1)
		each.done, verdicts = func(v verdict) { done <- v }, append(verdicts, done)
		c.submit(each)
	}
	go c.run(stages{starting: t.Context(), serving: t.Context()})
	synctest.Wait()
	return verdicts
}

func TestOneChangesTroubleStaysItsOwn(t *testing.T) {
	large := func() *store.Change {
		c := new(store.Change)
		c.CopyInstance(&store.Instance{Data: string(make([]byte, transport.MaxBodySize))})
		return c
	}
	for name, test := range map[string]struct {
		change   *store.Change
		err      error
		rejected bool
	}{
		"a constraint":             {new(store.Change), sqlError("23514"), true},
		"a timeout of a large one": {large(), sqlError("57014"), true},
		"a lock":                   {large(), sqlError("55P03"), false},
		"a missing right":          {new(store.Change), sqlError("42501"), false},
		"a full disk":              {large(), sqlError("53100"), false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &scriptedStore{errors: map[*store.Change]error{test.change: test.err}}
				verdicts := commitAll(t, s, commit{change: new(store.Change)}, commit{change: test.change}, commit{change: new(store.Change)})
				want(t, "verdicts on the others before any time has passed", len(verdicts[0])+len(verdicts[2]), 2)
				want(t, "they are written", (<-verdicts[0]).written && (<-verdicts[2]).written, true)
				own := <-verdicts[1]
				want(t, "written, and rejected", [2]bool{own.written, errors.Is(own.rejection, test.err)}, [2]bool{false, test.rejected})
			})
		})
	}
}

func TestAnOutageIsOutlastedAndBlamesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &scriptedStore{down: true}
		verdicts := commitAll(t, s, commit{change: new(store.Change)}, commit{change: new(store.Change), blames: true})
		want(t, "the failure that came with the outage", <-verdicts[1], verdict{})
		time.Sleep(time.Hour)
		want(t, "verdicts on the other", len(verdicts[0]), 0)
		s.change(func() { s.down = false })
		want(t, "afterwards", <-verdicts[0], verdict{written: true})
	})
}

func TestALockedChangeIsCommittedAgainAndAStaleOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locked, stale := new(store.Change), new(store.Change)
		s := &scriptedStore{outcomes: map[*store.Change]store.Outcome{locked: store.Locked, stale: store.Stale}}
		verdicts := commitAll(t, s, commit{change: locked}, commit{change: stale})
		want(t, "the stale one", <-verdicts[1], verdict{})
		s.change(func() { s.outcomes = nil })
		want(t, "the locked one", <-verdicts[0], verdict{written: true})
		want(t, "commits", s.commits, 2)
	})
}
