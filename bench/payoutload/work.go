package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/sagabus/sagabus/bench/wire"
)

// longFill is about as many events as can be published before a paused endpoint misses its heartbeats.
const longFill = 75_000

// works are what a trial can time, once the endpoint is warm.
var works = map[string]func(*trial, context.Context) error{
	"payout":   (*trial).payout,
	"hot":      func(t *trial, ctx context.Context) error { return t.drain(ctx, hotPlan(t.cases)) },
	"timeouts": (*trial).timeouts,
	"publish":  (*trial).burst,
	"idle":     (*trial).idle,
	"soak":     (*trial).soak,
}

func (t *trial) payout(ctx context.Context) error {
	p := payoutPlan(wire.Plain, t.options)
	if t.rate > 0 {
		return t.paced(ctx, p)
	}
	return t.drain(ctx, p)
}

// drain holds the endpoint while the queue fills, and times it from its release.
func (t *trial) drain(ctx context.Context, p plan) error {
	// An endpoint that was paused in a transaction would block a queue in its own database.
	release := t.endpoints.hold(len(p.events) > longFill || t.sqlqueue)
	if err := t.publish(ctx, p); err != nil {
		return err
	}
	time.Sleep(300 * time.Millisecond) // let the broker finish writing the backlog
	return t.measure(ctx, p, release)
}

// paced publishes at a fixed rate, and reports the time from each case's last event to its result.
func (t *trial) paced(ctx context.Context, p plan) error {
	lastSent := map[string]time.Time{}
	err := t.measure(ctx, p, func() error {
		start := time.Now()
		return t.carrier.publish(ctx, p.events, func(i int) {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(t.rate))))
			lastSent[p.events[i].CaseNumber] = time.Now()
		})
	})
	if err != nil || len(p.timed) == 0 {
		return err
	}
	var latencies []time.Duration
	for _, caseNumber := range p.timed {
		latencies = append(latencies, t.seen.endOf(caseNumber).Sub(lastSent[caseNumber]))
	}
	slices.Sort(latencies)
	ms := func(q int) float64 { return latencies[len(latencies)*q/100].Seconds() * 1000 }
	t.report("p50_ms=%.2f p99_ms=%.2f", ms(50), ms(99))
	return nil
}

// timeouts starts cases that all time out at one instant, and times them from it.
func (t *trial) timeouts(ctx context.Context) error {
	p := timeoutPlan(t.cases, time.Now().Add(t.duration))
	if err := t.publish(ctx, p); err != nil {
		return err
	}
	starting, cancel := context.WithDeadline(ctx, p.notBefore)
	defer cancel()
	if err := errors.Join(t.db.expectRows(starting, instancesTable, t.cases), starting.Err()); err != nil {
		return fmt.Errorf("not every case had started when the timeouts were due; raise -duration: %w", err)
	}
	<-starting.Done()
	return t.measure(ctx, p, func() error { return nil })
}

// burst asks the endpoint to publish, and times it until the last message has arrived.
func (t *trial) burst(ctx context.Context) error {
	p := burstPlan("timed", t.cases)
	return t.measure(ctx, p, func() error { return t.publish(ctx, p) })
}

// idle reports the CPU of an endpoint with nothing to do, and then checks that it still works.
func (t *trial) idle(ctx context.Context) error {
	time.Sleep(time.Second) // the warm-up's last acks and deletes
	t.endpoints.startProfile()
	start, before := time.Now(), t.endpoints.cpu()
	select {
	case <-time.After(t.duration):
	case <-ctx.Done():
	}
	t.report("cpu_percent=%.3f", 100*(t.endpoints.cpu()-before).Seconds()/time.Since(start).Seconds())
	t.endpoints.stopProfile()
	p := payoutPlan(wire.Plain, options{cases: 1})
	if err := t.publish(ctx, p); err != nil {
		return err
	}
	return t.check(ctx, p)
}

// measure times a plan from the call of begin to the last timed case's result, and checks it.
func (t *trial) measure(ctx context.Context, p plan, begin func() error) error {
	t.endpoints.startProfile()
	start, cpuBefore := time.Now(), t.endpoints.cpu()
	if err := begin(); err != nil {
		return err
	}
	stopKilling := t.endpoints.killEvery(t.killEvery, t.kills)
	var faultErr error
	if t.fault != "" && poll(ctx, func() bool { return t.seen.ended() >= len(t.warm.want)+len(p.want)/5 }) {
		faultErr = exec.CommandContext(ctx, "bash", "-c", t.fault).Run()
	}
	finished := t.seen.await(ctx, p.timed)
	elapsed := time.Since(start).Seconds()
	kills := stopKilling()
	t.endpoints.stopProfile()

	t.report("events=%d seconds=%.2f", p.timedEvents, elapsed)
	if finished {
		t.report("events_per_s=%.0f", float64(p.timedEvents)/elapsed)
	}
	if t.killEvery == 0 {
		cpu := t.endpoints.cpu() - cpuBefore
		t.report("cpu_us_per_event=%d peak_mib=%.1f", cpu.Microseconds()/int64(p.distinct), t.endpoints.memoryMiB("VmHWM"))
	}
	t.report("kills=%d", kills)
	return errors.Join(faultErr, t.check(ctx, p))
}

// poll waits until done, and reports false if ctx ends first.
func poll(ctx context.Context, done func() bool) bool {
	return pollEvery(ctx, 5*time.Millisecond, done)
}

func pollEvery(ctx context.Context, period time.Duration, done func() bool) bool {
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		time.Sleep(period)
	}
	return true
}
