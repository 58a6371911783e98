package replica

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/garp"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

func addrs(list ...string) (parsed []netip.Addr) {
	for _, s := range list {
		parsed = append(parsed, netip.MustParseAddr(s))
	}
	return parsed
}

func prefixes(list ...string) (parsed []netip.Prefix) {
	for _, s := range list {
		parsed = append(parsed, netip.MustParsePrefix(s))
	}
	return parsed
}

// Pod i's traffic is steered to egress IP i. Both lists hold IPv4, then IPv6.
var (
	pods    = [][]netip.Addr{addrs("10.0.0.10", "fd10::10"), addrs("10.0.0.11", "fd10::11")}
	servers = addrs("198.51.100.1", "2001:db8::1")
)

const serverPort = 7

// rig stands a Linux router in for OVN. The pods' addresses are the router's
// own, and a bridge on each side joins the nodes.
type rig struct {
	t            *testing.T
	plan         *plan.Plan
	vpc, outside *nstest.Host
	nodes        []*rigNode
	hosts        Hosts
}

type rigNode struct {
	*nstest.Host
	*Replica
	config Config
}

func twoIPPlan() *plan.Plan {
	return &plan.Plan{
		UID: "uid", Key: []byte("key"), Generation: 1, Timers: plan.Timers{MinRXMillis: 200, MinTXMillis: 200, Multiplier: 5},
		Inside:  plan.Inside{Hops: prefixes("100.65.0.0/28", "fd65::/124")},
		Outside: plan.Outside{Prefixes: prefixes("192.0.2.0/24", "2001:db8:1::/64"), Gateways: addrs("192.0.2.1", "2001:db8:1::1")},
		EgressIPs: []plan.EgressIP{
			{Index: 0, Home: "node0", Internal: addrs("10.0.0.2", "fd10::2"), External: addrs("192.0.2.10", "2001:db8:1::10")},
			{Index: 1, Home: "node1", Internal: addrs("10.0.0.3", "fd10::3"), External: addrs("192.0.2.11", "2001:db8:1::11")},
		},
		Replicas: []plan.Replica{{Node: "node0", Uplink: plan.Uplink{Interface: "eth1"}}, {Node: "node1", Uplink: plan.Uplink{Interface: "eth1"}}},
	}
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, plan: twoIPPlan(), vpc: nstest.NewHost(t), outside: nstest.NewHost(t)}
	// With arp_ignore, a port that is taken out of its bridge answers nothing.
	settings := map[string]string{"ipv4/conf/all/rp_filter": "0", "ipv4/conf/default/rp_filter": "0", "ipv4/conf/all/arp_ignore": "1"}
	for _, host := range []*nstest.Host{r.vpc, r.outside} {
		if err := namespaces.Sysctl(host.NS, settings); err != nil {
			t.Fatal(err)
		}
	}
	r.vpc.IP("link add br0 address %s up type bridge mcast_snooping 0\naddr add 100.65.0.1/28 dev br0\naddr add fd65::1/124 dev br0", r.plan.RouterMAC())
	for egressIP, pod := range pods {
		for family, addr := range pod {
			r.vpc.IP("addr add %s dev lo\nroute add default via %s table %d", addr, r.plan.Inside.Hops.NextHops(egressIP)[family], 10+egressIP)
			rule := netlink.NewRule()
			rule.Src, rule.Table = netipx.AddrIPNet(addr), 10+egressIP
			if err := namespaces.Do(r.vpc.NS, func() error { return netlink.RuleAdd(rule) }); err != nil {
				t.Fatal(err)
			}
		}
	}
	r.outside.IP("link add br0 address 02:00:00:00:00:01 up type bridge mcast_snooping 0\naddr add 192.0.2.1/24 dev br0\naddr add 2001:db8:1::1/64 dev br0")
	r.outside.IP("addr add %s dev lo\naddr add %s dev lo", servers[0], servers[1])
	r.serve(r.outside)
	for i := range 2 {
		r.addNode(i)
	}
	r.expectHeld([]int{0}, []int{1})
	return r
}

func (r *rig) addNode(i int) {
	n := &rigNode{Host: nstest.NewHost(r.t)}
	n.config = Config{
		Node: fmt.Sprint("node", i), Path: filepath.Join(r.t.TempDir(), "replica"), Host: n.NS, HostLink: "hostend",
		NodeNetwork: func(context.Context) error { return nil }, Changed: func() {}, Logger: slog.New(slog.DiscardHandler),
		Hosts: func() Hosts { return r.hosts },
	}
	n.IP("link add eth1 up type veth peer port%d netns %s", i, r.outside.Path)
	r.outside.IP("link set port%d master br0 up", i)
	n.IP("link add br0 up type bridge mcast_snooping 0\nlink add tunnel master br0 up type veth peer port%d netns %s", i, r.vpc.Path)
	r.vpc.IP("link set port%d master br0 up", i)
	r.nodes = append(r.nodes, n)
	r.start(n)
	n.IP("link set hostend master br0")
	r.t.Cleanup(func() {
		n.crash()
		if err := Destroy(n.config.Path); err != nil {
			r.t.Error(err)
		}
	})
}

func (r *rig) start(n *rigNode) {
	r.t.Helper()
	var err error
	n.Replica, err = Open(n.config)
	if err == nil {
		err = n.Apply(r.plan, 1400)
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

// crash ends the agent's part without a word to the peers or the kernel.
func (n *rigNode) crash() {
	if n.Replica != nil {
		n.stopWorkers()
		n.watcher.stop(nil)
		n.sessions.endpoint.Detach(0)
		n.namespace.close()
		n.Replica = nil
	}
}

// cutPower cuts a node's cables, and then ends its replica.
func (r *rig) cutPower(node int) {
	r.t.Helper()
	r.outside.IP("link set port%d nomaster", node)
	r.vpc.IP("link set port%d nomaster", node)
	r.nodes[node].crash()
	if err := Destroy(r.nodes[node].config.Path); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) boot(node int) {
	r.t.Helper()
	r.outside.IP("link set port%d master br0", node)
	r.vpc.IP("link set port%d master br0", node)
	r.start(r.nodes[node])
	r.nodes[node].IP("link set hostend master br0")
}

// replan applies an edited plan everywhere.
func (r *rig) replan(edit func(*plan.Plan)) {
	r.t.Helper()
	r.plan = twoIPPlan()
	edit(r.plan)
	for _, n := range r.nodes {
		if n.Replica == nil {
			continue
		}
		if err := n.Apply(r.plan, 1400); err != nil {
			r.t.Fatal(err)
		}
	}
}

// expectHeld waits until each running node holds the given egress IPs.
func (r *rig) expectHeld(want ...[]int) {
	r.t.Helper()
	nstest.Eventually(r.t, func() error {
		for i, n := range r.nodes {
			if n.Replica != nil && !slices.Equal(n.Status().Held, want[i]) {
				return fmt.Errorf("node%d: %+v, want egress IPs %v", i, n.Status(), want[i])
			}
		}
		return nil
	})
}

// serve answers each line with the address that it came from.
func (r *rig) serve(host *nstest.Host) {
	var listener net.Listener
	err := namespaces.Do(host.NS, func() (err error) {
		listener, err = net.Listen("tcp", fmt.Sprint(":", serverPort))
		return err
	})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				source, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					fmt.Fprintln(conn, source)
				}
			}()
		}
	}()
}

func dial(host *nstest.Host, from, to netip.Addr) (net.Conn, error) {
	return call(host, from, to, serverPort)
}

func call(host *nstest.Host, from, to netip.Addr, port uint16) (conn net.Conn, err error) {
	err = namespaces.Do(host.NS, func() (err error) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from.AsSlice()}, Timeout: 500 * time.Millisecond}
		conn, err = dialer.Dial("tcp", netip.AddrPortFrom(to, port).String())
		return err
	})
	return conn, err
}

func seenAs(conn net.Conn, want netip.Addr) error {
	err := conn.SetDeadline(time.Now().Add(30 * time.Second))
	_, writeErr := fmt.Fprintln(conn)
	source, readErr := bufio.NewReader(conn).ReadString('\n')
	if err := errors.Join(err, writeErr, readErr); err != nil {
		return err
	}
	source = strings.TrimSpace(source)
	if source != want.String() {
		return fmt.Errorf("%s is seen as %s, want %s", conn.LocalAddr(), source, want)
	}
	return nil
}

// connect opens a connection from a pod in each family, which must be seen outside as want.
// The function that it returns checks that they still work.
func (r *rig) connect(pod int, want []netip.Addr) (stillOpen func()) {
	r.t.Helper()
	conns := make([]net.Conn, len(servers))
	for family, server := range servers {
		nstest.Eventually(r.t, func() (err error) {
			conns[family], err = dial(r.vpc, pods[pod][family], server)
			return err
		})
		r.t.Cleanup(func() { conns[family].Close() })
	}
	stillOpen = func() {
		r.t.Helper()
		for family, conn := range conns {
			if err := seenAs(conn, want[family]); err != nil {
				r.t.Fatal(err)
			}
		}
	}
	stillOpen()
	return stillOpen
}

// expectOneAnswer waits until only node's replica answers for an egress IP's external addresses.
func (r *rig) expectOneAnswer(egressIP int, node string) {
	r.t.Helper()
	link, err := garp.Open(r.outside.NS, "br0")
	if err != nil {
		r.t.Fatal(err)
	}
	defer link.Close()
	var mu sync.Mutex
	answers := map[netip.Addr][]string{}
	link.Listen(func(a garp.Answer) {
		mu.Lock()
		defer mu.Unlock()
		answers[a.Addr] = append(answers[a.Addr], a.MAC.String())
	})
	// Five answers in a row from one MAC span several queries, each of which a second holder would have answered.
	want := slices.Repeat([]string{r.plan.ForwardingMAC(plan.ReplicaID(node), true).String()}, 5)
	for _, addr := range r.plan.EgressIPs[egressIP].External {
		nstest.Eventually(r.t, func() error {
			if err := link.Query(addr); err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			if got := answers[addr][max(0, len(answers[addr])-len(want)):]; !slices.Equal(got, want) {
				return fmt.Errorf("%s is answered by %v, want only %s", addr, got, want[0])
			}
			return nil
		})
	}
}
