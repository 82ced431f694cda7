package transporttest

import (
	"crypto/rand"
	"strings"
	"time"

	"github.com/sagabus/sagabus/transport"
)

func arriveInOrder(f *fixture) {
	topic := f.name("topic")
	queue := f.declare("queue", topic)
	want := numbered(200)
	messages := to(queue, want...)
	for i := 0; i < len(messages); i += 3 {
		messages[i] = event(topic, want[i])
	}
	f.send(messages[:150]...)
	f.send(messages[150:]...)

	seen := map[uint64]bool{}
	for _, d := range f.expect(f.consume(queue, wide), want...) {
		if d.Redelivered {
			f.Errorf("the first delivery of message %s is flagged as redelivered", d.ID())
		}
		if seen[d.Tag] {
			f.Errorf("tag %d names two deliveries", d.Tag)
		}
		seen[d.Tag] = true
	}
}

func carryAnyBytes(f *fixture) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	queue := f.declare("queue")
	sent := to(queue, "binary", "bodiless")
	sent[0].Body = everyByte
	sent[0].Headers["every-byte"] = string(everyByte)
	sent[0].Headers["name \x00\xff 日本語"] = `'"\?$1`
	sent[0].Headers["empty"] = ""
	sent[1].Body = nil
	f.send(sent...)

	for i, d := range f.expect(f.consume(queue, wide), "binary", "bodiless") {
		f.expectIntact(d.Message, sent[i].Message)
	}
}

func carryLargest(f *fixture) {
	queue := f.declare("queue")
	id := strings.Repeat("i", transport.MaxNameSize)
	sent := to(queue, id)[0]
	sent.Body = make([]byte, transport.MaxBodySize)
	_, _ = rand.Read(sent.Body) // never fails
	sent.Headers[transport.HeaderType] = strings.Repeat("t", transport.MaxNameSize)
	padHeaders(sent.Message, transport.MaxHeaderSize)
	f.must("Check", f.driver.Check(sent))
	f.send(sent)

	f.expectIntact(f.expect(f.consume(queue, 1), id)[0].Message, sent.Message)
}

// padHeaders adds a header with the longest name, to bring all of them to size bytes.
func padHeaders(m transport.Message, size int) {
	name := strings.Repeat("n", transport.MaxNameSize)
	m.Headers[name] = strings.Repeat("v", size-(m.Size()-len(m.Body))-len(name))
}

func shareNoMemory(f *fixture) {
	scribble := func(m transport.Message) {
		clear(m.Body)
		clear(m.Headers)
	}
	topic := f.name("topic")
	queues := []string{f.declare("first", topic), f.declare("second", topic)}
	sent := event(topic, "a")
	f.send(sent)
	f.expectIntact(sent.Message, message("a"))
	if sent.Size() != message("a").Size() {
		f.Errorf("Send added to the caller's headers: %q", sent.Headers)
	}
	scribble(sent.Message)

	for _, queue := range append(queues, queues...) { // the second round is redelivered
		consumer := f.consume(queue, 1)
		got := f.expect(consumer, "a")[0]
		f.expectIntact(got.Message, message("a"))
		scribble(got.Message)
		f.must("Close", consumer.Close())
	}
}

func sendNothing(f *fixture) { f.send() }

func refuseMissingQueue(f *fixture) {
	queue := f.declare("queue")
	messages := to(queue, "before", "lost", "after")
	messages[1].Queue = f.name("missing")
	results := f.trySend(messages...)
	f.must("the send before", results[0])
	f.wantRefused("the send to a missing queue", results[1])
	f.must("the send after", results[2])
	f.expectOnly(queue, "before", "after")

	// The refusal is not remembered, and nor is the message.
	f.expectOnly(f.declare("missing"))
}

func refuseUnsendable(f *fixture) {
	long := strings.Repeat("x", transport.MaxNameSize+1)
	faults := map[string]func(*transport.Outgoing){
		"no destination":      func(m *transport.Outgoing) { m.Queue = "" },
		"a queue and a topic": func(m *transport.Outgoing) { m.Topic = f.name("topic") },
		"a long queue name":   func(m *transport.Outgoing) { m.Queue = long },
		"a long topic":        func(m *transport.Outgoing) { m.Queue, m.Topic = "", long },
		"a long id":           func(m *transport.Outgoing) { m.Headers[transport.HeaderID] = long },
		"a long type":         func(m *transport.Outgoing) { m.Headers[transport.HeaderType] = long },
		"a long header name":  func(m *transport.Outgoing) { m.Headers[long] = "" },
		"large headers":       func(m *transport.Outgoing) { padHeaders(m.Message, transport.MaxHeaderSize+1) },
		"a large body":        func(m *transport.Outgoing) { m.Body = make([]byte, transport.MaxBodySize+1) },
		"a malformed expiry":  func(m *transport.Outgoing) { m.Headers[transport.HeaderExpiry] = "soon" },
		"a negative expiry":   func(m *transport.Outgoing) { m.Headers[transport.HeaderExpiry] = "-00:00:01" },
	}
	queue := f.declare("queue")
	var want []string
	for fault, spoil := range faults {
		messages := to(queue, "spoilt", "after "+fault)
		spoil(&messages[0])
		f.wantRefused("Check of a message with "+fault, f.driver.Check(messages[0]))
		results := f.trySend(messages...)
		f.wantRefused("Send of a message with "+fault, results[0])
		f.must("the send after a message with "+fault, results[1])
		want = append(want, messages[1].ID())
	}
	f.expectOnly(queue, want...)
}

func dropExpired(f *fixture) {
	queue := f.declare("queue")
	messages := to(queue, "stale", "fresh", "stale behind a fresh one", "lasting")
	for i, expiry := range []string{"00:00:00.0010000", "1.00:00:00", "00:00:00.0010000"} {
		messages[i].Headers[transport.HeaderExpiry] = expiry
	}
	f.send(messages...)
	time.Sleep(glance) // a server's clock cannot be moved, and expiry gives no sign
	f.expectOnly(queue, "fresh", "lasting")
}
