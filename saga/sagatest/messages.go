package sagatest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

// An Envelope is all that is known of a message but its Go value.
type Envelope struct {
	ID string
	// Queue is where it was sent or is parked, and Topic where it was published.
	Queue, Topic string
	Headers      map[string]string
	Body         []byte
	// At is when it was sent or parked.
	At time.Time
	// Reason says why it is parked, after so many failed Attempts.
	Reason   string
	Attempts int

	fixture *Fixture
}

// A Record is a message that was sent or is parked.
type Record[M any] struct {
	// Message is zero if the body cannot be decoded, or if M is [handler.Message].
	Message M
	Envelope
}

// Found is what a look-up found, oldest first. An assertion on it that fails ends the test.
type Found[V any] struct {
	fixture *Fixture
	what    string
	values  []V
}

// All returns them, however many there are.
func (f Found[V]) All() []V { return f.values }

// Exactly asserts that there are n, and returns them.
func (f Found[V]) Exactly(n int) []V {
	f.fixture.t.Helper()
	if len(f.values) != n {
		f.fixture.t.Fatalf("%s: got %d, want %d", f.what, len(f.values), n)
	}
	return f.values
}

// None asserts that there is none.
func (f Found[V]) None() {
	f.fixture.t.Helper()
	f.Exactly(0)
}

// One asserts that there is just one, and returns it.
func (f Found[V]) One() V {
	f.fixture.t.Helper()
	return f.Exactly(1)[0]
}

// Last asserts that there is at least one, and returns the newest.
func (f Found[V]) Last() V {
	f.fixture.t.Helper()
	if len(f.values) == 0 {
		f.fixture.t.Fatalf("%s: got none, want at least 1", f.what)
	}
	return f.values[len(f.values)-1]
}

// Messages are those of type M that a look-up found. If M is [handler.Message], they are of every type.
type Messages[M handler.Message] struct{ Found[Record[M]] }

// Are asserts that the messages are these and in this order, as their receiver would decode them.
func (m Messages[M]) Are(want ...M) {
	f := m.fixture
	f.t.Helper()
	same := len(m.values) == len(want)
	var gotText, wantText string
	for _, r := range m.values {
		gotText += "\n\t" + show(transport.Message{Headers: r.Headers, Body: r.Body})
	}
	for i, message := range want {
		wire := f.compose(caller, message, nil).Message
		wantText += "\n\t" + show(wire)
		if same {
			wanted, err := f.decode(wire, reflect.TypeOf(message))
			f.must(err)
			got, err := f.decode(transport.Message{Headers: m.values[i].Headers, Body: m.values[i].Body}, reflect.TypeOf(message))
			same = err == nil && reflect.DeepEqual(got, wanted) && (!isAnyMessage[M]() || m.values[i].Headers[transport.HeaderType] == wire.Type())
		}
	}
	if !same {
		f.t.Fatalf("%s:\ngot %d%s\nwant %d%s", m.what, len(m.values), gotText, len(want), wantText)
	}
}

// Sent finds what the endpoints have sent to queues since the fixture began: commands, replies, and
// deferred messages that have come due. Timeouts are not among them; an instance lists its own.
func Sent[M handler.Message](f *Fixture) Messages[M] {
	f.t.Helper()
	return pick[M](f, "sent", slices.DeleteFunc(slices.Clone(f.sent), func(e Envelope) bool { return e.Topic != "" }))
}

// Published finds what the endpoints have published since the fixture began.
func Published[M handler.Message](f *Fixture) Messages[M] {
	f.t.Helper()
	return pick[M](f, "published", slices.DeleteFunc(slices.Clone(f.sent), func(e Envelope) bool { return e.Topic == "" }))
}

// Held finds the messages that now wait for an instance to take their key.
func Held[M handler.Message](f *Fixture) Messages[M] {
	f.t.Helper()
	return parked[M](f, store.Held)
}

// Late finds the messages that came after their instance had ended, and that no late handler took.
func Late[M handler.Message](f *Fixture) Messages[M] {
	f.t.Helper()
	return parked[M](f, store.Late)
}

// Retrying finds the messages that now wait for another attempt, or for a build that knows them.
func Retrying[M handler.Message](f *Fixture) Messages[M] {
	f.t.Helper()
	return parked[M](f, store.Retrying)
}

// Waiting finds the messages that now wait behind an earlier one, or whose handlers returned [handler.TryLater].
func Waiting[M handler.Message](f *Fixture) Messages[M] {
	f.t.Helper()
	return parked[M](f, store.Waiting)
}

// Dead finds the dead letters.
func Dead[M handler.Message](f *Fixture) Messages[M] {
	f.t.Helper()
	return parked[M](f, store.Dead)
}

// A parkedState is what a test has seen of a parked message.
type parkedState struct{ queue, id, state string }

func parked[M handler.Message](f *Fixture, state string) Messages[M] {
	f.t.Helper()
	rows, err := f.parkedRows()
	f.must(err)
	var envelopes []Envelope
	for _, p := range rows {
		if p.State == state {
			envelopes = append(envelopes, Envelope{
				ID: p.Message.ID(), Queue: p.Endpoint, Headers: p.Headers, Body: p.Body,
				At: p.Parked.Time(), Reason: p.Reason, Attempts: int(p.Attempts), fixture: f,
			})
		}
	}
	found := pick[M](f, state, envelopes)
	for _, r := range found.values {
		f.looked[parkedState{r.Queue, r.ID, state}] = true
	}
	return found
}

func (f *Fixture) parkedRows() (rows []store.Parked, err error) {
	err = f.rows().DB().Read(context.Background(), func(tx *sqldb.Tx) error {
		rows, err = store.FindAs(tx.Table("parked").Order("arrival, id"), store.ParkedOf)
		return err
	})
	return rows, err
}

// overlooked returns an error for each failure that the test has not seen.
func (f *Fixture) overlooked() error {
	rows, err := f.parkedRows()
	lookUps := map[string]string{store.Dead: "Dead", store.Retrying: "Retrying"}
	for _, p := range rows {
		if lookUp := lookUps[p.State]; lookUp != "" && !f.looked[parkedState{p.Endpoint, p.Message.ID(), p.State}] {
			err = errors.Join(err, fmt.Errorf("%s is %s; if the test expects that, assert it with sagatest.%s. The reason: %s", show(p.Message), p.State, lookUp, p.Reason))
		}
	}
	return err
}

func isAnyMessage[M any]() bool { return reflect.TypeFor[M]() == reflect.TypeFor[handler.Message]() }

func pick[M handler.Message](f *Fixture, what string, envelopes []Envelope) Messages[M] {
	f.t.Helper()
	found := Found[Record[M]]{fixture: f, what: what + " " + reflect.TypeFor[M]().String()}
	if isAnyMessage[M]() {
		for _, e := range envelopes {
			found.values = append(found.values, Record[M]{Envelope: e})
		}
		return Messages[M]{found}
	}
	if reflect.TypeFor[M]().Kind() == reflect.Interface {
		f.t.Fatalf("sagatest: %s is an interface; name one message type, or handler.Message for all", reflect.TypeFor[M]())
	}
	types, err := wiring.TypesOf[M](wiring.Options{})
	f.must(err)
	for _, e := range envelopes {
		if name := e.Headers[transport.HeaderType]; name != types[0].Name && !slices.Contains(types[0].Former, name) {
			continue
		}
		record := Record[M]{Envelope: e}
		if value, err := f.decode(transport.Message{Headers: e.Headers, Body: e.Body}, types[0].Go); err == nil {
			record.Message = wiring.Peek[M](wiring.Payload{Body: &wiring.Body{Value: value}})
		}
		found.values = append(found.values, record)
	}
	return Messages[M]{found}
}

// decode returns a pointer to the message.
func (f *Fixture) decode(m transport.Message, t reflect.Type) (handler.Message, error) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	message := reflect.New(t).Interface().(handler.Message)
	return message, f.codec.Unmarshal(m.Headers[transport.HeaderContentType], m.Body, message)
}
