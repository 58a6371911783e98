// Package table declares what the proxy engine serves. It is plain data and knows nothing of Kubernetes.
//
// Nothing reachable from a Table may change once it has been applied. The engine recognises an
// unchanged *Rule by its address and reuses its compiled form, so a translator that keeps the
// Rules of unchanged routes pays only for what changed.
//
// Unless a comment says otherwise, a zero value means "off" or "the default".
//
// It touches nothing outside the process.
package table

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
)

// Table is the proxy's whole configuration.
type Table struct {
	Listeners []Listener
}

// Protocol is what a listener speaks.
type Protocol string

// Listeners on one address and port must all be HTTP, or all HTTPS and TLS, or a single TCP.
// UDP ports are apart from those.
const (
	HTTP  Protocol = "HTTP"  // HTTP/1.1, and HTTP/2 with prior knowledge
	HTTPS Protocol = "HTTPS" // HTTP/1.1 and HTTP/2, by ALPN
	TLS   Protocol = "TLS"   // routed by SNI; terminated if Listener.TLS is set, else passed through
	TCP   Protocol = "TCP"
	UDP   Protocol = "UDP"
)

// Listener is one named entry point. Among the listeners of a port, the one with the most specific
// Hostname takes a request, and only its routes are considered. Under HTTPS, a request whose Host
// belongs to another listener than its SNI gets 421.
type Listener struct {
	Name      string // unique in the table; appears in logs and metrics
	Namespace string // pays for a connection until a request on it has been routed
	Addresses []netip.Addr
	Port      uint16
	Protocol  Protocol
	Hostname  string // exact, "*.suffix" (one label or more), or empty for any
	TLS       *ServerTLS
	// Audience makes an HTTP listener one for local clients, on sockets apart from the others'.
	Audience *Audience

	Routes  []Route       // HTTP and HTTPS. Between equal matches the earlier route wins, then the earlier rule.
	Streams []StreamRoute // TLS, TCP and UDP. Between equal hostnames the earlier route wins.
}

// Audience is the local clients in a VPC or, with a Namespace, those of them that are in it.
// Of the listeners of a port, a client gets the one with the narrowest Audience that it is part of.
type Audience struct{ VPC, Namespace string }

// ServerTLS terminates TLS. With no Certificates every handshake fails.
type ServerTLS struct {
	Certificates []tls.Certificate // the first that suits the client, or else the first
	MinVersion   uint16            // default TLS 1.2
	MaxVersion   uint16

	ClientCAs *x509.CertPool // if set, clients must present a certificate from one of these
	// AllowUnverifiedClients asks for a certificate, and serves clients whose certificate is missing or bad.
	AllowUnverifiedClients bool
}

// Route is a group of rules that share hostnames. Rules under a more specific hostname are tried first.
type Route struct {
	Hostnames []string // written like Listener.Hostname; none means any
	Rules     []*Rule
}

// StreamRoute forwards connections or datagrams.
// Of its backends' Traffic, only the balancer, health, breaker and connection settings apply.
type StreamRoute struct {
	Name      string // like Rule.Name
	Namespace string
	Hostnames []string // SNI, for TLS listeners; none means any
	Sender    Sender
	Backends  []BackendRef
	Traffic   *Traffic
}
