package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

func TestNodesFollowTheServiceCIDRObjects(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	const block, port = "10.222.0.0/24", 8080
	node, namespace, clusterIP := c.Host(lab.Node1), c.Namespace("range"), netip.MustParseAddr("10.222.0.7")
	awaitRoute := func(want bool) {
		c.Eventually(fmt.Sprint("the route to ", block, " to exist: ", want), func() error {
			if route := node.Run("ip", "route", "show", block); strings.Contains(route, "weft-svc") != want {
				return fmt.Errorf("got %q", route)
			}
			return nil
		})
	}
	extra := &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: c.Name("extra")}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{block}}}
	c.Create(extra)
	c.Pod(namespace, "web", On(lab.Node2), Labelled("app", "web")).Serve(port)
	awaitRoute(true)
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}, Spec: corev1.ServiceSpec{
		ClusterIP: clusterIP.String(), Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{Port: port}},
	}}
	c.Create(service)
	node.Reach("tcp", clusterIP, port)
	// Nothing restarts, and Subnets are checked against the new range.
	clashing := &kubeovnv1.Subnet{ObjectMeta: metav1.ObjectMeta{Name: c.Name("clashing")}, Spec: kubeovnv1.SubnetSpec{CIDRBlock: block}}
	c.Create(clashing)
	c.AwaitEvent(clashing, "the cluster's Services")
	c.Delete(service)
	c.Delete(extra)
	awaitRoute(false)
	c.AwaitCondition(clashing, "Ready", metav1.ConditionTrue)
}

func TestAWrongServiceCIDRDoesNoHarm(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	// This one is the pods' too, which the flags alone would be refused for.
	c.SetValues("network.serviceCIDR=10.16.0.0/12")
	node := c.Host(lab.Node1)
	if routes := node.Run("ip", "route", "show", "dev", "weft-svc"); !strings.Contains(routes, "10.96.0.0/12") || strings.Contains(routes, "10.16.") {
		t.Errorf("the node has the routes\n%s", routes)
	}
	node.Run("curl", "--insecure", "--silent", "--max-time", "30", "https://10.96.0.1/version")
}
