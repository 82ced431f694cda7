package sqlqueue_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/sqlite"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

// A service gives the transport to its bus, which makes these calls for it.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "sqlqueue")
	check(err)
	defer func() { check(os.RemoveAll(folder)) }()

	db, err := sqlite.Open(filepath.Join(folder, "shop.db"))
	check(err)
	store, err := persistence.New(ctx, db, persistence.Config{})
	check(err)
	defer func() { check(store.Close()) }()
	queues := sqlqueue.New(store)

	check(queues.Declare(ctx, "billing", []string{"orders.placed"}))
	placed := transport.Outgoing{Topic: "orders.placed", Message: transport.Message{Body: []byte(`{"OrderID":"A-1"}`)}}
	check(queues.Send(ctx, []transport.Outgoing{placed})[0])

	consumer, err := queues.Consume(ctx, "billing", 10)
	check(err)
	deliveries, err := consumer.Receive(ctx)
	check(err)
	fmt.Println("billing got", string(deliveries[0].Body))
	check(consumer.Ack(ctx, []uint64{deliveries[0].Tag}))
	check(consumer.Close())
	// Output: billing got {"OrderID":"A-1"}
}
