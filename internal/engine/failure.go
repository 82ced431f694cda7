package engine

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

// A Failure says that one of a message's targets has failed for good. From then on its failure
// handlers stand in for it, and commit together with the message's other targets.
type Failure struct {
	Target              string
	Reason, Detail      string
	Attempts            int
	Permanent, TimedOut bool
}

func decodeFailures(column string) (failures []Failure) {
	_ = json.Unmarshal([]byte(column), &failures) // the column is empty if there are none
	return failures
}

func encodeFailures(failures []Failure) string {
	if len(failures) == 0 {
		return ""
	}
	column, _ := json.Marshal(failures) // strings, numbers and bools always encode
	return string(column)
}

// fail parks the whole message after a failed attempt: to be tried again, for the failure handlers,
// or as a dead letter.
func (l *lane) fail(j *job, err error, attempt int) {
	fault, culprit, now := FaultOf(err), j.culprit(err), l.Store.Now()
	p := j.row(store.Retrying)
	if culprit.Saga != "" {
		culprit.label(p)
	}
	if !p.KeyID.IsZero() {
		p.Instance = l.change.Key(p.KeyID).Instance
	}
	failure := Failure{
		Target: culprit.Name, Reason: store.Clean(err.Error(), maxErrorText), Detail: store.Clean(fault.Detail, 2*maxErrorText),
		Attempts: attempt, Permanent: fault.Permanent, TimedOut: errors.Is(err, context.DeadlineExceeded),
	}
	p.Cause, p.Reason = failure.cause(), failure.String()
	if fault.Unsupported {
		if p.Unsupported = now; j.parked != nil && j.parked.Unsupported != 0 {
			p.Unsupported = j.parked.Unsupported
		}
	} else {
		p.Attempts = int64(attempt)
	}
	switch waited := now.Sub(p.Unsupported); {
	case fault.Unsupported && waited < l.DeployWait:
		p.Due = now.Add(min(max(waited/4, time.Second), time.Minute, l.DeployWait-waited))
	case !fault.Unsupported && !fault.Permanent && attempt < culprit.Retry.Attempts:
		if p.Due = store.Immediately; attempt > culprit.Retry.Immediate {
			p.Due = now.Add(culprit.Retry.Wait(attempt))
		}
	case !fault.Unsupported && culprit.HasStandIn:
		p.Due, p.Attempts, p.Failures = store.Immediately, 0, encodeFailures(append(slices.Clip(j.Failures), failure))
	default:
		// If it is retried, it starts with its ordinary handlers again.
		p.State, p.Unsupported, p.Failures = store.Dead, 0, ""
		if len(j.Failures) > 0 {
			p.Cause, p.Reason = j.Failures[0].cause(), j.Failures[0].String()+"\n\nWith the failure handler in its place: "+p.Reason
		}
	}
	l.park(j, p)
	j.report.err, j.report.attempt = err, attempt
}

// culprit returns the target that err is the fault of. If none is to blame, it has only a Retry.
func (j *job) culprit(err error) *Target {
	if failed, ok := errors.AsType[*targetError](err); ok {
		return failed.Target
	}
	if len(j.plan.Targets) == 1 {
		return &j.plan.Targets[0]
	}
	return &Target{Retry: j.plan.Retry}
}

// unanswered reports whether a failed target has no failure handler among the calls.
func (j *job) unanswered(calls []call) bool {
	return slices.ContainsFunc(j.Failures, func(f Failure) bool {
		return !slices.ContainsFunc(calls, func(c call) bool { return c.StandsFor != nil && c.StandsFor.Target == f.Target })
	})
}

// maxErrorText leaves room in a reason for a stack.
const maxErrorText = 4 << 10

func (f Failure) String() string { return strings.TrimSpace(f.Reason + "\n\n" + f.Detail) }

// particulars are the parts of an error that differ between like failures: quoted values, and words
// with a digit.
var particulars = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[\pL_-]*\d[\pL\d_-]*`)

// cause is the text by which dead letters are grouped.
func (f Failure) cause() string {
	line, _, _ := strings.Cut(f.Reason, "\n")
	return particulars.ReplaceAllString(line, "…")
}
