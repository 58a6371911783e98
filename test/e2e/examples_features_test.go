package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/test/lab"
	"github.com/weftnet/weft/test/testenv/frrtest"
)

const exampleRouterConfig = `
router bgp 65000
 bgp router-id 172.18.0.1
 no bgp ebgp-requires-policy
 neighbor 172.18.0.11 remote-as 65001
 neighbor 172.18.0.11 passive`

func applyExample(c *Cluster, file string) { c.Apply("", c.ReadFile("examples/"+file)) }

func awaitPage(c *Cluster, from Place, address, want string) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("%s to get %q from %s", from.Name, want, address), func() error {
		out, err := from.Try("curl", "--silent", "--show-error", "--include", "--max-time", "5", "http://"+address)
		if err == nil && !strings.Contains(out, want) {
			return fmt.Errorf("it gets %q", out)
		}
		return err
	})
}

// awaitRedField returns a field of one of red's objects, once it is set.
func awaitRedField(c *Cluster, object, field string) string {
	c.T.Helper()
	path := "jsonpath={" + field + "}"
	c.Kubectl("wait", "--namespace", "red", "--timeout", Patience.String(), "--for", path, object)
	return c.Kubectl("get", "--namespace", "red", "--output", path, object)
}

func awaitSource(c *Cluster, pod *Pod, want netip.Addr) {
	c.T.Helper()
	port := c.External().Port
	c.Eventually(fmt.Sprintf("%s to leave as %s", pod.Name, want), func() error {
		reply, err := pod.Probe("tcp", lab.InternetIPv4, port)
		if err == nil && reply.Client != want {
			return fmt.Errorf("it leaves as %s", reply.Client)
		}
		return err
	})
}

func TestExamplesBeyondTheDemo(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	applyExample(c, "tenants.yaml")
	red, blue, outside := c.AwaitPod("red", "client"), c.AwaitPod("blue", "client"), c.Host(lab.Outside)
	blueServer := c.AwaitPod("blue", "web").IPv4.String()
	example := func(file string, check func(*Cluster)) {
		c.Run(file, func(c *Cluster) {
			applyExample(c, file)
			check(c)
		})
	}

	awaitPage(c, blue.Place, blueServer, "Hello from blue")
	example("network-policy.yaml", func(c *Cluster) {
		awaitPage(c, c.AwaitPod("blue", "auditor").Place, blueServer, "Hello from blue")
		c.Eventually("the other client to be kept out", func() error {
			if out, err := blue.Try("curl", "--silent", "--max-time", "2", "http://"+blueServer); err == nil {
				return fmt.Errorf("it gets %q", out)
			}
			return nil
		})
	})
	example("ip-pool.yaml", func(c *Cluster) {
		if got := c.AwaitPod("red", "job").IPv4; !netip.MustParsePrefix("10.0.1.128/28").Contains(got) {
			c.T.Errorf("the pod has %s", got)
		}
	})
	example("services.yaml", func(c *Cluster) {
		awaitPage(c, red.Place, awaitRedField(c, "service/public", ".spec.clusterIP"), "Hello from red")
		awaitPage(c, outside, lab.Node3.IPv4().String()+":30080", "Hello from red")
		awaitPage(c, outside, awaitRedField(c, "service/public", ".status.loadBalancer.ingress[0].ip"), "Hello from red")
	})
	example("mesh.yaml", func(c *Cluster) {
		address := awaitRedField(c, "service/catalog", ".spec.clusterIP")
		awaitPage(c, red.Place, address, "catalog-route")
		awaitPage(c, red.Place, address, "Hello from red")
	})
	example("tcp-route.yaml", func(c *Cluster) {
		awaitPage(c, outside, awaitRedField(c, "gateway/raw", ".status.addresses[0].value")+":7080", "Hello from red")
	})
	example("external-port.yaml", func(c *Cluster) {
		labelExternalGateways(c, "node2")
		awaitSource(c, c.AwaitPod("office", "client"), netip.MustParseAddr("172.17.60.10"))
	})
	example("inbound.yaml", func(c *Cluster) {
		web, floating := c.AwaitPod("studio", "web"), netip.MustParseAddr("172.17.61.10")
		awaitSource(c, web, floating)
		web.Serve(80)
		outside.In(c).Reach("tcp", floating, 80)
	})
	example("centralized.yaml", func(c *Cluster) {
		awaitSource(c, c.AwaitPod("billing", "client"), lab.Node3.IPv4())
	})
	example("bgp.yaml", func(c *Cluster) {
		namespace, err := netns.GetFromPath(string(outside.Netns))
		c.Must(err)
		defer namespace.Close()
		router := frrtest.Start(c.T, namespace, "", exampleRouterConfig)
		c.T.Cleanup(func() { c.Kubectl("label", "node", "node1", "ovn.kubernetes.io/bgp-") })
		c.Kubectl("label", "node", "node1", "ovn.kubernetes.io/bgp=true")
		router.AwaitRoutes("10.17.2.0/24 via 172.18.0.11")
	})
}
