package backup

import (
	"context"
	"fmt"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	nadv1 "github.com/weftnet/weft/api/nad/v1"
)

// Cluster is an API server, and the namespace that Weft is installed in.
type Cluster struct {
	builtin   kubernetes.Interface
	custom    dynamic.Interface
	namespace string
}

// Connect does not contact the server.
func Connect(config *rest.Config, namespace string) (*Cluster, error) {
	config = rest.CopyConfig(config)
	// Requests go one at a time, and there may be one for each pod.
	config.QPS = -1
	builtin, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	custom, err := dynamic.NewForConfig(config)
	return &Cluster{builtin: builtin, custom: custom, namespace: namespace}, err
}

// kind is one of the kinds of network objects that users write.
type kind struct {
	name       string
	resource   schema.GroupVersionResource
	namespaced bool
	// lastGood are the fields of the status that stay in force while an edit is refused.
	lastGood []string
}

var (
	kubeOVN    = kubeovnv1.SchemeGroupVersion.WithResource
	ipResource = kubeOVN("ips")

	kinds = []kind{
		{name: "NetworkAttachmentDefinition", resource: nadv1.Resource, namespaced: true},
		{name: "ProviderNetwork", resource: kubeOVN("provider-networks")},
		{name: "Vlan", resource: kubeOVN("vlans")},
		{name: "BgpConf", resource: kubeOVN("bgp-confs")},
		{name: "Vpc", resource: kubeOVN("vpcs"), lastGood: []string{"appliedPolicyRoutes", "appliedPeerRoutes"}},
		{name: "Subnet", resource: kubeOVN("subnets"), lastGood: []string{"applied"}},
		{name: "IPPool", resource: kubeOVN("ippools")},
		{name: "OvnEip", resource: kubeOVN("ovn-eips")},
		{name: "OvnSnatRule", resource: kubeOVN("ovn-snat-rules")},
		{name: "OvnFip", resource: kubeOVN("ovn-fips")},
		{name: "OvnDnatRule", resource: kubeOVN("ovn-dnat-rules")},
		{name: "VpcNatGateway", resource: kubeOVN("vpc-nat-gateways")},
		{name: "IptablesEIP", resource: kubeOVN("iptables-eips")},
		{name: "IptablesFIPRule", resource: kubeOVN("iptables-fip-rules")},
		{name: "IptablesDnatRule", resource: kubeOVN("iptables-dnat-rules")},
		{name: "IptablesSnatRule", resource: kubeOVN("iptables-snat-rules")},
		{name: "VpcEgressGateway", resource: kubeOVN("vpc-egress-gateways"), namespaced: true},
	}
)

func kindOf(object *unstructured.Unstructured) (kind, bool) {
	at := slices.IndexFunc(kinds, func(k kind) bool { return k.resource.GroupVersion().WithKind(k.name) == object.GroupVersionKind() })
	if at < 0 {
		return kind{}, false
	}
	return kinds[at], true
}

func nameOf(object metav1.Object) string { return path.Join(object.GetNamespace(), object.GetName()) }

func (c *Cluster) list(ctx context.Context, resource schema.GroupVersionResource) ([]unstructured.Unstructured, error) {
	list, err := c.custom.Resource(resource).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the cluster has no CRD %s; apply the chart's crds folder", resource.GroupResource())
	}
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", resource.GroupResource(), err)
	}
	return list.Items, nil
}

func (c *Cluster) listIPs(ctx context.Context) ([]kubeovnv1.IP, error) {
	objects, err := c.list(ctx, ipResource)
	if err != nil {
		return nil, err
	}
	ips := make([]kubeovnv1.IP, len(objects))
	for i, object := range objects {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &ips[i]); err != nil {
			return nil, fmt.Errorf("read IP/%s: %w", object.GetName(), err)
		}
	}
	return ips, nil
}

// detach removes what ties an object to one cluster. With an owner's former UID it would be collected as garbage.
func detach(object metav1.Object) {
	object.SetResourceVersion("")
	object.SetManagedFields(nil)
	object.SetOwnerReferences(nil)
	object.SetFinalizers(nil)
}
