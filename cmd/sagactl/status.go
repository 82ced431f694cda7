package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

func (a *app) status() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show counts and ages, and what needs attention", Args: cobra.NoArgs}
	check := cmd.Flags().Bool("check", false, "exit with 5 if anything needs attention")
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, _ []string) error {
		status, err := ops.Status(ctx)
		if err == nil {
			err = a.show(status, func() { a.out.status(status.Endpoints) })
		}
		if err == nil && *check && slices.ContainsFunc(status.Endpoints, admin.Endpoint.NeedsAttention) {
			return exitf(exitTrouble, "something needs attention")
		}
		return err
	})
}

// shownStatuses is how many of a saga's statuses get a row.
const shownStatuses = 8

func (p *printer) status(endpoints []admin.Endpoint) {
	if len(endpoints) == 0 {
		p.line("No endpoint has run on this store yet.")
		return
	}
	table(p, "", "ENDPOINT,LIVE,HELD,WAITING,RETRYING,LATE,DEAD,LAST STARTED", endpoints, func(e admin.Endpoint) []string {
		return []string{
			e.Name, live(e.Instances), number(e.Held.Count), number(e.Waiting.Count), number(e.Retrying.Count),
			number(e.Late.Count), number(e.Dead.Count), p.relative(e.Started),
		}
	})
	var sagas, troubles [][]string
	for _, e := range endpoints {
		for _, s := range e.Sagas {
			sagas = append(sagas, p.sagaRows(e.Name, s)...)
		}
		trouble := func(c admin.Count, thing, command string) {
			if c.Count > 0 {
				troubles = append(troubles, []string{e.Name, legible.Counted(c.Count, thing), "oldest " + p.relative(c.Oldest), command})
			}
		}
		trouble(e.Dead, "dead letter", "sagactl dead")
		trouble(e.Stuck, "stuck workflow", "sagactl instances --stuck")
		trouble(e.Refused, "refused message", "sagactl outbox list")
		trouble(e.Overdue, "overdue message", "is it running, and can it reach its broker?")
	}
	if len(sagas) > 0 {
		p.line("")
		table(p, "", "ENDPOINT,SAGA,STATUS,LIVE,OLDEST STARTED", sagas, slices.Clone)
	}
	if len(troubles) == 0 {
		p.line("\nNothing needs attention.")
		return
	}
	p.line("\nNeeds attention")
	p.grid("  ", troubles)
}

func live(c admin.Count) string {
	if c.Estimated {
		return "~" + number(c.Count)
	}
	return number(c.Count)
}

func (p *printer) sagaRows(endpoint string, s admin.Saga) (rows [][]string) {
	name, rest := s.Name, s.Instances.Count
	if s.Retired {
		name = fmt.Sprint(name, " (no longer run)")
	}
	for _, status := range s.Statuses[:min(len(s.Statuses), shownStatuses)] {
		rows = append(rows, []string{endpoint, name, legible.Cut(status.Status, 50), live(status.Count), p.relative(status.Oldest)})
		rest -= status.Count.Count
	}
	switch {
	case rest > 0:
		return append(rows, []string{endpoint, name, "(others)", live(admin.Count{Count: rest, Estimated: s.Instances.Estimated}), ""})
	case len(rows) == 0:
		return [][]string{{endpoint, name, "", "", ""}}
	}
	return rows
}
