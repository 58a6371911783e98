package trace

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/services/service"
)

// lookUp finds a packet's Service frontend in this node's eBPF maps. clients is the sender's VPC or servicemap.Outside.
// at is the port where the packet is translated, which may be on another node.
func (tr *traceRun) lookUp(clients string, at *port, p packet) (servicemap.Entry, bool, error) {
	if tr.LookupService == nil || p.protocol != tcp && p.protocol != udp {
		return servicemap.Entry{}, false, nil
	}
	if subnet := tr.model.Subnets[at.Datapath.Name]; subnet != nil && !subnet.LoadBalancers && at.object.Kind == kindPod {
		return servicemap.Entry{}, false, nil
	}
	key := servicemap.Key{Vpc: clients, Protocol: p.serviceProtocol(), Address: p.dst}
	if at.object.Kind == kindNode && clients != servicemap.Outside {
		own := servicemap.Key{Vpc: servicemap.Node, Protocol: key.Protocol, Address: key.Address}
		if entry, found, _ := tr.LookupService(own); found {
			return entry, true, nil
		}
	}
	entry, found, err := tr.LookupService(key)
	// A node port is served by the node whose address is called, whichever node's maps are read.
	toOwnNode := tr.nodeAt(p.dst.Addr()) == at.Node
	if err == nil && (!found || entry.Address.Addr().IsUnspecified() || toOwnNode && showsNodeAddress(entry)) {
		found = false
		if toOwnNode {
			key.Address = netip.AddrPortFrom(ipnet.Default(p.dst.Addr()).Addr(), p.dst.Port())
			entry, found, err = tr.LookupService(key)
		}
	}
	if err != nil {
		return entry, false, fmt.Errorf("read the Service maps: %w", err)
	}
	if at.Node != tr.Node && (!found || isHostPort(entry)) {
		found = false
		if toOwnNode {
			key.Address = p.dst
			entry, found = tr.hostPortOn(at.Node, key)
		}
	}
	return entry, found, nil
}

// showsNodeAddress reports whether an entry is a Local node port whose backends see the calling node's own address.
func showsNodeAddress(entry servicemap.Entry) bool {
	return entry.KeepSource && entry.Vpc != servicemap.Outside
}

// serveInBPF translates a packet that a pod sends, or that a node's own stack gets.
func (tr *traceRun) serveInBPF(at *port, p packet, entry servicemap.Entry) (departure, *outcome, error) {
	if f := tr.admit(at, p, entry); f != nil {
		return departure{}, f, nil
	}
	vpc, vpcs := at.vpc, map[netip.AddrPort]string{}
	var addresses []netip.AddrPort
	for _, b := range entry.Backends {
		vpc = b.Vpc
		vpcs[b.Address] = b.Vpc
		addresses = append(addresses, b.Address)
	}
	var (
		backend netip.AddrPort
		f       *outcome
		err     error
	)
	if isHostPort(entry) {
		backend = tr.followHostPort(p, entry)
	} else {
		backend, f, err = tr.chooseBackend(at, vpc, p, addresses, "eBPF")
	}
	if f != nil || err != nil {
		return departure{}, f, err
	}
	// OVN would take a reply to another node or to a pod straight there, so the node does not keep their addresses.
	inCluster := entry.Vpc == servicemap.Outside && (tr.nodeAt(p.src.Addr()) != "" || len(tr.walks) > 0)
	if showsNodeAddress(entry) && at.object.Kind == kindNode {
		p.src = netip.AddrPortFrom(tr.addressOf(at, p.dst.Addr()), p.src.Port())
	}
	p.dst, vpc = backend, vpcs[backend]
	own := at.object.Kind != kindNode && vpc == at.vpc
	if !own {
		p, f = tr.judgeRelay(at, p, entry, vpc)
	}
	if entry.FilterNames && f == nil {
		tr.step("node", about(problem.Ref{Kind: kindNode, Name: at.Node}, ""),
			"its DNS filter asks in the pod's place, and shows only the names that Vpc %s may use", at.vpc)
	}
	switch {
	case f != nil:
		return departure{}, f, nil
	case own && at.has(backend.Addr()):
		return departure{}, tr.hairpin(at, p), nil
	case own:
		return departure{at, p, true}, nil, nil
	}
	if s, _ := tr.serviceAt(p.protocol, p.dst); s != nil && service.IsGateways(s) && tr.nodePort(at.Node) != nil {
		return tr.throughProxy(tr.nodePort(at.Node), p, s)
	}
	tr.relayedIntoVpc = vpc != network.DefaultVpc
	return tr.relay(at.Node, vpc, p, entry.KeepSource && !inCluster)
}

// vpcPortOf returns a node's port into a tenant's VPC, or nil.
func (v *View) vpcPortOf(node, vpc string) *port {
	vpcPort, _ := find(v.ports, func(p *port) bool {
		return p.object == problem.Ref{Kind: kindVpcPorts, Name: vpc} && p.Node == node && p.Peer == ""
	})
	return vpcPort
}

// relay sends a packet from a node into a VPC. Only in the default one can it keep its source all the way.
func (tr *traceRun) relay(from, vpc string, p packet, keepSource bool) (departure, *outcome, error) {
	if vpc == network.DefaultVpc && tr.nodePort(from) != nil {
		return tr.sendFromNode(tr.nodePort(from), p, keepSource)
	}
	vpcPort, node := tr.vpcPortOf(from, vpc), about(problem.Ref{Kind: kindNode, Name: from}, "")
	if vpcPort == nil {
		return departure{}, &outcome{
			verdict: agentapi.TraceDropped,
			reason:  fmt.Sprintf("%s has no port into Vpc %s yet", from, vpc),
			cause:   node,
			remedy:  "run 'weft status' there",
		}, nil
	}
	if keepSource {
		tr.chooseShown(vpc, p.src)
	}
	source := ipnet.FirstOfFamily(vpcPort.addrs, p.dst.Addr())
	p.src = netip.AddrPortFrom(source, p.src.Port())
	tr.step("node", node, "sends it into Vpc %s from %s", vpc, source)
	return departure{from: vpcPort, packet: p}, nil, nil
}

// chooseShown decides, as the node does, whether a custom VPC's pod is to see an outside client.
func (tr *traceRun) chooseShown(vpc string, client netip.AddrPort) {
	hidden, known := tr.model.HiddenClients(vpc)
	switch {
	case !known:
		tr.note("Vpc %s and its peers have too many ranges for the node to tell outside clients from, so the pod sees the node", vpc)
	case ipnet.Covers(hidden, client.Addr()):
		tr.note("%s means something else inside Vpc %s, so the pod sees the node in its place", client.Addr(), vpc)
	default:
		tr.shown = client
	}
}

// showsClient reports whether a walk ends at a pod that sees the outside client.
func (tr *traceRun) showsClient(w *walk) bool {
	return tr.shown.IsValid() && w.receiver.Node == w.from.Node && w.receiver.has(w.packet.dst.Addr())
}

// showClient returns a walk's packet as its receiver gets it.
func (tr *traceRun) showClient(w *walk) packet {
	p := w.packet
	if tr.showsClient(w) {
		p.src, tr.report.SeenAs = tr.shown, tr.shown.Addr()
		tr.step("node", about(problem.Ref{Kind: kindNode, Name: w.from.Node}, ""), "eBPF gives it the source %s again", p.src.Addr())
	}
	return p
}

// admit returns what stops a packet before any backend is chosen, or nil.
func (tr *traceRun) admit(at *port, p packet, entry servicemap.Entry) *outcome {
	s, _ := tr.serviceAt(p.protocol, p.dst)
	if s == nil {
		return nil
	}
	field, local := "spec.externalTrafficPolicy", s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	if entry.Vpc != servicemap.Outside {
		policy := s.Spec.InternalTrafficPolicy
		field, local = "spec.internalTrafficPolicy", policy != nil && *policy == corev1.ServiceInternalTrafficPolicyLocal
	}
	barred := len(entry.SourceRanges) > 0 && !ipnet.Covers(entry.SourceRanges, p.src.Addr())
	switch ref := serviceRef(s); {
	case barred && slices.Contains(service.ClusterIPs(s), p.dst.Addr()):
		// The frontend is there for the API server alone.
		return absentService(ref, network.DefaultVpc)
	case barred:
		return &outcome{
			verdict: agentapi.TraceDropped,
			reason:  fmt.Sprintf("%s admits only %s", ref, network.Join(entry.SourceRanges)),
			cause:   about(ref, "spec.loadBalancerSourceRanges"),
			remedy:  editCommand(ref),
		}
	case local && at.Node != tr.Node:
		return &outcome{
			verdict: agentapi.TraceUnknown,
			reason:  fmt.Sprintf("%s has its own backends on each node; run the trace on %s", ref, at.Node),
		}
	case len(entry.Backends) == 0 && entry.DropIfEmpty:
		return noLocalBackend(ref, field, at.Node)
	case at.Node != tr.Node:
		tr.note("the Service was looked up in the eBPF maps of %s; run the trace on %s to read the ones that this packet meets",
			tr.Node, at.Node)
	}
	return nil
}
