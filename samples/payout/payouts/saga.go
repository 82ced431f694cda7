// Package payouts is the payout saga, its messages, and the set-up that the sample's programs share.
//
// A case can be paid out once its amounts and its taxes have been calculated and the recipient has
// chosen how to be paid. The three events come in any order, or not at all.
package payouts

import (
	"context"
	"log/slog"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
)

// Payout is the saga's data: which of the three events a case has had.
type Payout struct {
	CaseNumber             string
	Amounts, Taxes, Method bool
}

// PayoutSaga gives a case Patience, from its first event, to have the other two.
type PayoutSaga struct {
	Patience time.Duration
	Log      *slog.Logger
}

// Define returns the saga, for a bus to run.
func (p PayoutSaga) Define() *saga.Definition[Payout] {
	caseNumber := correlation.NewKey("case-number", func(d *Payout) *string { return &d.CaseNumber })
	anyOfThree := handler.For(AmountsCalculated{}, TaxesCalculated{}, PayoutMethodSelected{})
	return saga.Define("payout",
		saga.InitiatedBy(correlation.By(caseNumber, Event.Case), p.record, anyOfThree),
		saga.OnTimeout(p.giveUp),
		saga.OnLate(p.alreadyPaid, anyOfThree),
	)
}

func (p PayoutSaga) record(_ context.Context, s *saga.Instance[Payout], event Event) error {
	if s.IsNew() {
		s.RequestTimeout(p.Patience, VerifyComplete{})
	}
	switch event.(type) {
	case AmountsCalculated:
		s.Data.Amounts = true
	case TaxesCalculated:
		s.Data.Taxes = true
	case PayoutMethodSelected:
		s.Data.Method = true
	}
	if s.Data.Amounts && s.Data.Taxes && s.Data.Method {
		s.Publish(PayoutReady{About{s.Data.CaseNumber}})
		s.SetStatus("paid")
		s.MarkAsClosed() // a case is never paid twice
	}
	return nil
}

func (p PayoutSaga) giveUp(_ context.Context, s *saga.Instance[Payout], _ VerifyComplete) error {
	s.Publish(PayoutNotReady{About{s.Data.CaseNumber}})
	s.SetStatus("timed out")
	s.MarkAsComplete() // the case may start again
	return nil
}

func (p PayoutSaga) alreadyPaid(_ context.Context, _ *handler.Scope, event Event, paid saga.Ending[Payout]) error {
	p.Log.Warn("the case has been paid and is closed; ignoring the event", "case", event.Case(), "event", ShortName(event), "paid", paid.At)
	return nil
}
