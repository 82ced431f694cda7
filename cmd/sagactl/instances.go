package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

func (a *app) instances() *cobra.Command {
	cmd := &cobra.Command{
		Use: "instances", Short: "List live instances, oldest first", Args: cobra.NoArgs,
		Example: "  sagactl instances --saga payout --older-than 2d\n  sagactl instances --step charge",
	}
	var f admin.InstanceFilter
	var olderThan age
	a.nameFlag(cmd, &f.Endpoint, "endpoint")
	a.nameFlag(cmd, &f.Saga, "saga")
	status := cmd.Flags().String("status", "", "only those with exactly this status")
	cmd.Flags().StringVar(&f.Step, "step", "", "only workflows at or inside this step")
	cmd.Flags().BoolVar(&f.Stuck, "stuck", false, "only workflows that wait for an operator")
	cmd.Flags().Var(&olderThan, "older-than", "only those started longer ago, such as 2h or 7d")
	cmd.Flags().BoolVar(&f.NewestFirst, "newest", false, "list the newest first")
	paging := pagingFlags(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, _ []string) error {
		if f.OlderThan = time.Duration(olderThan); cmd.Flags().Changed("status") {
			f.Status = status
		}
		page, err := ops.Instances(ctx, f, *paging)
		if err == nil && len(page.Items) == 0 {
			err = checkNames(ctx, ops, f.Endpoint, f.Saga)
		}
		if err != nil {
			return err
		}
		return showPage(a, page, "No live instance matches.", func(indent string, all []admin.Instance) {
			table(a.out, indent, "ID,ENDPOINT,SAGA,KEYS,STATUS,STARTED,CHANGED", all, func(i admin.Instance) []string {
				return []string{i.ID, i.Endpoint, i.Saga, legible.Cut(keysText(i.Keys...), 60), legible.Cut(i.Status, 50), a.out.relative(i.Started), a.out.relative(i.Updated)}
			})
		})
	})
}

// instanceNamed returns the story of the one instance, live or ended, that has text as its id or as a key.
func instanceNamed(ctx context.Context, ops *admin.Client, text string) (*admin.Story, error) {
	found, err := ops.Find(ctx, text)
	if err != nil {
		return nil, err
	}
	var story *admin.Story
	var candidates []string
	for i, s := range found.Stories {
		if s.InstanceID != "" {
			story, candidates = &found.Stories[i], append(candidates, legible.Visible(s.InstanceID+"  "+title(s)))
		}
	}
	switch len(candidates) {
	case 0:
		return nil, exitf(exitNotFound, "no instance has the id or the key %q", text)
	case 1:
		return story, nil
	default:
		return nil, usagef("%q is a key of several instances; give the id of one:\n  %s", text, strings.Join(candidates, "\n  "))
	}
}

func (a *app) history() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history INSTANCE", Short: "List the messages that an instance has handled, newest first", Args: cobra.ExactArgs(1),
		Long: "INSTANCE is an id or a key's value. --json has the bodies, and the data after each message.",
	}
	paging := pagingFlags(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		s, err := instanceNamed(ctx, ops, args[0])
		if err != nil {
			return err
		}
		page, err := ops.History(ctx, s.InstanceID, *paging)
		if err != nil {
			return err
		}
		nothing := "It has no history left."
		if !s.KeepsHistory {
			nothing = "Its saga keeps no history. KeepHistory, in its definition, turns that on."
		}
		return showPage(a, page, nothing, a.out.entries)
	})
}

func (p *printer) entries(indent string, all []admin.Entry) {
	table(p, indent, "AT,MESSAGE,STATUS AFTER,SENT", all, func(e admin.Entry) []string {
		var sent []string
		for _, s := range e.Sent {
			if s.Due.IsZero() {
				sent = append(sent, strings.TrimSuffix(s.Type+" to "+s.Queue, " to "))
			} else {
				sent = append(sent, s.Type+" after "+legible.Span(s.Due.Sub(e.At)))
			}
		}
		if e.Ended {
			e.Status = strings.TrimSpace(e.Status + " (ended)")
		}
		return []string{stamp(e.At), e.Type, legible.Cut(e.Status, 50), legible.Cut(strings.Join(sent, ", "), 100)}
	})
}

// A steering is a change to one live instance.
type steering struct {
	// deed says what will be done, up to the name of the instance.
	deed func(args []string) string
	do   func(ctx context.Context, ops *admin.Client, i *admin.Instance, args []string) error
	done string
}

// steer completes a command whose first argument names an instance. It asks first, as a key may
// well name another than was meant.
func (a *app) steer(cmd *cobra.Command, how steering) *cobra.Command {
	cmd.Long = strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".") + "\nINSTANCE is an id or a key's value.")
	agreed := consentFlags(cmd)
	return a.acting(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		s, err := instanceNamed(ctx, ops, args[0])
		if err != nil {
			return err
		}
		if s.Instance == nil {
			return exitf(exitNotDone, "%s is not live. %s", legible.Visible(title(*s)), s.Verdict[0])
		}
		deed := how.deed(args) + " " + title(*s)
		if agreed.dryRun {
			return a.wouldDo(deed)
		}
		if err := a.confirm(ctx, agreed, deed); err != nil {
			return err
		}
		if err := how.do(ctx, ops, s.Instance, args); err != nil {
			return err
		}
		return a.done("%s", how.done)
	})
}

func (a *app) timeout() *cobra.Command {
	command := func(verb, short, done string, act func(*admin.Client, context.Context, admin.Actor, string, string) error) *cobra.Command {
		return a.steer(&cobra.Command{Use: verb + " INSTANCE TIMEOUT", Short: short, Long: short + ".\nTIMEOUT is its id, its name or its type.", Args: cobra.ExactArgs(2)}, steering{
			deed: func(args []string) string { return fmt.Sprintf("%s the timeout %q of", verb, args[1]) },
			do: func(ctx context.Context, ops *admin.Client, i *admin.Instance, args []string) error {
				return act(ops, ctx, a.by, i.ID, args[1])
			},
			done: done,
		})
	}
	return parent("timeout", "Fire or cancel a timeout",
		command("fire", "Make a timeout due now", "The timeout is due now.", (*admin.Client).FireTimeout),
		command("cancel", "Drop a timeout, so that it reaches no handler", "The timeout is cancelled.", (*admin.Client).CancelTimeout))
}

func (a *app) workflow() *cobra.Command {
	command := func(verb, short string, act func(*admin.Client, context.Context, admin.Actor, string) error) *cobra.Command {
		return a.steer(&cobra.Command{Use: verb + " INSTANCE", Short: short, Args: cobra.ExactArgs(1)}, steering{
			deed: func([]string) string { return verb + " the workflow" },
			do: func(ctx context.Context, ops *admin.Client, i *admin.Instance, _ []string) error {
				return act(ops, ctx, a.by, i.ID)
			},
			done: "The request is on its way to the endpoint; `sagactl why` shows what comes of it.",
		})
	}
	return parent("workflow", "Cancel a workflow, or retry a stuck one",
		command("cancel", "Stop a workflow and undo its finished steps", (*admin.Client).CancelWorkflow),
		command("retry", "Have a stuck workflow try its step again", (*admin.Client).RetryWorkflow))
}

func (a *app) deleteInstance() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete INSTANCE", Short: "End an instance without running any handler", Args: cobra.ExactArgs(1),
		Long: "Ends an instance and drops its timeouts. Nothing is sent and nothing is undone; for a workflow,\nprefer `sagactl workflow cancel`. The audit record keeps the data.",
	}
	closeKeys := cmd.Flags().Bool("close-keys", false, "let no message ever start another instance with its keys")
	return a.steer(cmd, steering{
		deed: func([]string) string {
			if *closeKeys {
				return "delete, and close for good the keys of,"
			}
			return "delete"
		},
		do: func(ctx context.Context, ops *admin.Client, i *admin.Instance, _ []string) error {
			return ops.DeleteInstance(ctx, a.by, i.ID, admin.Deletion{Revision: i.Revision, CloseKeys: *closeKeys})
		},
		done: "The instance is deleted; `sagactl audit` has its data.",
	})
}
