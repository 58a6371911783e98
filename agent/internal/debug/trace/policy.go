package trace

import (
	"cmp"
	"regexp"
	"strings"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// chainRegister holds the number of the chain of policies that a packet is in.
const chainRegister = "reg9[16..31]"

var chainCondition = regexp.MustCompile(`(?s)^` + regexp.QuoteMeta(chainRegister) + ` == \d+ && \((.*)\)$`)

// policyRow finds the row behind a flow. Copies of one policy in several chains have the same origin.
func (w *walk) policyRow(f flow, fits func(northbound.Policy) bool) (northbound.Policy, bool) {
	return find(w.run.rules.Policies[w.here.Datapath.Name], func(p northbound.Policy) bool {
		return p.Priority == f.priority && strings.TrimSpace(p.Match) == strings.TrimSpace(f.match) && fits(p)
	})
}

// asWritten gives a flow the priority and the match of the user's entry that it came from.
func (w *walk) asWritten(f flow, origin agentapi.Origin) flow {
	if vpc := w.run.model.Vpcs[w.here.Datapath.Name]; vpc != nil {
		if entry, found := find(vpc.Policies, func(p network.Policy) bool { return p.Field == origin.Field }); found {
			f.priority, f.match = entry.Priority, entry.Match
		}
	}
	return f
}

// jump reports a user's allow, which is a jump past the lower policies. Other jumps decide nothing.
func (w *walk) jump(f flow) {
	if f.priority == network.PriorityRoutedReplies {
		w.run.step("policy", agentapi.Origin{}, "allow: a reply to a connection that came in by a node takes no egress gateway")
		return
	}
	row, _ := w.policyRow(f, func(p northbound.Policy) bool { return p.JumpChain != nil && *p.JumpChain == northbound.ChainFallback })
	if origin := originOf(row.ExternalIDs); origin.Field != "" && origin != w.allowedBy {
		f, w.allowedBy = w.asWritten(f, origin), origin
		w.run.step("policy", origin, "allow, priority %d: %s", f.priority, f.match)
	}
}

func (w *walk) policy(f, chosen flow) {
	tr := w.run
	f.match = chainCondition.ReplaceAllString(f.match, "$1")
	if f.assigned(chainRegister) != "" {
		w.jump(f)
		return
	}
	row, found := w.policyRow(f, func(p northbound.Policy) bool { return p.Action != northbound.ActionJump })
	origin := w.source("a policy", row.ExternalIDs, found, f)
	w.ifDropped = w.dropByRule(origin, "a policy")
	action := cmp.Or(row.Action, "a rule")
	if w.steer(chosen) {
		w.steeredBy = origin
		action = "reroute to " + w.nextHop.String()
	}
	switch kind, drops := origin.Object.Kind, row.Action == kubeovnv1.ActionDrop; {
	case strings.Contains(f.match, "is_chassis_resident") && tr.gatewayBehind(w.outport) != nil:
		// ovn-trace takes every port to be on the sender's node.
		g := tr.gatewayBehind(w.outport)
		tr.step("policy", origin, "reroute: the gateway selects %s, and prefers a replica on %s", w.packet.src.Addr(), w.from.Node)
		w.goToEgressIP(g, localEgressIP(g, w.from.Node, w.packet.src.Addr()))
	case f.priority == northbound.PriorityForeignSource && drops && origin.Field == "":
		tr.step("policy", origin, "drop: %s cannot come in this way", w.packet.src.Addr())
		w.ifDropped.reason, w.ifDropped.remedy = "its source is an address inside the Vpc", "renumber the sender"
	case kind == kindGateway && origin.Field == "spec.policies":
		tr.step("policy", origin, "drop: %s is another gateway's source, or a node's", w.packet.dst.Addr())
	case kind == kindGateway && origin.Field == "spec.selectors":
		tr.step("policy", origin, "drop: an entry of the gateway is refused, and may mean %s", w.packet.src.Addr())
		w.ifDropped = gatewayDown(origin.Object, "has a refused entry that may mean this source")
	case kind == kindGateway && drops:
		tr.step("policy", origin, "drop: the gateway selects %s, and has no replica for it", w.packet.src.Addr())
		w.ifDropped = gatewayDown(origin.Object, "has no replica for this source or its family")
	case kind == kindGateway:
		tr.step("policy", origin, "reroute: the gateway selects %s", w.packet.src.Addr())
	case kind == agentapi.KindNatGateway && drops:
		tr.step("policy", origin, "drop: the gateway lists %s, and has no replica", w.packet.src.Addr())
		w.ifDropped = gatewayDown(origin.Object, "has no replica")
	case origin.Field == "" && row.Action == kubeovnv1.ActionReroute && tr.gatewayBehind(w.outport) != nil:
		tr.step("policy", origin, "reroute: it has no route, and comes from a floating address or a forwarded port")
	case origin.Field == "spec.gatewayType" && drops:
		tr.step("policy", origin, "drop: the Subnet is centralized, and no node is its gateway")
		w.ifDropped = gatewayDown(origin.Object, "is centralized, and no node is its gateway")
	case origin.Field == "spec.gatewayType":
		tr.step("policy", origin, "reroute: what has no route leaves through the Subnet's gateway node")
	case kind == kindNode && f.priority == network.PriorityNodeAddress:
		tr.step("policy", origin, "reroute: %s is this node's address", w.packet.dst.Addr())
	case kind == kindNode && f.priority == network.MaxPriority:
		tr.step("policy", origin, "reroute: a reply leaves by the node that its request came in by")
	case kind == kindNode:
		tr.step("policy", origin, "reroute: what has no route leaves through the sender's node")
	case kind == kindSubnet && f.priority == network.PriorityOwnSubnets:
		tr.step("policy", origin, "allow, priority %d: traffic to the Vpc's own Subnets", f.priority)
	case kind == kindVpcPorts && !drops:
		tr.step("policy", origin, "allow: replies to a node's port are not rerouted")
	case kind == kindVpc && origin.Field == "" && drops:
		w.ifDropped = w.noRoute()
	case kind == kindVpc && origin.Field == "": // It keeps a route by destination from a route by source.
	case strings.HasPrefix(origin.Field, "spec.staticRoutes"):
		tr.step("route", origin, "by source, via %s", w.nextHop)
	case strings.HasPrefix(origin.Field, "spec.vpcPeerings"):
		tr.step("policy", origin, "drop: replies to %s would not go back to this peer", w.packet.src.Addr())
		w.ifDropped.reason = "another VPC has the sender's address too, and would get the replies"
		w.ifDropped.remedy = "renumber one of the two Subnets"
	default:
		f = w.asWritten(f, origin)
		tr.step("policy", origin, "%s, priority %d: %s", action, f.priority, f.match)
	}
}

// replyTTL is what eBPF gives the reply to a request that a node forwarded from outside. It is 0 for any other.
func replyTTL(request *walk) int {
	switch from := request.from; {
	case from.object.Kind != kindNode || from.has(request.packet.src.Addr()) || request.receiver.object.Kind != kindPod:
		return 0
	case from.Node == request.receiver.Node:
		return network.ReturnHereTTL
	default:
		return network.ReturnRoutedTTL
	}
}
