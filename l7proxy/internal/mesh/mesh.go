// Package mesh is the proxy's part in routes whose parent is a Service. It talks to the agent,
// reads the agent's files about client pods, and opens sockets in those pods' network namespaces.
package mesh

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/l7proxy/internal/backoff"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/vpcdial"
)

const (
	// announceTimeout bounds how long an absent agent holds up a change of the routed Services.
	announceTimeout  = 2 * time.Second
	announceInterval = 5 * time.Second
)

// Mesh tells the agent which Services are routed, and knows the pods whose connections the agent then hands over.
type Mesh struct {
	tell       func(context.Context, []agentapi.MeshService) error
	clientsDir string
	log        *slog.Logger
	routed     atomic.Pointer[map[netip.AddrPort]bool]

	started bool // Around has been called

	mu       sync.Mutex // held while the agent is told
	services []agentapi.MeshService
	told     bool
}

// New returns a Mesh with no Services.
func New(tell func(context.Context, []agentapi.MeshService) error, clientsDir string, log *slog.Logger) *Mesh {
	m := &Mesh{tell: tell, clientsDir: clientsDir, log: log}
	m.routed.Store(new(map[netip.AddrPort]bool))
	return m
}

// Around calls apply, which makes the proxy serve t. Pods are handed over only while a socket is open,
// so the agent can hear of a change first, unless it adds an audience to a socket that is open already.
func (m *Mesh) Around(ctx context.Context, t *table.Table, apply func()) {
	var next []agentapi.MeshService
	routed := map[netip.AddrPort]bool{}
	for i := range t.Listeners {
		l := &t.Listeners[i]
		guarded := l.Audience != nil && slices.ContainsFunc(l.Routes, hasPolicy)
		for j := 0; l.Audience != nil && j < len(l.Addresses); j++ {
			address := netip.AddrPortFrom(l.Addresses[j], l.Port)
			next = append(next, agentapi.MeshService{
				Address: address, Vpc: l.Audience.VPC, Namespace: l.Audience.Namespace, Owner: l.Namespace, Guarded: guarded,
			})
			routed[address] = true
		}
	}
	if len(next) == 0 && len(*m.routed.Load()) == 0 {
		m.started = true
		apply()
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	open := *m.routed.Swap(&routed)
	type audience struct {
		address        netip.AddrPort
		vpc, namespace string
	}
	served := make(map[audience]bool, len(m.services))
	for _, s := range m.services {
		served[audience{s.Address, s.Vpc, s.Namespace}] = true
	}
	var early []agentapi.MeshService
	for _, s := range next {
		// A Service is not closed for lack of a socket that is about to open, unless an earlier proxy may have left it so.
		s.Guarded = s.Guarded && (open[s.Address] || !m.started)
		if !open[s.Address] || served[audience{s.Address, s.Vpc, s.Namespace}] {
			early = append(early, s)
		}
	}
	m.started = true
	m.announce(ctx, early)
	apply()
	m.announce(ctx, next)
}

// hasPolicy reports whether the plain Service would spare clients something that a policy asks of a route, or that keeps it closed.
func hasPolicy(route table.Route) bool {
	secured := func(ref table.BackendRef) bool {
		return ref.Backend == nil || ref.Backend.TLS != nil || ref.Backend.Budget != nil
	}
	return slices.ContainsFunc(route.Rules, func(r *table.Rule) bool {
		return r.Traffic != nil || len(r.Stages)+len(r.OuterStages) > 0 || r.Respond != nil || slices.ContainsFunc(r.Backends, secured)
	})
}

func (m *Mesh) announce(ctx context.Context, services []agentapi.MeshService) {
	if !slices.Equal(services, m.services) {
		m.services = services
		m.send(ctx)
	}
}

func (m *Mesh) send(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	err := m.tell(ctx, m.services)
	if err != nil && len(m.services) > 0 {
		m.log.Warn("cannot tell the agent which Services are routed; retrying", "error", err)
	}
	m.told = err == nil
}

// Repeat keeps the agent informed until ctx ends. It also withdraws what an earlier proxy announced.
func (m *Mesh) Repeat(ctx context.Context) {
	for {
		m.mu.Lock()
		if !m.told || len(m.services) > 0 {
			m.send(ctx)
		}
		m.mu.Unlock()
		if !backoff.Sleep(ctx, announceInterval) {
			return
		}
	}
}

// Identify returns the pod behind a connection's peer address, and the way to dial as that pod.
func (m *Mesh) Identify(peer netip.Addr) (agentapi.MeshClient, *message.Origin, error) {
	pod, err := agentapi.ReadMeshClient(m.clientsDir, peer)
	dial := func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
		return m.dialFrom(ctx, pod.Netns, address)
	}
	return pod, &message.Origin{ID: uint64(pod.Veth), Dial: dial}, err
}

func (m *Mesh) dialFrom(ctx context.Context, path string, address netip.AddrPort) (net.Conn, error) {
	address = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	// What listens on a client's loopback or link-local addresses is private to that pod.
	if !address.Addr().IsGlobalUnicast() {
		return nil, fmt.Errorf("%s is not an address that a backend may have", address.Addr())
	}
	if (*m.routed.Load())[address] {
		return nil, fmt.Errorf("%s is a routed Service, which would bring the request back here", address)
	}
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return nil, fmt.Errorf("enter the client's network namespace: %w", err)
	}
	defer ns.Close()
	dialer := net.Dialer{Control: func(protocol, _ string, raw syscall.RawConn) error { return vpcdial.MoveSocket(raw, protocol, ns) }}
	return dialer.DialContext(ctx, "tcp", address.String())
}
