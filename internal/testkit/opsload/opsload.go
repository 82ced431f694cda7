// Package opsload fills a store in bulk, for benchmarks of operators' tools.
package opsload

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/transport"
)

// Size is how much to fill in. Instance n, from 0, has the key case=n. Each fifth has a timeout in
// the outbox, and each hundredth has history and a refused message.
type Size struct{ Instances, DeadLetters int }

// Full is the size at which every listing should still be quick.
var Full = Size{Instances: 1_000_000, DeadLetters: 100_000}

// EachDatabase runs the sub-benchmarks "sqlite" and "postgres", each on a store filled to size.
func EachDatabase(b *testing.B, size Size, run func(b *testing.B, address string, s *persistence.Store)) {
	for i, database := range []func(testing.TB) string{testenv.SQLitePath, testenv.PostgresURL} {
		b.Run([]string{"sqlite", "postgres"}[i], func(b *testing.B) {
			address := database(b)
			s := storetest.Open(b, address, nil)
			if err := Fill(b.Context(), s, size); err != nil {
				b.Fatal(err)
			}
			run(b, address, s)
		})
	}
}

// The steps of the workflow "shipping".
var steps = []string{"reserve", "charge", "pack", "ship"}

// Fill adds a month of instances and a day of dead letters to an empty store: the saga "payout" at the
// endpoint "payouts", and the saga "checkout" and the workflow "shipping" at "orders". PostgreSQL's
// tables are then vacuumed, as they would have been in a store that grew so large.
func Fill(ctx context.Context, into *persistence.Store, size Size) error {
	s := (*store.Store)(into)
	if err := describe(ctx, s); err != nil {
		return err
	}
	const chunk = 10_000
	f := filler{size: size, now: s.Now()}
	for from := 0; from < size.Instances; from += chunk {
		f.rows = rows{}
		for n := from; n < min(from+chunk, size.Instances); n++ {
			f.instance(n)
		}
		if err := s.DB().Write(ctx, f.write); err != nil {
			return err
		}
		if err := s.RefuseOutbox(ctx, f.refused); err != nil {
			return err
		}
	}
	if s.DB().Postgres {
		return s.DB().Direct(ctx).Script("VACUUM ANALYZE")
	}
	return nil
}

func describe(ctx context.Context, s *store.Store) error {
	version := flowshape.Version{Number: 1}
	for _, step := range steps {
		version.Steps = append(version.Steps, workflow.Outline{Name: step, Address: step, Kind: flowshape.KindAwait})
	}
	detail, err := json.Marshal(flowshape.Description{Versions: []flowshape.Version{version}})
	if err != nil {
		return err
	}
	saga := func(name string, detail []byte) store.SagaDescription {
		return store.SagaDescription{Name: name, Version: 1, Keys: []string{"case"}, History: true, Detail: detail}
	}
	for endpoint, sagas := range map[string][]store.SagaDescription{"payouts": {saga("payout", nil)}, "orders": {saga("checkout", nil), saga("shipping", detail)}} {
		if err := s.Describe(ctx, endpoint, store.Description{Sagas: sagas}); err != nil {
			return err
		}
		if err := s.AddActivity(ctx, endpoint, store.Activity{Handled: 6000, Retried: 300, Dead: 70}); err != nil {
			return err
		}
	}
	return nil
}

type filler struct {
	size Size
	now  store.Instant
	dead int // how many there are so far
	rows
}

type rows struct {
	instances []*store.Instance
	keys      []*store.Key
	parked    []*store.Parked
	outbox    []*store.Outgoing
	history   []*store.Entry
	refused   []store.Refusal
}

func (f *filler) write(tx *sqldb.Tx) error {
	if err := store.SaveInstances(tx, f.instances); err != nil {
		return err
	}
	var batch sqldb.Batch
	store.Keys.Insert(tx.Dialect, &batch, f.keys, "")
	store.ParkedMessages.Insert(tx.Dialect, &batch, f.parked, "")
	store.Outbox.Insert(tx.Dialect, &batch, f.outbox, "")
	store.History.Insert(tx.Dialect, &batch, f.history, "")
	return tx.ExecAll(batch)
}

// ago spreads the nth of count rows evenly over the span that ends now.
func (f *filler) ago(span time.Duration, n, count int) store.Instant {
	return f.now.Add(-span / time.Duration(count) * time.Duration(count-n))
}

func (f *filler) instance(n int) {
	key, created := store.KeyName{Name: "case", Value: strconv.Itoa(n)}, f.ago(30*24*time.Hour, n, f.size.Instances)
	i := &store.Instance{
		ID: sqldb.NewID(), Endpoint: "payouts", Saga: "payout", Revision: 1, Version: 1, Created: created, Updated: created,
		Status: []string{"awaiting approval", "awaiting amounts", "paying"}[n%3], Meta: store.Meta{Keys: []store.KeyName{key}},
		Data: fmt.Sprintf(`{"Case":"%d","Customer":"customer-%d","Amount":%d,"Currency":"EUR","Approved":true}`, n, n%9973, n%5000),
	}
	switch (n + n/10) % 10 { // shifted, so that each saga gets its share of timeouts and dead letters
	case 1, 2:
		i.Endpoint, i.Saga = "orders", "checkout"
	case 3:
		at := workflow.Checkpoint{Status: workflow.Running, Step: steps[n/10%len(steps)]}
		pending := &flowshape.Pending{Kind: flowshape.KindAwait, Awaits: []string{"shipping.done"}}
		if n%1000 == 3 {
			at.Status, at.Obstacle = workflow.Stuck, &workflow.Failure{Reason: "the carrier knows no such address"}
		}
		data, _ := json.Marshal(flowshape.View{Record: flowshape.Record{Version: 1, Pending: pending}, Checkpoint: at, State: []byte(i.Data)})
		i.Endpoint, i.Saga, i.Status, i.Data = "orders", "shipping", flowshape.Label(&at, pending), string(data)
	}
	if n%5 == 0 {
		i.Timeouts = []store.Timeout{{Token: sqldb.NewID(), Name: "deadline", Type: "case.overdue", Due: f.now.Add(24 * time.Hour)}}
		i.Timeouts[0].Keep(message("", "case.overdue", i))
	}
	if n%100 == 0 {
		refused := f.send(i, "ledger.post", f.now)
		refused.Queue = "ledger"
		f.refused = append(f.refused, store.Refusal{ID: refused.ID, Sender: i.ID, Reason: "there is no queue ledger", Due: f.now.Add(time.Hour)})
		f.history = append(f.history, &store.Entry{
			ID: sqldb.NewID(), Instance: i.ID, Endpoint: i.Endpoint, Saga: i.Saga, Revision: 1, At: created, Expires: f.now.Add(24 * time.Hour),
			MessageID: sqldb.NewID().String(), Type: "case.opened", Body: []byte(i.Data), Version: 1, Status: i.Status, Data: i.Data,
		})
	}
	f.instances = append(f.instances, i)
	f.keys = append(f.keys, &store.Key{ID: i.KeyIDs()[0], Endpoint: i.Endpoint, Saga: i.Saga, KeyName: key, Revision: 1, State: store.Live, Instance: i.ID})
	for f.dead*f.size.Instances < (n+1)*f.size.DeadLetters {
		f.deadLetter(i)
	}
}

func message(id, messageType string, i *store.Instance) transport.Message {
	return transport.Message{Body: []byte(i.Data), Headers: map[string]string{
		transport.HeaderID: id, transport.HeaderType: messageType, transport.HeaderContentType: "application/json;charset=utf-8",
		transport.HeaderCorrelationID: id, transport.HeaderReturnAddress: i.Endpoint,
	}}
}

func (f *filler) send(i *store.Instance, messageType string, due store.Instant) *store.Outgoing {
	o := &store.Outgoing{ID: sqldb.NewID(), Endpoint: i.Endpoint, Due: due, Created: i.Created, Scheduled: due}
	o.Queue, o.Message = i.Endpoint, message(i.ID.String()+":0:"+o.ID.String(), messageType, i)
	f.outbox = append(f.outbox, o)
	return o
}

// deadLetter makes most of one cause, as an outage does, and a tenth with no key.
func (f *filler) deadLetter(i *store.Instance) {
	at := f.ago(24*time.Hour, f.dead, f.size.DeadLetters)
	p := &store.Parked{
		ID: sqldb.NewID(), Endpoint: i.Endpoint, Revision: 1, State: store.Dead, Arrival: int64(at), Attempts: 10, Parked: at,
		MessageID: sqldb.NewID().String(), Type: "case.approved", Saga: i.Saga, KeyID: i.KeyIDs()[0], KeyName: i.Keys[0], Instance: i.ID,
		Cause: "saga " + i.Saga + ": ask the bank about case …: dial tcp ….….….…:…: connect: connection refused",
	}
	switch kind := f.dead % 10; kind {
	case 1, 2:
		p.Type, p.Cause = "case.amounts", fmt.Sprintf("saga %s: rule %c does not allow the amount …", i.Saga, 'A'+f.dead/10%26)
	case 3:
		p.Saga, p.KeyID, p.KeyName, p.Instance = "", store.ID{}, store.KeyName{}, store.ID{}
		p.Cause = "decode case.approved: field Case holds a JSON string that does not fit int"
	}
	p.Message, p.Reason = message(p.MessageID, p.Type, i), p.Cause
	f.parked, f.dead = append(f.parked, p), f.dead+1
}
