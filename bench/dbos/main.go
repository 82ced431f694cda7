// Command dbos runs the payout saga as a DBOS workflow whose ID is the case number.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log/slog"
	"os"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/bench/wire"
)

var (
	conns       = flag.Int("conns", 0, "database connections (default 2*parallelism+4 for PostgreSQL, 1 for SQLite)")
	synchronous = flag.String("synchronous", "FULL", "SQLite's synchronous pragma; DBOS's own default is NORMAL")

	broker *wire.Broker
)

const topic = "events"

type start struct {
	First    wire.Message
	Deadline time.Time
}

func payout(ctx dbos.Context, in start) (string, error) {
	out := wire.Message{Type: wire.PayoutReady, CaseNumber: in.First.CaseNumber}
	for seen := map[string]bool{in.First.Type: true}; len(seen) < len(wire.Inputs); {
		event, err := dbos.Recv[string](ctx, topic, max(time.Until(in.Deadline), time.Millisecond))
		if errors.Is(err, dbos.ErrTimeout) {
			out.Type = wire.PayoutNotReady
			break
		} else if err != nil {
			return "", err
		}
		seen[event] = true
	}
	// The step may run again after a crash; its message keeps the same ID.
	out.ID = uuid.NewSHA1(uuid.NameSpaceOID, []byte(in.First.ID)).String()
	return dbos.RunAsStep(ctx, func(ctx context.Context) (string, error) {
		return out.Type, broker.Publish(ctx, out)
	}, dbos.WithStepName("publish"), dbos.WithStepMaxRetries(1000))
}

// deliver is send-with-start, which DBOS lacks. A case's first event is its workflow's input.
func deliver(ctx dbos.Context, m wire.Message, timeout time.Duration) error {
	err := dbos.Send(ctx, m.CaseNumber, m.Type, topic, dbos.WithIdempotencyKey(m.ID))
	if errors.Is(err, dbos.ErrNonExistentWorkflow) {
		// If another process wins the race to start it, the error requeues the message.
		_, err = dbos.RunWorkflow(ctx, payout, start{m, time.Now().Add(timeout)},
			dbos.WithWorkflowID(m.CaseNumber), dbos.WithWorkflowIDReusePolicy(dbos.WorkflowIDReusePolicyReject))
	}
	return err
}

func main() { wire.Main(run) }

func run(ctx context.Context, cfg wire.Config) (err error) {
	config := dbos.Config{
		AppName:            "payout",
		ApplicationVersion: "1", // the default is a hash of the binary, and only the same version recovers a workflow
		Logger:             slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	}
	if cfg.Postgres() {
		config.SystemDBPool, err = openPostgres(cfg)
	} else {
		config.SQLiteSystemDB, err = openSQLite(cfg)
	}
	if err != nil {
		return err
	}
	if broker, err = wire.Dial(cfg); err != nil {
		return err
	}
	engine, err := dbos.NewContext(context.Background(), config)
	if err != nil {
		return err
	}
	dbos.RegisterWorkflow(engine, payout)
	if err := dbos.Launch(engine); err != nil {
		return err
	}
	defer func() { _ = dbos.Shutdown(engine, 5*time.Second) }()
	return broker.Consume(ctx, func(_ context.Context, m wire.Message) error { return deliver(engine, m, cfg.Timeout) })
}

func openPostgres(cfg wire.Config) (*pgxpool.Pool, error) {
	c, err := pgxpool.ParseConfig(cfg.Store)
	if err != nil {
		return nil, err
	}
	if c.MaxConns = int32(*conns); *conns == 0 {
		c.MaxConns = int32(2*cfg.Parallelism + 4)
	}
	return pgxpool.NewWithConfig(context.Background(), c)
}

func openSQLite(cfg wire.Config) (*sql.DB, error) {
	db, err := sql.Open("sqlite", "file:"+cfg.Store+"?_txlock=immediate&_pragma=busy_timeout(5000)"+
		"&_pragma=foreign_keys(ON)&_pragma=journal_mode(WAL)&_pragma=synchronous("+*synchronous+")")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(max(*conns, 1))
	db.SetMaxIdleConns(max(*conns, 1))
	return db, nil
}
