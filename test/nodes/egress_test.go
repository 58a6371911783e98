package nodes

import (
	"fmt"
	"testing"

	"github.com/weftnet/weft/internal/agentapi"
)

const egressAddress = "172.17.50.10"

// holds reports whether a node says that it has the egress address.
func holds(t *testing.T, g *guest) bool {
	gateways := report[[]agentapi.EgressGateway](t, g, "egress")
	return len(gateways) == 1 && len(gateways[0].Addresses) == 1 && gateways[0].Addresses[0].Holder == g.name
}

// checkEgressFailover cuts the holder off at the switch, where its carrier stays up.
func (c cluster) checkEgressFailover(t *testing.T) {
	leaves := in("red/client", curl(internet)...)
	var holder, standby *guest
	eventually(t, "one node to hold the address", func() error {
		holder, standby = c.node1, c.node2
		first, second := holds(t, c.node1), holds(t, c.node2)
		if first == second {
			return fmt.Errorf("node1: %t, node2: %t", first, second)
		}
		if second {
			holder, standby = standby, holder
		}
		return nil
	})
	for _, g := range c.nodes() {
		expect(t, fmt.Sprint("vlan protocol 802.1Q id ", externalVLAN), g.ssh("ip -details link show type vlan")...)
	}
	expect(t, "from "+egressAddress+".", leaves...)

	ip(t, "link set "+holder.cable("trunk")+" nomaster")
	defer ip(t, "link set "+holder.cable("trunk")+" master trunk")
	expect(t, "from "+egressAddress+".", leaves...)
	if !holds(t, standby) {
		t.Error(standby.name, "does not say that it holds the address")
	}
}
