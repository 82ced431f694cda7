package saga

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence"
)

// ErrNotFound says that there is no such live instance.
var ErrNotFound = errors.New("no live instance")

// Instances reads a saga's stored instances from application code. It needs no running bus, and sees
// what has been committed.
type Instances[D any] struct {
	saga     *Definition[D]
	store    *store.Store
	endpoint string
}

// In returns the saga's instances at the endpoint that has the given queue.
func (d *Definition[D]) In(s *persistence.Store, queue string) Instances[D] {
	return Instances[D]{d, (*store.Store)(s), queue}
}

// A Snapshot is a live instance as it was when it was read.
type Snapshot[D any] struct {
	ID               string
	Data             D // in the current version
	Status           string
	Revision         int64
	Started, Updated time.Time
	Timeouts         []Timeout
}

// A Timeout is one that is pending.
type Timeout struct {
	Name    string // empty if it came from RequestTimeout
	Message string // the name of its type
	Due     time.Time
}

// An EndedError is the [ErrNotFound] of a key that is marked as finished or closed.
type EndedError struct {
	InstanceID string
	At         time.Time
	Status     string
	Closed     bool
}

func (e *EndedError) Error() string {
	return fmt.Sprintf("%v: instance %s ended at %s", ErrNotFound, e.InstanceID, e.At.Format(time.RFC3339))
}

// Unwrap returns [ErrNotFound].
func (e *EndedError) Unwrap() error { return ErrNotFound }

func endingOf(instance store.ID, at store.Instant, status, state string) EndedError {
	return EndedError{instance.String(), at.Time(), status, state == store.Closed}
}

// Find returns the live instance that has a key, given as key.Is(value). If there is none the error
// is [ErrNotFound], and an [*EndedError] while the mark of an earlier one lasts.
func (i Instances[D]) Find(ctx context.Context, value correlation.Value[D]) (*Snapshot[D], error) {
	if value.Err != nil {
		return nil, value.Err
	}
	if i.saga.key(value.Key) == nil {
		return nil, fmt.Errorf("saga %s has no key %q; use it in a rule or add saga.IndexedBy", i.saga.name, value.Key)
	}
	id := store.KeyName{Name: value.Key, Value: value.Text}.ID(i.endpoint, i.saga.name)
	loaded, err := i.load(ctx, store.Request{Keys: []store.ID{id}})
	if err != nil {
		return nil, err
	}
	key := loaded.Standing[id]
	if key.State == store.Finished || key.State == store.Closed {
		ended := endingOf(key.Instance, key.Ended, key.Outcome, key.State)
		return nil, &ended
	}
	return i.snapshot(loaded.Instances[key.Instance])
}

// Get returns the live instance with the given id, or [ErrNotFound].
func (i Instances[D]) Get(ctx context.Context, instanceID string) (*Snapshot[D], error) {
	id, err := sqldb.ParseID(instanceID)
	if err != nil {
		return nil, fmt.Errorf("%w: an instance's id is a UUID", ErrNotFound)
	}
	loaded, err := i.load(ctx, store.Request{Instances: []store.ID{id}})
	if err != nil {
		return nil, err
	}
	return i.snapshot(loaded.Instances[id])
}

func (i Instances[D]) load(ctx context.Context, r store.Request) (loaded *store.Snapshot, err error) {
	err = i.read(ctx, func(tx *sqldb.Tx) error {
		loaded, err = store.Load(tx, r)
		return err
	})
	return loaded, err
}

// read uses the transaction of a handler that has one, since the pool may have no other connection.
func (i Instances[D]) read(ctx context.Context, use func(*sqldb.Tx) error) (err error) {
	if tx := engine.TransactionIn(ctx, i.store); tx != nil {
		err = tx.Use(ctx, use)
	} else {
		err = i.store.DB().Read(ctx, use)
	}
	if err != nil {
		return fmt.Errorf("read saga %s: %w", i.saga.name, err)
	}
	return nil
}

func (i Instances[D]) snapshot(row *store.Instance) (*Snapshot[D], error) {
	if row == nil || row.Endpoint != i.endpoint || row.Saga != i.saga.name {
		return nil, ErrNotFound
	}
	s := &Snapshot[D]{ID: row.ID.String(), Status: row.Status, Revision: row.Revision, Started: row.Created.Time(), Updated: row.Updated.Time()}
	for _, t := range row.Timeouts {
		s.Timeouts = append(s.Timeouts, Timeout{t.Name, t.Type, t.Due.Time()})
	}
	if _, err := i.saga.load(row.Version, row.Data, &s.Data); err != nil {
		return nil, err
	}
	return s, nil
}

// A HistoryEntry is what one message did to an instance.
type HistoryEntry[D any] struct {
	At      time.Time
	Message RecordedMessage
	Sent    []RecordedMessage // timeouts too
	Data    D                 // afterwards, in the current version
	Status  string
	Ended   bool
}

// A RecordedMessage is a message in an instance's history.
type RecordedMessage struct {
	ID, Type string
	Body     []byte
}

// History returns, oldest first, what [Definition.KeepHistory] has kept of a live or ended instance.
func (i Instances[D]) History(ctx context.Context, instanceID string) ([]HistoryEntry[D], error) {
	id, err := sqldb.ParseID(instanceID)
	if err != nil {
		return nil, errors.New("an instance's id is a UUID")
	}
	var rows []store.Entry
	err = i.read(ctx, func(tx *sqldb.Tx) error {
		query := tx.Table("history").Where("instance = ? AND endpoint = ? AND saga = ?", id, i.endpoint, i.saga.name).Order("revision, id")
		rows, err = store.FindAs(query, store.EntryOf)
		return err
	})
	if err != nil {
		return nil, err
	}
	entries := make([]HistoryEntry[D], len(rows))
	for n, row := range rows {
		entry := &entries[n]
		entry.At, entry.Status, entry.Ended = row.At.Time(), row.Status, row.Ending != ""
		entry.Message = RecordedMessage{row.MessageID, row.Type, row.Body}
		for _, sent := range row.Sent {
			entry.Sent = append(entry.Sent, RecordedMessage{sent.ID, sent.Type, sent.Body})
		}
		_, err := i.saga.load(row.Version, row.Data, &entry.Data)
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}
