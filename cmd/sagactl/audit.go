package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

func (a *app) audit() *cobra.Command {
	cmd := &cobra.Command{Use: "audit [ID]", Short: "List what operators have done, or show what one action removed", Args: cobra.MaximumNArgs(1)}
	partOf := cmd.Flags().String("part-of", "", "list the messages of this bulk action")
	paging, bodyOnly := pagingFlags(cmd), bodyFlag(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		if len(args) > 0 {
			return a.showAction(ctx, ops, args[0], *bodyOnly)
		}
		if *bodyOnly {
			return usagef("--body needs the id of an action")
		}
		page, err := ops.Actions(ctx, *partOf, *paging)
		if err != nil {
			return err
		}
		return showPage(a, page, "No action is on record.", a.out.actions)
	})
}

func (a *app) showAction(ctx context.Context, ops *admin.Client, id string, bodyOnly bool) error {
	action, err := ops.Action(ctx, id)
	switch {
	case err != nil:
		return err
	case bodyOnly && action.Before == nil:
		return exitf(exitNotFound, "action %s keeps no body; those of a bulk discard are with its parts", action.ID)
	case bodyOnly:
		return a.rawBody(action.Before)
	}
	return a.show(action, func() {
		a.out.fields("ID", action.ID, "Action", string(action.Kind), "At", a.out.moment(action.At), "By", action.By.Name, "Note", action.By.Note,
			"On", action.Summary, "Messages", number(action.Count), "Part of", action.PartOf, "Endpoint", action.Endpoint, "Subject", action.Subject, "Instance", action.InstanceID)
		if action.Before != nil {
			a.out.line("\nBefore the action, it was as follows.")
			a.out.content(action.Before)
		}
		if action.Count > 0 {
			a.out.line("\nList its messages with `sagactl audit --part-of %s`.", action.ID)
		}
	})
}

func (p *printer) actions(indent string, all []admin.Action) {
	table(p, indent, "ID,AT,BY,ACTION,ON,NOTE", all, func(a admin.Action) []string {
		if a.Count > 0 {
			a.Summary = number(a.Count) + " of the " + a.Summary
		}
		return []string{a.ID, stamp(a.At), legible.Cut(a.By.Name, 40), string(a.Kind), legible.Cut(a.Summary, 80), legible.Cut(a.By.Note, 60)}
	})
}
