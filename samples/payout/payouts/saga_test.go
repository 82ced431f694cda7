package payouts_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga/sagatest"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

const patience = 20 * time.Second

var (
	case123 = payouts.About{CaseNumber: "123"}
	amounts = payouts.AmountsCalculated{About: case123}
	taxes   = payouts.TaxesCalculated{About: case123}
	method  = payouts.PayoutMethodSelected{About: case123}
)

func start(t *testing.T, events ...handler.Message) (*sagatest.Fixture, *bytes.Buffer) {
	var log bytes.Buffer
	f := sagatest.New(t, payouts.PayoutSaga{Patience: patience, Log: slog.New(slog.NewTextHandler(&log, nil))}.Define())
	for _, event := range events {
		f.Deliver(event)
	}
	return f, &log
}

func TestThreeEventsInAnyOrderMakeOnePayout(t *testing.T) {
	sagatest.EveryOrder(t, []handler.Message{amounts, taxes, method}, func(t *testing.T, order sagatest.Order) {
		f, _ := start(t)
		f.Play(order)
		f.Advance(patience)
		sagatest.Published[payouts.PayoutReady](f).Are(payouts.PayoutReady{About: case123})
		sagatest.Published[payouts.PayoutNotReady](f).None()
	})
}

func TestACaseThatTimesOutMayStartAgain(t *testing.T) {
	f, _ := start(t, amounts, taxes, taxes)
	f.Advance(patience - time.Millisecond)
	sagatest.Published[handler.Message](f).None()
	f.Advance(time.Millisecond)
	sagatest.Published[payouts.PayoutNotReady](f).Are(payouts.PayoutNotReady{About: case123})

	f.Deliver(method)
	sagatest.Published[payouts.PayoutReady](f).None()
	f.Deliver(amounts)
	f.Deliver(taxes)
	sagatest.Published[payouts.PayoutReady](f).One()
}

func TestAPaidCaseIsNeverPaidAgain(t *testing.T) {
	f, log := start(t, amounts, taxes, method)
	f.Advance(365 * 24 * time.Hour)
	for _, event := range []handler.Message{amounts, taxes, method} {
		f.Deliver(event)
	}
	f.Advance(patience)
	sagatest.Published[handler.Message](f).One()
	if n := strings.Count(log.String(), "has been paid"); n != 3 {
		t.Errorf("the log says %d times that the case is closed, want 3:\n%s", n, log)
	}
}
