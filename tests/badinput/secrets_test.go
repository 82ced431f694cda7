package badinput

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func executing(statement string, args ...any) func(context.Context, instance) error {
	return func(ctx context.Context, _ instance) error { return handler.DB(ctx).Exec(statement, args...).Error }
}

// The dead letter has the whole error, for those who may see the message too.
func TestAHandlersFailureLogsNoValue(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Exec("CREATE TABLE cards (number text PRIMARY KEY, cents integer, parent text REFERENCES cards DEFERRABLE INITIALLY DEFERRED)")
		w.Exec("INSERT INTO cards (number) VALUES (?)", secret)
		misdeeds := []misdeed{
			{"a duplicate", "cards", executing("INSERT INTO cards (number) VALUES (?)", secret)},
			{"at the commit", "did not commit", executing("INSERT INTO cards (number, parent) VALUES ('x', ?)", secret+"!")},
			{"a scan", secret, func(ctx context.Context, _ instance) error {
				return handler.DB(ctx).Raw("SELECT number FROM cards").Row().Scan(new(int))
			}},
			{"a number", secret, func(_ context.Context, s instance) error {
				_, err := strconv.Atoi(secret)
				return err
			}},
			{"a time", secret, func(_ context.Context, s instance) error {
				_, err := time.Parse(time.DateOnly, secret)
				return err
			}},
		}
		if w.Store.DB().Name() == string(persistence.PostgreSQL) {
			misdeeds = append(misdeeds,
				misdeed{"a cast", secret, executing("SELECT CAST(CAST(? AS text) AS uuid)", `a "`+secret+`" b`)},
				misdeed{"a long cast", "invalid input", executing("SELECT CAST(CAST(? AS text) AS uuid)", strings.Repeat(secret, 1000))},
				misdeed{"an argument", "unable to encode", executing("UPDATE cards SET cents = ?", 4111111111111111)},
			)
		}
		eachFails(t, w, once, misdeeds)
		rig.Equal(t, "the log has the number", strings.Contains(w.Log(), "4111111111111111"), false)
		rig.Contains(t, w.Log(), "cards", "strconv.Atoi")
	})
}

func TestAFailedCommitOfTheBusLogsNoValue(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		refuse, allow := "CREATE TRIGGER refuse BEFORE INSERT ON {instances} BEGIN SELECT RAISE(ABORT, 'refused'); END", "DROP TRIGGER refuse"
		if w.Store.DB().Name() == string(persistence.PostgreSQL) {
			refuse, allow = "ALTER TABLE {instances} ADD CONSTRAINT refuse CHECK (CAST(data AS integer) > 0)", "ALTER TABLE {instances} DROP CONSTRAINT refuse"
		}
		w.Exec(refuse)
		node := w.Start(handler.Config{}, accounts(nil))
		w.Deliver(deposit{Account: shared, Amount: odd, Memo: secret})
		rig.Contains(t, rig.One(t, w.Parked(store.Retrying)).Reason, "the database refused")
		keepsSecret(t, "the health", fmt.Sprint(node.Health().Err()))
		w.Exec(allow)
		w.Advance(time.Minute)
		rig.Equal(t, "handled", rig.Sent[receipt](w), []receipt{{shared, odd}})
		keepsSecret(t, "the log", w.Log())
	})
}

func TestStoredDataThatNoLongerFitsLogsNoValue(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(once, accounts(nil))
		w.Deliver(deposit{Account: shared})
		w.Exec("UPDATE {instances} SET data = ?", `{"ID":"shared","Balance":"`+secret+`"}`)
		w.Deliver(deposit{Account: shared})
		rig.Contains(t, rig.One(t, w.Parked(store.Retrying)).Reason, "field Balance")
		_, err := accounts(nil).In(w.Store, rig.Queue).Find(t.Context(), accountID.Is(shared))
		rig.Fails(t, err, "field Balance")
		keepsSecret(t, "the error and the log", err.Error()+w.Log())
	})
}

func TestARefusedBrokerPasswordIsInNoErrorOrLog(t *testing.T) {
	t.Parallel()
	address, err := url.Parse(testenv.RabbitURL(t))
	rig.Must(t, err)
	address.User = url.UserPassword("nobody", secret)
	broker, err := rabbitmq.New(rabbitmq.Config{URL: address.String()})
	rig.Must(t, err)
	defer func() { rig.Must(t, broker.Close()) }()
	var log strings.Builder
	bus, err := handler.NewBus(handler.Config{
		Queue: testenv.Name(t), Transport: broker, Store: storetest.Open(t, testenv.SQLitePath(t), nil),
		Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}, accounts(nil))
	rig.Must(t, err)
	for _, err := range []error{bus.Run(t.Context()), bus.SendLocal(t.Context(), deposit{Memo: secret})} {
		rig.Fails(t, err, "refused")
		keepsSecret(t, "the error", err.Error())
	}
	keepsSecret(t, "the log", log.String())
}

func TestAWorkflowsFailedCallLogsNoValue(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(once, durable.Define("transfer",
			durable.StartedBy(correlation.By(accountID, func(m deposit) string { return m.Account }), func(a *account, m deposit) { a.Memo = m.Memo }),
			durable.Version(1, durable.Call("parse", func(_ context.Context, r *workflow.Run[account], _ string) error {
				_, err := strconv.Atoi(r.State.Memo)
				return err
			})),
		))
		w.Deliver(deposit{Account: shared, Memo: secret})
		rig.Contains(t, w.Log(), "strconv.Atoi")
		keepsSecret(t, "the log", w.Log())
	})
}
