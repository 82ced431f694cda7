package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

// A Message is what the router sees. It always has an id.
type Message struct {
	transport.Message
	User string
	// Admitted is set if the message has been let in before, and now returns from the store.
	Admitted bool
	// Only, if set, is the one saga that the message has yet to reach.
	Only     string
	Failures []Failure
}

// A Plan is what to do with one message.
type Plan struct {
	// Name is the message's type under its current name, or empty if it is unknown.
	Name    string
	Targets []Target
	// Identity, if set, stands in the inbox in place of the message id.
	Identity string
	// Unadmitted keeps the id out of the inbox, so that a forged message cannot pass a genuine one
	// off as its duplicate.
	Unadmitted bool

	// Retry is the policy for failures that are no target's.
	Retry Retry
	Limit int  // on messages of this Name being handled at once; 0 is none
	Alone bool // the lane's earlier messages commit before it runs, and it commits before later ones
}

// A Target is one handler of a message: a plain one, or a saga's, reached by Key or by Instance.
type Target struct {
	// Name tells the target from the message's others, in any process.
	Name     string
	Saga     string
	Key      store.KeyName
	Instance store.ID
	// Unwanted makes the message late even if Instance is live.
	Unwanted bool
	// Mark, if set, is a key of Instance, whose row tells Late how that has ended.
	Mark store.KeyName
	// Token, if set, is a timeout that the instance must still list.
	Token    store.ID
	Starts   bool
	Hold     time.Duration
	Retry    Retry
	Deadline time.Duration
	// History is how long to keep an entry of what the handler did; 0 keeps none.
	History time.Duration

	// Err, if set, makes the message a dead letter for this saga alone.
	Err error
	// HasStandIn sends the message round again if this target fails for good, with a Failure added.
	// StandsFor is set on the failure handlers that then take its place.
	HasStandIn bool
	StandsFor  *Failure

	// Run calls the handler. The draft is nil for a plain one.
	Run func(context.Context, *Attempt, *store.Draft) error
	// Late, if set, takes the message when the instance has ended. The mark has only an Instance if
	// the message did not come by a key and Mark does not lead to one.
	Late func(ctx context.Context, a *Attempt, mark store.Key) error

	keyID store.ID
}

// Retry is a retry policy with every field filled in.
type Retry struct {
	Attempts, Immediate int
	Delay, MaxDelay     time.Duration
}

// Wait returns how long to wait after the given failed attempt, counting from 1.
func (r Retry) Wait(attempt int) time.Duration {
	if attempt <= r.Immediate {
		return 0
	}
	return backoff(r.Delay, r.MaxDelay, attempt-max(r.Immediate, 0))
}

// backoff doubles from first up to limit, and takes off up to a quarter so that waits spread out.
func backoff(first, limit time.Duration, try int) time.Duration {
	wait := first
	for ; try > 1 && wait < limit; try-- {
		wait *= 2
	}
	wait = min(wait, limit)
	return wait - rand.N(wait/4+1)
}

// A Fault is an error that tells the engine how to treat it.
type Fault struct {
	Err error
	// Permanent spends all attempts.
	Permanent bool
	// Unsupported spends none: the message waits for a build that knows what to do with it.
	Unsupported bool
	// Detail is stored with the message and never logged, so it may quote the message.
	Detail string
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// Permanentf returns a permanent error.
func Permanentf(format string, args ...any) error {
	return &Fault{Err: fmt.Errorf(format, args...), Permanent: true}
}

// Unsupportedf returns an error that makes the message wait for another build.
func Unsupportedf(format string, args ...any) error {
	return &Fault{Err: fmt.Errorf(format, args...), Unsupported: true}
}

// FaultOf gathers the marks on err and on all that it wraps.
func FaultOf(err error) Fault {
	all := Fault{Err: err}
	for f := (*Fault)(nil); errors.As(err, &f); err = f.Err {
		all.Permanent = all.Permanent || f.Permanent
		all.Unsupported = all.Unsupported || f.Unsupported
		all.Detail += f.Detail
	}
	return all
}

// Protect calls the user's code, and turns a panic into an error with the stack as its detail.
func Protect(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil && err != nil {
			err = fmt.Errorf("the returned error, a %T, is or wraps a nil pointer; return a plain nil for success: %v", err, cause)
		} else if cause != nil {
			err = &Fault{Err: fmt.Errorf("panic: %v", cause), Detail: string(debug.Stack())}
		}
	}()
	if err = call(); err != nil {
		// The error's methods are the user's code too, and elsewhere their panic would end the process.
		_, _ = err.Error(), errors.Is(err, errLost)
	}
	return err
}
