// Command bench starts throwaway servers, runs sagabus and its peers in alternation, checks every
// result, and prints a Markdown table of the medians. Run it in its own folder; see README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

var (
	rounds   = flag.Int("rounds", 3, "how often to make each run")
	only     = flag.String("only", "", "measure the rows whose names match this `regexp`; the soak runs only if it is matched")
	scale    = flag.Float64("scale", 1, "multiply every size and duration by this")
	list     = flag.Bool("list", false, "list the rows and their runs, and measure nothing")
	profiles = flag.String("profile", "", "write CPU profiles of the timed parts of sagabus's runs to this `folder`")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := benchmark(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func benchmark(ctx context.Context) error {
	if flag.NArg() > 0 || *rounds < 1 || *scale <= 0 {
		return errors.New("there are only flags, and -rounds and -scale must be positive; see -help")
	}
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	rows := slices.DeleteFunc(allRows(), func(r row) bool {
		return !pattern.MatchString(r.name) || r.figure.run == soak && *only == "" && !*list
	})
	if len(rows) == 0 {
		return errors.New("-only matches no row; see -list")
	}
	runs := slices.DeleteFunc(allRuns(*scale), func(u run) bool {
		return !slices.ContainsFunc(rows, func(r row) bool { return slices.Contains(r.runs(), u.name) })
	})
	if *list {
		return printList(rows, runs)
	}

	lab, err := newLab(ctx, runs, *profiles)
	if err != nil {
		return err
	}
	defer lab.close()
	start, got := time.Now(), newResults()
	var failures error
	for round := 1; round <= *rounds; round++ {
		for _, u := range runs {
			if u.name == soak && round > 1 {
				continue
			}
			line, err := lab.perform(ctx, u, round)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err == nil {
				err = got.add(u.name, line)
			}
			if err != nil {
				got.failed[u.name], line = true, "FAILED "+line
				failures = errors.Join(failures, fmt.Errorf("%s, round %d: %w", u.name, round, err))
			}
			fmt.Fprintf(os.Stderr, "%6s round %d %-22s %s\n", time.Since(start).Round(time.Second), round, u.name, line)
		}
	}
	printTable(os.Stdout, rows, got)
	return failures
}

func printList(rows []row, runs []run) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "ROW\tRUNS\tWORK")
	for _, r := range rows {
		fmt.Fprintf(w, "%s\t%s\t%s\n", r.name, strings.Join(r.runs(), " "), r.work)
	}
	fmt.Fprintln(w, "\nRUN\tCOMMAND")
	for _, u := range runs {
		fmt.Fprintf(w, "%s\tpayoutload %s -- %s\n", u.name, u.load, u.endpoint)
	}
	return w.Flush()
}
