package handler_test

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
)

// A recorder stands in for OpenTelemetry's SDK, which the library's go.mod does without.
type recorder struct {
	mu     sync.Mutex
	traces map[trace.TraceID][]string
	sums   map[string]float64
}

type (
	tracers struct {
		tracenoop.TracerProvider
		*recorder
	}
	tracer struct {
		tracenoop.Tracer
		*recorder
	}
	meters struct {
		metricnoop.MeterProvider
		*recorder
	}
	meter struct {
		metricnoop.Meter
		*recorder
	}
	instrument struct {
		metricnoop.Int64Counter
		metricnoop.Float64Histogram
		*recorder
		name string
	}
)

func (p tracers) Tracer(string, ...trace.TracerOption) trace.Tracer {
	return tracer{recorder: p.recorder}
}
func (p meters) Meter(string, ...metric.MeterOption) metric.Meter { return meter{recorder: p.recorder} }

func (r tracer) Start(ctx context.Context, name string, _ ...trace.SpanStartOption) (context.Context, trace.Span) {
	ids := trace.SpanContextConfig{TraceID: trace.SpanContextFromContext(ctx).TraceID(), SpanID: trace.SpanID([]byte(rand.Text()))}
	if !ids.TraceID.IsValid() {
		ids.TraceID = trace.TraceID([]byte(rand.Text()))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.traces[ids.TraceID] = append(r.traces[ids.TraceID], name)
	ctx = trace.ContextWithSpanContext(ctx, trace.NewSpanContext(ids))
	return ctx, trace.SpanFromContext(ctx)
}

func (m meter) Int64Counter(name string, _ ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	return instrument{recorder: m.recorder, name: name}, nil
}

func (m meter) Float64Histogram(name string, _ ...metric.Float64HistogramOption) (metric.Float64Histogram, error) {
	return instrument{recorder: m.recorder, name: name}, nil
}

func (instrument) Enabled(context.Context) bool { return true }

func (i instrument) Add(ctx context.Context, n int64, _ ...metric.AddOption) {
	i.Record(ctx, float64(n))
}

func (i instrument) Record(_ context.Context, value float64, _ ...metric.RecordOption) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.sums[i.name] += value
}

func TestOneTraceFollowsAProcessAndMetricsCountIt(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		r := &recorder{traces: map[trace.TraceID][]string{}, sums: map[string]float64{}}
		config := handler.Config{TracerProvider: tracers{recorder: r}, MeterProvider: meters{recorder: r}, Retry: handler.Retry{Immediate: -1}}
		name := correlation.NewKey("name", func(d *tally) *string { return &d.Name })
		node := w.Start(config, saga.Define("tally",
			saga.InitiatedBy(correlation.By(name, func(m ping) string { return m.Text }), func(_ context.Context, s *saga.Instance[tally], _ ping) error {
				if s.Envelope().Attempt == 1 {
					return errBoom
				}
				s.RequestTimeout(time.Hour, measure{})
				return nil
			}),
			saga.OnTimeout(func(_ context.Context, s *saga.Instance[tally], _ measure) error {
				s.SendLocal(&basket{})
				return nil
			}),
			saga.HandledBy(correlation.By(name, func(m pong) string { return m.Text }), func(_ context.Context, s *saga.Instance[tally], _ pong) error {
				s.MarkAsComplete()
				return nil
			})),
			handler.Handle(func(context.Context, *handler.Scope, *basket) error { return nil }))

		// Neither the first message nor the answer, hours later, carries a trace.
		w.Deliver(ping{"a"})
		w.Advance(time.Minute)
		w.Advance(3 * time.Hour)
		w.Send(pong{"a"}, handler.WithID("answer"), handler.WithHeader("traceparent", "garbled"))
		w.Send(pong{"a"}, handler.WithID("answer"))
		w.Deliver(pong{"a"}, pong{"early"}, pong{})
		rig.Equal(t, "traces", len(r.traces), 1)
		for _, spans := range r.traces {
			rig.Equal(t, "spans", spans, []string{"process ping", "process ping", "process measure", "process basket", "process pong"})
		}

		rig.Must(t, node.Publish(t.Context(), ping{"b"}, handler.To("nobody")))
		rig.Contains(t, w.Wire("ping")[1].Headers["traceparent"], "00-")
		rig.Must(t, node.Stop())
		rig.Equal(t, "time in handlers", r.sums["sagabus.handler.duration"] > 0, true)
		delete(r.sums, "sagabus.handler.duration")
		rig.Equal(t, "metrics", r.sums, map[string]float64{
			"sagabus.messages.handled": 4, "sagabus.messages.retried": 1, "sagabus.messages.duplicate": 1,
			"sagabus.messages.late": 1, "sagabus.messages.held": 1, "sagabus.messages.dead": 1,
			"sagabus.outbox.lag": 0, "sagabus.timeout.lateness": 7200,
		})
	})
}
