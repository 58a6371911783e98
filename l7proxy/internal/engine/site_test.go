package engine

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

// hop is how a client reaches the proxy, or the proxy a backend.
type hop struct {
	protocol table.BackendProtocol
	secure   bool
}

var (
	hops      = []hop{{table.HTTP1, false}, {table.HTTP1, true}, {table.HTTP2, false}, {table.HTTP2, true}}
	http1Hops = hops[:2]
)

func (h hop) alpn() string {
	if h.protocol == table.HTTP2 {
		return "h2"
	}
	return "http/1.1"
}

func (h hop) String() string {
	name := strings.ReplaceAll(h.alpn(), "/", "")
	if h.secure {
		return name + " over TLS"
	}
	return name
}

// site is a proxy that serves the same rules in plaintext and over TLS.
type site struct {
	*harness
	ca *proxytest.CA
}

func newSite(t *testing.T, limits Limits) site {
	return site{newHarness(t, Config{Limits: limits}), proxytest.NewCA(t)}
}

func (s site) route(rules ...*table.Rule) site {
	s.apply(httpListener(rules...), httpsListener("", s.ca.Issue("a.test"), rules...))
	return s
}

// security is nil for plaintext.
func (s site) security(h hop) *tls.Config {
	if !h.secure {
		return nil
	}
	return &tls.Config{ServerName: "a.test", RootCAs: s.ca.Pool(), NextProtos: []string{h.alpn()}}
}

func (s site) socket(h hop) *net.TCPConn {
	if h.secure {
		return dial(s.t, s.address(443)).TCPConn
	}
	return s.wire().TCPConn
}

// over adds any TLS to a socket.
func (s site) over(h hop, socket net.Conn) net.Conn {
	if h.secure {
		return tls.Client(socket, s.security(h))
	}
	return socket
}

func (s site) ruleTo(h hop, endpoint table.Endpoint) *table.Rule {
	backend := backendOf(endpoint)
	backend.Protocol = h.protocol
	if h.secure {
		backend.TLS = &table.ClientTLS{ServerName: "a.test", RootCAs: s.ca.Pool()}
	}
	rule := ruleTo(backend)
	withoutTimeout(rule)
	return rule
}

func (s site) origin(h hop, handler http.HandlerFunc) *origin {
	var prepare []func(*httptest.Server)
	if h.secure {
		prepare = append(prepare, withTLS(s.ca.Issue("a.test")))
	}
	return newOrigin(s.t, handler, prepare...)
}

func (s site) rawOrigin(h hop, serve func(net.Conn)) table.Endpoint {
	config := &tls.Config{Certificates: []tls.Certificate{s.ca.Issue("a.test")}, NextProtos: []string{h.alpn()}}
	return rawOrigin(s.t, func(socket *net.TCPConn) {
		if h.secure {
			serve(tls.Server(socket, config))
		} else {
			serve(socket)
		}
	})
}
