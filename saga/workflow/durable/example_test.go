package durable_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

type Loan struct {
	ID     string
	Banks  []string
	Offers map[string]int
}

type (
	Apply      struct{ LoanID string }
	AskOffer   struct{ Bank string }
	Offer      struct{ Rate int }
	Instalment struct{ LoanID, Month string }
	Nudge      struct{ LoanID string }
)

func (Apply) MessageName() string      { return "loans.apply" }
func (AskOffer) MessageName() string   { return "banks.ask" }
func (Offer) MessageName() string      { return "banks.offer" }
func (Instalment) MessageName() string { return "loans.instalment" }
func (Nudge) MessageName() string      { return "loans.nudge" }

type Run = workflow.Run[Loan]

var (
	loanID  = correlation.NewKey("loan-id", func(l *Loan) *string { return &l.ID })
	applied = durable.StartedBy(correlation.By(loanID, func(m Apply) string { return m.LoanID }), func(l *Loan, _ Apply) {
		l.Banks, l.Offers = []string{"north", "south"}, map[string]int{}
	})
)

func say(text string) func(context.Context, *Run, string) error {
	return func(context.Context, *Run, string) error {
		fmt.Println(text)
		return nil
	}
}

func askNorth(*Run) AskOffer { return AskOffer{"north"} }

func offered(r *Run, m Offer) error {
	r.State.Offers["north"] = m.Rate
	return nil
}

// A request times out, the step before it is undone, and the answer that still comes is late.
func Example() {
	loans := durable.Define("loan", applied,
		durable.Version(1,
			durable.Call("open", say("file opened")).Undo(durable.Call("close", say("file closed"))),
			durable.Send("offer", "north", askNorth).Await(durable.On(offered)).Timeout(24*time.Hour),
			workflow.PointOfNoReturn(durable.Call("pay-out", say("paid out"))),
		),
		durable.OnLate(func(_ context.Context, _ *handler.Scope, m Offer, _ saga.Ending[Loan]) error {
			fmt.Println("too late:", m.Rate)
			return nil
		}),
	)
	f := sagatest.New(nil, loans)
	defer f.Close()

	f.Deliver(Apply{"l-1"})
	f.Advance(24 * time.Hour)
	sagatest.Sent[AskOffer](f).One().Reply(Offer{Rate: 4})
	// Output:
	// file opened
	// file closed
	// too late: 4
}

func ExampleFanOut() {
	bank := func(r *Run) string { return r.State.Banks[r.Index("offers")] }
	f := sagatest.New(nil, durable.Define("loan", applied, durable.Version(1,
		durable.FanOut("offers", func(r *Run) []string { return r.State.Banks },
			durable.Send("ask", "banks", func(r *Run) AskOffer { return AskOffer{bank(r)} }).
				Await(durable.On(func(r *Run, m Offer) error {
					r.State.Offers[bank(r)] = m.Rate
					return nil
				})),
		),
		durable.Call("compare", func(_ context.Context, r *Run, _ string) error {
			fmt.Println(r.State.Offers)
			return nil
		}),
	)))
	defer f.Close()

	f.Deliver(Apply{"l-1"})
	requests := sagatest.Sent[AskOffer](f).Exactly(2)
	requests[1].Reply(Offer{Rate: 5})
	requests[0].Reply(Offer{Rate: 4})
	// Output: map[north:4 south:5]
}

// The answers are needed in any order, and the sleep begins once both are there.
func ExampleAll() {
	f := sagatest.New(nil, durable.Define("loan", applied,
		durable.Receives(correlation.By(loanID, func(m Instalment) string { return m.LoanID })),
		durable.Version(1,
			durable.All("ready",
				durable.Send("offer", "north", askNorth).Await(durable.On(offered)),
				durable.Await("deposit", durable.On(func(*Run, Instalment) error { return nil })),
			),
			durable.Sleep("cool-off", func(_ *Run, now time.Time) time.Time { return now.AddDate(0, 0, 14) }),
			durable.Call("pay-out", say("paid out")),
		)))
	defer f.Close()

	f.Deliver(Apply{"l-1"})
	f.Deliver(Instalment{LoanID: "l-1"})
	sagatest.Sent[AskOffer](f).One().Reply(Offer{Rate: 4})
	fmt.Println("two weeks pass")
	f.Advance(14 * 24 * time.Hour)
	// Output:
	// two weeks pass
	// paid out
}

// February's instalment comes early and is kept, while the reminders for January's go on.
func ExampleHandling_Match() {
	months := []string{"January", "February"}
	paid := durable.On(func(_ *Run, m Instalment) error {
		fmt.Println(m.Month, "is paid")
		return nil
	}).Match(func(r *Run) string { return months[r.Index("months")] }, func(m Instalment) string { return m.Month })
	f := sagatest.New(nil, durable.Define("loan", applied,
		durable.Receives(correlation.By(loanID, func(m Instalment) string { return m.LoanID })),
		durable.Version(1, workflow.Foreach("months", func(*Run) []string { return months },
			durable.Await("instalment", paid).Remind(24*time.Hour, durable.Publish("nudge", func(r *Run) Nudge { return Nudge{r.State.ID} })),
		))))
	defer f.Close()

	f.Deliver(Apply{"l-1"})
	f.Deliver(Instalment{"l-1", "February"})
	f.Advance(72 * time.Hour)
	fmt.Println(len(sagatest.Published[Nudge](f).All()), "reminders")
	f.Deliver(Instalment{"l-1", "January"})
	// Output:
	// 3 reminders
	// January is paid
	// February is paid
}

func ExampleInstances() {
	loans := durable.Define("loan", applied, durable.Version(1,
		durable.Send("offer", "north", askNorth).Await(durable.On(offered)).Timeout(24*time.Hour),
	))
	f := sagatest.New(nil)
	defer f.Close()
	ctx, bus := context.Background(), f.Start(handler.Config{}, loans)
	f.Deliver(Apply{"l-1"})

	instances := loans.In(f.Store(), sagatest.Queue)
	loan, err := instances.Find(ctx, loanID.Is("l-1"))
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(loan.Status, "at", loan.Step, "for", loan.Awaits, "until", loan.Deadline.Format(time.DateOnly))

	if err := instances.Cancel(ctx, bus, loan.ID, "withdrawn"); err != nil {
		log.Panic(err)
	}
	f.Settle()
	_, err = instances.Find(ctx, loanID.Is("l-1"))
	if ended, ok := errors.AsType[*saga.EndedError](err); ok {
		fmt.Println(ended.Status)
	}
	// Output:
	// waiting at offer for [banks.offer] until 2030-01-02
	// cancelled at offer: withdrawn
}

func ExampleDefinition_Mermaid() {
	fmt.Print(durable.Define("loan", applied, durable.Version(1,
		durable.Send("offer", "north", askNorth).Await(durable.On(offered)).Timeout(90*time.Minute, durable.Call("phone", say("hello"))),
	)).Mermaid())
	// Output:
	// flowchart TD
	//   start((start))
	//   s1["offer<br>send banks.ask, await banks.offer, within 1h30m"]
	//   start --> s1
	//   s2["phone"]
	//   s1 -->|"timeout"| s2
	//   finish((end))
	//   s2 --> finish
	//   s1 --> finish
}
