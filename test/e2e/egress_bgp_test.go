package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
	"github.com/weftnet/weft/test/testenv/frrtest"
)

// egressRouter starts FRR on lab.Outside, in AS 65001, with the nodes as its neighbours in AS 65002.
func egressRouter(c *Cluster) *frrtest.Router {
	outside, err := netns.GetFromPath(string(c.Host(lab.Outside).Netns))
	c.Must(err)
	defer outside.Close()
	return frrtest.Start(c.T, outside, "", `
router bgp 65001
 bgp router-id 172.18.0.1
 no bgp ebgp-requires-policy
 neighbor nodes peer-group
 neighbor nodes remote-as 65002
 neighbor nodes ebgp-multihop
 bgp listen range 172.18.0.0/24 peer-group nodes
 address-family ipv6 unicast
  neighbor nodes activate`)
}

// Only one test at a time can have BGP's port on lab.Outside.
func TestEgressRoutesByBGP(t *testing.T) {
	c := Disruptive(t)
	tenant, external := c.Tenant("announced", egressCIDR), c.External().Declare()
	g := external.Gateway(tenant.Name, "gateway", "vpc: %s, internalSubnet: %[2]s, policies: [{subnets: [%[2]s]}], externalIPs: [%q], bgpConf: %[1]s",
		tenant.Name, tenant.Subnet.Name, external.Address(9))
	c.CreatePod(tenant.Name, "pod")
	c.AwaitCondition(g, "Ready", metav1.ConditionFalse, "spec.bgpConf", "does not exist")
	conf := &kubeovnv1.BgpConf{ObjectMeta: metav1.ObjectMeta{Name: tenant.Name}, Spec: kubeovnv1.BgpConfSpec{
		LocalASN: 65002, PeerASN: 65001, Neighbours: []string{lab.Outside.IPv4().String()}, EBGPMultiHop: true,
	}}
	conf.Spec.ConnectTime.Duration = time.Second
	conf.Spec.RouterID = "none"
	c.Create(conf)
	c.AwaitCondition(conf, "Ready", metav1.ConditionFalse, "spec.routerId")
	c.Update(conf, func() { conf.Spec.RouterID = "" })
	c.AwaitCondition(conf, "Ready", metav1.ConditionTrue)
	c.AwaitCondition(g, "Warning", metav1.ConditionTrue, "no BGP session")

	frr, own := egressRouter(c), strings.Split(external.Address(9), ",")
	via := strings.Split(external.Address(1), ",")
	frr.AwaitRoutes("10.30.0.0/24 via "+via[0], "fd00:10:30::/64 via "+via[1], own[0]+"/32 via "+via[0], own[1]+"/128 via "+via[1])
	// The router now has its way back to the pod, and reaches the gateway's address through the other.
	pod := c.AwaitPod(tenant.Name, "pod")
	external.SeenAs(pod, pod.IPv4.String()+","+pod.IPv6.String())

	// The next hop moves with the egress IP, so the standby's routes are the same.
	stream, holder := pod.Stream(Internet[0], external.Port), c.EgressView(lab.Node1, g).Addresses[0].Holder
	plug := c.Unplug(lab.Host(holder), "eth1")
	egressEcho(c, stream)
	external.SeenAs(pod, pod.IPv4.String()+","+pod.IPv6.String())
	plug()

	c.Update(g, func() { g.Spec.Policies[0].SNAT = true })
	frr.AwaitRoutes(own[0]+"/32 via "+via[0], own[1]+"/128 via "+via[1])
	external.SeenAs(pod, external.Address(9))

	// The holder's BGP session is its agent's, so while that is away the standby has the routes too.
	c.AwaitGateway(g)
	thaw := c.Freeze(lab.Host(g.Status.Workload.Nodes[0]), Agent)
	frr.AwaitRoutes(slices.Repeat([]string{own[0] + "/32 via " + via[0], own[1] + "/128 via " + via[1]}, 2)...)
	thaw()
	c.Delete(g)
	frr.AwaitRoutes()
}

func TestCorpusEgressByBGP(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	manifest := c.Corpus("vpc/10-veg-bgp-only.yaml")
	g := &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "gateway-bgp-only"}}
	c.Apply("", manifest)
	c.AwaitCondition(g, "Ready", metav1.ConditionFalse, "spec.externalSubnet", "macvlan1")
	network, _, _ := strings.Cut(c.Corpus("vpc/06-veg-basic.yaml"), "---\napiVersion: kubeovn.io/v1\nkind: VpcEgressGateway")
	frr := egressRouter(c)
	c.Apply("", network+"---\n"+strings.Replace(manifest, "10.0.1.1", lab.Outside.IPv4().String(), 1))
	c.AwaitGateway(g)
	c.Eventually("the router to learn the gateway's address", func() error {
		routes := frr.Routes()
		if !slices.ContainsFunc(routes, func(route string) bool { return strings.HasPrefix(route, g.Status.ExternalIPs[0]+"/32 via ") }) {
			return fmt.Errorf("it has %v", routes)
		}
		return nil
	})
}
