package trace

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// throughNode is what a node's own stack does with a packet from a pod, from
// the node itself, or with from nil from the outside.
func (j *journey) throughNode(node *port, p packet, from *port) (departure, *finding, error) {
	j.report.Receiver, j.report.SeenAs = node.object, p.src.Addr()
	if !j.balanced {
		clients := network.DefaultVpc
		if from != node {
			clients = servicemap.Outside
		}
		entry, found, err := j.lookUp(clients, node, p)
		owner := j.nodePort(j.nodeAt(p.dst.Addr()))
		switch service, servicePort := j.serviceAt(p.protocol, p.dst); {
		case err != nil:
			return departure{}, nil, err
		case service != nil && service.Labels[managedByLabel] == gatewayManager:
			j.step("service", about(serviceRef(service), ""), "%s is a listener of Weft's proxy", p.dst)
			return departure{}, &finding{verdict: agentapi.TraceUnknown, reason: "the proxy takes it; 'weft http explain' says what follows"}, nil
		case service != nil && !found && from == node && owner != nil && owner != node:
			p.src = netip.AddrPortFrom(j.addressOf(node, p.dst.Addr()), p.src.Port())
			j.step("node", about(node.object, ""), "sends it to %s from %s", owner.Node, p.src.Addr())
			return j.throughNode(owner, p, nil)
		case found:
			return j.serveInBPF(node, p, entry)
		case service != nil && j.LookupService == nil:
			return j.serveInKubeProxy(node, p, service, servicePort, from == nil)
		}
	}
	if from != nil && from != node {
		return departure{}, j.stayOutsideOVN(node, p, from), nil
	}
	return j.sendFromNode(node, p, from == nil)
}

// sendFromNode routes a packet that a node makes or translates. It has the node's own source address unless that is kept.
func (j *journey) sendFromNode(node *port, p packet, keepSource bool) (departure, *finding, error) {
	if j.subnetOf(network.DefaultVpc, p.dst.Addr()) == nil || node.has(p.dst.Addr()) {
		from := node
		if keepSource {
			from = nil
		}
		j.report.Receiver = node.object
		return departure{}, j.stayOutsideOVN(node, p, from), nil
	}
	if own := ipnet.SameFamily(node.addrs, p.dst.Addr()); keepSource {
		j.step("node", about(node.object, ""), "routes it to the pods")
	} else if p.src.Addr() != own {
		p.src = netip.AddrPortFrom(own, p.src.Port())
		j.step("node", about(node.object, ""), "routes it to the pods from %s", own)
	}
	return departure{from: node, packet: p}, unbound(node), nil
}

func (v *View) subnetOf(vpc string, addr netip.Addr) *network.Subnet {
	own := v.model.Vpcs[vpc]
	if own == nil {
		return nil
	}
	subnet, _ := find(own.Subnets, func(s *network.Subnet) bool { return ipnet.Covers(s.Prefixes(), addr) })
	return subnet
}

// stayOutsideOVN ends a journey at a node, or beyond it.
func (j *journey) stayOutsideOVN(node *port, p packet, from *port) *finding {
	source, dst := p.src.Addr(), p.dst.Addr()
	if f := j.unservedClusterIP(p, network.DefaultVpc); f != nil {
		return f
	}
	if owner := j.nodeAt(dst); owner != "" {
		j.report.Receiver = problem.Ref{Kind: kindNode, Name: owner}
		j.step("receiver", about(j.report.Receiver, ""), "%s", endpoint(p.dst))
		j.note("the node's own firewall is not read")
		return &finding{verdict: agentapi.TraceDelivered, reason: fmt.Sprintf("%s gets it at %s", j.report.Receiver, endpoint(p.dst))}
	}
	subnet := j.subnetOf(network.DefaultVpc, source)
	switch {
	case from == nil:
		return &finding{verdict: agentapi.TraceUnknown, reason: fmt.Sprintf("%s is no address of the cluster's", dst)}
	case from == node:
		j.report.SeenAs = j.addressOf(node, dst)
		j.step("node", about(node.object, ""), "sends it by its own routes, not through OVN")
	case subnet != nil && subnet.NATOutgoing:
		var chosen bool
		if subnet.Central != nil {
			j.report.SeenAs = ipnet.SameFamily(subnet.Central.Sources[node.Node], dst)
			chosen = j.report.SeenAs.IsValid()
		}
		if !chosen {
			j.report.SeenAs = j.addressOf(node, dst)
		}
		j.step("node", about(problem.Ref{Kind: kindSubnet, Name: subnet.Name}, "spec.natOutgoing"), "%s masquerades it behind its own address", node.Node)
	default:
		j.step("node", about(node.object, ""), "forwards it untranslated")
		j.note("no Subnet's natOutgoing covers %s, so a reply comes only if the outside has a route to it", source)
	}
	return leaves(j.report.SeenAs)
}

// addressOf returns the address from which a node reaches the outside. For another node it is a guess, and a note says so.
func (j *journey) addressOf(node *port, dst netip.Addr) netip.Addr {
	if node.Node == j.Node {
		addr, routed := j.SourceFor(dst)
		if !routed {
			j.note("%s has no route to %s", j.Node, dst)
		}
		return addr
	}
	j.note("%s picks its source address by its own routes; run the trace there to be sure of it", node.Node)
	if tunnel := j.tunnels[node.Node]; tunnel.IsValid() && network.SameFamily(tunnel, dst) {
		return tunnel
	}
	addresses := j.nodeAddresses()
	addr, _ := find(slices.SortedFunc(maps.Keys(addresses), netip.Addr.Compare), func(a netip.Addr) bool {
		return addresses[a] == node.Node && network.SameFamily(a, dst)
	})
	return addr
}
