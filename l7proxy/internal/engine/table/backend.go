package table

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// BackendRef is one weighted destination of a rule.
type BackendRef struct {
	Weight  uint32   // zero gets no traffic, except from live sessions
	Backend *Backend // nil if the reference is invalid: its share answers 500, or is disconnected
	Filters Filters
}

// BackendProtocol is the HTTP version spoken to a backend. Upgrades always use HTTP/1.1.
type BackendProtocol uint8

// The backend protocols.
const (
	Auto  BackendProtocol = iota // HTTP/1.1 in plaintext; ALPN decides under TLS
	HTTP1                        // always HTTP/1.1
	HTTP2                        // always HTTP/2: h2c in plaintext
)

// Backend is a set of interchangeable endpoints. Rules may share one. With no usable endpoint it answers 503.
type Backend struct {
	Name      string // stable identity, as in "shop/cart:8080"
	Namespace string // whose users list the endpoints
	Endpoints []Endpoint
	Names     []Name
	DNS       DNS
	Protocol  BackendProtocol
	TLS       *ClientTLS
	Budget    *RetryBudget
	// FromOrigin has requests dialled from their Conn.Origin, which shares connections with no other client.
	// Auto then speaks the client's own protocol in plaintext.
	FromOrigin bool
}

// Endpoint is one server.
type Endpoint struct {
	VPC      string // handed to the dialer, and part of every key
	Address  netip.AddrPort
	Zone     string
	Draining bool // serves live sessions, and other requests only if every endpoint is draining
}

// ClientTLS is how to verify a backend.
type ClientTLS struct {
	ServerName string         // the SNI; also verified, unless there are SANs
	RootCAs    *x509.CertPool // nil means the system's
	DNSNames   []string       // with URIs: the certificate must carry at least one
	URIs       []string
	MinVersion uint16 // default TLS 1.2
	MaxVersion uint16

	Certificate *tls.Certificate // presented to the backend
}

// RetryBudget limits retries to a share of recent requests. A denied retry answers 503.
type RetryBudget struct {
	Key         string // backends with one Key share a budget
	Percent     int
	Interval    time.Duration
	MinRetries  int // always allowed per MinInterval
	MinInterval time.Duration
}

// HealthCheck judges endpoints, actively or passively.
type HealthCheck interface {
	// Watch is called for each backend of a rule when the rule is compiled; the previous rule's
	// lease is released afterwards. key names the rule and the backend. It must not block.
	Watch(lease *state.Lease, key string, targets []Target) Health
}

// Target is an endpoint, and the way to reach it.
type Target struct {
	Endpoint  Endpoint
	Namespace string // the rule's
	// Key is equal for targets that are reached alike: sender, VPC, address, TLS and PROXY protocol.
	Key      string
	Protocol BackendProtocol
	TLS      bool
	// Dial connects as a request would, TLS handshake included, offering the given ALPN protocols. It may fail with ErrDenied.
	Dial func(ctx context.Context, alpn ...string) (net.Conn, error)
}

// Health is a running HealthCheck. Its methods take an index into the targets, and are called
// concurrently for every try, so they must be cheap.
type Health interface {
	Healthy(target int) bool
	// Observe reports a try: the backend's status, or 0 and the reason that there was none.
	// A stream route reports a successful connection as 200.
	Observe(target, status int, failure message.Failure)
}
