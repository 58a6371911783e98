package agentapi

import (
	"net/netip"

	"github.com/weftnet/weft/internal/problem"
)

// DefaultProxySocket is where a node's proxy answers. It speaks the same protocol as the agent.
const DefaultProxySocket = "/run/weft/proxy.sock"

// The proxy's reports: lists of Gateway, of Route and, in a cluster, of Refusal.
const (
	GatewaysPath = "/v1/gateways"
	RoutesPath   = "/v1/routes"
	RefusalsPath = "/v1/refusals"
	// ProxyAlivePath is answered, with nothing, by a proxy that could take a connection.
	ProxyAlivePath = "/v1/alive"
)

// Gateway is a Gateway as one proxy serves it.
type Gateway struct {
	Namespace  string       `json:"namespace"`
	Name       string       `json:"name"`
	Class      string       `json:"class"`
	Addresses  []netip.Addr `json:"addresses"`
	Programmed bool         `json:"programmed"`
	// Reason says why it is not programmed.
	Reason    string            `json:"reason,omitempty"`
	Listeners []GatewayListener `json:"listeners"`
}

// GatewayListener is one listener. That of a ListenerSet is named NAMESPACE/SET/LISTENER.
type GatewayListener struct {
	Name       string `json:"name"`
	Protocol   string `json:"protocol"`
	Port       uint16 `json:"port"`
	Hostname   string `json:"hostname,omitempty"`
	Routes     int    `json:"routes"`
	Programmed bool   `json:"programmed"`
	Reason     string `json:"reason,omitempty"`
}

// Route is a route of any kind. It has no rules if no listener serves it.
type Route struct {
	Kind      string      `json:"kind"`
	Namespace string      `json:"namespace"`
	Name      string      `json:"name"`
	Rules     []RouteRule `json:"rules"`
	Problems  []string    `json:"problems,omitempty"`
}

// RouteRule is one rule on one listener.
type RouteRule struct {
	Name      string   `json:"name"`
	Listener  string   `json:"listener"`
	Hostnames []string `json:"hostnames,omitempty"`
	// Matches are alternatives, in words. With none the rule takes everything.
	Matches []string `json:"matches,omitempty"`
	// Action is "forward", "redirect STATUS", "respond STATUS" or "close".
	Action   string         `json:"action"`
	Backends []RouteBackend `json:"backends,omitempty"`
}

// RouteBackend is one destination of a rule. Service is empty if the reference is invalid.
type RouteBackend struct {
	Service   string          `json:"service,omitempty"`
	Weight    uint32          `json:"weight"`
	TLS       bool            `json:"tls,omitempty"`
	Endpoints []RouteEndpoint `json:"endpoints,omitempty"`
}

// RouteEndpoint is one server. Vpc is empty outside a cluster.
type RouteEndpoint struct {
	Vpc      string         `json:"vpc,omitempty"`
	Address  netip.AddrPort `json:"address"`
	Draining bool           `json:"draining,omitempty"`
}

// Refusal counts the clients of one Gateway that a NetworkPolicy has lately kept from one endpoint.
type Refusal struct {
	Gateway  problem.Ref `json:"gateway"`
	Vpc      string      `json:"vpc"`
	Protocol string      `json:"protocol"`
	Server   TraceEnd    `json:"server"`
	Reason   string      `json:"reason"`
	Cause    Origin      `json:"cause"`
	// Count starts again from zero when the proxy does, or some time after the last refusal.
	Count uint64 `json:"count"`
}
