package engine

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// localClients are known by the last byte of their loopback address, from which their backends are dialled too.
var localClients = map[byte]table.Audience{
	2: {VPC: "red", Namespace: "shop"}, 3: {VPC: "red", Namespace: "other"}, 4: {VPC: "blue", Namespace: "shop"},
	barredClient: {VPC: "red", Namespace: "shop"},
}

const barredClient = 5

func localDialer(n byte) *net.Dialer {
	return &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IP{127, 0, 0, n}}}
}

func newLocalRig(t *testing.T) *harness {
	r := newHarness(t, Config{Identify: func(peer netip.Addr) (LocalClient, error) {
		n := peer.As4()[3]
		dial := func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			if n == barredClient {
				return nil, os.ErrDeadlineExceeded
			}
			return localDialer(n).DialContext(ctx, "tcp", address.String())
		}
		return LocalClient{localClients[n], netip.AddrFrom4([4]byte{10, 0, 0, n}), &message.Origin{ID: uint64(n), Dial: dial}}, nil
	}})
	r.config.ListenLocal = r.config.Listen
	return r
}

func (r *harness) localClient(n byte, protocol table.BackendProtocol) *client {
	c := r.clientFor(protocol, nil)
	c.http.Transport.(*http.Transport).DialContext = localDialer(n).DialContext
	return c
}

func localListener(namespace string, rule *table.Rule) table.Listener {
	l := httpListener(rule)
	l.Name, l.Audience = "local/"+namespace, &table.Audience{VPC: "red", Namespace: namespace}
	return l
}

func TestALocalClientGetsItsNarrowestListener(t *testing.T) {
	t.Parallel()
	producer, consumer := localListener("", answer("producer")), localListener("shop", answer("consumer"))
	r := newLocalRig(t).apply(producer, consumer)
	shop, other, stranger := r.localClient(2, table.HTTP1), r.localClient(3, table.HTTP1), r.localClient(4, table.HTTP1)
	equal(t, "the consumer's answer", shop.get("/").text, "consumer")
	equal(t, "another namespace's answer", other.get("/").text, "producer")
	if got, err := stranger.try(stranger.request(http.MethodGet, "/", nil)); err == nil {
		t.Errorf("another VPC got %q", got.text)
	}
	r.apply(producer)
	equal(t, "the answer with no consumer route", shop.get("/").text, "producer")
	r.apply(consumer)
	eventually(t, "the connection with no listener to close", func() bool { return r.clients.count() == 1 })
}

// failureCount is a health check that only counts the failures that it is told of.
type failureCount struct{ atomic.Int64 }

func (f *failureCount) Watch(*state.Lease, string, []table.Target) table.Health { return f }
func (*failureCount) Healthy(int) bool                                          { return true }
func (f *failureCount) Observe(_, _ int, failure message.Failure) {
	if failure != "" {
		f.Add(1)
	}
}

func TestLocalClientsShareNoConnectionAndNoBlame(t *testing.T) {
	t.Parallel()
	for protocol, version := range map[table.BackendProtocol]string{table.HTTP1: "HTTP/1.1", table.HTTP2: "HTTP/2.0"} {
		o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, netip.MustParseAddrPort(r.RemoteAddr).Addr(), " ", r.Proto, " ", r.Header.Get("X-Forwarded-For"), " ", r.Header.Get("X-Request-Id"))
		})
		backend, failures := o.backend(), new(failureCount)
		backend.FromOrigin = true
		rule := ruleTo(backend)
		rule.Traffic = &table.Traffic{Health: failures}
		r := newLocalRig(t).apply(localListener("", rule))
		for _, n := range []byte{2, 3, 2, 3} {
			equal(t, "the backend's view", r.localClient(n, protocol).get("/", "X-Request-Id: kept").text, fmt.Sprintf("127.0.0.%d %s 10.0.0.%[1]d kept", n, version))
		}
		equal(t, "connections to the backend", o.accepted.Load(), 2)
		equal(t, "the barred client's status", r.localClient(barredClient, protocol).get("/").StatusCode, http.StatusServiceUnavailable)
		equal(t, "failures held against the endpoint", failures.Load(), 0)
	}
}
