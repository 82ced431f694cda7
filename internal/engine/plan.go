package engine

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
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
	Only string
	// Failures are the handlers that have failed for good. The router drops those that it cannot place.
	Failures []Failure
}

// A Plan is what to do with one message.
type Plan struct {
	// Name is the message's type under its current name, or empty if it is unknown.
	Name string
	// Names are that and its former names, as the inbox has them.
	Names   []store.Name
	Targets []Target
	// Timeout is set if the message is one. It is dropped unless its instance still lists it.
	Timeout struct{ Instance, Token store.ID }
	// Identity, if set, stands in the inbox in place of the message id.
	Identity string
	// Unadmitted keeps the id out of the inbox, so that a forged message cannot pass a genuine one
	// off as its duplicate.
	Unadmitted bool

	// Retry is the policy for failures that are no target's.
	Retry Retry
	// Gate, if set, names the limit in Config.Limits that the message runs under.
	Gate  string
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
	Mark     store.KeyName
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
	return flow.Backoff(r.Delay, r.MaxDelay, attempt-max(r.Immediate, 0))
}
