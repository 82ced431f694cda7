// This wrote busy-1.*.sql. It runs in a copy of the release of schema version 1:
//
//	mkdir "$COPY" && git archive 1fd49cd | tar -x -C "$COPY"
//	cp persistence/accounts_test.go persistence/testdata/write_busy_test.go "$COPY/persistence"
//	go test -C "$COPY" -run WriteBusy ./persistence

package persistence_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/internal/rig"
	"github.com/sagabus/sagabus/internal/storetest"
	"github.com/sagabus/sagabus/internal/testenv"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

// unconfirmed passes its first batch on to the world's queue, and never confirms it.
type unconfirmed struct {
	*memqueue.Transport
	world      *memqueue.Transport
	once       sync.Once
	sent, dead chan struct{}
}

func (u *unconfirmed) Send(ctx context.Context, messages []transport.Outgoing) []error {
	u.once.Do(func() {
		u.world.Send(ctx, messages)
		close(u.sent)
	})
	<-u.dead
	return slices.Repeat([]error{errors.New("the process has died")}, len(messages))
}

func TestWriteBusy(t *testing.T) { testenv.EachDatabase(t, writeBusy) }

func writeBusy(t *testing.T, address string) {
	ctx, w := t.Context(), rig.New(t, address)
	var keys sync.Map
	stuck := rig.NewGate()
	handlers := func() []handler.Handler {
		return accountHandlers(func(ctx context.Context, what logged, key string) error {
			keys.Store(fmt.Sprintf("-- key %s %s: %s\n", key, what.ID, what.Text), nil)
			switch {
			case what.Text == "transfer" || what.Text == "audit":
				return handler.Permanent(errors.New("refused"))
			case what.Text == "failed: refused", what.Text == "fails", what.ID == "parked", what.Text == "call" && what.ID != "cancelled":
				return errors.New("away")
			case what.Text == "1":
				return stuck.Pass(ctx)
			}
			return nil
		})
	}
	config := handler.Config{
		Retry: handler.Retry{Immediate: -1, Delay: 4 * time.Hour}, Prefetch: 12, StopTimeout: time.Millisecond,
		Middleware: []handler.Middleware{{Admit: func(e handler.Envelope) error {
			if e.ID() == "forged" || e.ID() == "unadmitted" {
				return errors.New("not signed")
			}
			return nil
		}}},
	}
	sender := func(to *memqueue.Transport) func(...handler.Message) {
		rig.Must(t, to.Declare(ctx, rig.Queue, nil))
		client, err := handler.NewClient(handler.ClientConfig{Transport: to})
		rig.Must(t, err)
		return func(messages ...handler.Message) {
			for _, m := range messages {
				rig.Must(t, client.Send(ctx, rig.Queue, m))
			}
		}
	}
	await := func(rows string, n int) { rig.Until(t, rows, func() bool { return w.Count(rows) == n }) }
	// clog leaves an account with two messages released from a hold, the first running, and three shelved.
	clog := func(send func(...handler.Message), id string) {
		rows := "{parked} WHERE key_value = '" + id + "' AND state = "
		send(entry{id, "1"}, entry{id, "2"})
		await(rows+"'held'", 2)
		send(opened{ID: id})
		stuck.Await(t, 1)
		send(entry{id, "3"}, entry{id, "4"}, entry{id, "5"})
		await(rows+"'released'", 5)
	}

	// Two hours before the upgrade, a process works and stops.
	w.Clock.Advance(-2 * time.Hour)
	node := w.Start(config, handlers()...)
	w.Deliver(
		opened{ID: "queued", Lasts: 90 * time.Minute}, opened{ID: "unconfirmed", Lasts: 2 * time.Hour}, opened{ID: "parked", Lasts: time.Second},
		opened{ID: "large", Lasts: 5 * time.Hour, Note: strings.Repeat("x", 3000)},
		opened{ID: "retrying"}, opened{ID: "saga failure"}, opened{ID: "door"}, opened{ID: "deferred"}, opened{ID: "struck"}, opened{ID: "leased"},
		entry{"retrying", "fails"}, transfer{"saga failure"}, audit{"plain failure"},
		entry{"never opened", "held"}, entry{"opened in time", "held"}, errand{"call in queue"}, errand{"cancelled"},
	)
	w.Send(entry{"door", "seen"}, handler.WithID("seen"))
	w.Send(entry{"door", "forged"}, handler.WithID("forged"))
	w.Send(entry{"door", "unadmitted"}, handler.WithID("unadmitted"))
	// Its header looks like a timeout's to a search of the column.
	rig.Must(t, node.Defer(ctx, 5*time.Hour, entry{"deferred", "to itself"}, handler.WithHeader("note", "sagabus-timeout-of")))
	rig.Must(t, node.Defer(ctx, 5*time.Hour, logged{"other", "deferred"}, handler.To("other")))
	rig.Must(t, node.Defer(ctx, time.Second, logged{"other", "refused"}, handler.To("other")))
	w.Advance(time.Second)
	rig.Must(t, node.Stop())

	// Only a relay runs. Timeouts and ends of holds reach the queue, behind events that came in time.
	w.Send(opened{ID: "opened in time"})
	w.Send(entry{"queued", "in time"})
	w.Clock.Advance(2*time.Hour - 2*time.Second)
	relay, err := handler.NewClient(handler.ClientConfig{Transport: w.Transport, Store: w.Store, Name: rig.Queue})
	rig.Must(t, err)
	relaying, stopRelay := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = relay.Run(relaying) })
	await(fmt.Sprint("{outbox} WHERE refusals = 0 AND scheduled <= ", w.Clock.Now().UnixMicro()), 0)
	stopRelay()
	running.Wait()
	w.Clock.Advance(time.Second)

	// A process dies with leases on parked rows and on the outbox, and with a redelivered message running.
	dying := &unconfirmed{Transport: memqueue.New(), world: w.Transport, sent: make(chan struct{}), dead: make(chan struct{})}
	send := sender(dying.Transport)
	send(entry{"struck", "1"})
	takeAll(t, dying.Transport)
	config.Transport, config.Store = dying, storetest.Open(t, address, w.Clock)
	node = w.Start(config, handlers()...)
	rig.Await(t, dying.sent, "the timeout to be sent")
	stuck.Await(t, 1)
	send(entry{"leased", "unsent"}, errand{"call in outbox"})
	rig.Until(t, "both are handled", func() bool { return node.Stats().Handled == 2 })
	clog(send, "died")
	rig.Must(t, config.Store.Close())
	close(dying.dead)
	_ = node.Stop()

	// Another gives back its leases as it stops.
	last := memqueue.New()
	send = sender(last)
	config.Transport, config.Store = last, nil
	node = w.Start(config, handlers()...)
	send(notice{"only"}, errand{"call backing off"}, happened{"of a type that only the next build knows"})
	rig.Until(t, "the call has failed", func() bool { return node.Stats().Handled == 3 })
	clog(send, "stopped")
	rig.Must(t, node.Stop())

	for _, instance := range instancesOf(t, w, "errand") {
		if strings.Contains(instance, `"cancelled"`) {
			id, _, _ := strings.Cut(instance, " ")
			rig.Must(t, admin.New(w.Store).CancelWorkflow(ctx, admin.Actor{Name: "operator"}, id))
		}
	}

	// What the broker has goes in the database's own queue.
	queues := sqlqueue.New(w.Store)
	rig.Must(t, queues.Declare(ctx, rig.Queue, nil))
	for _, d := range slices.Concat(takeAll(t, dying.Transport), takeAll(t, w.Transport)) {
		rig.Must(t, queues.Send(ctx, []transport.Outgoing{{Queue: rig.Queue, Message: d.Message}})[0])
	}
	given := map[string]bool{}
	for line := range keys.Range {
		given[line.(string)] = true
	}
	db := w.Store.DB()
	text := migrationSQL(t, db) + rowsMark + dumpRows(t, db) + strings.Join(slices.Sorted(maps.Keys(given)), "")
	rig.Must(t, os.WriteFile("testdata/busy-1."+db.Name()+".sql", []byte(text), 0o600))
}

// takeAll receives what is in the queue, and gives it back.
func takeAll(t *testing.T, from *memqueue.Transport) []transport.Delivery {
	consumer, err := from.Consume(t.Context(), rig.Queue, 1000)
	rig.Must(t, err)
	defer consumer.Close()
	deliveries, err := consumer.Receive(t.Context())
	rig.Must(t, err)
	return deliveries
}

// instancesOf returns the id and the data of each instance of a saga.
func instancesOf(t *testing.T, w *rig.World, saga string) (all []string) {
	var rows []struct {
		ID   []byte
		Data string
	}
	rig.Must(t, w.Store.DB().Raw("SELECT id, data FROM sagabus_instances WHERE saga = ?", saga).Scan(&rows).Error)
	for _, row := range rows {
		id := row.ID
		all = append(all, fmt.Sprintf("%x-%x-%x-%x-%x %s", id[:4], id[4:6], id[6:8], id[8:10], id[10:], row.Data))
	}
	return all
}
