package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"time"

	"github.com/sagabus/sagabus/bench/wire"
)

// soakSamples gives a ten-minute soak one each half minute.
const soakSamples = 20

type sample struct{ rate, memoryMiB, tablesMiB float64 }

// soak keeps the endpoint busy, a batch of cases behind the driver, and prints samples as it goes.
// Its figures are the means of the last two fifths, and of the two before: the first is for clean-up to start.
func (t *trial) soak(ctx context.Context) error {
	all, previous := newPlan(), newPlan()
	var samples []sample
	t.endpoints.startProfile()
	start := time.Now()
	since, endedBefore := start, t.seen.ended()
	for seed := t.seed; len(samples) < soakSamples; seed++ {
		p := payoutPlan(wire.Plain, options{cases: t.cases, seed: seed})
		maps.Copy(all.want, p.want)
		all.distinct += p.distinct
		if err := t.publish(ctx, p); err != nil {
			return err
		}
		if !t.seen.await(ctx, previous.timed) {
			return t.check(ctx, all)
		}
		previous = p
		if time.Since(start) < t.duration/soakSamples*time.Duration(len(samples)+1) {
			continue
		}
		now, ended := time.Now(), t.seen.ended()
		total, each, err := t.db.tableSizes(ctx)
		if err != nil {
			return err
		}
		s := sample{float64(len(wire.Inputs)*(ended-endedBefore)) / now.Sub(since).Seconds(), t.endpoints.memoryMiB("VmRSS"), total}
		fmt.Fprintf(os.Stderr, "  at=%s events_per_s=%.0f memory_mib=%.1f tables_mib=%.1f %s\n",
			now.Sub(start).Round(time.Second), s.rate, s.memoryMiB, s.tablesMiB, each)
		samples, since, endedBefore = append(samples, s), now, ended
	}
	t.endpoints.stopProfile()
	const fifth = soakSamples / 5
	t.reportMean("earlier_", samples[fifth:3*fifth])
	t.reportMean("", samples[3*fifth:])
	return t.check(ctx, all)
}

func (t *trial) reportMean(prefix string, samples []sample) {
	var sum sample
	for _, s := range samples {
		sum = sample{sum.rate + s.rate, sum.memoryMiB + s.memoryMiB, sum.tablesMiB + s.tablesMiB}
	}
	n := float64(len(samples))
	t.report("%[1]sevents_per_s=%.0[2]f %[1]smemory_mib=%.1[3]f %[1]stables_mib=%.1[4]f", prefix, sum.rate/n, sum.memoryMiB/n, sum.tablesMiB/n)
}
