// Package replica runs one gateway's forwarder on a node: a network namespace
// with an interface in the VPC, an interface on the external network and kernel SNAT between
// them. The namespace outlives the agent. The egress IPs' addresses do not: they
// expire unless renewed, so a replica whose agent is dead stops answering for
// what a peer has taken over.
package replica

import (
	"context"
	"errors"
	"log/slog"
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
	// minLease leaves room for late renewals, and for the kernel's rounding to seconds.
	minLease = 4 * time.Second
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
	// NodeNetwork returns nil if something across the node network answers.
	NodeNetwork func(context.Context) error
	// Bridge is nil on a node without Open vSwitch.
	Bridge Bridge
	// Hosts, if set, is asked at each Apply.
	Hosts func() Hosts
	// Changed is called when Status may have changed. It must not block.
	Changed func()
	Logger  *slog.Logger
}

// Replica is a running replica. Apply, Parent, Suspend and Leave are for one goroutine; Status is for any.
type Replica struct {
	config   Config
	space    *space
	watcher  *watcher
	firewall firewall
	sessions *sessions
	// parent names the node's device beneath the external interface.
	parent string

	renew, sweep chan struct{}
	cancel       context.CancelFunc
	workers      sync.WaitGroup

	// kernel orders the changes of devices, addresses and routes.
	kernel sync.Mutex

	// fitted is the plan last given to Apply, as a kernel without IPv6 runs it.
	given, fitted *plan.Plan
}

// Open creates the namespace, or adopts the one that an earlier agent left. Nothing happens until Apply.
func Open(config Config) (*Replica, error) {
	space, err := openSpace(config.Path, config.Host, true)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &Replica{config: config, space: space, cancel: cancel, renew: make(chan struct{}, 1), sweep: make(chan struct{}, 1)}
	r.watcher = &watcher{node: config.Node, probeNodeNetwork: config.NodeNetwork, log: config.Logger, changed: func() {
		wake(r.renew)
		config.Changed()
	}}
	r.sessions = newSessions(space.ns, func(s bfd.Status) {
		if lostGateway(s) {
			r.watcher.stepAside()
		}
		config.Changed()
	})
	r.workers.Go(func() { r.keepAddresses(ctx) })
	r.workers.Go(func() { r.sweepConnections(ctx) })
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
// says what to mend on the node.
func (r *Replica) Apply(p *plan.Plan, mtu int) error {
	p, err := r.forThisKernel(p)
	if err != nil {
		return err
	}
	var parent netlink.Link
	var outsideErr error
	if mine, _ := p.Replica(r.config.Node); !p.Outside.ViaNode {
		// Open vSwitch can take longer than a lease lasts, so this comes before the lock.
		parent, outsideErr = r.space.findParent(mine.Uplink, r.config.Bridge)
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
	if err := errors.Join(r.space.setSysctls(), namespaces.Sysctl(r.space.ns, conntrackSysctls)); err != nil {
		return err
	}
	if err := r.space.ensureInside(r.config.HostLink, p.InternalMAC(self), mtu); err != nil {
		return err
	}
	if err := errors.Join(r.space.ensureNextHopLinks(p, self), r.ensureSockets(failover.Internal, insideLink)); err != nil {
		return err
	}
	// Without its uplink a replica still runs, to tell its peers that it is ineligible.
	if parent != nil {
		outsideErr = r.ensureOutside(p, parent)
	}
	if errors.As(outsideErr, new(plan.Fault)) {
		r.parent, outsideErr = "", errors.Join(outsideErr, r.space.removeOutside())
	}
	held, err := r.space.heldEgressIPs(p)
	if err != nil {
		return err
	}
	r.watcher.configure(p, held)
	wake(r.renew)
	return errors.Join(outsideErr, r.setSessions())
}

func (r *Replica) ensureOutside(p *plan.Plan, parent netlink.Link) error {
	r.parent = parent.Attrs().Name
	device, err := r.space.ensureOutside(p, r.config.Node, parent)
	if err != nil {
		return err
	}
	return errors.Join(r.ensureSockets(failover.External, device), r.space.ensureRoutes(p))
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
	if reflect.DeepEqual(want, r.firewall) && r.space.hasFirewall() {
		return nil
	}
	if err := r.space.setFirewall(want); err != nil {
		return err
	}
	r.firewall = want
	wake(r.sweep)
	return nil
}

func (r *Replica) ensureSockets(iface failover.Interface, name string) error {
	link, err := findLink(r.space.links, name)
	if link == nil || r.watcher.boundTo(iface, link.Attrs().Index, link.Attrs().HardwareAddr) {
		return err
	}
	sockets, err := openSockets(r.space.ns, name)
	if err == nil {
		r.watcher.setSockets(iface, sockets)
	}
	return err
}

// keepAddresses makes the kernel answer for the egress IPs that the watcher holds, a few seconds at a time.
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
			err = errors.Join(r.lease(p, held, max(minLease, watchConfig(p, r.config.Node).Hold())), r.setSessions())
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
	changed, err := r.space.setAddresses(wantedBindings(p, r.config.Node, held, lifetime))
	if p.Outside.MAC != "" {
		err = errors.Join(err, r.space.setMAC(outsideLink, p.ForwardingMAC(plan.ReplicaID(r.config.Node), held != 0)))
	}
	if changed && !p.Outside.ViaNode {
		err = errors.Join(err, r.space.ensureRoutes(p))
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
		r.kernel.Lock() // an Apply that asked for the sweep has yet to put its plan in force
		p, held := r.watcher.holding()
		r.kernel.Unlock()
		if p == nil {
			continue
		}
		if err := r.space.forgetStaleFlows(p, held); err != nil {
			r.config.Logger.Warn("cannot sweep an egress replica's connections", "error", err)
		}
	}
}

// Suspend stops the replica's part in this process and leaves the kernel
// forwarding. Peers wait failover.RestartGrace for the next agent, so long as the node answers.
func (r *Replica) Suspend() error {
	defer r.space.close()
	r.stopWorkers()
	r.sessions.endpoint.Detach(failover.RestartGrace)
	p, held := r.watcher.holding()
	r.watcher.stop(func(h *failover.Heartbeat) { h.Restarting, held = true, h.Held })
	if p == nil {
		return nil
	}
	return r.lease(p, held, failover.RestartGrace)
}

// Leave hands the replica's egress IPs to its peers and destroys it.
func (r *Replica) Leave() error {
	r.watcher.stop(func(h *failover.Heartbeat) { h.Eligible, h.Held = false, 0 })
	r.stopWorkers()
	r.sessions.endpoint.Close()
	r.space.close()
	return Destroy(r.config.Path)
}

func (r *Replica) stopWorkers() {
	r.cancel()
	r.workers.Wait()
}
