package engine

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/store"
)

const (
	// One load takes up to maxGroup jobs, and about groupBytes of large instances.
	maxGroup   = 500
	groupBytes = 8 << 20
	// reviewEvery is how often the jobs in memory are checked for having waited too long.
	reviewEvery = patience / 10
)

// The dispatcher is the one goroutine that moves jobs: from the intake and the store to lanes, and from
// memory to the store. It frees a lane's refs only between loads, so what it loads is never older than
// this process's last commit.
type dispatcher struct {
	config  *Config
	stages  stages
	monitor *Monitor
	inbound *inbound
	hand    *hand
	runner  *runner

	scheduler *scheduler
	room      *waitingRoom
	timers    *timers

	group         int // how many jobs the next load takes
	instanceBytes int // in the lanes
	nextLoad      time.Time
	nextReview    time.Time
	progress      int64 // see Engine.Settle
	settlers      []chan int64
}

func newDispatcher(c *Config, s stages, r *runner, h *hand, m *Monitor, in *inbound, nudgeRelay func()) *dispatcher {
	return &dispatcher{
		config: c, stages: s, monitor: m, inbound: in, hand: h, runner: r, scheduler: newScheduler(r.positions), group: maxGroup,
		room: newWaitingRoom(c, s, h, r.positions, m), timers: &timers{config: c, monitor: m, nudgeRelay: nudgeRelay},
	}
}

// run works until the engine stops, and reports whether every lane has ended.
func (d *dispatcher) run() bool {
	for ctx := d.stages.starting; ctx.Err() == nil; {
		d.collect()
		isSettling := len(d.settlers) > 0 && d.isEmptyHanded()
		polled := d.poll(ctx, isSettling)
		loaded := d.load(ctx)
		if now := time.Now(); d.scheduler.hasLeaving || !now.Before(d.nextReview) {
			d.nextReview = now.Add(reviewEvery)
			d.evict(now.Add(-patience))
			d.scheduler.positions.forget(d.scheduler.oldest(func(*job) bool { return true }))
		}
		switch {
		case polled || loaded:
			d.progress++
		case isSettling && d.isEmptyHanded() && d.timers.isIdle() && d.room.isIdle():
			for _, settler := range d.settlers {
				settler <- d.progress
			}
			d.settlers = nil
		default:
			d.inbound.wake.Wait(ctx, d.untilNext())
		}
	}
	return d.stop()
}

func (d *dispatcher) isEmptyHanded() bool {
	jobs, _ := d.hand.weight()
	return jobs == 0
}

func (d *dispatcher) untilNext() time.Duration {
	now := time.Now()
	wait := d.room.nextPoll.Sub(now)
	if !d.isEmptyHanded() || !d.timers.isIdle() {
		wait = min(wait, d.nextReview.Sub(now))
	}
	for _, at := range []time.Time{d.scheduler.nextRetry(now), d.nextLoad} {
		if at.After(now) {
			wait = min(wait, at.Sub(now))
		}
	}
	return wait
}

// collect takes in what the other parts have to tell.
func (d *dispatcher) collect() {
	now := time.Now()
	for _, end := range d.inbound.ended.Take() {
		d.end(now, end.lane, end.conflict)
	}
	for _, a := range d.inbound.arrivals.Take() {
		if a.marker.IsZero() {
			d.scheduler.add(now, a.job)
			continue
		}
		d.timers.arrive(a.marker, d.scheduler.positions.numbered.Load())
		d.room.expect(store.Immediately) // to learn of a peer that has only just started
		a.job.acknowledge()
		d.hand.drop(a.job)
	}
	for _, due := range d.inbound.due.Take() {
		d.room.expect(due)
	}
	d.settlers = append(d.settlers, d.inbound.settlers.Take()...)
}

func (d *dispatcher) end(now time.Time, l *lane, conflict bool) {
	d.scheduler.end(now, l, conflict)
	for _, j := range l.finished() {
		// It was stored while its handler's own transaction committed, which could not wait for that.
		if row := j.row.Load(); row != nil && j.taken == nil {
			d.room.remove(row)
		}
	}
	d.hand.drop(l.finished()...)
	d.instanceBytes -= l.bytes
}

// poll does what is due in the store, and reports whether there was anything.
func (d *dispatcher) poll(ctx context.Context, isSettling bool) bool {
	worked := false
	if isSettling || !time.Now().Before(d.room.nextPoll) {
		agenda, ok := d.room.look(ctx)
		worked = ok && d.timers.mark(ctx, agenda)
	}
	if !d.timers.isIdle() {
		// In a test, every process has settled before the clock is moved.
		d.timers.pass(d.scheduler.oldest((*job).needsPlace)-1, d.room.hasPeers && !isSettling)
		if d.timers.fire(ctx, isSettling) {
			d.room.expect(store.Immediately)
			worked = true
		}
	}
	claimed, yielding := d.room.claim(ctx, d.runner.slots, d.unloaded)
	d.scheduler.add(time.Now(), claimed...)
	d.runner.start(d.runner.slots.yield(yielding))
	return worked || len(claimed) > 0
}

func (d *dispatcher) canLoad() bool {
	return d.instanceBytes < maxBytes && !time.Now().Before(d.nextLoad)
}

// unloaded returns how many slots are spoken for by jobs that are claimed and not yet loaded. While nothing
// can be loaded, all are.
func (d *dispatcher) unloaded() int {
	if !d.canLoad() {
		return math.MaxInt32
	}
	return d.scheduler.claimed()
}

// load loads one group and offers its lanes. It reports whether there was anything to load.
func (d *dispatcher) load(ctx context.Context) bool {
	if !d.canLoad() {
		return false
	}
	// A quarter of the window at most, so that loading, running and committing overlap.
	group := d.scheduler.pick(time.Now(), min(d.group, max(d.config.Window/4, 1)), d.runner.slots.roomToLoad())
	if len(group) == 0 {
		return false
	}
	request := store.Request{Lines: true}
	if len(group) > 1 {
		request.Budget = groupBytes
	}
	for _, j := range group {
		j.request(&request)
	}
	loaded, err := d.config.Store.Load(ctx, request)
	if err != nil {
		d.nextLoad = time.Now().Add(d.monitor.failed(ctx, partLoad, err))
		return false
	}
	d.monitor.recovered(partLoad)

	hasLostRow := slices.ContainsFunc(group, func(j *job) bool { return j.hasLostRow(loaded) })
	group = d.dropHandled(group, loaded)
	if hasLostRow { // it may be in line ahead of the others, and the load has passed over it as ours
		return true
	}
	lacking := 0
	for _, j := range group {
		j.resolve(loaded)
		if slices.ContainsFunc(j.refs, loaded.Lacks) {
			lacking++
		}
	}
	d.group = min(2*d.group, maxGroup)
	if lacking > 0 {
		d.group = max(len(group)-lacking, 1)
	}
	lanes := d.scheduler.form(group, loaded)
	for _, l := range lanes {
		// Copies, so that a slow lane does not keep the snapshot alive.
		l.change = d.config.Store.NewChange(d.config.Endpoint, d.config.Retention)
		for _, j := range l.jobs {
			j.copyInto(l.change, loaded)
		}
		l.bytes = l.change.Size()
		d.instanceBytes += l.bytes
	}
	d.runner.start(d.runner.slots.offer(lanes))
	return true
}

// dropHandled ends the jobs that another delivery or another process has dealt with, and returns the rest.
func (d *dispatcher) dropHandled(group []*job, loaded *store.Snapshot) []*job {
	var dropped []*job
	group = slices.DeleteFunc(group, func(j *job) bool {
		switch {
		case j.hasLostRow(loaded):
		case j.row.Load() == nil && j.isDuplicate(loaded.Inbox[j.inbox]):
			d.monitor.Count(Duplicate, j.plan.Name, 0)
		default:
			return false
		}
		j.acknowledge()
		dropped = append(dropped, j)
		return true
	})
	d.scheduler.remove(dropped)
	d.hand.drop(dropped...)
	return group
}

// evict moves the jobs that cannot start to the store. Those that came before the cutoff have waited too long.
func (d *dispatcher) evict(cutoff time.Time) {
	var staying []*lane // running, and stored on lease to us
	for _, l := range d.scheduler.overdue(cutoff) {
		if d.runner.slots.withdraw(l) {
			d.end(time.Now(), l, false)
			continue
		}
		d.scheduler.requeue(l.cut())
		// A slow handler must keep no other job in the transport's window. And a timeout must find it in
		// line, whichever process fires that.
		timeoutMayFire := !d.timers.isIdle() || d.room.hasPeers || d.stages.starting.Err() != nil
		if len(l.unfinished()) > 1 || timeoutMayFire {
			staying = append(staying, l)
		}
	}
	leaving, ahead := d.scheduler.leavers(cutoff)

	var kept []*job
	seen := map[*lane]bool{}
	for _, l := range append(ahead, staying...) {
		if seen[l] || !slices.ContainsFunc(l.unfinished(), needsRow) {
			continue
		}
		seen[l] = true
		if !l.writing.TryLock() {
			// It is about to be done. Until then, nothing behind it may get a place.
			leaving = notBehind(l, leaving)
			continue
		}
		defer l.writing.Unlock()
		for _, j := range l.unfinished() {
			if needsRow(j) {
				kept = append(kept, j)
			}
		}
	}
	d.scheduler.hasLeaving = false
	for _, l := range ahead {
		l.followed = true
	}
	if len(kept)+len(leaving) > 0 {
		d.room.store(kept, leaving)
		d.scheduler.remove(leaving)
		d.hand.drop(leaving...)
		d.progress++
	}
}

func needsRow(j *job) bool { return !j.stored || j.needsPlace() }

// stop stores all that has been received and does not run, waits for what does, and gives up the leases.
func (d *dispatcher) stop() (finished bool) {
	d.room.stopPacing()
	for !finished && d.stages.waiting.Err() == nil {
		isReceived := isClosed(d.inbound.received)
		d.collect()
		d.evict(time.Now())
		finished = isReceived && len(d.scheduler.lanes) == 0
		if !finished {
			d.room.checkIn(d.stages.waiting)
			d.inbound.wake.Wait(d.stages.waiting, reviewEvery)
		}
	}
	ctx, cancel := flow.Outlive(d.stages.starting, flushTimeout)
	defer cancel()
	// If this fails, others take us for dead after a lease.
	_ = d.config.Store.CheckOut(ctx, d.config.Endpoint, d.hand.process, d.timers.pending())
	return finished
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
