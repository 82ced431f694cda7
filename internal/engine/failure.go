package engine

import (
	"cmp"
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

// A setback is why a message's handlers have not succeeded, and how many attempts it has spent.
type setback struct {
	job      *job
	err      error
	attempts int
	headers  map[string]string // nil unless the attempts have added to the message's
}

// park returns the row of a message after a setback: to be tried again, for its failure handlers, or dead.
func (s *setback) park(now store.Instant, deployWait time.Duration) *store.Parked {
	j := s.job
	fault, culprit := FaultOf(s.err), j.culprit(s.err)
	failure := Failure{
		Target: culprit.Name, Reason: store.Clean(s.err.Error(), maxErrorText), Detail: store.Clean(fault.Detail, 2*maxErrorText),
		Attempts: s.attempts, Permanent: fault.Permanent, TimedOut: errors.Is(s.err, context.DeadlineExceeded),
	}
	p := j.asRow()
	p.State, p.Cause, p.Reason, p.Attempts = store.Retrying, failure.cause(), failure.String(), int64(s.attempts)
	p.Deaths, p.Excuses = 0, 0
	j.markRecorded(p)
	if s.headers != nil {
		p.Headers = s.headers
	}
	if culprit.Saga != "" {
		culprit.label(p)
	}
	unsupportedSince := cmp.Or(p.Unsupported, now)
	p.Unsupported = 0

	switch waited := now.Sub(unsupportedSince); {
	case fault.Later > 0:
		p.State, p.Due, p.Lines = store.Waiting, now.Add(fault.Later), nil
	case fault.Unsupported && waited < deployWait:
		p.Unsupported, p.Due = unsupportedSince, now.Add(min(max(waited/4, time.Second), time.Minute, deployWait-waited))
	case !fault.Unsupported && !fault.Permanent && s.attempts < culprit.Retry.Attempts:
		p.Due = now.Add(culprit.Retry.Wait(s.attempts))
	case !fault.Unsupported && culprit.HasStandIn:
		p.Due, p.Attempts, p.Failures = now, 0, encodeFailures(append(slices.Clip(j.Failures), failure))
	default:
		// If it is retried, it starts with its ordinary handlers again.
		p.State, p.Failures, p.Lines = store.Dead, "", nil
		if len(j.Failures) > 0 {
			p.Cause, p.Reason = j.Failures[0].cause(), j.Failures[0].String()+"\n\nWith the failure handler in its place: "+p.Reason
		}
	}
	return p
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
