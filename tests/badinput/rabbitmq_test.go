package badinput

import (
	"context"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func TestWhatOnlyAMQPCanBringIsHandledOrDead(t *testing.T) {
	oddHeaders := amqp.Table{
		"int": int32(-1), "byte": byte(1), "long": int64(1) << 62, "float": 1.5, "bool": true, "void": nil,
		"bytes": []byte{0, 0xff}, "time": time.Unix(0, 0), "decimal": amqp.Decimal{Scale: 255, Value: -1},
		"list": []any{nil, amqp.Table{"a": []any{[]byte{0xff}}}}, "table": amqp.Table{},
	}
	cases := []struct {
		name  string
		m     amqp.Publishing
		cause string // empty if it is to be handled
	}{
		{"no headers and no id", amqp.Publishing{Type: "deposit"}, ""},
		{"the same again", amqp.Publishing{Type: "deposit"}, ""},
		{"headers of every type", amqp.Publishing{Type: "deposit", Headers: oddHeaders}, ""},
		{"our headers as bytes", amqp.Publishing{Headers: amqp.Table{typeName: []byte("deposit"), transport.HeaderID: []byte("a\x00\xff")}}, ""},
		{"an integer id", amqp.Publishing{Type: "deposit", Headers: amqp.Table{transport.HeaderID: int64(42)}}, ""},
		{"a void id", amqp.Publishing{Type: "deposit", Headers: amqp.Table{transport.HeaderID: nil}}, ""},
		{"a table as the correlation id", amqp.Publishing{Type: "deposit", Headers: amqp.Table{transport.HeaderCorrelationID: oddHeaders}}, ""},
		{"a charset as the encoding", amqp.Publishing{Type: "deposit", ContentEncoding: "utf-8"}, ""},
		{"gzip", amqp.Publishing{Type: "deposit", ContentEncoding: "gzip", Body: []byte(gzipped(sound))}, ""},
		{"dead-lettered by the broker", amqp.Publishing{Type: "deposit", Expiration: "0"}, ""},

		{"nothing but a body", amqp.Publishing{}, "no handler takes"},
		{"an unknown type", amqp.Publishing{Type: "refund"}, "no handler takes messages of type refund"},
		{"an integer type", amqp.Publishing{Headers: amqp.Table{typeName: int32(5)}}, "no handler takes messages of type 5"},
		{"broken JSON", amqp.Publishing{Type: "deposit", Headers: oddHeaders, Body: []byte(sound[1:])}, "JSON is broken"},
		{"an empty body", amqp.Publishing{Type: "deposit", Body: []byte{}}, "body is empty"},
		{"large headers", amqp.Publishing{Type: "deposit", Headers: amqp.Table{"padding": strings.Repeat("x", 100_000)}}, "over the limit of 64 KiB"},
	}
	rig.Each(t, func(t *testing.T, w *rig.World) {
		broker, err := rabbitmq.New(rabbitmq.Config{URL: testenv.RabbitURL(t)})
		rig.Must(t, err)
		t.Cleanup(func() { rig.Must(t, broker.Close()) })
		queue := testenv.Name(t)
		rig.Must(t, broker.Declare(t.Context(), queue, nil))
		publish := publisher(t, queue)
		var handled int64
		var causes []string
		var bodies [][]byte
		for _, c := range cases {
			if c.m.Body == nil {
				c.m.Body = []byte(sound)
			}
			publish(c.m)
			publish(amqp.Publishing{Type: "deposit", Body: []byte(`{"Account":"shared","Amount":1}`)})
			if c.cause == "" {
				handled++
			} else {
				causes, bodies = append(causes, c.cause), append(bodies, c.m.Body)
			}
		}
		deaths := make(chan string, len(cases))
		counted := &laxTransport{Transport: broker}
		node := w.Start(handler.Config{Queue: queue, Transport: counted}, accounts(func(_ context.Context, s instance, _ deposit) error {
			if death := s.Envelope().Headers["x-death"]; death != "" {
				deaths <- death
			}
			return nil
		}))
		rig.Until(t, "each is handled or parked, and the receipts have gone", func() bool {
			good := handled + int64(len(cases))
			return node.Stats().Handled == good && node.Stats().Sent >= good && w.Count("{parked}") == len(causes)
		})
		w.Advance(time.Hour)

		rig.Contains(t, rig.Await(t, deaths, "the x-death header"), `"reason":"expired"`)
		found, err := accounts(nil).In(w.Store, queue).Find(t.Context(), accountID.Is(shared))
		rig.Must(t, err)
		rig.Equal(t, "the balance", found.Data.Balance, handled*odd+int64(len(cases)))
		dead := w.Parked(store.Dead)
		rig.Equal(t, "dead letters", len(dead), len(causes))
		for i, letter := range dead {
			isDead(t, causes[i], letter, transport.Message{Body: bodies[i]}, causes[i])
		}
		rig.Equal(t, "times that the bus began to consume", counted.sessions.Load(), 1)
		rig.Equal(t, "health", node.Health(), handler.Health{})
		keepsSecret(t, "the log", w.Log())
	})
}

// publisher sends as a stranger's client does. A message that expires goes by way of another queue,
// from which the broker dead-letters it.
func publisher(t *testing.T, queue string) func(amqp.Publishing) {
	t.Helper()
	conn, err := amqp.Dial(testenv.RabbitURL(t))
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, conn.Close()) })
	channel, err := conn.Channel()
	rig.Must(t, err)
	detour, err := channel.QueueDeclare("", false, false, true, false, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})
	rig.Must(t, err)
	return func(m amqp.Publishing) {
		to := queue
		if m.Expiration != "" {
			to = detour.Name
		}
		rig.Must(t, channel.PublishWithContext(t.Context(), "", to, false, false, m))
	}
}
