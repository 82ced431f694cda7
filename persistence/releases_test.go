package persistence_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

// testdata has a database as each schema version wrote it, in the midst of work. Once a version is
// released its files never change, and nor do the names and shapes below, which are stored in them.

const (
	storeCommand = "SAGABUS_STORE_DATABASES=1 go test -count 1 -run Stored ./persistence"
	// rowsMark parts a stored database's migrations from its rows.
	rowsMark = "-- rows\n"
	// setsVersion begins the last statement of a script, the only one that a later script lacks.
	setsVersion = `UPDATE "sagabus_schema" SET version`
)

func storedPath(version int, db *gorm.DB) string {
	return filepath.Join("testdata", fmt.Sprintf("schema-%d.%s.sql", version, db.Name()))
}

func schemaVersion(t *testing.T, s *persistence.Store) (version int) {
	t.Helper()
	rig.Must(t, s.DB().Raw("SELECT version FROM sagabus_schema").Scan(&version).Error)
	return version
}

func migrationSQL(t *testing.T, db *gorm.DB) string {
	t.Helper()
	script, err := persistence.MigrationSQL(persistence.Dialect(db.Name()), persistence.Config{}, 0)
	rig.Must(t, err)
	return script
}

func TestWriteTheStoredDatabasesOfThisSchemaVersion(t *testing.T) {
	if os.Getenv("SAGABUS_STORE_DATABASES") == "" {
		t.Skip("on request: " + storeCommand)
	}
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		w := rig.New(t, address)
		beginWork(t, w)
		db := w.Store.DB()
		rig.Must(t, os.WriteFile(storedPath(schemaVersion(t, w.Store), db), []byte(migrationSQL(t, db)+rowsMark+dumpRows(t, db)), 0o600))
	})
}

func TestTheWorkInEachStoredDatabaseGetsFinished(t *testing.T) {
	t.Parallel()
	newest := schemaVersion(t, storetest.Open(t, testenv.SQLitePath(t), nil))
	for version := 1; version <= newest; version++ {
		t.Run(fmt.Sprint("schema-", version), func(t *testing.T) {
			testenv.EachDatabase(t, func(t *testing.T, address string) {
				db := storetest.OpenDB(t, address)
				load(t, db, storedPath(version, db), version)
				w := rig.New(t, address)
				rig.Equal(t, "the version once opened", schemaVersion(t, w.Store), newest)
				finishWork(t, w)
			})
		})
	}
}

// load fills an empty database from a stored one, and returns the file's text.
func load(t *testing.T, db *gorm.DB, path string, version int) string {
	t.Helper()
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("schema version %d has no stored database; write it with `%s`: %v", version, storeCommand, err)
	}
	madeBy, _, _ := strings.Cut(string(stored), setsVersion)
	if !strings.HasPrefix(migrationSQL(t, db), madeBy) {
		t.Fatalf("the migrations up to version %d are not those that made %s; add a migration instead, or if the version was never released run `%s`",
			version, path, storeCommand)
	}
	runScript(t, db, string(stored))
	var loaded int
	rig.Must(t, db.Raw("SELECT version FROM sagabus_schema").Scan(&loaded).Error)
	rig.Equal(t, "the stored version", loaded, version)
	return string(stored)
}

// runScript runs statements in one transaction, as a migration tool would.
func runScript(t *testing.T, db *gorm.DB, script string) {
	t.Helper()
	rig.Must(t, db.Transaction(func(tx *gorm.DB) error {
		_, err := tx.Statement.ConnPool.ExecContext(t.Context(), script)
		return err
	}))
}

func dumpRows(t *testing.T, db *gorm.DB) string {
	t.Helper()
	tables, err := db.Migrator().GetTables()
	rig.Must(t, err)
	var dump strings.Builder
	for _, table := range slices.Sorted(slices.Values(tables)) {
		if table == "sagabus_schema" { // the migrations fill it
			continue
		}
		if table == "sagabus_positions" { // they give it a first row
			dump.WriteString("DELETE FROM sagabus_positions;\n")
		}
		rows, err := db.Raw("SELECT * FROM " + table + " ORDER BY 1").Rows()
		rig.Must(t, err)
		columns, err := rows.Columns()
		rig.Must(t, err)
		fields, literals := make([]any, len(columns)), make([]string, len(columns))
		for i := range fields {
			fields[i] = literal{db, &literals[i]}
		}
		for rows.Next() {
			rig.Must(t, rows.Scan(fields...))
			fmt.Fprintf(&dump, "INSERT INTO %s VALUES (%s);\n", table, strings.Join(literals, ", "))
		}
		rig.Must(t, errors.Join(rows.Err(), rows.Close()))
	}
	if db.Name() == string(persistence.PostgreSQL) {
		var last int64
		rig.Must(t, db.Raw("SELECT last_value FROM sagabus_positions").Scan(&last).Error)
		fmt.Fprintf(&dump, "SELECT setval('sagabus_positions', %d);\n", last)
	}
	return dump.String()
}

// A literal scans a value into its SQL.
type literal struct {
	db   *gorm.DB
	text *string
}

func (l literal) Scan(value any) error {
	switch value := value.(type) {
	case nil:
		*l.text = "NULL"
	case string:
		*l.text = "'" + strings.ReplaceAll(value, "'", "''") + "'"
	case []byte:
		if *l.text = fmt.Sprintf("X'%x'", value); l.db.Name() == string(persistence.PostgreSQL) {
			*l.text = fmt.Sprintf(`'\x%x'`, value)
		}
	default:
		*l.text = fmt.Sprint(value)
	}
	return nil
}

type (
	invoice struct {
		ID, Ref string
		Paid    int
	}
	issued  struct{ ID, Ref string }
	payment struct {
		Ref     string
		Amount  int
		Trouble string
	}
	settled  struct{ ID string }
	overdue  struct{}
	booking  struct{ ID string }
	charge   struct{ ID string }
	charged  struct{}
	happened struct{ What string }
)

func (issued) MessageName() string   { return "issued" }
func (payment) MessageName() string  { return "payment" }
func (settled) MessageName() string  { return "settled" }
func (overdue) MessageName() string  { return "overdue" }
func (booking) MessageName() string  { return "booking" }
func (charge) MessageName() string   { return "charge" }
func (charged) MessageName() string  { return "charged" }
func (happened) MessageName() string { return "happened" }

const (
	patience      = 30 * time.Minute // of invoices and bookings
	paymentsQueue = "payments"
	archiveQueue  = "archive" // in the database
)

var invoiceID = correlation.NewKey("id", func(i *invoice) *string { return &i.ID })

// invoices fails on a payment with Trouble until it is mended.
func invoices(mended bool) *saga.Definition[invoice] {
	type instance = *saga.Instance[invoice]
	ref := correlation.NewKey("ref", func(i *invoice) *string { return &i.Ref })
	return saga.Define("invoice",
		saga.InitiatedBy(correlation.By(invoiceID, func(m issued) string { return m.ID }), func(_ context.Context, s instance, m issued) error {
			s.Data.Ref = m.Ref
			s.SetTimeout("due", patience, overdue{})
			return nil
		}),
		saga.HandledBy(correlation.By(ref, func(m payment) string { return m.Ref }), func(_ context.Context, s instance, m payment) error {
			switch {
			case mended || m.Trouble == "":
				s.Data.Paid += m.Amount
				return nil
			case m.Trouble == "lasting":
				return handler.Permanent(errors.New("the payment's account is unknown"))
			default:
				return errors.New("the bank is away")
			}
		}),
		saga.HandledBy(correlation.By(invoiceID, func(m settled) string { return m.ID }), func(_ context.Context, s instance, _ settled) error {
			s.MarkAsClosed()
			return nil
		}),
		saga.OnTimeout(func(_ context.Context, s instance, _ overdue) error {
			s.Publish(happened{fmt.Sprintf("%s is due with %d paid", s.Data.ID, s.Data.Paid)})
			s.MarkAsComplete()
			return nil
		}),
	).KeepHistory(24 * time.Hour)
}

func bookings() *durable.Definition[booking] {
	type run = *workflow.Run[booking]
	announce := func(what string) *durable.Sending[booking] {
		return durable.Publish(what, func(r run) happened { return happened{r.State.ID + " is " + what} })
	}
	id := correlation.NewKey("id", func(b *booking) *string { return &b.ID })
	return durable.Define("booking",
		durable.StartedBy(correlation.By(id, func(m booking) string { return m.ID }), func(*booking, booking) {}),
		durable.Version(1,
			announce("reserved").Undo(announce("released")),
			durable.Send("charge", paymentsQueue, func(r run) charge { return charge(*r.State) }).
				Await(durable.On(func(run, charged) error { return nil })).Timeout(patience),
			announce("confirmed"),
		),
	)
}

// beginWork leaves some of everything. The charges stay in the outbox, as their queue is missing.
func beginWork(t *testing.T, w *rig.World) {
	node := w.Start(handler.Config{}, invoices(false), bookings())
	w.Deliver(issued{"счёт-1", "ref-1"}, issued{"closed", "ref-closed"}, booking{"answered"}, booking{"ignored"})
	w.Send(payment{Ref: "ref-1", Amount: 1}, handler.WithID("seen"))
	w.Deliver(payment{"ref-1", 300, "lasting"}, payment{"ref-1", 20, "passing"}, settled{"closed"})
	w.Deliver(payment{Ref: "ref-2", Amount: 5}, payment{Ref: "ref-never"}, payment{Ref: "ref-closed"})
	rig.Must(t, node.Stop())

	queues := sqlqueue.New(w.Store)
	rig.Must(t, queues.Declare(t.Context(), archiveQueue, []string{"settled"}))
	client, err := handler.NewClient(handler.ClientConfig{Transport: queues})
	rig.Must(t, err)
	rig.Must(t, client.Publish(t.Context(), settled{"queued"}))
}

func finishWork(t *testing.T, w *rig.World) {
	for state, want := range map[string]int{store.Held: 2, store.Retrying: 1, store.Late: 1, store.Dead: 1} {
		rig.Equal(t, "messages that are "+state, len(w.Parked(state)), want)
	}
	instances := invoices(true).In(w.Store, rig.Queue)
	live, err := instances.Find(t.Context(), invoiceID.Is("счёт-1"))
	rig.Must(t, err)
	history, err := instances.History(t.Context(), live.ID)
	rig.Must(t, err)
	rig.Equal(t, "entries of history", len(history), 2)

	w.Start(handler.Config{Queue: paymentsQueue}, handler.Handle(func(_ context.Context, s *handler.Scope, m charge) error {
		if m.ID == "answered" {
			s.Reply(charged{})
		}
		return nil
	}))
	node := w.Start(handler.Config{}, invoices(true), bookings())
	rig.Must(t, admin.New(w.Store).Retry(t.Context(), admin.Actor{Name: "operator"}, rig.One(t, w.Parked(store.Dead)).ID.String()))
	w.Send(payment{Ref: "ref-1", Amount: 1}, handler.WithID("seen"))
	w.Deliver(issued{"new", "ref-2"}, issued{"closed", "ref-3"})
	w.Advance(patience - time.Second)
	rig.Equal(t, "before the timeouts", rig.Sent[happened](w), []happened{{"answered is confirmed"}})
	w.Advance(time.Hour)

	var all []string
	for _, m := range rig.Sent[happened](w) {
		all = append(all, m.What)
	}
	rig.Equal(t, "what happened", slices.Sorted(slices.Values(all)),
		[]string{"answered is confirmed", "ignored is released", "new is due with 5 paid", "счёт-1 is due with 321 paid"})
	rig.Equal(t, "duplicates", node.Stats().Duplicates, 1)
	rig.Equal(t, "late messages", len(w.Parked(store.Late)), 2)
	rig.Equal(t, "the dead letter's cause", rig.One(t, w.Parked(store.Dead)).Cause, store.HoldEnded)
	rig.Equal(t, "instances, outbox and parked", []int{w.Count("{instances}"), w.Count("{outbox}"), w.Count("{parked}")}, []int{0, 0, 3})

	archived := make(chan settled, 1)
	w.Start(handler.Config{Queue: archiveQueue, Transport: sqlqueue.New(w.Store)}, handler.Handle(func(_ context.Context, _ *handler.Scope, m settled) error {
		archived <- m
		return nil
	}))
	rig.Equal(t, "the queued message", rig.Await(t, archived, "the queued message"), settled{"queued"})
}
