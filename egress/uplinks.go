package egress

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// uplinks says how each node reaches an external Subnet.
type uplinks struct {
	usual plan.Uplink
	// provider and selector are set for a Subnet on a Vlan.
	provider *kubeovnv1.ProviderNetwork
	selector labels.Selector
}

// on returns a node's uplink, or false if the node is not on the network.
func (u uplinks) on(node *corev1.Node) (plan.Uplink, bool) {
	uplink := u.usual
	if u.provider == nil {
		return uplink, true
	}
	for _, custom := range u.provider.Spec.CustomInterfaces {
		if slices.Contains(custom.Nodes, node.Name) {
			uplink.Interface = custom.Interface
			break
		}
	}
	excluded := slices.Contains(u.provider.Spec.ExcludeNodes, node.Name)
	return uplink, u.selector.Matches(labels.Set(node.Labels)) && !excluded
}

// resolveUplinks follows an external Subnet to its interface. Problems are reported against field, which names the Subnet.
func resolveUplinks(objects Objects, subnet *network.Subnet, field string, report problem.Reporter) (u uplinks) {
	if subnet.Object.Spec.Vlan != "" {
		u = vlanUplinks(objects, subnet, field, report)
	} else {
		u.usual = macvlanUplink(objects, subnet, field, report)
	}
	u.usual.MTU = cmp.Or(subnet.MTU, u.usual.MTU)
	return u
}

func named[T metav1.Object](objects []T, namespace, name string) (found T, ok bool) {
	for _, object := range objects {
		if object.GetName() == name && object.GetNamespace() == namespace {
			return object, true
		}
	}
	return found, false
}

func vlanUplinks(objects Objects, subnet *network.Subnet, field string, report problem.Reporter) uplinks {
	vlan, ok := named(objects.Vlans, "", subnet.Object.Spec.Vlan)
	if !ok {
		report.Unresolved(field, "VlanNotFound",
			"Subnet %q is on Vlan %q, which does not exist; create it", subnet.Name, subnet.Object.Spec.Vlan)
		return uplinks{}
	}
	provider, ok := named(objects.ProviderNetworks, "", vlan.Spec.Provider)
	if !ok {
		report.Unresolved(field, "ProviderNetworkNotFound",
			"Vlan %q is on ProviderNetwork %q, which does not exist; create it", vlan.Name, vlan.Spec.Provider)
		return uplinks{}
	}
	selector, err := selectorOrAll(provider.Spec.NodeSelector)
	if err != nil {
		report.Unresolved(field, "InvalidProviderNetwork", "spec.nodeSelector of ProviderNetwork %q is refused: %v", provider.Name, err)
		return uplinks{}
	}
	usual := plan.Uplink{Interface: provider.Spec.DefaultInterface, VLAN: cmp.Or(vlan.Spec.ID, vlan.Spec.VlanID)}
	return uplinks{usual: usual, provider: provider, selector: selector}
}

// cniConfig is the part of a CNI configuration, or configuration list, that describes a macvlan.
type cniConfig struct {
	Type    string      `json:"type"`
	Master  string      `json:"master"`
	Mode    string      `json:"mode"`
	MTU     int         `json:"mtu"`
	Plugins []cniConfig `json:"plugins"`
}

func macvlanUplink(objects Objects, subnet *network.Subnet, field string, report problem.Reporter) plan.Uplink {
	// A provider is "name.namespace", and only the name may have dots.
	provider := subnet.Object.Spec.Provider
	name, namespace := provider, metav1.NamespaceDefault
	if dot := strings.LastIndexByte(provider, '.'); dot >= 0 {
		name, namespace = provider[:dot], provider[dot+1:]
	}
	attachment, ok := named(objects.Attachments, namespace, name)
	if !ok {
		report.Unresolved(field, "AttachmentNotFound",
			"Subnet %q has provider %q, but NetworkAttachmentDefinition %s/%s does not exist; create it",
			subnet.Name, provider, namespace, name)
		return plan.Uplink{}
	}
	refuse := func(fault string, value any) {
		report.Invalid(field, "InvalidAttachment", "spec.config of NetworkAttachmentDefinition %s/%s "+fault, namespace, name, value)
	}
	var config cniConfig
	err := json.Unmarshal([]byte(attachment.Spec.Config), &config)
	if len(config.Plugins) > 0 {
		for _, chained := range config.Plugins[1:] {
			report.Unsupported(field,
				"the chained plugin %q of NetworkAttachmentDefinition %s/%s is not run", chained.Type, namespace, name)
		}
		config = config.Plugins[0]
	}
	switch {
	case err != nil:
		refuse("is not a CNI configuration: %v", err)
	case config.Type != "macvlan":
		refuse("has type %q; use macvlan, or put the Subnet on a Vlan", config.Type)
	case !slices.Contains([]string{"", "bridge", "private", "vepa"}, config.Mode):
		refuse("has mode %q; use bridge, private or vepa", config.Mode)
	case len(config.Master) > 15 || strings.ContainsAny(config.Master, "/ \t\n"):
		refuse("has master %q; give the name of an interface", config.Master)
	case config.MTU < 0:
		refuse("has mtu %d; remove it to use the interface's", config.MTU)
	}
	return plan.Uplink{Interface: config.Master, Mode: config.Mode, MTU: config.MTU}
}
