package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// results are the figures of every round.
type results struct {
	values map[figure][]float64
	failed map[string]bool // by run; a run that failed once has no figures
}

func newResults() results { return results{map[figure][]float64{}, map[string]bool{}} }

// add takes a run's line of key=value pairs.
func (r results) add(run, line string) error {
	for pair := range strings.FieldsSeq(line) {
		key, text, _ := strings.Cut(pair, "=")
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return fmt.Errorf("%q is no figure", pair)
		}
		r.values[of(run, key)] = append(r.values[of(run, key)], value)
	}
	return nil
}

func (r results) median(f figure) (_ float64, ok bool) {
	if f.run == "" {
		return f.constant, true
	}
	values := slices.Sorted(slices.Values(r.values[f]))
	if len(values) == 0 || r.failed[f.run] {
		return 0, false
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

func printTable(w io.Writer, rows []row, got results) {
	if *scale != 1 {
		fmt.Fprintf(w, "Sizes and durations are %g times those named.\n\n", *scale)
	}
	fmt.Fprintln(w, "| Work | Figure | Against | Ratio | Share of `brokeronly` | Must reach | Aim | Holds |")
	fmt.Fprintln(w, "|---|--:|---|--:|--:|---|---|---|")
	for _, r := range rows {
		fmt.Fprintf(w, "| %s |\n", strings.Join(r.cells(got), " | "))
	}
}

func (r row) cells(got results) []string {
	value, haveValue := got.median(r.figure)
	other, haveOther := got.median(r.against)
	if !haveValue || !haveOther {
		return []string{r.work, "", "", "", "", "", "", "**a run failed**"}
	}
	var against, ratio, share string
	judged, unit := value, " "+r.unit
	if r.against != (figure{}) {
		judged, unit = value/other, "×"
		against, ratio = number(other), fmt.Sprintf("%.2f×", judged)
		if r.against.run != "" {
			against += " (`" + r.against.run + "`)"
		}
	}
	if most, ok := got.median(ceiling); ok && r.drain {
		share = fmt.Sprintf("%.0f%%", 100*value/most)
	}
	return []string{
		r.work, number(value) + " " + r.unit, against, ratio, share,
		r.bar.describe(r.bar.must, unit), r.bar.describe(r.bar.aim, unit), r.bar.verdict(judged),
	}
}

func number(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func (b bar) describe(bound float64, unit string) string {
	switch {
	case bound == 0:
		return ""
	case b.atMost:
		return fmt.Sprintf("≤ %g%s", bound, unit)
	}
	return fmt.Sprintf("≥ %g%s", bound, unit)
}

func (b bar) verdict(value float64) string {
	meets := func(bound float64) bool { return b.atMost && value <= bound || !b.atMost && value >= bound }
	switch {
	case b.must != 0 && !meets(b.must):
		return "**no**"
	case b.aim != 0 && meets(b.aim):
		return "yes, at the aim"
	case b.must != 0:
		return "yes"
	case b.aim != 0:
		return "short of the aim"
	}
	return ""
}
