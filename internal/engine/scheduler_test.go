package engine

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func ref(name string) store.ID { return sqldb.Hash(name) }

// jobFor makes a job from a name such as "ab1", in which each letter is a ref.
func jobFor(name string) *job {
	j := &job{plan: Plan{Name: name}, turn: turn{ordered: true}}
	for _, letter := range strings.TrimRight(name, "0123456789") {
		j.refs = append(j.refs, ref(string(letter)))
	}
	return j
}

func schedulerWith(names ...string) *scheduler {
	s := newScheduler(newPositions(nil))
	for _, name := range names {
		s.add(noon, jobFor(name))
	}
	return s
}

func namesOf(jobs []*job) string {
	var names []string
	for _, j := range jobs {
		names = append(names, j.plan.Name)
	}
	return strings.Join(names, " ")
}

func lanesOf(lanes []*lane) string {
	var all []string
	for _, l := range lanes {
		all = append(all, namesOf(l.jobs))
	}
	return strings.Join(all, " | ")
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (s *scheduler) pickAll(now time.Time) []*job {
	return s.pick(now, maxGroup, map[string]int{"": maxGroup})
}

func (s *scheduler) formAll() []*lane { return s.form(s.pickAll(noon), &store.Snapshot{}) }

func TestJobsThatShareARefShareALaneInOrder(t *testing.T) {
	s := schedulerWith("a1", "b2", "c3", "a4", "ba5")
	want(t, "lanes", lanesOf(s.formAll()), "a1 b2 a4 ba5 | c3")
}

func TestAJobWaitsForItsLaneAndSoDoThoseBehindIt(t *testing.T) {
	s := schedulerWith("a1")
	running := s.formAll()[0]
	s.add(noon, jobFor("ab2"), jobFor("b3"), jobFor("c4"))
	want(t, "beside the lane", lanesOf(s.formAll()), "c4")
	running.advance(1)
	s.end(noon, running, false)
	want(t, "after it", lanesOf(s.formAll()), "ab2 b3")
}

func TestALoadCanRevealThatTwoKeysAreOneInstance(t *testing.T) {
	s := schedulerWith("a1", "b2")
	s.queue[0].notBefore = noon.Add(time.Millisecond)
	group := s.pickAll(noon)
	group[0].refs = append(group[0].refs, ref("a"))
	want(t, "lanes", lanesOf(s.form(group, &store.Snapshot{})), "")
	want(t, "the next retry", s.nextRetry(noon), noon.Add(time.Millisecond))
}

func TestAGateWithNoRoomHoldsUpOnlyItsOwn(t *testing.T) {
	s := schedulerWith("a1", "b2", "b3", "c4")
	s.queue[0].gate, s.queue[1].gate = "bank", "bank"
	want(t, "picked", namesOf(s.pick(noon, maxGroup, map[string]int{"": 9, "bank": 1})), "a1 c4")
}

func TestAJobBehindAStoredMessageLeavesWithItsFollowers(t *testing.T) {
	s := schedulerWith("a1", "ab2", "a3", "c4")
	lanes := s.form(s.pickAll(noon), &store.Snapshot{First: map[store.ID]int64{ref("b"): 7}})
	want(t, "lanes", lanesOf(lanes), "a1 | c4")
	leaving, ahead := s.leavers(noon.Add(-patience))
	want(t, "leaving", namesOf(leaving), "ab2 a3")
	want(t, "to be stored ahead of them", lanesOf(ahead), "a1")
	want(t, "the line that it waits for", leaving[0].ahead, ref("b"))
}

func TestAClaimedJobGoesFirstUnlessTheStoreHasAnEarlierOne(t *testing.T) {
	s := schedulerWith("a1")
	for i, name := range []string{"a2", "b3"} {
		claimed := jobFor(name)
		claimed.stored, claimed.inLine, claimed.position = true, true, int64(5+i)
		s.add(noon, claimed)
	}
	lanes := s.form(s.pickAll(noon), &store.Snapshot{First: map[store.ID]int64{ref("a"): 9, ref("b"): 4}})
	want(t, "lanes", lanesOf(lanes), "a2")
	leaving, ahead := s.leavers(noon.Add(-patience))
	want(t, "leaving", namesOf(leaving), "b3 a1")
	want(t, "lanes that are in line already", slices.ContainsFunc(ahead[0].jobs, needsRow), false)
}

func TestAJobLeavesOnceItHasWaitedTooLongAndTakesEarlierOnesAlong(t *testing.T) {
	s := schedulerWith("a1")
	s.add(noon.Add(patience), jobFor("b2"), jobFor("c3"), jobFor("b4"))
	s.queue[3].leaving = true
	leaving, _ := s.leavers(noon)
	want(t, "leaving", namesOf(leaving), "a1 b2 b4")
}

func TestAJobThatKeepsLosingItsInstanceLeaves(t *testing.T) {
	s := schedulerWith("a1")
	for conflict := range maxConflicts {
		now := noon.Add(time.Duration(conflict) * time.Second)
		s.end(now, s.form(s.pickAll(now), &store.Snapshot{})[0], true)
	}
	leaving, _ := s.leavers(noon.Add(-time.Hour))
	want(t, "leaving", namesOf(leaving), "a1")
}

func TestAMarkerWaitsOnlyForJobsThatKeepAPlace(t *testing.T) {
	s := schedulerWith("a1", "b2", "c3", "d4")
	s.queue[0].ordered, s.queue[1].inLine = false, true
	s.formAll()
	want(t, "the oldest", s.oldest((*job).needsPlace), 3)
}
