package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

func nodeAddresses(node lab.Host) string { return network.Join([]netip.Addr{node.IPv4(), node.IPv6()}) }

func awaitActiveGateway(c *Cluster, subnet *kubeovnv1.Subnet, node lab.Host) {
	c.T.Helper()
	c.Await(subnet, func() error {
		if subnet.Status.ActivateGateway != string(node) {
			return fmt.Errorf("its status is %+v", subnet.Status)
		}
		return nil
	})
}

func TestCentralizedSubnet(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	namespace, outside := c.Namespace("central"), c.External()
	subnet := &kubeovnv1.Subnet{ObjectMeta: metav1.ObjectMeta{Name: namespace}, Spec: kubeovnv1.SubnetSpec{
		CIDRBlock: egressCIDR, Namespaces: []string{namespace}, NATOutgoing: true, GatewayType: "centralized", GatewayNode: "absent",
	}}
	sources := outside.Record()
	c.Create(subnet)
	c.AwaitCondition(subnet, "Ready", metav1.ConditionFalse, "spec.gatewayNode")
	// A second node gets the upper half of the buckets.
	c.CreatePod(namespace, "slot8", On(lab.Node1), Annotated(corpusAddressKey, "10.30.0.8,fd00:10:30::8"))
	pods := append(egressPods(c, namespace, 1, lab.Node1), c.AwaitPod(namespace, "slot8"))
	c.Eventually("a node to answer", func() error { return pods[0].Ping(lab.Node2.IPv4()) })
	pods[0].Blocked("tcp", Internet[0], outside.Port)

	c.Update(subnet, func() { subnet.Spec.GatewayNode = "node3,node2" })
	outside.SeenAs(pods[0], nodeAddresses(lab.Node3))
	awaitActiveGateway(c, subnet, lab.Node3)
	if routes := c.Weft(lab.Node1, "routes", network.DefaultVpc); !strings.Contains(routes, "out by node node3") {
		t.Errorf("weft routes shows:\n%s", routes)
	}
	stream := pods[0].Stream(Internet[0], outside.Port)
	c.RestartAgents(lab.Node3)
	egressEcho(c, stream)

	t.Log("the node is cut off, with no API server")
	thaw, plug := c.Freeze(lab.Control, APIServer), c.Unplug(lab.Node3, "eth0")
	outside.SeenAs(pods[0], nodeAddresses(lab.Node2))
	thaw()
	awaitActiveGateway(c, subnet, lab.Node2)
	plug()

	const second = "172.18.200.12"
	node2 := c.Host(lab.Node2)
	node2.Run("ip", "address", "add", second+"/16", "dev", "eth0")
	t.Cleanup(func() { node2.Run("ip", "address", "del", second+"/16", "dev", "eth0") })
	c.Update(subnet, func() { subnet.Spec.GatewayNode, subnet.Spec.EnableECMP = "node3,node2:"+second, true })
	both := []string{nodeAddresses(lab.Node3), second + "," + lab.Node2.IPv6().String()}
	awaitActiveGateway(c, subnet, "")
	c.AwaitCondition(subnet, "Ready", metav1.ConditionTrue)
	c.Eventually("a pod to leave through each node", func() error {
		if seen := []string{outside.SeenAs(pods[0], both...), outside.SeenAs(pods[1], both...)}; seen[0] == seen[1] {
			return fmt.Errorf("both are seen as %s", seen[0])
		}
		return nil
	})
	egressOnlyFrom(c, sources, nodeAddresses(lab.Node2), nodeAddresses(lab.Node3), second)
}

func TestCorpusGatewayTypes(t *testing.T) {
	c := New(t)
	alternatives, outside := strings.Split(c.Corpus("vpc/14-subnet-gateway-types.yaml"), "---"), c.External()
	namespace := c.Namespace("corpus")
	t.Cleanup(func() { c.Kubectl("label", "node", "node2", "node-type-") })
	c.Kubectl("label", "--overwrite", "node", "node2", "node-type=egress")
	for i, gateways := range [][]lab.Host{{lab.Node3}, {lab.Node1, lab.Node2}, {lab.Node2}} {
		c.Run(fmt.Sprint("alternative ", i+1), func(c *Cluster) {
			subnet := c.Apply("", alternatives[i])[0]
			pod := c.Pod(namespace, "pod", On(lab.Node3), Annotated(corpusSubnetPodsKey, subnet.GetName()))
			corpusWithin(c, pod.IPv4, "10.166.0.0/16")
			seen := pod.Reach("tcp", lab.InternetIPv4, outside.Port).Client
			if !slices.ContainsFunc(gateways, func(node lab.Host) bool { return node.IPv4() == seen }) {
				c.T.Errorf("the pod is seen as %s, not as one of %v", seen, gateways)
			}
			c.AwaitCondition(subnet, "Ready", metav1.ConditionTrue)
			c.AwaitCondition(subnet, "Supported", metav1.ConditionTrue)
			c.Delete(pod.Object, subnet)
		})
	}
}

// The file binds namespaces that other files use.
func TestCorpusAccessRules(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	c.Apply("", c.Corpus("vpc/15-subnet-acl-private.yaml"))
	namespace, onACL := c.Namespace("corpus"), Annotated(corpusSubnetPodsKey, "acl")
	c.ExactNamespace("ns1")
	c.ExactNamespace("ns2")
	c.CreatePod(namespace, "guarded", onACL, Annotated(corpusAddressKey, "10.10.0.2"))
	c.CreatePod(namespace, "neighbour", onACL, Annotated(corpusAddressKey, "10.10.0.3"))
	c.CreatePod("ns1", "private")
	c.CreatePod("ns2", "private")
	allowed := c.Pod(namespace, "allowed")
	guarded, neighbour := c.AwaitPod(namespace, "guarded"), c.AwaitPod(namespace, "neighbour")
	private, inside := c.AwaitPod("ns1", "private"), c.AwaitPod("ns2", "private")

	corpusTalk(c, guarded, neighbour)
	guarded.Serve(corpusPort)
	guarded.Reach("tcp", guarded.IPv4, corpusPort)
	neighbour.Blocked("tcp", guarded.IPv4, corpusPort)

	corpusWithin(c, private.IPv4, "10.69.0.0/16")
	corpusTalk(c, inside, private)
	allowed.Reach("tcp", private.IPv4, corpusPort)
	neighbour.Blocked("tcp", private.IPv4, corpusPort)
}
