// Package hostport turns the hostPorts of one node's pods into frontends. Each is served as a
// node port with externalTrafficPolicy: Local would be, with the pod as its one backend. It does no I/O.
package hostport

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/network"
)

// Of returns the ports of a pod that have a hostPort. The scheduler reserves none for init containers that end.
func Of(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	if pod.Spec.HostNetwork {
		return nil
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	for _, container := range slices.Concat(sidecars, pod.Spec.Containers) {
		for _, port := range container.Ports {
			if port.HostPort != 0 {
				port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// Node is what a hostPort must fit in with.
type Node struct {
	// Addresses are those that take node ports.
	Addresses []netip.Addr
	// Holder describes what else has a port, or returns "". The unspecified address stands for all of Addresses.
	Holder func(corev1.Protocol, netip.AddrPort) string
}

// Pod is one that has its addresses.
type Pod struct {
	*corev1.Pod
	Record *network.Record
}

// Mapping is the outcome for one Pod.
type Mapping struct {
	Pod
	Frontends []servicemap.Frontend
	// Refusals say which hostPorts are not served, and why.
	Refusals []string
}

type protocolPort struct {
	protocol corev1.Protocol
	number   uint16
}

type planner struct {
	Node
	taken map[protocolPort][]netip.Addr
}

// Plan maps the TCP and UDP hostPorts. Of two pods that ask for one, the older gets it.
func Plan(node Node, pods []Pod) (mappings []Mapping) {
	p := planner{node, map[protocolPort][]netip.Addr{}}
	for _, pod := range slices.SortedFunc(slices.Values(pods), func(a, b Pod) int { return objectmeta.OldestFirstByKey(a.Pod, b.Pod) }) {
		m := Mapping{Pod: pod}
		for _, port := range Of(pod.Pod) {
			if port.Protocol == corev1.ProtocolSCTP {
				continue
			}
			if err := p.add(&m, port); err != nil {
				m.Refusals = append(m.Refusals, fmt.Sprintf("hostPort %d/%s is not served: %v", port.HostPort, port.Protocol, err))
			}
		}
		mappings = append(mappings, m)
	}
	return mappings
}

// add serves a port in each family where it can, and returns why not in another.
func (p planner) add(m *Mapping, port corev1.ContainerPort) (refusal error) {
	addrs, err := p.addressesFor(m.Record, port.HostIP)
	if err != nil {
		return err
	}
	key := protocolPort{port.Protocol, uint16(port.HostPort)}
	for _, addr := range addrs {
		at := netip.AddrPortFrom(addr, key.number)
		holder := p.Holder(key.protocol, at)
		if slices.ContainsFunc(p.taken[key], func(other netip.Addr) bool { return overlap(addr, other) }) {
			holder = "another hostPort on this node"
		}
		if holder != "" {
			refusal = fmt.Errorf("it belongs to %s; choose another port", holder)
			continue
		}
		p.taken[key] = append(p.taken[key], addr)
		target := netip.AddrPortFrom(ipnet.FirstOfFamily(m.Record.Addrs(), addr), uint16(port.ContainerPort))
		m.Frontends = append(m.Frontends, frontends(key.protocol, at, servicemap.Backend{Address: target, Vpc: m.Record.Vpc})...)
	}
	return refusal
}

// addressesFor admits only the node's own addresses. With any other, a pod would capture what the node's pods send there.
func (p planner) addressesFor(record *network.Record, hostIP string) (addrs []netip.Addr, _ error) {
	if hostIP == "" {
		for _, own := range record.Addrs() {
			addrs = append(addrs, ipnet.Default(own).Addr())
		}
		return addrs, nil
	}
	switch addr, err := network.ParseAddr(hostIP); {
	case err != nil:
		return nil, fmt.Errorf("hostIP: %w", err)
	case !addr.IsUnspecified() && !addr.IsLoopback() && !slices.Contains(p.Addresses, addr):
		return nil, fmt.Errorf("hostIP %s is not an address of this node; name one that is, or leave it out", addr)
	case !ipnet.FirstOfFamily(record.Addrs(), addr).IsValid():
		return nil, fmt.Errorf("the pod has no address in the family of hostIP %s; leave it out", addr)
	default:
		return []netip.Addr{addr}, nil
	}
}

func overlap(a, b netip.Addr) bool {
	return a == b || network.SameFamily(a, b) && (a.IsUnspecified() || b.IsUnspecified())
}

// Keys returns those of the frontends of a hostPort.
func Keys(protocol corev1.Protocol, at netip.AddrPort) []servicemap.Key {
	if at.Addr().IsLoopback() {
		return []servicemap.Key{{Vpc: servicemap.Node, Protocol: protocol, Address: at}}
	}
	return []servicemap.Key{
		{Vpc: servicemap.Outside, Protocol: protocol, Address: at}, {Vpc: network.DefaultVpc, Protocol: protocol, Address: at},
	}
}

func frontends(protocol corev1.Protocol, at netip.AddrPort, pod servicemap.Backend) (all []servicemap.Frontend) {
	for _, key := range Keys(protocol, at) {
		all = append(all, servicemap.Frontend{
			Key: key, Backends: []servicemap.Backend{pod}, KeepSource: key.Vpc == servicemap.Outside && pod.Vpc == network.DefaultVpc,
		})
	}
	return all
}
