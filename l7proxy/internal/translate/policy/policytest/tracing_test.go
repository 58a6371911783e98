package policytest

import (
	"context"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

type collector struct {
	collectorpb.UnimplementedTraceServiceServer
	spans chan *tracepb.Span
}

func (c *collector) Export(_ context.Context, req *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	for _, resource := range req.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				c.spans <- span
			}
		}
	}
	return new(collectorpb.ExportTraceServiceResponse), nil
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req collectorpb.ExportTraceServiceRequest
	if body, err := io.ReadAll(r.Body); err != nil || r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &req) != nil {
		w.WriteHeader(http.StatusBadRequest)
	}
	_, _ = c.Export(r.Context(), &req) // it never fails
}

func startCollector(t *testing.T, scheme string) (c *collector, url string) {
	c = &collector{spans: make(chan *tracepb.Span, 1000)}
	if scheme == "http" {
		server := httptest.NewServer(c)
		t.Cleanup(server.Close)
		return c, server.URL
	}
	l, server := listen(t, "127.0.0.1:0"), grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(l) }() // until Stop
	t.Cleanup(server.Stop)
	return c, "grpc://" + l.Addr().String()
}

func TestTracing(t *testing.T) {
	t.Parallel()
	const trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	for _, scheme := range []string{"http", "grpc"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			c, url := startCollector(t, scheme)
			p := newProxy(t)
			p.config.Policies.OTLPEndpoint = url
			p.serve(traffic(routeB, "telemetry: {tracing: {}}"), traffic(routeA, `telemetry: {tracing: {
				samplingFraction: {numerator: 0, denominator: 10}, customTags: {
				team: {type: Literal, literal: {value: red}},
				path: {type: Environment, environment: {name: PATH}}, unset: {type: Environment, environment: {name: WEFT_UNSET, defaultValue: none}},
				user: {type: RequestHeader, requestHeader: {name: x-user}}, plan: {type: RequestHeader, requestHeader: {name: x-plan, defaultValue: free}}}}}`))
			forwarded := func(line string, headers ...string) string {
				p.get(line, headers...)
				return p.backends[0].last().Header.Get("Traceparent")
			}
			equal(t, "a request that is not sampled", forwarded("/"), "")
			declined := "00-" + trace + "-" + parent + "-00"
			equal(t, "a caller that declined", forwarded("/b", "traceparent: "+declined), declined)
			passedOn := forwarded("/status/502", "traceparent: 00-"+trace+"-"+parent+"-01", "x-user: Zo\xeb")
			equal(t, "a request that is sampled", forwarded("/b") != "", true)

			select {
			case span := <-c.spans:
				equal(t, "traceparent", passedOn, "00-"+trace+"-"+hex.EncodeToString(span.GetSpanId())+"-01")
				equal(t, "parent", hex.EncodeToString(span.GetParentSpanId()), parent)
				equal(t, "status", span.GetStatus().GetCode(), tracepb.Status_STATUS_CODE_ERROR)
				tags := map[string]string{}
				for _, tag := range span.GetAttributes() {
					tags[tag.GetKey()] = tag.GetValue().GetStringValue()
				}
				for name, want := range map[string]string{"team": "red", "path": os.Getenv("PATH"), "unset": "none", "user": "Zo\uFFFD", "plan": "free"} {
					equal(t, "tag "+name, tags[name], want[:min(len(want), 1024)])
				}
			case <-time.After(patience):
				t.Fatal("no span arrived")
			}
		})
	}
}

func TestSamplingFraction(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	_, p.config.Policies.OTLPEndpoint = startCollector(t, "http")
	for _, fraction := range []string{"numerator: 25", "numerator: 1, denominator: 4"} {
		p.serve(traffic(routeA, "telemetry: {tracing: {samplingFraction: {"+fraction+"}}}"))
		sampled := 0
		for range 400 {
			p.get("/")
			if p.backends[0].last().Header.Get("Traceparent") != "" {
				sampled++
			}
		}
		if sampled < 45 || sampled > 160 { // over six standard deviations
			t.Errorf("%s: %d of 400 were sampled, want about 100", fraction, sampled)
		}
	}
}
