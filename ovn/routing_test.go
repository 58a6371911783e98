package ovn

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovntest"
)

func TestRoutesRankAsOnKubeOVN(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		s := newScene(t, o, `
Vpc/blue:
  staticRoutes:
  - {cidr: 172.16.0.9/12, nextHopIP: 10.9.0.11}
  - {cidr: 10.1.0.0/24, nextHopIP: 10.9.0.12, policy: policySrc}
  - {cidr: 10.1.0.6, nextHopIP: 10.9.0.13, policy: policySrc}
  - {cidr: "fd00:1::/64", nextHopIP: "fd00:9::12", policy: policySrc}
  - {cidr: 0.0.0.0/0, nextHopIP: 10.9.0.11, routeTable: other}
  - {cidr: 192.0.2.0/24, nextHopIP: 10.9.0.12, routeTable: other}
  - {cidr: 10.2.0.0/24, nextHopIP: 10.9.0.12, policy: policySrc, routeTable: other}
  - {cidr: 10.2.0.6/32, nextHopIP: 10.9.0.13, policy: policySrc, routeTable: other}
  policyRoutes:
  - {priority: 1, action: allow, match: "tcp.dst == 443"}
  - {priority: 0, action: drop, match: "ip4.dst == 203.0.113.0/24"}
  - {priority: 2, action: drop, match: "ip4.dst == 203.0.113.9"}
Subnet/main: {vpc: blue, cidrBlock: "10.1.0.0/24,fd00:1::/64"}
Subnet/tabled: {vpc: blue, cidrBlock: 10.2.0.0/24, routeTable: other}
Subnet/empty-table: {vpc: blue, cidrBlock: 10.3.0.0/24, routeTable: empty}
Subnet/routers: {vpc: blue, cidrBlock: "10.9.0.0/16,fd00:9::/64"}
`, "a main 10.1.0.5,fd00:1::5", "host main 10.1.0.6", "b tabled 10.2.0.5", "tabledhost tabled 10.2.0.6", "c empty-table 10.3.0.5",
			"r1 routers 10.9.0.11", "r2 routers 10.9.0.12,fd00:9::12", "r3 routers 10.9.0.13")
		s.apply()
		s.expect(
			"a > 172.16.1.1 = r1", // a destination /12 beats a source /24
			"a > 10.9.0.13 = r3",  // and so does a connected /16
			"a > 198.51.100.1 = r2",
			"a > 2001:db8::1 = r2",
			"host > 198.51.100.1 = r3", // the longer source route wins
			"host > 172.16.1.1 = r1",
			"r1 > 198.51.100.1 = -",
			"a > 203.0.113.1 = -",      // a policy of priority 0 beats a source route
			"a > 203.0.113.1 443 = r2", // allow keeps the source route
			"a > 203.0.113.9 443 = -",
			"b > 198.51.100.1 = r1",          // a default route beats a source /24
			"tabledhost > 198.51.100.1 = r3", // but not a source /32
			"tabledhost > 192.0.2.1 = r2",
			"tabledhost > 10.1.0.5 = a",
			"c > 172.16.1.1 = -", // the main table is no fallback
			"c > 10.1.0.5 = a",
		)
	})
}

func TestRepeatedPrefixesAndHopsShareTraffic(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		s := newScene(t, o, `
Vpc/blue:
  staticRoutes:
  - {cidr: 192.0.2.0/24, nextHopIP: 10.1.0.11}
  - {cidr: 192.0.2.0/24, nextHopIP: 10.1.0.12}
  - {cidr: 10.1.0.0/24, nextHopIP: 10.1.0.11, policy: policySrc}
  - {cidr: 10.1.0.0/24, nextHopIP: 10.1.0.12, policy: policySrc}
  policyRoutes:
  - {priority: 10, action: reroute, match: "ip4.dst == 203.0.113.0/24", nextHopIP: "10.1.0.11, 10.1.0.12"}
Subnet/net: {vpc: blue, cidrBlock: 10.1.0.0/24}
`, "a net 10.1.0.5", "r1 net 10.1.0.11", "r2 net 10.1.0.12")
		s.apply()
		for _, dst := range []string{"192.0.2.1", "198.51.100.1", "203.0.113.1"} {
			reached := map[string]bool{s.send("a", dst, "--select-id=1"): true, s.send("a", dst, "--select-id=2"): true}
			if !reached["r1"] || !reached["r2"] {
				t.Errorf("packets for %s reach %v, want r1 and r2", dst, reached)
			}
		}
	})
}

func TestPeeringJoinsOnlyThosePeered(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		s := newScene(t, o, `
Vpc/blue:
  vpcPeerings:
  - {remoteVpc: green, localConnectIP: "169.254.255.248/16,fe80::2/10"}
  - {remoteVpc: ovn-cluster, localConnectIP: 192.168.255.1}
  staticRoutes:
  - {cidr: 10.2.0.1/16, nextHopIP: 169.254.255.249}
  - {cidr: "fd00:2::1/64", nextHopIP: "fe80::3"}
  - {cidr: 10.16.0.0/16, nextHopIP: 192.168.255.2}
Vpc/green:
  vpcPeerings: [{remoteVpc: blue, localConnectIP: "169.254.255.249/16,fe80::3/10"}]
  staticRoutes:
  - {cidr: 10.1.0.0/24, nextHopIP: 169.254.255.248}
  - {cidr: "fd00:1::/64", nextHopIP: "fe80::2"}
Vpc/ovn-cluster:
  vpcPeerings: [{remoteVpc: blue, localConnectIP: 192.168.255.2}]
  staticRoutes: [{cidr: 10.1.0.0/24, nextHopIP: 192.168.255.1}]
Vpc/red: {}
Subnet/blue-net: {vpc: blue, cidrBlock: "10.1.0.0/24,fd00:1::/64"}
Subnet/red-net: {vpc: red, cidrBlock: "10.1.0.0/24,fd00:1::/64"}
Subnet/green-net: {vpc: green, cidrBlock: "10.2.0.0/16,fd00:2::/64"}
`, "blue blue-net 10.1.0.5,fd00:1::5", "red red-net 10.1.0.5,fd00:1::5", "green green-net 10.2.0.5,fd00:2::5", "plain ovn-default 10.16.0.5")
		s.addNode("node1", "100.64.0.2", "172.18.0.11")
		s.apply()
		s.expect(
			"blue > 10.2.0.5 = green", "blue > fd00:2::5 = green", "green > 10.1.0.5 = blue", "green > fd00:1::5 = blue",
			"red > 10.2.0.5 = -", "red > fd00:2::5 = -",
			"blue > 10.16.0.5 = plain", "plain > 10.1.0.5 = blue", "green > 10.16.0.5 = -",
		)
	})
}

func TestDefaultVpcLeavesThroughTheSendersNode(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		s := newScene(t, o, `
Vpc/ovn-cluster:
  staticRoutes: [{cidr: 10.16.0.7, nextHopIP: 10.16.0.9, policy: policySrc}]
  policyRoutes: [{priority: 29500, action: drop, match: "ip4.dst == 203.0.113.1"}]
`, "a ovn-default 10.16.0.5,fd00:10:16::5", "b ovn-default 10.16.0.6", "routed ovn-default 10.16.0.7", "router ovn-default 10.16.0.9")
		s.pods["b"].Node = "node2"
		s.addNode("node1", "100.64.0.2,fd00:100:64::2", "172.18.0.11")
		s.addNode("node2", "100.64.0.3,fd00:100:64::3", "172.18.0.12")
		s.apply()
		s.expect(
			"a > 198.51.100.1 = node1", "a > 2001:db8::1 = node1", "b > 198.51.100.1 = node2",
			"a > 172.18.0.12 = node2", "node2 > 10.16.0.5 = a", "a > 203.0.113.1 = -", "routed > 198.51.100.1 = router",
		)
	})
}

func TestSubnetACLs(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		s := newScene(t, o, `
Vpc/blue: {}
Subnet/private: {vpc: blue, cidrBlock: 10.1.0.0/24, private: true, allowSubnets: [10.2.0.0/24]}
Subnet/friend: {vpc: blue, cidrBlock: 10.2.0.0/24}
Subnet/guarded:
  vpc: blue
  cidrBlock: 10.3.0.0/24
  allowEWTraffic: true
  acls: [{direction: to-lport, priority: 1002, action: drop, match: "ip4.dst == 10.3.0.5 && tcp.dst == 22"}]
`, "p1 private 10.1.0.5", "p2 private 10.1.0.6", "friend friend 10.2.0.5", "g1 guarded 10.3.0.5", "g2 guarded 10.3.0.6")
		s.apply()
		s.expect(
			"p1 > 10.1.0.6 = p2", "friend > 10.1.0.5 = p1", "p1 > 10.2.0.5 = friend", "g1 > 10.1.0.5 = -", "p1 > 10.3.0.5 = -",
			"friend > 10.3.0.5 22 = -", "friend > 10.3.0.5 80 = g1", "g2 > 10.3.0.5 22 = g1",
		)
	})
}

func TestPortSecurityPinsTheSource(t *testing.T) {
	t.Parallel()
	m := newScene(t, nil, "", "a ovn-default 10.16.0.5,fd00:10:16::5").pods["a"]
	both := "port_security=[" + m.MAC.String() + " 10.16.0.5 fd00:10:16::5]"
	if rows := northbound.Dump([]*northbound.Unit{TranslatePod(m, false)}); !strings.Contains(rows, both) {
		t.Errorf("a pod's port lacks %s:\n%s", both, rows)
	}
	macOnly := "port_security=[" + m.MAC.String() + "]"
	if rows := northbound.Dump([]*northbound.Unit{TranslatePod(m, true)}); !strings.Contains(rows, macOnly) {
		t.Errorf("a next hop's port lacks %s:\n%s", macOnly, rows)
	}
}

func TestBalancersServeOnlyTheirVpc(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		s := newScene(t, o, `
Vpc/blue: {}
Vpc/red: {}
Subnet/clients: {vpc: blue, cidrBlock: 10.1.0.0/24}
Subnet/unbalanced: {vpc: blue, cidrBlock: 10.2.0.0/24, enableLb: false}
Subnet/servers: {vpc: blue, cidrBlock: 10.3.0.0/24}
Subnet/red-net: {vpc: red, cidrBlock: 10.3.0.0/24}
`, "a clients 10.1.0.5", "b unbalanced 10.2.0.5", "server servers 10.3.0.5", "red red-net 10.3.0.6", "twin red-net 10.3.0.5")
		frontend := func(address string, affinity int) network.Frontend {
			return network.Frontend{
				Protocol: corev1.ProtocolTCP, Address: netip.MustParseAddrPort(address), AffinitySeconds: affinity,
				Backends: []netip.AddrPort{netip.MustParseAddrPort("10.3.0.5:8080")},
			}
		}
		s.extra = []*northbound.Unit{
			TranslateBalancers(s.model.Vpcs["blue"], []network.Frontend{frontend("10.96.0.7:80", 0), frontend("10.96.0.8:80", 86400)}),
			TranslateBalancers(s.model.Vpcs["red"], nil),
		}
		s.apply()
		if got := o.Nbctl("get", "Load_Balancer", "vpc-blue-tcp-sess-load:86400", "options:affinity_timeout"); !strings.Contains(got, "65535") {
			t.Errorf("a day's affinity became %s seconds, want OVN's limit", got)
		}
		s.expect("a > 10.96.0.7 = server", "a > 10.96.0.7 81 = -", "b > 10.96.0.7 = -", "red > 10.96.0.7 = -")
	})
}
