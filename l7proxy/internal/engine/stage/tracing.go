package stage

import (
	"context"
	"net/http"

	otelattribute "go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// Tracing records a span for each sampled request, and passes its context on in traceparent.
type Tracing struct {
	Tracer trace.Tracer
	// Fraction is the share that is sampled of the requests whose traceparent has not decided it.
	Fraction float64
	Tags     []Tag
}

// Tag is a span attribute: what From reads, if it is set and finds something, or else Value.
type Tag struct {
	Name, Value string
	From        attribute.Getter
}

// Build implements table.Stage.
func (t *Tracing) Build(_ *state.Lease, next message.Handler) message.Handler {
	return message.HandlerFunc(func(req *message.Request) *message.Response {
		var w3c propagation.TraceContext
		ctx := w3c.Extract(context.Background(), carrier{&req.Header})
		parent := trace.SpanContextFromContext(ctx)
		if parent.IsSampled() || !parent.IsValid() && chance(t.Fraction) {
			ctx, span := t.Tracer.Start(ctx, req.Method+" "+req.Route.Rule,
				trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(req.Start), trace.WithAttributes(t.describe(req)...))
			w3c.Inject(ctx, carrier{&req.Header})
			req.OnDone(func(result message.Result) { endSpan(span, req, result) })
		}
		return next.Serve(req)
	})
}

// describe leaves out the query, which often holds credentials.
func (t *Tracing) describe(req *message.Request) []otelattribute.KeyValue {
	attributes := []otelattribute.KeyValue{
		otelattribute.String("http.request.method", req.Method),
		otelattribute.String("url.scheme", req.Scheme()),
		validString("url.path", string(req.Path)),
		validString("server.address", string(req.Hostname())),
		otelattribute.String("client.address", req.Client.String()),
	}
	for _, tag := range t.Tags {
		value := tag.Value
		if tag.From != nil {
			if text, ok := tag.From(req); ok {
				value = string(text)
			}
		}
		if value != "" {
			attributes = append(attributes, validString(tag.Name, value))
		}
	}
	return attributes
}

// validString repairs the text, because one malformed string would fail a whole batch of spans.
func validString(key, value string) otelattribute.KeyValue {
	return otelattribute.String(key, clip(value, 1024))
}

func endSpan(span trace.Span, req *message.Request, result message.Result) {
	defer span.End()
	if req.Attempts > 1 {
		span.SetAttributes(otelattribute.Int("http.request.resend_count", req.Attempts-1))
	}
	if resp := result.Response; resp != nil {
		span.SetAttributes(otelattribute.Int("http.response.status_code", resp.Status))
		if resp.Status >= http.StatusInternalServerError {
			span.SetStatus(codes.Error, string(resp.Failure))
		}
	}
	if result.Err != nil {
		span.SetStatus(codes.Error, "response cut short")
	}
}

// carrier shows a Header to OpenTelemetry's propagator.
type carrier struct{ header *message.Header }

func (c carrier) Get(name string) string { return string(c.header.Get(name)) }
func (c carrier) Set(name, value string) { c.header.Set(name, value) }
func (c carrier) Keys() []string         { return propagation.TraceContext{}.Fields() }
