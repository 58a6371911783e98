package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/problem"
)

// CentralGateway says which nodes a centralized Subnet leaves through. With none, its traffic is dropped.
type CentralGateway struct {
	// Field is the one that chooses the nodes.
	Field string
	// Nodes are in order of preference. Selectors are alternatives, used where there are no Nodes.
	Nodes     []string
	Selectors []labels.Selector
	// Sources holds the addresses that some nodes translate to in place of their own.
	Sources map[string][]netip.Addr
	// ECMP uses all the nodes at once.
	ECMP bool
}

func resolveCentralGateway(v *Vpc, s *Subnet, report problem.Reporter) *CentralGateway {
	spec := s.Object.Spec
	switch {
	case !v.IsDefault():
		spec.EnableECMP = spec.EnableECMP && !v.routesOutByBFD(s)
		reportIdleGatewayFields(spec,
			"only the default VPC has a path through the nodes; use a VpcEgressGateway, or the Vpc's enableExternal and enableBfd",
			report)
		return nil
	case s.Name == JoinSubnet:
		reportIdleGatewayFields(spec, "this Subnet has no pods", report)
		return nil
	case spec.GatewayType == "" || spec.GatewayType == kubeovnv1.GatewayDistributed:
		reportIdleGatewayFields(spec, "pods leave through their own node unless spec.gatewayType is centralized", report)
		return nil
	case spec.GatewayType != kubeovnv1.GatewayCentralized:
		report.Invalid("spec.gatewayType", "InvalidGatewayType",
			"%q is unknown, and is taken for centralized; write that or distributed", spec.GatewayType)
	}
	g := &CentralGateway{Field: "spec.gatewayNode", Sources: map[string][]netip.Addr{}, ECMP: spec.EnableECMP}
	switch {
	case spec.GatewayNode != "":
		g.parseNodes(s, report)
		if len(spec.GatewayNodeSelectors) > 0 {
			report.Unsupported("spec.gatewayNodeSelectors", "is not acted on: spec.gatewayNode comes first; remove one of the two")
		}
	case len(spec.GatewayNodeSelectors) > 0:
		g.Field = "spec.gatewayNodeSelectors"
		for i := range spec.GatewayNodeSelectors {
			if selector, err := metav1.LabelSelectorAsSelector(&spec.GatewayNodeSelectors[i]); err != nil {
				report.Invalid(fmt.Sprintf("%s[%d]", g.Field, i), "InvalidSelector", "%v; correct the selector", err)
			} else {
				g.Selectors = append(g.Selectors, selector)
			}
		}
	default:
		report.Invalid(g.Field, "NoGatewayNode",
			"is empty, so traffic for the outside is dropped; list nodes here, or set spec.gatewayNodeSelectors")
	}
	return g
}

// parseNodes reads entries of the form NODE or NODE:ADDRESS.
func (g *CentralGateway) parseNodes(s *Subnet, report problem.Reporter) {
	for entry := range strings.SplitSeq(s.Object.Spec.GatewayNode, ",") {
		node, text, hasSource := strings.Cut(strings.TrimSpace(entry), ":")
		source, err := ParseAddr(text)
		if len(validation.IsDNS1123Subdomain(node)) > 0 || hasSource && err != nil {
			report.Invalid(g.Field, "InvalidGatewayNode", "%q is left out; write NODE or NODE:ADDRESS, with commas between entries", entry)
			continue
		}
		if hasSource && !s.NATOutgoing {
			report.Unsupported(g.Field, "the address of %q is not acted on: nothing is translated without spec.natOutgoing", entry)
		} else if hasSource {
			g.Sources[node] = append(g.Sources[node], source)
		}
		if !slices.Contains(g.Nodes, node) {
			g.Nodes = append(g.Nodes, node)
		}
	}
}

func reportIdleGatewayFields(spec kubeovnv1.SubnetSpec, effect string, report problem.Reporter) {
	reportUnsupported(report, []unsupportedField{
		{"spec.gatewayType", spec.GatewayType != "" && spec.GatewayType != kubeovnv1.GatewayDistributed, effect},
		{"spec.gatewayNode", spec.GatewayNode != "", effect},
		{"spec.gatewayNodeSelectors", len(spec.GatewayNodeSelectors) > 0, effect},
		{"spec.enableEcmp", spec.EnableECMP, effect},
	})
}
