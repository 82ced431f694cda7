package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// A call is a handler that is to run, with the instance or the mark that it gets.
type call struct {
	*Target
	instance *store.Instance // nil for a new one
	mark     *store.Key      // set if the message is late
}

// apply adds the job's outcome to the change, whatever it is. It reports whether the lane can go on.
func (l *lane) apply(j *job) bool {
	j.report = report{}
	switch {
	case !j.holdEnd.IsZero():
		l.endHold(j)
	case !j.inbox.IsZero() && slices.Contains(l.seen, j.inbox):
		j.report.event = Duplicate
	case j.planErr != nil:
		l.fail(j, j.planErr, j.attempts()+1)
	default:
		return l.handle(j)
	}
	l.record(j)
	return true
}

// record notes that the job has been dealt with.
func (l *lane) record(j *job) {
	if j.parked != nil {
		l.change.Take(j.parked)
	}
	if !j.inbox.IsZero() && j.report.event != Duplicate && j.report.event != Void {
		l.change.See(j.inbox)
		l.seen = append(l.seen, j.inbox)
	}
	l.applied++
}

func (j *job) attempts() int {
	if j.parked == nil {
		return 0
	}
	return int(j.parked.Attempts)
}

// handle runs the job's handlers until they succeed or it is time to park the message.
func (l *lane) handle(j *job) bool {
	calls, aside := l.decide(j)
	if j.unanswered(calls) {
		l.fail(j, Permanentf("there is no live instance to tell"), j.attempts())
		l.record(j)
		return true
	}
	var a *Attempt    // nil if no handler runs
	var earlier error // of an attempt that is not in the store yet
	for number := j.attempts() + 1; len(calls) > 0; number++ {
		a = &Attempt{Message: &j.Message, Name: j.plan.Name, Number: number, lane: l, job: j}
		err := a.run(calls)
		if a.void && earlier != nil && l.handling.Err() != nil { // the next process goes on counting
			l.fail(j, earlier, number-1)
			l.record(j)
			return false
		}
		if a.void {
			l.setback = true
			return false
		}
		if err == nil {
			j.report.event = Handled
			j.report.timeoutDue = calls[0].timeoutDue()
			break
		}
		fault, retry := FaultOf(err), j.culprit(err).Retry
		if fault.Permanent || fault.Unsupported || number >= retry.Attempts || number > retry.Immediate || l.receiving.Err() != nil {
			l.fail(j, err, number)
			l.record(j)
			return !j.plan.Alone || l.flush() == nil
		}
		earlier = err
		l.monitor.Count(Retried, j.plan.Name, 0)
	}
	if len(calls)+len(aside) == 0 {
		j.report.event = Void
	}
	// Rows first, since a saved draft may take a key and so release what is held on it.
	for _, p := range aside {
		l.setAside(j, p)
	}
	if a != nil {
		a.save(j)
	}
	l.record(j)
	if a == nil || !a.shared && !j.plan.Alone {
		return true
	}
	unsettled := l.change.Unsettled()
	err := l.flush()
	if a.shared && err != nil && !errors.Is(err, errLost) && (sqldb.IsRejection(err) || !j.excused()) {
		// The handler is at fault. The lane loads again, and parks the message then.
		j.planErr = fmt.Errorf("the handler's transaction did not commit: %w", err)
	}
	return err == nil && !unsettled
}

// decide sorts the job's targets into handlers to call and rows to set aside, as held or late.
// A timeout that is no longer pending is in neither.
func (l *lane) decide(j *job) (calls []call, aside []*store.Parked) {
	for i := range j.plan.Targets {
		t := &j.plan.Targets[i]
		key := store.Key{State: store.Live, Instance: t.Instance}
		if !t.keyID.IsZero() {
			key = l.change.Key(t.keyID)
		}
		instance := l.change.Instance(key.Instance)
		if t.Unwanted || key.State != store.Live || instance != nil && (instance.Endpoint != l.Endpoint || instance.Saga != t.Saga) {
			instance = nil
		}
		switch {
		case t.Err != nil:
			aside = append(aside, l.asideRow(j, t, store.Dead, key))
		case t.Saga == "":
			calls = append(calls, call{Target: t})
		case !t.Token.IsZero() && (instance == nil || !slices.ContainsFunc(instance.Timeouts, t.isTimeout)):
		case instance != nil, t.Starts && (key.State == store.Free || key.State == store.Finished):
			calls = append(calls, call{Target: t, instance: instance})
		case t.StandsFor != nil:
		case key.State == store.Free:
			aside = append(aside, l.asideRow(j, t, store.Held, key))
		case t.Late != nil:
			mark := l.markOf(t, key)
			calls = append(calls, call{Target: t, mark: &mark})
		default:
			aside = append(aside, l.asideRow(j, t, store.Late, key))
		}
	}
	return calls, aside
}

// markOf returns the most that is known of how the instance of a late message has ended.
func (l *lane) markOf(t *Target, key store.Key) store.Key {
	if t.Mark.Name != "" {
		if mark := l.change.Key(t.Mark.ID(l.Endpoint, t.Saga)); mark.Instance == t.Instance {
			return mark
		}
	}
	return key
}

func (t *Target) isTimeout(timeout store.Timeout) bool { return timeout.Token == t.Token }

// timeoutDue returns when the call's timeout was due, or 0 if it is none.
func (c call) timeoutDue() store.Instant {
	if c.Token.IsZero() {
		return 0
	}
	return c.instance.Timeouts[slices.IndexFunc(c.instance.Timeouts, c.isTimeout)].Due
}

// asideRow is the message as it waits for one saga, while its other targets have had it.
func (l *lane) asideRow(j *job, t *Target, state string, key store.Key) *store.Parked {
	p := j.row(state)
	p.ID, p.Revision, p.Only, p.Failures = sqldb.NewID(), 0, t.Saga, ""
	t.label(p)
	p.Instance = key.Instance
	switch {
	case state == store.Dead:
		failure := Failure{Reason: t.Err.Error()}
		p.Cause, p.Reason = failure.cause(), failure.String()
	case state == store.Held:
		p.Until, p.Cause = l.Store.Now().Add(t.Hold), "no instance has its key yet"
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

func (l *lane) setAside(j *job, p *store.Parked) {
	l.park(j, p)
	if p.State != store.Held {
		return
	}
	// The end of the hold goes through the queue, so after downtime it waits behind what came in time.
	headers := map[string]string{transport.HeaderID: p.ID.String(), transport.HeaderType: typeHoldEnded, headerHeldKey: p.KeyID.String()}
	body, _ := json.Marshal(heldLabel{p.Type, p.MessageID, p.Saga, p.Value}) // strings always encode
	l.change.Send(&store.Outgoing{
		ID: p.ID, Due: p.Until,
		Outgoing: transport.Outgoing{Queue: l.Endpoint, Message: transport.Message{Headers: headers, Body: body}},
	})
}

func (l *lane) endHold(j *job) {
	if row := l.holds[j.holdEnd]; row.State == store.Held {
		l.change.EndHold(j.holdEnd, row.Revision)
		delete(l.holds, j.holdEnd)
		var held heldLabel
		_ = json.Unmarshal(j.Body, &held) // at worst the log says less
		j.report.parked = []*store.Parked{{
			ID: j.holdEnd, State: store.Dead, Cause: store.HoldEnded,
			Type: held.Type, MessageID: held.MessageID, Saga: held.Saga, KeyName: store.KeyName{Value: held.Key},
		}}
	}
}

func (l *lane) park(j *job, p *store.Parked) {
	l.change.Park(p)
	j.report.parked = append(j.report.parked, p)
}
