package main

import (
	"slices"
	"strings"
	"testing"
)

func TestARowShowsMediansAndHidesAFailedRun(t *testing.T) {
	got := newResults()
	for run, rates := range map[string][]string{"payout": {"900", "100", "600"}, "handrolled": {"100"}, "brokeronly": {"1000", "1400"}} {
		for _, rate := range rates {
			if err := got.add(run, "events_per_s="+rate); err != nil {
				t.Fatal(err)
			}
		}
	}
	payout := allRows()[0]
	want := "600 events/s|100 (`handrolled`)|6.00×|50%|≥ 5×|≥ 8×|yes"
	if cells := strings.Join(payout.cells(got)[1:], "|"); cells != want {
		t.Errorf("got %s, want %s", cells, want)
	}
	got.failed["handrolled"] = true
	if cells := strings.Join(payout.cells(got)[1:], ""); cells != "**a run failed**" {
		t.Errorf("after a failure, got %s", cells)
	}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		bar   bar
		value float64
		want  string
	}{
		{atLeast(5, 8), 4.9, "**no**"},
		{atLeast(5, 8), 8, "yes, at the aim"},
		{atMost(64, 32), 65, "**no**"},
		{atMost(64, 32), 40, "yes"},
		{atMost(0, 50), 60, "short of the aim"},
		{bar{}, 1, ""},
	} {
		if got := c.bar.verdict(c.value); got != c.want {
			t.Errorf("%+v of %g: got %q, want %q", c.bar, c.value, got, c.want)
		}
	}
}

func TestRowsAndRunsAgree(t *testing.T) {
	var needed, defined []string
	for _, r := range allRows() {
		needed = append(needed, r.runs()...)
	}
	for _, u := range allRuns(1) {
		defined = append(defined, u.name)
	}
	slices.Sort(needed)
	slices.Sort(defined)
	if needed = slices.Compact(needed); !slices.Equal(needed, defined) {
		t.Errorf("the rows need\n%v, and the runs are\n%v", needed, defined)
	}
}
