package datapath

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/agent/internal/datapath/openflow"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovntest"
)

// failoverRig has the gateway "out" at home on node0 and standing by on node1, and its client on node2.
type failoverRig struct {
	*tenants
	client *pod
}

// No lease ends in this rig, so only a change of the rules can take a flow from the old holder.
// vpc is the Vpc's spec, and more the rest of the gateway's.
func newFailoverRig(t *testing.T, vpc, more string, prepare func(*ovntest.OVN)) failoverRig {
	n := newRig(t, rigOptions{version: ovntest.Newest, nodes: 3, prepare: prepare, configure: func(c *Config) { c.lease = time.Hour }}).withTenants()
	n.ovn.Nbctl("ls-add", "nodes")
	for i, on := range n.nodes {
		port := Port{Name: on.cfg.NodeName, Interface: "ovn0-sw", MAC: net.HardwareAddr{2, 0, 0, 0, 0xff, byte(i)}, Forwards: true}
		n.ovn.Nbctl("lsp-add", "nodes", port.Name, "--", "lsp-set-addresses", port.Name, port.MAC.String())
		on.IP("link add %s address %s up type veth peer name %s", network.JoinInterface, port.MAC, port.Interface)
		must(t, on.dp.Attach(deadline(t), port))
	}
	n.apply("Vpc/red: "+vpc+"\n"+tenantSubnet("red", 1, ""), map[string]string{
		"out": "vpc: red, policies: [{snat: true, subnets: [red-1]}], " +
			"nodeSelector: [{matchExpressions: [{key: name, operator: In, values: [node0, node1]}]}], " + more,
	})
	n.outside.serveWho(t)
	r := failoverRig{n, n.addPod(2, "red", 1, 10)}
	n.settle()
	r.awaitHome()
	n.awaitOutside(r.client)
	return r
}

// awaitHome waits until both replicas know that the egress IP is at home.
func (r failoverRig) awaitHome() {
	r.t.Helper()
	nstest.Eventually(r.t, func() error {
		for _, replicas := range r.running[:2] {
			if g := replicas.Gateways(); len(g) == 0 || len(g[0].Addresses) == 0 || g[0].Addresses[0].Holder != "node0" {
				return fmt.Errorf("a replica sees %+v", g)
			}
		}
		return nil
	})
}

// cutHome silently takes node0 off both networks, at once.
func (r failoverRig) cutHome() (mend func()) {
	switches := []*nstest.Host{r.underlay, r.outside.Host}
	var cuts sync.WaitGroup
	for _, host := range switches {
		cuts.Go(func() {
			cut := func() error {
				return netlink.LinkSetNoMaster(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "node0"}})
			}
			if err := namespaces.Do(host.NS, cut); err != nil {
				r.t.Error(err)
			}
		})
	}
	cuts.Wait()
	return func() {
		for _, host := range switches {
			host.IP("link set node0 master br0")
		}
	}
}

// awaitOverrides waits until the client's node overrides just so many next hops.
func (r failoverRig) awaitOverrides(want int) {
	r.t.Helper()
	nstest.Eventually(r.t, func() error {
		rules := r.client.node.chassis.Run("ovs-ofctl", "-O", "OpenFlow15", "dump-flows", integrationBridge,
			fmt.Sprintf("cookie=%#x/-1", openflow.OverrideCookie))
		if strings.Count(rules, "hard_timeout=") != want {
			return fmt.Errorf("the overrides are not %d:\n%s", want, rules)
		}
		return nil
	})
}

func TestEgressFailsOverWithoutTheSouthboundDatabase(t *testing.T) {
	t.Parallel()
	r := newFailoverRig(t, "{bfdPort: {enabled: true, ip: 10.255.255.255}}", "bfd: {enabled: true, minRX: 300, minTX: 300, multiplier: 5}", nil)
	var flows []net.Conn
	for _, server := range []netip.Addr{r.outside.v4, r.outside.v6} {
		conn, err := (&asker{from: r.client, to: server}).dial()
		must(t, err)
		defer conn.Close()
		flows = append(flows, conn)
	}
	flowsPass := func(node, overrides int) {
		t.Helper()
		for _, conn := range flows {
			awaitFastThrough(t, conn, r.client, r.replica("out", node))
		}
		r.awaitOverrides(overrides)
	}
	flowsPass(0, 0)

	r.ovn.SBServer.Stop()
	mend := r.cutHome()
	flowsPass(1, 2)
	rehearsal, err := r.client.node.dp.Rehearse(deadline(t), r.client.port.Name, fmt.Sprintf("udp,dl_src=%s,dl_dst=%s,nw_src=%s,nw_dst=%s,nw_ttl=9",
		r.client.port.MAC, network.RouterMAC(northbound.SubnetPort("red-1")), r.client.v4, r.outside.v4), false)
	if err != nil || !rehearsal.Steered || !rehearsal.Forwarded {
		t.Errorf("the rehearsal gives %+v, %v", rehearsal, err)
	}

	t.Log("the egress IP is handed back")
	mend()
	flowsPass(0, 0)

	t.Log("OVN loses the gratuitous ARP of a second takeover, and learns from a later one")
	r.cutHome()
	flowsPass(1, 2)
	standby := r.nodes[1].chassis.Controller
	standby.Stop()
	r.ovn.SBServer.Start()
	standby.Start()
	r.awaitOverrides(0)
	flowsPass(1, 0)
}
