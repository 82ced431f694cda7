package load

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them than there are cores can run at once.
	_ = flag.Set("test.parallel", "6")
	testenv.Main(m)
}

type (
	signUp struct{ ID, Email string }
	// A visit finds its customer by id, and a mail by address. N counts a customer's visits and mails from 0.
	visit struct {
		ID string
		N  int
	}
	mail struct {
		Email string
		N     int
	}
	// A chore and a ping are for no saga.
	chore struct{ N int }
	ping  struct{}
)

func (signUp) MessageName() string { return "sign-up" }
func (visit) MessageName() string  { return "visit" }
func (mail) MessageName() string   { return "mail" }
func (chore) MessageName() string  { return "chore" }
func (ping) MessageName() string   { return "ping" }

type customer struct {
	ID, Email string
	// Seen counts its visits and mails, and Strays has the first few that came out of turn.
	Seen   int
	Strays []int
}

func customerID() *correlation.Key[customer, string] {
	return correlation.NewKey("id", func(c *customer) *string { return &c.ID })
}

// customers is a saga that calls onVisit, unless that is nil, for each visit.
func customers(onVisit func(context.Context, *saga.Instance[customer]) error) *saga.Definition[customer] {
	id, email := customerID(), correlation.NewKey("email", func(c *customer) *string { return &c.Email })
	return saga.Define("customer",
		saga.InitiatedBy(correlation.By(id, func(m signUp) string { return m.ID }), func(_ context.Context, s *saga.Instance[customer], m signUp) error {
			s.Data.Email = m.Email
			return nil
		}),
		saga.HandledBy(correlation.By(id, func(m visit) string { return m.ID }), func(ctx context.Context, s *saga.Instance[customer], m visit) error {
			s.Data.see(m.N)
			if onVisit == nil {
				return nil
			}
			return onVisit(ctx, s)
		}),
		saga.HandledBy(correlation.By(email, func(m mail) string { return m.Email }), func(_ context.Context, s *saga.Instance[customer], m mail) error {
			s.Data.see(m.N)
			return nil
		}),
	)
}

func (c *customer) see(n int) {
	if n != c.Seen && len(c.Strays) < 10 {
		c.Strays = append(c.Strays, n)
	}
	c.Seen++
}

// wantSeenInOrder checks a customer as it is stored.
func wantSeenInOrder(t *testing.T, w *rig.World, id string, n int) {
	t.Helper()
	var stored []customer
	for _, instance := range w.Instances() {
		var c customer
		rig.Must(t, json.Unmarshal([]byte(instance.Data), &c))
		if c.ID == id {
			stored = append(stored, c)
		}
	}
	c := rig.One(t, stored)
	rig.Equal(t, "messages that "+id+" has seen", c.Seen, n)
	rig.Equal(t, "the first that came out of turn", c.Strays, nil)
}

func chores(gate *rig.Gate, options ...handler.Option) handler.Handler {
	return handler.Handle(func(ctx context.Context, _ *handler.Scope, _ chore) error { return gate.Pass(ctx) }, options...)
}

func pings() handler.Handler {
	return handler.Handle(func(context.Context, *handler.Scope, ping) error { return nil })
}

// newGate returns a gate and a function that opens it. A test that fails opens it too, so that it ends at once.
func newGate(t *testing.T) (*rig.Gate, func()) {
	gate := rig.NewGate()
	open := sync.OnceFunc(gate.Open)
	context.AfterFunc(t.Context(), open)
	return gate, open
}

func sendChores(w *rig.World, n int) {
	for i := range n {
		w.Send(chore{i})
	}
}

// A bulk goes on the wire as it is, since JSON of this size is slow under the race detector.
type bulk struct{ bytes []byte }

func (bulk) MessageName() string { return "bulk" }

// paddedCodec is JSON that ignores all from a NUL on.
type paddedCodec struct{ handler.JSON }

func (c *paddedCodec) Marshal(m handler.Message) ([]byte, error) {
	if b, ok := m.(*bulk); ok {
		return b.bytes, nil
	}
	return c.JSON.Marshal(m)
}

func (c *paddedCodec) Unmarshal(contentType string, body []byte, into handler.Message) error {
	body, _, _ = bytes.Cut(body, []byte{0})
	return c.JSON.Unmarshal(contentType, body, into)
}

// sendPadded sends a message with so many NULs after its JSON.
func sendPadded(t *testing.T, w *rig.World, m handler.Message, padding int) {
	t.Helper()
	body, err := json.Marshal(m)
	rig.Must(t, err)
	w.SendRaw(map[string]string{transport.HeaderID: rand.Text(), transport.HeaderType: m.MessageName()}, slices.Concat(body, make([]byte, padding)))
}

func onPostgres(w *rig.World) bool { return strings.HasPrefix(w.Address, "postgres://") }

// awaitStored waits until at least n messages of a type have rows.
func awaitStored(t *testing.T, w *rig.World, m handler.Message, n int) {
	t.Helper()
	rig.Until(t, "the store has the messages of type "+m.MessageName(), func() bool {
		return w.Count("{parked} WHERE type = '"+m.MessageName()+"'") >= n
	})
}

// awaitPolls waits until every process has looked into the store n more times. Each moves the clock a little.
func awaitPolls(t *testing.T, w *rig.World, n int) {
	t.Helper()
	for range n {
		w.Clock.Advance(store.CheckInEvery)
		rig.Until(t, "all have checked in", func() bool { return w.Count("{processes} WHERE seen < "+instant(w)) == 0 })
	}
}

func instant(w *rig.World) string { return strconv.FormatInt(w.Clock.Now().UnixMicro(), 10) }

func wantNothingLeft(t *testing.T, w *rig.World) {
	t.Helper()
	rig.Equal(t, "parked messages and entries in lines", []int{w.Count("{parked}"), w.Count("{lines}")}, []int{0, 0})
}
