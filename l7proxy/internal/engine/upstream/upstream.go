// Package upstream forwards requests to backends: it picks an endpoint, keeps connections,
// enforces timeouts and breakers, and retries.
//
// Whatever must outlive a route table is held in the state store, under keys that carry the VPC.
//
// It touches only the network, through Options.Dial or Options.Access.
package upstream

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Options are fixed for an Upstream's life. Only Access and Zone may be empty.
type Options struct {
	Dial          func(ctx context.Context, vpc, network string, address netip.AddrPort) (net.Conn, error)
	Access        func(table.Call) table.Access
	Zone          string
	SessionKey    []byte
	StreamIdle    time.Duration
	HeaderBytes   int
	HeaderTimeout time.Duration
	Budget        *budget.Budget
}

// Upstream builds the handlers that forward.
type Upstream struct {
	options Options
	roots   rootRegistry
	open    atomic.Int64
}

// New returns an Upstream.
func New(options Options) *Upstream { return &Upstream{options: options} }

// Connections returns the number of open TCP connections to backends.
func (u *Upstream) Connections() int64 { return u.open.Load() }

// Wrap puts a backend's own filters around its handler.
type Wrap func(ref *table.BackendRef, next message.Handler) message.Handler

// Forward returns the handler that sends rule's requests to its backends. wrap may be nil.
func (u *Upstream) Forward(lease *state.Lease, rule *table.Rule, wrap Wrap) message.Handler {
	s := u.newSplit(lease, rule, newTimeouts(rule, u.options.StreamIdle), wrap)
	switch {
	case rule.Session != nil:
		return newSessions(u.options.SessionKey, rule, s)
	case len(s.shares) == 1 && s.total > 0:
		return s.shares[0].handler
	}
	return s
}

// Streams connects the clients of a TLS, TCP or UDP route.
type Streams struct{ split *split }

// Streams returns the connector for route.
func (u *Upstream) Streams(lease *state.Lease, route *table.StreamRoute) *Streams {
	var traffic table.Traffic
	if route.Traffic != nil {
		traffic = *route.Traffic
	}
	traffic.TerminateConnect = true
	rule := &table.Rule{Name: route.Name, Namespace: route.Namespace, Sender: route.Sender, Backends: route.Backends, Traffic: &traffic}
	return &Streams{u.newSplit(lease, rule, timeouts{}, nil)}
}

// Connect returns a response with either Tunnel or Failure set. The caller closes it.
func (s *Streams) Connect(client *message.Conn, account *budget.Account) *message.Response {
	req := streamRequest(client)
	req.Account = account
	return s.split.Serve(req)
}

// ErrNoEndpoint means that a route has nowhere to send a flow.
var ErrNoEndpoint = errors.New("no usable endpoint")

// Flow is one UDP client's socket to its endpoint.
type Flow struct {
	net.Conn
	Endpoint table.Endpoint
	release  func()
}

// Close may be called again.
func (f Flow) Close() error {
	f.release()
	return f.Conn.Close()
}

// DialUDP opens a flow for client.
func (s *Streams) DialUDP(ctx context.Context, client *message.Conn) (Flow, error) {
	req := streamRequest(client)
	chosen, _ := s.split.pick(req)
	b := chosen.backend
	if b == nil {
		return Flow{}, ErrNoEndpoint
	}
	choice := b.newChoice(req)
	index, refusal := b.pickAdmitting(&choice, "udp")
	if refusal == message.PolicyDenied {
		return Flow{}, table.ErrDenied
	}
	if refusal != "" {
		return Flow{}, ErrNoEndpoint
	}
	d := b.cluster.members[index].pool.dialer
	ctx, cancel := context.WithTimeout(ctx, d.connectTimeout())
	defer cancel()
	conn, release, err := d.open(ctx, nil, "udp")
	return Flow{conn, d.endpoint, release}, err
}

// Has reports whether endpoint is still one of the route's.
func (s *Streams) Has(endpoint table.Endpoint) bool {
	for _, share := range s.split.shares {
		if share.backend == nil {
			continue
		}
		for _, e := range share.backend.cluster.config.Endpoints {
			if e.VPC == endpoint.VPC && e.Address == endpoint.Address {
				return true
			}
		}
	}
	return false
}

func streamRequest(client *message.Conn) *message.Request {
	return &message.Request{Method: http.MethodConnect, Conn: client, Client: client.Remote.Addr(), Start: time.Now()}
}
