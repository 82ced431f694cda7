package main

import (
	"context"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

type payoutState struct {
	payouts.About
	Overdue bool
}

type payoutRun = workflow.Run[payoutState]

func payoutWorkflow() *durable.Definition[payoutState] {
	key := correlation.NewKey("case-number", func(s *payoutState) *string { return &s.CaseNumber })
	return durable.Define("payout",
		durable.StartedBy(correlation.By(key, payouts.AmountsCalculated.Case), nil),
		durable.StartedBy(correlation.By(key, payouts.TaxesCalculated.Case), nil),
		durable.StartedBy(correlation.By(key, payouts.PayoutMethodSelected.Case), nil),
		durable.Version(1,
			durable.All("events",
				await[payouts.AmountsCalculated]("amounts"),
				await[payouts.TaxesCalculated]("taxes"),
				await[payouts.PayoutMethodSelected]("method"),
			).Timeout(*patience, workflow.Do("give up", func(_ context.Context, r *payoutRun) error {
				r.State.Overdue = true
				return nil
			})),
			workflow.If("overdue", func(r *payoutRun) bool { return r.State.Overdue },
				durable.Publish("not ready", func(r *payoutRun) payouts.PayoutNotReady { return payouts.PayoutNotReady{About: r.State.About} }),
			).Else(
				durable.Publish("ready", func(r *payoutRun) payouts.PayoutReady { return payouts.PayoutReady{About: r.State.About} }),
			),
		),
	)
}

func await[M payouts.Event](name string) *durable.Wait[payoutState] {
	return durable.Await(name, durable.On(func(*payoutRun, M) error { return nil }))
}
