package nodegateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

func state(networks ...Network) State {
	return State{
		MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, MTU: 1400, Networks: networks,
		Addresses: []netip.Prefix{netip.MustParsePrefix("100.64.0.2/16"), netip.MustParsePrefix("fd64::2/64")},
		Gateways:  []netip.Addr{netip.MustParseAddr("100.64.0.1"), netip.MustParseAddr("fd64::1")},
	}
}

func served(prefix string, masquerade bool) Network {
	return Network{Subnet: prefix, Prefix: netip.MustParsePrefix(prefix), Masquerade: masquerade}
}

func apply(t *testing.T, g *Gateway, want State) {
	t.Helper()
	if err := g.Apply(want, func() error { return nil }); err != nil {
		t.Fatal(err)
	}
}

func dump(t *testing.T, node *nstest.Host) string {
	t.Helper()
	return node.Shell(`ip route; ip -6 route show proto 87; ip -br addr show ovn0 scope global | cut -c 17-; nft list ruleset
		cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding`)
}

// stopListening frees the port at once. Close alone does not, while a process that another test is starting has a copy of the socket.
func stopListening(t *testing.T, listener *net.TCPListener) {
	t.Helper()
	defer listener.Close()
	raw, err := listener.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	var shutErr error
	if err := errors.Join(raw.Control(func(fd uintptr) { shutErr = unix.Shutdown(int(fd), unix.SHUT_RD) }), shutErr); err != nil {
		t.Error(err)
	}
}

// sourceSeen returns the address from which server sees a connection that client opens from source.
func sourceSeen(t *testing.T, client, server *nstest.Host, source, destination string) string {
	t.Helper()
	var listener net.Listener
	if err := namespaces.Do(server.NS, func() (err error) { listener, err = net.Listen("tcp", destination); return err }); err != nil {
		t.Fatal(err)
	}
	defer stopListening(t, listener.(*net.TCPListener))
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}, Timeout: time.Minute}
	err := namespaces.Do(client.NS, func() error {
		conn, err := dialer.Dial("tcp", listener.Addr().String())
		if err == nil {
			conn.Close()
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	return conn.RemoteAddr().(*net.TCPAddr).IP.String()
}

// newUplinkedNode applies want to a node, and returns it with the hosts on its two sides.
func newUplinkedNode(t *testing.T, want State) (node, vpc, outside *nstest.Host) {
	node, vpc, outside = nstest.NewHost(t), nstest.NewHost(t), nstest.NewHost(t)
	node.IP(`link add eth0 up type veth peer eth0 netns %s
		addr add 192.0.2.11/24 dev eth0
		addr add 2001:db8::11/64 dev eth0`, outside.Path)
	outside.IP(`link set eth0 up
		addr add 192.0.2.1/24 dev eth0
		addr add 2001:db8::1/64 dev eth0
		route add default via 192.0.2.11
		route add default via 2001:db8::11`)
	apply(t, New(node.NS), want)
	// A namespace that holds the router's and the pods' addresses stands in for OVN.
	node.IP("link set ovn0-sw netns %s", vpc.Path)
	vpc.IP(`link set ovn0-sw up
		addr add 100.64.0.1/16 dev ovn0-sw
		addr add fd64::1/64 dev ovn0-sw
		addr add 10.1.1.5 dev lo
		addr add 10.2.0.5 dev lo
		addr add fd01::5 dev lo
		addr add fd02::5 dev lo
		route add default via 100.64.0.2
		route add default via fd64::2`)
	return node, vpc, outside
}

func TestPodsReachNeitherTunnelsNorDatabases(t *testing.T) {
	t.Parallel()
	want := state()
	want.Databases = DatabaseEndpoints("tcp:192.0.2.1:6641, ssl:[2001:db8::1]:6641,unix:/run/nb.sock")
	_, vpc, outside := newUplinkedNode(t, want)
	outside.Shell(`nft add table inet t; nft add chain inet t c '{ type filter hook input priority 0; }'
		nft add set inet t seen '{ type inet_proto . inet_service; flags dynamic; }'
		nft add rule inet t c 'meta l4proto { tcp, udp } add @seen { meta l4proto . th dport }'`)
	for _, host := range []string{"192.0.2.1", "[2001:db8::1]"} {
		sourceSeen(t, vpc, outside, "", host+":6081")
		for _, closed := range [][2]string{{"udp", ":6081"}, {"tcp", ":6641"}, {"tcp", ":6643"}} {
			_ = namespaces.Do(vpc.NS, func() error { // What arrives is judged below.
				conn, err := net.DialTimeout(closed[0], host+closed[1], 100*time.Millisecond)
				if err == nil {
					_, err = conn.Write([]byte("x"))
					conn.Close()
				}
				return err
			})
		}
		sourceSeen(t, vpc, outside, "", host+":6642")
	}
	seen := outside.Shell("nft -n list set inet t seen")
	if strings.Count(seen, " . 6") != 2 || !strings.Contains(seen, "6 . 6081") || !strings.Contains(seen, "6 . 6642") {
		t.Errorf("want only TCP ports 6081 and 6642 to arrive: %s", seen)
	}
}

func TestOnlyNatOutgoingSubnetsAreMasqueraded(t *testing.T) {
	t.Parallel()
	_, vpc, outside := newUplinkedNode(t, state(
		served("10.1.0.0/23", true), served("fd01::/64", true), served("10.2.0.0/24", false), served("fd02::/64", false)))
	for _, c := range []struct{ source, destination, want string }{
		{"10.1.1.5", "192.0.2.1:0", "192.0.2.11"},
		{"fd01::5", "[2001:db8::1]:0", "2001:db8::11"},
		{"10.2.0.5", "192.0.2.1:0", "10.2.0.5"},
		{"fd02::5", "[2001:db8::1]:0", "fd02::5"},
	} {
		if got := sourceSeen(t, vpc, outside, c.source, c.destination); got != c.want {
			t.Errorf("%s was seen outside as %s, want %s", c.source, got, c.want)
		}
	}
	if got := sourceSeen(t, outside, vpc, "192.0.2.1", "10.1.1.5:0"); got != "192.0.2.1" {
		t.Errorf("a routed client was seen by the pod as %s", got)
	}
}

func TestDriftIsRepairedAndOthersRoutesStay(t *testing.T) {
	t.Parallel()
	node := nstest.NewHost(t)
	g, want := New(node.NS), state(served("10.1.0.0/24", true), served("fd01::/64", true))
	apply(t, g, want)
	good := dump(t, node)
	for _, damage := range []string{
		"ip link del ovn0", "ip link set ovn0 down", "ip addr flush ovn0", "ip addr add 100.64.0.9/16 dev ovn0",
		"ip route del 10.1.0.0/24", "ip route replace fd01::/64 via fd64::9", "ip route add 10.9.0.0/24 via 100.64.0.1 proto 87",
		"nft flush ruleset", "nft insert rule inet weft-gateway postrouting accept", "echo 0 >/proc/sys/net/ipv4/ip_forward",
	} {
		node.Shell(damage)
		apply(t, g, want)
		if got := dump(t, node); got != good {
			t.Errorf("after %q:\n%s\nwant:\n%s", damage, got, good)
		}
	}
	node.IP("route add 10.8.0.0/24 via 100.64.0.1")
	apply(t, g, state())
	if got := dump(t, node); !strings.Contains(got, "10.8.0.0/24") || strings.Contains(got, "10.1.0.0") || strings.Contains(got, "fd01:") {
		t.Errorf("with no Subnets and a route of the administrator's:\n%s", got)
	}
}

func TestASecondApplyOfManySubnetsWritesNoRule(t *testing.T) {
	t.Parallel()
	node := nstest.NewHost(t)
	g, want := New(node.NS), state()
	for i := range 1000 {
		want.Networks = append(want.Networks, served(fmt.Sprintf("10.%d.%d.0/24", i/256, i%256), true))
	}
	apply(t, g, want)
	handles := node.Shell("nft -a list ruleset")
	apply(t, g, want)
	if strings.Count(handles, "natOutgoing") != 2000 || node.Shell("nft -a list ruleset") != handles {
		t.Error("rules are missing, or were written again")
	}
}

func TestASubnetOverTheNodesOwnNetworkIsRefused(t *testing.T) {
	t.Parallel()
	node := nstest.NewHost(t)
	node.IP("link add eth0 up type veth\naddr add 192.0.2.11/24 dev eth0")
	g := New(node.NS)
	apply(t, g, state(served("192.0.2.128/25", true), served("10.1.0.0/24", true)))
	if strings.Contains(dump(t, node), "192.0.2.128") {
		t.Error("the node's own network was diverted")
	}
	if err := g.Await(t.Context(), "192.0.2.128/25"); err == nil || !errors.Is(g.Refused(), err) {
		t.Errorf("Await = %v, Refused = %v", err, g.Refused())
	}
	if err := g.Await(t.Context(), "10.1.0.0/24"); err != nil {
		t.Error(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if g.Await(ended, "unknown") == nil {
		t.Error("Await accepted a Subnet that has no route")
	}
}
