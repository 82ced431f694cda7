package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

const (
	// pollEvery is the longest wait before work that another process left in the store is noticed.
	pollEvery = 250 * time.Millisecond
	// rivalWait is the pause after finding that another process has locked what is due.
	rivalWait = 10 * time.Millisecond
	// maxAckDelay is how long the acknowledgement of a stored message may be kept back.
	maxAckDelay = 5 * time.Minute
	// A stop gives up storing after so many failures. The transport then delivers the messages again.
	stopTries = 3
)

// A waitingRoom is a process's side of the store's waiting messages: it stores jobs, claims them when there
// is room, and keeps the leases. The dispatcher owns it.
type waitingRoom struct {
	config    *Config
	stages    stages
	hand      *hand
	positions *positions
	monitor   *Monitor

	// joined is closed after the first check-in. Nothing is leased before.
	joined    chan struct{}
	checkedIn time.Time
	// checkedInAt is the same by the store's clock, which a test may move.
	checkedInAt store.Instant
	hasPeers    bool

	nextPoll time.Time
	gates    map[string]store.Instant // when each is next due, as far as is known
	// unacked has the receipts of stored messages, oldest first. Keeping them back shuts the transport's
	// window, so that the bulk of a backlog stays in the queue.
	unacked []keptReceipt
	pacing  bool
	// broken is set once a stop has failed to store a job. Storing later ones would put them ahead of it.
	broken bool
}

type keptReceipt struct {
	*receipt
	since time.Time
}

func newWaitingRoom(c *Config, s stages, h *hand, p *positions, m *Monitor) *waitingRoom {
	return &waitingRoom{config: c, stages: s, hand: h, positions: p, monitor: m, joined: make(chan struct{}), pacing: true}
}

// expect notes that something in the store is due at the given time.
func (w *waitingRoom) expect(due store.Instant) {
	if due == 0 {
		return
	}
	if at := time.Now().Add(min(due.Sub(w.config.Store.Now()), pollEvery)); at.Before(w.nextPoll) {
		w.nextPoll = at
	}
}

func (w *waitingRoom) isIdle() bool { return len(w.dueGates()) == 0 && len(w.unacked) == 0 }

// look reads what is due, after checking in if it is time to. It reports false if the store did not answer.
func (w *waitingRoom) look(ctx context.Context) (store.Agenda, bool) {
	w.nextPoll, w.gates = time.Now().Add(pollEvery), nil
	if !w.checkIn(ctx) {
		w.pace(ctx)
		return store.Agenda{}, false
	}
	agenda, err := w.config.Store.Agenda(ctx, w.config.Endpoint, pollEvery)
	if err != nil {
		w.fail(ctx, err)
		return store.Agenda{}, false
	}
	w.monitor.recovered(partPoll)
	if jobs, _ := w.hand.weight(); jobs == 0 { // the work that failed has gone to another process
		w.monitor.recovered(partLoad)
		w.monitor.recovered(partCommit)
	}
	w.gates, w.hasPeers = agenda.Gates, agenda.Processes > 1
	for _, due := range append(slices.Collect(maps.Values(w.gates)), agenda.Timer) {
		if due > agenda.Now {
			w.expect(due)
		}
	}
	w.pace(ctx)
	return agenda, true
}

func (w *waitingRoom) fail(ctx context.Context, err error) {
	w.nextPoll, w.gates = time.Now().Add(w.monitor.failed(ctx, partPoll, err)), nil
}

// checkIn renews the leases if it is time to, and reports whether they are good.
func (w *waitingRoom) checkIn(ctx context.Context) bool {
	now := w.config.Store.Now()
	if time.Since(w.checkedIn) < store.CheckInEvery && now.Sub(w.checkedInAt) < store.CheckInEvery {
		return true
	}
	result, err := w.config.Store.CheckIn(ctx, w.config.Endpoint, w.hand.process, w.hand.leased)
	if err != nil {
		w.fail(ctx, err)
		return false
	}
	if w.checkedIn.IsZero() {
		close(w.joined)
	}
	w.checkedIn, w.checkedInAt = time.Now(), now
	w.monitor.reportDeaths(result)
	return true
}

// dueGates returns the gates that have due messages, the one with the oldest first.
func (w *waitingRoom) dueGates() (names []string) {
	if len(w.gates) == 0 {
		return nil
	}
	now := w.config.Store.Now()
	for name, due := range w.gates {
		if due <= now {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(w.gates[a], w.gates[b]) })
	return names
}

// claim leases the due messages that there is room for, and routes them. It also returns the gates for
// which more are due.
func (w *waitingRoom) claim(ctx context.Context, s *slots, unloaded func() int) (jobs []*job, more map[string]bool) {
	more = map[string]bool{}
	for _, name := range w.dueGates() {
		if w.isFull() {
			break
		}
		gate := name
		if w.config.Limits[name] == 0 { // another build's limit
			gate = ""
		}
		room := min(s.roomToClaim(gate, time.Now())-unloaded(), maxGroup)
		if gate == "" {
			room -= len(jobs)
		}
		if room <= 0 {
			more[gate] = true
			continue
		}
		claim, err := w.config.Store.Claim(ctx, w.config.Endpoint, w.hand.process, name, room)
		if err != nil {
			w.checkInSoon() // it may have leased them all the same
			w.fail(ctx, err)
			return jobs, nil
		}
		jobs = append(jobs, w.adopt(claim.Rows)...)
		if claim.More {
			more[gate] = true
			continue
		}
		// The gate may have more that is due later, or that another process had locked.
		delete(w.gates, name)
		w.expect(w.config.Store.Now().Add(rivalWait))
	}
	return jobs, more
}

func (w *waitingRoom) isFull() bool {
	_, bytes := w.hand.weight()
	return bytes >= 2*maxBytes
}

// checkInSoon has the next look give back the rows that we own and do not have in hand.
func (w *waitingRoom) checkInSoon() { w.checkedIn = w.checkedIn.Add(-store.CheckInEvery) }

func (w *waitingRoom) adopt(rows []store.Parked) (jobs []*job) {
	for _, row := range rows {
		if w.isFull() { // the claim went by packed sizes
			w.checkInSoon()
			break
		}
		j := storedJob(&row)
		if !w.hand.take(j) {
			continue
		}
		j.route(w.config)
		j.leaving = j.gate != "" && j.gate != row.Gate // it was claimed without regard to its limit
		jobs = append(jobs, j)
	}
	return jobs
}

// store writes jobs to the store, in order. Those that are kept stay on lease to us. It outlasts an outage.
func (w *waitingRoom) store(kept, leaving []*job) {
	jobs := slices.Concat(kept, leaving)
	for len(jobs) > 0 && !w.broken {
		count := 0
		for bytes := 0; count < min(len(jobs), maxGroup) && bytes < groupBytes; count++ {
			bytes += jobs[count].size
		}
		keep := min(max(len(jobs)-len(leaving), 0), count)
		w.broken = !w.storeGroup(jobs[:count], keep)
		jobs = jobs[count:]
	}
	w.expect(store.Immediately)
	if !w.pacing {
		w.acknowledge(len(w.unacked))
	}
}

// storeGroup stores jobs in one transaction, and keeps the first so many. It reports false if it has given up.
func (w *waitingRoom) storeGroup(jobs []*job, keep int) bool {
	var rows []store.Parked
	written := w.persist(func(ctx context.Context) error {
		for _, j := range jobs[len(rows):] {
			if err := w.positions.ensure(ctx, j); err != nil {
				return err
			}
			rows = append(rows, w.rowOf(j, len(rows) < keep))
		}
		return w.config.Store.Wait(ctx, w.hand.process, rows)
	})
	if !written {
		return false
	}
	for i, j := range jobs {
		if row := rows[i]; i < keep {
			row.Revision = max(row.Revision, 1)
			j.stored, j.inLine, j.position = true, true, row.Position
			w.hand.give(j, &row)
		}
		if r := j.receipt.Swap(nil); r != nil {
			w.unacked = append(w.unacked, keptReceipt{r, time.Now()})
		}
	}
	return true
}

func (w *waitingRoom) rowOf(j *job, keep bool) store.Parked {
	now, p := w.config.Store.Now(), j.asRow()
	p.Endpoint, p.Parked, p.Ahead = w.config.Endpoint, cmp.Or(p.Parked, now), j.ahead
	if j.ordered {
		p.Position = w.positions.ofJob(j)
	}
	p.Due = now
	if j.stored && j.conflicts == 0 { // it has had no go yet, so it goes before what was stored since
		p.Due = min(p.Parked, now)
	}
	if keep {
		p.Owner = w.hand.process
	}
	return *p
}

// remove deletes the row of a job that is done. If a stop cuts that short, the row is a duplicate.
func (w *waitingRoom) remove(row *store.Parked) {
	s := w.config.Store
	w.persist(func(ctx context.Context) error {
		return s.DB().Write(ctx, func(tx *sqldb.Tx) error { return s.Remove(tx, []store.ID{row.ID}) })
	})
	w.expect(store.Immediately)
}

// persist repeats a write until it is known to have committed, so that no job gets two rows. Only in a stop
// does it give up.
func (w *waitingRoom) persist(write func(context.Context) error) bool {
	from := w.stages.starting
	if w.config.Store.DB().HasOneWriter() { // a handler may have it for as long as the stop lets it run
		from = w.stages.handling
	}
	ctx, cancel := flow.Outlive(from, flushTimeout)
	defer cancel()
	for triesLeft := stopTries; triesLeft > 0 && ctx.Err() == nil; {
		err := write(ctx)
		if err == nil {
			w.monitor.recovered(partWait)
			return true
		}
		if w.stages.starting.Err() != nil {
			triesLeft--
		}
		flow.Pause(w.stages.starting, w.monitor.failed(w.stages.starting, partWait, err))
	}
	return false
}

// pace acknowledges the stored messages, unless the store has over a window of those that lack only a slot.
func (w *waitingRoom) pace(ctx context.Context) {
	if len(w.unacked) == 0 {
		return
	}
	backlog, err := w.config.Store.Backlog(ctx, w.config.Endpoint, w.config.Window+1)
	if err == nil && backlog <= w.config.Window {
		w.acknowledge(len(w.unacked))
		return
	}
	old := 0
	for old < len(w.unacked) && time.Since(w.unacked[old].since) >= maxAckDelay {
		old++
	}
	w.acknowledge(old)
}

func (w *waitingRoom) stopPacing() {
	w.pacing = false
	w.acknowledge(len(w.unacked))
}

func (w *waitingRoom) acknowledge(n int) {
	for _, r := range w.unacked[:n] {
		r.send()
	}
	w.unacked = slices.Delete(w.unacked, 0, n)
}
