package enforce

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/kube/policyview"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/vpcdial"
)

// access is one sender's way to one endpoint.
type access struct {
	enforcer *Enforcer
	call     table.Call
	tcp, udp atomic.Pointer[judgement]
}

// judgement is a verdict, and the Enforcer's version that it holds for.
type judgement struct {
	policyview.ProxyVerdict
	version uint64
}

// Access is the engine's Config.Access.
func (e *Enforcer) Access(call table.Call) table.Access {
	call.Address = netip.AddrPortFrom(call.Address.Addr().Unmap(), call.Address.Port())
	return &access{enforcer: e, call: call}
}

func (a *access) verdict(protocol string) *judgement {
	cache, named := &a.tcp, corev1.ProtocolTCP
	if protocol == "udp" {
		cache, named = &a.udp, corev1.ProtocolUDP
	}
	version := a.enforcer.version.Load()
	known := cache.Load()
	if known == nil || known.version != version {
		known = &judgement{version: version, ProxyVerdict: a.enforcer.judge(policyview.ProxyCall{
			Namespace: a.call.Sender.Namespace, Gateway: a.call.Sender.Gateway, ListedBy: a.call.ListedBy,
			Vpc: a.call.VPC, Protocol: named, Server: a.call.Address,
		})}
		cache.Store(known)
	}
	return known
}

// DeniedBy implements table.Access.
func (a *access) DeniedBy(protocol string) string {
	verdict := a.verdict(protocol)
	switch {
	case verdict.Allowed:
		return ""
	case !verdict.Isolated:
		return "the NetworkPolicies that are yet to be read"
	}
	return verdict.Policy.String()
}

// Dial implements table.Access.
func (a *access) Dial(ctx context.Context, protocol string) (net.Conn, func(), error) {
	e, verdict := a.enforcer, a.verdict(protocol)
	if !verdict.Allowed {
		return nil, nil, table.ErrDenied
	}
	conn, err := e.config.Dial(ctx, a.call.VPC, protocol, a.call.Address, verdict.TTL())
	if err == nil && protocol == "tcp" {
		conn, err = netio.Wrap(conn) // as the engine would, which leaves the first one closed
	}
	if err != nil {
		return nil, nil, err
	}
	c := &connection{access: a, protocol: protocol, conn: conn, ttl: verdict.TTL()}
	e.mu.Lock()
	e.open[c] = struct{}{}
	e.mu.Unlock()
	c.update() // The policies may have changed during the handshake.
	return conn, c.release, nil
}

// connection is an open one.
type connection struct {
	access   *access
	protocol string
	conn     net.Conn

	mu  sync.Mutex
	ttl int
}

func (c *connection) release() {
	e := c.access.enforcer
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.open, c)
}

// update closes the connection if it is no longer allowed. Otherwise it keeps it going under a policy that has come or gone.
func (c *connection) update() {
	c.mu.Lock()
	defer c.mu.Unlock()
	a, verdict := c.access, c.access.verdict(c.protocol)
	if !verdict.Allowed {
		c.conn.Close()
		return
	}
	if verdict.TTL() == c.ttl {
		return
	}
	c.ttl = verdict.TTL()
	if err := vpcdial.SetTTL(c.conn, a.call.Address.Addr(), c.ttl); err != nil && !errors.Is(err, net.ErrClosed) {
		a.enforcer.config.Log.Warn("cannot mark a connection for a changed NetworkPolicy, so it is closed",
			"vpc", a.call.VPC, "endpoint", a.call.Address, "error", err)
		c.conn.Close()
	}
}
