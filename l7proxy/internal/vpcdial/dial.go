// Package vpcdial connects the proxy to backends in any VPC, and refuses the addresses that a route may not reach.
// It asks the agent for the node's port into each VPC, reads the node's routes, and opens sockets in those ports' network namespaces.
package vpcdial

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/l7proxy/internal/backoff"
)

// renewInterval is well inside the agent's lease on a port.
const renewInterval = 30 * time.Second

// Dialer connects to addresses in any VPC: in the default one from the node
// itself, and in the others from the node's port into each.
type Dialer struct {
	ctx    context.Context
	ensure EnsurePort
	// namespace returns the path of the network namespace that holds the port into a VPC.
	namespace func(vpc string) string
	limits    Limits
	log       *slog.Logger

	mu    sync.Mutex
	ports map[string]*vpcPort
}

type vpcPort struct {
	ready   chan struct{} // closed once the agent has first answered, or failed to
	release context.CancelFunc
}

// EnsurePort asks the agent for the node's port into a VPC, or renews the lease on it.
type EnsurePort func(ctx context.Context, vpc string) error

// New returns a Dialer that keeps its ports until ctx ends.
func New(ctx context.Context, ensure EnsurePort, namespace func(vpc string) string, limits Limits, log *slog.Logger) *Dialer {
	return &Dialer{ctx: ctx, ensure: ensure, namespace: namespace, limits: limits, log: log, ports: make(map[string]*vpcPort)}
}

// Keep asks for ports into these VPCs ahead of the first request, and lets the others lapse.
func (d *Dialer) Keep(vpcs map[string]bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for vpc, port := range d.ports {
		if !vpcs[vpc] {
			port.release()
			delete(d.ports, vpc)
		}
	}
	for vpc := range vpcs {
		if vpc != network.DefaultVpc && d.ports[vpc] == nil {
			ctx, release := context.WithCancel(d.ctx)
			d.ports[vpc] = &vpcPort{ready: make(chan struct{}), release: release}
			go d.renew(ctx, vpc, d.ports[vpc].ready)
		}
	}
}

func (d *Dialer) renew(ctx context.Context, vpc string, ready chan struct{}) {
	answered := sync.OnceFunc(func() { close(ready) })
	for delays := backoff.New(); ; {
		delay := renewInterval
		err := d.ensure(ctx, vpc)
		if err == nil {
			delays = backoff.New()
		} else if ctx.Err() == nil {
			// A port that exists keeps working without its agent.
			d.log.Warn("cannot get this node's port into a VPC; retrying", "vpc", vpc, "error", err)
			delay = delays.Step()
		}
		answered()
		if !backoff.Sleep(ctx, delay) {
			return
		}
	}
}

// Dial connects to address in vpc over "tcp" or "udp". Its packets have the given TTL or hop limit.
func (d *Dialer) Dial(ctx context.Context, vpc, protocol string, address netip.AddrPort, ttl int) (net.Conn, error) {
	address = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	if err := d.limits.Ranges().CheckBackend(vpc, address.Addr()); err != nil {
		return nil, err
	}
	var dialer net.Dialer
	if vpc == network.DefaultVpc {
		if err := d.limits.confine(&dialer, protocol, address); err != nil {
			return nil, err
		}
	} else {
		ns, err := d.open(ctx, vpc)
		if err != nil {
			return nil, fmt.Errorf("enter VPC %q: %w", vpc, err)
		}
		defer ns.Close()
		dialer.Control = func(protocol, _ string, raw syscall.RawConn) error { return MoveSocket(raw, protocol, ns) }
	}
	startWithTTL(&dialer, address.Addr(), ttl)
	return dialer.DialContext(ctx, protocol, address.String())
}

func (d *Dialer) open(ctx context.Context, vpc string) (netns.NsHandle, error) {
	d.mu.Lock()
	port := d.ports[vpc]
	d.mu.Unlock()
	if port != nil {
		select {
		case <-port.ready:
		case <-ctx.Done():
			return netns.None(), context.Cause(ctx)
		}
	}
	return netns.GetFromPath(d.namespace(vpc))
}

// MoveSocket puts a socket made inside ns in the place of one that is not yet
// connected. Dialling inside ns instead would hold a thread for each connection attempt.
func MoveSocket(raw syscall.RawConn, protocol string, ns netns.NsHandle) error {
	family, kind := unix.AF_INET, unix.SOCK_STREAM
	if protocol == "tcp6" || protocol == "udp6" {
		family = unix.AF_INET6
	}
	if protocol == "udp4" || protocol == "udp6" {
		kind = unix.SOCK_DGRAM
	}
	var inside int
	err := namespaces.Do(ns, func() (err error) {
		inside, err = unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return fmt.Errorf("open a socket in the VPC: %w", err)
	}
	defer unix.Close(inside)
	controlErr := raw.Control(func(fd uintptr) { err = unix.Dup3(inside, int(fd), unix.O_CLOEXEC) })
	return errors.Join(controlErr, err)
}
