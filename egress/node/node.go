// Package node is each node's part of egress. It runs the replicas and bfdPorts that the stored
// plans put on this node, announces their routes, and reports on them in the plans' ConfigMaps.
//
// It touches those ConfigMaps in the API server, the replicas' network namespaces, and the node's port in the join Subnet.
// It reaches Open vSwitch and BGP through the interfaces in its Config.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/notice"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/replica"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/kube"
)

const (
	repairInterval = 5 * time.Second
	switchTimeout  = 5 * time.Second
	// hostLinkPrefix starts the names of the node's ends of the internal interfaces.
	hostLinkPrefix = "we"
)

// LogicalPort is a logical port on this node, and the veth pair behind it.
type LogicalPort struct {
	Port, VPC string
	// Interface is the pair's end in the node's namespace, and Netns the path of the other end's.
	Interface, Netns string
	MAC              net.HardwareAddr
}

// Switch is the node's virtual switch.
type Switch interface {
	Attach(ctx context.Context, port LogicalPort) error
	// Detach unbinds an interface, if it is attached.
	Detach(ctx context.Context, iface string) error
	// Interfaces lists those that Attach has attached, also in an earlier process.
	Interfaces(ctx context.Context) ([]string, error)
	MTU() int
	// Steer sends the traffic for some next hops, behind the router port with the MAC router, to another MAC until OVN does.
	// It reports whether OVN has yet to, and does not block.
	Steer(router net.HardwareAddr, hops []netip.Addr, to net.HardwareAddr) (behind bool)
	// ProviderPort finds the bridge that has the node's interface, and returns a port of it on a VLAN or, with 0, untagged.
	// If no bridge has the interface the result is empty, unless claim is set: then it makes such a bridge.
	ProviderPort(ctx context.Context, iface string, vlan int, claim bool) (device string, err error)
	// PruneProviderPorts removes all such devices but those in keep.
	PruneProviderPorts(ctx context.Context, keep []string) error
}

// Hosts are the cluster's own machines: Addrs holds their addresses and Ports the TCP ports of Weft's servers, both in order.
type Hosts = replica.Hosts

// Config configures a Runner.
type Config struct {
	Name string
	Kube *kube.Client
	// Namespace holds the ConfigMaps.
	Namespace string
	Switch    Switch
	// Netns is the path of the namespace that has the node's port in the join Subnet; empty means the process's own.
	Netns string
	// NetnsDir is where network namespaces are bound, as in /run/netns.
	NetnsDir string
	// Southbound lists the database's endpoints. A replica that cannot reach any knows that its node is cut off.
	Southbound string
	// ShowSessions adds a list of BFD sessions to the agent's reports, until remove is called.
	ShowSessions func(owner string, list func() []bfd.Status) (remove func())
	BGP          BGP
	// Hosts, if set, is asked every few seconds. No replica forwards to their ports, or from their addresses.
	Hosts  func() Hosts
	Logger *slog.Logger
}

// Runner runs the replicas and bfdPorts that the stored plans put on one node.
type Runner struct {
	config  Config
	plans   *kube.Cache[*corev1.ConfigMap]
	notices *notice.Board
	replan  kube.Trigger
	// changed asks for the reports to be written again, and moved for the BGP routes to be announced again.
	changed, moved kube.Trigger

	// announced holds the owners that BGP knows.
	announced map[string]bool

	mu sync.Mutex
	// instances is keyed by the name of the ConfigMap, which is also the namespace's. Only Run changes it.
	instances map[string]*instance
}

// instance is a replica or a bfdPort on this node.
type instance struct {
	// One of the two is set, unless its namespace could not be opened.
	replica *replica.Replica
	port    *replica.Port
	// text is the plan as stored, and document the same decoded.
	text     string
	document store.Document
	err      error
	// hideSessions is set once the sessions are shown.
	hideSessions func()
}

type running interface {
	Sessions() []bfd.Status
	Suspend() error
	Leave() error
}

func (inst *instance) running() running {
	switch {
	case inst.replica != nil:
		return inst.replica
	case inst.port != nil:
		return inst.port
	default:
		return nil
	}
}

// New starts watching the plans until ctx ends.
func New(ctx context.Context, config Config) *Runner {
	r := &Runner{
		config: config, replan: kube.NewTrigger(), changed: kube.NewTrigger(), moved: kube.NewTrigger(), instances: map[string]*instance{},
	}
	r.plans = config.Kube.Informers.ConfigMaps(ctx, kube.Filter{Namespace: config.Namespace, Labels: store.Label})
	r.notices = notice.New(notice.Config{Netns: config.Netns, Stored: r.storedGateway, Steer: config.Switch.Steer, Logger: config.Logger})
	r.plans.Notify(func() {
		r.replan.Fire()
		r.changed.Fire()
	})
	return r
}

// Start adopts the replicas that an earlier agent left, and returns once BGP knows their routes.
func (r *Runner) Start(ctx context.Context) error {
	if err := kube.WaitForSync(ctx, r.plans); err != nil {
		return err
	}
	r.sync(ctx, true)
	r.announceRoutes()
	return nil
}

// Run serves until ctx ends, and then leaves the replicas forwarding for the next agent. Call it after Start.
func (r *Runner) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	tasks.Go(func() { r.keepReporting(ctx) })
	tasks.Go(func() { r.notices.Run(ctx) })
	repair := time.NewTicker(repairInterval)
	defer repair.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-r.replan:
			r.sync(ctx, false)
		case <-repair.C:
			r.sync(ctx, true)
		case <-r.moved:
		}
		r.announceRoutes()
	}
	tasks.Wait()
	for name, inst := range r.instances {
		if running := inst.running(); running != nil {
			r.warnIf(running.Suspend(), "cannot prepare an egress replica for a restart", name)
		}
	}
	return nil
}

func (r *Runner) warnIf(err error, message, name string) {
	if err != nil {
		r.config.Logger.Warn(message, "plan", name, "error", err)
	}
}

// sync applies the plans that changed or, to repair drift, everything.
func (r *Runner) sync(ctx context.Context, everything bool) {
	wanted := map[string]bool{}
	for _, object := range r.plans.List() {
		inst, text := r.instances[object.Name], planText(object)
		if inst != nil && inst.text == text {
			wanted[object.Name] = true
			if everything {
				r.apply(ctx, object.Name, *inst)
			}
			continue
		}
		d, err := store.Decode(object)
		// If a plan cannot be read, its replica keeps running as it is.
		wanted[object.Name] = err != nil || d.RunsOn(r.config.Name)
		r.warnIf(err, "passing over an egress plan", object.Name)
		if err == nil && wanted[object.Name] {
			var next instance
			if inst != nil {
				next = *inst
			}
			next.text, next.document = text, d
			r.apply(ctx, object.Name, next)
		}
	}
	unwanted := slices.Collect(maps.Keys(r.instances))
	if everything {
		unwanted = append(unwanted, r.leftovers(ctx)...)
	}
	slices.Sort(unwanted)
	for _, name := range slices.Compact(unwanted) {
		if !wanted[name] {
			r.warnIf(r.remove(ctx, name), "cannot remove an egress replica", name)
		}
	}
	if everything {
		r.pruneProviderPorts(ctx, wanted)
	}
}

// storedGateway returns the gateway's plan in the ConfigMap with a name, or "".
func (r *Runner) storedGateway(name string) string {
	if object, found := r.plans.Get(r.config.Namespace, name); found {
		return object.Data[store.KeyGateway]
	}
	return ""
}

// planText returns the plan in a ConfigMap, as it is stored.
func planText(object *corev1.ConfigMap) string {
	return object.Data[store.KeyGateway] + object.Data[store.KeyPort]
}

// pruneProviderPorts removes the provider ports that no replica uses. It does nothing while some replica's uplink is unknown.
func (r *Runner) pruneProviderPorts(ctx context.Context, wanted map[string]bool) {
	var keep []string
	for name, runs := range wanted {
		switch inst := r.instances[name]; {
		case !runs:
		case inst == nil || inst.err != nil && !errors.As(inst.err, new(plan.Fault)):
			return
		case inst.replica != nil:
			keep = append(keep, inst.replica.Parent())
		}
	}
	ctx, cancel := context.WithTimeout(ctx, switchTimeout)
	defer cancel()
	_ = r.config.Switch.PruneProviderPorts(ctx, keep) // the next repair tries again
}

func hostLinkName(name string) string { return hostLinkPrefix + strings.TrimPrefix(name, store.Prefix) }

// apply sets up an instance. It works on a copy and then replaces the published one, so that readers need the lock only to fetch it.
func (r *Runner) apply(ctx context.Context, name string, inst instance) {
	err := r.setUp(ctx, name, &inst)
	if ctx.Err() != nil {
		err = inst.err
	}
	if fmt.Sprint(err) != fmt.Sprint(inst.err) {
		r.warnIf(err, "cannot set up an egress replica", name)
	}
	inst.err = err
	if inst.hideSessions == nil && inst.running() != nil {
		inst.hideSessions = r.config.ShowSessions(inst.document.Owner().String(), inst.running().Sessions)
	}
	r.mu.Lock()
	r.instances[name] = &inst
	r.mu.Unlock()
	r.changed.Fire()
}

func (r *Runner) setUp(ctx context.Context, name string, inst *instance) (err error) {
	port := LogicalPort{Interface: hostLinkName(name), Netns: filepath.Join(r.config.NetnsDir, name)}
	config := replica.Config{
		Node: r.config.Name, Path: port.Netns, Host: netns.None(), HostLink: port.Interface,
		NodeNetwork: nodeNetworkProbe(r.config.Southbound), Hosts: r.config.Hosts, Logger: r.config.Logger,
		Bridge: func(iface string, vlan int, claim bool) (string, error) {
			ctx, cancel := context.WithTimeout(ctx, switchTimeout)
			defer cancel()
			return r.config.Switch.ProviderPort(ctx, iface, vlan, claim)
		},
		Announced: func(p *plan.Plan, holder failover.Heartbeat) { r.notices.Post(name, p, holder) },
		Changed: func() {
			r.changed.Fire()
			r.moved.Fire()
		},
	}
	if p := inst.document.Gateway; p != nil {
		port.Port, port.VPC, port.MAC = p.PortName(r.config.Name), p.VPC, p.InternalMAC(plan.ReplicaID(r.config.Name))
		if inst.replica == nil {
			config.Logger = config.Logger.With("gateway", p.Namespace+"/"+p.Name)
			inst.replica, err = replica.Open(config)
		}
		if err == nil {
			err = inst.replica.Apply(p, r.config.Switch.MTU())
		}
	} else {
		p := inst.document.Port
		port.Port, port.VPC, port.MAC = p.PortName(), p.VPC, p.MAC()
		if inst.port == nil {
			inst.port, err = replica.OpenPort(config)
		}
		if err == nil {
			err = inst.port.Apply(p, r.config.Switch.MTU())
		}
	}
	// A replica without its uplink is attached all the same, so that it can tell its peers that it is ineligible.
	if err != nil && !errors.As(err, new(plan.Fault)) {
		return err
	}
	// The replica goes on using ctx, through config.Bridge.
	bounded, cancel := context.WithTimeout(ctx, switchTimeout)
	defer cancel()
	return errors.Join(err, r.config.Switch.Attach(bounded, port))
}

// leftovers names the namespaces and ports that exist, whoever made them.
func (r *Runner) leftovers(ctx context.Context) (names []string) {
	entries, _ := os.ReadDir(r.config.NetnsDir) // the folder is absent until the first namespace is made
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), store.Prefix) {
			names = append(names, entry.Name())
		}
	}
	attached, _ := r.config.Switch.Interfaces(ctx) // the next repair looks again
	for _, iface := range attached {
		names = append(names, store.Prefix+strings.TrimPrefix(iface, hostLinkPrefix))
	}
	return names
}

func (r *Runner) remove(ctx context.Context, name string) (err error) {
	r.mu.Lock()
	inst := r.instances[name]
	delete(r.instances, name)
	r.mu.Unlock()
	if inst != nil && inst.running() != nil {
		inst.hideSessions()
		err = inst.running().Leave()
	} else {
		err = replica.Destroy(filepath.Join(r.config.NetnsDir, name))
	}
	ctx, cancel := context.WithTimeout(ctx, switchTimeout)
	defer cancel()
	return errors.Join(err, r.config.Switch.Detach(ctx, hostLinkName(name)))
}

func (r *Runner) snapshot() map[string]*instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.instances)
}
