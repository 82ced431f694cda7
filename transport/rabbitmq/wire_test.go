package rabbitmq_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func publishForeign(t *testing.T, queue string, m amqp.Publishing) {
	t.Helper()
	must(t, foreignClient(t).Publish("", queue, false, false, m))
}

// The files in testdata were sent by Rebus 8.9.2 with Rebus.RabbitMq 10.1.0.
func TestWhatRebusSendsArrivesUnchangedAndLeavesAsRebusNeedsIt(t *testing.T) {
	files, err := filepath.Glob("testdata/*.json")
	if len(files) == 0 {
		t.Fatal("no captures", err)
	}
	broker, foreign := open(t, rabbitmq.Config{}), foreignClient(t)
	in, out := foreignQueue(t, nil), foreignQueue(t, nil)
	consumer := consume(t, broker, in, 100)
	for _, file := range files {
		var capture struct {
			Properties struct {
				ContentEncoding string `json:"content_encoding"`
				ContentType     string `json:"content_type"`
				MessageID       string `json:"message_id"`
				Expiration      string
			}
			Headers []struct {
				Name  string
				Value any
			}
			Body []byte `json:"body_base64"`
		}
		text, err := os.ReadFile(file)
		must(t, err)
		must(t, json.Unmarshal(text, &capture))
		table, want := amqp.Table{}, map[string]string{}
		for _, header := range capture.Headers {
			if number, ok := header.Value.(float64); ok {
				header.Value = int64(number)
			}
			table[header.Name], want[header.Name] = header.Value, fmt.Sprint(header.Value)
		}
		p := capture.Properties
		publishForeign(t, in, amqp.Publishing{
			Headers: table, Body: capture.Body, MessageId: p.MessageID, ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
		})
		got := receive(t, consumer, 1)[0]
		if !maps.Equal(got.Headers, want) || !bytes.Equal(got.Body, capture.Body) {
			t.Errorf("%s arrived with the headers %.80q", file, got.Headers)
		}

		must(t, send(t, broker, []transport.Outgoing{{Message: got.Message, Queue: out}}))
		sent, _, err := foreign.Get(out, true)
		must(t, err)
		if !maps.EqualFunc(sent.Headers, want, func(a any, b string) bool { return a == b }) ||
			sent.Exchange != "RebusDirect" || sent.MessageId != p.MessageID || sent.Expiration != p.Expiration {
			t.Errorf("%s left as %+v", file, sent)
		}
	}
}

func TestForeignMessages(t *testing.T) {
	broker := open(t, rabbitmq.Config{TypeOf: func(m rabbitmq.Foreign) string {
		if m.TypeProperty == "fatal" {
			panic("odd message")
		}
		return m.Headers["kind"]
	}})
	queue := foreignQueue(t, nil)
	consumer := consume(t, broker, queue, 100)
	type headers = map[string]string
	for name, c := range map[string]struct {
		sent amqp.Publishing
		want headers
	}{
		"bare":                   {amqp.Publishing{ContentEncoding: "utf-8"}, headers{transport.HeaderType: queue}},
		"function over property": {amqp.Publishing{Type: "p", Headers: amqp.Table{"kind": "f"}}, headers{transport.HeaderType: "f", "kind": "f"}},
		"panicking function":     {amqp.Publishing{Type: "fatal"}, headers{}},
		"reply queue with an @":  {amqp.Publishing{Type: "p", ReplyTo: "a@b"}, headers{transport.HeaderType: "p", transport.HeaderReturnAddress: "a@b@"}},
		"headers over properties": {
			amqp.Publishing{Type: "p", MessageId: "p", Headers: amqp.Table{transport.HeaderType: "h", transport.HeaderID: []byte("h"), "kind": "f"}},
			headers{transport.HeaderType: "h", transport.HeaderID: "h", "kind": "f"},
		},
		"properties": {
			amqp.Publishing{Type: "p", MessageId: "id", ReplyTo: "back", CorrelationId: "c", ContentEncoding: "gzip", ContentType: "text/plain"},
			headers{
				transport.HeaderType: "p", transport.HeaderID: "id", transport.HeaderReturnAddress: "back", transport.HeaderCorrelationID: "c",
				transport.HeaderContentEncoding: "gzip", transport.HeaderContentType: "text/plain",
			},
		},
		"odd header types": {
			amqp.Publishing{Type: "p", Headers: amqp.Table{
				"bool": true, "long": int64(math.MaxInt64), "float": 1.5, "void": nil, "time": time.Unix(0, 0),
				"decimal": amqp.Decimal{Scale: 3, Value: 50}, "table": amqp.Table{"list": []any{int32(1), []byte("x")}},
			}},
			headers{
				transport.HeaderType: "p", "bool": "true", "long": "9223372036854775807", "float": "1.5", "void": "",
				"time": "1970-01-01T00:00:00Z", "decimal": "0.050", "table": `{"list":["1","x"]}`,
			},
		},
	} {
		publishForeign(t, queue, c.sent)
		if got := receive(t, consumer, 1)[0]; !maps.Equal(got.Headers, c.want) {
			t.Errorf("%s: got %q, want %q", name, got.Headers, c.want)
		}
	}
}

func TestAForeignRequesterGetsItsReply(t *testing.T) {
	broker, foreign := open(t, rabbitmq.Config{}), foreignClient(t)
	queue := declare(t, broker)
	consumer := consume(t, broker, queue, 10)
	for _, replyQueue := range []string{"", queue + "-replies", "amq.rabbitmq.reply-to"} {
		if !strings.HasPrefix(replyQueue, "amq.") {
			exclusive, err := foreign.QueueDeclare(replyQueue, false, true, true, false, nil)
			must(t, err)
			replyQueue = exclusive.Name
		}
		replies, err := foreign.Consume(replyQueue, "", true, false, false, false, nil)
		must(t, err)
		must(t, foreign.Publish("", queue, false, false, amqp.Publishing{ReplyTo: replyQueue, CorrelationId: "42"}))

		request := receive(t, consumer, 1)[0]
		reply := to(request.Headers[transport.HeaderReturnAddress], "reply")
		reply[0].Headers[transport.HeaderCorrelationID] = request.Headers[transport.HeaderCorrelationID]
		reply[0].Headers[transport.HeaderReturnAddress] = queue + "@RebusDirect"
		reply[0].Headers[transport.HeaderContentType] = "application/json"
		must(t, send(t, broker, reply))
		select {
		case got := <-replies:
			if got.CorrelationId != "42" || got.ReplyTo != queue || got.Type != "test" || got.ContentType != "application/json" || got.DeliveryMode != amqp.Persistent {
				t.Errorf("the reply to %s is %+v", replyQueue, got)
			}
		case <-patiently(t).Done():
			t.Fatal("no reply to", replyQueue)
		}
	}
}

func TestHeadersThatFitNoPropertyStillTravel(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue := declare(t, broker)
	consumer := consume(t, broker, queue, 100)
	for _, value := range []string{strings.Repeat("x", 1024), "\x00\xff", "amq.rabbitmq.reply-to"} {
		m := to(queue, "\x00\xff")
		m[0].Headers[transport.HeaderExpiry] = "3650.00:00:00"
		for _, name := range []string{transport.HeaderCorrelationID, transport.HeaderReturnAddress, transport.HeaderContentType, "x-death"} {
			m[0].Headers[name] = value
		}
		must(t, send(t, broker, m))
		got := receive(t, consumer, 1)[0]
		for name, want := range m[0].Headers {
			if got.Headers[name] != want {
				t.Errorf("%s is %.30q, want %.30q", name, got.Headers[name], want)
			}
		}
	}
}

func TestOnlyTheBrokerVouchesForAUser(t *testing.T) {
	broker := open(t, rabbitmq.Config{})
	queue := declare(t, broker)
	claim := to(queue, "claimed")
	claim[0].Headers["user_id"], claim[0].Headers["rabbitmq-user-id"] = "guest", "guest"
	must(t, send(t, broker, claim))
	must(t, send(t, open(t, rabbitmq.Config{StampUser: true}), to(queue, "stamped")))
	if got := expect(t, consume(t, broker, queue, 10), "claimed", "stamped"); got[0].User != "" || got[1].User != "guest" {
		t.Errorf("the users are %q and %q, want none and guest", got[0].User, got[1].User)
	}
	if plain, stamping := broker.User(), open(t, rabbitmq.Config{StampUser: true}).User(); plain != "" || stamping != "guest" {
		t.Errorf("the transports say that they stamp %q and %q, want none and guest", plain, stamping)
	}
}
