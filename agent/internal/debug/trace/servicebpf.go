package trace

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// lookUp asks this node's eBPF maps what becomes of a packet that clients send at a port, which may be on another node.
func (j *journey) lookUp(clients string, at *port, p packet) (servicemap.Entry, bool, error) {
	if j.LookupService == nil || p.protocol != tcp && p.protocol != udp {
		return servicemap.Entry{}, false, nil
	}
	if subnet := j.model.Subnets[at.Datapath.Name]; subnet != nil && !subnet.LoadBalancers && at.object.Kind == kindPod {
		return servicemap.Entry{}, false, nil
	}
	key := servicemap.Key{Vpc: clients, Protocol: p.serviceProtocol(), Address: p.dst}
	entry, found, err := j.LookupService(key)
	// A node port is served by the node whose address is called, whichever node's maps are read.
	toOwnNode := j.nodeAt(p.dst.Addr()) == at.Node
	if err == nil && (!found || entry.Address.Addr().IsUnspecified() || toOwnNode && showsNode(entry)) {
		found = false
		if toOwnNode {
			key.Address = netip.AddrPortFrom(netip.PrefixFrom(p.dst.Addr(), 0).Masked().Addr(), p.dst.Port())
			entry, found, err = j.LookupService(key)
		}
	}
	if err != nil {
		return entry, false, fmt.Errorf("read the Service maps: %w", err)
	}
	return entry, found, nil
}

// showsNode reports whether an entry is a Local node port whose backends see the calling node's own address.
func showsNode(entry servicemap.Entry) bool {
	return entry.KeepSource && entry.Vpc != servicemap.Outside
}

// serveInBPF translates a packet that a pod sends, or that a node's own stack gets.
func (j *journey) serveInBPF(at *port, p packet, entry servicemap.Entry) (departure, *finding, error) {
	if f := j.admit(at, p, entry); f != nil {
		return departure{}, f, nil
	}
	vpc, vpcs, addresses := at.vpc, map[netip.AddrPort]string{}, []netip.AddrPort(nil)
	for _, b := range entry.Backends {
		vpc, vpcs[b.Address], addresses = b.Vpc, b.Vpc, append(addresses, b.Address)
	}
	backend, f, err := j.chooseBackend(at, vpc, p, addresses, "eBPF")
	if f != nil || err != nil {
		return departure{}, f, err
	}
	if showsNode(entry) && at.object.Kind == kindNode {
		p.src = netip.AddrPortFrom(j.addressOf(at, p.dst.Addr()), p.src.Port())
	}
	p.dst, vpc = backend, vpcs[backend]
	switch own := at.object.Kind != kindNode && vpc == at.vpc; {
	case own && at.has(backend.Addr()):
		return departure{}, j.hairpin(at, p), nil
	case own:
		return departure{at, p, true}, nil, nil
	case vpc == network.DefaultVpc && j.nodePort(at.Node) != nil:
		return j.sendFromNode(j.nodePort(at.Node), p, entry.KeepSource)
	}
	door, ok := find(j.ports, func(door *port) bool {
		return door.object == problem.Ref{Kind: kindVpcPorts, Name: vpc} && door.Node == at.Node && door.Peer == ""
	})
	node := about(problem.Ref{Kind: kindNode, Name: at.Node}, "")
	if !ok {
		return departure{}, &finding{agentapi.TraceDropped, fmt.Sprintf("%s has no port into Vpc %s yet", at.Node, vpc), node, "run 'weft status' there"}, nil
	}
	source := ipnet.SameFamily(door.addrs, backend.Addr())
	p.src = netip.AddrPortFrom(source, p.src.Port())
	j.step("node", node, "sends it into Vpc %s from %s", vpc, source)
	return departure{from: door, packet: p}, nil, nil
}

// admit returns what stops a packet before any backend is chosen, or nil.
func (j *journey) admit(at *port, p packet, entry servicemap.Entry) *finding {
	s, _ := j.serviceAt(p.protocol, p.dst)
	if s == nil {
		return nil
	}
	field, local := "spec.externalTrafficPolicy", s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	if entry.Vpc != servicemap.Outside {
		policy := s.Spec.InternalTrafficPolicy
		field, local = "spec.internalTrafficPolicy", policy != nil && *policy == corev1.ServiceInternalTrafficPolicyLocal
	}
	switch ref := serviceRef(s); {
	case len(entry.SourceRanges) > 0 && !ipnet.Covers(entry.SourceRanges, p.src.Addr()):
		return &finding{
			agentapi.TraceDropped, fmt.Sprintf("%s admits only %s", ref, network.Join(entry.SourceRanges)), about(ref, "spec.loadBalancerSourceRanges"), editCommand(ref),
		}
	case local && at.Node != j.Node:
		return &finding{verdict: agentapi.TraceUnknown, reason: fmt.Sprintf("%s has its own backends on each node; run the trace on %s", ref, at.Node)}
	case len(entry.Backends) == 0 && entry.DropIfEmpty:
		return noLocalBackend(ref, field, at.Node)
	case at.Node != j.Node:
		j.note("the Service was looked up in the eBPF maps of %s; run the trace on %s to read the ones that this packet meets", j.Node, at.Node)
	}
	return nil
}
