package simulation

import (
	"slices"

	"github.com/sagabus/sagabus/internal/store"
)

// A turn is an order at one of its handlers.
type turn struct{ order, handler string }

// lineUp gives each key the orders that name it, and finds those that have ended in the store.
func (m *model) lineUp() {
	for _, o := range m.orders {
		for _, target := range o.targets() {
			if target != toPlain {
				m.lines[keyOf(o, target)] = append(m.lines[keyOf(o, target)], o)
			}
		}
	}
	for _, p := range slices.Concat(m.Parked(store.Late), m.Parked(store.Dead)) {
		for _, target := range []string{toAccount, toTally} {
			if p.Only == "" || p.Only == target {
				m.parked[turn{p.MessageID, target}] = p
			}
		}
	}
}

// checkTurn requires that a run on a live instance has overtaken nothing. It looks at the orders for the
// keys that the instance has just then, so a message may be overtaken while it is held and no longer.
func (m *model) checkTurn(f fact, data account) {
	keys := []modelKey{{f.Handler, "id", data.ID}}
	if data.Ref != "" {
		keys = append(keys, modelKey{f.Handler, "ref", data.Ref})
	}
	for _, key := range keys {
		for _, o := range m.lines[key] {
			promise, count := inOrder, "pairs in order"
			isEarlier := false
			if f.Kind == ring {
				promise, count = timeoutsWait, "events before timeouts"
				isEarlier = len(m.nodes) == 1 && m.network.queued[o.ID].Before(f.Due)
			} else {
				isEarlier = m.precedes(o.ID, f.ID)
			}
			switch {
			case !isEarlier:
			case m.hasHadTurn(o, f):
				m.seen[count]++
			case m.isPartedByCrash(o, f):
				m.seen["overtaken after a crash"]++
			default:
				m.broken(promise, "%s %s (%v) overtook %s %s (%v) at %s %s, in run %d; its own runs: %+v",
					f.Kind, f.ID, m.network.receipts[f.ID], o.Kind, o.ID, m.network.receipts[o.ID], f.Handler, data.ID, f.Run, m.stories[o.ID])
			}
		}
	}
}

// precedes reports whether one message was received before another in a way that binds their order. With
// one receiver that is always so. Among several, one process must have had every copy of the first, and
// either every copy of the second too, or have stopped cleanly before that came.
func (m *model) precedes(first, second string) bool {
	a, b := m.network.receipts[first], m.network.receipts[second]
	if len(a) == 0 || len(b) == 0 || a[0].number >= b[0].number {
		return false
	}
	p := a[0].by
	isAnothers := func(r receipt) bool { return r.by != p }
	return len(m.nodes) == 1 ||
		!slices.ContainsFunc(a, isAnothers) && (!slices.ContainsFunc(b, isAnothers) || !p.crashed && p.ended < b[0].number)
}

// hasHadTurn reports whether an order had been handled or had given up its place by the time of a run.
func (m *model) hasHadTurn(o Order, by fact) bool {
	t, s := turn{o.ID, by.Handler}, m.stories[o.ID]
	isEarlier := func(run int64) bool { return run != 0 && run < by.Run }
	switch p := m.parked[t]; {
	case m.handled[t], s != nil && isEarlier(s.steppedAside):
		return true
	case p.State == store.Late:
		return m.ended[p.Instance.String()]
	case p.State == store.Dead:
		return p.Cause == store.HoldEnded || s != nil && isEarlier(s.began[retry.Attempts])
	default:
		return false
	}
}

// isPartedByCrash reports whether an order has lost its place as a process crashed with it in hand. Order is
// not promised through a crash, and yet it holds in all but two cases. A redelivery is stored before it is
// decoded, so it may be left in no line. And an order may go back to the queue while a later one, under a key
// that was not known to be the same instance's, is held or stored.
func (m *model) isPartedByCrash(o Order, by fact) bool {
	receipts := m.network.receipts[o.ID]
	cameBack := slices.ContainsFunc(receipts, func(r receipt) bool { return r.redelivered })
	hasOtherKey := keyOf(o, by.Handler) != keyOf(by.Order, by.Handler)
	return slices.ContainsFunc(receipts, func(r receipt) bool {
		return r.by.crashed && r.by != m.ranIn[by.Run] && (r.redelivered || cameBack && hasOtherKey)
	})
}
