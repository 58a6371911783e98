package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// A logical flow's row is found by its place and its match. The flow's own
// stage-hint would not do: two tenants' equal rules share one flow, and one hint.

// aclPriorityOffset is what ovn-northd adds to an ACL's priority.
const aclPriorityOffset = 1000

func originOf(ids map[string]string) agentapi.Origin {
	return agentapi.Origin{Object: parseRef(ids[northbound.KeyObject]), Field: ids[northbound.KeyField]}
}

// source names a row's origin, and reports as drift a row that is absent or is not Weft's.
func (w *walk) source(kind string, ids map[string]string, found bool, f flow) agentapi.Origin {
	within, origin := datapathRef(w.here.Datapath), originOf(ids)
	switch {
	case found && origin.Object.Kind == "":
		w.j.drift("%s has %s that Weft did not write: %s", within, kind, f.match)
	case !found && w.j.unread == nil:
		w.j.drift("%s has %s in force that the northbound database no longer holds, so ovn-northd is behind: %s", within, kind, f.match)
	}
	return origin
}

// culprit returns the finding for a rule, should it turn out to stop the packet.
func (w *walk) culprit(origin agentapi.Origin, kind string) *finding {
	within := about(datapathRef(w.here.Datapath), "")
	switch {
	case origin.Object.Kind != "":
		return &finding{agentapi.TraceDropped, origin.String() + " matches it", origin, editCommand(origin.Object)}
	case w.j.unread != nil:
		return &finding{agentapi.TraceDropped, kind + " matches it", within, "for the rule's object, run the trace on a node that can read the northbound database"}
	default:
		return &finding{agentapi.TraceDropped, kind + " of no known object matches it", within, "look for the rule with ovn-nbctl, and run 'weft doctor'"}
	}
}

func editCommand(object problem.Ref) string {
	command := "kubectl edit " + strings.ToLower(object.Kind) + " " + object.Name
	if object.Namespace != "" {
		command += " -n " + object.Namespace
	}
	return command
}

func isACLStage(stage string) bool {
	return slices.Contains([]string{"ls_in_acl", "ls_in_acl_after_lb", "ls_out_acl"}, strings.TrimSuffix(stage, "_eval"))
}

func (w *walk) acl(f flow) {
	priority := f.priority - aclPriorityOffset
	if priority < 0 || priority > network.MaxPriority {
		return
	}
	direction := network.FromPod
	if strings.HasPrefix(f.stage, "ls_out") {
		direction = network.ToPod
	}
	rows := slices.Concat(w.j.rules.ACLs[w.here.Datapath.Name], w.j.rules.ACLs[""])
	row, found := find(rows, func(a northbound.ACL) bool {
		return a.Priority == priority && a.Direction == direction && aclMatch(f.match, a.Match)
	})
	kind := "an ACL"
	if strings.Contains(f.match, "@weft_policy_") {
		kind = "a NetworkPolicy's ACL"
	}
	origin := w.source(kind, row.ExternalIDs, found, f)
	w.blame = w.culprit(origin, kind)
	switch side := map[string]string{network.FromPod: "egress", network.ToPod: "ingress"}[direction]; {
	case origin.Object.Kind == kindPolicy && origin.Field == "spec.policyTypes":
		w.j.step("acl", origin, "drop: it selects the pod, and no policy's %s rule allows this packet", side)
		w.blame.reason = fmt.Sprintf("%s restricts the pod's %s, and no rule allows it", origin.Object, side)
		w.blame.cause.Field = "spec." + side
	case origin.Object.Kind == kindPolicy && row.Action == network.ACLDrop:
		private := about(datapathRef(w.here.Datapath), "spec.private")
		w.j.step("acl", private, "drop: the Subnet is private, whatever %s allows", origin.Object)
		w.blame = w.privateSubnet(private)
	case origin.Object.Kind == kindPolicy && origin.Field == "":
		w.j.step("acl", agentapi.Origin{}, "allow: the kubelet's probes always pass")
	case origin.Object.Kind == kindPolicy:
		w.j.step("acl", origin, "allow %s", side)
	case origin.Field == "spec.private" && row.Action == network.ACLDrop:
		w.j.step("acl", origin, "drop: the Subnet is private")
		w.blame = w.privateSubnet(origin)
	case origin.Object.Kind == kindVpc:
		w.j.step("acl", agentapi.Origin{}, "allow: a pod's own node always reaches it")
	default:
		w.j.step("acl", origin, "%s, %s at priority %d: %s", cmp.Or(row.Action, "a rule"), direction, priority, cmp.Or(row.Match, f.match))
	}
}

// aclMatch reports whether a flow's match is an ACL's, with or without the conditions that ovn-northd adds.
func aclMatch(flow, acl string) bool {
	bare := strings.TrimSpace(acl)
	return flow == bare || strings.Contains(flow, "("+acl+")") || strings.HasSuffix(flow, ") && "+strings.TrimRight(acl, " \t\n"))
}

func (w *walk) privateSubnet(origin agentapi.Origin) *finding {
	return &finding{
		agentapi.TraceDropped, fmt.Sprintf("%s is private, and does not allow traffic from %s to %s", origin.Object, w.packet.src.Addr(), w.packet.dst.Addr()),
		about(origin.Object, "spec.allowSubnets"), editCommand(origin.Object),
	}
}

func find[T any](rows []T, matches func(T) bool) (row T, found bool) {
	if at := slices.IndexFunc(rows, matches); at >= 0 {
		return rows[at], true
	}
	return row, false
}

var routedPrefix = regexp.MustCompile(`ip[46]\.(?:dst|src) == (\S+)`)

// route reads the routing stage's flow, and the one that chose among equal routes, which may be the same.
func (w *walk) route(f, chosen flow) {
	named := routedPrefix.FindStringSubmatch(f.match)
	if named == nil || !w.steer(chosen) {
		return
	}
	j, router := w.j, w.here.Datapath
	prefix, _ := network.ParsePrefix(named[1])
	if w.outport.Name == northbound.UnroutedPort(router.Name) {
		w.steeredBy = about(datapathRef(router), "spec.staticRoutes")
		j.step("route", about(datapathRef(router), ""), "no route by destination%s", w.tableName())
		return
	}
	if chosen.assigned("reg0", "xxreg0") == network.MatchFamily(w.nextHop)+".dst" && w.outport.faces(w.nextHop) {
		w.steeredBy = about(w.outport.object, "")
		if w.outport.object.Kind == kindSubnet {
			w.steeredBy.Field = "spec.cidrBlock"
		}
		j.step("route", w.steeredBy, "%s is connected", prefix)
		return
	}
	row, found := find(j.rules.Routes[router.Name], func(r northbound.StaticRoute) bool {
		stored, _ := network.ParsePrefix(r.Prefix)
		hop, _ := netip.ParseAddr(r.NextHop)
		return stored.Masked() == prefix && hop == w.nextHop && r.RouteTable == w.table()
	})
	w.steeredBy = w.source("a route", row.ExternalIDs, found, f)
	j.step("route", w.steeredBy, "%s via %s%s", prefix, w.nextHop, w.tableName())
}

// table returns the route table of the Subnet from which the packet entered the router.
func (w *walk) table() string {
	if subnet := w.j.model.Subnets[w.here.object.Name]; subnet != nil && w.here.object.Kind == kindSubnet {
		return subnet.RouteTable
	}
	return ""
}

func (w *walk) tableName() string {
	if w.table() == "" {
		return ""
	}
	return fmt.Sprintf(" in the table %q", w.table())
}

func (w *walk) noRoute() *finding {
	vpc, dst := datapathRef(w.here.Datapath), w.packet.dst.Addr()
	if f := w.j.unservedClusterIP(w.packet, vpc.Name); f != nil {
		return f
	}
	return &finding{
		agentapi.TraceDropped, fmt.Sprintf("%s has no route to %s%s", vpc, dst, w.tableName()), about(vpc, "spec.staticRoutes"),
		"add a route, with a peering if it leads to another Vpc, or select the pod in a VpcEgressGateway",
	}
}

func (w *walk) policy(f, chosen flow) {
	j := w.j
	row, found := find(j.rules.Policies[w.here.Datapath.Name], func(p northbound.Policy) bool {
		return p.Priority == f.priority && strings.TrimSpace(p.Match) == strings.TrimSpace(f.match)
	})
	origin := w.source("a policy", row.ExternalIDs, found, f)
	w.blame = w.culprit(origin, "a policy")
	action := cmp.Or(row.Action, "a rule")
	if w.steer(chosen) {
		w.steeredBy, action = origin, "reroute to "+w.nextHop.String()
	}
	switch kind, drops := origin.Object.Kind, row.Action == kubeovnv1.ActionDrop; {
	case strings.Contains(f.match, "is_chassis_resident") && j.gatewayBehind(w.outport) != nil:
		// ovn-trace takes every port to be on the sender's node.
		g := j.gatewayBehind(w.outport)
		j.step("policy", origin, "reroute: the gateway selects %s, and prefers a replica on %s", w.packet.src.Addr(), w.from.Node)
		w.goToEgressIP(g, localEgressIP(g, w.from.Node, w.packet.src.Addr()))
	case kind == kindGateway && drops:
		j.step("policy", origin, "drop: the gateway selects %s, and has no replica for it", w.packet.src.Addr())
		w.blame = gatewayDown(origin.Object, "has no replica for this source or its family")
	case kind == kindGateway:
		j.step("policy", origin, "reroute: the gateway selects %s", w.packet.src.Addr())
	case origin.Field == "spec.gatewayType" && drops:
		j.step("policy", origin, "drop: the Subnet is centralized, and no node is its gateway")
		w.blame = gatewayDown(origin.Object, "is centralized, and no node is its gateway")
	case origin.Field == "spec.gatewayType":
		j.step("policy", origin, "reroute: what has no route leaves through the Subnet's gateway node")
	case kind == kindNode && f.priority == network.PriorityNodeAddress:
		j.step("policy", origin, "reroute: %s is this node's address", w.packet.dst.Addr())
	case kind == kindNode:
		j.step("policy", origin, "reroute: what has no route leaves through the sender's node")
	case kind == kindSubnet && f.priority == network.PriorityOwnSubnets:
		j.step("policy", origin, "allow, priority %d: traffic to the Vpc's own Subnets", f.priority)
	case kind == kindVpcPorts && !drops:
		j.step("policy", origin, "allow: replies to a node's port pass before any policy")
	case kind == kindVpc && origin.Field == "" && drops:
		w.blame = w.noRoute()
	case strings.HasPrefix(origin.Field, "spec.staticRoutes"):
		j.step("route", origin, "by source, via %s", w.nextHop)
	default:
		j.step("policy", origin, "%s, priority %d: %s", action, f.priority, f.match)
	}
}
