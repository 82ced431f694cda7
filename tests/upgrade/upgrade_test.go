package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/model"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestUpgrade(t *testing.T) {
	released, current := buildBoth(t)
	for name, test := range map[string]func(*site){
		"a rolling deploy loses and doubles nothing": func(s *site) { rollingDeploy(s, released, current) },
		"an old process ends no hold":                func(s *site) { oldProcessEndsNoHold(s, released) },
	} {
		t.Run(name+" on RabbitMQ and PostgreSQL", func(t *testing.T) {
			t.Parallel()
			test(newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t)))
		})
		t.Run(name+" on SQLite", func(t *testing.T) {
			t.Parallel()
			test(newSite(t, testenv.SQLitePath(t), ""))
		})
	}
}

func rollingDeploy(s *site, released, current string) {
	t := s.t
	rig.Must(t, s.db.Exec("CREATE TABLE ledger (id text NOT NULL, signed text NOT NULL)").Error)
	old := s.start(released, "old")
	old.await("ready", 1)
	customers := s.start(released, "customers")

	// Some handlers wait at a gate, with and without handler.DB, for messages from the queue and from claimed rows.
	customers.await("expect", 150)
	gated := strings.Count(customers.events.String(), "gated-")
	old.await("waiting", gated)
	s.await("ledger WHERE signed = 'old'", 10)

	next := s.start(current, "new")
	next.await("ready", 1)
	oldRows := s.count("ledger WHERE signed = 'old'")
	// The new process keeps its gate shut, so that nothing but the migration stands in the old one's way.
	old.openGate()
	old.await("passed", gated)
	s.await("ledger WHERE signed = 'new'", 10)
	rig.Fails(t, rig.Await(t, s.start(released, "restarted").exited, "a restarted old process to give up"))
	old.stop()

	next.openGate()
	customers.await("expect", len(customers.said("expect"))+30)
	customers.stop()
	expected := customers.said("expect")
	results := s.collect(len(expected), next)

	signed := map[string]int{}
	for _, line := range expected {
		fields := strings.SplitN(line, " ", 3)
		id, rows, outcome := fields[0], fields[1], fields[2]
		r := rig.One(t, results[id])
		rig.Equal(t, "the outcome of "+id, r.Outcome, outcome)
		rig.Equal(t, "the ledger's rows of "+id, strconv.Itoa(s.count("ledger WHERE id = ?", id)), rows)
		signed[r.By+" "+outcome]++
		if strings.HasPrefix(id, "gated-") {
			rig.Equal(t, "who finished "+id, r.By, "new")
		}
	}
	t.Logf("%d cases: %v", len(expected), signed)
	for _, kind := range []string{"old paid 321", "old expired 0", "new paid 321", "new expired 0"} {
		rig.Equal(t, "there are results of the kind "+kind, signed[kind] > 0, true)
	}
	rig.Equal(t, "the old process's rows since the migration", s.count("ledger WHERE signed = 'old'")-oldRows, 0)
	for _, table := range []string{"instances", "parked", "lines", "outbox"} {
		rig.Equal(t, "rows left in "+table, s.count("sagabus_"+table), 0)
	}
}

// The end of a hold is the one commit of the release that needs neither the inbox nor a claim.
func oldProcessEndsNoHold(s *site, released string) {
	t := s.t
	old := s.start(released, "old")
	old.await("ready", 1)
	// The test may not open the store yet, as that would migrate it. So the old relay sends the payment.
	headers := store.Headers{transport.HeaderID: "early", transport.HeaderType: "payment"}
	column, err := headers.Value()
	rig.Must(t, err)
	rig.Must(t, s.db.Table("sagabus_outbox").Create(&model.Outgoing{
		ID: store.ID{1}.Bytes(), Endpoint: s.queue, Queue: s.queue, Due: 1, Headers: column.([]byte), Body: []byte(`{"ID":"unplaced"}`),
	}).Error)
	s.await("sagabus_parked WHERE state = 'held'", 1)
	end := transport.Outgoing{Queue: s.queue}
	rig.Must(t, s.db.Raw("SELECT headers, body FROM sagabus_outbox WHERE id IN (SELECT id FROM sagabus_parked)").
		Row().Scan((*store.Headers)(&end.Headers), &end.Body))

	rig.Must(t, persistence.Migrate(t.Context(), s.db, persistence.Config{}))
	rig.Must(t, s.transport().Send(t.Context(), []transport.Outgoing{end})[0])
	rig.Until(t, "the old process has tried to end the hold", func() bool {
		return strings.Contains(old.log.String(), "constraint") || s.count("sagabus_parked WHERE state = 'dead'") > 0
	})
	old.stop()
	rig.Equal(t, "held messages", s.count("sagabus_parked WHERE state = 'held'"), 1)
}

// A site is one endpoint's database and queue.
type site struct {
	t                       *testing.T
	database, broker, queue string
	db                      *gorm.DB
}

func newSite(t *testing.T, database, broker string) *site {
	return &site{t, database, broker, testenv.Name(t), storetest.OpenDB(t, database)}
}

func (s *site) count(rows string, args ...any) (n int) {
	s.t.Helper()
	rig.Must(s.t, s.db.Raw("SELECT count(*) FROM "+rows, args...).Scan(&n).Error)
	return n
}

func (s *site) await(rows string, atLeast int) {
	s.t.Helper()
	rig.Until(s.t, fmt.Sprint("there are ", atLeast, " rows of ", rows), func() bool { return s.count(rows) >= atLeast })
}

// transport is for after the migration.
func (s *site) transport() transport.Transport {
	if s.broker == "" {
		return sqlqueue.New(storetest.Open(s.t, s.database, nil))
	}
	rabbit, err := rabbitmq.New(rabbitmq.Config{URL: s.broker})
	rig.Must(s.t, err)
	s.t.Cleanup(func() { _ = rabbit.Close() })
	return rabbit
}

type result struct{ ID, Outcome, By string }

// collect waits for so many cases to end, and stops the last process. It returns each case's results,
// one for each message id.
func (s *site) collect(cases int, last *process) map[string][]result {
	t, wire, queue := s.t, s.transport(), s.queue+"_results"
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	consumer, err := wire.Consume(ctx, queue, 1000)
	rig.Must(t, err)
	defer consumer.Close()
	results, seen := map[string][]result{}, map[string]bool{}
	receiveUntil := func(done func() bool) {
		for !done() {
			deliveries, err := consumer.Receive(ctx)
			if err != nil {
				t.Fatalf("%d of %d cases have ended, and %d messages are dead: %v", len(results), cases, s.count("sagabus_parked WHERE state = 'dead'"), err)
			}
			var tags []uint64
			for _, d := range deliveries {
				var r result
				rig.Must(t, json.Unmarshal(d.Body, &r))
				if !seen[d.ID()] {
					results[r.ID] = append(results[r.ID], r)
				}
				seen[d.ID()], tags = true, append(tags, d.Tag)
			}
			rig.Must(t, consumer.Ack(ctx, tags))
		}
	}
	receiveUntil(func() bool { return len(results) >= cases })

	// A last chore goes behind any duplicates in the endpoint's queue, and a mark behind all results.
	send := func(queue, name, id string) {
		m := transport.Message{Headers: map[string]string{transport.HeaderID: id, transport.HeaderType: name}, Body: []byte(`{"ID":"` + id + `"}`)}
		rig.Must(t, wire.Send(ctx, []transport.Outgoing{{Queue: queue, Message: m}})[0])
	}
	send(s.queue, "chore", "last")
	receiveUntil(func() bool { return len(results["last"]) > 0 })
	rig.Until(t, "nothing waits in the store", func() bool {
		return s.count("sagabus_outbox")+s.count("sagabus_parked WHERE state IN ('waiting', 'retrying')") == 0
	})
	last.stop()
	send(queue, "result", "mark")
	receiveUntil(func() bool { return seen["mark"] })
	return results
}
