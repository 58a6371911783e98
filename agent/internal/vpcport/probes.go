package vpcport

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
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
	// ControlPlane holds addresses that the node must go on reaching, whatever pod has them too.
	ControlPlane []netip.Addr
	// Warn records an Event.
	Warn func(pod *corev1.Pod, reason, message string)
}

// Probes routes the kubelet's connections to pods in tenants' VPCs through the node's ports.
// The kernel carries them, so a probe's result is the pod's own, and needs no agent.
// It is safe for concurrent use.
type Probes struct {
	ProbeConfig
	mu     sync.Mutex
	faults map[types.UID]probeFault
	// bare says that the last Sync left nothing on the node.
	bare bool
}

// NewProbes returns Probes whose first Sync takes over what an earlier agent left.
func NewProbes(config ProbeConfig) *Probes { return &Probes{ProbeConfig: config} }

func needsProbeRoute(pod *corev1.Pod, record *network.Record) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return record.Vpc != network.DefaultVpc && record.PodUID == pod.UID && !ended && len(probedPorts(pod)) > 0
}

// Admit is a podport.ReadinessCheck. It returns once the pod's first probe will reach it, and refuses
// a pod whose probes would reach another tenant's.
func (p *Probes) Admit(ctx context.Context, pod *corev1.Pod, record *network.Record) error {
	if !needsProbeRoute(pod, record) {
		return nil
	}
	if _, err := p.Ports.Ensure(ctx, record.Vpc); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	broken, err := p.sync(ctx)
	if fault := p.faults[pod.UID]; fault.contested {
		return errors.New(fault.message)
	}
	return errors.Join(broken[record.Vpc], err)
}

// Sync brings the node's routes in line with its pods.
func (p *Probes) Sync(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	broken, err := p.sync(ctx)
	for _, vpc := range slices.Sorted(maps.Keys(broken)) {
		err = errors.Join(err, broken[vpc])
	}
	return err
}

// sync returns the trouble of single VPCs apart, since it holds up no other.
func (p *Probes) sync(ctx context.Context) (broken map[string]error, err error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	pods := p.probedPods()
	if len(pods) == 0 && p.bare {
		return nil, nil
	}
	p.bare = false
	node, err := openProbeRoutes(p.Ports.NodeNS)
	if err != nil {
		return nil, err
	}
	defer node.Close()
	kept, err := p.keptRanges(node)
	if err != nil {
		return nil, err
	}
	plan := planProbes(pods, kept, node.leadsInto)
	p.report(pods, plan.faults)

	broken, links := map[string]error{}, map[string]*probeLink{}
	for _, vpc := range slices.Compact(slices.Sorted(maps.Values(plan.vpcs))) {
		planned, err := p.Ports.hold(ctx, vpc)
		if err == nil {
			links[vpc], err = node.ensureLink(vpc, p.Ports.NamespacePrefix+vpc, planned.probes)
		}
		if err != nil {
			broken[vpc] = fmt.Errorf("lead probes into Vpc %q: %w", vpc, err)
		}
	}
	err = node.apply(plan.vpcs, links)
	p.bare = err == nil && len(pods) == 0
	return broken, err
}

func (p *Probes) probedPods() (pods []probedPod) {
	for _, pod := range p.Cluster.AllPods() {
		if record, err := p.Cluster.Record(network.PodRecordName(pod.Namespace, pod.Name)); err == nil && needsProbeRoute(pod, record) {
			pods = append(pods, probedPod{pod, record, probedPorts(pod)})
		}
	}
	return pods
}

func (p *Probes) keptRanges(node *probeRoutes) (kept []keptRange, err error) {
	model := p.Ports.Model()
	keep := func(what string, prefixes ...netip.Prefix) {
		for _, prefix := range prefixes {
			kept = append(kept, keptRange{prefix.Masked(), what})
		}
	}
	keep("the Services' range", model.Config.ServiceCIDR...)
	for _, subnet := range model.Vpcs[network.DefaultVpc].Subnets {
		keep("a Subnet of the default VPC", subnet.Prefixes()...)
	}
	for _, addr := range p.ControlPlane {
		keep("a host of the control plane", ipnet.Host(addr))
	}
	own, err := veth.Dump(func() ([]netlink.Addr, error) { return node.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the node's addresses: %w", err)
	}
	for _, addr := range own {
		keep("a network that the node is on", ipnet.Prefix(addr.IPNet))
	}
	return kept, nil
}

func (p *Probes) report(pods []probedPod, faults map[types.UID]probeFault) {
	for _, probed := range pods {
		if fault, found := faults[probed.pod.UID]; found && fault != p.faults[probed.pod.UID] {
			p.Warn(probed.pod, fault.reason, fault.message)
		}
	}
	p.faults = faults
}
