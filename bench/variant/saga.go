package main

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/sagabus/sagabus/bench/wire"
	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

type payout struct {
	payouts.Payout
	Count int64  `json:",omitempty"`
	Lines []line `json:",omitempty"`
}

type line struct {
	Account string
	Amount  int64
}

// randomLines returns about so many bytes of JSON, which the database cannot compress away.
func randomLines(size int) []line {
	const lineSize = len(`{"Account":"ABCDEFGHIJKLMNOPQRSTUVWXYZ","Amount":100000},`)
	lines := make([]line, size/lineSize)
	for i := range lines {
		lines[i] = line{rand.Text(), int64(100_000 + i)}
	}
	return lines
}

// payoutSaga is the sample's saga with more to do in its handler.
type payoutSaga struct{ lines []line }

func (p payoutSaga) define() *saga.Definition[payout] {
	caseNumber := correlation.NewKey("case-number", func(d *payout) *string { return &d.CaseNumber })
	anyOfThree := handler.For(payouts.AmountsCalculated{}, payouts.TaxesCalculated{}, payouts.PayoutMethodSelected{})
	return saga.Define("payout",
		saga.InitiatedBy(correlation.By(caseNumber, payouts.Event.Case), p.record, anyOfThree),
		saga.OnTimeout(giveUp),
	)
}

func (p payoutSaga) record(ctx context.Context, s *saga.Instance[payout], event payouts.Event) error {
	kind, n := wire.KindOf(event.Case())
	if s.IsNew() {
		wait := *patience
		if kind == wire.Due {
			wait = time.Until(time.UnixMilli(n))
		}
		s.RequestTimeout(wait, payouts.VerifyComplete{})
		s.Data.Lines = slices.Clone(p.lines)
	} else if len(s.Data.Lines) != len(p.lines) {
		return handler.Permanent(errors.New("the saga's lines did not come back from the store"))
	}
	switch event.(type) {
	case payouts.AmountsCalculated:
		s.Data.Amounts = true
		switch kind {
		case wire.Slow:
			time.Sleep(time.Duration(n) * time.Millisecond)
		case wire.Failing:
			return errors.New("this message always fails")
		case wire.Hot:
			s.Data.Count++
		}
	case payouts.TaxesCalculated:
		s.Data.Taxes = true
	case payouts.PayoutMethodSelected:
		s.Data.Method = true
	}
	time.Sleep(*call)
	if *ownTable {
		if err := handler.DB(ctx).Create(&wire.Entry{CaseNumber: event.Case(), Type: event.MessageName()}).Error; err != nil {
			return err
		}
	}
	if s.Data.Amounts && s.Data.Taxes && s.Data.Method || kind == wire.Hot && s.Data.Count == n {
		s.Publish(payouts.PayoutReady{About: payouts.About{CaseNumber: s.Data.CaseNumber}})
		s.SetStatus("paid")
		if *complete {
			s.MarkAsComplete()
		} else {
			s.MarkAsClosed()
		}
	}
	return nil
}

func giveUp(_ context.Context, s *saga.Instance[payout], _ payouts.VerifyComplete) error {
	s.Publish(payouts.PayoutNotReady{About: payouts.About{CaseNumber: s.Data.CaseNumber}})
	s.SetStatus("timed out")
	s.MarkAsComplete()
	return nil
}
