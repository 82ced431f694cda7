package faults

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

// The ledger is the work that most tests put through a fault. Each deposit goes through an account's
// saga, the outbox and the queue, and ends as a row that a handler writes. So a deposit that is lost
// or doubled anywhere shows, in a balance or in the rows.

type deposit struct {
	Account, Ref string
	Padding      string `json:",omitempty"`
}

type receipt struct{ Ref string }

func (deposit) MessageName() string { return "deposit" }
func (receipt) MessageName() string { return "receipt" }

type account struct {
	ID      string
	Balance int
}

func accountID() *correlation.Key[account, string] {
	return correlation.NewKey("id", func(a *account) *string { return &a.ID })
}

// A ledger's hooks may be nil.
type ledger struct {
	correlating func(deposit)
	handling    func(context.Context, *handler.Scope, deposit) error
}

func (l ledger) handlers() []handler.Handler {
	rule := correlation.By(accountID(), func(m deposit) string {
		if l.correlating != nil {
			l.correlating(m)
		}
		return m.Account
	})
	return []handler.Handler{
		saga.Define("account", saga.InitiatedBy(rule, func(ctx context.Context, s *saga.Instance[account], m deposit) error {
			s.Data.Balance++
			s.SendLocal(receipt{m.Ref})
			if l.handling != nil {
				return l.handling(ctx, s.Scope, m)
			}
			return nil
		})),
		receiptHandler(),
	}
}

func receiptHandler() handler.Handler {
	return handler.Handle(func(ctx context.Context, _ *handler.Scope, m receipt) error { return record(ctx, "receipt", m.Ref) })
}

// gatedLedger stops each deposit at the gate, if its account is one of these or none is given.
func gatedLedger(gate *rig.Gate, accounts ...string) []handler.Handler {
	return ledger{handling: func(ctx context.Context, _ *handler.Scope, m deposit) error {
		if len(accounts) > 0 && !slices.Contains(accounts, m.Account) {
			return nil
		}
		return gate.Pass(ctx)
	}}.handlers()
}

// oneAttempt makes a dead letter of any message that spends an attempt.
func oneAttempt() handler.Config {
	return handler.Config{Retry: handler.Retry{Attempts: 1}, Deadline: 2 * patience}
}

func record(ctx context.Context, kind, subject string) error {
	return handler.DB(ctx).Exec("INSERT INTO effects VALUES (?, ?)", kind, subject).Error
}

// deposits returns n new deposits, spread over the accounts prefix0, prefix1 and so on.
func deposits(prefix string, n, accounts int) []handler.Message {
	messages := make([]handler.Message, n)
	for i := range messages {
		messages[i] = deposit{Account: fmt.Sprint(prefix, i%accounts), Ref: rand.Text()}
	}
	return messages
}

func (s *site) encode(m handler.Message) transport.Outgoing {
	s.t.Helper()
	body, err := json.Marshal(m)
	rig.Must(s.t, err)
	headers := map[string]string{transport.HeaderID: rand.Text(), transport.HeaderType: m.MessageName()}
	return transport.Outgoing{Queue: s.queue, Message: transport.Message{Headers: headers, Body: body}}
}

func (s *site) effects(kind string) int { return s.count("effects WHERE kind = ?", kind) }

func (s *site) receipts() int { return s.effects("receipt") }

// wantEffects waits for n effects of a kind and an empty outbox, and checks that none is doubled.
func (s *site) wantEffects(kind string, n int) {
	s.t.Helper()
	s.outwait(fmt.Sprintf("there are %d effects of kind %s", n, kind), n, func() int { return s.effects(kind) })
	s.outwaitEmpty("sagabus_outbox")
	s.outwaitEmpty(stillToRun)
	rig.Equal(s.t, "effects", s.effects(kind), n)
	rig.Equal(s.t, "distinct effects", s.count("(SELECT DISTINCT subject FROM effects WHERE kind = ?) AS subjects", kind), n)
}

// wantLedger waits until n deposits have had their effect, and checks that each had just one.
func (s *site) wantLedger(n int) {
	s.t.Helper()
	s.wantEffects("receipt", n)
	var stored []string
	rig.Must(s.t, s.db().Raw("SELECT data FROM sagabus_instances").Scan(&stored).Error)
	total := 0
	for _, data := range stored {
		var a account
		rig.Must(s.t, json.Unmarshal([]byte(data), &a))
		total += a.Balance
	}
	rig.Equal(s.t, "the sum of the balances", total, n)
}

// wantCleanLedger is wantLedger with nothing parked.
func (s *site) wantCleanLedger(n int) {
	s.t.Helper()
	s.wantLedger(n)
	s.wantNothingParked()
}

func (s *site) wantNothingParked() {
	s.t.Helper()
	s.outwaitEmpty(stillToRun)
	for _, p := range s.parked() {
		if p.State == store.Waiting { // a redelivery that has come since
			continue
		}
		s.t.Errorf("a %s is parked as %s: %.300s", p.Type, p.State, p.Reason)
	}
}
