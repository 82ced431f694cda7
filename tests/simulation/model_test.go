package simulation

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
)

// The promises, as failures name them.
const (
	oneCommit     = "one message, one commit"
	onceOnly      = "a message id takes effect once"
	oneInstance   = "a key names at most one live instance"
	oneAtATime    = "an instance sees its messages one at a time"
	inOrder       = "an instance sees its messages in arrival order"
	noAttempt     = "only a message's own failure spends an attempt"
	nothingIsLost = "nothing vanishes"
	ownTimeouts   = "a timeout belongs to its instance"
	timeoutsFire  = "a timeout cannot be lost"
	timeoutsWait  = "a timeout comes behind the events that were in time"
	withinLimits  = "a limit on concurrency holds"
	cleanStop     = "a clean stop stores what it has received"
	fewDeliveries = "no message nears the delivery limit"
)

// A model is the sagas as they would be had the committed runs come one after another.
type model struct {
	*round
	live  map[string]account // by instance
	ended map[string]bool
	keys  map[modelKey]owner
	marks map[modelKey]bool // keys that an instance has ever ended with
	// takers are the accounts that have ever had each key.
	takers map[modelKey][]string

	lines   map[modelKey][]Order
	handled map[turn]bool
	parked  map[turn]store.Parked // late or dead
}

type modelKey struct{ saga, name, value string }

type owner struct{ state, instance string }

// check judges a round that has come to rest.
func (r *round) check() {
	facts := rig.Sent[fact](r.World)
	slices.SortFunc(facts, func(a, b fact) int { return int(a.Run - b.Run) })
	m := &model{
		round: r, live: map[string]account{}, ended: map[string]bool{}, keys: map[modelKey]owner{}, marks: map[modelKey]bool{},
		takers: map[modelKey][]string{}, lines: map[modelKey][]Order{}, handled: map[turn]bool{}, parked: map[turn]store.Parked{},
	}
	m.lineUp()
	for _, f := range facts {
		m.apply(f)
	}
	m.checkStoredInstances()
	m.checkOutcomes(facts)
	m.checkAttempts()
	r.checkLedger(facts)
	r.checkIdentities()
	r.checkLimits()
	r.checkTrips()
}

func (f fact) turn() turn { return turn{f.ID, strings.Replace(f.Handler, toLate, toAccount, 1)} }

func (m *model) apply(f fact) {
	m.seen[f.Handler+" "+string(f.Kind)]++
	if f.Kind != ring {
		m.handled[f.turn()] = true
	}
	if f.Handler == toLate && !m.ended[f.Instance] {
		m.broken(nothingIsLost, "late for an instance that has not ended: %+v", f)
	}
	if f.Handler == toLate || f.Handler == toPlain {
		return
	}
	id := modelKey{f.Handler, "id", f.Before.ID}
	if f.IsNew {
		m.live[f.Instance] = account{ID: f.Before.ID}
		m.take(id, f)
	}
	before, isLive := m.live[f.Instance]
	if !isLive || before != f.Before {
		m.broken(oneAtATime, "%+v ran on other data than %+v (live: %t)", f, before, isLive)
	}
	ref := modelKey{f.Handler, "ref", before.Ref}
	if m.keys[keyOf(f.Order, f.Handler)] != (owner{store.Live, f.Instance}) {
		m.broken(oneInstance, "%+v reached an instance that does not have its key", f)
	}
	if !f.IsNew {
		m.checkTurn(f, before)
	}
	m.live[f.Instance] = before.after(f.Order)
	switch f.Kind {
	case ring:
		if before.Alarm != f.ID || f.Early {
			m.broken(ownTimeouts, "%+v", f)
		}
	case relink:
		delete(m.keys, ref)
		m.take(modelKey{f.Handler, "ref", f.Ref}, f)
	case finish, shut:
		mark := owner{map[kind]string{finish: store.Finished, shut: store.Closed}[f.Kind], f.Instance}
		m.keys[id], m.marks[id], m.ended[f.Instance] = mark, true, true
		if before.Ref != "" {
			m.keys[ref], m.marks[ref] = mark, true
		}
		delete(m.live, f.Instance)
	default:
	}
}

func keyOf(o Order, saga string) modelKey {
	switch {
	case saga == toTally:
		return modelKey{saga, "id", tallyOf(o)}
	case o.Kind == pay:
		return modelKey{saga, "ref", o.Ref}
	default:
		return modelKey{saga, "id", o.Account}
	}
}

func (m *model) take(key modelKey, f fact) {
	if had := m.keys[key]; had.state == store.Live || had.state == store.Closed {
		m.broken(oneInstance, "%+v took %v from %v", f, key, had)
	}
	m.keys[key], m.takers[key] = owner{store.Live, f.Instance}, append(m.takers[key], f.Before.ID)
}

func (m *model) checkStoredInstances() {
	tx := (*store.Store)(m.Store).DB().Direct(m.t.Context())
	instances := slices.DeleteFunc(m.Instances(), func(i store.Instance) bool { return i.Saga == "trip" })
	if len(instances) != len(m.live) {
		m.broken(oneCommit, "%d instances are stored, and the model has %d", len(instances), len(m.live))
	}
	for _, row := range instances {
		var stored account
		rig.Must(m.t, json.Unmarshal([]byte(row.Data), &stored))
		if want := m.live[row.ID.String()]; stored != want {
			m.broken(oneCommit, "instance %s is stored as %+v, and the model has %+v", row.ID, stored, want)
		}
		if stored.Alarm != "" || len(row.Timeouts) > 0 {
			m.broken(timeoutsFire, "the alarm of %+v never rang", stored)
		}
	}
	keys, err := store.Keys.Select(tx, "WHERE saga <> 'trip' AND state <> 'free'")
	rig.Must(m.t, err)
	if len(keys) != len(m.keys) {
		m.broken(oneInstance, "%d keys are stored, and the model has %d", len(keys), len(m.keys))
	}
	for _, row := range keys {
		key, stored := modelKey{row.Saga, row.Name, row.Value}, owner{row.State, row.Instance.String()}
		if stored != m.keys[key] {
			m.broken(oneInstance, "%v is stored as %v, and the model has %v", key, stored, m.keys[key])
		}
	}
}

func (o Order) targets() []string {
	switch o.Kind {
	case credit:
		return []string{toAccount, toTally, toPlain}
	case note:
		return []string{toPlain}
	default:
		return []string{toAccount}
	}
}

// checkOutcomes requires each order to have had one outcome at each of its handlers.
func (m *model) checkOutcomes(facts []fact) {
	outcomes := map[turn]int{}
	for _, f := range facts {
		if f.Kind != ring {
			outcomes[f.turn()]++
		}
	}
	for _, p := range slices.Concat(m.Parked(store.Held), m.Parked(store.Late), m.Parked(store.Dead)) {
		o, isOrder := m.orders[p.MessageID]
		if !isOrder {
			if p.Saga != "trip" || p.State != store.Late {
				m.broken(nothingIsLost, "a %s is %s: %s", p.Type, p.State, p.Reason)
			}
			continue
		}
		if body, _ := json.Marshal(o); !bytes.Equal(body, p.Body) {
			m.broken(nothingIsLost, "%+v is parked as %s", o, p.Body)
		}
		if why, justified := m.justify(o, p); justified {
			m.seen[why]++
		} else {
			m.broken(nothingIsLost, "%+v should not be %s: attempt %d, %s", o, why, p.Attempts, p.Reason)
		}
		for _, target := range o.targets() {
			if p.Only == "" || p.Only == target {
				outcomes[turn{o.ID, target}]++
			}
		}
	}
	for _, o := range m.orders {
		for _, target := range o.targets() {
			if n := outcomes[turn{o.ID, target}]; n == 0 {
				m.broken(nothingIsLost, "%+v had no outcome at %s", o, target)
			} else if n > 1 {
				m.broken(onceOnly, "%+v had %d outcomes at %s", o, n, target)
			}
		}
	}
}

// justify says why an order is parked, and whether it may be.
func (m *model) justify(o Order, p store.Parked) (why string, justified bool) {
	key := keyOf(o, toAccount)
	switch spent := int(p.Attempts) == retry.Attempts; {
	case p.State == store.Held:
		return "held", m.hold == forEver && m.keys[key] == owner{} && o.Kind != open
	case p.State == store.Late:
		return "late", m.marks[key] && o.Kind != pay && (o.Kind != open || m.keys[key].state == store.Closed)
	case p.Cause == store.HoldEnded:
		return "dead after its hold", m.hold != forEver
	case strings.Contains(p.Reason, errScripted.Error()):
		return "dead after its attempts", spent && o.Failures >= retry.Attempts
	default:
		return "dead for a key that is taken", spent && o.Kind == relink && strings.Contains(p.Reason, fmt.Sprintf("ref %q", o.Ref))
	}
}

// checkAttempts requires each attempt that a message has spent, on its way to a run or to a dead letter, to
// have ended in a failure of its own.
func (m *model) checkAttempts() {
	spent := map[string]int{}
	for id, s := range m.stories {
		spent[id] = slices.Max(slices.Collect(maps.Keys(s.began))) - 1
		if s.steppedAside != 0 {
			m.seen["stepped aside"]++
		}
	}
	for _, p := range m.Parked(store.Dead) {
		spent[p.MessageID] = max(spent[p.MessageID], int(p.Attempts))
	}
	for id, count := range spent {
		s := cmp.Or(m.stories[id], &story{})
		for attempt := 1; attempt <= count; attempt++ {
			if !s.failed[attempt] && (s.began[attempt] == 0 || !m.mayClash(s.Order)) {
				m.broken(noAttempt, "%s has spent attempt %d without failing in it: %+v", id, attempt, s)
			}
		}
	}
}

// mayClash reports whether an order asks for a key that another account has had, or that is closed.
func (m *model) mayClash(o Order) bool {
	key := modelKey{toAccount, "ref", o.Ref}
	isAnother := func(account string) bool { return account != o.Account }
	return o.Kind == relink && (m.keys[key].state == store.Closed || slices.ContainsFunc(m.takers[key], isAnother))
}

func (r *round) checkLimits() {
	for messageType, limit := range limits {
		if peak := r.peaks[messageType]; peak > limit {
			r.broken(withinLimits, "one process ran %d of type %s at once, with a limit of %d", peak, messageType, limit)
		}
	}
	if dropped := r.Transport.Dropped(); dropped > 0 {
		r.broken(fewDeliveries, "the queue has dropped %d that came back over %d times", dropped, r.Transport.DeliveryLimit)
	}
}

// checkLedger requires handlers' own writes to be those of the very runs whose messages went out.
func (r *round) checkLedger(facts []fact) {
	var want, got []int64
	for _, f := range facts {
		if f.Writes {
			want = append(want, f.Run)
		}
	}
	rig.Must(r.t, r.Store.DB().Model(&ledgerRow{}).Order("run").Pluck("run", &got).Error)
	if !slices.Equal(got, want) {
		r.broken(oneCommit, "the ledger has the runs %v, and those that published are %v", got, want)
	}
}

// checkIdentities requires what is sent or called again to be known as the same.
func (r *round) checkIdentities() {
	ids := map[string]string{}
	for _, m := range r.Wire(fact{}.MessageName()) {
		if id, again := ids[string(m.Body)]; again && id != m.ID() {
			r.broken(onceOnly, "%s was sent as %s and as %s", m.Body, id, m.ID())
		} else if again {
			r.seen["sent again"]++
		}
		ids[string(m.Body)] = m.ID()
	}
	for what, keys := range r.outside.keys {
		if len(keys) > 1 {
			r.broken(onceOnly, "%s ran with the idempotency keys %v", what, keys)
		}
	}
}
