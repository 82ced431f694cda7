package engine

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

// fail parks the whole message after a failed attempt: to be tried again, for the failure handlers,
// or as a dead letter.
func (l *lane) fail(j *job, err error, attempt int) {
	fault, retry, now := FaultOf(err), j.retryAfter(err), l.Store.Now()
	p := j.row(store.Retrying)
	if failed := (*targetError)(nil); errors.As(err, &failed) && failed.Saga != "" {
		failed.label(p)
	}
	if !p.KeyID.IsZero() {
		p.Instance = l.change.Key(p.KeyID).Instance
	}
	p.Cause, p.Reason = causeOf(err), strings.TrimSpace(store.Clean(err.Error(), maxErrorText)+"\n\n"+fault.Detail)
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
	case !fault.Unsupported && !fault.Permanent && attempt < retry.Attempts:
		if p.Due = store.Immediately; attempt > retry.Immediate {
			p.Due = now.Add(retry.Wait(attempt))
		}
	case !fault.Unsupported && j.plan.HasFailureHandlers:
		p.Due, p.Attempts, p.Failure = store.Immediately, 0, p.Reason
	case j.Failure != "":
		p.State, p.Failure = store.Dead, ""
		p.Cause, p.Reason = causeOf(errors.New(j.Failure)), j.Failure+"\n\nThe failure handler did not take it: "+p.Reason
	default:
		p.State, p.Unsupported = store.Dead, 0
	}
	l.park(j, p)
	j.report.err = err
}

// retryAfter returns the policy of the handler that failed.
func (j *job) retryAfter(err error) Retry {
	if failed := (*targetError)(nil); errors.As(err, &failed) {
		return failed.Retry
	}
	if len(j.plan.Targets) > 0 {
		return j.plan.Targets[0].Retry
	}
	return j.plan.Retry
}

// maxErrorText leaves room in a reason for a stack.
const maxErrorText = 4 << 10

// particulars are the parts of an error that differ between like failures: quoted values, and words
// with a digit.
var particulars = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[\pL_-]*\d[\pL\d_-]*`)

// causeOf is the text by which dead letters are grouped.
func causeOf(err error) string {
	line, _, _ := strings.Cut(store.Clean(err.Error(), maxErrorText), "\n")
	return particulars.ReplaceAllString(line, "…")
}
