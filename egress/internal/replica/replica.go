// Package replica runs one gateway's forwarder on a node: a network namespace with
// an internal interface in the VPC, an external interface and kernel SNAT between them.
//
// It touches that namespace, the node's end of its veth pair and the node's VLAN
// devices, and sends heartbeats, ARP and BFD on both networks.
//
// The namespace outlives the agent, and goes on forwarding. If a peer could take over, its egress IPs expire
// unless they are renewed, so a replica whose agent stays dead stops answering for them.
package replica

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

const (
	renewInterval = time.Second
	// endless is the lifetime that the kernel takes to mean for ever.
	endless = math.MaxUint32 * time.Second
)

// Config places a replica on its node.
type Config struct {
	Node string
	// Path is where the namespace is bound.
	Path string
	// Host is the node's namespace; netns.None() means the process's own.
	Host netns.NsHandle
	// HostLink names the node's end of the internal interface.
	HostLink string
	// NodeNetwork probes the node network, and returns nil if a host across it answers.
	NodeNetwork func(context.Context) error
	// Bridge is nil on a node without Open vSwitch.
	Bridge Bridge
	// Hosts, if set, is asked at each Apply.
	Hosts func() Hosts
	// Changed is called when Status may have changed. It must not block.
	Changed func()
	// Announced, if set, is called with the replica's state whenever it announces the egress IPs that it holds. It must not block.
	Announced func(*plan.Plan, failover.Heartbeat)
	Logger    *slog.Logger
}

// Replica is a running replica. Apply, Parent, Suspend and Leave are for one goroutine; Status is for any.
type Replica struct {
	config    Config
	namespace *namespace
	watcher   *watcher
	firewall  firewall
	sessions  *sessions
	// parent names the node's device beneath the external interface.
	parent string

	census census

	renew, sweep chan struct{}
	cancel       context.CancelFunc
	workers      sync.WaitGroup

	// kernel orders the changes of devices, addresses and routes.
	kernel sync.Mutex

	// given is the plan last passed to Apply on a kernel without IPv6, and ipv4Only is its copy without IPv6 next hops.
	given, ipv4Only *plan.Plan
}

// Open creates the namespace, or adopts the one that an earlier agent left. Nothing happens until Apply.
func Open(config Config) (*Replica, error) {
	opened, err := openNamespace(config.Path, config.Host, true)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &Replica{config: config, namespace: opened, cancel: cancel, renew: make(chan struct{}, 1), sweep: make(chan struct{}, 1)}
	r.watcher = &watcher{node: config.Node, probeNodeNetwork: config.NodeNetwork, log: config.Logger, changed: func() {
		wake(r.renew)
		config.Changed()
	}}
	r.watcher.announced = config.Announced
	if err := r.watcher.startCopier(opened.ns); err != nil {
		cancel()
		opened.close()
		return nil, err
	}
	r.sessions = newSessions(opened.ns, func(s bfd.Status) {
		if lostGateway(s) {
			r.watcher.yield()
		}
		config.Changed()
	})
	r.workers.Go(func() { r.keepAddresses(ctx) })
	r.workers.Go(func() { r.sweepConnections(ctx) })
	r.workers.Go(func() { r.keepCounting(ctx) })
	return r, nil
}

func wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Apply makes the replica match p, which must not be modified afterwards, and
// repairs drift. mtu is the internal interface's. An error that wraps a plan.Fault
// says what to fix on the node.
func (r *Replica) Apply(p *plan.Plan, mtu int) error {
	p, err := r.forThisKernel(p)
	if err != nil {
		return err
	}
	var parent netlink.Link
	var outsideErr error
	if mine, _ := p.Replica(r.config.Node); !p.Outside.ViaNode {
		// Open vSwitch can take longer than the addresses' lifetime, so this must not hold the lock that renewing them needs.
		parent, outsideErr = r.namespace.findParent(mine.Uplink, r.config.Bridge)
	}
	r.kernel.Lock()
	defer r.kernel.Unlock()
	self := plan.ReplicaID(r.config.Node)
	rules := firewallFor(p)
	if r.config.Hosts != nil {
		rules.hosts = r.config.Hosts()
	}
	// The rules come first, so that nothing is ever forwarded without them.
	if err := r.ensureFirewall(rules); err != nil {
		return err
	}
	if err := errors.Join(r.namespace.setSysctls(), namespaces.Sysctl(r.namespace.ns, conntrackSysctls)); err != nil {
		return err
	}
	if err := r.namespace.ensureInside(r.config.HostLink, p.InternalMAC(self), mtu); err != nil {
		return err
	}
	if err := errors.Join(r.namespace.ensureNextHopLinks(p, self), r.ensureSockets(failover.Internal, insideLink)); err != nil {
		return err
	}
	// Without its uplink a replica still runs, to tell its peers that it is ineligible.
	if parent != nil {
		outsideErr = r.ensureOutside(p, parent)
	}
	if errors.As(outsideErr, new(plan.Fault)) {
		r.parent = ""
		outsideErr = errors.Join(outsideErr, r.namespace.removeOutside())
	}
	held, err := r.namespace.heldEgressIPs(p)
	if err != nil {
		return err
	}
	r.watcher.configure(p, held)
	wake(r.renew)
	return errors.Join(outsideErr, r.setSessions())
}

func (r *Replica) ensureOutside(p *plan.Plan, parent netlink.Link) error {
	r.parent = parent.Attrs().Name
	device, err := r.namespace.ensureOutside(p, r.config.Node, parent)
	if err != nil {
		return err
	}
	if err := r.namespace.ensureCaps(p.Bandwidth); err != nil {
		return err
	}
	return errors.Join(r.ensureSockets(failover.External, device), r.namespace.ensureRoutes(p))
}

// Parent names the node's device that the external interface was last put on.
func (r *Replica) Parent() string { return r.parent }

func (r *Replica) setSessions() error {
	p, held := r.watcher.holding()
	if p == nil {
		return nil
	}
	return r.sessions.set(wantedSessions(p, r.config.Node, held), p.Outside.BFD)
}

// Sessions returns the state of the replica's BFD sessions.
func (r *Replica) Sessions() []bfd.Status { return r.sessions.endpoint.Sessions() }

func (r *Replica) ensureFirewall(want firewall) error {
	if reflect.DeepEqual(want, r.firewall) && r.namespace.hasFirewall() {
		return nil
	}
	if err := r.namespace.setFirewall(want); err != nil {
		return err
	}
	r.firewall = want
	wake(r.sweep)
	return nil
}

func (r *Replica) ensureSockets(iface failover.Interface, name string) error {
	link, err := findLink(r.namespace.links, name)
	if link == nil || r.watcher.boundTo(iface, link.Attrs().Index, link.Attrs().HardwareAddr) {
		return err
	}
	opened, err := openSockets(r.namespace.ns, name)
	if err == nil {
		r.watcher.setSockets(iface, opened)
	}
	return err
}

// keepAddresses puts the held egress IPs on the interfaces and keeps renewing them.
func (r *Replica) keepAddresses(ctx context.Context) {
	ticker := time.NewTicker(renewInterval)
	defer ticker.Stop()
	var lastErr string
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-r.renew:
		}
		r.kernel.Lock()
		var err error
		if p, held := r.watcher.holding(); p != nil {
			err = errors.Join(r.lease(p, held, r.watcher.lifetime(false)), r.setSessions())
		}
		r.kernel.Unlock()
		if err == nil {
			lastErr = ""
		} else if err.Error() != lastErr {
			lastErr = err.Error()
			r.config.Logger.Warn("cannot set an egress replica's addresses", "error", err)
		}
	}
}

func (r *Replica) lease(p *plan.Plan, held failover.EgressIPSet, lifetime time.Duration) error {
	changed, err := r.namespace.setAddresses(wantedAddresses(p, r.config.Node, held, lifetime))
	if p.Outside.MAC != "" {
		err = errors.Join(err, r.namespace.setMAC(outsideLink, p.ForwardingMAC(plan.ReplicaID(r.config.Node), held != 0)))
	}
	if changed && !p.Outside.ViaNode {
		err = errors.Join(err, r.namespace.ensureRoutes(p))
	}
	if changed {
		wake(r.sweep)
		r.config.Changed()
	}
	return err
}

// sweepConnections has a goroutine of its own, since a large table takes longer to walk than a lease lasts.
func (r *Replica) sweepConnections(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.sweep:
		}
		r.kernel.Lock() // waits for the Apply that asked for the sweep to put its plan in force
		p, _ := r.watcher.holding()
		r.kernel.Unlock()
		if p == nil {
			continue
		}
		if err := r.namespace.forgetStaleFlows(p); err != nil {
			r.config.Logger.Warn("cannot sweep an egress replica's connections", "error", err)
		}
	}
}

// Suspend stops the replica's part in this process and leaves the kernel
// forwarding. Peers wait failover.RestartGrace for the next agent, so long as the node answers.
func (r *Replica) Suspend() error {
	defer r.namespace.close()
	r.stopWorkers()
	r.sessions.endpoint.Detach(failover.RestartGrace)
	p, held := r.watcher.holding()
	lifetime := r.watcher.lifetime(true)
	r.watcher.stop(func(h *failover.Heartbeat) {
		h.Restarting = true
		held = h.Held
	})
	if p == nil {
		return nil
	}
	return r.lease(p, held, lifetime)
}

// Leave hands the replica's egress IPs to its peers and destroys it.
func (r *Replica) Leave() error {
	r.watcher.stop(func(h *failover.Heartbeat) { h.Eligible, h.Held = false, 0 })
	r.stopWorkers()
	r.sessions.endpoint.Close()
	r.namespace.close()
	return Destroy(r.config.Path)
}

func (r *Replica) stopWorkers() {
	r.cancel()
	r.workers.Wait()
}
