package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

const (
	// LabelConfined holds a gateway to the VPC and the pods of its own namespace. The chart's
	// admission policy requires it of everyone who may not update the gateway's Vpc.
	LabelConfined = "weftnet.io/confined"
	// annotationNamespaces, on a BgpConf, lists the namespaces whose labelled gateways may use it.
	annotationNamespaces = "weftnet.io/namespaces"

	reasonConfined = "GatewayConfined"

	// namespaceShare is how many egress IPs a namespace's labelled gateways have in one VPC. A gateway with none counts as one.
	namespaceShare = 16
)

func (g *gateway) labelled() bool { return metav1.HasLabel(g.object.ObjectMeta, LabelConfined) }

// refuseUnlessSelected reports a refusal that a Namespace's labels could lift as Unresolved, since offline they may be unknown.
func (g *gateway) refuseUnlessSelected(selectable bool, field, format string, args ...any) {
	refuse := problem.Reporter.Invalid
	if selectable {
		refuse = problem.Reporter.Unresolved
	}
	refuse(g.report(), field, reasonConfined, format, args...)
}

func hasSelectors(s *network.Subnet) bool { return len(s.Object.Spec.NamespaceSelectors) > 0 }

// confineSubnets keeps a gateway's replicas out of the Subnets that its namespace may not use.
func (g *gateway) confineSubnets(model *network.Model, namespace network.Namespace) {
	switch inside, outside := g.internal.subnet, g.external.subnet; {
	case g.vpc != nil && !model.MayUse(namespace, g.vpc.Name):
		selectable := g.vpc.Admits(namespace.Name) && (len(g.vpc.Subnets) == 0 || slices.ContainsFunc(g.vpc.Subnets, hasSelectors))
		g.refuseUnlessSelected(selectable, "spec.vpc",
			"namespace %q can have no pods in Vpc %q, and this gateway is confined to that namespace; name its Vpc",
			namespace.Name, g.vpc.Name)
	case inside != nil && model.Admits(inside, namespace) != nil:
		g.refuseUnlessSelected(hasSelectors(inside), "spec.internalSubnet",
			"namespace %q can have no pods in Subnet %q, and this gateway is confined to that namespace; name one of its Subnets",
			namespace.Name, inside.Name)
	case outside != nil && !outside.Lists(namespace):
		g.refuseUnlessSelected(hasSelectors(outside), "spec.externalSubnet",
			"Subnet %q does not list namespace %q, to which this gateway is confined; name another, or ask to be listed",
			outside.Name, namespace.Name)
	default:
		return
	}
	// A gateway that cannot run keeps its addresses, and this one is to have none.
	g.internal.subnet = nil
	if g.labelled() {
		g.external.subnet = nil
	}
}

// confineAddresses keeps a tenant from the addresses that the administrator has set aside for others.
func (g *gateway) confineAddresses(model *network.Model, s *addressRequest) {
	if s.subnet == nil {
		return
	}
	if pool := model.Pools[s.pool]; pool != nil && !g.mayDrawFrom(pool) {
		s.refused = true
		g.report().Invalid("spec."+s.name+"IPPool", reasonConfined,
			"IPPool %q does not list namespace %q, to which this gateway is confined; name another", pool.Name, g.object.Namespace)
	}
	for i, entry := range s.fixed {
		if at := slices.IndexFunc(entry, func(addr netip.Addr) bool { return !g.mayHave(model, s.subnet, addr) }); at >= 0 {
			s.refused = true
			g.report().Invalid(fmt.Sprintf("spec.%sIPs[%d]", s.name, i), reasonConfined,
				"%s is set aside in Subnet %q, and this gateway is confined; choose another address", entry[at], s.subnet.Name)
		}
	}
}

func (g *gateway) mayDrawFrom(pool *network.Pool) bool {
	listed := pool.Object.Spec.Namespaces
	return len(listed) == 0 || slices.Contains(listed, g.object.Namespace)
}

func (g *gateway) mayHave(model *network.Model, subnet *network.Subnet, addr netip.Addr) bool {
	for _, pool := range model.Pools {
		if pool.Subnet == subnet.Name && pool.Addresses.Contains(addr) && !g.mayDrawFrom(pool) {
			return false
		}
	}
	// On an external network the excluded addresses are other hosts', whose traffic a replica would draw.
	return !subnet.External || !subnet.Excluded.Contains(addr)
}

// confineBGP keeps a tenant's prefixes from routers that have not been opened to it.
func (g *gateway) confineBGP(objects Objects) {
	if g.spec.BgpConf == "" {
		return
	}
	conf, exists := named(objects.BgpConfs, "", g.spec.BgpConf)
	if exists {
		listed := strings.FieldsFunc(conf.Annotations[annotationNamespaces], func(r rune) bool { return r == ',' || r == ' ' })
		if slices.Contains(listed, g.object.Namespace) {
			return
		}
		g.report().Invalid("spec.bgpConf", reasonConfined,
			"BgpConf %q does not list namespace %q in its annotation %s, and this gateway is confined; "+
				"remove the field, or ask to be listed",
			conf.Name, g.object.Namespace, annotationNamespaces)
		g.spec.BgpConf = ""
	}
}

// confineSources narrows the sources to the namespace's pods. Those without SNAT can be reached from outside and may be
// announced, so they must lie where no other namespace's pod can, and must not pass for hosts of the external network.
func (g *gateway) confineSources(model *network.Model) {
	g.sources.namespace = g.object.Namespace
	var exclusive netipx.IPSetBuilder
	for _, s := range model.Subnets {
		if g.vpc != nil && s.Vpc == g.vpc.Name && model.Exclusive(s, g.object.Namespace) {
			for _, prefix := range s.Prefixes() {
				exclusive.AddPrefix(prefix)
			}
		}
	}
	if outside := g.external.subnet; outside != nil && g.labelled() {
		for _, prefix := range outside.Prefixes() {
			exclusive.RemovePrefix(prefix)
		}
	}
	if own := intersection(g.sources.routed, network.Build(&exclusive)); !own.Equal(g.sources.routed) {
		g.sources.routed = own
		// Offline, the Vpc or its Subnets may be outside the input.
		g.refuseUnlessSelected(g.vpc == nil || len(g.vpc.Subnets) == 0, "spec.policies",
			"sources without snat must lie in Subnets that only namespace %q can use, outside the external one, "+
				"and the others are translated; narrow them, or set snat: true",
			g.object.Namespace)
	}
}

// limitShares takes the gateways oldest first, and refuses those past their namespace's share.
func limitShares(gateways []*gateway) {
	type tenant struct {
		namespace string
		vpc       *network.Vpc
	}
	used := map[tenant]int{}
	for _, g := range gateways {
		if !g.labelled() {
			continue
		}
		key, cost := tenant{g.object.Namespace, g.vpc}, max(g.ipCount, 1)
		if used[key]+cost <= namespaceShare {
			used[key] += cost
			continue
		}
		g.report().Invalid("spec.replicas", reasonConfined,
			"the confined gateways of namespace %q have at most %d replicas in a Vpc, and older ones have %d; delete one, or scale down",
			g.object.Namespace, namespaceShare, used[key])
		g.disable()
		g.retiring = nil
	}
	// Retiring egress IPs stay only in what is left of the share.
	for _, g := range gateways {
		if key := (tenant{g.object.Namespace, g.vpc}); g.labelled() {
			g.retiring = g.retiring[:min(len(g.retiring), namespaceShare-used[key])]
			used[key] += len(g.retiring)
		}
	}
}

// distrust refuses an unconfined gateway whose author nothing has checked.
func (g *gateway) distrust() {
	g.report().Unresolved("metadata.labels", "AdmissionPolicyMissing",
		"the ValidatingAdmissionPolicy %s or its binding is missing, so this spec may be anyone's; "+
			"install the chart again, or add the label %s", AdmissionPolicy, LabelConfined)
	g.disable()
}

// AdmissionPolicy names the chart's ValidatingAdmissionPolicy for gateways, and its binding.
const AdmissionPolicy = "weft-egress"

// disable leaves a gateway no addresses, no replicas and no rows.
func (g *gateway) disable() {
	g.blocked, g.vpc = true, nil
	g.internal.subnet, g.external.subnet, g.via.subnet = nil, nil, nil
}
