package payouts

import "github.com/sagabus/sagabus/handler"

// An Event is something that has happened to a case.
type Event interface {
	handler.Message
	Case() string
}

// About is what every event has.
type About struct{ CaseNumber string }

// Case returns the number of the case that the event is about.
func (a About) Case() string { return a.CaseNumber }

// The three things that a payout waits for, and its two outcomes.
type (
	AmountsCalculated    struct{ About }
	TaxesCalculated      struct{ About }
	PayoutMethodSelected struct{ About }

	PayoutReady    struct{ About }
	PayoutNotReady struct{ About }
)

// VerifyComplete is the saga's timeout.
type VerifyComplete struct{}

// These are .NET type names, so that any of the sample's programs could be one written with Rebus.
func name(message string) string { return "SagaDemo.Messages." + message + ", SagaDemo.Messages" }

func (AmountsCalculated) MessageName() string    { return name("AmountsCalculated") }
func (TaxesCalculated) MessageName() string      { return name("TaxesCalculated") }
func (PayoutMethodSelected) MessageName() string { return name("PayoutMethodSelected") }
func (PayoutReady) MessageName() string          { return name("PayoutReady") }
func (PayoutNotReady) MessageName() string       { return name("PayoutNotReady") }
func (VerifyComplete) MessageName() string       { return name("VerifyComplete") }
