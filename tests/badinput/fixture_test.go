// Package badinput tests what a running bus does with messages and data that are malformed, oddly
// written or too large, and that none of their content gets into a log.
package badinput

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// secret stands for whatever must stay out of logs and errors.
const secret = "hunter2"

type deposit struct {
	Account string
	Amount  int64
	Memo    string          `json:",omitempty"`
	Extra   json.RawMessage `json:",omitempty"`
}

// A receipt tells what the handler was given.
type receipt struct {
	Account string
	Amount  int64
}

func (deposit) MessageName() string { return "deposit" }
func (receipt) MessageName() string { return "receipt" }

type account struct {
	ID, Memo string
	Balance  int64
	Extra    []json.RawMessage
}

type instance = *saga.Instance[account]

var accountID = correlation.NewKey("id", func(a *account) *string { return &a.ID })

// accounts is a saga that takes deposits. One with the amount odd also goes to then, which may be nil.
func accounts(then func(context.Context, instance, deposit) error) *saga.Definition[account] {
	rule := correlation.By(accountID, func(m deposit) string { return m.Account })
	return saga.Define("account", saga.InitiatedBy(rule, func(ctx context.Context, s instance, m deposit) error {
		s.Data.Balance += m.Amount
		s.Data.Memo += m.Memo
		if m.Extra != nil {
			s.Data.Extra = append(s.Data.Extra, m.Extra)
		}
		s.Publish(receipt{s.Data.ID, m.Amount})
		if m.Amount != odd || then == nil {
			return nil
		}
		return then(ctx, s, m)
	})).KeepHistory(store.DefaultRetention)
}

const (
	// odd is the amount of a message under test. The good ones around it have 1.
	odd = 7
	// shared is the account of the good messages, so that an odd one for it runs in their lane.
	shared = "shared"
	sound  = `{"Account":"shared","Amount":7,"Memo":"` + secret + `"}`
)

var once = handler.Config{Retry: handler.Retry{Attempts: 1}}

// message makes a deposit's envelope. Pairs of names and values replace its headers.
func message(id, body string, pairs ...string) transport.Message {
	m := transport.Message{Headers: map[string]string{transport.HeaderID: id, transport.HeaderType: "deposit"}, Body: []byte(body)}
	for pair := range slices.Chunk(pairs, 2) {
		m.Headers[pair[0]] = pair[1]
	}
	return m
}

// amongGood runs a bus whose first delivery has the messages, with a good one before and after each.
// It requires the good ones to complete and the log to keep the secret, and returns the others' receipts.
func amongGood(t *testing.T, w *rig.World, config handler.Config, handlers handler.Handler, messages ...transport.Message) []receipt {
	t.Helper()
	lax := &laxTransport{Transport: w.Transport, messages: messages}
	for i := range messages {
		w.Send(deposit{Account: shared, Amount: 1})
		w.SendRaw(map[string]string{standIn: fmt.Sprint(i)}, nil)
	}
	w.Send(deposit{Account: shared, Amount: 1})
	config.Transport = lax
	node := w.Start(config, handlers)
	w.Settle()

	receipts := rig.Sent[receipt](w)
	others := slices.DeleteFunc(slices.Clone(receipts), func(r receipt) bool { return r.Amount == 1 })
	rig.Equal(t, "good messages handled", len(receipts)-len(others), len(messages)+1)
	rig.Equal(t, "health", node.Health(), handler.Health{})
	rig.Equal(t, "times that the bus began to consume", lax.sessions.Load(), 1)
	var balance int64
	for _, r := range receipts {
		if r.Account == shared {
			balance += r.Amount
		}
	}
	stored, err := accounts(nil).In(w.Store, rig.Queue).Find(t.Context(), accountID.Is(shared))
	rig.Must(t, err)
	rig.Equal(t, "the balance", stored.Data.Balance, balance)
	keepsSecret(t, "the log", w.Log())
	return others
}

func keepsSecret(t *testing.T, what, text string) {
	t.Helper()
	for line := range strings.Lines(text) {
		if strings.Contains(line, secret) {
			t.Errorf("%s gives the secret away: %.500s", what, line)
		}
	}
}

// isDead requires a dead letter to be the message, whole, and to name the cause.
func isDead(t *testing.T, name string, letter store.Parked, m transport.Message, cause string) {
	t.Helper()
	if !strings.Contains(letter.Reason, cause) || len(letter.Reason) > 20_000 {
		t.Errorf("%s: the reason should be short and have %q: %.300q", name, cause, letter.Reason)
	}
	if !bytes.Equal(letter.Body, m.Body) {
		t.Errorf("%s: the body has changed to %.100q", name, letter.Body)
	}
	for header, value := range m.Headers {
		if letter.Headers[header] != value {
			t.Errorf("%s: the header %.100q has changed to %.100q", name, header, letter.Headers[header])
		}
	}
}

const standIn = "stands-in-for"

// A laxTransport delivers what ours refuse to send, as a broker with other senders does.
type laxTransport struct {
	transport.Transport
	messages []transport.Message
	sessions atomic.Int64
}

func (l *laxTransport) Consume(ctx context.Context, queue string, window int) (transport.Consumer, error) {
	l.sessions.Add(1)
	c, err := l.Transport.Consume(ctx, queue, window)
	return laxConsumer{c, l.messages}, err
}

type laxConsumer struct {
	transport.Consumer
	messages []transport.Message
}

func (c laxConsumer) Receive(ctx context.Context) ([]transport.Delivery, error) {
	deliveries, err := c.Consumer.Receive(ctx)
	for i, d := range deliveries {
		if at, err := strconv.Atoi(d.Headers[standIn]); err == nil {
			deliveries[i].Message = transport.Message{Headers: maps.Clone(c.messages[at].Headers), Body: bytes.Clone(c.messages[at].Body)}
		}
	}
	return deliveries, err
}

func gzipped(text string) string {
	var packed strings.Builder
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = w.Write([]byte(text)) // a Builder cannot fail
	_ = w.Close()
	return packed.String()
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// depositWith returns an odd deposit for the shared account, with one more member.
func depositWith(member, value string) string {
	return fmt.Sprintf(`{"Account":%q,"Amount":%d,%q:%s}`, shared, odd, member, value)
}

// depositFor takes the account as the text of a JSON string.
func depositFor(account string) string {
	return fmt.Sprintf(`{"Account":"%s","Amount":%d}`, account, odd)
}
