package scale

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

const (
	podsPerTenant     = 50
	servicesPerTenant = 5
	routesPerTenant   = 5
	// Every tenant has the same addresses.
	tenantCIDR = "10.0.0.0/24"
	nextHop    = "10.0.0.250"
)

// tenant is a Vpc with routes and a policy, a Subnet, and a namespace with a NetworkPolicy, Services and pods.
type tenant struct {
	*cluster
	number int
}

func (c *cluster) eachTenant(do func(tenant) error) {
	var group errgroup.Group
	group.SetLimit(4)
	for _, tenant := range c.tenants {
		group.Go(func() error { return do(tenant) })
	}
	must(c.t, group.Wait())
}

func (t tenant) name() string { return fmt.Sprint("tenant-", t.number) }

func (t tenant) subnet() string { return t.name() + "-net" }

func podName(i int) string { return fmt.Sprint("pod-", i) }

func appOf(i int) string { return fmt.Sprint("app-", i%servicesPerTenant) }

func (t tenant) create() error {
	ctx, client, name, options := t.t.Context(), t.api.client, t.name(), metav1.CreateOptions{}
	meta := metav1.ObjectMeta{Name: name}
	vpc := &kubeovnv1.Vpc{ObjectMeta: meta, Spec: kubeovnv1.VpcSpec{
		Namespaces:   []string{name},
		PolicyRoutes: []kubeovnv1.PolicyRoute{{Priority: 100, Action: kubeovnv1.ActionDrop, Match: "ip4.dst == 192.0.2.0/24 && tcp.dst == 25"}},
	}}
	for i := range routesPerTenant {
		vpc.Spec.StaticRoutes = append(vpc.Spec.StaticRoutes, kubeovnv1.StaticRoute{CIDR: fmt.Sprintf("192.168.%d.0/24", i), NextHopIP: nextHop})
	}
	_, vpcErr := client.Vpcs().Create(ctx, vpc, options)
	_, subnetErr := client.Subnets().Create(ctx, &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: t.subnet()},
		Spec:       kubeovnv1.SubnetSpec{Vpc: name, CIDRBlock: tenantCIDR, Namespaces: []string{name}, ExcludeIPs: []string{nextHop}},
	}, options)
	_, namespaceErr := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: meta}, options)
	_, policyErr := client.NetworkingV1().NetworkPolicies(name).Create(ctx, &networkingv1.NetworkPolicy{
		ObjectMeta: meta, Spec: networkingv1.NetworkPolicySpec{
			Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}}},
		},
	}, options)
	errs := []error{vpcErr, subnetErr, namespaceErr, policyErr}
	for i := range servicesPerTenant {
		_, err := client.CoreV1().Services(name).Create(ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: appOf(i)},
			Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": appOf(i)}, Ports: []corev1.ServicePort{{Port: 80}}},
		}, options)
		errs = append(errs, err)
	}
	for i := range podsPerTenant {
		errs = append(errs, t.createPod(i, t.nodeOf(i)))
	}
	return errors.Join(errs...)
}

func (t tenant) nodeOf(pod int) string { return nodeName((t.number*podsPerTenant + pod) % t.nodes) }

func (t tenant) createPod(i int, node string) error {
	_, err := t.api.client.CoreV1().Pods(t.name()).Create(t.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: podName(i), Labels: map[string]string{"app": appOf(i)}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app", Image: "weft.test/none"}}},
	}, metav1.CreateOptions{})
	return err
}

func (t tenant) pods() ([]corev1.Pod, error) {
	list, err := t.api.client.CoreV1().Pods(t.name()).List(t.t.Context(), metav1.ListOptions{})
	return list.Items, err
}

// publishEndpoints does the EndpointSlice controller's work. The pods must have their addresses.
func (t tenant) publishEndpoints() error {
	pods, err := t.pods()
	errs := []error{err}
	for i := range servicesPerTenant {
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Name: appOf(i), Labels: map[string]string{discoveryv1.LabelServiceName: appOf(i)}},
			AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}},
		}
		for _, pod := range pods {
			if pod.Labels["app"] == appOf(i) {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
					Addresses: []string{pod.Annotations[network.AnnotationIPAddress]}, NodeName: &pod.Spec.NodeName,
					TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
				})
			}
		}
		_, err := t.api.client.DiscoveryV1().EndpointSlices(t.name()).Create(t.t.Context(), slice, metav1.CreateOptions{})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// editRoute gives the Vpc's first route another prefix.
func (t tenant) editRoute(prefix string) error {
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/staticRoutes/0/cidr", "value": %q}]`, prefix)
	_, err := t.api.client.Vpcs().Patch(t.t.Context(), t.name(), types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}

// reported returns nil once the leader has nothing more to write on the Vpc, the Subnet and the pods.
func (t tenant) reported() error {
	vpc, vpcErr := t.api.client.Vpcs().Get(t.t.Context(), t.name(), metav1.GetOptions{})
	subnet, subnetErr := t.api.client.Subnets().Get(t.t.Context(), t.subnet(), metav1.GetOptions{})
	pods, podsErr := t.pods()
	ready := func(conditions []kubeovnv1.Condition, generation int64) bool {
		return slices.ContainsFunc(conditions, func(c kubeovnv1.Condition) bool {
			return c.Type == kube.ConditionReady && c.Status == metav1.ConditionTrue && c.ObservedGeneration == generation
		})
	}
	switch err := errors.Join(vpcErr, subnetErr, podsErr); {
	case err != nil:
		return err
	case !ready(vpc.Status.Conditions, vpc.Generation) || len(vpc.Finalizers) == 0 || len(vpc.Status.Subnets) == 0:
		return fmt.Errorf("the Vpc's status is %+v", vpc.Status)
	case !ready(subnet.Status.Conditions, subnet.Generation) || int(subnet.Status.V4UsingIPs) != len(pods):
		return fmt.Errorf("the Subnet's status is %+v", subnet.Status)
	case slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Annotations[network.AnnotationIPAddress] == "" }):
		return errors.New("a pod has no address")
	}
	return nil
}

// remove also does the namespace controller's work.
func (t tenant) remove() error {
	ctx, client, name := t.t.Context(), t.api.client, t.name()
	now, all := *metav1.NewDeleteOptions(0), metav1.ListOptions{}
	err := errors.Join(
		client.CoreV1().Pods(name).DeleteCollection(ctx, now, all),
		client.CoreV1().RESTClient().Delete().Namespace(name).Resource("services").Do(ctx).Error(),
		client.DiscoveryV1().EndpointSlices(name).DeleteCollection(ctx, now, all),
		client.NetworkingV1().NetworkPolicies(name).DeleteCollection(ctx, now, all),
		client.Subnets().Delete(ctx, t.subnet(), now),
		client.Vpcs().Delete(ctx, name, now),
		client.CoreV1().Namespaces().Delete(ctx, name, now),
	)
	namespace, getErr := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	err = errors.Join(err, getErr)
	if err == nil {
		namespace.Spec.Finalizers = nil
		_, err = client.CoreV1().Namespaces().Finalize(ctx, namespace, metav1.UpdateOptions{})
	}
	return err
}
