package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A call is a handler that is to run, with the instance or the mark that it gets.
type call struct {
	*Target
	instance *store.Instance // nil for a new one
	mark     *store.Key      // set if the message is late
}

// apply adds the job's result to the change, whatever it is.
func (r *run) apply(j *job) step {
	timeout, isPending := r.timeoutOf(j)
	switch {
	case !j.inbox.IsZero() && j.isDuplicate(r.change.Receipt(j.inbox)):
		return r.record(result{job: j, event: Duplicate})
	case j.unroutable != nil:
		return r.fail(&setback{job: j, err: j.unroutable, attempts: spend(j.attempts, j.unroutable)})
	case !j.plan.Timeout.Token.IsZero() && !isPending:
		return r.record(result{job: j, event: Void})
	}
	calls, aside := r.decide(j)
	for _, p := range aside {
		if p.State != store.Held {
			continue
		}
		if r.positions.ensure(r.stages.waiting, j) != nil {
			return rerun
		}
		p.Position = r.positions.ofJob(j)
	}
	switch {
	case j.unanswered(calls):
		return r.fail(&setback{job: j, err: Permanentf("there is no live instance to tell"), attempts: j.attempts})
	case len(calls) == 0:
		r.setAside(aside)
		return r.record(result{job: j, parked: aside})
	default:
		return r.handle(calls, result{job: j, event: Handled, parked: aside, timeoutDue: timeout.Due})
	}
}

func (r *run) timeoutOf(j *job) (store.Timeout, bool) {
	instance := r.change.Instance(j.plan.Timeout.Instance)
	if instance == nil || instance.Endpoint != r.config.Endpoint {
		return store.Timeout{}, false
	}
	at := slices.IndexFunc(instance.Timeouts, func(t store.Timeout) bool { return t.Token == j.plan.Timeout.Token })
	if at < 0 {
		return store.Timeout{}, false
	}
	return instance.Timeouts[at], true
}

// spend returns how many attempts are spent after one more run has ended in err.
func spend(attempts int, err error) int {
	if fault := FaultOf(err); fault.Unsupported || fault.Later > 0 {
		return attempts
	}
	return attempts + 1
}

// handle runs the calls until they succeed, which has the given result, or it is time to park the message.
func (r *run) handle(calls []call, success result) step {
	j := success.job
	var last *setback
	for {
		a := r.newAttempt(j, last)
		outcome := a.run(calls)
		switch outcome.ending {
		case succeeded:
			return r.succeed(a, success)
		case laneEnded:
			return ended
		case excused:
			if last != nil && r.stages.handling.Err() != nil { // the next process goes on counting
				return r.fail(last)
			}
			return rerun
		case failed:
		}
		last = &setback{job: j, err: outcome.err, attempts: spend(a.Number-1, outcome.err), headers: a.annotated}
		fault, retry := FaultOf(last.err), j.culprit(last.err).Retry
		isRetriedAtOnce := last.attempts == a.Number && !fault.Permanent && a.Number < retry.Attempts && a.Number <= retry.Immediate
		if !isRetriedAtOnce || r.stages.starting.Err() != nil {
			return r.fail(last)
		}
		r.monitor.Count(Retried, j.plan.Name, 0)
	}
}

func (r *run) succeed(a *Attempt, success result) step {
	// Rows first, since a saved draft may take a key and so release what is held on it.
	r.setAside(success.parked)
	a.save()
	r.change.DropTimeout(a.job.plan.Timeout.Instance, a.job.plan.Timeout.Token)
	r.record(success)
	if a.tx == nil {
		return goOn
	}
	unsettled := r.change.Unsettled()
	next := r.commitIn(a.tx)
	if next == goOn && unsettled {
		return reload
	}
	return next
}

// fail records a setback. If the message keeps its place, the jobs behind it must go to the store.
func (r *run) fail(s *setback) step {
	next := goOn
	if len(s.park(r.config.Store.Now(), r.config.DeployWait).Lines) > 0 {
		if r.positions.ensure(r.stages.waiting, s.job) != nil {
			return rerun
		}
		next = reload
	}
	r.record(result{job: s.job, setback: s})
	return next
}

// record notes that a job has been dealt with.
func (r *run) record(result result) step {
	j := result.job
	if !j.inbox.IsZero() && !j.recorded && result.event != Duplicate && result.event != Void {
		r.change.See(j.inbox, store.NameOf(j.Type()))
	}
	r.results = append(r.results, result)
	return goOn
}

func (r *run) setAside(rows []*store.Parked) {
	for _, p := range rows {
		r.change.Park(p)
	}
}

// decide sorts the job's targets into handlers to call and rows to set aside, as held, late or dead.
func (r *run) decide(j *job) (calls []call, aside []*store.Parked) {
	for i := range j.plan.Targets {
		t := &j.plan.Targets[i]
		key := store.Key{State: store.Live, Instance: t.Instance}
		if !t.keyID.IsZero() {
			key, _ = r.change.FindKey(t.keyID)
		}
		instance := r.change.Instance(key.Instance)
		if t.Unwanted || key.State != store.Live || instance != nil && (instance.Endpoint != r.config.Endpoint || instance.Saga != t.Saga) {
			instance = nil
		}
		switch {
		case t.Err != nil:
			aside = append(aside, r.asideRow(j, t, store.Dead, key))
		case t.Saga == "":
			calls = append(calls, call{Target: t})
		case instance != nil, t.Starts && (key.State == store.Free || key.State == store.Finished):
			calls = append(calls, call{Target: t, instance: instance})
		case t.StandsFor != nil:
		case key.State == store.Free:
			aside = append(aside, r.asideRow(j, t, store.Held, key))
		case t.Late != nil:
			calls = append(calls, call{Target: t, mark: new(r.markOf(t, key))})
		default:
			aside = append(aside, r.asideRow(j, t, store.Late, key))
		}
	}
	return calls, aside
}

// markOf returns the most that is known of how the instance of a late message has ended.
func (r *run) markOf(t *Target, key store.Key) store.Key {
	if t.Mark.Name != "" {
		if mark, _ := r.change.FindKey(t.Mark.ID(r.config.Endpoint, t.Saga)); mark.Instance == t.Instance {
			return mark
		}
	}
	return key
}

// asideRow is the message as it waits for one saga, while its other targets have had it.
func (r *run) asideRow(j *job, t *Target, state string, key store.Key) *store.Parked {
	p := &store.Parked{
		Message: j.Message.Message, ID: sqldb.NewID(), State: state, User: j.User, Arrival: j.arrival,
		Only: t.Saga, Attempts: int64(j.attempts), Gate: j.plan.Gate,
	}
	j.markRecorded(p)
	t.label(p)
	p.Instance = key.Instance
	switch {
	case state == store.Dead:
		failure := Failure{Reason: t.Err.Error()}
		p.Cause, p.Reason = failure.cause(), failure.String()
	case state == store.Held:
		p.Until, p.Cause = r.config.Store.Now().Add(t.Hold), "no instance has its key yet"
		p.Reason = fmt.Sprintf("saga %s has no instance with %s, and this message cannot start one", t.Saga, t.Key)
	case t.Unwanted:
		p.Cause, p.Reason = "its instance has no use for it", fmt.Sprintf("instance %s of saga %s has no use for it: it is a repeat, or its time has passed", t.Instance, t.Saga)
	case t.keyID.IsZero():
		p.Cause, p.Reason = "its instance has ended", fmt.Sprintf("saga %s has no live instance %s", t.Saga, t.Instance)
	default:
		p.Cause = "its key is " + key.State
		p.Reason = fmt.Sprintf("%s of saga %s was %s at %s", t.Key, t.Saga, key.State, key.Ended.Time().Format(time.RFC3339))
	}
	return p
}
