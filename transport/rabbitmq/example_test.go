package rabbitmq_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

// New does not connect, so a service can start while its broker is away.
func ExampleNew() {
	broker, err := rabbitmq.New(rabbitmq.Config{
		URL:      "amqps://orders:secret@rabbit-1.example/shop",
		Failover: []string{"amqps://orders:secret@rabbit-2.example/shop"},
		// An older service names its events in a header of its own.
		TypeOf: func(m rabbitmq.Foreign) string { return m.Headers["event"] },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	fmt.Println(broker.Check(transport.Outgoing{Topic: "order.paid@legacy-events"}))
	err = broker.Check(transport.Outgoing{Queue: "billing\n"})
	fmt.Println(errors.Is(err, transport.ErrRefused), err)
	// Output:
	// <nil>
	// true refused by the transport: the queue "billing\n" must be UTF-8 text with no control characters
}
