package durable

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/workflow"
)

// Instances lets application code see and steer a workflow's instances. It needs no running bus.
type Instances[S any] struct {
	sagas       saga.Instances[data[S]]
	name, queue string
}

// In returns the workflow's instances at the endpoint that has the given queue.
func (d *Definition[S]) In(store *persistence.Store, queue string) Instances[S] {
	return Instances[S]{d.saga.In(store, queue), d.Name(), queue}
}

// A Snapshot is a live instance as it was when it was read.
type Snapshot[S any] struct {
	ID      string
	State   S
	Version int
	// Checkpoint has the Status, the current Step, and any Failure or Obstacle. An instance is Running
	// while it makes a call, or waits to try one again.
	workflow.Checkpoint
	// Awaits are the names of the messages that the step still waits for.
	Awaits []string
	// Deadline is when the wait times out, the sleep ends or the call is next tried; zero for never.
	Deadline time.Time
	// Attempts counts the failures of the current call, of which LastError is the latest.
	Attempts         int
	LastError        *workflow.Failure
	Started, Updated time.Time
}

// Find returns the live instance that has a key, given as key.Is(value). If there is none the error is
// [saga.ErrNotFound]. If one has ended it is a [*saga.EndedError] too, with the Status "completed",
// "failed at step: reason" or "cancelled at step: reason".
func (i Instances[S]) Find(ctx context.Context, key correlation.Value[S]) (*Snapshot[S], error) {
	return snapshotOf(i.sagas.Find(ctx, correlation.Value[data[S]]{Key: key.Key, Text: key.Text, Err: key.Err}))
}

// Get returns the live instance with the given id, or [saga.ErrNotFound].
func (i Instances[S]) Get(ctx context.Context, instanceID string) (*Snapshot[S], error) {
	return snapshotOf(i.sagas.Get(ctx, instanceID))
}

func snapshotOf[S any](found *saga.Snapshot[data[S]], err error) (*Snapshot[S], error) {
	if err != nil {
		return nil, err
	}
	d := &found.Data
	s := &Snapshot[S]{ID: found.ID, State: d.State, Version: d.Version, Checkpoint: d.Checkpoint, Started: found.Started, Updated: found.Updated}
	if p := d.Pending; p != nil {
		s.Awaits, s.Deadline, s.Attempts, s.LastError = p.Awaits, p.Deadline, p.Attempts, p.LastError
		if p.Kind == flowshape.KindCall {
			s.Status = workflow.Running
		}
	}
	return s, nil
}

// A Sender is a [handler.Bus], a [handler.Client], or the result of [handler.Sender.In].
type Sender interface {
	Send(ctx context.Context, queue string, message handler.Message, options ...handler.SendOption) error
}

// Cancel sends an instance a message to stop and undo its finished steps. If it is no longer
// [workflow.Checkpoint.Cancellable] when that arrives, the message is parked as late.
func (i Instances[S]) Cancel(ctx context.Context, via Sender, instanceID, reason string) error {
	return via.Send(ctx, i.queue, flowshape.Cancel{Instance: instanceID, Reason: reason}, handler.WithHeader(wiring.HeaderSaga, i.name))
}

// Retry sends an instance that is [workflow.Stuck] a message to try its step again.
func (i Instances[S]) Retry(ctx context.Context, via Sender, instanceID string) error {
	return via.Send(ctx, i.queue, flowshape.Retry{Instance: instanceID}, handler.WithHeader(wiring.HeaderSaga, i.name))
}
