package network

import (
	"strings"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/problem"
)

// unsupportedField is a field that the CRD declares and Weft does not act on.
type unsupportedField struct {
	path string
	set  bool
	// effect says what happens in its place.
	effect string
}

func reportUnsupported(report problem.Reporter, fields []unsupportedField) {
	for _, f := range fields {
		if f.set {
			report.Unsupported(f.path, "is not acted on: %s", f.effect)
		}
	}
}

func reportUnsupportedSubnetFields(subnet *kubeovnv1.Subnet, report problem.Reporter) {
	spec := subnet.Spec
	vpc := requestedPlace(subnet).Vpc
	const (
		byNode     = "pods of the default VPC leave by the routes of their own node, or of a centralized gateway's"
		noUnderlay = "pods cannot attach to an underlay"
		noDHCP     = "pods get their addresses from the CNI plugin"
	)
	reportUnsupported(report, []unsupportedField{
		{
			"spec.natOutgoing", spec.NATOutgoing && vpc != DefaultVpc,
			"only the default VPC has a path through the nodes; use a VpcEgressGateway",
		},
		{"spec.natOutgoingPolicyRules", len(spec.NATOutgoingPolicyRules) > 0, "natOutgoing applies to the whole Subnet"},
		{"spec.externalEgressGateway", spec.ExternalEgressGateway != "", byNode},
		{"spec.policyRoutingPriority", spec.PolicyRoutingPriority != 0, byNode},
		{"spec.policyRoutingTableID", spec.PolicyRoutingTableID != 0, byNode},
		{"spec.provider", vpc != "" && strings.HasSuffix(spec.Provider, ".ovn"), "pods get no secondary interfaces"},
		{"spec.vpc", vpc == "" && spec.Vpc != "" && spec.Vpc != DefaultVpc, "an external Subnet belongs to no VPC"},
		{"spec.logicalGateway", spec.LogicalGateway, noUnderlay},
		{"spec.u2oInterconnection", spec.U2OInterconnection, noUnderlay},
		{"spec.u2oInterconnectionIP", spec.U2OInterconnectionIP != "", noUnderlay},
		{"spec.u2oFeatures", spec.U2OFeatures.OverlayOnlyRouting, noUnderlay},
		{"spec.enableExternalLBAddress", spec.EnableExternalLBAddress, noUnderlay},
		{"spec.nodeNetwork", spec.NodeNetwork != "", "tunnels use the agent's tunnel interface"},
		{"spec.vips", len(spec.VIPs) > 0, "no virtual addresses are reserved; list them in excludeIps"},
		{"spec.enableDHCP", spec.EnableDHCP, noDHCP},
		{"spec.dhcpV4Options", spec.DHCPv4Options != "", noDHCP},
		{"spec.dhcpV6Options", spec.DHCPv6Options != "", noDHCP},
		{"spec.enableIPv6RA", spec.EnableIPv6RA, noDHCP},
		{"spec.ipv6RAConfigs", spec.IPv6RAConfigs != "", noDHCP},
		{"spec.enableMulticastSnoop", spec.EnableMulticastSnoop, "multicast floods the Subnet"},
		{"spec.disableGatewayCheck", spec.DisableGatewayCheck, "a pod starts once its port passes traffic"},
		{"spec.disableInterConnection", spec.DisableInterConnection, "clusters are not interconnected"},
	})
}
