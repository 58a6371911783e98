package datapath

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
)

// awaitFastThrough asks on one flow until a question and its answer are fast at both the pod and the replica.
func awaitFastThrough(t *testing.T, conn net.Conn, client, replica *pod) {
	t.Helper()
	nstest.Eventually(t, func() error {
		var answer string
		var down float64
		up := fastShare(t, client, replica, func() {
			down = fastShare(t, replica, client, func() { answer = ask(conn) })
		})
		if answer == "" || min(up, down) < 1 {
			return fmt.Errorf("%s hears %q through %s, with fast shares of %.2f and %.2f", client.port.Name, answer, replica.port.Name, up, down)
		}
		return nil
	})
}

// No lease ends here, so only the change of OVN's rules can take a flow from the old holder.
func TestEgressFlowsAreFastAndFollowATakeover(t *testing.T) {
	t.Parallel()
	n := newRig(t, rigOptions{version: ovntest.Newest, configure: func(c *Config) { c.lease = time.Hour }}).withTenants()
	for _, on := range n.nodes {
		// The kernel must then split packets and sum them itself, which goes wrong if they still claim to be in a tunnel.
		link, err := on.dp.host.LinkByName("eth1")
		must(t, err)
		must(t, disableOffload(on.NS, link.Attrs().Index, unix.ETHTOOL_STXCSUM))
	}
	n.apply("Vpc/red: {}\n"+tenantSubnet("red", 1, "")+tenantSubnet("red", 2, ""), map[string]string{
		"out": "vpc: red, internalSubnet: red-1, policies: [{snat: true, subnets: [red-1, red-2]}], bfd: {minRX: 500, minTX: 500, multiplier: 6}",
	})
	n.outside.serveWho(t)
	clients := []*pod{n.addPod(0, "red", 1, 10), n.addPod(0, "red", 2, 10), n.addPod(1, "red", 1, 11), n.addPod(1, "red", 2, 11)}
	home, standby := n.replica("out", 0), n.replica("out", 1)
	flows := map[net.Conn]*pod{}
	for _, client := range clients {
		n.awaitOutside(client)
		for _, server := range []netip.Addr{n.outside.v4, n.outside.v6} {
			c := connectTCP(t, client, n.outside, server)
			var up float64
			nstest.Eventually(t, func() error {
				up = fastShare(t, client, home, func() { must(t, transfer(c.client, c.server, 500_000)) })
				down := fastShare(t, home, client, func() { must(t, transfer(c.server, c.client, 500_000)) })
				// Only some kernels can unwrap a merged packet for a replica.
				if down < 0.99 || up < 0.99 && client.node == home.node {
					return fmt.Errorf("%s to %s: the fast share is %.3f up and %.3f down", client.port.Name, server, up, down)
				}
				return nil
			})
			t.Logf("%s to %s: %.1f%% of an upload is fast", client.port.Name, server, 100*up)
			c.close()

			conn, err := (&asker{from: client, to: server}).dial()
			must(t, err)
			defer conn.Close()
			flows[conn] = client
		}
	}
	for conn, client := range flows {
		awaitFastThrough(t, conn, client, home)
	}

	n.nodes[0].IP("link set eth1 down")
	for _, client := range clients {
		n.awaitOutside(client)
	}
	for conn, client := range flows {
		awaitFastThrough(t, conn, client, standby)
	}
}
