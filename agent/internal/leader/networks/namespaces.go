package networks

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
)

// annotateNamespace writes a namespace's Subnets into its annotations. They only inform: nothing reads them back.
func (n *Resolver) annotateNamespace(r *memo.Reader, name string, ns *corev1.Namespace) {
	if ns.DeletionTimestamp != nil {
		return
	}
	// With no Subnet to use, the annotations are removed.
	subnets, _ := n.term.Networks.Topology(r).SubnetsFor(network.Namespace{Name: name, Labels: ns.Labels})
	var switches, cidrs, exclusions []string
	for _, s := range subnets {
		switches = append(switches, s.Name)
		cidrs = append(cidrs, network.Join(s.Prefixes()))
		exclusions = append(exclusions, strings.Join(append(network.Strings(s.Gateways()), s.Object.Spec.ExcludeIPs...), ","))
	}
	want := map[string]string{
		network.AnnotationLogicalSwitch: strings.Join(switches, ","),
		network.AnnotationCIDR:          strings.Join(cidrs, ";"),
		network.AnnotationExcludeIPs:    strings.Join(exclusions, ";"),
	}
	n.term.Annotate(r, "namespaces", ns, func() map[string]string { return want })
}
