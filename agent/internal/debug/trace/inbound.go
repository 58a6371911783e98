package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
)

// addLANAddresses gives each VpcNatGateway's lanIp to the port of its holder. OVN lists no address that moves.
func (v *View) addLANAddresses() {
	for i, g := range v.gateways {
		if g.Kind != agentapi.KindNatGateway || len(g.Addresses) == 0 {
			continue
		}
		holder := v.holderOf(&v.gateways[i], g.Addresses[0])
		for _, addr := range g.Addresses[0].Internal {
			if holder != nil {
				holder.macs[addr], v.byAddr[addr] = holder.mac, append(v.byAddr[addr], holder)
			}
		}
	}
}

// gatewayForwarding returns the gateway that has a rule for some port of an external address, or nil.
func (v *View) gatewayForwarding(public netip.Addr) *agentapi.EgressGateway {
	for i, g := range v.gateways {
		if slices.ContainsFunc(g.Forwards, func(f agentapi.EgressForward) bool { return f.Public == public }) {
			return &v.gateways[i]
		}
	}
	return nil
}

// forwardsAt returns the rules among which a connection to an external address chooses. Those for its port outrank a floating address.
func (v *View) forwardsAt(protocol string, at netip.AddrPort) []agentapi.EgressForward {
	g := v.gatewayForwarding(at.Addr())
	if g == nil {
		return nil
	}
	var ports, whole []agentapi.EgressForward
	for _, f := range g.Forwards {
		switch {
		case f.Public != at.Addr():
		case f.Protocol == "":
			whole = append(whole, f)
		case f.Protocol == protocol && f.Port == at.Port():
			ports = append(ports, f)
		}
	}
	if ports != nil {
		return ports
	}
	return whole
}

// forwardInto follows a packet for one of g's external addresses into its VPC.
func (tr *traceRun) forwardInto(g *agentapi.EgressGateway, p packet) (departure, *outcome) {
	forwards := tr.forwardsAt(p.protocol, p.dst)
	holder := tr.holderOf(g, g.AddressFor(p.src.Addr()))
	switch {
	case holder == nil:
		return departure{}, gatewayDown(g.Forwards[0].Rule, "has no gateway replica that answers for "+p.dst.Addr().String())
	case forwards == nil && p.protocol == icmp:
		tr.step("receiver", about(holder.object, ""), "the replica on %s", holder.Node)
		reason := fmt.Sprintf("%s answers for %s", holder.object, p.dst.Addr())
		return departure{}, &outcome{verdict: agentapi.TraceDelivered, reason: reason}
	case forwards == nil:
		return departure{}, &outcome{
			verdict: agentapi.TraceDropped,
			reason:  fmt.Sprintf("%s has %s, and no rule for %s port %d", holder.object, p.dst.Addr(), p.protocol, p.dst.Port()),
			cause:   about(holder.object, ""),
			remedy:  "'weft egress' lists the rules in force; add a DNAT rule or a floating address",
		}
	}
	f := forwards[0]
	if len(forwards) > 1 {
		tr.note("%d rules share %s, and each connection takes one at random; this follows the oldest", len(forwards), p.dst)
	}
	p.dst = netip.AddrPortFrom(f.To, cmp.Or(f.ToPort, p.dst.Port()))
	tr.step("gateway", about(f.Rule, ""), "the replica on %s forwards it to %s, from %s", holder.Node, formatAddrPort(p.dst), p.src.Addr())
	tr.vpc, tr.forwardedBy = g.Vpc, holder
	return departure{from: holder, packet: p}, nil
}

// turnBack follows what a VPC sends to one of its gateway's own external addresses. Its source is always translated.
func (tr *traceRun) turnBack(g *agentapi.EgressGateway, w *walk) (departure, *outcome) {
	p := w.packet
	seen := cmp.Or(translationOf(g, p.src.Addr()), ipnet.FirstOfFamily(egressIPAt(g, w.nextHop).External, p.src.Addr()))
	p.src = netip.AddrPortFrom(seen, p.src.Port())
	return tr.forwardInto(g, p)
}

// translationOf is invalid for a source that no rule covers.
func translationOf(g *agentapi.EgressGateway, source netip.Addr) netip.Addr {
	t, _ := find(g.Translations, func(t agentapi.EgressTranslation) bool { return t.Source.Contains(source) })
	return t.To
}

// strayReply explains a reply that passes by the replica that must translate it back.
func (tr *traceRun) strayReply(reply *walk) *outcome {
	at := reply.receiver
	tr.step("receiver", about(at.object, ""), "on %s, which did not forward the packet", at.Node)
	return &outcome{
		verdict: agentapi.TraceReplyDropped,
		reason:  fmt.Sprintf("the packet arrives, but its reply leaves by %s, so the client sees another address answer", at.object),
		cause:   reply.steeredBy,
		remedy:  fmt.Sprintf("route the pod's outside traffic to %s, and keep egress gateways from selecting it", tr.forwardedBy.object),
	}
}
