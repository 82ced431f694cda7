package flow_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
)

func TestSignalsThatNobodyHasTakenMerge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := flow.NewSignal()
		s.Raise()
		s.Raise()
		if !s.Wait(t.Context(), time.Hour) || s.Wait(t.Context(), time.Hour) {
			t.Error("want one wake-up")
		}
	})
}

func TestAMailboxStaysReadyWhileItemsAreLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		m := flow.NewMailbox[int]()
		m.Put(1, 2, 9, 1)
		var groups [][]int
		for m.Await(ctx) {
			groups = append(groups, m.TakeUpTo(3, func(n int) int { return n }))
		}
		if !slices.EqualFunc(groups, [][]int{{1, 2}, {9}, {1}}, slices.Equal) {
			t.Errorf("took %v", groups)
		}
	})
}

func TestOutliveEndsAGraceAfterItsParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		parent, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		ctx, cancel := flow.Outlive(parent, time.Second)
		defer cancel()
		<-ctx.Done()
		if lived := time.Since(start); lived != time.Minute+time.Second {
			t.Errorf("it lived for %v", lived)
		}
	})
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	for try, most := range map[int]time.Duration{1: time.Second, 3: 4 * time.Second, 1000: time.Minute} {
		if wait := flow.Backoff(time.Second, time.Minute, try); wait > most || wait < most*3/4 {
			t.Errorf("try %d waits %v, want up to a quarter less than %v", try, wait, most)
		}
	}
}
