package payouts

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/samples/internal/wire"
)

// The sample's queues, and the file through which its programs talk unless told otherwise.
const (
	SagaQueue    = "payout"
	LoggerQueue  = "payout-logger"
	DefaultStore = "payout.db"
)

// Configure connects any of the sample's programs. To move them all to another transport or store,
// change their flags, or this function.
//
// An event reaches only the queues that exist when it is published, so it declares both of the
// sample's: the programs can then start in any order. A saga on a queue of another name is not part of
// that arrangement, and declares only its own.
func Configure(ctx context.Context, flags wire.Flags, sagaQueue string) (*wire.Connection, error) {
	c, err := flags.Open(ctx)
	if err != nil || sagaQueue != SagaQueue {
		return c, err
	}
	inputs := []string{AmountsCalculated{}.MessageName(), TaxesCalculated{}.MessageName(), PayoutMethodSelected{}.MessageName()}
	if err = c.Transport.Declare(ctx, SagaQueue, inputs); err == nil {
		err = c.Transport.Declare(ctx, LoggerQueue, append(inputs, PayoutReady{}.MessageName(), PayoutNotReady{}.MessageName()))
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Watch returns a handler that shows every event to see.
func Watch(see func(Event)) handler.Handler {
	return handler.Handle(func(_ context.Context, _ *handler.Scope, event Event) error {
		see(event)
		return nil
	}, handler.For(AmountsCalculated{}, TaxesCalculated{}, PayoutMethodSelected{}, PayoutReady{}, PayoutNotReady{}))
}

// ShortName returns an event's name without its namespace.
func ShortName(event Event) string { return reflect.TypeOf(event).Name() }

// Describe returns an event as one line for a terminal.
func Describe(event Event) string { return fmt.Sprintf("case %q: %s", event.Case(), ShortName(event)) }

// Events returns a case's events, one for each of the letters a (amounts), t (taxes) and p (payout method).
func Events(caseNumber, letters string) ([]Event, error) {
	about := About{strings.TrimSpace(caseNumber)}
	if about.CaseNumber == "" {
		return nil, errors.New("the case number is empty")
	}
	var events []Event
	for _, letter := range strings.ToLower(letters) {
		switch letter {
		case 'a':
			events = append(events, AmountsCalculated{about})
		case 't':
			events = append(events, TaxesCalculated{about})
		case 'p':
			events = append(events, PayoutMethodSelected{about})
		case ' ', ',', '\t':
		default:
			return nil, fmt.Errorf("%q is no event; use a (amounts), t (taxes) or p (payout method)", letter)
		}
	}
	if len(events) == 0 {
		return nil, errors.New("no events given; use a (amounts), t (taxes) or p (payout method)")
	}
	return events, nil
}
