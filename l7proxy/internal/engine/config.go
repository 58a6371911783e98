// Package engine serves a route table: it listens, routes, and forwards to backends.
// It knows nothing of Kubernetes.
//
// It touches only the network, through the sockets that Config opens, and the access log.
package engine

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Config is what stays fixed for an Engine's life. Every field is optional.
type Config struct {
	// Listen and ListenPacket open the sockets, for callers that inherit them or bind addresses
	// that are not yet local. The engine closes what they return.
	Listen       func(address netip.AddrPort) (net.Listener, error)
	ListenPacket func(address netip.AddrPort) (*net.UDPConn, error)
	// Dial connects to an address in a VPC over "tcp" or "udp". The default ignores the VPC.
	Dial func(ctx context.Context, vpc, network string, address netip.AddrPort) (net.Conn, error)
	// Access takes Dial's place where endpoints choose their senders.
	Access func(table.Call) table.Access
	// ListenLocal opens the sockets of listeners with an audience, and Identify says who has connected to one.
	ListenLocal func(address netip.AddrPort) (net.Listener, error)
	Identify    func(peer netip.Addr) (LocalClient, error)

	// Zone is where this proxy runs.
	Zone string
	// SessionKey signs session tokens. Proxies that share it honour each other's. Default: random.
	SessionKey []byte
	// TrustedProxies are the peers whose forwarded headers are believed.
	TrustedProxies []netip.Prefix
	Limits         Limits
	// Budget is the memory that clients may hold. Engines may share one. Default: 256 MiB.
	Budget *budget.Budget

	Logger    *slog.Logger
	AccessLog io.Writer // gets one JSON object per line, and must not block
	Metrics   prometheus.Registerer
}

// Limits protect the proxy from its clients.
type Limits struct {
	HeaderBytes   int           // request line and headers; default 60 KiB
	HeaderTimeout time.Duration // for the TLS handshake, and from a request's first byte to its last header; default 10 s
	IdleTimeout   time.Duration // between requests; default 5 min
	StreamIdle    time.Duration // without progress in a request with no timeouts of its own; default 5 min
	TunnelIdle    time.Duration // without traffic in a TCP, TLS or upgraded connection; default 1 h
	DrainGrace    time.Duration // for an idle connection in a drain, since its client may be sending right now; default 1 s
	UDPIdle       time.Duration // without traffic in a UDP flow; default 1 min
	UDPFlows      int           // per port; default 16384
	Connections   int           // from all clients; default 65536
}

func (l Limits) withDefaults() Limits {
	return Limits{
		HeaderBytes:   cmp.Or(l.HeaderBytes, 60<<10),
		HeaderTimeout: cmp.Or(l.HeaderTimeout, 10*time.Second),
		IdleTimeout:   cmp.Or(l.IdleTimeout, 5*time.Minute),
		StreamIdle:    cmp.Or(l.StreamIdle, 5*time.Minute),
		TunnelIdle:    cmp.Or(l.TunnelIdle, time.Hour),
		DrainGrace:    cmp.Or(l.DrainGrace, time.Second),
		UDPIdle:       cmp.Or(l.UDPIdle, time.Minute),
		UDPFlows:      cmp.Or(l.UDPFlows, 16384),
		Connections:   cmp.Or(l.Connections, 65536),
	}
}
