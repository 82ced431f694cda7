package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/transport"
)

// A mending is an action on parked messages, by their ids or on all that match.
type mending struct {
	verb, past string
	one        func(*admin.Client, context.Context, admin.Actor, string) error
	all        func(*admin.Client, context.Context, admin.Actor, *admin.Selection, admin.Bulk) (admin.Outcome, error)

	filter     *messageFlags
	agreed     *consent
	everything bool
	rate       float64
}

func (a *app) retry() *cobra.Command {
	m := &mending{verb: "retry", past: "Retried", one: (*admin.Client).Retry, all: (*admin.Client).RetryAll}
	cmd := a.mend(m, &cobra.Command{
		Use: "retry [ID...]", Short: "Have parked messages handled again, by id or all that match",
		Long: `Has parked messages handled again by any running process of their endpoint, in the order in
which they first came. With --rate they get due times that far apart, so sagactl need not stay.`,
		Example: "  sagactl retry --cause 3f9a1c27be --dry-run\n  sagactl retry --endpoint bank --since 2h --rate 50 --yes",
	})
	cmd.Flags().Float64Var(&m.rate, "rate", 0, "messages a second (default: all at once)")
	return cmd
}

func (a *app) discard() *cobra.Command {
	return a.mend(&mending{verb: "discard", past: "Discarded", one: (*admin.Client).Discard, all: (*admin.Client).DiscardAll}, &cobra.Command{
		Use: "discard [ID...]", Short: "Remove parked messages, by id or all that match",
		Long:    "Removes parked messages, which will then never be handled. The audit record keeps each one's content.",
		Example: "  sagactl discard --type legacy.ping --older-than 30d",
	})
}

func (a *app) mend(m *mending, cmd *cobra.Command) *cobra.Command {
	m.filter, m.agreed = a.messageFlags(cmd), consentFlags(cmd)
	cmd.Flags().BoolVar(&m.everything, "all", false, "take every dead letter, or every message of --state")
	return a.acting(cmd, func(ctx context.Context, ops *admin.Client, ids []string) error {
		narrowed := *m.filter != messageFlags{MessageFilter: admin.MessageFilter{State: m.filter.State}}
		switch {
		case len(ids) > 0 && (narrowed || m.everything || m.rate != 0 || m.filter.State != ""):
			return usagef("give either ids or flags that pick and pace messages, not both")
		case len(ids) > 0:
			return a.mendEach(ctx, ops, m, ids)
		case !narrowed && !m.everything:
			return usagef("say which messages to %s: give their ids, a filter such as --cause, or --all", m.verb)
		default:
			return a.mendAll(ctx, ops, m)
		}
	})
}

// mendEach finds every message before it changes any, so that a mistyped id changes nothing.
func (a *app) mendEach(ctx context.Context, ops *admin.Client, m *mending, names []string) (err error) {
	var ids []string
	seen := map[string]bool{}
	for _, name := range names {
		message, err := messageNamed(ctx, ops, name)
		if err != nil {
			return err
		}
		if !seen[message.ID] {
			seen[message.ID], ids = true, append(ids, message.ID)
		}
	}
	outcome := admin.Outcome{Selected: len(ids)}
	if m.agreed.dryRun {
		return a.showDryRun(m, outcome.Selected)
	}
	for _, id := range ids {
		if err = m.one(ops, ctx, a.by, id); err != nil {
			break
		}
		outcome.Done++
	}
	return a.showOutcome(m, outcome, err)
}

func (a *app) mendAll(ctx context.Context, ops *admin.Client, m *mending) error {
	// On no messages the action only checks its settings, before a dry run or a question vouches for them.
	if _, err := m.all(ops, ctx, a.by, &admin.Selection{}, admin.Bulk{PerSecond: m.rate}); err != nil {
		return err
	}
	filter := m.filter.filter(ops.Now())
	selection, err := ops.Select(ctx, filter)
	if err != nil {
		return err
	}
	if selection.Len() == 0 {
		if err := checkNames(ctx, ops, filter.Endpoint, filter.Saga); err != nil {
			return err
		}
		return a.show(admin.Outcome{}, func() { a.out.line("No %s message matches.", m.filter.state()) })
	}
	if !a.json {
		causes, err := ops.Causes(ctx, filter)
		if err != nil {
			return err
		}
		a.out.causes(causes)
		a.out.line("")
	}
	if m.agreed.dryRun {
		return a.showDryRun(m, selection.Len())
	}
	if err := a.confirm(ctx, m.agreed, m.deed(selection.Len())); err != nil {
		return err
	}
	outcome, err := m.all(ops, ctx, a.by, selection, admin.Bulk{PerSecond: m.rate, Progress: a.progress()})
	a.out.now = ops.Now()
	return a.showOutcome(m, outcome, err)
}

func (m *mending) deed(n int) string {
	deed := m.verb + " " + legible.Counted(n, "message")
	if m.rate > 0 {
		deed += " over " + legible.Span(time.Duration(float64(n-1)/m.rate*float64(time.Second)))
	}
	return deed
}

// progress reports each tenth of the work, in lines that suit a log as well as a terminal.
func (a *app) progress() func(admin.Outcome) {
	to, reported := &printer{to: a.stderr}, 0
	return func(o admin.Outcome) {
		if tenths := 10 * (o.Done + o.Skipped) / o.Selected; tenths > reported && tenths < 10 {
			to.line("%s of %s…", number(o.Done+o.Skipped), number(o.Selected))
			reported = tenths
		}
	}
}

func (a *app) showDryRun(m *mending, n int) error {
	if a.json {
		return a.out.json(admin.Outcome{Selected: n})
	}
	return a.wouldDo(m.deed(n))
}

// showOutcome says how far the action got, also if it then failed.
func (a *app) showOutcome(m *mending, o admin.Outcome, failure error) error {
	if failure != nil && o.Done == 0 {
		return failure
	}
	err := a.show(o, func() {
		a.out.line("%s %s.", m.past, legible.Counted(o.Done, "message"))
		if !o.LastDue.IsZero() {
			a.out.line("The last is due at %s; `sagactl status` counts the rest as retrying.", a.out.moment(o.LastDue))
		}
	})
	switch {
	case failure != nil:
		return fmt.Errorf("stopped after %d of %d: %w", o.Done, o.Selected, failure)
	case o.Skipped > 0:
		return exitf(exitNotDone, "skipped %s: changed meanwhile, being handled, or pending timeouts, which cannot be discarded", legible.Counted(o.Skipped, "message"))
	}
	return err
}

func (a *app) edit() *cobra.Command {
	cmd := &cobra.Command{
		Use: "edit ID", Short: "Change a parked message's body or headers, and retry it", Args: cobra.ExactArgs(1),
		Long:    "Changes a parked message and has it handled again. The audit record keeps the old content.",
		Example: "  sagactl message ID --body > fixed.json && $EDITOR fixed.json\n  sagactl edit ID --file fixed.json",
	}
	file := cmd.Flags().StringP("file", "f", "", "file with the new body, or - for standard input")
	headers := cmd.Flags().StringArray("header", nil, "NAME=VALUE to set a header, NAME= to remove one; may be repeated")
	return a.acting(cmd, func(ctx context.Context, ops *admin.Client, args []string) (err error) {
		edit := admin.Edit{Headers: map[string]string{}}
		for _, header := range *headers {
			name, value, ok := strings.Cut(header, "=")
			if !ok {
				return usagef("--header takes NAME=VALUE")
			}
			edit.Headers[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
		if *file != "" {
			if edit.Body, err = a.readBody(*file); err != nil {
				return usagef("read the new body: %v", err)
			}
		} else if len(edit.Headers) == 0 {
			return usagef("give the new body with --file, or a header with --header")
		}
		m, err := messageNamed(ctx, ops, args[0])
		if err != nil {
			return err
		}
		edit.Revision = m.Revision
		if err := ops.Edit(ctx, a.by, m.ID, edit); err != nil {
			return err
		}
		if m.Only != "" {
			return a.done("Edited and retried for saga %s alone; any other handler had it as it was. `sagactl audit` has the old content.", m.Only)
		}
		return a.done("Edited and retried; `sagactl audit` has the old content.")
	})
}

// readBody reads just enough past the limit for the edit to be refused.
func (a *app) readBody(path string) ([]byte, error) {
	from := a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		from = file
	}
	return io.ReadAll(io.LimitReader(from, transport.MaxBodySize+1))
}
