package engine

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

const (
	// peerGrace is how long a process waits after a marker for the others to store what they received before it.
	peerGrace = 2 * patience
	// A marker is taken for lost after markerResend. While none arrives, they are sent ever more seldom, but
	// at least once in maxMarkerGap.
	markerResend = 5 * time.Second
	maxMarkerGap = time.Minute
)

// timers fires timeouts and the ends of holds, behind the messages that reached the queue before they were
// due. It sends a marker through the queue, and fires them once all ahead of that is done or in line.
// The dispatcher owns it.
type timers struct {
	config     *Config
	monitor    *Monitor
	nudgeRelay func()

	markers []marker // received and not yet fired, oldest first
}

type marker struct {
	id     store.ID
	behind int64     // the number of the last job that came before it
	fireAt time.Time // zero until those jobs are out of the way
}

func (t *timers) isIdle() bool { return len(t.markers) == 0 }

func (t *timers) pending() (ids []store.ID) {
	for _, m := range t.markers {
		ids = append(ids, m.id)
	}
	return ids
}

// needsMarker reports whether something is due that no marker on its way will fire, or they may be lost.
func needsMarker(a store.Agenda) bool {
	isDue := a.Timer != 0 && a.Timer <= a.Now
	if a.NewestMarker == 0 {
		return isDue
	}
	gap := min(a.Now.Sub(a.OldestMarker)/10, maxMarkerGap)
	if !isDue {
		gap = max(gap, markerResend)
	}
	return a.Now.Sub(a.NewestMarker) >= gap
}

// mark sends a marker if one is needed, and reports whether it did.
func (t *timers) mark(ctx context.Context, agenda store.Agenda) bool {
	if !needsMarker(agenda) {
		return false
	}
	if err := t.config.Store.SendMarker(ctx, t.config.Endpoint); err != nil {
		t.monitor.failed(ctx, partPoll, err)
		return false
	}
	t.nudgeRelay()
	return true
}

func (t *timers) arrive(id store.ID, behind int64) {
	t.markers = append(t.markers, marker{id: id, behind: behind})
}

// pass notes that the jobs up to a number are done or in line.
func (t *timers) pass(through int64, hasPeers bool) {
	at := time.Now()
	if hasPeers {
		at = at.Add(peerGrace)
	}
	for i := range t.markers {
		if m := &t.markers[i]; m.behind <= through && m.fireAt.IsZero() {
			m.fireAt = at
		}
	}
}

// fire fires one batch for the markers whose time has come, and reports whether there were any.
func (t *timers) fire(ctx context.Context, skipGrace bool) bool {
	now := time.Now()
	waiting := slices.IndexFunc(t.markers, func(m marker) bool { return m.fireAt.IsZero() || m.fireAt.After(now) && !skipGrace })
	ready := t.pending()
	if waiting >= 0 {
		ready = ready[:waiting]
	}
	if len(ready) == 0 {
		return false
	}
	fired, err := t.config.Store.Fire(ctx, t.config.Endpoint, ready)
	if err != nil {
		t.markers[0].fireAt = now.Add(t.monitor.failed(ctx, partPoll, err))
		return false
	}
	for i := range fired.Expired {
		t.monitor.reportParked(&fired.Expired[i], "", nil)
	}
	if !fired.More {
		t.markers = t.markers[len(ready):]
	}
	return true
}
