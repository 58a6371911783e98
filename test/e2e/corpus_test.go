package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

const (
	corpusPort          = 7010
	corpusAddressKey    = "ovn.kubernetes.io/ip_address"
	corpusSubnetPodsKey = "ovn.kubernetes.io/logical_switch"
)

// Files 01 and 05 use the same Subnet names, so they take turns.
func TestCorpusVpcs(t *testing.T) {
	c := New(t)
	c.Run("01 to 04", corpusTwoVpcs)
	c.Run("05 peering", func(c *Cluster) {
		manifest := c.Corpus("vpc/05-peering.yaml")
		namespace := c.Namespace("corpus")
		c.Apply(namespace, manifest)
		one, two := c.AwaitPod(namespace, "vpc-1-pod"), c.AwaitPod(namespace, "vpc-2-pod")
		corpusWithin(c, one.IPv4, "10.0.0.0/16")
		corpusWithin(c, two.IPv4, "172.31.0.0/16")
		corpusTalk(c, one, two)
		corpusTalk(c, two, one)
	})
}

func corpusTwoVpcs(c *Cluster) {
	manifest := c.Corpus("vpc/01-two-vpcs-same-cidr.yaml")
	c.ExactNamespace("ns1")
	c.ExactNamespace("ns2")
	c.Apply("", manifest)
	hops := map[string]string{"default-hop": "10.0.1.254", "policy-hop": "10.0.1.252"}
	for name, address := range hops {
		c.CreatePod("ns1", name, Annotated(corpusAddressKey, address))
	}
	one, two := c.AwaitPod("ns1", "vpc1-pod"), c.AwaitPod("ns2", "vpc2-pod")
	corpusWithin(c, one.IPv4, "10.0.1.0/24")
	corpusWithin(c, two.IPv4, "10.0.1.0/24")

	// Both hops answer for a far address, which shows where the router sent a packet.
	far := netip.MustParseAddr("203.0.113.9")
	for name := range hops {
		hop := c.AwaitPod("ns1", name)
		hop.Run("ip", "address", "add", far.String(), "dev", "lo")
		corpusTalk(c, one, hop)
	}
	two.Blocked("tcp", netip.MustParseAddr(hops["default-hop"]), corpusPort)
	routedTo := func(want string) {
		c.Eventually("traffic to go to "+want, func() error {
			reply, err := one.Probe("tcp", far, corpusPort)
			if err == nil && reply.Server != want {
				return fmt.Errorf("%s answered", reply.Server)
			}
			return err
		})
	}
	c.Apply("", c.Corpus("vpc/02-static-routes-route-table.yaml"))
	routedTo("ns1/default-hop")
	c.Apply("", c.Corpus("vpc/03-policy-routes.yaml"))
	routedTo("ns1/policy-hop")

	vpc := c.Apply("", c.Corpus("vpc/04-default-subnet.yaml"))[0]
	c.AwaitCondition(vpc, "Validated", metav1.ConditionFalse, "spec.defaultSubnet", `"test"`)
	one.Blocked("tcp", far, corpusPort)
}

func TestCorpusDualStack(t *testing.T) {
	c := New(t)
	subnetYAML, podYAML, _ := strings.Cut(c.Corpus("vpc/16-dual-stack.yaml"), "---")
	subnet := c.Apply("", subnetYAML)[0]
	c.AwaitCondition(subnet, "Validated", metav1.ConditionFalse, "overlap", "ovn-default")

	c.Apply("", strings.NewReplacer("10.16.", "10.216.", "10:16:", "10:216:").Replace(subnetYAML))
	c.AwaitCondition(subnet, "Ready", metav1.ConditionTrue)
	namespace := c.Namespace("corpus")
	c.Apply(namespace, podYAML)
	dual := c.Pod(namespace, "dual", Annotated(corpusSubnetPodsKey, subnet.GetName()))
	corpusWithin(c, dual.IPv4, "10.216.0.0/16")
	corpusWithin(c, dual.IPv6, "fd00:10:216::/64")
	single := c.AwaitPod(namespace, "ipv4-only")
	if single.IPv6.IsValid() {
		t.Errorf("the IPv4-only pod has %s", single.IPv6)
	}
	corpusTalk(c, single, dual)
}

// The files name addresses of the default Subnet, which other tests' pods could hold.
func TestCorpusFixedAddresses(t *testing.T) {
	c := Disruptive(t)
	static, pooled := c.Corpus("vpc/17-static-addresses.yaml"), c.Corpus("vpc/18-ippool.yaml")
	namespace := c.Namespace("corpus")
	c.ExactNamespace("ls1")
	c.Apply(namespace, static)
	pool := &kubeovnv1.IPPool{ObjectMeta: metav1.ObjectMeta{Name: c.Apply(namespace, pooled)[0].GetName()}}

	fixed := c.AwaitPod(namespace, "static-ip")
	if mac := fixed.Run("ip", "link", "show", "eth0"); fixed.IPv4.String() != "10.16.0.15" || !strings.Contains(mac, "00:00:00:53:6b:b6") {
		t.Errorf("the fixed pod has %s on %s", fixed.IPv4, mac)
	}
	var backends []string
	for _, pod := range c.AwaitPods("ls1", "app", "starter-backend", 2) {
		backends = append(backends, pod.IPv4.String())
		corpusTalk(c, fixed, pod)
	}
	slices.Sort(backends)
	if !slices.Equal(backends, []string{"10.16.0.16", "10.16.0.17"}) {
		t.Errorf("the Deployment's pods have %v", backends)
	}

	for _, pod := range c.AwaitPods(namespace, "app", "ippool", 2) {
		last := pod.IPv4.As4()[3]
		corpusWithin(c, pod.IPv4, "10.16.0.0/24")
		if last != 201 && (last < 208 || last > 211) && (last < 220 || last > 230) {
			t.Errorf("%s is outside the pool", pod.IPv4)
		}
		corpusTalk(c, fixed, pod)
	}
	c.Await(pool, func() error {
		if pool.Status.V4UsingIPs != 2 {
			return fmt.Errorf("%v addresses are in use", pool.Status.V4UsingIPs)
		}
		return nil
	})

	before := c.AwaitPod(namespace, "web-1")
	c.Delete(before.Object)
	after := c.AwaitPod(namespace, "web-1")
	if !slices.Equal(before.Addresses(), after.Addresses()) {
		t.Errorf("the StatefulSet's pod went from %v to %v", before.Addresses(), after.Addresses())
	}
	corpusTalk(c, fixed, after)
}

func corpusWithin(c *Cluster, addr netip.Addr, prefix string) {
	c.T.Helper()
	if !netip.MustParsePrefix(prefix).Contains(addr) {
		c.T.Errorf("%s is not in %s", addr, prefix)
	}
}

func corpusTalk(c *Cluster, client, server *Pod) {
	c.T.Helper()
	server.Serve(corpusPort)
	if got, want := client.Reach("tcp", server.IPv4, corpusPort), (Reply{server.Name, client.IPv4}); got != want {
		c.T.Errorf("got %v, want %v", got, want)
	}
}
