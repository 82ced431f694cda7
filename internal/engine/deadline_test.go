package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestADeadlineStandsStillWhileItIsPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		d := newDeadline(t.Context(), time.Minute)
		derived, cancel := context.WithCancel(d)
		defer cancel()
		time.Sleep(20 * time.Second)
		resume := d.pause()
		time.Sleep(time.Hour)
		want(t, "while paused", d.Err(), nil)
		resume()
		<-derived.Done()
		want(t, "ended after", time.Since(began), time.Hour+time.Minute)
		want(t, "the error, and the cause", [2]error{derived.Err(), context.Cause(d)}, [2]error{context.DeadlineExceeded, context.DeadlineExceeded})
	})
}

func TestADeadlineThatNobodyWaitsForStillEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDeadline(t.Context(), time.Minute)
		time.Sleep(time.Minute)
		want(t, "error", d.Err(), context.DeadlineExceeded)
		<-d.Done()
	})
}

func TestADeadlineEndsWithItsParentAndWithItsHandler(t *testing.T) {
	parent, cancel := context.WithCancel(t.Context())
	stopped, returned := newDeadline(parent, time.Hour), newDeadline(t.Context(), time.Hour)
	for d, end := range map[*deadline]func(){stopped: cancel, returned: returned.cancel} {
		done := d.Done()
		end()
		<-done
		want(t, "error", d.Err(), context.Canceled)
	}
}
