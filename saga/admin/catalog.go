package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A catalog is what each endpoint said of itself when it last started.
type catalog map[string]described

type described struct {
	store.Description
	started store.Instant
}

func readCatalog(tx *sqldb.Tx) (catalog, error) {
	all := catalog{}
	var name, text string
	var started int64
	var damaged error
	err := tx.Each([]any{&name, &text, &started}, func() {
		d := described{started: store.Instant(started)}
		if err := json.Unmarshal([]byte(text), &d.Description); err != nil {
			damaged = fmt.Errorf("read the description of endpoint %s: %w", name, err)
		}
		all[name] = d
	}, "SELECT name, description, started FROM {endpoints} ORDER BY name")
	if err != nil {
		return nil, err
	}
	return all, damaged
}

// saga returns the zero description for a saga that the endpoint no longer runs.
func (c catalog) saga(endpoint, name string) store.SagaDescription {
	sagas := c[endpoint].Sagas
	if at := slices.IndexFunc(sagas, func(s store.SagaDescription) bool { return s.Name == name }); at >= 0 {
		return sagas[at]
	}
	return store.SagaDescription{}
}

// Names returns the names of each endpoint's sagas, in order. Unlike [Client.Status] it counts
// nothing, so it is quick on a store of any size.
func (c *Client) Names(ctx context.Context) (map[string][]string, error) {
	return read(ctx, c, func(tx *sqldb.Tx) (map[string][]string, error) {
		all, err := readCatalog(tx)
		if err != nil {
			return nil, err
		}
		names := map[string][]string{}
		for endpoint, d := range all {
			names[endpoint] = views(d.Sagas, func(s *store.SagaDescription) string { return s.Name })
		}
		add := func(endpoint string, sagas ...string) {
			sagas = slices.DeleteFunc(append(sagas, names[endpoint]...), func(name string) bool { return name == "" })
			names[endpoint] = slices.Compact(slices.Sorted(slices.Values(sagas)))
		}
		senders, err := distinct(tx, "{outbox}", "endpoint", where("true"), unlimited)
		if err != nil {
			return nil, err
		}
		for _, endpoint := range append(senders, slices.Collect(maps.Keys(all))...) {
			add(endpoint)
		}
		stored, err := liveSagas(tx)
		for _, state := range states {
			if err != nil {
				return nil, err
			}
			var parked []sagaName
			parked, err = sagasIn(tx, "{parked}", where("state = ?", string(state)))
			stored = append(stored, parked...)
		}
		for _, n := range stored {
			add(n.endpoint, n.saga)
		}
		return names, err
	})
}

// distinct returns up to limit values of a column, in order. It hops along an index from one value
// to the next, so its cost does not grow with the rows.
func distinct(tx *sqldb.Tx, table, column string, c condition, limit int) (values []string, err error) {
	for next := c; len(values) < limit; {
		var value string
		found := false
		err := tx.Each([]any{&value}, func() { found = true },
			"SELECT "+column+" FROM "+table+" WHERE "+next.text+" ORDER BY "+column+" LIMIT 1", next.args...)
		if err != nil || !found {
			return values, err
		}
		values, next = append(values, value), c.and(column+" > ?", value)
	}
	return values, nil
}

// unlimited is the limit for names that come from code, and so are few.
const unlimited = 1 << 30

// A sagaName is one saga at one endpoint.
type sagaName struct{ endpoint, saga string }

func (n sagaName) instances() condition {
	return where("endpoint = ? AND saga = ?", n.endpoint, n.saga)
}

// liveSagas returns, in order, the sagas that have instances, whether or not any build still runs them.
func liveSagas(tx *sqldb.Tx) ([]sagaName, error) { return sagasIn(tx, "{instances}", where("true")) }

func sagasIn(tx *sqldb.Tx, table string, c condition) (names []sagaName, err error) {
	endpoints, err := distinct(tx, table, "endpoint", c, unlimited)
	if err != nil {
		return nil, err
	}
	for _, endpoint := range endpoints {
		sagas, err := distinct(tx, table, "saga", c.and("endpoint = ?", endpoint), unlimited)
		if err != nil {
			return nil, err
		}
		for _, saga := range sagas {
			names = append(names, sagaName{endpoint, saga})
		}
	}
	return names, nil
}

// maxStatuses bounds the work on a saga that puts particulars, such as an amount, in its statuses.
const maxStatuses = 100

// A shelf is a run of the instances' index: those of a saga with one status, or with all from it on.
type shelf struct {
	condition
	status string
	isRest bool
}

func shelvesOf(tx *sqldb.Tx, n sagaName) ([]shelf, error) {
	statuses, err := distinct(tx, "{instances}", "status", n.instances(), maxStatuses+1)
	shelves := views(statuses, func(status *string) shelf { return shelf{n.instances().and("status = ?", *status), *status, false} })
	if len(shelves) > maxStatuses {
		shelves[maxStatuses] = shelf{condition: n.instances().and("status >= ?", statuses[maxStatuses]), isRest: true}
	}
	return shelves, err
}
