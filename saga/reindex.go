package saga

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence/model"
)

const (
	reindexPage  = 100
	reindexTries = 50
	// maxReported keeps the error of a Reindex readable.
	maxReported = 10
)

// Reindex indexes stored instances under a key that has been added to the saga; without it, each is
// indexed when it next gets a message. It returns how many it changed. It is safe beside running
// buses and may be run again. An instance that cannot be indexed, as when another has the same value,
// is left as it is and named in the error, and the rest go on.
func (i Instances[D]) Reindex(ctx context.Context) (changed int, err error) {
	if err := i.saga.check(); err != nil {
		return 0, err
	}
	var failures []error
	// The concatenation keeps the planner on the primary key, which is in the order that we want.
	for after := (store.ID{15: 1}); ; {
		var page []store.ID
		err := i.store.DB().Read(ctx, func(tx *sqldb.Tx) error {
			return tx.Table("instances").Model(&model.Instance{}).Where("id > ? AND endpoint || '' = ? AND saga = ?", after, i.endpoint, i.saga.name).
				Order("id").Limit(reindexPage).Pluck("id", &page).Error
		})
		if err == nil && len(page) == 0 {
			break
		}
		if err == nil {
			after = page[len(page)-1]
			err = i.reindexPage(ctx, page, &changed, &failures)
		}
		if err != nil {
			return changed, fmt.Errorf("reindex saga %s: %w", i.saga.name, err)
		}
	}
	if len(failures) > 0 {
		return changed, fmt.Errorf("reindex saga %s: %d instances are not indexed: %w", i.saga.name, len(failures), errors.Join(failures[:min(len(failures), maxReported)]...))
	}
	return changed, nil
}

// reindexPage tries again those that lose to a running bus, or whose new key has a row already.
func (i Instances[D]) reindexPage(ctx context.Context, ids []store.ID, changed *int, failures *[]error) error {
	wanted := map[store.ID][]store.Key{}
	for try := range reindexTries {
		request := store.Request{Instances: slices.Clone(ids)}
		for _, id := range ids {
			for _, key := range wanted[id] {
				request.Keys = append(request.Keys, key.ID)
			}
		}
		loaded, err := i.store.Load(ctx, request)
		if err != nil {
			return err
		}
		var changes []*store.Change
		var owners []store.ID
		for _, id := range ids {
			change, err := i.reindexOne(loaded, id, wanted[id])
			if err != nil {
				*failures = append(*failures, fmt.Errorf("instance %s: %w", id, err))
			} else if change != nil {
				changes, owners, wanted[id] = append(changes, change), append(owners, id), append(wanted[id], change.Assumed()...)
			}
		}
		if len(changes) == 0 {
			return nil
		}
		outcomes, err := i.store.Commit(ctx, changes, store.CommitOptions{})
		if sqldb.IsContention(err) {
			ids = owners
			continue
		}
		if err != nil {
			return err
		}
		ids = nil
		for n, outcome := range outcomes {
			if outcome != store.Written {
				ids = append(ids, owners[n])
			} else {
				*changed++
			}
		}
		if len(ids) == 0 {
			return nil
		}
		time.Sleep(time.Duration(try) * time.Millisecond)
	}
	for _, id := range ids {
		*failures = append(*failures, fmt.Errorf("instance %s is too busy; run Reindex again", id))
	}
	return nil
}

// reindexOne returns nil if there is nothing to change. It leaves the stored data and its version alone.
func (i Instances[D]) reindexOne(loaded *store.Snapshot, id store.ID, wanted []store.Key) (*store.Change, error) {
	row := loaded.Instances[id]
	if row == nil {
		return nil, nil
	}
	draft := &store.Draft{Instance: *row}
	err := engine.Protect(func() error {
		var data D
		if _, err := i.saga.load(row.Version, row.Data, &data); err != nil {
			return err
		}
		return i.saga.index(&data, draft)
	})
	if err != nil || slices.Equal(draft.Keys, row.Keys) {
		return nil, err
	}
	change := i.store.NewChange(i.endpoint, store.DefaultRetention)
	change.CopyInstance(row)
	for _, key := range wanted {
		change.CopyKey(loaded, key.ID, key.Saga, key.KeyName)
	}
	if err := change.CheckKeys(draft); err != nil {
		return nil, err
	}
	change.Save(draft, "")
	return change, nil
}
