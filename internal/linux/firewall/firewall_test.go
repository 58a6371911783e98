package firewall

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The networks around the node. On each, the node is host 1 and its neighbour host 2.
const outside, pods, relay, other = 0, 1, 2, 3

type testbed struct {
	node       *nstest.Host
	neighbours []*nstest.Host
	// listeners stay open, because a closed one keeps its port while a process that another test is starting has a copy.
	listeners map[netip.AddrPort]*net.UDPConn
}

func addresses(network, host int) []netip.Addr {
	return []netip.Addr{netip.MustParseAddr(fmt.Sprintf("10.0.%d.%d", network, host)), netip.MustParseAddr(fmt.Sprintf("fd00:%d::%d", network, host))}
}

func newTestbed(t *testing.T) testbed {
	b := testbed{node: nstest.NewHost(t), listeners: map[netip.AddrPort]*net.UDPConn{}}
	for network, name := range []string{outside: "eth0", pods: "ovn0", relay: "weft-svc", other: "eth1"} {
		neighbour, near, far := nstest.NewHost(t), addresses(network, 1), addresses(network, 2)
		b.node.IP("link add %s up type veth peer eth0 netns %s\naddr add %s/24 dev %[1]s\naddr add %[4]s/64 dev %[1]s", name, neighbour.Path, near[0], near[1])
		neighbour.IP("link set eth0 up\naddr add %s/24 dev eth0\naddr add %s/64 dev eth0\nroute add default via %s\nroute add default via %s", far[0], far[1], near[0], near[1])
		b.neighbours = append(b.neighbours, neighbour)
	}
	must(t, namespaces.Sysctl(b.node.NS, map[string]string{"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1"}))
	return b
}

// flow leads from a neighbour to another, or to the node's address on the outside network.
type flow struct {
	from, to int
	port     uint16
}

const node = -1

func (b testbed) listener(t *testing.T, server *nstest.Host, address *net.UDPAddr) *net.UDPConn {
	t.Helper()
	listener := b.listeners[address.AddrPort()]
	if listener == nil {
		must(t, namespaces.Do(server.NS, func() (err error) { listener, err = net.ListenUDP("udp", address); return err }))
		t.Cleanup(func() { listener.Close() })
		b.listeners[address.AddrPort()] = listener
	}
	return listener
}

// passes sends a datagram, and tells a loss by a second one that takes the same way to a port that every firewall here admits.
func (b testbed) passes(t *testing.T, f flow, family int) bool {
	t.Helper()
	const witnessPort = 9
	server, destination := b.node, addresses(outside, 1)[family]
	if f.to != node {
		server, destination = b.neighbours[f.to], addresses(f.to, 2)[family]
	}
	arrives := func(port uint16, wait time.Duration) error {
		address := net.UDPAddrFromAddrPort(netip.AddrPortFrom(destination, port))
		listener := b.listener(t, server, address)
		var client *net.UDPConn
		must(t, namespaces.Do(b.neighbours[f.from].NS, func() (err error) { client, err = net.DialUDP("udp", nil, address); return err }))
		defer client.Close()
		_, err := client.Write([]byte("x"))
		must(t, err)
		must(t, listener.SetReadDeadline(time.Now().Add(wait)))
		for {
			// What an earlier client sent may have come too late for it.
			_, from, err := listener.ReadFromUDP(make([]byte, 1))
			if err != nil || from.String() == client.LocalAddr().String() {
				return err
			}
		}
	}
	nstest.Eventually(t, func() error { return arrives(witnessPort, time.Second) })
	return arrives(f.port, 100*time.Millisecond) == nil
}

func (b testbed) expect(t *testing.T, when string, flows map[flow]bool) {
	t.Helper()
	for f, want := range flows {
		for family := range 2 {
			if want {
				nstest.Eventually(t, func() error {
					if !b.passes(t, f, family) {
						return fmt.Errorf("%s: %+v is stopped in family %d", when, f, family)
					}
					return nil
				})
			} else if b.passes(t, f, family) {
				t.Errorf("%s: %+v passes in family %d", when, f, family)
			}
		}
	}
}

// firewall sets up one that admits port 9 and ICMPv6, drops port 666, and denies the rest by default.
type firewall struct{ setUp, flush, dump string }

func withIptables(variant, ending string) firewall {
	each := func(script string) string {
		return fmt.Sprintf("for ipt in iptables-%s ip6tables-%[1]s; do %s\ndone", variant, script)
	}
	return firewall{
		setUp: each(`for c in INPUT FORWARD; do
			$ipt -N user-$c; $ipt -N log-$c; $ipt -N end-$c
			$ipt -A user-$c -p udp --dport 9 -j ACCEPT
			$ipt -A user-$c -p 58 -j ACCEPT
			$ipt -A user-$c -p udp --dport 666 -m comment --comment 'weft: not -j ours' -j DROP
			$ipt -A log-$c -m limit --limit 3/min -m mark --mark 7 -j LOG --log-prefix '[BLOCK] '
			$ipt -A $c -j user-$c; $ipt -A $c -j log-$c; $ipt -A $c -j end-$c
			` + ending + "; done"),
		flush: each("$ipt -F; $ipt -X"),
		dump:  each("$ipt -S"),
	}
}

func withNftables(policy, ending string) firewall {
	rules := "udp dport 9 accept; meta l4proto 58 accept; meta l4proto udp ct original proto-dst 666 drop; " + ending
	return firewall{
		setUp: fmt.Sprintf(`nft 'table inet host {
			chain public { tcp dport 22 accept; reject; }
			chain zones { iifname "eth9" accept; goto public; }
			chain in { type filter hook input priority 10; policy %s; %s }
			chain through { type filter hook forward priority 10; policy %[1]s; %[2]s }
			}'`, policy, rules),
		flush: "nft flush ruleset",
		dump:  "nft --stateless list ruleset",
	}
}

func testPorts() []Port {
	ports := []Port{{Protocol: corev1.ProtocolUDP, Number: 30000}, {Protocol: corev1.ProtocolTCP, Number: 22}}
	for family, own := range addresses(outside, 1) {
		ports = append(ports,
			Port{Protocol: corev1.ProtocolUDP, Number: 443, Addr: own},
			Port{Protocol: corev1.ProtocolUDP, Number: 444, Addr: addresses(other, 1)[family]},
			Port{Protocol: corev1.ProtocolUDP, Number: 6443, Addr: own, Endpoint: true})
	}
	return ports
}

// openFlows says what passes with testPorts.
var openFlows = map[flow]bool{
	{pods, outside, 80}: true, {outside, pods, 80}: true, {relay, outside, 80}: true, {outside, relay, 80}: true,
	{outside, other, 80}: false, {pods, outside, 666}: false,
	{relay, node, 6443}: true, {outside, node, 443}: true, {outside, node, 30000}: true, {pods, node, 6443}: true,
	{outside, node, 6443}: false, {outside, node, 444}: false, {outside, node, 22}: false, {pods, node, 80}: false,
}

func removeAll(t *testing.T, host *nstest.Host) {
	t.Helper()
	chains, err := Opened(t.Context(), host.NS)
	must(t, err)
	for _, chain := range chains {
		must(t, Remove(t.Context(), host.NS, chain))
	}
}

func TestWeftsTrafficAlonePassesAFirewallThatDeniesByDefault(t *testing.T) {
	for name, f := range map[string]firewall{
		"iptables-nft with a policy":      withIptables("nft", "$ipt -P $c DROP"),
		"iptables-nft ending in a reject": withIptables("nft", "$ipt -A end-$c -j REJECT"),
		"iptables-legacy with a policy":   withIptables("legacy", "$ipt -P $c DROP"),
		"iptables-legacy with a drop":     withIptables("legacy", "$ipt -A $c -j DROP; $ipt -A $c -p tcp -j ACCEPT"),
		"nftables with a policy":          withNftables("drop", ""),
		"nftables with zones":             withNftables("accept", "jump zones; reject;"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newTestbed(t)
			b.node.Shell(f.setUp)
			untouched := b.node.Shell(f.dump)
			b.expect(t, "at first", map[flow]bool{{pods, outside, 80}: false})
			expectBlocks(t, b.node, false, false)
			expectBlocks(t, b.node, true, true)

			keeper := NewKeeper(b.node.NS)
			keeper.SetPorts("test", testPorts())
			must(t, keeper.Sync(t.Context(), nil))
			b.expect(t, "once open", openFlows)
			expectBlocks(t, b.node, true, false)
			opened := b.node.Shell(f.dump)
			if regexp.MustCompile(`-j log-\w+\n.*weftnet`).MatchString(opened) {
				t.Errorf("accepted packets are logged as blocked:\n%s", opened)
			}

			b.node.Shell(f.flush + "\n" + f.setUp)
			must(t, keeper.Sync(t.Context(), nil))
			if got := b.node.Shell(f.dump); got != opened {
				t.Errorf("after a flush:\n%s\nwant:\n%s", got, opened)
			}
			keeper.SetPorts("test", nil)
			must(t, keeper.Sync(t.Context(), nil))
			b.expect(t, "without ports", map[flow]bool{{outside, node, 443}: false, {pods, outside, 80}: true})

			removeAll(t, b.node)
			if got := b.node.Shell(f.dump); got != untouched {
				t.Errorf("after removal:\n%s\nwant:\n%s", got, untouched)
			}
		})
	}
}

func expectBlocks(t *testing.T, host *nstest.Host, agentRuns, want bool) {
	t.Helper()
	blocks, err := Blocks(t.Context(), host.NS, agentRuns)
	if err != nil || len(blocks) > 0 != want {
		t.Errorf("Blocks(agentRuns=%t) = %v, %v; want any: %t", agentRuns, blocks, err, want)
	}
}

func TestRulesSurviveSaveAndRestoreAndFollowALaterDrop(t *testing.T) {
	for _, program := range []string{"iptables-nft", "iptables-legacy"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			host := nstest.NewHost(t)
			keeper := NewKeeper(host.NS)
			keeper.SetPorts("test", []Port{{Protocol: corev1.ProtocolTCP, Number: 443, Addr: netip.MustParseAddr("192.0.2.9")}})
			for _, script := range []string{
				"$ipt -P INPUT DROP", `saved=$($ipt-save); echo "$saved" | $ipt-restore`, "$ipt -A INPUT -s 192.0.2.66 -j DROP",
			} {
				host.Shell("ipt=" + program + "; " + script)
				must(t, keeper.Sync(t.Context(), nil))
			}
			const want = `-P INPUT DROP
-P FORWARD ACCEPT
-P OUTPUT ACCEPT
-A INPUT -s 192.0.2.66/32 -j DROP
-A INPUT -d 192.0.2.9/32 -p tcp -m tcp --dport 443 -m comment --comment "weftnet.io: to 192.0.2.9 tcp 443" -j ACCEPT
`
			if got := host.Shell(program + " -S"); got != want {
				t.Errorf("got:\n%s\nwant:\n%s", got, want)
			}
		})
	}
}

func TestOnlyAChainThatDeniesIsWrittenAndOnlyOnce(t *testing.T) {
	t.Parallel()
	host := nstest.NewHost(t)
	host.Shell(`iptables-nft -N DOCKER-USER; iptables-nft -A DOCKER-USER -j RETURN; iptables-nft -A DOCKER-USER -j DROP
		iptables-nft -A FORWARD -j DOCKER-USER; iptables-nft -A INPUT -m limit --limit 1/s -j DROP`)
	const dump = "nft --handle list ruleset; cat /proc/net/ip_tables_names"
	for _, change := range []string{"true", "iptables-nft -P FORWARD DROP"} {
		host.Shell(change)
		must(t, NewKeeper(host.NS).Sync(t.Context(), nil))
		first := host.Shell(dump)
		must(t, NewKeeper(host.NS).Sync(t.Context(), nil))
		if second := host.Shell(dump); second != first || strings.Contains(first, commentPrefix) != (change != "true") {
			t.Errorf("after %q:\n%s\nand then:\n%s", change, first, second)
		}
	}
}

// holdTable loads a table that lasts, and is locked, while the test runs.
func holdTable(t *testing.T, host *nstest.Host, name string) {
	owner := exec.CommandContext(t.Context(), "nft", "--interactive")
	commands, err := owner.StdinPipe()
	must(t, err)
	must(t, namespaces.Do(host.NS, owner.Start))
	t.Cleanup(func() { _ = owner.Wait() }) // The context has killed it.
	fmt.Fprintf(commands, "add table inet %s { flags owner; chain through { type filter hook forward priority 10; policy drop; }; }\n", name)
	nstest.Eventually(t, func() error {
		if !strings.Contains(host.Shell("nft list ruleset"), "policy drop") {
			return fmt.Errorf("the table %s is not there", name)
		}
		return nil
	})
}

func TestALockedTableIsReportedEvenBeforeInstallation(t *testing.T) {
	t.Parallel()
	host := nstest.NewHost(t)
	holdTable(t, host, "guard")
	expectBlocks(t, host, false, true)
	if err := NewKeeper(host.NS).Sync(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "inet guard through") {
		t.Errorf("Sync = %v; want the chain's name", err)
	}
}
