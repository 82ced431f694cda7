package handler_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
)

type tally struct {
	Name  string
	Count int
}

// workOut puts sagas, handlers' transactions and the application's own through a handle.
func workOut(t *testing.T, w *rig.World, db *gorm.DB) {
	t.Helper()
	rig.Must(t, db.Session(&gorm.Session{NewDB: true, Logger: logger.Discard}).AutoMigrate(&entry{}))
	s, err := persistence.New(t.Context(), db, persistence.Config{Clock: w.Clock.Now, Prefix: "Own_"})
	rig.Must(t, err)
	name := correlation.NewKey("name", func(d *tally) *string { return &d.Name })
	var def *saga.Definition[tally]
	def = saga.Define("tally",
		saga.InitiatedBy(correlation.By(name, func(m ping) string { return m.Text[:1] }), func(ctx context.Context, i *saga.Instance[tally], m ping) error {
			if i.Data.Count++; i.Data.Count%2 == 0 {
				return nil
			}
			i.SetTimeout("t", time.Minute, pong{})
			if err := book(ctx, m.Text); err != nil {
				return err
			}
			if _, err := def.In(s, rig.Queue).Find(ctx, name.Is("nobody")); !errors.Is(err, saga.ErrNotFound) {
				return fmt.Errorf("find: %w", err)
			}
			return nil
		}),
		saga.OnTimeout(func(_ context.Context, i *saga.Instance[tally], _ pong) error {
			i.Publish(measure{float64(i.Data.Count)})
			i.MarkAsComplete()
			return nil
		})).KeepHistory(time.Hour)
	config := once
	config.Store = s
	node := w.Start(config, def)
	for n := range 30 {
		rig.Must(t, db.Transaction(func(tx *gorm.DB) error {
			return node.In(tx).Send(t.Context(), rig.Queue, ping{fmt.Sprint(n%3, " secret ", n)})
		}))
	}
	w.Settle()
	w.Advance(time.Minute)
	rig.Equal(t, "sent", rig.Sent[measure](w), []measure{{10}, {10}, {10}})
	var rows int64
	rig.Must(t, db.Session(&gorm.Session{NewDB: true}).Model(&entry{}).Count(&rows).Error)
	rig.Equal(t, "rows", rows, 15)
}

func openPlain(t *testing.T, address string, config *gorm.Config) *gorm.DB {
	t.Helper()
	dialect := sqlite.Open(address)
	if strings.HasPrefix(address, "postgres") {
		dialect = postgres.Open(address)
	}
	db, err := gorm.Open(dialect, config)
	rig.Must(t, err)
	pool, err := db.DB()
	rig.Must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return db
}

func TestTheApplicationsHandleWorksAsItIs(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		var logged bytes.Buffer
		db := openPlain(t, w.Address, &gorm.Config{
			NamingStrategy: schema.NamingStrategy{TablePrefix: "app_", NoLowerCase: true},
			Logger:         logger.New(log.New(&logged, "", 0), logger.Config{LogLevel: logger.Info}),
			PrepareStmt:    true,
		})
		pool, _ := db.DB()
		pool.SetMaxOpenConns(1)
		workOut(t, w, db.Where("1 = 0").Session(&gorm.Session{}))
		rig.Contains(t, logged.String(), "app_entries")
		rig.Equal(t, "its log has our statements", strings.Contains(logged.String(), "Own_"), false)
	})
}

func TestBehindPgBouncerInTransactionMode(t *testing.T) {
	for _, mode := range []string{"cache_describe", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w := rig.New(t, testenv.PostgresURL(t))
			workOut(t, w, storetest.OpenDB(t, testenv.StartPgBouncer(t, w.Address)+"&default_query_exec_mode="+mode))
		})
	}
}

func TestAFailedInnerTransactionIsUndoneAndTheRestCommits(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		withLedger(t, w)
		s, err := persistence.New(t.Context(), openPlain(t, w.Address, &gorm.Config{DisableNestedTransaction: true}), persistence.Config{})
		rig.Must(t, err)
		w.Start(handler.Config{Store: s}, handler.Handle(func(ctx context.Context, _ *handler.Scope, _ ping) error {
			inner, cancel := context.WithCancel(ctx)
			_ = handler.DB(inner).Transaction(func(tx *gorm.DB) error {
				tx.Create(&entry{"inner"})
				cancel()
				return errBoom
			})
			rig.Fails(t, handler.DB(ctx).Commit().Error, "the bus ends")
			return book(ctx, "outer")
		}))
		w.Deliver(ping{})
		rig.Equal(t, "rows", []int{w.Count("entries"), w.Count("entries WHERE text = 'outer'")}, []int{1, 1})
		rig.Equal(t, "DB outside a handler", handler.DB(t.Context()), nil)
	})
}

func TestWritesThatFailAtTheCommitAreTheHandlersFault(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Exec("CREATE TABLE parents (id integer PRIMARY KEY)")
		w.Exec("CREATE TABLE children (parent integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED)")
		w.Start(handler.Config{Retry: handler.Retry{Attempts: 2}}, handler.Handle(echo), handler.Handle(func(ctx context.Context, _ *handler.Scope, _ ping) error {
			return handler.DB(ctx).Exec("INSERT INTO children VALUES (1)").Error
		}))
		w.Deliver(ping{})
		rig.Contains(t, strings.ToLower(rig.One(t, w.Parked(store.Dead)).Reason), "did not commit", "foreign key")
		rig.Equal(t, "rows and sends", w.Count("children")+len(w.Wire("pong")), 0)
	})
}

func TestAStatementThatRunsIntoTheDeadlineSpendsAnAttempt(t *testing.T) {
	t.Parallel()
	w := rig.New(t, testenv.PostgresURL(t))
	w.Start(once, handler.Handle(func(ctx context.Context, _ *handler.Scope, _ ping) error {
		return handler.DB(ctx).Exec("SELECT pg_sleep(60)").Error
	}, handler.WithDeadline(200*time.Millisecond)))
	w.Deliver(ping{})
	rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "deadline")
}
