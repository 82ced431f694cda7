package rebus_test

import (
	"context"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
	"github.com/sagabus/sagabus/transport"
)

var answers = plain(func(s *handler.Scope, m Ask) { s.Reply(Answer(m)) })

func TestASendOutsideAHandlerLeavesAtOnceOrWithItsTransaction(t *testing.T) {
	f := sagatest.New(t)
	bus := f.Start(handler.Config{})
	must(t, bus.Send(t.Context(), "elsewhere", Ask{"at once"}))
	for text, outcome := range map[string]error{"committed": nil, "rolled back": errBroken} {
		equal(t, f.Store().DB().Transaction(func(tx *gorm.DB) error {
			must(t, bus.In(tx).Send(t.Context(), "elsewhere", Ask{text}))
			return outcome
		}), outcome)
	}
	f.Settle()
	sagatest.Sent[Ask](f).Are(Ask{"at once"}, Ask{"committed"})
}

func TestASendGoesToTheQueueThatItNames(t *testing.T) {
	f := sagatest.New(t)
	bus := f.Start(handler.Config{}, plain(func(s *handler.Scope, m Ask) { s.Send("elsewhere", Answer(m)) }))
	refused(t, bus.Send(t.Context(), "", Ask{}), "no destination")
	must(t, bus.SendLocal(t.Context(), Ask{}))
	f.Settle()
	equal(t, sagatest.Sent[Ask](f).One().Queue, sagatest.Queue)
	equal(t, sagatest.Sent[Answer](f).One().Queue, "elsewhere")
}

func TestAPublishReachesOnlyTheSubscriptionsThatExist(t *testing.T) {
	f := sagatest.New(t)
	bus := f.Start(handler.Config{}, plain(func(*handler.Scope, Answer) {}))
	must(t, bus.Publish(t.Context(), Ask{"nobody"}))
	f.Start(handler.Config{Queue: "one"}, answers)
	f.Start(handler.Config{Queue: "two"}, answers)
	must(t, bus.Publish(t.Context(), Ask{"both"}))
	f.Settle()
	sagatest.Sent[Answer](f).Are(Answer{"both"}, Answer{"both"})
}

func TestAReplyGoesToTheReturnAddressAndFailsWithoutOne(t *testing.T) {
	f := sagatest.New(t, answers)
	f.Deliver(Ask{}, handler.WithID("m-1"), handler.WithHeader(transport.HeaderReturnAddress, "asker"))
	reply := sagatest.Sent[Answer](f).One()
	equal(t, []string{reply.Queue, reply.Headers[transport.HeaderInReplyTo]}, []string{"asker", "m-1"})
	f.DeliverRaw(sagatest.Queue, raw("ask", `{}`))
	says(t, sagatest.Dead[Ask](f).One().Reason, "no return address")
}

func TestHeadersAreFilledInUnlessSuppliedButSenderAndIntentAlways(t *testing.T) {
	supplied := map[string]string{
		transport.HeaderID: "m-1", transport.HeaderSentTime: "then", transport.HeaderReturnAddress: "there",
		transport.HeaderCorrelationID: "c-1", transport.HeaderSender: "forged", transport.HeaderIntent: "forged",
	}
	var options []handler.SendOption
	for name, value := range supplied {
		options = append(options, handler.WithHeader(name, value))
	}
	f := sagatest.New(t)
	bus := f.Start(handler.Config{Queue: "orders"})
	must(t, bus.Send(t.Context(), "elsewhere", Ask{}))
	must(t, bus.Publish(t.Context(), Ask{}, options...))
	f.Settle()

	sent := sagatest.Sent[Ask](f).One()
	equal(t, sent.Headers, map[string]string{
		"rbs2-msg-id": sent.ID, "rbs2-msg-type": "ask", "rbs2-content-type": "application/json;charset=utf-8",
		"rbs2-senttime": "2030-01-01T00:00:00.0000000+00:00", "rbs2-return-address": "orders", "rbs2-sender-address": "orders",
		"rbs2-intent": "p2p", "rbs2-corr-id": sent.ID, "rbs2-corr-seq": "0",
	})
	supplied[transport.HeaderSender], supplied[transport.HeaderIntent] = "orders", "pub"
	published := sagatest.Published[Ask](f).One()
	for name, want := range supplied {
		equal(t, published.Headers[name], want)
	}
}

func TestTheConversationFlowsThroughAHandlerAndOtherHeadersDoNot(t *testing.T) {
	f := sagatest.New(t, plain(func(s *handler.Scope, _ Ask) { s.Publish(Done{}) }))
	flowed := func() []string {
		headers := sagatest.Published[Done](f).Last().Headers
		return []string{headers[transport.HeaderCorrelationID], headers[transport.HeaderCorrelationSeq], headers["tenant"]}
	}
	f.Deliver(Ask{}, handler.WithHeader(transport.HeaderCorrelationID, "c-1"), handler.WithHeader(transport.HeaderCorrelationSeq, "4"), handler.WithHeader("tenant", "t"))
	equal(t, flowed(), []string{"c-1", "5", ""})
	bare := raw("ask", `{}`)
	bare.Headers[transport.HeaderID] = "m-2"
	f.DeliverRaw(sagatest.Queue, bare)
	equal(t, flowed(), []string{"m-2", "1", ""})
}

func TestADeferredMessageIsNeverEarlyAndAPastOneIsDueAtOnce(t *testing.T) {
	f := sagatest.New(t, plain(func(*handler.Scope, Due) {}), plain(func(s *handler.Scope, _ Ask) {
		s.Defer(time.Minute, Due{"own"})
		s.Defer(time.Hour, Due{"other"}, handler.To("elsewhere"))
		s.Defer(-time.Hour, Due{"past"})
	}))
	start := f.Now()
	f.Deliver(Ask{})
	f.Advance(2 * time.Hour)
	var got []string
	for _, r := range sagatest.Sent[Due](f).All() {
		got = append(got, r.Message.Text+" "+r.Queue+" "+r.At.Sub(start).String())
	}
	equal(t, got, []string{"past sagatest 0s", "own sagatest 1m0s", "other elsewhere 1h0m0s"})
}

func TestAClientWithNoStoreRefusesToDefer(t *testing.T) {
	client, err := handler.NewClient(handler.ClientConfig{Transport: memqueue.New()})
	must(t, err)
	refused(t, client.Defer(t.Context(), time.Minute, Due{}, handler.To("elsewhere")), "no outbox")
}

var reminders = saga.Define("cases", completes,
	starts(func(s instance, m Opened) { s.RequestTimeout(time.Hour, Due{m.Ref}) }),
	saga.OnTimeout(step(func(s instance, m Due) { note(s, m.Text) })))

func TestATimeoutNeverReachesALaterInstanceWithTheSameKey(t *testing.T) {
	f := sagatest.New(t, reminders)
	f.Deliver(Opened{"a", "first"})
	f.Deliver(Ended{"a"})
	f.Deliver(Opened{"a", "second"})
	f.Advance(2 * time.Hour)
	equal(t, dataOf(f, reminders), []Case{{ID: "a", Notes: []string{"second"}}})
	sagatest.Late[handler.Message](f).None()
}

func TestATimeoutThatIsDeliveredTwiceFiresOnce(t *testing.T) {
	var seen []transport.Message
	f := sagatest.New(t)
	f.Start(handler.Config{Middleware: []handler.Middleware{{Handle: func(ctx context.Context, e handler.Envelope, next func(context.Context) error) error {
		seen = append(seen, e.Message)
		return next(ctx)
	}}}}, reminders)
	f.Deliver(Opened{"a", "once"})
	f.Advance(time.Hour)
	equal(t, seen[1].Type(), "due")
	f.DeliverRaw(sagatest.Queue, seen[1])
	equal(t, dataOf(f, reminders), []Case{{ID: "a", Notes: []string{"once"}}})
}
