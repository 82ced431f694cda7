package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

func (a *app) outbox() *cobra.Command {
	return parent("outbox", "List, redirect or discard messages that the broker refuses", a.listRefused(), a.showOutgoing(), a.resend(), a.discardOutgoing())
}

func (a *app) listRefused() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List refused messages, oldest first", Args: cobra.NoArgs}
	var endpoint string
	a.nameFlag(cmd, &endpoint, "endpoint")
	paging := pagingFlags(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, _ []string) error {
		page, err := ops.Refused(ctx, endpoint, *paging)
		if err == nil && len(page.Items) == 0 {
			err = checkNames(ctx, ops, endpoint, "")
		}
		if err != nil {
			return err
		}
		return showPage(a, page, "No message is refused.", a.out.refused)
	})
}

func (p *printer) refused(indent string, all []admin.Outgoing) {
	table(p, indent, "ID,ENDPOINT,TYPE,TO,WRITTEN,TRIES,REFUSAL", all, func(o admin.Outgoing) []string {
		return []string{o.ID, o.Endpoint, legible.Cut(o.Type, 50), legible.Cut(o.Destination(), 50), p.relative(o.Created), number(o.Refusals), legible.Cut(o.Refusal, 100)}
	})
}

func (a *app) showOutgoing() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Show one message of the outbox, with its body", Args: cobra.ExactArgs(1)}
	bodyOnly := bodyFlag(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		o, err := ops.Outgoing(ctx, args[0])
		if err != nil {
			return err
		}
		if *bodyOnly {
			return a.rawBody(o.Content)
		}
		return a.show(o, func() {
			a.out.fields("ID", o.ID, "Type", o.Type, "Endpoint", o.Endpoint, "Queue", o.Queue, "Topic", o.Topic, "Instance", o.InstanceID,
				"Written", a.out.moment(o.Created), "Next try", a.out.moment(o.NextTry), "Refusals", number(o.Refusals), "Refusal", o.Refusal)
			a.out.content(o.Content)
		})
	})
}

func (a *app) resend() *cobra.Command {
	cmd := &cobra.Command{Use: "resend ID", Short: "Offer a refused message again now, perhaps to another queue", Args: cobra.ExactArgs(1)}
	queue := cmd.Flags().String("to", "", "the queue that it goes to instead")
	return a.acting(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		if err := ops.Resend(ctx, a.by, args[0], *queue); err != nil {
			return err
		}
		return a.done("The message is due now.")
	})
}

func (a *app) discardOutgoing() *cobra.Command {
	cmd := &cobra.Command{Use: "discard ID", Short: "Give up on a refused message", Args: cobra.ExactArgs(1)}
	return a.acting(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		if err := ops.DiscardOutgoing(ctx, a.by, args[0]); err != nil {
			return err
		}
		return a.done("The message is discarded; `sagactl audit` has its content.")
	})
}
