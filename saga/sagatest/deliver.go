package sagatest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	// caller is the return address of the test's own messages.
	caller = "the-test"
	// subscribers stands for the queue of a message that the test has not addressed.
	subscribers = "sagatest-subscribers"

	maxChain = 10_000
	patience = 30 * time.Second
)

// Deliver gives a message to every endpoint that subscribes to it, or to the queue that
// [handler.To] names. It comes from outside, so no middleware has seen it leave. A reply to it shows
// in [Sent].
func (f *Fixture) Deliver(message handler.Message, options ...handler.SendOption) {
	f.t.Helper()
	f.inject(f.compose(subscribers, message, options))
}

// DeliverRaw gives a queue a message exactly as another program wrote it.
func (f *Fixture) DeliverRaw(queue string, message transport.Message) {
	f.t.Helper()
	f.inject(transport.Outgoing{Message: message, Queue: queue})
}

// Reply answers the message as its receiver would. It may be called again, for a second answer.
func (e Envelope) Reply(message handler.Message, options ...handler.SendOption) {
	f := e.fixture
	f.t.Helper()
	address := e.Headers[transport.HeaderReturnAddress]
	if address == "" {
		f.t.Fatalf("sagatest: %s has no return address to reply to", e.Headers[transport.HeaderType])
	}
	f.inject(f.compose(address, message, append([]handler.SendOption{
		handler.WithHeader(transport.HeaderInReplyTo, e.ID),
		handler.WithHeader(transport.HeaderCorrelationID, e.Headers[transport.HeaderCorrelationID]),
	}, options...)))
}

// compose has a client send the message, and takes it off the network.
func (f *Fixture) compose(queue string, message handler.Message, options []handler.SendOption) transport.Outgoing {
	f.t.Helper()
	if with, ok := message.(withOptions); ok {
		message, options = with.Message, append(options, with.options...)
	}
	aside := newNetwork(f.Now)
	client, err := handler.NewClient(handler.ClientConfig{Transport: aside, Store: f.store, Name: caller, Codec: f.codec})
	f.must(err)
	options = append([]handler.SendOption{handler.WithHeader(transport.HeaderReturnAddress, caller)}, options...)
	f.must(client.Send(context.Background(), queue, message, options...))
	m := aside.take()[0]
	if m.Queue == subscribers {
		m.Queue, m.Topic = "", m.Type()
	}
	return m
}

func (f *Fixture) inject(m transport.Outgoing) {
	f.t.Helper()
	switch {
	case m.Topic == "" && f.endpoint(m.Queue) == nil:
		f.t.Fatalf("sagatest: no endpoint runs on queue %q; add one with Start", m.Queue)
	case len(f.network.recipients(m)) == 0:
		f.t.Fatalf("sagatest: no endpoint subscribes to %s; a reply comes from Reply, a timeout from Advance, and handler.To names a queue", m.Topic)
	}
	f.must(f.run(append(f.collect(), m)))
}

// Settle delivers what application code has sent, and all that follows from it.
func (f *Fixture) Settle() {
	f.t.Helper()
	f.must(f.run(nil))
}

// Advance moves the clock on. It stops at each timeout, deferred message, retry and end of a hold
// on the way, and lets all that follows from it happen at that time.
func (f *Fixture) Advance(d time.Duration) {
	f.t.Helper()
	if d < 0 || time.Duration(f.elapsed.Load())+d < 0 {
		f.t.Fatalf("sagatest: the clock cannot move by %s; it goes only forward, for 290 years in all", d)
	}
	f.Settle()
	for end := f.Now().Add(d); f.Now().Before(end); {
		next, err := f.nextDue(end)
		f.must(err)
		deferred, err := f.deferredUntil(next)
		f.must(err)
		f.elapsed.Add(int64(next.Sub(f.Now())))
		for _, m := range deferred {
			f.note(m)
		}
		for more := true; more; {
			more, err = f.rows().Sweep(context.Background())
			f.must(err)
		}
		f.Settle()
	}
}

// nextDue returns the first due time to come, or limit if that is sooner.
func (f *Fixture) nextDue(limit time.Time) (time.Time, error) {
	for _, e := range f.endpoints {
		agenda, err := f.rows().Agenda(context.Background(), e.Endpoint, limit.Sub(f.Now()))
		if err != nil {
			return limit, err
		}
		outbox, err := f.rows().NextOutgoing(context.Background(), e.Endpoint, limit.Sub(f.Now()))
		if err != nil {
			return limit, err
		}
		for _, due := range slices.AppendSeq([]store.Instant{outbox.FirstTry, outbox.Retry, agenda.Timer}, maps.Values(agenda.Gates)) {
			if due > agenda.Now && due.Time().Before(limit) {
				limit = due.Time()
			}
		}
	}
	return limit, nil
}

// deferredUntil returns the messages that endpoints have deferred to themselves until then. Those never
// come onto the network.
func (f *Fixture) deferredUntil(then time.Time) (messages []transport.Outgoing, err error) {
	rows, err := f.parkedRows()
	for _, p := range rows {
		if p.State == store.Scheduled && p.Stage == store.Received && p.Due == store.At(then) {
			messages = append(messages, transport.Outgoing{Message: p.Message, Queue: p.Endpoint})
		}
	}
	return messages, err
}

// run delivers the waiting messages and those that follow from them, oldest first.
func (f *Fixture) run(waiting []transport.Outgoing) error {
	if f.closed {
		return errors.New("the fixture is closed")
	}
	if len(waiting) == 0 {
		if err := patiently(f.quiet); err != nil {
			return err
		}
		waiting = f.collect()
	}
	for count := 0; len(waiting) > 0; count++ {
		m := waiting[0]
		if count == maxChain {
			return fmt.Errorf("%d messages have followed each other while the clock stood still, the last a %s; do the handlers loop?", maxChain, m.Type())
		}
		for _, queue := range f.network.recipients(m) {
			if f.endpoint(queue) == nil {
				continue
			}
			if m.Type() != store.TypeMarker {
				f.journal.add("%s gets %s", queue, show(m.Message))
			}
			err := patiently(func(ctx context.Context) error {
				if err := f.network.hand(ctx, queue, m.Message); err != nil {
					return err
				}
				return f.quiet(ctx)
			})
			if err != nil {
				return err
			}
			waiting = append(waiting, f.collect()...)
		}
		waiting = waiting[1:]
	}
	return nil
}

// quiet waits until no endpoint has anything to do. One pass is enough, since what they send stays
// on the network.
func (f *Fixture) quiet(ctx context.Context) error {
	for _, e := range f.endpoints {
		if _, err := e.Settle(ctx); err != nil {
			return err
		}
	}
	return nil
}

func patiently(wait func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := wait(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("a message has taken over %s of real time; does its handler block, or call t.Fatal?", patience)
	}
	return err
}

// collect records and returns what the endpoints have sent.
func (f *Fixture) collect() []transport.Outgoing {
	taken := f.network.take()
	for _, m := range taken {
		if m.Type() != store.TypeMarker {
			f.note(m)
		}
	}
	return taken
}

func (f *Fixture) note(m transport.Outgoing) {
	f.sent = append(f.sent, Envelope{ID: m.ID(), Queue: m.Queue, Topic: m.Topic, Headers: m.Headers, Body: m.Body, At: f.Now(), fixture: f})
	if m.Topic != "" {
		f.journal.add("%s publishes %s", senderOf(m), show(m.Message))
	} else {
		f.journal.add("%s sends %s to %s", senderOf(m), show(m.Message), m.Queue)
	}
}
