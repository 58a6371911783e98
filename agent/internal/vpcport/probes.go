package vpcport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/internal/problem"
)

// Cluster is the node's view of its pods. Its caches must have synced.
type Cluster interface {
	AllPods() []*corev1.Pod
	Record(name string) (*network.Record, error)
}

// ProbeConfig holds the inputs of a node's Probes.
type ProbeConfig struct {
	Ports   *Ports
	Cluster Cluster
	// APIServer, if valid, is the address at which the agent reaches it.
	APIServer netip.Addr
	// Nodes returns the addresses of all nodes.
	Nodes func() []netip.Addr
	// Namespace returns a namespace, if it exists.
	Namespace func(name string) (*corev1.Namespace, bool)
	// Warn records an Event.
	Warn func(pod *corev1.Pod, reason, message string)
}

// Probes routes the kubelet's connections to pods in tenants' VPCs through the node's ports.
// The kernel carries them, so a probe's result is the pod's own, and needs no agent.
// It is safe for concurrent use.
type Probes struct {
	ProbeConfig
	mu      sync.Mutex
	kubelet kubelet
	faults  map[types.UID]probeFault
	// routed remembers the pods whose probes were led into a VPC.
	routed map[types.UID]routedPod
	// claimed has the addresses of tenants' pods in the latest plan. It is nil until there is one.
	claimed atomic.Pointer[[]netip.Addr]
	// bare says that the last Sync left nothing on the node.
	bare bool
}

// departureGrace outlasts the hooks and probes of a pod that was deleted by force.
const departureGrace = time.Minute

type routedPod struct {
	probedPod
	seen time.Time
}

// NewProbes returns Probes whose first Sync takes over what an earlier agent left.
func NewProbes(config ProbeConfig) *Probes {
	return &Probes{ProbeConfig: config, routed: map[types.UID]routedPod{}}
}

// Admit is a podport.ReadinessCheck. It returns once the pod's first probe will reach it, and refuses
// a pod for which the kubelet would connect to anything else.
func (p *Probes) Admit(ctx context.Context, pod *corev1.Pod, record *network.Record) error {
	probing := network.ProbingOf(pod, record.Addrs())
	if fault, found := p.foreignHost(pod, probing); found {
		return errors.New(fault.message)
	}
	if len(probing.Ports) == 0 {
		return nil
	}
	if record.Vpc != network.DefaultVpc {
		if _, err := p.Ports.Ensure(ctx, record.Vpc); err != nil {
			return err
		}
	} else if !p.sharesAddress(record) {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	broken, err := p.sync(ctx)
	if fault, found := p.faults[pod.UID]; found {
		return errors.New(fault.message)
	}
	return errors.Join(broken[record.Vpc], err)
}

// sharesAddress reports whether a tenant's pod has or had a claim to an address of record's. It spares other pods of
// the default VPC the wait for a Sync, and so for tenants' ports.
func (p *Probes) sharesAddress(record *network.Record) bool {
	claimed := p.claimed.Load()
	return claimed == nil || slices.ContainsFunc(record.Addrs(), func(addr netip.Addr) bool { return slices.Contains(*claimed, addr) })
}

// foreignHost finds a probe or a hook that names a host which the pod's namespace may not.
func (p *Probes) foreignHost(pod *corev1.Pod, probing network.Probing) (probeFault, bool) {
	ns := network.Namespace{Name: pod.Namespace}
	if object, ok := p.Namespace(pod.Namespace); ok {
		ns.Labels = object.Labels
	}
	if err := probing.CheckHosts(ns); err != nil {
		return probeFault{"ForeignProbe", err.Error()}, true
	}
	return probeFault{}, false
}

// Sync brings the node's routes in line with its pods.
func (p *Probes) Sync(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	broken, err := p.sync(ctx)
	for _, vpc := range slices.Sorted(maps.Keys(broken)) {
		err = errors.Join(err, broken[vpc])
	}
	if slices.ContainsFunc(p.Cluster.AllPods(), isProbedUnderCap) {
		err = cmp.Or(err, p.kubelet.prepare(ctx, p.Ports.Now()))
	}
	return err
}

// isProbedUnderCap reports whether a pod needs the kubelet's mark in the default VPC too, for its probes to pass its queues.
func isProbedUnderCap(pod *corev1.Pod) bool {
	var problems problem.List
	// A value that cannot be read may leave an earlier cap in force.
	capped := network.PodBandwidth(pod.Annotations, bitrate.Caps{}, problems.For(problem.Ref{})).Any() || len(problems) > 0
	return capped && network.NeedsAddress(pod) && len(network.ProbingOf(pod, nil).Ports) > 0
}

// sync returns the trouble of single VPCs apart, since it holds up no other.
func (p *Probes) sync(ctx context.Context) (broken map[string]error, err error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	pods, faults := p.probedPods()
	var claimed []netip.Addr
	for _, probed := range pods {
		if probed.isTenants() {
			claimed = append(claimed, probed.record.Addrs()...)
		}
	}
	p.claimed.Store(&claimed)
	if len(claimed) == 0 && p.bare {
		p.report(faults)
		return nil, nil
	}
	p.bare = false
	if len(claimed) > 0 {
		if err := p.kubelet.prepare(ctx, p.Ports.Now()); err != nil {
			return nil, err
		}
	}
	node, err := openProbeRoutes(p.Ports.NodeNS)
	if err != nil {
		return nil, err
	}
	defer node.Close()
	kept, err := p.keptRanges(node)
	if err != nil {
		return nil, err
	}
	plan := planProbes(pods, kept, node.holds)
	for _, probed := range pods {
		switch fault, found := plan.faults[probed.pod.UID]; {
		case probed.departed:
		case found:
			faults[probed.pod.UID] = fault
		case probed.isTenants():
			p.routed[probed.pod.UID] = routedPod{probed, p.Ports.Now()}
		}
	}
	p.report(faults)

	broken, links := map[string]error{}, map[string]*probeLink{}
	for _, vpc := range slices.Compact(slices.Sorted(maps.Values(plan.vpcs))) {
		if vpc == nowhere {
			continue
		}
		planned, err := p.Ports.hold(ctx, vpc)
		if err == nil {
			links[vpc], err = node.ensureLink(vpc, p.Ports.NamespacePrefix+vpc, planned.probes)
		}
		if err != nil {
			broken[vpc] = fmt.Errorf("lead probes into Vpc %q: %w", vpc, err)
		}
	}
	err = node.apply(plan.vpcs, links)
	p.bare = err == nil && len(claimed) == 0
	return broken, err
}

// probedPods includes those that have lately departed. The faults are those of pods that name a host.
func (p *Probes) probedPods() (pods []probedPod, faults map[types.UID]probeFault) {
	faults, live := map[types.UID]probeFault{}, map[types.UID]bool{}
	for _, pod := range p.Cluster.AllPods() {
		if !network.NeedsAddress(pod) {
			delete(p.routed, pod.UID) // The kubelet has finished with it.
			continue
		}
		record, err := p.Cluster.Record(network.PodRecordName(pod.Namespace, pod.Name))
		if err != nil || record.PodUID != pod.UID {
			continue
		}
		live[pod.UID] = true
		probing := network.ProbingOf(pod, record.Addrs())
		if fault, found := p.foreignHost(pod, probing); found {
			faults[pod.UID] = fault
		}
		if len(probing.Ports) > 0 {
			pods = append(pods, probedPod{pod: pod, record: record, probing: probing})
		}
	}
	for uid, last := range p.routed {
		switch {
		case live[uid]:
		case p.Ports.Now().Sub(last.seen) > departureGrace:
			delete(p.routed, uid)
		default:
			last.departed = true
			pods = append(pods, last.probedPod)
		}
	}
	return pods, faults
}

func (p *Probes) keptRanges(node *probeRoutes) (kept []keptRange, err error) {
	keep := func(what string, prefixes ...netip.Prefix) {
		for _, prefix := range prefixes {
			kept = append(kept, keptRange{prefix.Masked(), what})
		}
	}
	keepHosts := func(what string, addrs ...netip.Addr) {
		for _, addr := range addrs {
			if addr.IsValid() {
				keep(what, ipnet.Host(addr))
			}
		}
	}
	own, err := veth.Dump(func() ([]netlink.Addr, error) { return node.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the node's addresses: %w", err)
	}
	for _, addr := range own {
		keepHosts("the node itself", ipnet.Prefix(addr.IPNet).Addr())
	}
	keep("the node itself", netip.MustParsePrefix("127.0.0.0/8"))
	keepHosts("the API server", p.APIServer)
	keepHosts("the API server", p.kubelet.servers...)
	if !p.kubelet.builtIn() {
		return kept, nil
	}
	model, needs := p.Ports.Model(), ", which "+p.kubelet.name+" must go on reaching"
	keepHosts("another node"+needs, p.Nodes()...)
	keep("the Services' range"+needs, model.Config.ServiceCIDR...)
	for _, subnet := range model.Vpcs[network.DefaultVpc].Subnets {
		keep("a Subnet of the default VPC"+needs, subnet.Prefixes()...)
	}
	return kept, nil
}

func (p *Probes) report(faults map[types.UID]probeFault) {
	for _, pod := range p.Cluster.AllPods() {
		if fault, found := faults[pod.UID]; found && fault != p.faults[pod.UID] {
			p.Warn(pod, fault.reason, fault.message)
		}
	}
	p.faults = faults
}
