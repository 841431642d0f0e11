package integration

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockkit/lockkit/advisory"
)

// otelObserver records each wait and each hold as a span and in a histogram.
func otelObserver(tracer trace.Tracer, seconds metric.Float64Histogram) advisory.Observer {
	return func(ctx context.Context, e advisory.Event) {
		phase, took := "lock.wait", e.Waited
		switch e.Kind {
		case advisory.Waiting:
			return
		case advisory.Released, advisory.Lost:
			phase, took = "lock.hold", e.Held
		}
		outcome := attribute.Stringer("lock.outcome", e.Kind)
		seconds.Record(ctx, took.Seconds(), metric.WithAttributes(outcome))

		_, span := tracer.Start(ctx, phase, trace.WithTimestamp(time.Now().Add(-took)), trace.WithAttributes(outcome,
			attribute.String("lock.name", e.Name), attribute.Stringer("lock.key", e.Key), attribute.Stringer("lock.mode", e.Mode)))
		if e.Kind == advisory.Failed || e.Kind == advisory.Lost {
			span.SetStatus(codes.Error, e.Err.Error())
		}
		span.End()
	}
}

func TestOpenTelemetry(t *testing.T) {
	s := newScene(t)
	spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("app")
	meter := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)).Meter("app")
	seconds, err := meter.Float64Histogram("lock.duration", metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(0.001, 0.01, 0.1, 1, 10, 100))
	check(t, err)
	locker := s.replica(advisory.WithObserver(otelObserver(tracer, seconds)))
	ctx, request := tracer.Start(t.Context(), "request")

	const pause = 30 * time.Millisecond
	other := must(s.replica().Lock(ctx, account))
	_, err = locker.Lock(ctx, account.Within(pause))
	wantErr(t, err, advisory.ErrBusy)
	hurried, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	_, err = locker.Lock(hurried, account)
	wantErr(t, err, context.DeadlineExceeded)
	check(t, other.Unlock())
	check(t, locker.Do(ctx, account, func(context.Context) error {
		time.Sleep(pause)
		return nil
	}))
	wantErr(t, locker.Do(ctx, account, func(ctx context.Context) error {
		s.terminateHolder()
		<-ctx.Done()
		return nil
	}), advisory.ErrLost)

	var got []string
	for _, span := range spans.Ended() {
		attributes := attribute.NewSet(span.Attributes()...)
		outcome := valueOf(attributes, "lock.outcome")
		got = append(got, span.Name()+" "+outcome+" "+span.Status().Code.String())
		if span.Parent().SpanID() != request.SpanContext().SpanID() || valueOf(attributes, "lock.name") != "account:42" {
			t.Errorf("the %s span is not the request's, or does not name its lock", outcome)
		}
		if took := span.EndTime().Sub(span.StartTime()); (outcome == "busy" || outcome == "released") && took < pause {
			t.Errorf("the %s span lasted %v, want at least %v", outcome, took, pause)
		}
	}
	want := []string{
		"lock.wait busy Unset", "lock.wait failed Error", "lock.wait granted Unset",
		"lock.hold released Unset", "lock.wait granted Unset", "lock.hold lost Error",
	}
	if !slices.Equal(got, want) {
		t.Errorf("spans = %q, want %q", got, want)
	}

	var collected metricdata.ResourceMetrics
	check(t, reader.Collect(ctx, &collected))
	counts := map[string]uint64{}
	for _, point := range collected.ScopeMetrics[0].Metrics[0].Data.(metricdata.Histogram[float64]).DataPoints {
		counts[valueOf(point.Attributes, "lock.outcome")] = point.Count
	}
	if want := map[string]uint64{"busy": 1, "failed": 1, "granted": 2, "released": 1, "lost": 1}; !maps.Equal(counts, want) {
		t.Errorf("histogram counts = %v, want %v", counts, want)
	}
}

func valueOf(attributes attribute.Set, key attribute.Key) string {
	value, _ := attributes.Value(key)
	return value.AsString()
}
