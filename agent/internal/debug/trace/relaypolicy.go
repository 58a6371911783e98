package trace

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
)

// judgeRelay holds a packet that eBPF relays to a backend in vpc against the policies, as the node does before it
// hides the client. at is where that happens. The packet that it returns has the TTL that tells OVN of an admission.
func (tr *traceRun) judgeRelay(at *port, p packet, entry servicemap.Entry, vpc string) (packet, *outcome) {
	if tr.Policies == nil {
		return p, nil
	}
	c := netpolicy.Connection{
		Client: netpolicy.End{Address: p.src.Addr()}, Server: tr.Policies.At(vpc, p.dst.Addr()),
		Protocol: p.serviceProtocol(), Port: p.dst.Port(),
	}
	ownProcess := at.object.Kind == kindNode && entry.Vpc != servicemap.Outside
	switch {
	case ownProcess && vpc == network.DefaultVpc:
		return p, nil
	case at.object.Kind != kindNode:
		c.Client = tr.Policies.At(at.vpc, p.src.Addr())
		if f := tr.judgeCaller(c); f != nil {
			return p, f
		}
	case len(tr.walks) > 0:
		c.Client = tr.Policies.At(network.DefaultVpc, p.src.Addr())
	case ownProcess && c.Server.Member != nil && c.Server.Member.Record.Node == at.Node:
		p.ttl = network.AdmittedTTL
		return p, tr.closedByRule(c)
	case ownProcess:
		c.Client.Address = tr.admittedAddress(at, c)
	}
	if f := tr.closedByRule(c); f != nil {
		return p, f
	}
	isolated, f := tr.judge(networkingv1.PolicyTypeIngress, c)
	if isolated {
		p.ttl = network.AdmittedTTL
	}
	return p, f
}

func backendOf(c netpolicy.Connection) network.Backend {
	return network.Backend{Vpc: c.Server.Vpc, Protocol: c.Protocol, Address: netip.AddrPortFrom(c.Server.Address, c.Port)}
}

// judgeCaller holds a pod's connection to its own Subnet's and Vpc's rules, and to its egress policies.
func (tr *traceRun) judgeCaller(c netpolicy.Connection) *outcome {
	if pod := c.Client.Member; pod != nil {
		if closure, drops := tr.model.ClosedFrom(pod.Record, c.Client.Address, backendOf(c)); drops {
			return tr.dropRelayed(closure, c)
		}
	}
	_, f := tr.judge(networkingv1.PolicyTypeEgress, c)
	return f
}

// closedByRule holds a connection to the rules of its server's VPC.
func (tr *traceRun) closedByRule(c netpolicy.Connection) *outcome {
	if c.Server.Member == nil {
		return nil
	}
	who := tr.kindOfCaller(c)
	for _, closure := range tr.model.ClosedTo(c.Server.Member.Record, backendOf(c)) {
		if closure.Sources.Contains(c.Client.Address) && (closure.Who == network.Anyone || closure.Who == who) {
			return tr.dropRelayed(closure, c)
		}
	}
	return nil
}

// kindOfCaller returns the narrowest that a connection's client is one of.
func (tr *traceRun) kindOfCaller(c netpolicy.Connection) network.Callers {
	translated := c.Client.Vpc == network.DefaultVpc && tr.subnetOf(network.DefaultVpc, c.Client.Address) == nil
	switch {
	case (c.Client.Vpc == "" || translated) && tr.nodeAt(c.Client.Address) == "":
		return network.Outsiders
	case c.Client.Vpc == c.Server.Vpc:
		return network.OwnPods
	}
	return network.Anyone
}

func (tr *traceRun) dropRelayed(closure network.Closure, c netpolicy.Connection) *outcome {
	origin := about(closure.Object, closure.Field)
	tr.step("acl", origin, "drop, which the node judges because it relays for %s", c.Client.Address)
	return &outcome{
		verdict: agentapi.TraceDropped, reason: origin.String() + " matches it", cause: origin, remedy: editCommand(origin.Object),
	}
}

// admittedAddress returns one of a node's addresses that the server's policies admit, or else the client's.
func (tr *traceRun) admittedAddress(node *port, c netpolicy.Connection) netip.Addr {
	own := c.Client.Address
	candidates := slices.Clone(node.addrs)
	for address, name := range tr.nodeAddresses() {
		if name == node.Node {
			candidates = append(candidates, address)
		}
	}
	for _, c.Client.Address = range candidates {
		if network.SameFamily(own, c.Client.Address) && tr.Policies.Judge(tr.model, networkingv1.PolicyTypeIngress, c).Allowed {
			return c.Client.Address
		}
	}
	return own
}

// judge adds the step for one direction of a relayed connection, and returns an outcome if that drops it.
func (tr *traceRun) judge(direction networkingv1.PolicyType, c netpolicy.Connection) (isolated bool, _ *outcome) {
	verdict, name := tr.Policies.Judge(tr.model, direction, c), strings.ToLower(string(direction))
	origin := about(verdict.Policy, verdict.Field)
	switch {
	case !verdict.Isolated:
		return false, nil
	case verdict.Allowed:
		tr.step("acl", origin, "allow %s, which the node judges because it relays for %s", name, c.Client.Address)
		return true, nil
	}
	tr.step("acl", origin, "drop: it selects the pod, and no policy's %s rule allows the node to relay for %s", name, c.Client.Address)
	return true, &outcome{
		verdict: agentapi.TraceDropped,
		reason:  fmt.Sprintf("%s restricts the pod's %s, and no rule allows it", verdict.Policy, name),
		cause:   origin,
		remedy:  editCommand(verdict.Policy),
	}
}
