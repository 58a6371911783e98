package vpcport

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weftnet/weft/internal/network"
)

// probedPod is a pod in a tenant's VPC that the kubelet connects to.
type probedPod struct {
	pod    *corev1.Pod
	record *network.Record
	ports  []uint16
}

// probedPorts returns the ports at which the kubelet dials the pod's own address, for probes and for HTTP hooks.
func probedPorts(pod *corev1.Pod) (ports []uint16) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		add := func(host string, port intstr.IntOrString) {
			if number := portNumber(container, port); host == "" && number != 0 {
				ports = append(ports, number)
			}
		}
		for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
			switch {
			case probe == nil:
			case probe.HTTPGet != nil:
				add(probe.HTTPGet.Host, probe.HTTPGet.Port)
			case probe.TCPSocket != nil:
				add(probe.TCPSocket.Host, probe.TCPSocket.Port)
			case probe.GRPC != nil:
				add("", intstr.FromInt32(probe.GRPC.Port))
			}
		}
		if hooks := container.Lifecycle; hooks != nil {
			for _, hook := range []*corev1.LifecycleHandler{hooks.PostStart, hooks.PreStop} {
				if hook != nil && hook.HTTPGet != nil {
					add(hook.HTTPGet.Host, hook.HTTPGet.Port)
				}
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func portNumber(container corev1.Container, port intstr.IntOrString) uint16 {
	for _, named := range container.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			return uint16(named.ContainerPort)
		}
	}
	return uint16(port.IntValue())
}

// keptRange holds addresses that already mean something to the node.
type keptRange struct {
	prefix netip.Prefix
	what   string
}

// probeFault is why a pod's probes do not reach it.
type probeFault struct {
	reason, message string
	// contested says that they would reach another tenant's pod, so this one must not run.
	contested bool
}

// probePlan says which VPC each of the kubelet's destinations is in.
type probePlan struct {
	vpcs   map[netip.AddrPort]string
	faults map[types.UID]probeFault
}

// planProbes gives a destination that two VPCs want to the one that holds it, or else to the older pod.
func planProbes(pods []probedPod, kept []keptRange, holds func(vpc string, destination netip.AddrPort) bool) probePlan {
	plan := probePlan{vpcs: map[netip.AddrPort]string{}, faults: map[types.UID]probeFault{}}
	slices.SortStableFunc(pods, func(a, b probedPod) int { return a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time) })
	var holders, others []probedPod
	for _, p := range pods {
		if slices.ContainsFunc(p.destinations(p.record.Addrs()), func(d netip.AddrPort) bool { return holds(p.record.Vpc, d) }) {
			holders = append(holders, p)
		} else {
			others = append(others, p)
		}
	}
	for _, p := range slices.Concat(holders, others) {
		plan.add(p, kept)
	}
	return plan
}

func (p probedPod) destinations(addrs []netip.Addr) (all []netip.AddrPort) {
	for _, addr := range addrs {
		for _, port := range p.ports {
			all = append(all, netip.AddrPortFrom(addr, port))
		}
	}
	return all
}

func (plan probePlan) add(p probedPod, kept []keptRange) {
	var addrs []netip.Addr
	for _, addr := range p.record.Addrs() {
		at := slices.IndexFunc(kept, func(k keptRange) bool { return k.prefix.Contains(addr) })
		if at < 0 {
			addrs = append(addrs, addr)
			continue
		}
		plan.faults[p.pod.UID] = probeFault{reason: "UnreachableProbe", message: fmt.Sprintf(
			"the kubelet's probes of %s are ambiguous, and do not reach this pod: to its node that address is part of %s, %s; "+
				"use exec probes, or a Subnet outside that range", addr, kept[at].prefix, kept[at].what)}
	}
	destinations := p.destinations(addrs)
	for _, destination := range destinations {
		if vpc, taken := plan.vpcs[destination]; taken && vpc != p.record.Vpc {
			plan.faults[p.pod.UID] = probeFault{reason: "AmbiguousProbe", contested: true, message: fmt.Sprintf(
				"the kubelet's probes of %s would be ambiguous: a pod of another VPC on this node is probed at the same address and port. "+
					"This pod waits until that one has gone; give it another address, probe port or node, or exec probes", destination)}
			return
		}
	}
	for _, destination := range destinations {
		plan.vpcs[destination] = p.record.Vpc
	}
}
