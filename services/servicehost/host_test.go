package servicehost

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
)

const (
	serverPort, nodePort = 8080, 30080
	patience             = 30 * time.Second
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// family holds the testbed's addresses in one family.
type family struct{ client, router, node, join, pod, clusterIP, external, held, any, localhost netip.Addr }

func newFamily(text string) family {
	var a []netip.Addr
	for field := range strings.FieldsSeq(text) {
		a = append(a, netip.MustParseAddr(field))
	}
	return family{a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9]}
}

var families = map[string]family{
	"IPv4": newFamily("198.51.100.2 192.0.2.1 192.0.2.2 10.16.0.1 10.16.0.2 10.96.0.1 203.0.113.1 192.0.2.128 0.0.0.0 127.0.0.1"),
	"IPv6": newFamily("2001:db8:1::2 2001:db8::1 2001:db8::2 fd16::1 fd16::2 fd96::1 2001:db8:2::1 2001:db8::80 :: ::1"),
}

// testbed is a chain of real kernels' stacks: client, router, node, pod. A plain link stands in for OVN.
// The router's route to the client is narrower than either end knows.
type testbed struct {
	client, router, node, pod *nstest.Host
	pinDir                    string
	ownPorts                  []uint16
	cache                     *bpf.FlowCache
}

func newTestbed(t *testing.T) *testbed {
	t.Helper()
	b := &testbed{client: nstest.NewHost(t), router: nstest.NewHost(t), node: nstest.NewHost(t), pod: nstest.NewHost(t), pinDir: t.TempDir()}
	must(t, unix.Mount("bpf", b.pinDir, "bpf", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(b.pinDir, unix.MNT_DETACH)) })
	b.router.IP("link add far type veth peer name eth0 netns %s\nlink add eth0 type veth peer name eth0 netns %s", b.client.Path, b.node.Path)
	b.node.IP("link add ovn0 mtu 1442 type veth peer name eth0 mtu 1442 netns %s", b.pod.Path)
	link := func(host *nstest.Host, name, v4, v6 string) {
		host.IP("addr add %s/24 dev %s\naddr add %s/64 dev %[2]s\nlink set %[2]s up", v4, name, v6)
	}
	link(b.client, "eth0", "198.51.100.2", "2001:db8:1::2")
	link(b.router, "far", "198.51.100.1", "2001:db8:1::1")
	link(b.router, "eth0", "192.0.2.1", "2001:db8::1")
	link(b.node, "eth0", "192.0.2.2", "2001:db8::2")
	link(b.node, "ovn0", "10.16.0.1", "fd16::1")
	link(b.pod, "eth0", "10.16.0.2", "fd16::2")
	// The node holds a LoadBalancer's address.
	b.node.IP("addr add 192.0.2.128/32 dev eth0 preferred_lft 0\naddr add 2001:db8::80/128 dev eth0 preferred_lft 0")
	const gateways = "route add default via %s\nroute add default via %s"
	b.client.IP(gateways, "198.51.100.1", "2001:db8:1::1")
	b.router.IP(gateways+"\nroute add 198.51.100.2 dev far mtu lock 1300\nroute add 2001:db8:1::2 dev far mtu lock 1300", "192.0.2.2", "2001:db8::2")
	b.node.IP(gateways, "192.0.2.1", "2001:db8::1")
	b.pod.IP(gateways, "10.16.0.1", "fd16::1")
	for _, host := range []*nstest.Host{b.router, b.node} {
		must(t, namespaces.Sysctl(host.NS, map[string]string{"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1", "ipv4/conf/all/rp_filter": "1"}))
	}
	// With checksums finished on these links, receivers verify them.
	run(t, b.node, "ethtool -K eth0 tx off")
	run(t, b.router, "ethtool -K eth0 tx off")
	for _, host := range []*nstest.Host{b.router, b.node, b.pod} {
		serve(t, host)
	}
	b.start(t)
	t.Cleanup(func() { b.cache.Close() })
	return b
}

func run(t *testing.T, host *nstest.Host, script string) string {
	t.Helper()
	var out []byte
	if err := namespaces.Do(host.NS, func() (err error) { out, err = exec.Command("sh", "-ec", script).CombinedOutput(); return err }); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func (b *testbed) start(t *testing.T) {
	t.Helper()
	must(t, namespaces.Do(b.node.NS, func() (err error) {
		b.cache, err = bpf.Load(bpf.Options{PinDir: b.pinDir, MaxFlows: 1, Services: true})
		return err
	}))
	must(t, b.cache.Prune())
}

func (b *testbed) apply(t *testing.T, databases ...netip.AddrPort) {
	t.Helper()
	ranges, err := network.ParseConfig("10.16.0.0/16,fd16::/112", "100.64.0.0/16,fd64::/112", "10.96.0.0/12,fd96::/112", "")
	must(t, err)
	nodes := []netip.Addr{families["IPv4"].node, families["IPv6"].node}
	must(t, Apply(b.node.NS, b.cache.Services(), State{Ranges: ranges, MTU: 1442, Nodes: nodes, Databases: databases, OwnPorts: b.ownPorts}))
}

// sourceField is the size of the client's address, as text, at the start of each reply.
const sourceField = 40

func label(from net.Addr) []byte {
	return fmt.Appendf(nil, "%-*s", sourceField, netip.MustParseAddrPort(from.String()).Addr())
}

// serve echoes TCP and UDP, after the address that it sees.
func serve(t *testing.T, host *nstest.Host) {
	var listener net.Listener
	var socket net.PacketConn
	must(t, namespaces.Do(host.NS, func() (err error) {
		listener, err = net.Listen("tcp", fmt.Sprint(":", serverPort))
		if err == nil {
			socket, err = net.ListenPacket("udp", fmt.Sprint(":", serverPort))
		}
		return err
	}))
	t.Cleanup(func() { listener.Close(); socket.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, io.MultiReader(bytes.NewReader(label(conn.RemoteAddr())), conn))
			}()
		}
	}()
	go func() {
		buffer := make([]byte, 1<<16)
		for n, from, err := socket.ReadFrom(buffer); err == nil; n, from, err = socket.ReadFrom(buffer) {
			_, _ = socket.WriteTo(append(label(from), buffer[:n]...), from)
		}
	}()
}

// expose makes a TCP and a UDP frontend with one backend, or none if that is not valid.
func (b *testbed) expose(t *testing.T, vpc string, address netip.AddrPort, backend netip.Addr, keepSource bool) {
	t.Helper()
	var frontends []servicemap.Frontend
	for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
		f := servicemap.Frontend{Key: servicemap.Key{Vpc: vpc, Protocol: protocol, Address: address}, KeepSource: keepSource}
		if backend.IsValid() {
			f.Backends = []servicemap.Backend{{Address: netip.AddrPortFrom(backend, serverPort), Vpc: network.DefaultVpc}}
		}
		frontends = append(frontends, f)
	}
	must(t, b.cache.Services().Upsert(vpc+address.String(), frontends, nil))
}

func dial(from *nstest.Host, protocol string, to netip.AddrPort, timeout time.Duration) (conn net.Conn, err error) {
	err = namespaces.Do(from.NS, func() (err error) { conn, err = net.DialTimeout(protocol, to.String(), timeout); return err })
	return conn, err
}

// exchange sends size bytes, and returns the header bytes that came before their echo.
func exchange(conn net.Conn, size, header int, timeout time.Duration) (string, error) {
	sent, got := bytes.Repeat([]byte("0123456789"), size/10), make([]byte, header+size)
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := conn.Write(sent); err != nil {
		return "", err
	}
	if _, err := io.ReadFull(conn, got); err != nil {
		return "", err
	}
	if !bytes.Equal(got[header:], sent) {
		return "", errors.New("the echo differs")
	}
	return strings.TrimSpace(string(got[:header])), nil
}

// call returns the source that the backend saw. UDP is tried again, as path MTU discovery needs.
func call(from *nstest.Host, protocol string, to netip.AddrPort) (source string, err error) {
	conn, err := dial(from, protocol, to, patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if protocol == "tcp" {
		return exchange(conn, 30_000, sourceField, patience)
	}
	for limit := time.Now().Add(patience); time.Now().Before(limit); {
		source, err = exchange(conn, 5000, sourceField, 100*time.Millisecond)
		if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, unix.EMSGSIZE) {
			break
		}
	}
	return source, err
}

func TestNodeAndOutsideClients(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	b.apply(t)
	const inside, outside = network.DefaultVpc, servicemap.Outside
	port := uint16(nodePort)
	for name, f := range families {
		_, relays := addresses(network.Config{Reserved: network.DefaultConfig().Reserved, ServiceCIDR: []netip.Prefix{netip.PrefixFrom(f.any, 0)}})
		for what, c := range map[string]struct {
			from                          *nstest.Host
			vpc                           string
			frontend, to, backend, source netip.Addr
			keep                          bool
		}{
			"node to ClusterIP":                {b.node, inside, f.clusterIP, f.clusterIP, f.pod, f.join, false},
			"node to a backend elsewhere":      {b.node, inside, f.clusterIP, f.clusterIP, f.router, f.node, false},
			"node to a backend on itself":      {b.node, inside, f.clusterIP, f.clusterIP, f.node, relays[0], false},
			"node to its node port":            {b.node, inside, f.any, f.node, f.pod, f.join, false},
			"node to its Local node port":      {b.node, inside, f.any, f.node, f.pod, f.node, true},
			"node to another's Local one":      {b.node, inside, f.router, f.router, f.pod, f.node, true},
			"node as itself, to another host":  {b.node, inside, f.any, f.node, f.router, f.node, true},
			"its node port, to another host":   {b.node, inside, f.any, f.node, f.router, f.node, false},
			"node to an address that it holds": {b.node, inside, f.held, f.held, f.router, f.node, false},
			"node to an external address":      {b.node, inside, f.external, f.external, f.pod, f.join, false},
			"node to a node port on loopback":  {b.node, inside, f.any, f.localhost, f.pod, f.join, false},
			"node to a loopback address":       {b.node, servicemap.Node, f.localhost, f.localhost, f.pod, f.join, false},
			"node to a frontend of its own":    {b.node, servicemap.Node, f.clusterIP, f.clusterIP, f.pod, f.join, false},
			"pod to the node's own frontend":   {from: b.pod, vpc: servicemap.Node, frontend: f.clusterIP, to: f.clusterIP, backend: f.pod},
			"outside to the node's own":        {from: b.client, vpc: servicemap.Node, frontend: f.clusterIP, to: f.clusterIP, backend: f.pod},
			"outside to a routed ClusterIP":    {b.client, inside, f.clusterIP, f.clusterIP, f.pod, f.node, false},
			"outside to a node port":           {b.client, outside, f.any, f.node, f.pod, f.join, false},
			"outside to an external address":   {b.client, outside, f.external, f.external, f.pod, f.join, false},
			"outside to a backend elsewhere":   {b.client, outside, f.any, f.node, f.router, f.node, false},
			"outside as itself":                {b.client, outside, f.external, f.external, f.pod, f.client, true},
			"outside as itself, to the node":   {b.client, outside, f.any, f.node, f.node, f.client, true},
			"pod to a node port":               {b.pod, outside, f.any, f.node, f.pod, f.join, false},
			"node to no backend":               {from: b.node, vpc: inside, frontend: f.clusterIP, to: f.clusterIP},
			"node to a ClusterIP that is none": {from: b.node, vpc: inside, frontend: f.external, to: f.clusterIP},
			"outside to no backend":            {from: b.client, vpc: outside, frontend: f.any, to: f.node},
		} {
			port++
			b.expose(t, c.vpc, netip.AddrPortFrom(c.frontend, port), c.backend, c.keep)
			for _, protocol := range []string{"tcp", "udp"} {
				// No case may profit from a path MTU that another learnt. Those of a host's own addresses are in its local table.
				for _, host := range []*nstest.Host{b.client, b.node, b.pod} {
					run(t, host, "ip route flush cache; ip -6 route flush cache table all")
				}
				source, err := call(c.from, protocol, netip.AddrPortFrom(c.to, port))
				if c.source.IsValid() && source != c.source.String() || !c.source.IsValid() && !errors.Is(err, unix.ECONNREFUSED) {
					t.Errorf("%s, %s, %s: the backend saw %q, want %s: %v", what, name, protocol, source, c.source, err)
				}
			}
		}
	}
}

func TestAFrontendTakesNoReplyToTheNode(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	b.apply(t)
	for _, f := range families {
		for _, vpc := range []string{network.DefaultVpc, servicemap.Outside} {
			b.expose(t, vpc, netip.AddrPortFrom(f.any, nodePort), f.pod, false)
		}
		for _, server := range []netip.Addr{f.router, f.pod, f.node, f.localhost} {
			var conn net.Conn
			must(t, namespaces.Do(b.node.NS, func() (err error) {
				conn, err = net.DialUDP("udp", &net.UDPAddr{Port: nodePort}, net.UDPAddrFromAddrPort(netip.AddrPortFrom(server, serverPort)))
				return err
			}))
			if _, err := exchange(conn, 10, sourceField, patience); err != nil {
				t.Errorf("to %s from the node port's number: %v", server, err)
			}
			conn.Close()
		}
		if source, err := call(b.router, "udp", netip.AddrPortFrom(f.node, nodePort)); source != f.join.String() {
			t.Errorf("the node port's backend saw %q, want %s: %v", source, f.join, err)
		}
	}
}

func TestConnectionsOutliveTheAgent(t *testing.T) {
	t.Parallel()
	b, f := newTestbed(t), families["IPv4"]
	b.apply(t)
	b.expose(t, servicemap.Outside, netip.AddrPortFrom(f.any, nodePort), f.pod, false)
	conn, err := dial(b.client, "tcp", netip.AddrPortFrom(f.node, nodePort), patience)
	must(t, err)
	defer conn.Close()
	_, err = exchange(conn, 10, sourceField, patience)
	must(t, err)
	for _, step := range []func(){b.cache.Close, func() { b.start(t) }, func() { b.apply(t) }, func() { must(t, b.cache.Services().Sweep()) }} {
		step()
		_, err = exchange(conn, 10, 0, patience)
		must(t, err)
	}
}

func TestNoServiceLeadsToWeftItselfOrInCircles(t *testing.T) {
	t.Parallel()
	b, f := newTestbed(t), families["IPv4"]
	b.apply(t, netip.AddrPortFrom(f.router, serverPort))
	to := netip.AddrPortFrom(f.clusterIP, serverPort)
	for _, backend := range []netip.Addr{f.clusterIP, f.router, f.node} {
		if backend == f.node {
			b.ownPorts = []uint16{serverPort}
			b.apply(t)
		}
		b.expose(t, network.DefaultVpc, to, backend, false)
		if conn, err := dial(b.node, "tcp", to, 200*time.Millisecond); err == nil {
			conn.Close()
			t.Errorf("a Service led to %s", backend)
		}
	}
	must(t, b.cache.Services().Expire())
	for _, p := range b.cache.Services().Pressure() {
		if p.Map == "connections" && p.Entries != 6 {
			t.Errorf("three calls left %d entries, want two each", p.Entries)
		}
	}
	b.ownPorts = nil
	b.apply(t)
	_, err := call(b.node, "tcp", to)
	must(t, err)

	must(t, Remove(b.node.NS))
	if left := run(t, b.node, "ip link; ip route; nft list ruleset"); strings.Contains(left, "weft") {
		t.Errorf("Remove left:\n%s", left)
	}
}

func TestAlarmRemembersARefusalForAMinute(t *testing.T) {
	t.Parallel()
	var alarm Alarm
	for _, step := range []struct {
		second  int64
		refused uint64
		raised  bool
	}{{0, 5, false}, {5, 5, false}, {10, 6, true}, {69, 6, true}, {70, 6, false}} {
		err := alarm.Check([]servicemap.Pressure{{Map: "connections", Refused: step.refused}}, time.Unix(step.second, 0))
		if (err != nil) != step.raised {
			t.Errorf("at second %d: %v", step.second, err)
		}
	}
}
