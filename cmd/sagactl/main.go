// Sagactl shows what is stuck in a sagabus store, and mends it. Start with `sagactl status`.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sagabus/sagabus/saga/admin"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], environment{
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv,
		interactive: isTerminal(os.Stdin), onScreen: isTerminal(os.Stdout),
	}))
}

// isTerminal rules out the null device, which is the input of cron jobs and services.
func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	null, _ := os.Stat(os.DevNull) // without one, no file is the same
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

// An environment is all that a run has of the process.
type environment struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string
	// interactive is set if stdin is a terminal, and onScreen if stdout is.
	interactive, onScreen bool
}

// An app is one run.
type app struct {
	environment
	address, prefix, schema string
	json                    bool
	by                      admin.Actor
	out                     *printer
	// parsed is set once the command line has been understood.
	parsed bool
}

const overview = `sagactl shows what is stuck in a sagabus store, and mends it. It needs only the
database, and is safe beside running endpoints.

Exit codes: 0 done; 1 the store failed; 2 wrong usage or input; 3 not found;
4 not done, as the state did not allow it or you declined; 5 status --check found trouble.`

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use: "sagactl", Long: overview,
		Example: `  export SAGABUS_STORE=postgres://ops@db/orders   # or the path of a SQLite file
  sagactl status                  # what needs attention?
  sagactl why 123                 # what became of the key 123?
  sagactl retry --cause 3f9a1c27be --rate 50`,
		SilenceErrors: true, SilenceUsage: true, PersistentPreRunE: a.checkFlags,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.address, "store", "", "postgres:// URL or SQLite file (or $SAGABUS_STORE)")
	flags.StringVar(&a.prefix, "prefix", "", `prefix of the tables, if not "sagabus_" (or $SAGABUS_PREFIX)`)
	flags.StringVar(&a.schema, "schema", "", "PostgreSQL schema of the tables (or $SAGABUS_SCHEMA)")
	flags.BoolVar(&a.json, "json", false, "print JSON, for scripts")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Look:", a.status(), a.why(), a.instances(), a.history(), a.dead(), a.messages(), a.message(), a.audit(), a.dashboard())
	group("Mend:", a.retry(), a.edit(), a.discard(), a.timeout(), a.workflow(), a.deleteInstance(), a.outbox())
	group("Set up:", a.migrate())
	return root
}

// checkFlags refuses an empty value, as from an unset shell variable, which would widen a filter or
// pick another store.
func (a *app) checkFlags(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if strings.TrimSpace(f.Value.String()) == "" && f.Name != "status" && f.Name != "note" {
			err = usagef("--%s is empty; give it a value or leave it out", f.Name)
		}
	})
	a.parsed = true
	return err
}

// parent returns a command that only holds others.
func parent(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// The exit codes.
const (
	exitFailed = iota + 1
	exitUsage
	exitNotFound
	exitNotDone
	exitTrouble
	exitInterrupted = 130
)

// An exitError is one of sagactl's own.
type exitError struct {
	code int
	text string
}

func (e exitError) Error() string { return e.text }

func exitf(code int, format string, args ...any) error {
	return exitError{code, fmt.Sprintf(format, args...)}
}

func usagef(format string, args ...any) error { return exitf(exitUsage, format, args...) }

func run(ctx context.Context, args []string, env environment) int {
	a := &app{environment: env, out: &printer{to: env.stdout}}
	root := a.root()
	root.SetArgs(args)
	root.SetOut(env.stdout)
	root.SetErr(env.stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		err = a.out.err
	}
	if err == nil {
		return 0
	}
	complaints := &printer{to: env.stderr}
	misplaced := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return strings.TrimPrefix(arg, "--store=") == a.address })
	complaints.block("", "sagactl: "+withoutPasswords(err.Error(), misplaced))
	if !a.parsed {
		complaints.line("Usage: %s\nSee `%s --help`.", cmd.UseLine(), cmd.CommandPath())
		return exitUsage
	}
	var own exitError
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case errors.As(err, &own):
		return own.code
	case errors.Is(err, admin.ErrInvalid):
		return exitUsage
	case errors.Is(err, admin.ErrNotFound):
		return exitNotFound
	case errors.Is(err, admin.ErrConflict):
		return exitNotDone
	default:
		return exitFailed
	}
}
