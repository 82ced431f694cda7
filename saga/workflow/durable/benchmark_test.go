package durable_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/transport"
)

// runOnSQLite runs a workflow that publishes its requests, and returns their ids as they go out.
func runOnSQLite(b *testing.B, steps ...step) (*handler.Bus, <-chan string) {
	requests, network := make(chan string, 1000), memqueue.New()
	network.OnSend = func(m transport.Outgoing) {
		if m.Type() == "request" {
			requests <- m.ID()
		}
	}
	bus, err := handler.NewBus(handler.Config{Queue: rig.Queue, Transport: network, Store: storetest.Open(b, testenv.SQLitePath(b), nil)}, define(steps...))
	rig.Must(b, err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- bus.Run(ctx) }()
	b.Cleanup(func() {
		stop()
		rig.Must(b, <-stopped)
	})
	rig.Await(b, bus.Ready(), "the bus")
	return bus, requests
}

func askAnyone() step {
	return durable.Publish("ask", func(*run) request { return request{} }).
		Await(durable.On(func(*run, yes) error { return nil }).Undo(note("back"))).Timeout(24 * time.Hour)
}

// BenchmarkWaiting reports what the process holds with 1,000 waiting workflows, and with 100,000.
func BenchmarkWaiting(b *testing.B) {
	for b.Loop() {
		bus, requests := runOnSQLite(b, askAnyone())
		for started := 1000; started <= 100_000; started += 1000 {
			for n := range 1000 {
				rig.Must(b, bus.SendLocal(b.Context(), begin{ID: fmt.Sprint(started + n)}))
			}
			for range 1000 {
				<-requests
			}
			if started == 1000 || started == 100_000 {
				var memory runtime.MemStats
				runtime.GC()
				runtime.GC() // which empties the pools
				runtime.ReadMemStats(&memory)
				b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), fmt.Sprint("heap-MiB@", started))
				b.ReportMetric(float64(runtime.NumGoroutine()), fmt.Sprint("goroutines@", started))
			}
		}
	}
}

// BenchmarkResume reports the time of a reply, through the bus and the store, in the 20 passes of a
// loop that follow item 10 and item 1,000.
func BenchmarkResume(b *testing.B) {
	const jobs, timed = 50, 20
	for b.Loop() {
		bus, requests := runOnSQLite(b, workflow.Foreach("l", func(*run) []struct{} { return make([]struct{}, 2000) }, askAnyone()))
		for n := range jobs {
			rig.Must(b, bus.SendLocal(b.Context(), begin{ID: fmt.Sprint(n)}))
		}
		answer := func(passes int) time.Duration {
			began := time.Now()
			for range passes * jobs {
				rig.Must(b, bus.SendLocal(b.Context(), yes{}, handler.WithHeader(transport.HeaderInReplyTo, <-requests)))
			}
			return time.Since(began)
		}
		answer(10)
		b.ReportMetric(float64(answer(timed).Microseconds())/(timed*jobs), "µs/reply@10")
		answer(1000 - 10 - timed)
		b.ReportMetric(float64(answer(timed).Microseconds())/(timed*jobs), "µs/reply@1000")
	}
}
