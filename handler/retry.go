package handler

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/engine"
)

// Retry says how a failing handler is tried again. The defaults give three runs at once and seven
// more over about ten minutes. Conflicts, outages, deploys and shutdown spend no attempt.
type Retry struct {
	// Attempts is how many runs there are in all. The default is 10; 1 means no retry.
	Attempts int
	// Immediate is how many retries follow at once. The default is 2; a negative number means none.
	// The later ones wait in the store, and so do the instance's later messages.
	Immediate int
	// Delay is the first wait, 5 seconds by default. Each is twice the last, less up to a quarter.
	Delay time.Duration
	// MaxDelay is the longest wait. The default is 5 minutes, or Delay if that is longer.
	MaxDelay time.Duration
}

func defaultRetry() Retry {
	return Retry{Attempts: 10, Immediate: 2, Delay: 5 * time.Second, MaxDelay: 5 * time.Minute}
}

// Wait returns how long to wait after the given failed attempt, counting from 1, and false if there
// is to be no other.
func (r Retry) Wait(attempt int) (time.Duration, bool) {
	r, _ = r.or(defaultRetry())
	return engine.Retry(r).Wait(attempt), attempt < r.Attempts
}

// or fills in the fields that are zero.
func (r Retry) or(fallback Retry) (Retry, error) {
	if r.Attempts < 0 || r.Delay < 0 || r.MaxDelay < 0 {
		return fallback, errors.New("a Retry's Attempts, Delay and MaxDelay cannot be negative")
	}
	r.Attempts, r.Immediate, r.Delay = cmp.Or(r.Attempts, fallback.Attempts), cmp.Or(r.Immediate, fallback.Immediate), cmp.Or(r.Delay, fallback.Delay)
	r.MaxDelay = cmp.Or(r.MaxDelay, max(r.Delay, fallback.MaxDelay))
	return r, nil
}

// Permanent marks an error that trying again cannot mend. The message goes straight to its failure
// handlers, or becomes a dead letter. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &engine.Fault{Err: err, Permanent: true}
}

// IsPermanent reports whether err, or an error that it wraps, came from [Permanent].
func IsPermanent(err error) bool { return engine.FaultOf(err).Permanent }

// Unsupported marks an error that says this build cannot handle the message, though another may. It
// spends no attempt: the message waits for up to [Config.DeployWait]. Unsupported(nil) is nil.
func Unsupported(err error) error {
	if err == nil {
		return nil
	}
	return &engine.Fault{Err: err, Unsupported: true}
}

// TryLater returns the error by which a handler steps aside: nothing that it did has any effect, no
// attempt is spent, and the message is tried again after so long. Its instance's later messages pass it
// meanwhile, so this is how to wait for one of them. There is no limit on how often a handler may do so.
func TryLater(after time.Duration) error {
	after = max(after, time.Millisecond)
	return &engine.Fault{Err: fmt.Errorf("its handler asked to be tried again after %s", after), Later: after}
}
