package rebus_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/dotnet"
)

// The messages of the Rebus endpoints that the captures came from.
type (
	Ping              struct{ Text string }
	Pong              struct{ Text string }
	Boom              struct{ Text string }
	Inner             struct{ Text string }
	WrappedPing       struct{ Value Ping }
	AmountsCalculated struct{ CaseNumber string }
	VerifyComplete    struct{ CaseNumber string }
	PayoutNotReady    struct{ CaseNumber string }

	Rich struct {
		Utc, UtcWholeSecond, Unspecified, DefaultDate, Offset dotnet.DateTime

		ID              uuid.UUID `json:"Id"`
		Amount, Precise dotnet.Decimal
		Big             int64
		Method          int
		Duration        dotnet.TimeSpan
		Nothing         *string
		Tags            []string
		Lines           []struct {
			Sku      string
			Quantity int
		}
		Counts map[string]int
		Bytes  []byte
		Text   string
	}
)

func (Ping) MessageName() string  { return "Wire.Messages.Ping, Wire.Messages" }
func (Pong) MessageName() string  { return "Wire.Messages.Pong, Wire.Messages" }
func (Boom) MessageName() string  { return "Wire.Messages.Boom, Wire.Messages" }
func (Rich) MessageName() string  { return "Wire.Messages.Rich, Wire.Messages" }
func (Inner) MessageName() string { return "Wire.Messages.Outer+Inner, Wire.Messages" }
func (WrappedPing) MessageName() string {
	return "Wire.Messages.Envelope`1[[Wire.Messages.Ping, Wire.Messages]], Wire.Messages"
}
func (AmountsCalculated) MessageName() string {
	return "SagaDemo.Messages.AmountsCalculated, SagaDemo.Messages"
}
func (VerifyComplete) MessageName() string { return "SagaDemo.Messages.VerifyComplete, SagaDemo" }
func (PayoutNotReady) MessageName() string {
	return "SagaDemo.Messages.PayoutNotReady, SagaDemo.Messages"
}

const captures = "../../transport/rabbitmq/testdata"

// A capture is a message that Rebus sent through RabbitMQ.
type capture struct {
	Exchange   string
	RoutingKey string `json:"routing_key"`
	Headers    []struct {
		Name  string
		Value any
	}
	Body []byte `json:"body_base64"`
	Text string `json:"body_text"` // unpacked
}

func captured(t *testing.T, name string) (c capture) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(captures, name+".json"))
	must(t, err)
	must(t, json.Unmarshal(text, &c))
	return c
}

func (c capture) message() transport.Message {
	m := transport.Message{Headers: map[string]string{}, Body: c.Body}
	for _, h := range c.Headers {
		m.Headers[h.Name] = fmt.Sprint(h.Value)
	}
	return m
}

// tree keeps numbers as they were written.
func tree(t *testing.T, text string) (value any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	must(t, decoder.Decode(&value))
	return value
}

func TestEveryCaptureIsReadAndWrittenAgainWithoutLoss(t *testing.T) {
	types := handler.For(Ping{}, Pong{}, Boom{}, Inner{}, WrappedPing{}, Rich{}, AmountsCalculated{}, VerifyComplete{}, PayoutNotReady{})
	echo := plain(func(s *handler.Scope, m handler.Message) { s.Publish(m, handler.To("echoes")) }, types)
	for _, name := range []string{
		"defer-due", "defer-request", "error-queue", "gzip", "name-generic", "name-nested", "publish", "publish-from-handler",
		"reply", "send", "send-express-ttl", "send-qualified", "types-default", "types-newtonsoft",
	} {
		t.Run(name, func(t *testing.T) {
			c := captured(t, name)
			if name == "types-newtonsoft" {
				c.Text = captured(t, "types-default").Text
			}
			f := sagatest.New(t)
			f.Start(handler.Config{Queue: "payouts"}, echo)
			f.DeliverRaw("payouts", c.message())
			got := sagatest.Published[handler.Message](f).One()
			equal(t, got.Headers[transport.HeaderType], c.message().Type())
			equal(t, tree(t, string(got.Body)), tree(t, c.Text))
		})
	}
}

func TestAMessageThatRebusDefersIsKeptAsRebusWouldButOnlyForTheOwnQueue(t *testing.T) {
	f := sagatest.New(t, cases)
	request := captured(t, "defer-request").message()
	f.DeliverRaw(sagatest.Queue, request)
	if reason := sagatest.Dead[handler.Message](f).One().Reason; !strings.Contains(reason, "for another queue") {
		t.Errorf("a message deferred for another queue is dead because %s", reason)
	}
	f.Start(handler.Config{Queue: "payouts"}, handler.Handle(func(context.Context, *handler.Scope, VerifyComplete) error { return nil }))
	request.Headers["rbs2-deferred-until"] = "2030-01-01T03:00:00.0000001+02:00"
	f.DeliverRaw("payouts", request)
	f.DeliverRaw("payouts", request)
	f.Advance(time.Hour)
	sagatest.Sent[VerifyComplete](f).None()
	f.Advance(time.Microsecond)

	got, want := sagatest.Sent[VerifyComplete](f).One(), captured(t, "defer-due")
	equal(t, got.Queue, want.RoutingKey)
	equal(t, got.Body, want.Body)
	equal(t, rebusHeaders(got.Headers), rebusHeaders(want.message().Headers))
}

// rebusHeaders returns the headers that are Rebus's, with the values of some blanked.
func rebusHeaders(headers map[string]string, blanked ...string) map[string]string {
	kept := map[string]string{}
	for name, value := range headers {
		if strings.HasPrefix(name, "rbs2-") {
			kept[name] = value
		}
	}
	for _, name := range blanked {
		if kept[name] != "" {
			kept[name] = "some"
		}
	}
	return kept
}

func TestOurReplyIsTheOneThatRebusWouldSend(t *testing.T) {
	f := sagatest.New(t)
	f.Start(handler.Config{Queue: "echo"}, plain(func(s *handler.Scope, m Ping) { s.Reply(Pong(m)) }))
	f.DeliverRaw("echo", captured(t, "send").message())
	got, want := sagatest.Sent[Pong](f).One(), captured(t, "reply")
	equal(t, got.Queue, want.RoutingKey)
	equal(t, got.Body, want.Body)
	equal(t, rebusHeaders(got.Headers, transport.HeaderID, transport.HeaderSentTime),
		rebusHeaders(want.message().Headers, transport.HeaderID, transport.HeaderSentTime))
}

func TestAReplyFromRebusFindsItsSagaWithNoRule(t *testing.T) {
	definition := saga.Define("cases",
		starts(func(s instance, _ Opened) { s.Send("echo", Ping{"hello"}) }),
		saga.OnReply(step(func(s instance, m Pong) { note(s, m.Text) })))
	f := sagatest.New(t, definition)
	f.Deliver(Opened{Case: "a"})
	f.Deliver(Opened{Case: "b"})
	reply := captured(t, "reply").message()
	reply.Headers[transport.HeaderInReplyTo] = sagatest.Sent[Ping](f).Last().ID
	f.DeliverRaw(sagatest.Queue, reply)
	equal(t, dataOf(f, definition), []Case{{ID: "a"}, {ID: "b", Notes: []string{"hello"}}})
}

// payouts does what the Rebus saga of the captures did.
func payouts(patience time.Duration) handler.Handler {
	return saga.Define("payouts",
		saga.InitiatedBy(correlation.By(caseID, func(m AmountsCalculated) string { return m.CaseNumber }),
			step(func(s instance, m AmountsCalculated) { s.RequestTimeout(patience, VerifyComplete(m)) })),
		saga.OnTimeout(step(func(s instance, m VerifyComplete) {
			s.Publish(PayoutNotReady(m))
			s.MarkAsComplete()
		})))
}
