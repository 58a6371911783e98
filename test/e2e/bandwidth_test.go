package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/linux/shaper/shapertest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

func cappedFlow(c *Cluster, client, server Place, to netip.Addr, download bool) shapertest.Flow {
	open := func(p Place) netns.NsHandle {
		ns, err := netns.GetFromPath(string(p.Netns))
		c.Must(err)
		c.T.Cleanup(func() { ns.Close() })
		return ns
	}
	return shapertest.Flow{Kind: shapertest.TCP, Client: open(client), Server: open(server), To: netip.AddrPortFrom(to, 0), Download: download}
}

func awaitShown(c *Cluster, want string, show func() string) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("%q to be shown", want), func() error {
		if shown := show(); !strings.Contains(shown, want) {
			return fmt.Errorf("there is only:\n%s", shown)
		}
		return nil
	})
}

func agentMetrics(c *Cluster, node lab.Host) func() string {
	return func() string { return c.Host(node).Run("curl", "-sS", "http://127.0.0.1:10670/metrics") }
}

func TestPodBandwidthFollowsItsAnnotations(t *testing.T) {
	Slow(t)
	c := New(t)
	tenant := c.Tenant("capped", egressCIDR)
	c.CreatePod(tenant.Name, "server", On(lab.Node2))
	typo := c.CreatePod(tenant.Name, "typo", On(lab.Node1), Annotated(network.AnnotationIngressRate, "1M"))
	pod := c.Pod(tenant.Name, "client", On(lab.Node1),
		Annotated(network.AnnotationIngressBandwidth, "6M"), Annotated(network.AnnotationEgressRate, "4"))
	server := c.AwaitPod(tenant.Name, "server")
	expect := func(ingress, egress uint64) {
		t.Helper()
		for _, address := range server.Addresses() {
			cappedFlow(c, pod.Place, server.Place, address, true).ExpectHeld(t, ingress)
			cappedFlow(c, pod.Place, server.Place, address, false).ExpectHeld(t, egress)
		}
	}
	expect(6e6, 4e6)
	c.AwaitEvent(typo, "sandbox", network.AnnotationIngressRate, "whole number of Mbit/s")

	c.Update(pod.Object, func() {
		pod.Object.Annotations[network.AnnotationIngressBandwidth] = "2M"
		pod.Object.Annotations[network.AnnotationEgressRate] = "4O"
	})
	c.AwaitEvent(pod.Object, network.AnnotationEgressRate, "egress 4 Mbit/s")
	awaitShown(c, fmt.Sprintf(`weft_pod_bandwidth_limit_bytes{direction="ingress",port="client.%s"} 250000`, tenant.Name), agentMetrics(c, pod.Node))
	expect(2e6, 4e6)
	awaitDoctor(c, pod.Node, "maps ok", "drift ok", "leaked ports ok")
	awaitShown(c, "is capped: ingress 2 Mbit/s, egress 4 Mbit/s", func() string { return c.Weft(pod.Node, "trace", pod.Name, server.Name+":80") })

	running := cappedFlow(c, pod.Place, server.Place, server.IPv4, false).Start(t, 4e6)
	defer running.Stop()
	awaitShown(c, "is capped: ingress 2 Mbit/s", func() string { return c.Weft(pod.Node, "flows", "--pod", pod.Name) })
}

func TestGatewayBandwidth(t *testing.T) {
	Slow(t)
	c := New(t)
	tenant, external := c.Tenant("shaped", egressCIDR), c.External().Declare()
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"externalIPs: [%q], bandwidth: {ingress: 6M, egress: 4}, bfd: {%s}",
		tenant.Name, tenant.Subnet.Name, external.Address(1), egressTimers)
	pod := c.Pod(tenant.Name, "client", On(lab.Node1))
	c.AwaitGateway(g)
	external.SeenAs(pod, external.Address(1))
	for _, address := range Internet {
		cappedFlow(c, pod.Place, c.Host(lab.Outside), address, true).ExpectHeld(t, 6e6)
		cappedFlow(c, pod.Place, c.Host(lab.Outside), address, false).ExpectHeld(t, 4e6)
	}
	for _, command := range [][]string{{"egress"}, {"topology"}, {"trace", pod.Name, Internet[0].String() + ":80"}} {
		awaitShown(c, "ingress 6 Mbit/s, egress 4 Mbit/s", func() string { return c.Weft(pod.Node, command...) })
	}
	holder := lab.Host(c.EgressView(pod.Node, g).Addresses[0].Holder)
	awaitShown(c, fmt.Sprintf(`weft_egress_bandwidth_limit_bytes{direction="egress",gateway="gateway",namespace=%q} 500000`, tenant.Name),
		agentMetrics(c, holder))
}
