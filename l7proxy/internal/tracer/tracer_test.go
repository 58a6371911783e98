package tracer

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestACollectorNamedAsAServiceIsReachedByTheDialer(t *testing.T) {
	for scheme, wantPath := range map[string]string{"http": "/v1/traces", "grpc": "/opentelemetry.proto.collector.trace.v1.TraceService/Export"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		asked := make(chan string, 10)
		server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { asked <- r.Host + r.URL.Path })}
		server.Protocols.SetHTTP1(true)
		server.Protocols.SetUnencryptedHTTP2(true)
		go func() { _ = server.Serve(listener) }() // until Close
		defer server.Close()

		tracer, err := New(t.Context(), scheme+"://otel.test.svc:4317", "node", func(_ context.Context, network, _ string) (net.Conn, error) {
			return net.Dial(network, listener.Addr().String())
		})
		if err != nil {
			t.Fatal(err)
		}
		_, span := tracer.Start(t.Context(), "request")
		span.End()
		_ = tracer.provider.ForceFlush(t.Context()) // this collector's answers are not valid gRPC
		if len(asked) == 0 || <-asked != "otel.test.svc:4317"+wantPath {
			t.Errorf("%s: the collector was not asked for %s", scheme, wantPath)
		}
		_ = tracer.Close()
	}
}

func TestAnEndpointNeedsAScheme(t *testing.T) {
	if _, err := New(t.Context(), "localhost:4317", "", nil); err == nil || !strings.Contains(err.Error(), "grpc://HOST:4317") {
		t.Errorf("got %v", err)
	}
}
