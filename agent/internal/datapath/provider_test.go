package datapath

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
)

// On the userspace datapath the tunnels' own bridge has eth0 on a node without BPF, and no bridge has it otherwise.
func TestProviderPortsKeepVLANsApart(t *testing.T) {
	for name, options := range map[string]rigOptions{
		"IPv4":             {version: ovntest.Newest},
		"IPv6 without BPF": {version: ovntest.Newest, ipv6Underlay: true, configure: withoutBPF},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testProviderPorts(t, newRig(t, options))
		})
	}
}

func testProviderPorts(t *testing.T, r *rig) {
	r.nodes[0].IP("link add eth1 type veth peer name eth1 netns %s", r.nodes[1].Path)
	uplinks, kind := []string{"eth1"}, "system"
	if r.nodes[0].dp.Kind() == Userspace {
		uplinks, kind = append(uplinks, "eth0"), "netdev"
	}
	for _, n := range r.nodes {
		n.IP("link set eth1 up")
		n.chassis.Run("ovs-vsctl", "add-br", "br-admin", "--", "set", "Bridge", "br-admin", "datapath_type="+kind, "--", "add-port", "br-admin", "eth1")
	}
	attach := func(n *node, uplink string, vlan, host int) *nstest.Host {
		var device string
		nstest.Eventually(t, func() (err error) {
			device, err = n.dp.ProviderPort(deadline(t), uplink, vlan, uplink == "eth0")
			if device == "" && err == nil {
				return fmt.Errorf("no bridge has %s", uplink)
			}
			return err
		})
		h := nstest.NewHost(t)
		n.IP("link add outside link %s netns %s type macvlan mode bridge", device, h.Path)
		h.IP("addr add 198.51.100.%d/24 dev outside\nlink set outside up", host)
		return h
	}
	ping := func(from *nstest.Host, to string) error {
		return namespaces.Do(from.NS, func() error {
			if out, err := exec.Command("ping", "-n", "-c1", "-W1", to).CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		})
	}
	for _, uplink := range uplinks {
		sender := attach(r.nodes[0], uplink, 7, 1)
		attach(r.nodes[1], uplink, 7, 2)
		attach(r.nodes[1], uplink, 8, 3)
		must(t, r.nodes[0].dp.repair(deadline(t)))
		nstest.Eventually(t, func() error { return ping(sender, "198.51.100.2") })
		if ping(sender, "198.51.100.3") == nil {
			t.Errorf("on %s, VLAN 7 reaches VLAN 8", uplink)
		}
	}
	nstest.Eventually(t, func() error { return ping(r.nodes[0].Host, r.nodes[1].cfg.NodeAddress.String()) })

	must(t, r.nodes[1].dp.PruneProviderPorts(deadline(t), []string{providerName("wu", "br-admin", 8)}))
	if ports := strings.Fields(r.nodes[1].chassis.Run("ovs-vsctl", "list-ports", "br-admin")); len(ports) != 2 {
		t.Errorf("br-admin has %v, want eth1 and the port that was kept", ports)
	}
}
