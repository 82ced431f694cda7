package sagatest

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/saga"
)

// Instances finds a saga's live instances, at any endpoint. To find one by key, or to read its
// history, use definition.In(f.Store(), sagatest.Queue).
func Instances[D any](f *Fixture, definition *saga.Definition[D]) Found[*saga.Snapshot[D]] {
	f.t.Helper()
	rows, err := f.instanceRows()
	f.must(err)
	found := Found[*saga.Snapshot[D]]{fixture: f, what: "instances of " + definition.Name()}
	for _, row := range rows {
		if row.Saga == definition.Name() {
			snapshot, err := definition.In(f.store, row.Endpoint).Get(context.Background(), row.ID.String())
			f.must(err)
			found.values = append(found.values, snapshot)
		}
	}
	return found
}

func (f *Fixture) instanceRows() (rows []store.Instance, err error) {
	err = f.rows().DB().Read(context.Background(), func(tx *sqldb.Tx) error {
		rows, err = store.FindAs(tx.Table("instances").Order("created, id"), store.InstanceOf)
		return err
	})
	return rows, err
}

// Seed stores a live instance of a running saga, under the keys in its data and with no timeouts,
// and returns its id. Messages that were held for those keys go to it.
func Seed[D any](f *Fixture, definition *saga.Definition[D], data D) string {
	f.t.Helper()
	ctx := context.Background()
	e, version := f.host(definition.Name())
	text, err := jsonx.Marshal(&data)
	f.must(err)
	draft := &store.Draft{IsNew: true, Instance: store.Instance{ID: sqldb.NewID(), Saga: definition.Name(), Version: version, Data: string(text)}}
	change := f.rows().NewChange(e.Endpoint, e.Retention)
	change.Save(draft, "")
	_, err = f.rows().Commit(ctx, []*store.Change{change}, store.CommitOptions{})
	f.must(err)
	_, err = definition.In(f.store, e.Endpoint).Reindex(ctx)
	f.must(err)
	loaded, err := f.rows().Load(ctx, store.Request{Instances: []store.ID{draft.ID}})
	if f.must(err); loaded.Instances[draft.ID] != nil && len(loaded.Instances[draft.ID].Keys) == 0 {
		f.t.Fatalf("sagatest: the seeded data sets no key of saga %s, so no message could find it", definition.Name())
	}
	f.journal.add("%s is seeded with %s %s", e.Endpoint, definition.Name(), excerpt(text))
	f.Settle()
	return draft.ID.String()
}

// host returns the one endpoint that runs a saga, and the version of its data there.
func (f *Fixture) host(name string) (host *endpoint, version int64) {
	f.t.Helper()
	hosts := 0
	for _, e := range f.endpoints {
		sagas := e.Description.Sagas
		if at := slices.IndexFunc(sagas, func(s store.SagaDescription) bool { return s.Name == name }); at >= 0 {
			host, version, hosts = e, sagas[at].Version, hosts+1
		}
	}
	if hosts != 1 {
		f.t.Fatalf("sagatest: %d endpoints run saga %s, and Seed needs just one to", hosts, name)
	}
	return host, version
}
