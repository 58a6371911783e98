package egress

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovntest"
)

// centralName is the name under which the cluster finds the plan of a centralized "inside".
const centralName = "central:inside:"

// newCentralCluster moves "inside" to the default VPC, with the rest of its spec as given.
func newCentralCluster(t *testing.T, nodes int, spec string) *cluster {
	c := newCluster(t, nodes)
	c.input.Subnets = []*kubeovnv1.Subnet{}
	c.addSubnet("inside", "cidrBlock: '10.0.0.0/24,fd00::/64', gatewayType: centralized, "+spec)
	c.addSubnet("join", "cidrBlock: '100.64.0.0/16,fd00:64::/64'")
	for i, node := range c.nodes {
		c.records[network.NodeRecordName(node.Name)] = &network.Record{MAC: net.HardwareAddr{2, 0, 0, 0, 1, byte(i + 1)}}
	}
	return c
}

func TestCentralGatewayPlacement(t *testing.T) {
	for spec, want := range map[string]string{
		"gatewayNode: 'n3, n1'":                                                          "n3 on n1 n3",
		"gatewayNode: 'n3,n1', enableEcmp: true":                                         "n3 n1 on n1 n3",
		"gatewayNode: 'n2:192.0.2.2,absent,N3!'":                                         "n2 on n2",
		"gatewayNodeSelectors: [{matchLabels: {rack: '2'}}, {matchLabels: {rack: '3'}}]": "n2 on n2 n3",
		"gatewayNode: absent":                                                            "- on",
		"":                                                                               "- on",
	} {
		c := newCentralCluster(t, 3, spec)
		c.round()
		c.expectLayout(centralName, want)
		if rows := northbound.Dump(c.units); !strings.Contains(rows, "drop") || strings.Contains(rows, "reroute") == (want == "- on") {
			t.Errorf("%s gives:\n%s", spec, rows)
		}
	}
}

// Each node answers at an address of its own, which shows where the router sends a packet.
func TestCentralGatewayOnRealOVN(t *testing.T) {
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		c := newCentralCluster(t, 2, "gatewayNode: 'n1,n2'")
		r := newChassisRig(c, o)
		var replicas []rigReplica
		for i := 1; i <= 2; i++ {
			host, port := nstest.NewHost(t), fmt.Sprint("join", i)
			r.node.IP("link add %s up type veth peer ovn0 address 02:00:00:00:01:0%d netns %s", port, i, host.Path)
			host.IP("link set ovn0 up\naddr add 100.64.0.1%[1]d/16 dev ovn0\naddr add fd00:64::1%[1]d/64 dev ovn0\naddr add 198.51.100.%[1]d dev lo\naddr add 2001:db8:9::%[1]d dev lo\n"+
				"route add default via 100.64.0.1\nroute add default via fd00:64::1", i)
			o.Nbctl("lsp-add", "join", port, "--", "lsp-set-addresses", port, fmt.Sprintf("02:00:00:00:01:0%[1]d 100.64.0.1%[1]d fd00:64::1%[1]d", i))
			r.plug(port, port)
			replicas = append(replicas, r.startReplica(centralName, fmt.Sprint("n", i)))
		}
		r.reach("198.51.100.1", "2001:db8:9::1")

		// A replica that only restarts keeps the egress IP, for longer than the detection time.
		nstest.Eventually(t, func() error {
			if len(replicas[0].Status().Held) == 0 || !replicas[1].Status().Peers["n1"].Internal || !replicas[0].Status().Peers["n2"].Internal {
				return errors.New("the replicas have not settled")
			}
			return nil
		})
		if err := replicas[0].suspend(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * centralTimers.Interval() * time.Duration(centralTimers.Multiplier))
		if status := replicas[1].Status(); len(status.Held) > 0 {
			t.Errorf("the standby took over during a restart: %+v", status)
		}
		r.node.IP("link set n1 down")
		r.reach("198.51.100.2", "2001:db8:9::2")
	})
}
