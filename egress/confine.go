package egress

import (
	"go4.org/netipx"

	"github.com/weftnet/weft/internal/network"
)

const reasonConfined = "GatewayConfined"

// confineInternalSubnet keeps a gateway's replicas out of a Subnet in which its namespace can have no pod.
func (g *gateway) confineInternalSubnet(model *network.Model, namespace network.Namespace) {
	if g.vpc == nil {
		return
	}
	switch {
	case !model.MayUse(namespace, g.vpc.Name):
		g.report().Invalid("spec.vpc", reasonConfined,
			"namespace %q can have no pods in Vpc %q, and gateways are confined to their own namespace; name its Vpc",
			namespace.Name, g.vpc.Name)
	case g.internal.subnet != nil && model.Admits(g.internal.subnet, namespace) != nil:
		g.report().Invalid("spec.internalSubnet", reasonConfined,
			"namespace %q can have no pods in Subnet %q, and gateways are confined to their own namespace; name one of its Subnets",
			namespace.Name, g.internal.subnet.Name)
	default:
		return
	}
	g.internal.subnet = nil
}

// confineSources narrows the sources to the namespace's pods. Those without SNAT can be reached
// from outside and may be announced, so they must lie where no other namespace's pod can.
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
	if own := intersection(g.sources.routed, network.Build(&exclusive)); !own.Equal(g.sources.routed) {
		g.sources.routed = own
		g.report().Invalid("spec.policies", reasonConfined,
			"sources without snat must lie in Subnets that only namespace %q can use, and the others are translated; "+
				"narrow them, or set snat: true",
			g.object.Namespace)
	}
}
