package handler

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	instrumentation = "github.com/sagabus/sagabus"

	headerTraceparent = "traceparent"
	// headerFirstTrace is added to a message that came with no trace, so that its retries join the first run's.
	headerFirstTrace = "sagabus-first-trace"

	attributeEndpoint = attribute.Key("sagabus.endpoint")
	attributeType     = attribute.Key("sagabus.message.type")
)

// telemetry reports to OpenTelemetry, through its API only.
type telemetry struct {
	endpoint   string
	tracer     trace.Tracer
	counters   map[engine.Event]metric.Int64Counter
	delays     map[engine.Event]metric.Float64Histogram
	duration   metric.Float64Histogram
	attributes sync.Map // message type to metric.MeasurementOption
}

func newTelemetry(endpoint string, tracers trace.TracerProvider, meters metric.MeterProvider) (*telemetry, error) {
	if tracers == nil {
		tracers = otel.GetTracerProvider()
	}
	if meters == nil {
		meters = otel.GetMeterProvider()
	}
	meter := meters.Meter(instrumentation)
	var problems error
	counter := func(name, description string) metric.Int64Counter {
		c, err := meter.Int64Counter("sagabus."+name, metric.WithDescription(description))
		problems = errors.Join(problems, err)
		return c
	}
	seconds := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram("sagabus."+name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600))
		problems = errors.Join(problems, err)
		return h
	}
	t := &telemetry{
		endpoint: endpoint,
		tracer:   tracers.Tracer(instrumentation),
		duration: seconds("handler.duration", "Time that an attempt's handlers took."),
		counters: map[engine.Event]metric.Int64Counter{
			engine.Handled:      counter("messages.handled", "Messages whose handlers committed."),
			engine.Retried:      counter("messages.retried", "Failed attempts that another followed."),
			engine.Conflict:     counter("conflicts", "Times that an instance's messages ran again through no fault of theirs."),
			engine.Duplicate:    counter("messages.duplicate", "Messages dropped because their id and name had been seen."),
			engine.Void:         counter("timeouts.void", "Timeouts dropped because they were no longer pending."),
			engine.Held:         counter("messages.held", "Messages held until an instance takes their key."),
			engine.Late:         counter("messages.late", "Messages kept because their instance had ended."),
			engine.Dead:         counter("messages.dead", "Messages that became dead letters."),
			engine.SteppedAside: counter("messages.stepped_aside", "Times that a handler asked to be tried later."),
			engine.Postponed:    counter("messages.postponed", "Times that a message was left for another build."),
		},
		delays: map[engine.Event]metric.Float64Histogram{
			engine.Sent:  seconds("outbox.lag", "Time from when a message was due until the transport had it."),
			engine.Fired: seconds("timeout.lateness", "Time from when a timeout was due until its handler committed."),
		},
	}
	return t, problems
}

func (t *telemetry) observe(event engine.Event, messageType string, took time.Duration) {
	ctx := context.Background()
	if counter := t.counters[event]; counter != nil && counter.Enabled(ctx) {
		counter.Add(ctx, 1, t.attributesOf(messageType))
	} else if delay := t.delays[event]; delay != nil && delay.Enabled(ctx) {
		delay.Record(ctx, max(took, 0).Seconds(), t.attributesOf(messageType))
	}
}

func (t *telemetry) attributesOf(messageType string) metric.MeasurementOption {
	option, ok := t.attributes.Load(messageType)
	if !ok {
		option = metric.WithAttributeSet(attribute.NewSet(attributeEndpoint.String(t.endpoint), attributeType.String(messageType)))
		t.attributes.Store(messageType, option)
	}
	return option.(metric.MeasurementOption)
}

// attempt runs handlers in a span. Its parent is the sender's or, if the message names none, that of
// the run which started the instance.
func (t *telemetry) attempt(ctx context.Context, a *engine.Attempt, run func(context.Context) error) error {
	hasParent := false
	for _, parent := range [...]string{a.Headers[headerTraceparent], a.Trace, a.Headers[headerFirstTrace]} {
		if parent != "" && !hasParent {
			joined := propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{headerTraceparent: parent, "tracestate": a.Headers["tracestate"]})
			ctx, hasParent = joined, joined != ctx // it is the same if the header is malformed
		}
	}
	ctx, span := t.tracer.Start(ctx, "process "+a.Name, trace.WithSpanKind(trace.SpanKindConsumer))
	defer span.End()
	if span.IsRecording() {
		span.SetAttributes(append(messageAttributes(a.Message.Message, t.endpoint), attribute.Int("sagabus.attempt", a.Number))...)
	}
	start := time.Now()
	err := run(ctx)
	if t.duration.Enabled(ctx) {
		t.duration.Record(ctx, time.Since(start).Seconds(), t.attributesOf(a.Name))
	}
	if err != nil {
		span.SetStatus(codes.Error, engine.LogText(err))
		if first := traceparent(ctx); !hasParent && first != "" {
			a.Annotate(headerFirstTrace, first)
		}
	}
	return err
}

func (t *telemetry) startSend(ctx context.Context) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, "send", trace.WithSpanKind(trace.SpanKindProducer))
}

func endSend(span trace.Span, row *store.Outgoing, err error) {
	if row != nil && span.IsRecording() {
		span.SetName("send " + row.Type())
		span.SetAttributes(messageAttributes(row.Message, cmp.Or(row.Queue, row.Topic))...)
	}
	if err != nil {
		span.SetStatus(codes.Error, engine.LogText(err))
	}
	span.End()
}

func messageAttributes(m transport.Message, destination string) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.system", "sagabus"),
		attribute.String("messaging.destination.name", destination),
		attribute.String("messaging.message.id", store.Clean(m.ID(), transport.MaxNameSize)),
		attributeType.String(store.Clean(m.Type(), transport.MaxNameSize)),
	}
}

func injectTrace(ctx context.Context, headers map[string]string) {
	propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(headers))
}

// traceparent returns the W3C name of the span in ctx, or "".
func traceparent(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	injectTrace(ctx, carrier)
	return carrier[headerTraceparent]
}
