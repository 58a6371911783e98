// Package tracer sends spans to an OpenTelemetry collector. They go in batches
// from a bounded queue, so a slow collector costs spans and never delays a request.
//
// It touches only the network, to reach the collector.
package tracer

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"

	"github.com/weftnet/weft/l7proxy/internal/svcdial"
)

const (
	batchEvery = time.Second
	lastFlush  = 5 * time.Second
)

// Tracer records every span that it is asked to: policies do the sampling.
type Tracer struct {
	trace.Tracer
	provider *sdktrace.TracerProvider
}

// New does not wait for the collector.
// dial, if set, reaches a collector that is named as a Service.
func New(ctx context.Context, endpoint, nodeName string, dial svcdial.Func) (*Tracer, error) {
	exporter, err := newExporter(ctx, endpoint, dial)
	if err != nil {
		return nil, err
	}
	identity := []attribute.KeyValue{attribute.String("service.name", "weft-proxy")}
	if nodeName != "" {
		identity = append(identity, attribute.String("k8s.node.name", nodeName))
	}
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(exporter, sdktrace.WithBatchTimeout(batchEvery)),
		sdktrace.WithSampler(sdktrace.AlwaysSample()),
		sdktrace.WithResource(resource.NewSchemaless(identity...)),
	)
	return &Tracer{provider.Tracer("github.com/weftnet/weft/l7proxy"), provider}, nil
}

func newExporter(ctx context.Context, endpoint string, dial svcdial.Func) (sdktrace.SpanExporter, error) {
	if collector, err := url.Parse(endpoint); err == nil && collector.Host != "" {
		if _, _, isService := svcdial.Parse(collector.Hostname()); !isService {
			dial = nil
		}
		switch collector.Scheme {
		case "http", "https":
			return overHTTP(ctx, collector, dial)
		case "grpc", "grpcs":
			return overGRPC(ctx, collector, dial)
		}
	}
	return nil, fmt.Errorf("%q is not a collector's URL; write it like http://HOST:4318 or grpc://HOST:4317, with https or grpcs for TLS",
		endpoint)
}

func overHTTP(ctx context.Context, collector *url.URL, dial svcdial.Func) (sdktrace.SpanExporter, error) {
	if strings.Trim(collector.Path, "/") == "" {
		collector.Path = "/v1/traces"
	}
	options := []otlptracehttp.Option{otlptracehttp.WithEndpointURL(collector.String())}
	if dial != nil {
		options = append(options, otlptracehttp.WithHTTPClient(&http.Client{Transport: &http.Transport{DialContext: dial}}))
	}
	return otlptracehttp.New(ctx, options...)
}

func overGRPC(ctx context.Context, collector *url.URL, dial svcdial.Func) (sdktrace.SpanExporter, error) {
	collector.Scheme = strings.Replace(collector.Scheme, "grpc", "http", 1)
	options := []otlptracegrpc.Option{otlptracegrpc.WithEndpointURL(collector.String())}
	if dial != nil {
		options = append(options, otlptracegrpc.WithEndpoint("passthrough:///"+collector.Host), otlptracegrpc.WithDialOption(
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return dial(ctx, "tcp", address) })))
	}
	return otlptracegrpc.New(ctx, options...)
}

// Close sends the spans that are still queued.
func (t *Tracer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), lastFlush)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		return fmt.Errorf("send the last spans: %w", err)
	}
	return nil
}
