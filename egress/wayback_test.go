package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovntest"
)

var afar = dual{"198.51.100.1/32", "2001:db8:9::1/128"}

func (d dual) addr(family int) netip.Addr { return d.prefix(family).Addr() }

func host(n int) dual { return dual{fmt.Sprintf("10.0.0.%d/32", n), fmt.Sprintf("fd00::%d/128", n)} }

// portOf returns the gateway of the only external port.
func (c *cluster) portOf() string { return string(c.last.ports[0].object.UID) }

// hopOf returns where the router sends a datagram from a Subnet, or "drop". fields complete the packet.
func (tr *tracer) hopOf(vpc, subnet string, from, to netip.Addr, fields string) string {
	port := northbound.SubnetPort(subnet)
	packet := fmt.Sprintf("inport == %q && eth.dst == %s && %[3]s.src == %s && %[3]s.dst == %[5]s && udp && %s",
		port, network.RouterMAC(port), network.MatchFamily(from), from, to, fields)
	routed, _, _ := strings.Cut(tr.ovn.Run("ovn-trace", "--db="+tr.ovn.SB, "--no-friendly-names", vpc, packet), "lr_in_arp_resolve")
	if !strings.Contains(routed, "lr_in_policy_ecmp") {
		return "drop"
	}
	hops := nextHopAction.FindAllStringSubmatch(routed, -1)
	return hops[len(hops)-1][1]
}

func TestTheOutsideCannotPoseAsAPodToARulesTarget(t *testing.T) {
	c := newNatCluster(t)
	c.nodes[0].Labels[labelExternalGateway] = "true"
	spec := &c.input.Vpcs[0].Spec
	spec.VpcPeerings = decode[kubeovnv1.VpcSpec](t, "vpcPeerings: [{remoteVpc: blue, localConnectIP: 169.254.0.1/30}]").VpcPeerings
	spec.StaticRoutes = []kubeovnv1.StaticRoute{{CIDR: "10.1.0.0/16", NextHopIP: "169.254.0.2"}}
	c.input.Vpcs = append(c.input.Vpcs,
		decode[kubeovnv1.Vpc](t, "metadata: {name: blue}, spec: {vpcPeerings: [{remoteVpc: red, localConnectIP: 169.254.0.2/30}]}"))
	c.addSubnet("far", "vpc: blue, cidrBlock: 10.1.0.0/24")
	c.add("OvnFip/a: ovnEip: oeip, vpc: red, v4Ip: 10.0.0.5, v6Ip: 'fd00::5'")
	tr := newTracer(c, ovntest.Start(t, ovntest.Newest))
	tr.apply()
	external, nat := c.plan(c.portOf()), c.plan("nat")
	expect := func(gateway string, from, to netip.Addr, dropped bool) {
		t.Helper()
		p, port := nat, nat.RouterPortName()
		if gateway == "port" {
			p, port = external, northbound.ExternalPort("red", "outside")
		}
		trace := tr.ovn.Run("ovn-trace", "--db="+tr.ovn.SB, "--no-friendly-names", "red", fmt.Sprintf(
			"inport == %q && eth.dst == %s && %[3]s.src == %s && %[3]s.dst == %[5]s && ip.ttl == 2 && udp",
			port, p.RouterMAC(), network.MatchFamily(from), from, to))
		if strings.Contains(trace, "priority 32767") != dropped || strings.Contains(trace, "lr_in_policy_ecmp") == dropped {
			t.Errorf("%s: from %s to %s, want dropped %v:\n%s", gateway, from, to, dropped, trace)
		}
	}
	for _, gateway := range []string{"port", "nat"} {
		expect(gateway, netip.MustParseAddr("10.1.0.9"), host(5).addr(0), true)
		for family := range 2 {
			expect(gateway, host(9).addr(family), host(5).addr(family), true)
			expect(gateway, afar.addr(family), host(5).addr(family), false)
			expect(gateway, host(9).addr(family), host(6).addr(family), gateway == "nat")
		}
	}
}

func TestRoutesOutrankTheWayBackAndListedSources(t *testing.T) {
	c := newNatCluster(t)
	c.nodes[0].Labels[labelExternalGateway] = "true"
	c.addSubnet("other", fmt.Sprintf("vpc: red, routeTable: own, cidrBlock: '%s,%s'", otherNet[0], otherNet[1]))
	c.NatGateways[0].Spec.InternalSubnets = []string{"inside", "other"}
	firewall, fromOther := host(99), senders[2]
	for family := range 2 {
		spec, hop := &c.input.Vpcs[0].Spec, firewall.addr(family).String()
		spec.StaticRoutes = append(spec.StaticRoutes, kubeovnv1.StaticRoute{CIDR: toRouted[family], NextHopIP: hop, RouteTable: "own"})
		for _, n := range []int{5, 6, 7} {
			spec.StaticRoutes = append(spec.StaticRoutes, kubeovnv1.StaticRoute{Policy: "policySrc", CIDR: host(n)[family], NextHopIP: hop})
		}
	}
	const dnat = "ovnEip: oeip, vpc: red, protocol: udp, internalPort: '80', externalPort: '%[1]d', v4Ip: 10.0.0.%[1]d, v6Ip: 'fd00::%[1]d'"
	c.add("OvnFip/a: ovnEip: oeip, vpc: red, v4Ip: 10.0.0.5, v6Ip: 'fd00::5'",
		"OvnDnatRule/b: "+fmt.Sprintf(dnat, 6), "OvnDnatRule/c: "+fmt.Sprintf(dnat, 8),
		"IptablesFIPRule/d: eip: eip, internalIp: '10.0.0.8,fd00::8'")
	tr := newTracer(c, ovntest.Start(t, ovntest.Newest))
	tr.apply()
	for family := range 2 {
		port, nat := c.plan(c.portOf()).Inside.Hops.NextHops(0)[family], c.plan("nat").Inside.Hops.NextHops(0)[family]
		for _, want := range []struct {
			subnet   string
			from, to dual
			hop      netip.Addr
		}{
			{"inside", host(5), afar, firewall.addr(family)},
			{"inside", host(6), afar, firewall.addr(family)},
			{"inside", host(7), afar, firewall.addr(family)},
			{"inside", host(8), afar, port},
			{"inside", host(9), toRouted, nat},
			{"other", fromOther, toRouted, firewall.addr(family)},
			{"other", fromOther, afar, nat},
		} {
			from, to := want.from.addr(family), want.to.addr(family)
			if got := tr.hopOf("red", want.subnet, from, to, "ip.ttl == 2 && udp.src == 80"); got != want.hop.String() {
				t.Errorf("from %s to %s goes to %s, want %s", from, to, got, want.hop)
			}
		}
	}
}

func TestRepliesThroughAnotherNodeTakeNoWayBack(t *testing.T) {
	tr := rankingScene(t, ovntest.Start(t, ovntest.Newest), network.DefaultVpc)
	tr.extra = append(tr.extra, ovn.TranslateReturnPaths(tr.records[network.NodeRecordName("n1")]))
	tr.add("VpcNatGateway/nat: subnet: inside, externalSubnets: [outside], internalSubnets: [other]", "IptablesEIP/eip: natGwDp: nat",
		"IptablesFIPRule/a: eip: eip, internalIp: '10.0.0.8,fd00::8'")
	tr.apply()
	for family := range 2 {
		exits := map[string]netip.Addr{"inside": joinAddress.addr(family), "other": tr.plan("central:other:").Inside.Hops.NextHops(0)[family]}
		for subnet, from := range map[string]dual{"inside": senders[1], "other": senders[2]} {
			for ttl, want := range map[int]netip.Addr{2: tr.plan("nat").Inside.Hops.NextHops(0)[family], network.ReturnRoutedTTL: exits[subnet]} {
				got := tr.hopOf(network.DefaultVpc, subnet, from.addr(family), afar.addr(family), fmt.Sprint("ip.ttl == ", ttl))
				if got != want.String() {
					t.Errorf("from %s with TTL %d goes to %s, want %s", from[family], ttl, got, want)
				}
			}
		}
	}
}

func TestRulesWhoseRepliesGoElsewhereAreWarned(t *testing.T) {
	const (
		fip, ovnFip = "IptablesFIPRule/%s: eip: %s, internalIp: 10.0.0.5", "OvnFip/o: ovnEip: oeip, vpc: red, v4Ip: 10.0.0.5"
		dnat        = "IptablesDnatRule/%s: eip: %s, internalIp: 10.0.0.5, externalPort: '%[3]d', internalPort: '%[3]d'"
		taken       = "b spec.internalIp WayBackTaken"
	)
	f := fmt.Sprintf
	for _, want := range []struct {
		rules    []string
		problem  string
		waysBack int
	}{
		{[]string{f(fip, "a", "eip2"), f(fip, "b", "eip")}, taken, 0},
		{[]string{f(dnat, "a", "eip2", 80), f(dnat, "b", "eip", 80)}, taken, 0},
		{[]string{f(dnat, "a", "eip2", 80), f(fip, "b", "eip")}, taken, 1},
		{[]string{f(dnat, "a", "eip2", 80), f(dnat, "b", "eip", 81)}, "", 1},
		{[]string{f(fip, "a", "eip"), f(dnat, "b", "eip", 80)}, "", 1},
		{[]string{ovnFip, f(fip, "b", "eip")}, taken, 1},
	} {
		c := newNatCluster(t)
		c.add(append(want.rules, "VpcNatGateway/nat2: "+natGatewaySpec, "IptablesEIP/eip2: natGwDp: nat2")...)
		c.round()
		got, ways := strings.Join(c.offlineProblems(), ";"), c.last.natGateways[0].nat.senders
		if got != want.problem || len(ways) != want.waysBack {
			t.Errorf("%q: got %q and the ways back %v, want %q and %d", want.rules, got, ways, want.problem, want.waysBack)
		}
	}

	c := newNatCluster(t)
	c.add(ovnFip)
	c.addGateway("g", "")
	c.round()
	if got := c.offlineProblems(); !slices.Equal(got, []string{"o spec.v4Ip RepliesCaptured"}) {
		t.Errorf("offline: %q", got)
	}
	// The leader plans the external ports in a round of their own.
	whole := c.last
	c.Gateways = nil
	c.round()
	c.last.CompareWith(func(string, bool) *Round { return whole })
	if got := c.last.FipStatuses(metav1.Now())[0].Problems; len(got) != 1 || got[0].Reason != "RepliesCaptured" {
		t.Errorf("the OvnFip has %v", got)
	}
}

func TestOnlyTargetsWithNoWayToTheGatewayAreHeldToAnswers(t *testing.T) {
	const source = "staticRoutes: [{policy: policySrc, nextHopIP: 10.0.0.254, cidr: "
	for routes, want := range map[string]string{
		"": "{[10.0.0.5] []}",
		"staticRoutes: [{cidr: 0.0.0.0/0, nextHopIP: 10.0.0.99}]":                           "{[10.0.0.5] []}",
		"staticRoutes: [{cidr: 0.0.0.0/0, nextHopIP: 10.0.0.254}]":                          "{[] []}",
		"staticRoutes: [{cidr: 10.9.0.0/16, nextHopIP: 10.0.0.254}]":                        "{[10.0.0.5] [10.9.0.0/16]}",
		source + "10.0.0.0/29}]":                                                            "{[] []}",
		source + "10.0.0.8/29}]":                                                            "{[10.0.0.5] []}",
		"policyRoutes: [{priority: 5, match: ip4, action: reroute, nextHopIP: 10.0.0.254}]": "{[] []}",
	} {
		c := newNatCluster(t)
		c.input.Vpcs[0].Spec = *decode[kubeovnv1.VpcSpec](t, "%s", routes)
		c.add("IptablesDnatRule/a: eip: eip, internalIp: 10.0.0.5, externalPort: '80', internalPort: '80'")
		c.round()
		c.records[c.last.natGateways[0].claimName(c.last.natGateways[0].internal, 0)].Addresses[0] = netip.MustParsePrefix("10.0.0.254/24")
		c.round()
		if got := fmt.Sprint(c.plan("nat").AnswerOnly); got != want {
			t.Errorf("%s: got %s, want %s", routes, got, want)
		}
	}
}

func listenUDP(t *testing.T, h *nstest.Host, at netip.Addr, port uint16) (conn *net.UDPConn) {
	t.Helper()
	err := namespaces.Do(h.NS, func() (err error) {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(at, port)))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// Every datagram is in fragments, since this chassis does not complete the checksums of others.
func TestFragmentsAndErrorsTakeTheWayBackButNoWayOut(t *testing.T) {
	c := newNatCluster(t)
	c.NatGateways, c.NatEIPs, c.nodes[0].Labels[labelExternalGateway] = nil, nil, "true"
	const dnat = "ovnEip: oeip, vpc: red, protocol: udp, v4Ip: 10.0.0.16, v6Ip: 'fd00::10', internalPort: '%[1]d', externalPort: '%[1]d'"
	c.add("OvnDnatRule/open: "+fmt.Sprintf(dnat, 80), "OvnDnatRule/closed: "+fmt.Sprintf(dnat, 81))
	r := newChassisRig(c, ovntest.Start(t, ovntest.Newest))
	r.pod.IP("link set eth0 mtu 1400")
	r.outside.IP("link set eth1 mtu 1400\naddr add %s dev eth1\naddr add %s dev eth1", afar[0], afar[1])
	r.startReplica(c.portOf(), "n1")
	data := make([]byte, 4096)
	for family, pod := range []netip.Addr{netip.MustParseAddr("10.0.0.16"), netip.MustParseAddr("fd00::10")} {
		server, bystander := listenUDP(t, r.pod, pod, 80), listenUDP(t, r.outside, afar.addr(family), 9)
		go func() {
			for buffer := make([]byte, len(data)); ; {
				n, client, err := server.ReadFromUDPAddrPort(buffer)
				if err != nil {
					return
				}
				_, _ = server.WriteToUDPAddrPort(buffer[:n], client)
			}
		}()
		expect := func(port uint16, want error) {
			t.Helper()
			from, to := netip.AddrPortFrom(afar.addr(family), 0), netip.AddrPortFrom(c.last.eips[0].addrs[family], port)
			nstest.Eventually(t, func() error {
				return namespaces.Do(r.outside.NS, func() error {
					conn, err := net.DialUDP("udp", net.UDPAddrFromAddrPort(from), net.UDPAddrFromAddrPort(to))
					if err != nil {
						return err
					}
					defer conn.Close()
					_, _ = conn.Write(data)
					_ = conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond))
					if n, err := conn.Read(data); !errors.Is(err, want) || want == nil && n != len(data) {
						return fmt.Errorf("%s answers with %d bytes and %s, want %s", to, n, fmt.Sprint(err), fmt.Sprint(want))
					}
					return nil
				})
			})
		}
		expect(80, nil)
		expect(81, syscall.ECONNREFUSED)
		for _, sender := range []*net.UDPConn{server, listenUDP(t, r.pod, pod, 1234)} {
			if _, err := sender.WriteToUDPAddrPort(data, netip.AddrPortFrom(afar.addr(family), 9)); err != nil {
				t.Fatal(err)
			}
		}
		expect(80, nil)
		_ = bystander.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
		if _, from, err := bystander.ReadFromUDPAddrPort(data); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a datagram from %s has left by the way back: %v", from, err)
		}
	}
}
