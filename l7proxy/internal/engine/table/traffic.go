package table

import (
	"net"
	"time"
)

// Traffic tunes the path from a rule to its backends. Rules may share one.
type Traffic struct {
	Balancer Balancer
	Breaker  *Breaker // nil means DefaultBreaker

	Health HealthCheck
	// PanicThreshold is the healthy percentage below which health is ignored. Zero never ignores it.
	PanicThreshold int

	Connection        Connection
	UseClientProtocol bool // outranks Backend.Protocol
	// BufferLimit is how much of a request body is kept for retries. Default 32 KiB.
	BufferLimit int

	// Upgrades lists the protocols that a client may switch to; others get 403. Nil means "websocket".
	// With "CONNECT" in the list, the rule matches CONNECT requests in place of its paths.
	Upgrades []string
	// TerminateConnect sends a CONNECT's payload to the backend as raw TCP.
	TerminateConnect bool
}

// Breaker caps what one rule may have under way. Zero allows none, except where noted.
type Breaker struct {
	MaxConnections            int64
	MaxPending                int64 // requests waiting for a connection
	MaxRequests               int64
	MaxRetries                int64
	MaxConnectionsPerEndpoint int64 // zero is unlimited
}

// DefaultBreaker returns the limits of a rule that sets none. They count only the requests that wait for a backend's answer.
func DefaultBreaker() Breaker {
	return Breaker{MaxConnections: 1024, MaxPending: 1024, MaxRequests: 1024, MaxRetries: 1024}
}

// Connection holds the settings of backend connections. Rules with equal settings share connections.
type Connection struct {
	ConnectTimeout time.Duration // default 10 s, TLS included
	IdleTimeout    time.Duration // default 1 h; negative is unlimited
	MaxDuration    time.Duration // the connection is retired, and its requests finish
	MaxRequests    int64

	KeepAlive     net.KeepAliveConfig
	SocketBuffer  int
	ProxyProtocol int // version 1 or 2

	PreconnectPercent int // connections per 100 active requests on an endpoint; above 100 to have effect
	PredictivePercent int // the same across a backend's endpoints

	HTTP2 HTTP2Settings
}

// HTTP2Settings tune HTTP/2 backend connections.
type HTTP2Settings struct {
	StreamWindow     int // default 64 KiB
	ConnectionWindow int // default 1 MiB
	MaxStreams       int // per connection; default 100
	// CloseOnInvalid ends the whole connection, not only the stream, when a response's head is malformed.
	CloseOnInvalid bool
}

// Algorithm picks among a backend's endpoints.
type Algorithm uint8

// The balancing algorithms.
const (
	LeastRequest Algorithm = iota // the less busy of two random picks
	RoundRobin
	Random
	Maglev
	LeastUtilized // in proportion to the room that endpoints report
)

// Balancer chooses an endpoint: by OverrideHeaders, then by session, then by Algorithm.
type Balancer struct {
	Algorithm   Algorithm
	Hash        Hash          // for Maglev
	Utilization Utilization   // for LeastUtilized
	SlowStart   time.Duration // a new endpoint's share grows linearly over this time
	Zone        *ZonePreference
	// OverrideHeaders name request headers that list "IP:port" of the backend's own endpoints.
	OverrideHeaders []string
}

// Hash is what Maglev hashes. A request without it gets a random endpoint.
type Hash struct {
	SourceIP  bool
	Headers   []string
	Cookie    *HashCookie
	Query     []string // names of parameters
	TableSize int      // a prime
}

// DefaultTableSize is a Hash's.
const DefaultTableSize = 65537

// HashCookie is a cookie to hash. If TTL is set, clients that lack the cookie are given one.
type HashCookie struct {
	Name       string
	TTL        *time.Duration // zero makes a session cookie
	Attributes []Header
}

// Utilization says how endpoints' load reports become weights. No field has a default.
type Utilization struct {
	Blackout     time.Duration // how long an endpoint reports before it is believed
	Expiry       time.Duration // how long a report holds
	UpdatePeriod time.Duration
	ErrorPenalty float64  // the utilization that a 100% error rate adds
	Metrics      []string // the highest stands in for an absent application_utilization
	KeepReports  bool     // clients see them too
}

// ZonePreference favours endpoints in the proxy's own zone. No field has a default.
type ZonePreference struct {
	MinEndpoints int // in all zones, below which zones are ignored
	Percent      int // of requests that it applies to
	// Force keeps all traffic local while the zone has MinLocalEndpoints. Otherwise a zone with
	// less than its even share of the endpoints keeps only a matching share of the traffic.
	Force             bool
	MinLocalEndpoints int
}
