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
		const inbox = "INSERT INTO sagabus_inbox (id, expires) SELECT decode(md5(n::text), 'hex'), ?::bigint + n * ? FROM generate_series(1, ?::bigint) n"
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
	timeouts  []*store.Outgoing
}

func (w *waitingCases) add(caseNumber string, created store.Instant) {
	const endpoint, saga = prefilledQueue, "payout"
	due, timeoutType := created.Add(week), payouts.VerifyComplete{}.MessageName()
	timeout := &store.Outgoing{ID: sqldb.NewID(), Endpoint: endpoint, Due: due, Created: created, Scheduled: due}
	timeout.Queue, timeout.Body = endpoint, []byte("{}")
	timeout.Headers = map[string]string{wire.HeaderID: timeout.ID.String(), wire.HeaderType: timeoutType, wire.HeaderContentType: wire.ContentType}
	key := store.KeyName{Name: "case-number", Value: caseNumber}
	i := &store.Instance{
		ID: sqldb.NewID(), Endpoint: endpoint, Saga: saga, Revision: 1, Version: 1, Created: created, Updated: created,
		Data: fmt.Sprintf(`{"CaseNumber":%q,"Amounts":true,"Taxes":false,"Method":false}`, caseNumber),
		Meta: store.Meta{Keys: []store.KeyName{key}, Timeouts: []store.Timeout{{Token: timeout.ID, Type: timeoutType, Due: due}}},
	}
	w.instances, w.timeouts = append(w.instances, i), append(w.timeouts, timeout)
	w.keys = append(w.keys, &store.Key{ID: key.ID(endpoint, saga), Endpoint: endpoint, Saga: saga, KeyName: key, Revision: 1, State: store.Live, Instance: i.ID})
}

func (w *waitingCases) write(tx *sqldb.Tx) error {
	var batch sqldb.Batch
	store.Instances.Insert(tx.Dialect, &batch, w.instances, "")
	store.Keys.Insert(tx.Dialect, &batch, w.keys, "")
	store.Outbox.Insert(tx.Dialect, &batch, w.timeouts, "")
	return tx.ExecAll(batch)
}
