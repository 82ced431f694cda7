package engine

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

func laneAt(name, gate string, number int64) *lane {
	return &lane{jobs: []*job{jobFor(name)}, gate: gate, number: number}
}

func TestALimitHoldsUpOnlyItsOwnLanes(t *testing.T) {
	s := newSlots(3, map[string]int{"bank": 1})
	started := s.offer([]*lane{laneAt("a", "bank", 1), laneAt("b", "bank", 2), laneAt("c", "", 3), laneAt("d", "", 4), laneAt("e", "", 5)})
	want(t, "started", lanesOf(started), "a | c | d")
	next, _ := s.release(started[1], noon, noon)
	want(t, "after an unlimited one", namesOf(next.jobs), "e")
	next, _ = s.release(started[0], noon, noon)
	want(t, "after the limited one", namesOf(next.jobs), "b")
}

func TestFreshLanesYieldToTheStore(t *testing.T) {
	s := newSlots(1, nil)
	s.yield(map[string]bool{"": true})
	claimed := laneAt("b", "", 2)
	claimed.fromStore = true
	want(t, "started", lanesOf(s.offer([]*lane{laneAt("a", "", 1), claimed})), "b")
	next, hungry := s.release(claimed, noon, noon)
	want(t, "a free slot waits for the next claim", next == nil && hungry, true)
	want(t, "once the store is empty", lanesOf(s.yield(nil)), "a")
}

func TestSlotsAreKeptForALimitedTypeThatIsDueInTheStore(t *testing.T) {
	s := newSlots(2, map[string]int{"bank": 1})
	started := s.offer([]*lane{laneAt("a", "", 1), laneAt("b", "", 2), laneAt("c", "", 3)})
	s.yield(map[string]bool{"bank": true})
	next, hungry := s.release(started[0], noon.Add(-time.Second), noon)
	want(t, "the first free slot waits for a claim", next == nil && hungry && s.roomToClaim("bank", noon) == 1, true)
	next, _ = s.release(started[1], noon, noon)
	want(t, "the second is more than the limit needs", namesOf(next.jobs), "c")
}

func TestOnlyALaneWithNoSlotCanBeWithdrawn(t *testing.T) {
	s := newSlots(1, nil)
	running, waiting := laneAt("a", "", 1), laneAt("b", "", 2)
	s.offer([]*lane{running, waiting})
	want(t, "withdrawn", [2]bool{s.withdraw(running), s.withdraw(waiting)}, [2]bool{false, true})
	next, _ := s.release(running, noon, noon)
	want(t, "next", next, nil)
}

func TestNothingIsClaimedThatWouldNotStartSoon(t *testing.T) {
	s := newSlots(10, map[string]int{"bank": 2})
	run := func(took time.Duration) {
		s.release(s.offer([]*lane{laneAt("a", "bank", 1)})[0], noon.Add(-took), noon)
	}
	run(time.Second)
	want(t, "after a slow lane", s.roomToClaim("bank", noon), 2)
	for range 5 {
		run(time.Millisecond)
	}
	want(t, "after five quick ones", s.roomToClaim("bank", noon), 7)
	s.offer([]*lane{laneAt("a", "bank", 1), laneAt("b", "bank", 2)})
	want(t, "once two have been stuck for a while", s.roomToClaim("bank", noon.Add(time.Second)), 0)
	want(t, "for other messages", s.roomToClaim("", noon.Add(time.Second)), 8)
}

func TestPositionsFollowTheOrderOfReceiptWhicheverJobNeedsOneFirst(t *testing.T) {
	blocks := int64(0)
	s := newScheduler(newPositions(func(context.Context) (int64, error) {
		blocks++
		return blocks * store.BlockSize, nil
	}))
	first, second, third := jobFor("a"), jobFor("b"), jobFor("c")
	position := func(j *job) int64 {
		want(t, "error", s.positions.ensure(t.Context(), j), nil)
		return s.positions.ofJob(j)
	}
	s.add(noon, first, second)
	middle := position(second)
	s.add(noon, third)
	want(t, "before it needs one", s.positions.ofJob(third), 0)
	want(t, "in order", position(first) < middle && middle < position(third), true)
	want(t, "blocks", blocks, 2)
	s.positions.forget(second.number)
	want(t, "after older ones are forgotten", position(second), middle)
}

func TestWhenAMarkerIsNeeded(t *testing.T) {
	now := store.At(noon)
	ago := func(d time.Duration) store.Instant { return now.Add(-d) }
	for name, test := range map[string]struct {
		store.Agenda
		needed bool
	}{
		"nothing is due":                  {store.Agenda{Timer: now + 1}, false},
		"a timer is due":                  {store.Agenda{Timer: now}, true},
		"one is on its way":               {store.Agenda{OldestMarker: ago(time.Second), NewestMarker: ago(time.Second)}, false},
		"a timer is due that it misses":   {store.Agenda{Timer: now, OldestMarker: ago(time.Second), NewestMarker: ago(time.Second)}, true},
		"it may be lost":                  {store.Agenda{OldestMarker: ago(markerResend), NewestMarker: ago(markerResend)}, true},
		"none has arrived for long":       {store.Agenda{Timer: now, OldestMarker: ago(time.Hour), NewestMarker: ago(markerResend)}, false},
		"and the last was a minute since": {store.Agenda{OldestMarker: ago(time.Hour), NewestMarker: ago(maxMarkerGap)}, true},
	} {
		test.Now = now
		want(t, name, needsMarker(test.Agenda), test.needed)
	}
}
