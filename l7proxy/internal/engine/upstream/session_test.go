package upstream

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// A request's start is the sessions' clock, so hours can pass between real requests.
func TestUseRenewsASessionUpToItsAbsoluteTimeout(t *testing.T) {
	config := &table.Backend{Name: "web"}
	for range 2 {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		t.Cleanup(server.Close)
		config.Endpoints = append(config.Endpoints, table.Endpoint{Address: netip.MustParseAddrPort(server.Listener.Addr().String())})
	}
	u := New(Options{SessionKey: []byte("key"), HeaderBytes: 4096, StreamIdle: time.Hour, Budget: budget.New(1 << 30),
		Dial: func(ctx context.Context, _, network string, address netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address.String())
		}})
	lease := new(state.Store).NewLease()
	t.Cleanup(lease.Release)
	handler := u.Forward(lease, &table.Rule{
		Name: "rule", Backends: []table.BackendRef{{Weight: 1, Backend: config}},
		Traffic: &table.Traffic{Balancer: table.Balancer{Algorithm: table.RoundRobin}},
		Session: &table.Session{Name: "x-session", Header: true, IdleTimeout: time.Hour, AbsoluteTimeout: 3 * time.Hour},
	}, nil)

	now, token, last := time.Now(), "", netip.AddrPort{}
	for i, step := range []struct {
		minutes int
		stays   bool
	}{{0, false}, {50, true}, {50, true}, {50, true}, {50, false}, {50, true}, {70, false}} {
		now = now.Add(time.Duration(step.minutes) * time.Minute)
		req := &message.Request{Method: http.MethodGet, Path: []byte("/"), Conn: new(message.Conn), Start: now}
		req.Header.Add("x-session", token)
		resp := handler.Serve(req)
		if stayed := req.Endpoint == last; resp.Status != http.StatusOK || stayed != step.stays {
			t.Fatalf("request %d: got status %d and stayed=%t, want 200 and %t", i, resp.Status, stayed, step.stays)
		}
		token, last = string(resp.Header.Get("x-session")), req.Endpoint
		resp.Close()
	}
}
