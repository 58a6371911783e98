package replica

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

var (
	floating, shared = addrs("192.0.2.30", "2001:db8:1::30"), addrs("192.0.2.31", "2001:db8:1::31")
	lan              = addrs("10.0.0.254", "fd10::fe")
)

const forwardedPort = 8888

// inboundPlan gives pod 0 the floating address, and forwards a port of the shared one to targets.
func inboundPlan(targets ...[]netip.Addr) func(*plan.Plan) {
	return func(p *plan.Plan) {
		p.EgressIPs, p.RulesOnly, p.Inside.LAN, p.Extra = p.EgressIPs[:1], true, lan, shared
		for family, public := range floating {
			p.Translations = append(p.Translations, plan.Translation{Source: ipnet.Host(pods[0][family]), To: public})
			p.Forwards = append(p.Forwards, plan.Forward{Entrance: plan.Entrance{Public: public}, To: pods[0][family]})
			for _, target := range targets {
				entrance := plan.Entrance{Public: shared[family], Protocol: plan.TCP, Port: forwardedPort}
				p.Forwards = append(p.Forwards, plan.Forward{Entrance: entrance, To: target[family], ToPort: serverPort})
			}
		}
	}
}

// newInboundRig routes both pods to lanIp.
func newInboundRig(t *testing.T, targets ...[]netip.Addr) *rig {
	r := newRig(t)
	r.replan(inboundPlan(targets...))
	for _, table := range []int{10, 11} {
		r.vpc.IP("route replace default via %s dev br0 onlink table %d", lan[0], table)
		r.vpc.IP("route add %s dev br0 table %d\nroute replace default via %[1]s dev br0 onlink table %[2]d", lan[1], table)
	}
	r.serve(r.vpc)
	return r
}

// expectCall opens a connection, whose server must see want.
func (r *rig) expectCall(host *nstest.Host, from, to netip.Addr, port uint16, want netip.Addr) (conn net.Conn) {
	r.t.Helper()
	nstest.Eventually(r.t, func() (err error) {
		conn, err = call(host, from, to, port)
		return err
	})
	r.t.Cleanup(func() { conn.Close() })
	if err := seenAs(conn, want); err != nil {
		r.t.Fatal(err)
	}
	return conn
}

func (r *rig) expectNoAnswer(host *nstest.Host, from, to netip.Addr, port uint16) {
	r.t.Helper()
	conn, err := call(host, from, to, port)
	if err == nil {
		conn.Close()
	}
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		r.t.Errorf("%s calling %s port %d: %v, want no answer", from, to, port, err)
	}
}

func TestForwardedConnectionsKeepTheirSourceAndFailOver(t *testing.T) {
	r := newInboundRig(t, pods[1])
	// open has the address that each connection's server sees.
	open := map[net.Conn]netip.Addr{}
	everyWay := func() {
		r.connect(0, floating)
		for family, client := range servers {
			own := r.plan.EgressIPs[0].External[family]
			open[r.expectCall(r.outside, client, floating[family], serverPort, client)] = client
			open[r.expectCall(r.outside, client, shared[family], forwardedPort, client)] = client
			open[r.expectCall(r.vpc, pods[0][family], floating[family], serverPort, floating[family])] = floating[family]
			open[r.expectCall(r.vpc, pods[1][family], shared[family], forwardedPort, own)] = own
		}
	}
	everyWay()
	r.expectTargets(1, pods[1])
	r.cutPower(0)
	r.expectHeld(nil, []int{0})
	r.expectOneAnswer(0, "node1")
	everyWay()
	for conn, client := range open {
		if err := seenAs(conn, client); err != nil {
			t.Error(err)
		}
	}
}

func TestWhatNoRuleCoversIsDropped(t *testing.T) {
	r := newInboundRig(t, pods[1])
	for family, server := range servers {
		r.expectCall(r.outside, server, shared[family], forwardedPort, server)
		r.expectNoAnswer(r.outside, server, shared[family], serverPort)
		r.expectNoAnswer(r.vpc, pods[1][family], server, serverPort)
		r.expectNoAnswer(r.vpc, pods[1][family], shared[family], serverPort)
		r.outside.IP("route add %s via %s", pods[0][family], floating[family])
		r.expectNoAnswer(r.outside, server, pods[0][family], serverPort)
	}
}

// targetsOf returns where a node's replica would send the connections to the forwarded port.
func (r *rig) targetsOf(node int) (targets []netip.Addr) {
	r.t.Helper()
	handle, err := openHandle(r.nodes[node].namespace.ns, unix.NETLINK_NETFILTER)
	if err != nil {
		r.t.Fatal(err)
	}
	defer handle.Close()
	for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
		flows, err := handle.ConntrackTableList(netlink.ConntrackTable, family)
		if err != nil {
			r.t.Fatal(err)
		}
		for _, flow := range flows {
			if flow.Forward.DstPort == forwardedPort {
				targets = append(targets, ipnet.Addr(flow.Reverse.SrcIP))
			}
		}
	}
	slices.SortFunc(targets, netip.Addr.Compare)
	return slices.Compact(targets)
}

func (r *rig) expectTargets(node int, want []netip.Addr) {
	r.t.Helper()
	nstest.Eventually(r.t, func() error {
		if targets := r.targetsOf(node); !slices.Equal(targets, want) {
			return fmt.Errorf("node%d sends connections to %v, want %v", node, targets, want)
		}
		return nil
	})
}

func TestSharedPortUsesEachTargetAndForgetsOneThatIsRemoved(t *testing.T) {
	r := newInboundRig(t, pods...)
	kept := r.expectCall(r.outside, servers[0], floating[0], serverPort, servers[0])
	nstest.Eventually(t, func() error {
		for family, client := range servers {
			r.expectCall(r.outside, client, shared[family], forwardedPort, client)
		}
		if targets := r.targetsOf(0); len(targets) != 4 {
			return fmt.Errorf("connections go to %v", targets)
		}
		return nil
	})
	r.replan(inboundPlan(pods[1]))
	r.expectTargets(0, pods[1])
	r.expectTargets(1, pods[1])
	if err := seenAs(kept, servers[0]); err != nil {
		t.Error(err)
	}
}

func TestAPlanAtItsLimitsLoadsAndFailsOver(t *testing.T) {
	r := newInboundRig(t)
	const ports = 511
	r.replan(func(p *plan.Plan) {
		inboundPlan()(p)
		for family, public := range shared {
			for extra := servers[family].Next(); len(p.Extra) < 255*(family+1); extra = extra.Next() {
				p.Extra = append(slices.Clip(p.Extra), extra)
			}
			for port := range uint16(ports) {
				entrance := plan.Entrance{Public: public, Protocol: plan.TCP, Port: 1 + port}
				p.Forwards = append(p.Forwards, plan.Forward{Entrance: entrance, To: pods[1][family], ToPort: serverPort})
			}
		}
	})
	for family, client := range servers {
		r.expectCall(r.outside, client, shared[family], ports, client)
	}
	r.cutPower(0)
	r.expectHeld(nil, []int{0})
	r.expectOneAnswer(0, "node1")
	for family, client := range servers {
		r.expectCall(r.outside, client, shared[family], ports, client)
	}
}
