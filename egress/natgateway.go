package egress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// A VpcNatGateway is a gateway with one egress IP, whose internal address is lanIp and moves with it.
// The Vpc's own routes lead to it, and it forwards only what one of its rules translates.

const (
	// usualNatSubnet is the external Subnet of a VpcNatGateway that names none, as in Kube-OVN.
	usualNatSubnet = "ovn-vpc-external-network"
	// maxNatGateways bounds the network namespaces that one Vpc's VpcNatGateways put on the nodes.
	maxNatGateways = 64
)

// NatVpcOf returns the name of the Vpc that a VpcNatGateway asks for.
func NatVpcOf(object *kubeovnv1.VpcNatGateway) string {
	return cmp.Or(object.Spec.Vpc, network.DefaultVpc)
}

func resolveNatGateways(model *network.Model, objects Objects) (gateways []*gateway) {
	inVpc := map[*network.Vpc][]*gateway{}
	for _, object := range oldestFirst(objects.NatGateways) {
		g := resolveNatGateway(model, objects, object)
		if len(inVpc[g.vpc]) >= maxNatGateways && g.vpc != nil {
			g.report().Invalid("spec.vpc", "TooManyGateways", "a Vpc has at most %d VpcNatGateways; delete one", maxNatGateways)
			g.blocked, g.internal.subnet, g.external.subnet = true, nil, nil
		} else if g.vpc != nil {
			g.resolveNatSources(model, inVpc[g.vpc])
			inVpc[g.vpc] = append(inVpc[g.vpc], g)
		}
		gateways = append(gateways, g)
	}
	return gateways
}

func resolveNatGateway(model *network.Model, objects Objects, object *kubeovnv1.VpcNatGateway) *gateway {
	g := &gateway{object: syntheticGateway(object.Name, string(object.UID)), natObject: object, nat: newNATTable(), ipCount: 1}
	spec, report := object.Spec, g.report()
	g.sources.routed = new(netipx.IPSet)
	g.vpc = model.Vpcs[NatVpcOf(object)]
	if g.vpc == nil {
		report.Unresolved("spec.vpc", "VpcNotFound", "Vpc %q does not exist; create it or correct the name", NatVpcOf(object))
	}
	g.resolveLAN(model)
	g.external = addressRequest{name: "external", subnet: g.findExternalSubnet(model, "spec.externalSubnets", natSubnetOf(object))}
	if g.external.subnet != nil {
		g.uplinks = resolveUplinks(objects, g.external.subnet, "spec.externalSubnets", report)
	}
	g.resolveNatNodes()
	g.blocked = g.failed()

	// A fault in the remaining fields disables only what they ask for.
	g.resolveTimers(kubeovnv1.EgressBFD(spec.BFD))
	g.resolveSpeaker()
	g.reportUnsupportedNat()
	return g
}

func natSubnetOf(object *kubeovnv1.VpcNatGateway) string {
	if object == nil || len(object.Spec.ExternalSubnets) == 0 {
		return usualNatSubnet
	}
	return object.Spec.ExternalSubnets[0]
}

func (g *gateway) resolveLAN(model *network.Model) {
	spec, report := g.natObject.Spec, g.report()
	g.internal = addressRequest{name: "internal", inherited: kubeovn.RanNatGateway(g.natObject)}
	subnet := g.findSubnet(model, "spec.subnet", "SubnetNotFound", spec.Subnet)
	if subnet == nil || g.vpc == nil {
		return
	}
	if subnet.Vpc != g.vpc.Name || subnet.Name == network.JoinSubnet {
		report.Invalid("spec.subnet", "SubnetInOtherVpc",
			"Subnet %q is not a pod Subnet of Vpc %q; name one that is", subnet.Name, g.vpc.Name)
		return
	}
	g.internal.subnet = subnet
	if spec.LanIP == "" {
		return
	}
	addrs, err := network.ParseAddrPair(spec.LanIP)
	if err != nil {
		report.Invalid("spec.lanIp", "InvalidAddress", "%v", err)
	}
	for _, addr := range addrs {
		checkHostAddress(subnet, addr, "spec.lanIp", report)
	}
	g.internal.fixed, g.internal.refused = [][]netip.Addr{addrs}, g.failed()
}

func (g *gateway) resolveNatNodes() {
	spec, report := g.natObject.Spec, g.report()
	g.nodes = resolveNodeRules(kubeovnv1.VpcEgressGatewaySpec{Tolerations: spec.Tolerations}, report)
	g.nodes.field = "spec.selector and spec.affinity"
	labels := map[string]string{}
	for i, entry := range spec.Selector {
		key, value, found := strings.Cut(entry, ":")
		if !found {
			report.Invalid(fmt.Sprintf("spec.selector[%d]", i), "InvalidNodeSelector", `%q is not a label; write "key: value"`, entry)
			return
		}
		labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	selected := resolveNodeTerm(kubeovnv1.EgressNodeSelector{MatchLabels: labels}, "spec.selector", report)
	required, _ := selected.labels.Requirements()
	affinity := cmp.Or(spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	for i, entry := range cmp.Or(affinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{}).NodeSelectorTerms {
		field := fmt.Sprintf("spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[%d]", i)
		given := kubeovnv1.EgressNodeSelector{MatchExpressions: entry.MatchExpressions, MatchFields: entry.MatchFields}
		term := resolveNodeTerm(given, field, report)
		term.labels = term.labels.Add(required...)
		g.nodes.terms = append(g.nodes.terms, term)
	}
	if len(g.nodes.terms) == 0 {
		g.nodes.terms = []nodeTerm{selected}
	}
}

// resolveNatSources reads the sources that need no route. Those of an older gateway stay with it.
func (g *gateway) resolveNatSources(model *network.Model, older []*gateway) {
	spec, report := g.natObject.Spec, g.report()
	var listed netipx.IPSetBuilder
	if len(spec.InternalSubnets)+len(spec.InternalCIDRs) > maxSourceEntries {
		report.Invalid("spec.internalCIDRs", "TooManySources",
			"has more than %d entries with internalSubnets; merge prefixes", maxSourceEntries)
		spec.InternalSubnets, spec.InternalCIDRs = nil, nil
	}
	for i, name := range spec.InternalSubnets {
		subnet := model.Subnets[name]
		if subnet == nil || subnet.Vpc != g.vpc.Name {
			report.Unresolved(fmt.Sprintf("spec.internalSubnets[%d]", i), "SubnetNotFound",
				"Vpc %q has no Subnet %q; create it or correct the name", g.vpc.Name, name)
			continue
		}
		for _, prefix := range subnet.Prefixes() {
			listed.AddPrefix(prefix)
		}
	}
	for i, text := range spec.InternalCIDRs {
		if prefix, err := network.ParsePrefix(text); err != nil {
			report.Invalid(fmt.Sprintf("spec.internalCIDRs[%d]", i), "InvalidCIDR", "%v", err)
		} else {
			listed.AddPrefix(prefix.Masked())
		}
	}
	for _, other := range older {
		if shared := intersection(network.Build(&listed), other.sources.listed).Prefixes(); len(shared) > 0 {
			report.Warning("spec", "SourceConflict",
				"the older %s also lists %s, and takes that traffic; narrow one of the two", other.ref(), shared[0])
			listed.RemoveSet(other.sources.listed)
		}
	}
	g.sources.listed = network.Build(&listed)
	g.sources.captured = g.sources.listed.Prefixes()
}

// speakerFields gives a BgpConf's fields the names that they have in bgpSpeaker.
var speakerFields = strings.NewReplacer("spec.", "spec.bgpSpeaker.", "localASN", "asn", "peerASN", "remoteAsn", "neighbours", "neighbors")

func (g *gateway) resolveSpeaker() {
	speaker, report := g.natObject.Spec.BgpSpeaker, g.report()
	if !speaker.Enabled {
		return
	}
	conf := &kubeovnv1.BgpConf{Spec: kubeovnv1.BgpConfSpec{
		LocalASN: speaker.ASN, PeerASN: speaker.RemoteASN, Neighbours: speaker.Neighbors, RouterID: speaker.RouterID,
		// The session starts from the node's own address, which need not be on the neighbour's link.
		EBGPMultiHop: true, Password: speaker.Password,
	}}
	if speaker.EnableGracefulRestart {
		conf.Spec.GracefulRestart = new(true)
	}
	var err error
	conf.Spec.HoldTime.Duration, err = time.ParseDuration(cmp.Or(speaker.HoldTime, "0s"))
	if err != nil {
		report.Invalid("spec.bgpSpeaker.holdTime", "InvalidBgpConf", "%q is not a duration; write one such as 90s", speaker.HoldTime)
	}
	_, problems := bgpconf.Parse(conf)
	for _, p := range problems {
		report.Invalid(speakerFields.Replace(p.Field), p.Reason, "%s", p.Message)
	}
	if err == nil && len(problems) == 0 {
		g.nat.Speaker = &conf.Spec
	}
}

func (g *gateway) reportUnsupportedNat() {
	spec := g.natObject.Spec
	affinity := cmp.Or(spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	routesPastRouter := slices.ContainsFunc(spec.Routes, func(route kubeovnv1.NatRoute) bool {
		hop, _ := network.ParseAddr(route.NextHopIP)
		return route.NextHopIP != "gateway" && (g.internal.subnet == nil || !slices.Contains(g.internal.subnet.Gateways(), hop))
	})
	const notPods = "replicas are network namespaces that the agent keeps, not pods"
	for _, f := range []struct {
		field, effect string
		set           bool
	}{
		{"namespace", notPods, spec.Namespace != ""},
		{"annotations", notPods, len(spec.Annotations) > 0},
		{"affinity.podAffinity", notPods, spec.Affinity.PodAffinity != nil},
		{"affinity.podAntiAffinity", notPods, spec.Affinity.PodAntiAffinity != nil},
		{
			"affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution", "the least loaded nodes are preferred",
			len(affinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0,
		},
		{"replicas", "one node carries the traffic, and a second always stands by", spec.Replicas > 1},
		{"externalSubnets[1]", "the gateway is attached to the first Subnet alone", len(spec.ExternalSubnets) > 1},
		{"bfd.enabled", "the timers apply, but there is no BFD session, which failover does not need", spec.BFD.Enabled},
		{"bgpSpeaker.extraArgs", "the agent is the speaker", len(spec.BgpSpeaker.ExtraArgs) > 0},
		{"noDefaultEIP", "the gateway has an external address of its own, by which its replicas watch one another", spec.NoDefaultEIP},
		{"qosPolicy", "traffic is not shaped", spec.QoSPolicy != ""},
		{"routes", "all that enters the VPC goes to its router; put the route in the Vpc's staticRoutes", routesPastRouter},
	} {
		if f.set {
			g.report().Unsupported("spec."+f.field, "is not acted on: %s", f.effect)
		}
	}
}

// NatGatewayStatuses returns the status that each VpcNatGateway should have.
func (r *Round) NatGatewayStatuses(
	conflicts func(problem.Ref) problem.List, now metav1.Time,
) (verdicts []Verdict[*kubeovnv1.VpcNatGateway]) {
	for _, g := range r.natGateways {
		object, d := g.natObject, r.after[g.storeName()]
		o := outcome{problems: slices.Concat(g.problems, conflicts(g.ref()))}
		if g.nat.Speaker != nil {
			reportBGPFaults(d, "spec.bgpSpeaker", o.problems.For(g.ref()))
		}
		want := readyUnless(o.problems, "")
		if want[0].Status == metav1.ConditionTrue {
			want[0] = r.readiness(g, d)
		}
		if want[0].Reason == reasonNoEligibleNode {
			want[0].Message = fmt.Sprintf("no node can run it (%s); admit one, or two for a standby", g.shortage)
		}
		o.conclude(markTakeover(want, g.internal.inherited && len(d.Gateway.EgressIPs) == 0), object.Status.Conditions, object, now)
		edited, running := object.DeepCopy(), describe(g, d)
		spec := edited.Spec
		edited.Status = kubeovnv1.VpcNatGatewayStatus{
			Conditions: o.conditions, Ready: o.ready, LanIP: network.Join(d.Gateway.Inside.LAN), Replicas: running.Replicas,
			Workload: running.Workload, InternalSubnets: spec.InternalSubnets, InternalCIDRs: spec.InternalCIDRs,
			Selector: spec.Selector, Tolerations: spec.Tolerations, Affinity: spec.Affinity,
		}
		if name := d.Gateway.Outside.Subnet; name != "" {
			edited.Status.ExternalSubnets = []string{name}
		}
		verdicts = append(verdicts, Verdict[*kubeovnv1.VpcNatGateway]{object, edited, o.problems})
	}
	return verdicts
}
