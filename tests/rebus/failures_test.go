package rebus_test

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
	"github.com/sagabus/sagabus/transport"
)

// raw is a message with a type and no id.
func raw(name, body string) transport.Message {
	return transport.Message{Headers: map[string]string{transport.HeaderType: name}, Body: []byte(body)}
}

// failing sends a message and then fails, and counts its runs.
func failing(runs *int, err error) handler.Handler {
	return handler.Handle(func(_ context.Context, s *handler.Scope, _ Ask) error {
		*runs++
		s.Publish(Done{"failed"})
		return err
	})
}

func TestAFailingMessageSendsNothingAndEndsWholeAsADeadLetter(t *testing.T) {
	runs := 0
	f := sagatest.New(t, failing(&runs, errBroken))
	f.Deliver(Ask{"x"}, handler.WithID("m-1"), handler.WithHeader("tenant", "t"))
	equal(t, runs, 3)
	f.Advance(time.Hour)
	equal(t, runs, 10)
	dead := sagatest.Dead[Ask](f).One()
	equal(t, []string{dead.ID, dead.Headers["tenant"], string(dead.Body), dead.Queue, dead.Reason},
		[]string{"m-1", "t", `{"Text":"x"}`, sagatest.Queue, errBroken.Error()})
	sagatest.Published[Done](f).None()
}

func TestAPermanentErrorIsNotRetried(t *testing.T) {
	runs := 0
	f := sagatest.New(t, failing(&runs, handler.Permanent(errBroken)))
	f.Deliver(Ask{})
	sagatest.Dead[Ask](f).One()
	sagatest.Published[Done](f).None()
	equal(t, runs, 1)
}

func TestABrokenBodyIsDeadAtOnceAndAnUnknownTypeAfterTheDeployWait(t *testing.T) {
	f := sagatest.New(t, cases)
	f.DeliverRaw(sagatest.Queue, raw("opened", `{"Case":`))
	f.Deliver(Ask{}, handler.To(sagatest.Queue))
	says(t, sagatest.Dead[handler.Message](f).One().Reason, "the JSON is broken")
	f.Advance(time.Hour)
	says(t, sagatest.Dead[Ask](f).One().Reason, "no handler takes messages of type ask")
}

func TestMessagesWithNoIDAreHandledAndNeverTakenForDuplicates(t *testing.T) {
	f := sagatest.New(t, cases)
	f.Deliver(Opened{Case: "a"})
	missing, blank := raw("noted", `{"Case":"a","Text":"same"}`), raw("noted", `{"Case":"a","Text":"same"}`)
	blank.Headers[transport.HeaderID] = " "
	for _, m := range []transport.Message{missing, missing, blank, blank} {
		f.DeliverRaw(sagatest.Queue, m)
	}
	equal(t, len(sagatest.Instances(f, cases).One().Data.Notes), 4)
}

func TestOnlyTheFailureHandlersEffectsCommit(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		f.Start(handler.Config{},
			handler.Handle(func(ctx context.Context, s *handler.Scope, m Ask) error {
				s.Publish(Done{"failed"})
				if err := write(ctx, "failed"); err != nil {
					return err
				}
				if m.Text == "permanent" {
					return handler.Permanent(errBroken)
				}
				return errBroken
			}),
			handler.OnFailure(func(ctx context.Context, s *handler.Scope, m Ask, failure handler.Failure) error {
				s.Publish(Done{s.Envelope().Headers["tenant"] + failure.Error()})
				return write(ctx, m.Text)
			}))
		f.Deliver(Ask{"permanent"}, handler.WithHeader("tenant", "t: "))
		sagatest.Published[Done](f).One()
		f.Deliver(Ask{"spent"})
		f.Advance(time.Hour)
		sagatest.Published[Done](f).Are(Done{"t: " + errBroken.Error()}, Done{errBroken.Error()})
		equal(t, lines(t, f.Store().DB()), []string{"permanent", "spent"})
	})
}

func TestAFailureHandlerThatFailsLeavesADeadLetterWithBothReasons(t *testing.T) {
	f := sagatest.New(t, failing(new(int), errBroken),
		handler.OnFailure(func(context.Context, *handler.Scope, Ask, handler.Failure) error { panic("worse") }))
	f.Deliver(Ask{})
	f.Advance(time.Hour)
	reason := sagatest.Dead[Ask](f).One().Reason
	says(t, reason, errBroken.Error())
	says(t, reason, "worse")
}

func TestASagasFailureHandlerFindsItsInstanceByTheOrdinaryRule(t *testing.T) {
	definition := saga.Define("cases",
		saga.InitiatedBy(byCase[Noted](), func(_ context.Context, s instance, _ Noted) error {
			note(s, "failed")
			return handler.Permanent(errBroken)
		}),
		saga.OnFailure(func(_ context.Context, s instance, m Noted, _ handler.Failure) error {
			note(s, m.Text)
			return nil
		}))
	f := sagatest.New(t, definition)
	f.Deliver(Noted{"a", "starts"})
	f.Deliver(Noted{"a", "joins"})
	equal(t, dataOf(f, definition), []Case{{ID: "a", Notes: []string{"starts", "joins"}}})
}

func TestADeadLetterOutlivesItsExpiry(t *testing.T) {
	f := sagatest.New(t, failing(new(int), errBroken))
	f.Deliver(Ask{}, handler.WithExpiry(time.Second))
	f.Advance(365 * 24 * time.Hour)
	equal(t, sagatest.Dead[Ask](f).One().Attempts, 10)
}
