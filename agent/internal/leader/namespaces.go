package leader

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// namespaces writes each namespace's Subnets into its annotations. They only inform: nothing reads them back.
type namespaces struct {
	term  *controlplane.Term
	dirty kube.Dirty[string]
	model *network.Model
}

func startNamespaces(_ context.Context, t *controlplane.Term) (controlplane.Feature, error) {
	n := &namespaces{term: t}
	t.Namespaces.OnChange(func(_, after *corev1.Namespace) {
		if after != nil {
			n.dirty.Mark(after.Name)
			t.Wake()
		}
	})
	return n, nil
}

func (*namespaces) Claims(*controlplane.Pass) []controlplane.Claim { return nil }

func (*namespaces) Translate(*controlplane.Pass) []*northbound.Unit { return nil }

func (n *namespaces) Report(pass *controlplane.Pass, _ error) {
	names := n.dirty.Take()
	if pass.Model != n.model {
		n.model = pass.Model
		for _, ns := range n.term.Namespaces.List() {
			names[ns.Name] = struct{}{}
		}
	}
	for name := range names {
		ns, ok := n.term.Namespaces.Get("", name)
		if !ok || ns.DeletionTimestamp != nil {
			continue
		}
		// With no Subnet to use, the annotations are removed.
		subnets, _ := n.model.SubnetsFor(network.Namespace{Name: name, Labels: ns.Labels})
		var switches, cidrs, exclusions []string
		for _, s := range subnets {
			switches, cidrs = append(switches, s.Name), append(cidrs, network.Join(s.Prefixes()))
			exclusions = append(exclusions, strings.Join(append(network.Strings(s.Gateways()), s.Object.Spec.ExcludeIPs...), ","))
		}
		controlplane.Annotate(n.term, "Namespace", ns, n.term.Kube.CoreV1().Namespaces().Patch, map[string]string{
			network.AnnotationLogicalSwitch: strings.Join(switches, ","),
			network.AnnotationCIDR:          strings.Join(cidrs, ";"),
			network.AnnotationExcludeIPs:    strings.Join(exclusions, ";"),
		})
	}
}
