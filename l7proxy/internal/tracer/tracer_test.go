package tracer

import (
	"context"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/svcdial"
)

const (
	httpPath = "/v1/traces"
	grpcPath = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
)

func sendSpan(t *testing.T, endpoint string, dial svcdial.Func) {
	t.Helper()
	tracer, err := New(t.Context(), endpoint, "node", dial)
	if err != nil {
		t.Fatal(err)
	}
	defer tracer.Close()
	_, span := tracer.Start(t.Context(), "request")
	span.End()
	_ = tracer.provider.ForceFlush(t.Context()) // these collectors' answers are not valid gRPC
}

func TestACollectorNamedAsAServiceIsReachedByTheDialer(t *testing.T) {
	for scheme, wantPath := range map[string]string{"http": httpPath, "grpc": grpcPath} {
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

		sendSpan(t, scheme+"://otel.test.svc:4317", func(_ context.Context, network, _ string) (net.Conn, error) {
			return net.Dial(network, listener.Addr().String())
		})
		if len(asked) == 0 || <-asked != "otel.test.svc:4317"+wantPath {
			t.Errorf("%s: the collector was not asked for %s", scheme, wantPath)
		}
	}
}

// No other test here may use the system's roots, which are read once.
func TestSpansTravelOverTLS(t *testing.T) {
	asked := make(chan string, 10)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { asked <- r.URL.Path }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	roots := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SSL_CERT_FILE", roots)
	for scheme, wantPath := range map[string]string{"https": httpPath, "grpcs": grpcPath} {
		sendSpan(t, scheme+"://"+server.Listener.Addr().String(), nil)
		if len(asked) == 0 || <-asked != wantPath {
			t.Errorf("%s: the collector was not asked for %s", scheme, wantPath)
		}
	}
}

func TestAnEndpointNeedsAScheme(t *testing.T) {
	if _, err := New(t.Context(), "localhost:4317", "", nil); err == nil || !strings.Contains(err.Error(), "grpc://HOST:4317") {
		t.Errorf("got %v", err)
	}
}
