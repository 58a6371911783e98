package nodegateway

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

// knock sends one packet or a few, and leaves it to the caller to see what arrives.
func knock(from *nstest.Host, protocol, source, destination string) {
	_ = namespaces.Do(from.NS, func() error {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}, Timeout: 100 * time.Millisecond}
		if protocol == "udp" {
			dialer.LocalAddr = &net.UDPAddr{IP: net.ParseIP(source)}
		}
		conn, err := dialer.Dial(protocol, destination)
		if err == nil {
			_, err = conn.Write([]byte("x"))
			conn.Close()
		}
		return err
	})
}

// recordPorts returns a function that lists the protocols and ports that have come past the host's firewall.
func recordPorts(t *testing.T, host *nstest.Host) (take func() string) {
	host.Shell(`nft add table inet t; nft add chain inet t c '{ type filter hook input priority 100; }'
		nft add set inet t seen '{ type inet_proto . inet_service; flags dynamic; }'
		nft add rule inet t c 'meta l4proto { tcp, udp } add @seen { meta l4proto . th dport }'`)
	return func() string { return host.Shell("nft -n list set inet t seen; nft flush set inet t seen") }
}

func TestPodsSpeakNoRoutingProtocolInTheNodesName(t *testing.T) {
	t.Parallel()
	_, vpc, outside := newUplinkedNode(t, state(
		served("10.1.0.0/23", true), served("fd01::/64", true), served("10.2.0.0/24", false), served("fd02::/64", false)))
	take := recordPorts(t, outside)
	for _, tc := range []struct {
		source, router string
		arrives        bool
	}{{"10.1.1.5", "192.0.2.1", false}, {"fd01::5", "[2001:db8::1]", false}, {"10.2.0.5", "192.0.2.1", true}, {"fd02::5", "[2001:db8::1]", true}} {
		sourceSeen(t, vpc, outside, tc.source, tc.router+":80")
		knock(vpc, "tcp", tc.source, tc.router+":179")
		knock(vpc, "udp", tc.source, tc.router+":3784")
		knock(vpc, "udp", tc.source, tc.router+":4784")
		sourceSeen(t, vpc, outside, tc.source, tc.router+":80")
		seen := take()
		for _, port := range []string{"6 . 179", "17 . 3784", "17 . 4784"} {
			if strings.Contains(seen, port) != tc.arrives {
				t.Errorf("from %s, want %s to arrive: %t; got %s", tc.source, port, tc.arrives, seen)
			}
		}
	}
}

func TestOnlyListedPodsReachWeftsOwnPorts(t *testing.T) {
	t.Parallel()
	want := state(served("10.1.0.0/23", true), served("fd01::/64", true), served("10.2.0.0/24", true), served("fd02::/64", true))
	want.OwnPorts, want.OwnPortClients = []uint16{10670}, []netip.Prefix{netip.MustParsePrefix("10.2.0.0/24"), netip.MustParsePrefix("fd02::/64")}
	node, vpc, outside := newUplinkedNode(t, want)
	take := recordPorts(t, node)
	for _, tc := range [][3]string{
		{"10.1.1.5", "10.2.0.5", "192.0.2.11"}, {"10.1.1.5", "10.2.0.5", "100.64.0.2"}, {"fd01::5", "fd02::5", "[2001:db8::11]"},
	} {
		tenant, monitor, host := tc[0], tc[1], tc[2]
		sourceSeen(t, vpc, node, monitor, host+":10670")
		take()
		knock(vpc, "tcp", tenant, host+":10670")
		knock(vpc, "udp", tenant, host+":3784")
		sourceSeen(t, vpc, node, tenant, host+":80")
		if seen := take(); strings.Contains(seen, "10670") || strings.Contains(seen, "3784") || !strings.Contains(seen, "6 . 80") {
			t.Errorf("from %s to %s, want only port 80 to arrive: %s", tenant, host, seen)
		}
	}
	sourceSeen(t, outside, node, "", "192.0.2.11:10670")
}

func TestANodePortLeadsToNoHostsTunnel(t *testing.T) {
	t.Parallel()
	want := state()
	want.OwnPorts, want.Databases = []uint16{10670}, DatabaseEndpoints("ssl:192.0.2.1:6641")
	node, _, outside := newUplinkedNode(t, want)
	// As kube-proxy does for an endpoint that is a host. The client is that host too.
	node.Shell(`nft add table ip proxy
		nft add chain ip proxy in '{ type nat hook prerouting priority -100; }'
		nft add chain ip proxy out '{ type nat hook postrouting priority 100; }'
		nft add rule ip proxy in dnat to 192.0.2.1
		nft add rule ip proxy out masquerade`)
	take := recordPorts(t, outside)
	for _, port := range [][2]string{{"udp", "6081"}, {"udp", "4784"}, {"tcp", "179"}, {"tcp", "10670"}, {"tcp", "6641"}, {"tcp", "6643"}, {"udp", "6082"}} {
		knock(outside, port[0], "", "192.0.2.11:"+port[1])
	}
	seen := take()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(seen, "17 . 6082") && time.Now().Before(deadline); {
		seen += take()
	}
	if strings.Count(seen, " . ")-strings.Count(seen, "inet_proto . ") != 1 || !strings.Contains(seen, "17 . 6082") {
		t.Errorf("want only UDP port 6082 to arrive: %s", seen)
	}
}

func TestANodePortLeadsToNoCounterStore(t *testing.T) {
	t.Parallel()
	node, vpc, outside := newUplinkedNode(t, state(served("10.1.0.0/23", true)))
	node.Shell(`nft add table ip proxy
		nft add chain ip proxy in '{ type nat hook prerouting priority -100; }'
		nft add rule ip proxy in dnat to 10.1.1.5`)
	take, seen := recordPorts(t, vpc), ""
	nstest.Eventually(t, func() error {
		knock(outside, "tcp", "", "192.0.2.11:10679")
		knock(outside, "tcp", "", "192.0.2.11:10670")
		seen += take()
		if !strings.Contains(seen, "10670") {
			return errors.New("a pod's other port gets nothing")
		}
		return nil
	})
	if strings.Contains(seen, "10679") {
		t.Errorf("the store's port was reached: %s", seen)
	}
}
