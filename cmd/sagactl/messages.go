package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

func (a *app) dead() *cobra.Command {
	cmd := &cobra.Command{Use: "dead", Aliases: []string{"causes"}, Short: "Group dead letters by cause", Args: cobra.NoArgs}
	f := a.messageFlags(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, _ []string) error {
		causes, err := ops.Causes(ctx, f.filter(ops.Now()))
		if err == nil && len(causes) == 0 {
			err = checkNames(ctx, ops, f.Endpoint, f.Saga)
		}
		if err != nil {
			return err
		}
		return a.show(causes, func() {
			if len(causes) == 0 {
				a.out.line("No %s message matches.", f.state())
				return
			}
			a.out.causes(causes)
			pick := "--cause " + causes[0].ID
			if f.State != "" {
				pick += " --state " + f.state()
			}
			a.out.line("\nList one group with `sagactl messages %s`, and retry it with `sagactl retry %s`.", pick, pick)
		})
	})
}

const shownCauses = 50

func (p *printer) causes(all []admin.Cause) {
	table(p, "", "CAUSE,COUNT,ENDPOINT,SAGA,TYPE,FIRST,LAST,ERROR", all[:min(len(all), shownCauses)], func(c admin.Cause) []string {
		return []string{c.ID, number(c.Count.Count), c.Endpoint, c.Saga, legible.Cut(c.Type, 50), p.relative(c.Oldest), p.relative(c.Newest), legible.Cut(c.Text, 120)}
	})
	if len(all) > shownCauses {
		p.line("and %s; `sagactl dead --json` has all", legible.Counted(len(all)-shownCauses, "smaller group"))
	}
}

func (a *app) messages() *cobra.Command {
	cmd := &cobra.Command{
		Use: "messages", Short: "List dead letters or other parked messages, newest first", Args: cobra.NoArgs,
		Example: "  sagactl messages --since 1h\n  sagactl messages --state held --saga payout",
	}
	f, paging := a.messageFlags(cmd), pagingFlags(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, _ []string) error {
		page, err := ops.Messages(ctx, f.filter(ops.Now()), *paging)
		if err == nil && len(page.Items) == 0 {
			err = checkNames(ctx, ops, f.Endpoint, f.Saga)
		}
		if err != nil {
			return err
		}
		return showPage(a, page, "No "+f.state()+" message matches.", a.out.messages)
	})
}

func (p *printer) messages(indent string, all []admin.Message) {
	table(p, indent, "ID,STATE,ENDPOINT,TYPE,KEY,PARKED,WHY", all, func(m admin.Message) []string {
		return []string{m.ID, string(m.State), m.Endpoint, legible.Cut(m.Type, 50), legible.Cut(keysText(m.Key), 50), p.relative(m.Parked), legible.Cut(m.Headline(), 100)}
	})
}

// messageNamed returns the parked message that has text as its id, or the one with that message id.
func messageNamed(ctx context.Context, ops *admin.Client, text string) (*admin.Message, error) {
	m, err := ops.Message(ctx, text)
	if !errors.Is(err, admin.ErrNotFound) && !errors.Is(err, admin.ErrInvalid) {
		return m, err
	}
	found, err := ops.Find(ctx, text)
	switch {
	case err != nil:
		return nil, err
	case len(found.Messages) == 0:
		return nil, exitf(exitNotFound, "no parked message has the id %q; `sagactl why` finds those of a key", text)
	case len(found.Messages) > 1:
		var candidates []string
		for _, m := range found.Messages {
			candidates = append(candidates, legible.Visible(m.ID+"  "+string(m.State)+" at "+m.Endpoint+" "+m.Saga))
		}
		return nil, usagef("%q is parked several times; give the id of one:\n  %s", text, strings.Join(candidates, "\n  "))
	}
	return ops.Message(ctx, found.Messages[0].ID)
}

func (a *app) message() *cobra.Command {
	cmd := &cobra.Command{Use: "message ID", Short: "Show one parked message, with its error and its body", Args: cobra.ExactArgs(1)}
	bodyOnly := bodyFlag(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		m, err := messageNamed(ctx, ops, args[0])
		if err != nil {
			return err
		}
		if *bodyOnly {
			return a.rawBody(m.Content)
		}
		until := map[admin.State]string{admin.Held: "Held until", admin.Retrying: "Next try", admin.Late: "Kept until"}[m.State]
		return a.show(m, func() {
			a.out.fields("ID", m.ID, "State", string(m.State), "Type", m.Type, "Message id", m.MessageID, "Endpoint", m.Endpoint,
				"Saga", m.Saga, "Key", keysText(m.Key), "Instance", m.InstanceID, "Only for saga", m.Only, "Sender", m.Sender, "Attempts", number(m.Attempts),
				"Arrived", a.out.moment(m.Arrived), "Parked", a.out.moment(m.Parked), until, a.out.moment(m.Until), "Cause", m.Cause)
			if m.ForFailureHandler {
				a.out.line("\nIt has failed for good, so a retry runs its failure handler. An edit gives it to its ordinary handlers again.")
			}
			a.out.line("\nReason")
			a.out.block("  ", m.Reason)
			a.out.content(m.Content)
		})
	})
}

func bodyFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("body", false, "print only the body, unpacked: byte for byte, unless to a terminal")
}

func (a *app) rawBody(c *admin.Content) error {
	switch {
	case a.json:
		return a.out.json(c.Body)
	case a.onScreen:
		a.out.block("", string(c.Body.Bytes()))
	default:
		a.out.write(string(c.Body.Bytes()))
	}
	return nil
}
