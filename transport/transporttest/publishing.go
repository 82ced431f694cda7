package transporttest

import (
	"strings"

	"github.com/sagabus/sagabus/transport"
)

func publishToNone(f *fixture) {
	topic := f.name("topic")
	f.send(event(topic, "unheard"))
	f.expectOnly(f.declare("queue", topic))
}

func publishToOne(f *fixture) {
	topic, other := f.name("Shop.Orders+Placed, Shop"), f.name("other")
	subscriber, bystander := f.declare("subscriber", topic), f.declare("bystander", other)
	f.send(event(topic, "a"), event(bystander, "to a topic with a queue's name"))
	f.expectOnly(subscriber, "a")
	f.expectOnly(bystander)
}

func publishToMany(f *fixture) {
	topic := f.name("topic")
	queues := []string{f.declare("first", topic), f.declare("second", topic), f.declare("third", topic)}
	f.send(event(topic, "a"), event(topic, "b"))
	for _, queue := range queues {
		consumer := f.consume(queue, wide)
		f.ack(consumer, f.expect(consumer, "a", "b")...)
	}
}

func declareAgain(f *fixture) {
	kept, repeated, added := f.name("kept"), f.name("repeated"), f.name("added")
	queue := f.declare("queue", kept, repeated)
	f.send(to(queue, "queued")...)
	f.declare("queue", repeated, added, added)
	f.declare("queue")
	f.send(event(kept, "kept"), event(repeated, "repeated"), event(added, "added"))
	f.expectOnly(queue, "queued", "kept", "repeated", "added")
}

func unsubscribe(f *fixture) {
	ended, kept := f.name("ended"), f.name("kept")
	queue, other := f.declare("queue", ended, kept), f.declare("other", ended)
	f.send(event(ended, "before"))
	for _, topic := range []string{ended, ended, f.name("never")} {
		f.must("Unsubscribe", f.driver.Unsubscribe(f.ctx(), queue, topic))
	}
	f.send(event(ended, "after"), event(kept, "kept"))
	f.expectOnly(queue, "before", "kept")
	f.expectOnly(other, "before", "after")
}

func refuseBadNames(f *fixture) {
	for what, name := range map[string]string{"an empty": "", "a long": strings.Repeat("x", transport.MaxNameSize+1)} {
		f.wantRefused(what+" queue name", f.driver.Declare(f.ctx(), name, nil))
		f.wantRefused(what+" topic", f.driver.Declare(f.ctx(), f.name("queue"), []string{name}))
	}
	f.expectOnly(f.declare("queue"))
}
