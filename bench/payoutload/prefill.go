package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/sagabus/sagabus/bench/wire"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/samples/payout/payouts"
	"github.com/sagabus/sagabus/transport"
)

// prefilledQueue is the endpoint that owns the prefilled rows, so a run on them takes its name.
const prefilledQueue = "payoutload_prefilled"

const fillChunk, week = 10_000, 7 * 24 * time.Hour

// prefilled returns the name of a template database with so many live instances, and makes it if need be.
func prefilled(ctx context.Context, server string, instances int) (name string, err error) {
	name = fmt.Sprintf("%s_%d", prefilledQueue, instances)
	catalog := &database{address: server, remove: func() {}}
	if err := catalog.open(postgres.Open); err != nil {
		return "", err
	}
	defer catalog.disconnect()
	var found int64
	if err := catalog.Table("pg_database").Where("datname = ?", name).Count(&found).Error; err != nil || found > 0 {
		return name, err
	}

	// It gets its name only once it is whole.
	d, err := createPostgres(ctx, server, name+"_partial", "")
	if err != nil {
		return "", err
	}
	defer d.drop()
	if err := fill(ctx, d.DB, instances); err != nil {
		return "", err
	}
	d.disconnect()
	return name, execute(ctx, server, "ALTER DATABASE "+name+"_partial RENAME TO "+name)
}

// fill adds payouts that began in the last day and wait for a week. Each has a key, a pending timeout
// and three inbox records. As in a real store, ids follow time and hashes come in no order.
func fill(ctx context.Context, db *gorm.DB, instances int) error {
	public, err := persistence.New(ctx, db, persistence.Config{})
	if err != nil {
		return err
	}
	s := (*store.Store)(public)
	now, step := s.Now(), 24*time.Hour/time.Duration(instances)
	createdAt := func(n int) store.Instant { return now.Add(-step * time.Duration(instances-n)) }

	writers, writing := errgroup.WithContext(ctx)
	writers.Go(func() error {
		const inbox = "INSERT INTO sagabus_inbox (hash, expires) SELECT decode(md5(n::text), 'hex'), ?::bigint + n * ? FROM generate_series(1, ?::bigint) n"
		events := len(wire.Inputs)
		return db.WithContext(writing).Exec(inbox, int64(createdAt(0).Add(week)), step.Microseconds()/int64(events), events*instances).Error
	})
	writers.Go(func() (err error) {
		for from := 0; from < instances && err == nil; from += fillChunk {
			var rows waitingCases
			for n := from; n < min(from+fillChunk, instances); n++ {
				rows.add(prefilledCase(n), createdAt(n))
			}
			err = s.DB().Write(writing, rows.write)
		}
		return err
	})
	if err := writers.Wait(); err != nil {
		return err
	}
	return db.WithContext(ctx).Exec("VACUUM (FREEZE, ANALYZE)").Error
}

func prefilledCase(n int) string { return "old-" + strconv.Itoa(n) }

type waitingCases struct {
	instances []*store.Instance
	keys      []*store.Key
}

func (w *waitingCases) add(caseNumber string, created store.Instant) {
	const endpoint, saga = prefilledQueue, "payout"
	timeout := store.Timeout{Token: sqldb.NewID(), Type: payouts.VerifyComplete{}.MessageName(), Due: created.Add(week)}
	timeout.Keep(transport.Message{Headers: map[string]string{wire.HeaderContentType: wire.ContentType}, Body: []byte("{}")})
	key := store.KeyName{Name: "case-number", Value: caseNumber}
	i := &store.Instance{
		ID: sqldb.NewID(), Endpoint: endpoint, Saga: saga, Revision: 1, Version: 1, Created: created, Updated: created,
		Data: fmt.Sprintf(`{"CaseNumber":%q,"Amounts":true,"Taxes":false,"Method":false}`, caseNumber),
		Meta: store.Meta{Keys: []store.KeyName{key}, Timeouts: []store.Timeout{timeout}},
	}
	w.instances = append(w.instances, i)
	w.keys = append(w.keys, &store.Key{ID: key.ID(endpoint, saga), Endpoint: endpoint, Saga: saga, KeyName: key, Revision: 1, State: store.Live, Instance: i.ID})
}

func (w *waitingCases) write(tx *sqldb.Tx) error {
	if err := store.SaveInstances(tx, w.instances); err != nil {
		return err
	}
	var batch sqldb.Batch
	store.Keys.Insert(tx.Dialect, &batch, w.keys, "")
	return tx.ExecAll(batch)
}
