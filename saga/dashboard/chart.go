package dashboard

import (
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

// A period is how far back the chart goes.
type period struct {
	Name    string
	Minutes int
	PerBar  int
}

var periods = []period{{"15m", 15, 1}, {"1h", 60, 1}, {"6h", 360, 5}, {"24h", 1440, 20}}

// A chart is stacked bars, in a box that is one unit wide for each and 100 high.
type chart struct {
	Period  period
	Periods []period
	Total   admin.Minute
	Bars    []bar
	// Scale labels the top, the middle and the bottom; Times the start, the middle and the end.
	Scale []int64
	Times []string
}

type bar struct {
	Title  string
	Blocks []block
}

type block struct {
	Class     string
	Y, Height float64
}

func (v *visit) chart() (chart, error) {
	name := v.Form.Get("period")
	at := slices.IndexFunc(periods, func(p period) bool { return p.Name == name || name == "" && p.Name == "1h" })
	if at < 0 {
		return chart{}, invalid("The chart has no period %q.", legible.Cut(name, 20))
	}
	p := periods[at]
	minutes, err := v.ops.Activity(v.r.Context(), "", time.Duration(p.Minutes)*time.Minute)
	if err != nil {
		return chart{}, err
	}
	// A store that has only just come to life gets a closer look.
	if earlier := len(minutes) - periods[0].Minutes; name == "" && height(sum(minutes[:earlier])) == 0 && height(sum(minutes)) > 0 {
		p, minutes = periods[0], minutes[earlier:]
	}
	return draw(p, minutes), nil
}

func sum(minutes []admin.Minute) admin.Minute {
	total := admin.Minute{Start: minutes[0].Start}
	for _, m := range minutes {
		total.Handled, total.Retried, total.Dead = total.Handled+m.Handled, total.Retried+m.Retried, total.Dead+m.Dead
	}
	return total
}

func height(m admin.Minute) int64 { return m.Handled + m.Retried + m.Dead }

func draw(p period, minutes []admin.Minute) chart {
	var sums []admin.Minute
	var peak int64
	for part := range slices.Chunk(minutes, p.PerBar) {
		sums = append(sums, sum(part))
		peak = max(peak, height(sum(part)))
	}
	top := roundUp(peak)
	clock := func(m admin.Minute) string { return m.Start.UTC().Format("15:04") }
	c := chart{Period: p, Periods: periods, Total: sum(minutes), Scale: []int64{top, top / 2, 0},
		Times: []string{clock(sums[0]) + " UTC", clock(sums[len(sums)/2]), "now"}}
	for _, m := range sums {
		b := bar{Title: fmt.Sprintf("%s UTC: %s handled, %s retried, %s dead", clock(m), legible.Number(m.Handled), legible.Number(m.Retried), legible.Number(m.Dead))}
		y := 100.0
		for i, count := range []int64{m.Dead, m.Retried, m.Handled} {
			if count > 0 {
				// One dead letter among thousands still shows.
				h := min(y, max(1.5, 100*float64(count)/float64(top)))
				y -= h
				b.Blocks = append(b.Blocks, block{[]string{"dead", "retried", "handled"}[i], y, h})
			}
		}
		c.Bars = append(c.Bars, b)
	}
	return c
}

// roundUp returns a round, even number that is no less than n.
func roundUp(n int64) int64 {
	for unit := int64(1); ; unit *= 10 {
		for _, step := range []int64{10, 16, 20, 30, 40, 60, 80} {
			if step*unit >= n {
				return step * unit
			}
		}
	}
}
