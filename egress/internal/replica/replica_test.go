package replica

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/linux/nft"
)

func TestEgressIPMovesWithItsAddressAndConnections(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		cause, repair func(*rig)
		reason        string
	}{
		"node dies": {cause: func(r *rig) { r.cutPower(0) }, repair: func(r *rig) { r.boot(0) }},
		"uplink is cut beyond the switch": {
			cause:  func(r *rig) { r.outside.IP("link set port0 nomaster") },
			repair: func(r *rig) { r.outside.IP("link set port0 master br0") },
			reason: "ExternalNetworkUnreachable",
		},
		"internal interface is cut": {
			cause:  func(r *rig) { r.vpc.IP("link set port0 nomaster") },
			repair: func(r *rig) { r.vpc.IP("link set port0 master br0") },
			reason: "WorkloadNetworkNotReady",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			moved, untouched := r.openFlows(0), r.openFlows(1)
			r.awaitCopies(0, 1)
			fault.cause(r)
			r.expectHeld(nil, []int{0, 1})
			moved()
			untouched()
			r.expectOneAnswer(0, "node1")
			if fault.reason != "" && r.nodes[0].Status().Fault.Reason != fault.reason {
				t.Errorf("fault = %+v, want %s", r.nodes[0].Status().Fault, fault.reason)
			}

			fault.repair(r)
			r.expectHeld([]int{0}, []int{1})
			r.expectOneAnswer(0, "node0")
			moved()
			untouched()
		})
	}
}

func TestPartitionHealsToOneHolder(t *testing.T) {
	r := newRig(t)
	open := r.connect(0, r.plan.EgressIPs[0].External)
	r.outside.IP("link set port0 nomaster")
	r.vpc.IP("link set port0 nomaster")
	r.expectHeld([]int{0}, []int{0, 1})
	r.outside.IP("link set port0 master br0")
	r.expectHeld(nil, []int{0, 1})
	r.expectOneAnswer(0, "node1")
	open()
}

func TestLeavingHandsOver(t *testing.T) {
	r := newRig(t)
	open := r.connect(0, r.plan.EgressIPs[0].External)
	if err := r.nodes[0].Leave(); err != nil {
		t.Fatal(err)
	}
	r.nodes[0].Replica = nil
	open()
	if links := r.nodes[0].IP("link show"); strings.Contains(links, "hostend") || namespaces.Exists(r.nodes[0].config.Path) {
		t.Errorf("the replica left something behind:\n%s", links)
	}
}

func TestRoutedSourcesKeepTheirAddressAndCanBeReached(t *testing.T) {
	r := newRig(t)
	r.serve(r.vpc)
	untouched := r.connect(1, r.plan.EgressIPs[1].External)
	r.outside.IP("route add 10.0.0.0/24 via 192.0.2.10\nroute add fd10::/64 via 2001:db8:1::10")
	r.replan(func(p *plan.Plan) {
		p.Routed = prefixes("10.0.0.10/32", "fd10::10/128")
		for i := range 4000 { // more than one netlink attribute, or the default socket buffer, holds
			p.Routed = append(p.Routed, netip.MustParsePrefix(fmt.Sprintf("fd20:%x::/48", i)))
		}
	})
	r.connect(0, pods[0])
	untouched()
	for family, server := range servers {
		nstest.Eventually(t, func() error {
			conn, err := dial(r.outside, server, pods[0][family])
			if err == nil {
				conn.Close()
			}
			return err
		})
		if conn, err := dial(r.outside, server, pods[1][family]); err == nil {
			conn.Close()
			t.Errorf("the outside reached %s, which is translated", pods[1][family])
		}
	}
}

func TestNarrowestTranslationWinsAndMovesWithTheEgressIP(t *testing.T) {
	r := newRig(t)
	narrow, wide := addrs("192.0.2.30", "2001:db8:1::30"), addrs("192.0.2.31", "2001:db8:1::31")
	r.replan(func(p *plan.Plan) {
		p.EgressIPs, p.Routed = p.EgressIPs[:1], prefixes("0.0.0.0/0", "::/0")
		for i, source := range prefixes("10.0.0.10/32", "fd10::10/128", "10.0.0.0/24", "fd10::/64") {
			p.Translations = append(p.Translations, plan.Translation{Source: source, To: slices.Concat(narrow, wide)[i]})
		}
	})
	r.vpc.IP("route replace default via 100.65.0.2 table 11\nroute replace default via fd65::2 table 11")
	first, second := r.connect(0, narrow), r.connect(1, wide)
	r.cutPower(0)
	r.expectHeld(nil, []int{0})
	first()
	second()
}

func TestUntranslatedSourcesCannotSendToTheTunnelPort(t *testing.T) {
	r := newRig(t)
	r.replan(func(p *plan.Plan) { p.Routed = prefixes("10.0.0.10/32") })
	r.outside.IP("route add 10.0.0.0/24 via 192.0.2.10")
	r.connect(0, []netip.Addr{pods[0][0], r.plan.EgressIPs[0].External[1]})
	to := net.UDPAddrFromAddrPort(netip.AddrPortFrom(servers[0], nft.GenevePort))
	var server *net.UDPConn
	err := namespaces.Do(r.outside.NS, func() (err error) {
		server, err = net.ListenUDP("udp", to)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	// Each round sends from the routed pod first, so its packet would not be the later to arrive.
	for range 10 {
		for _, pod := range pods {
			err := namespaces.Do(r.vpc.NS, func() error {
				conn, err := net.DialUDP("udp", &net.UDPAddr{IP: pod[0].AsSlice()}, to)
				if err == nil {
					_, err = conn.Write([]byte("x"))
					conn.Close()
				}
				return err
			})
			if err != nil {
				t.Fatal(err)
			}
		}
		_ = server.SetDeadline(time.Now().Add(30 * time.Second))
		if _, from, err := server.ReadFromUDPAddrPort(make([]byte, 1)); err != nil || from.Addr() != r.plan.EgressIPs[1].External[0] {
			t.Fatalf("got a packet from %v (%v), want only the translated pod's", from, err)
		}
	}
}

func TestTenantsNeitherPoseAsHostsNorReachWeftsPorts(t *testing.T) {
	r := newRig(t)
	r.outside.IP("route add 10.0.0.0/24 via 192.0.2.10\nroute add fd10::/64 via 2001:db8:1::10")
	expect := func(hosts Hosts, pod int, to []netip.Addr, open bool) {
		t.Helper()
		r.hosts = hosts
		r.replan(func(p *plan.Plan) { p.Routed = prefixes("10.0.0.10/32", "fd10::10/128") })
		for family, server := range to {
			connect := func() error {
				conn, err := dial(r.vpc, pods[pod][family], server)
				if err == nil {
					conn.Close()
				}
				return err
			}
			if open {
				nstest.Eventually(t, connect)
			} else if connect() == nil {
				t.Errorf("with %+v, %s reached %s", hosts, pods[pod][family], server)
			}
		}
	}
	const routed, translated = 0, 1
	likeNodes, closed := Hosts{Addrs: slices.Concat(pods...)}, []uint16{serverPort}
	expect(Hosts{}, routed, servers, true)
	expect(likeNodes, routed, servers, false)
	expect(likeNodes, translated, servers, true)

	expect(Hosts{Addrs: servers}, translated, r.plan.Outside.Gateways, true)
	expect(Hosts{Addrs: servers, Ports: closed}, translated, servers, false)
	expect(Hosts{Ports: closed}, translated, r.plan.Outside.Gateways, false)
	expect(Hosts{Ports: closed}, translated, servers, true)
}

func TestNewExternalAddressReplacesTheOld(t *testing.T) {
	r := newRig(t)
	r.connect(0, r.plan.EgressIPs[0].External)
	untouched := r.connect(1, r.plan.EgressIPs[1].External)
	r.replan(func(p *plan.Plan) { p.EgressIPs[0].External = addrs("192.0.2.20", "2001:db8:1::20") })
	r.connect(0, r.plan.EgressIPs[0].External)
	untouched()
	nstest.Eventually(t, func() error {
		if have, err := r.nodes[0].namespace.heldEgressIPs(twoIPPlan()); err != nil || have != 0 {
			return fmt.Errorf("the old address is still there (%w)", err)
		}
		return nil
	})
}

func TestOnlyTheRouterMaySendThroughAnEgressIP(t *testing.T) {
	r := newRig(t)
	r.connect(0, r.plan.EgressIPs[0].External)
	r.vpc.IP("link set br0 address 02:00:00:00:00:99") // now it is any pod on the Subnet
	r.vpc.IP("link add old link br0 address %s up type macvlan", r.plan.RouterMAC())
	if conn, err := dial(r.vpc, pods[0][0], servers[0]); err == nil {
		conn.Close()
		t.Error("a frame that did not come from the router was forwarded")
	}
}

func TestMissingUplinkIsNamedAndMended(t *testing.T) {
	r := newRig(t)
	node := r.nodes[0]
	node.IP("link del eth1")
	var fault plan.Fault
	if err := node.Apply(r.plan, 1400); !errors.As(err, &fault) || fault.Reason != "UplinkNotFound" || !strings.Contains(fault.Message, "eth1") {
		t.Fatalf("Apply = %v, want a fault that names eth1", err)
	}
	r.expectHeld(nil, []int{0, 1})
	node.IP("link add eth1 up type veth peer port0 netns %s", r.outside.Path)
	r.outside.IP("link set port0 master br0 up")
	if err := node.Apply(r.plan, 1400); err != nil {
		t.Fatal(err)
	}
	r.expectHeld([]int{0}, []int{1})
	r.connect(0, r.plan.EgressIPs[0].External)
}

func TestFixedMACMovesWithTheEgressIP(t *testing.T) {
	r := newRig(t)
	r.replan(func(p *plan.Plan) { p.EgressIPs, p.Outside.MAC = p.EgressIPs[:1], "02:00:00:00:00:77" })
	r.expectOneAnswer(0, "node0")
	open := r.connect(0, r.plan.EgressIPs[0].External)
	r.vpc.IP("link set port0 nomaster")
	r.expectHeld(nil, []int{0})
	open()
	r.expectOneAnswer(0, "node1")
	r.replan(func(p *plan.Plan) { p.EgressIPs = p.EgressIPs[:1] })
	r.expectOneAnswer(0, "node1")
	open()
}

func TestHolderStepsAsideWhenItsGatewaySessionFails(t *testing.T) {
	r := newRig(t)
	r.replan(func(p *plan.Plan) { p.EgressIPs, p.Outside.BFD = p.EgressIPs[:1], true })
	router := newSessions(r.outside.NS, func(bfd.Status) {})
	defer router.endpoint.Close()
	session := []plan.Session{{Local: r.plan.Outside.Gateways[0], Peer: r.plan.EgressIPs[0].External[0], Timers: r.plan.Timers, OnLink: true}}
	upWith := func(n *rigNode) {
		t.Helper()
		if err := router.set(session, false); err != nil {
			t.Fatal(err)
		}
		nstest.Eventually(t, func() error {
			if sessions := n.Sessions(); !slices.ContainsFunc(sessions, func(s bfd.Status) bool { return s.State == bfd.Up }) {
				return fmt.Errorf("%s has %+v", n.config.Node, sessions)
			}
			return nil
		})
	}
	upWith(r.nodes[0])
	open := r.connect(0, r.plan.EgressIPs[0].External)
	if err := router.set(nil, true); err != nil {
		t.Fatal(err)
	}
	r.expectHeld(nil, []int{0})
	open()
	upWith(r.nodes[1])
}

func TestNothingLeavesWithoutTheFirewall(t *testing.T) {
	r := newRig(t)
	r.outside.IP("route add 10.0.0.0/24 via 192.0.2.10\nroute add fd10::/64 via 2001:db8:1::10")
	r.connect(0, r.plan.EgressIPs[0].External)
	conn, err := r.nodes[0].namespace.nftables()
	if err == nil {
		conn.DelTable(table)
		err = conn.Flush()
	}
	if err != nil {
		t.Fatal(err)
	}
	for family, server := range servers {
		if conn, err := dial(r.vpc, pods[0][family], server); err == nil {
			conn.Close()
			t.Errorf("%s left untranslated", pods[0][family])
		}
	}
	r.replan(func(*plan.Plan) {})
	r.connect(0, r.plan.EgressIPs[0].External)
}
