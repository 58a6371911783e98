package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

// The files capture the whole default Subnet, which other tests use.
func TestCorpusEgressGateways(t *testing.T) {
	c := Disruptive(t)
	const port = 7200
	gateway := func(name string) *kubeovnv1.VpcEgressGateway {
		return &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	}
	leavesThrough := func(g *kubeovnv1.VpcEgressGateway, pod *Pod) {
		t.Helper()
		c.AwaitGateway(g)
		c.Eventually(pod.Name+" to leave through "+g.Name, func() error {
			reply, err := pod.Probe("tcp", lab.InternetIPv4, port)
			if err == nil && !slices.Contains(g.Status.ExternalIPs, reply.Client.String()) {
				return fmt.Errorf("it is seen as %s, not one of %v", reply.Client, g.Status.ExternalIPs)
			}
			return err
		})
	}
	c.Apply("", c.Corpus("vpc/06-veg-basic.yaml"))
	c.Host(lab.Outside).Serve(port)
	namespace := c.Namespace("corpus")
	pod, first := c.Pod(namespace, "default-vpc"), gateway("gateway1")
	leavesThrough(first, pod)
	c.AwaitCondition(first, "Warning", metav1.ConditionTrue, "IPv6", "dropped")
	pod.Blocked("tcp", lab.InternetIPv6, port)

	pinned := c.Corpus("vpc/07-veg-fixed-ips-node-selector.yaml")
	c.Apply("", strings.Replace(pinned, "kube-ovn-worker", "node2", 1))
	c.AwaitCondition(first, "Ready", metav1.ConditionFalse, "2 replicas need a node each", "spec.nodeSelector")
	c.Apply("", strings.Replace(pinned, "kubernetes.io/hostname: kube-ovn-worker", "kubernetes.io/os: linux", 1))
	leavesThrough(first, pod)
	if got := slices.Sorted(slices.Values(first.Status.ExternalIPs)); !slices.Equal(got, []string{"172.17.0.10", "172.17.0.11"}) {
		t.Errorf("status.externalIPs = %v", got)
	}

	custom, second := c.Corpus("vpc/08-veg-bfd-custom-vpc.yaml"), gateway("gateway2")
	c.Apply("", custom)
	c.AwaitCondition(second, "Ready", metav1.ConditionFalse, "spec.externalSubnet", `"macvlan"`)
	c.Apply("", strings.Replace(custom, "externalSubnet: macvlan\n", "externalSubnet: macvlan1\n", 1))
	tenant := c.Pod(namespace, "custom-vpc", Annotated(corpusSubnetPodsKey, "subnet1"))
	leavesThrough(second, tenant)
	egressAwaitSessions(c, "gateway2", 2, lab.Nodes...)
}
