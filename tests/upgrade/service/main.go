// Command service is what the upgrade test deploys. It is built against both the last release and this
// tree, so it uses only what both offer. It reports events on standard output, and ends with its input.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/persistence/sqlite"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

var (
	database = flag.String("database", "", "a postgres:// URL or a SQLite file")
	broker   = flag.String("broker", "", "RabbitMQ's URL, or empty for queues in the database")
	queue    = flag.String("queue", "", "the endpoint's queue")
	role     = flag.String("role", "", `"customers" to send orders, or else the name with which to sign its work`)
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	open := sqlite.Open
	if strings.HasPrefix(*database, "postgres://") {
		open = postgres.Open
	}
	db, err := open(*database)
	if err != nil {
		return err
	}
	store, err := persistence.New(ctx, db, persistence.Config{})
	if err != nil {
		return err
	}
	var wire transport.Transport = sqlqueue.New(store)
	if *broker != "" {
		rabbit, err := rabbitmq.New(rabbitmq.Config{URL: *broker})
		if err != nil {
			return err
		}
		defer rabbit.Close()
		wire = rabbit
	}

	s := &shop{name: *role, results: *queue + "_results", gate: make(chan struct{})}
	go func() {
		defer stop()
		for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
			close(s.gate) // the only command
		}
	}()
	if *role == "customers" {
		return placeOrders(ctx, wire, store.DB().Name() == "postgres")
	}
	bus, err := handler.NewBus(handler.Config{
		Queue: *queue, Transport: wire, Store: store, Prefetch: 200, StopTimeout: time.Second,
		Retry: handler.Retry{Immediate: -1, Delay: 200 * time.Millisecond},
	}, s.handlers()...)
	if err := errors.Join(err, wire.Declare(ctx, s.results, nil)); err != nil {
		return err
	}
	go func() {
		<-bus.Ready()
		fmt.Println("ready")
	}()
	return bus.Run(ctx)
}
