package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga/admin"
)

// An age is a flag's duration, which may begin with days.
type age time.Duration

var ageParts = regexp.MustCompile(`^(?:([\d.]+)d)?(\d.*)?$`)

func (a *age) Set(text string) error {
	parts := ageParts.FindStringSubmatch(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if parts != nil {
		days, dayErr := time.ParseDuration(cmp.Or(parts[1], "0") + "h")
		rest, restErr := time.ParseDuration(cmp.Or(parts[2], "0"))
		const century = 100 * 365 * 24 * time.Hour
		if total := 24*days + rest; dayErr == nil && restErr == nil && days < century/24 && total > 0 {
			*a = age(total)
			return nil
		}
	}
	return errors.New("give an age above zero, such as 90s, 15m, 2h30m or 7d")
}

func (a *age) String() string {
	if *a == 0 {
		return "0" // which help leaves out
	}
	return time.Duration(*a).String()
}

func (*age) Type() string { return "age" }

// before returns the time so long before now, or zero if the flag was not given.
func (a *age) before(now time.Time) time.Time {
	if *a == 0 {
		return time.Time{}
	}
	return now.Add(-time.Duration(*a))
}

func pagingFlags(cmd *cobra.Command) *admin.Paging {
	var p admin.Paging
	cmd.Flags().IntVar(&p.Limit, "limit", admin.DefaultLimit, fmt.Sprintf("how many to list, up to %d", admin.MaxLimit))
	cmd.Flags().StringVar(&p.After, "after", "", "go on from an earlier page, which gives the value")
	return &p
}

func complete(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, with) // it fails only for a flag that does not exist
}

// fromStore completes with what the store has. If it cannot be read, there are no suggestions.
func (a *app) fromStore(values func(context.Context, *admin.Client) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (all []string, _ cobra.ShellCompDirective) {
		_ = a.withStore(cmd.Context(), func(store *persistence.Store) (err error) {
			all, err = values(cmd.Context(), admin.New(store))
			return err
		})
		all = slices.DeleteFunc(all, func(value string) bool { return value != legible.Visible(value) })
		return slices.Compact(slices.Sorted(slices.Values(all))), cobra.ShellCompDirectiveNoFileComp
	}
}

// names returns the store's endpoints and sagas, by the flag that takes them.
func names(ctx context.Context, ops *admin.Client) (map[string][]string, error) {
	endpoints, err := ops.Names(ctx)
	if err != nil {
		return nil, err
	}
	all := map[string][]string{}
	for endpoint, sagas := range endpoints {
		all["endpoint"], all["saga"] = append(all["endpoint"], endpoint), append(all["saga"], sagas...)
	}
	return all, nil
}

// nameFlag adds --endpoint or --saga.
func (a *app) nameFlag(cmd *cobra.Command, value *string, flag string) {
	cmd.Flags().StringVar(value, flag, "", "only those of this "+flag)
	complete(cmd, flag, a.fromStore(func(ctx context.Context, ops *admin.Client) ([]string, error) {
		all, err := names(ctx, ops)
		return all[flag], err
	}))
}

// checkNames is for an empty result, which must not pass for good news if a name was mistyped.
func checkNames(ctx context.Context, ops *admin.Client, endpoint, saga string) error {
	if endpoint == "" && saga == "" {
		return nil
	}
	all, err := names(ctx, ops)
	if err != nil {
		return err
	}
	for _, given := range [][2]string{{"endpoint", endpoint}, {"saga", saga}} {
		if known := slices.Compact(slices.Sorted(slices.Values(all[given[0]]))); given[1] != "" && !slices.Contains(known, given[1]) {
			return exitf(exitNotFound, "there is no %s %q; the store has %q", given[0], given[1], known)
		}
	}
	return nil
}

// messageFlags pick parked messages.
type messageFlags struct {
	admin.MessageFilter
	since, olderThan age
}

func (a *app) messageFlags(cmd *cobra.Command) *messageFlags {
	f, flags := &messageFlags{}, cmd.Flags()
	a.nameFlag(cmd, &f.Endpoint, "endpoint")
	a.nameFlag(cmd, &f.Saga, "saga")
	flags.StringVar((*string)(&f.State), "state", "", "dead (the default), retrying, held, waiting or late")
	flags.StringVar(&f.Type, "type", "", "only messages of this type")
	flags.StringVar(&f.Cause, "cause", "", "only messages of this cause, by its id in 'sagactl dead'")
	flags.StringVar(&f.Contains, "contains", "", "only messages with this text in the body or the error")
	flags.Var(&f.since, "since", "only messages parked within this time, such as 2h")
	flags.Var(&f.olderThan, "older-than", "only messages parked longer ago, such as 7d")
	complete(cmd, "state", cobra.FixedCompletions([]string{"dead", "retrying", "held", "waiting", "late"}, cobra.ShellCompDirectiveNoFileComp))
	for flag, of := range map[string]func(admin.Cause) string{"type": func(c admin.Cause) string { return c.Type }, "cause": func(c admin.Cause) string { return c.ID }} {
		complete(cmd, flag, a.fromStore(func(ctx context.Context, ops *admin.Client) (values []string, err error) {
			causes, err := ops.Causes(ctx, admin.MessageFilter{State: f.State})
			for _, c := range causes {
				values = append(values, of(c))
			}
			return values, err
		}))
	}
	return f
}

func (f *messageFlags) filter(now time.Time) admin.MessageFilter {
	filter := f.MessageFilter
	filter.ParkedAfter, filter.ParkedBy = f.since.before(now), f.olderThan.before(now)
	return filter
}

func (f *messageFlags) state() string { return string(cmp.Or(f.State, admin.Dead)) }

// acting completes a command that changes something with its operation.
func (a *app) acting(cmd *cobra.Command, do operation) *cobra.Command {
	a.actorFlag(cmd)
	cmd.Flags().StringVar(&a.by.Note, "note", "", "why, for the record")
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		a.by.Name = a.actorName()
		return do(ctx, ops, args)
	})
}

func (a *app) actorFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.by.Name, "as", "", "who is acting, for the record (or $SAGABUS_ACTOR; default: user@host)")
}

func (a *app) actorName() string { return cmp.Or(a.setting(a.by.Name, "SAGABUS_ACTOR"), account()) }

// account names the operating system's user, who in a container may have only a number.
func account() string {
	name := fmt.Sprint("uid ", os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}

// A consent is the flags of a command that asks before it acts.
type consent struct{ yes, dryRun bool }

func consentFlags(cmd *cobra.Command) *consent {
	var c consent
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVarP(&c.dryRun, "dry-run", "n", false, "say what would be done, and change nothing")
	return &c
}

// confirm returns nil if the user agrees to the deed, such as "retry 3 messages".
func (a *app) confirm(ctx context.Context, c *consent, deed string) error {
	if c.yes {
		return nil
	}
	if !a.interactive {
		return exitf(exitNotDone, "this would %s, and there is no terminal to ask; add --yes", deed)
	}
	(&printer{to: a.stderr}).write("This will " + legible.Visible(deed) + ". Go on? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return exitf(exitNotDone, "nothing was changed")
}

// wouldDo ends a dry run.
func (a *app) wouldDo(deed string) error {
	return a.show(map[string]string{"would": deed}, func() { a.out.line("This would %s. Nothing was changed.", deed) })
}
