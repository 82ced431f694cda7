package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence/model"
)

// A catalog is what each endpoint said of itself when it last started.
type catalog map[string]described

type described struct {
	store.Description
	started store.Instant
}

func readCatalog(tx *sqldb.Tx) (catalog, error) {
	var rows []model.Endpoint
	err := tx.Table("endpoints").Order("name").Find(&rows).Error
	if err != nil {
		return nil, err
	}
	all := catalog{}
	for _, row := range rows {
		d := described{started: store.Instant(row.Started)}
		err := json.Unmarshal([]byte(row.Description), &d.Description)
		if err != nil {
			return nil, fmt.Errorf("read the description of endpoint %s: %w", row.Name, err)
		}
		all[row.Name] = d
	}
	return all, nil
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
		senders, err := distinct(outboxTable.query(tx), "endpoint", unlimited)
		if err != nil {
			return nil, err
		}
		for _, endpoint := range append(senders, slices.Collect(maps.Keys(all))...) {
			add(endpoint)
		}
		stored, err := liveSagas(tx)
		if err != nil {
			return nil, err
		}
		for _, state := range states {
			parked, err := sagasIn(parkedTable.query(tx).Where("state = ?", string(state)))
			if err != nil {
				return nil, err
			}
			stored = append(stored, parked...)
		}
		for _, n := range stored {
			add(n.endpoint, n.saga)
		}
		return names, nil
	})
}

// distinct returns up to limit values of a column, in order. It hops along an index from one value
// to the next, so its cost does not grow with the rows.
func distinct(query *gorm.DB, column string, limit int) (values []string, err error) {
	query = reusable(query)
	for rest := query; len(values) < limit; {
		var first []string
		err := rest.Order(column).Limit(1).Pluck(column, &first).Error
		if err != nil || len(first) == 0 {
			return values, err
		}
		values = append(values, first[0])
		rest = query.Where(column+" > ?", first[0])
	}
	return values, nil
}

// unlimited is the limit for names that come from code, and so are few.
const unlimited = 1 << 30

// A sagaName is one saga at one endpoint.
type sagaName struct{ endpoint, saga string }

func (n sagaName) instances(tx *sqldb.Tx) *gorm.DB {
	return instanceTable.query(tx).Where("endpoint = ? AND saga = ?", n.endpoint, n.saga)
}

// liveSagas returns, in order, the sagas that have instances, whether or not any build still runs them.
func liveSagas(tx *sqldb.Tx) ([]sagaName, error) { return sagasIn(instanceTable.query(tx)) }

func sagasIn(query *gorm.DB) (names []sagaName, err error) {
	query = reusable(query)
	endpoints, err := distinct(query, "endpoint", unlimited)
	if err != nil {
		return nil, err
	}
	for _, endpoint := range endpoints {
		sagas, err := distinct(query.Where("endpoint = ?", endpoint), "saga", unlimited)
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
	query  *gorm.DB
	status string
	isRest bool
}

func shelvesOf(tx *sqldb.Tx, n sagaName) ([]shelf, error) {
	statuses, err := distinct(n.instances(tx), "status", maxStatuses+1)
	shelves := views(statuses, func(status *string) shelf { return shelf{n.instances(tx).Where("status = ?", *status), *status, false} })
	if len(shelves) > maxStatuses {
		shelves[maxStatuses] = shelf{query: n.instances(tx).Where("status >= ?", statuses[maxStatuses]), isRest: true}
	}
	return shelves, err
}
