// Command variant is the payout on sagabus, changed in the ways that its flags and its case numbers
// ask for (see wire.Kind). It uses only the public API. With no flags it is the sample's saga.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sagabus/sagabus/bench/wire"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/persistence/sqlite"
	"github.com/sagabus/sagabus/samples/payout/payouts"
	"github.com/sagabus/sagabus/transport/rabbitmq"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

var (
	brokerURL = flag.String("transport", "", "AMQP URL; without it, messages travel through the store")
	storeURL  = flag.String("store", "", "postgres://... or path/to/file.db")
	queue     = flag.String("queue", "payout", "input queue")
	patience  = flag.Duration("timeout", 20*time.Second, "saga timeout")

	shape       = flag.String("as", "sample", "sample, saga (which obeys case numbers), workflow or publisher")
	concurrency = flag.Int("concurrency", 0, "Config.Concurrency")
	retention   = flag.Duration("retention", 0, "Config.Retention")
	tracing     = flag.Bool("tracing", false, "record every span with the OpenTelemetry SDK, and export it to nowhere")
	mute        = flag.Bool("mute", false, "write the log to nowhere, at its usual cost")
	history     = flag.Bool("history", false, "sample: keep history")
	call        = flag.Duration("call", 0, "saga: wait this long in each handler, as on an outside call")
	dataKiB     = flag.Int("data-kib", 0, "saga: the size of its data")
	complete    = flag.Bool("complete", false, "saga: complete cases rather than close them for good, so that their keys expire")
	ownTable    = flag.Bool("own-table", false, "saga, publisher: write a row of the application's own in the transaction of each message")
	senders     = flag.Int("senders", 1, "publisher: goroutines")

	profile    = flag.String("profile", "", "write a CPU profile from SIGUSR1 to SIGUSR2 to `prefix`.PID.prof")
	profileNow = flag.Bool("profile-now", false, "start the profile without waiting for SIGUSR1")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if *profile != "" {
		defer watchProfile(ctx, *profile, *profileNow)()
	}
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	open := sqlite.Open
	if wire.IsPostgres(*storeURL) {
		open = postgres.Open
	}
	db, err := open(*storeURL)
	if err != nil {
		return err
	}
	store, err := persistence.New(ctx, db, persistence.Config{})
	if err != nil {
		return err
	}
	defer store.Close()
	if *ownTable {
		if err := db.AutoMigrate(&wire.Entry{}); err != nil {
			return err
		}
	}

	config := handler.Config{Queue: *queue, Transport: sqlqueue.New(store), Store: store, Concurrency: *concurrency, Retention: *retention}
	if *brokerURL != "" {
		broker, err := rabbitmq.New(rabbitmq.Config{URL: *brokerURL})
		if err != nil {
			return err
		}
		defer broker.Close()
		config.Transport = broker
	}
	if *mute {
		config.Logger = slog.New(slog.NewTextHandler(io.Discard, nil))
	}
	if *tracing {
		config.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	}
	h, err := define(ctx, config)
	if err != nil {
		return err
	}
	bus, err := handler.NewBus(config, h)
	if err != nil {
		return err
	}
	return bus.Run(ctx)
}

func define(ctx context.Context, config handler.Config) (handler.Handler, error) {
	switch *shape {
	case "sample":
		sample := payouts.PayoutSaga{Patience: *patience, Log: slog.Default()}.Define()
		if *history {
			sample = sample.KeepHistory(24 * time.Hour)
		}
		return sample, nil
	case "saga":
		return payoutSaga{lines: randomLines(*dataKiB << 10)}.define(), nil
	case "workflow":
		return payoutWorkflow(), nil
	case "publisher":
		return publisher(ctx, config)
	}
	return nil, fmt.Errorf("-as %q is none of sample, saga, workflow and publisher", *shape)
}
