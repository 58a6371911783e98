package egress

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

func checkProviderNetwork(object *kubeovnv1.ProviderNetwork) (problems problem.List) {
	spec, report := object.Spec, problems.For(problem.Ref{Kind: "ProviderNetwork", Name: object.Name})
	if spec.DefaultInterface == "" {
		report.Invalid("spec.defaultInterface", "InvalidInterface", "is missing; name the nodes' interface on this network")
	}
	if _, err := selectorOrAll(spec.NodeSelector); err != nil {
		report.Invalid("spec.nodeSelector", "InvalidSelector", "%v", err)
	}
	for _, f := range []struct {
		field string
		set   bool
	}{
		{"exchangeLinkName", spec.ExchangeLinkName},
		{"autoCreateVlanSubinterfaces", spec.AutoCreateVlanSubinterfaces},
		{"preserveVlanInterfaces", spec.PreserveVlanInterfaces},
		{"vlanInterfaces", len(spec.VlanInterfaces) > 0},
	} {
		if f.set {
			report.Unsupported("spec."+f.field, "is not acted on: the interface keeps its name, its addresses and its own VLAN devices")
		}
	}
	return problems
}

func checkVlan(object *kubeovnv1.Vlan, objects Objects) (problems problem.List) {
	const highestID = 4094
	spec, report := object.Spec, problems.For(problem.Ref{Kind: "Vlan", Name: object.Name})
	if id := cmp.Or(spec.ID, spec.VlanID); id < 0 || id > highestID {
		report.Invalid("spec.id", "InvalidVlanID", "%d is outside 0 to %d", id, highestID)
	}
	if _, ok := named(objects.ProviderNetworks, "", spec.Provider); !ok {
		report.Unresolved("spec.provider", "ProviderNetworkNotFound",
			"ProviderNetwork %q does not exist; create it or correct the name", spec.Provider)
	}
	if spec.ProviderInterfaceName != "" {
		report.Unsupported("spec.providerInterfaceName", "is not acted on: the ProviderNetwork names the interface")
	}
	return problems
}

// ProviderStatuses returns the status that each ProviderNetwork should have.
// Nothing is set up on a node until a replica needs it, so nodes are not listed.
func (o Objects) ProviderStatuses(now metav1.Time) (verdicts []Verdict[*kubeovnv1.ProviderNetwork]) {
	for _, object := range o.ProviderNetworks {
		edited, problems := object.DeepCopy(), checkProviderNetwork(object)
		var current []kubeovnv1.Condition
		for _, c := range object.Status.Conditions {
			current = append(current, c.Condition)
		}
		conditions := kube.StampConditions(current, readyUnless(problems, ""), object.Generation, now)
		edited.Status = kubeovnv1.ProviderNetworkStatus{Ready: conditions[0].Status == metav1.ConditionTrue}
		for _, c := range conditions {
			edited.Status.Conditions = append(edited.Status.Conditions, kubeovnv1.NodeCondition{Condition: c})
		}
		for _, vlan := range o.Vlans {
			if vlan.Spec.Provider == object.Name {
				edited.Status.Vlans = append(edited.Status.Vlans, vlan.Name)
			}
		}
		verdicts = append(verdicts, Verdict[*kubeovnv1.ProviderNetwork]{object, edited, problems})
	}
	return verdicts
}

// VlanStatuses returns the status that each Vlan should have.
func (o Objects) VlanStatuses(model *network.Model, now metav1.Time) (verdicts []Verdict[*kubeovnv1.Vlan]) {
	for _, object := range o.Vlans {
		edited, problems := object.DeepCopy(), checkVlan(object, o)
		conditions := kube.StampConditions(object.Status.Conditions, readyUnless(problems, ""), object.Generation, now)
		edited.Status = kubeovnv1.VlanStatus{Conditions: conditions}
		for name, subnet := range model.Subnets {
			if subnet.Object.Spec.Vlan == object.Name {
				edited.Status.Subnets = append(edited.Status.Subnets, name)
			}
		}
		slices.Sort(edited.Status.Subnets)
		verdicts = append(verdicts, Verdict[*kubeovnv1.Vlan]{object, edited, problems})
	}
	return verdicts
}
