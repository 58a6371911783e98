package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

var start = time.Unix(0, 0)

// untilTaken ticks from start on, and returns -1 if the address is not taken within a minute.
func untilTaken(c *election, step time.Duration) time.Duration {
	for elapsed := time.Duration(0); elapsed < time.Minute; elapsed += step {
		if c.tick(start.Add(elapsed)) == take {
			return elapsed
		}
	}
	return -1
}

func TestElection(t *testing.T) {
	for rank, want := range []time.Duration{1800 * time.Millisecond, 3600 * time.Millisecond, 5400 * time.Millisecond, -1} {
		c := &election{rank: rank, unanswered: 3}
		c.heard(start, true)
		if untilTaken(c, retryInterval) != want {
			t.Errorf("rank %d does not take over %v after the last answer", rank, want)
		}
	}
	owner := &election{owned: true}
	if owner.tick(start) != probe || owner.heard(start, true) != wait || owner.tick(start.Add(retryInterval)) != announce {
		t.Error("an owner that wins the tie does not say so")
	}
	if owner.heard(start, false) != release {
		t.Error("an owner that loses the tie stays")
	}
}

func TestAVacancyHurriesEveryFitCandidateInItsOrder(t *testing.T) {
	told := func(rank int, state fitness) *election {
		c := &election{rank: rank, fitness: state}
		c.heard(start, true)
		c.heardVacant(start)
		return c
	}
	for rank := range standbys + 2 {
		if got, want := untilTaken(told(rank, fit), vacancyInterval), time.Duration(rank+1)*200*time.Millisecond; got != want {
			t.Errorf("rank %d takes over after %v, want %v", rank, got, want)
		}
	}
	if untilTaken(told(0, doubtful), vacancyInterval) != -1 || untilTaken(told(0, unfit), vacancyInterval) != -1 {
		t.Error("a node whose proxy may be down takes the address")
	}
	if misled := told(0, fit); misled.tick(start) != probe {
		t.Error("word of a vacancy is believed without asking")
	}
	for state, want := range map[fitness]action{fit: probe, doubtful: probe, unfit: resign} {
		if got := (&election{owned: true, fitness: state}).tick(start); got != want {
			t.Errorf("an owner of fitness %d does %d, want %d", state, got, want)
		}
	}
}

const openPort, privatePort = 80, 22

var onLink = []netip.Addr{netip.MustParseAddr("192.0.2.100"), netip.MustParseAddr("2001:db8::100")}

var elsewhere = netip.MustParseAddr("198.51.100.7")

type testNode struct {
	*nstest.Host
	*VIPManager
	stateFile string
	want      []Address
	stop      func()
	// gateway makes the addresses need a proxy, which answers unless it is hung.
	gateway bool
	hung    atomic.Bool
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newLAN returns a bridge that is also the client, and two nodes that listen on both ports.
func newLAN(t *testing.T) (*nstest.Host, [2]*testNode) {
	lan := nstest.NewHost(t)
	lan.IP("link add lan up type bridge mcast_snooping 0\naddr add 192.0.2.1/24 dev lan\naddr add 2001:db8::1/64 dev lan")
	var nodes [2]*testNode
	for i := range nodes {
		n := &testNode{Host: nstest.NewHost(t), stateFile: t.TempDir() + "/stateFile"}
		lan.IP("link add port%d up master lan type veth peer eth0 address 02:00:00:00:00:1%[1]d netns %s", i, n.Path)
		n.IP("link set eth0 up\naddr add 192.0.2.1%d/24 dev eth0\naddr add 2001:db8::1%[1]d/64 dev eth0", i)
		// As the proxy does, listen on addresses that the node may not have yet.
		check(t, namespaces.Sysctl(n.NS, map[string]string{"ipv4/ip_nonlocal_bind": "1", "ipv6/ip_nonlocal_bind": "1"}))
		addresses := []string{fmt.Sprint(":", privatePort)}
		for _, addr := range append([]netip.Addr{elsewhere}, onLink...) {
			addresses = append(addresses, netip.AddrPortFrom(addr, openPort).String())
		}
		for _, address := range addresses {
			check(t, namespaces.Do(n.NS, func() error {
				listener, err := net.Listen("tcp", address)
				if err == nil {
					t.Cleanup(func() { listener.Close() })
					go hangUpOnAll(listener)
				}
				return err
			}))
		}
		nodes[i] = n
	}
	return lan, nodes
}

func hangUpOnAll(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		conn.Close()
	}
}

// The server closes first, so the second connection meets the first in TIME_WAIT.
func TestAClientMayUseItsPortAgain(t *testing.T) {
	t.Parallel()
	lan, nodes := newLAN(t)
	nodes[0].startAgent(t, 0, elsewhere)
	lan.IP("route add %s via 192.0.2.10", elsewhere)
	reuse := func(_, _ string, raw syscall.RawConn) (err error) {
		failure := raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) })
		return errors.Join(failure, err)
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: 20000}, Control: reuse}
	for connected := 0; connected < 3; {
		check(t, namespaces.Do(lan.NS, func() error {
			conn, err := dialer.DialContext(t.Context(), "tcp", netip.AddrPortFrom(elsewhere, openPort).String())
			if errors.Is(err, syscall.EADDRNOTAVAIL) { // The last connection is still closing.
				return nil
			}
			if err == nil {
				connected++
				_, err = io.Copy(io.Discard, conn)
				conn.Close()
			}
			return err
		}))
	}
}

func (n *testNode) startAgent(t *testing.T, rank int, addrs ...netip.Addr) (routed []Address) {
	manager, err := NewVIPManager(n.NS, n.stateFile, slog.New(slog.NewTextHandler(t.Output(), nil)).With("rank", rank))
	check(t, err)
	n.want = nil
	for _, addr := range addrs {
		// A listener on the port of the node's own server must not publish that.
		n.want = append(n.want, Address{Addr: addr, Rank: rank, NeedsProxy: n.gateway, Listeners: []corev1.ServicePort{
			{Protocol: corev1.ProtocolTCP, Port: openPort}, {Protocol: corev1.ProtocolTCP, Port: privatePort},
		}})
	}
	routed, err = manager.Sync(n.want)
	check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = manager.Run(ctx) })
	running.Go(func() { manager.WatchProxy(ctx, n.askProxy, func() {}) })
	n.VIPManager, n.stop = manager, sync.OnceFunc(func() { cancel(); running.Wait(); manager.Close() })
	t.Cleanup(n.stop)
	return routed
}

func (n *testNode) askProxy(ctx context.Context) error {
	if n.hung.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func dial(from *nstest.Host, addr netip.Addr, port uint16) error {
	return namespaces.Do(from.NS, func() error {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(addr, port).String(), time.Second)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

// awaitOwner waits until owner alone has the addresses, and the client reaches them.
func awaitOwner(t *testing.T, lan *nstest.Host, owner, other *testNode) {
	t.Helper()
	nstest.Eventually(t, func() error {
		for _, addr := range onLink {
			if !strings.Contains(owner.IP("addr show eth0"), addr.String()) || strings.Contains(other.IP("addr show"), addr.String()) {
				return fmt.Errorf("%s is not on its owner alone", addr)
			}
		}
		return errors.Join(dial(lan, onLink[0], openPort), dial(lan, onLink[1], openPort))
	})
}

func TestAddressesFailOverAndEndUpWithOneOwner(t *testing.T) {
	t.Parallel()
	lan, nodes := newLAN(t)
	nodes[0].startAgent(t, 0, onLink...)
	awaitOwner(t, lan, nodes[0], nodes[1])
	nodes[1].startAgent(t, 1, onLink...)

	// A partition leaves the carrier up, so both hold the addresses until it heals.
	lan.IP("link set port0 nomaster")
	nstest.Eventually(t, func() error { return errors.Join(dial(lan, onLink[0], openPort), dial(lan, onLink[1], openPort)) })
	lan.IP("link set port0 master lan")
	awaitOwner(t, lan, nodes[0], nodes[1])

	lan.IP("link set port0 down")
	awaitOwner(t, lan, nodes[1], nodes[0])
}

func TestAGatewaysAddressesFollowTheProxyThatAnswers(t *testing.T) {
	t.Parallel()
	lan, nodes := newLAN(t)
	nodes[0].gateway, nodes[1].gateway = true, true
	nodes[0].startAgent(t, 0, append([]netip.Addr{elsewhere}, onLink...)...)
	awaitOwner(t, lan, nodes[0], nodes[1])
	// Only word of the vacancy can bring in a node of this rank.
	nodes[1].startAgent(t, standbys, onLink...)

	nodes[0].hung.Store(true)
	awaitOwner(t, lan, nodes[1], nodes[0])
	routed, err := nodes[0].Sync(nodes[0].want)
	check(t, err)
	if len(routed) > 0 {
		t.Errorf("a node whose proxy hangs would advertise %v", routed)
	}

	nodes[0].hung.Store(false)
	nodes[1].hung.Store(true)
	awaitOwner(t, lan, nodes[0], nodes[1])
	routed, err = nodes[0].Sync(nodes[0].want)
	check(t, err)
	if len(routed) != 1 {
		t.Errorf("a node whose proxy answers again advertises %v", routed)
	}
}

func TestAddressesOutliveTheAgentAndOpenOnlyTheirPorts(t *testing.T) {
	t.Parallel()
	lan, nodes := newLAN(t)
	node := nodes[0]
	node.IP("addr add 192.0.2.99/32 dev eth0")
	before := node.IP("addr show scope global")
	if routed := node.startAgent(t, 0, onLink[0], onLink[1], elsewhere); len(routed) != 1 || routed[0].Addr != elsewhere {
		t.Errorf("routed = %v", routed)
	}
	awaitOwner(t, lan, node, nodes[1])
	if route := node.IP("route get 2001:db8::101"); !strings.Contains(route, "src 2001:db8::10 ") {
		t.Errorf("the node sends from a Service's address: %s", route)
	}
	node.stop()
	lan.IP("neigh flush dev lan\nroute add 198.51.100.7 via 192.0.2.10")
	for _, addr := range append([]netip.Addr{elsewhere}, onLink...) {
		nstest.Eventually(t, func() error { return dial(lan, addr, openPort) })
		if dial(lan, addr, privatePort) == nil {
			t.Errorf("the node's own server is open at %s", addr)
		}
	}
	check(t, dial(lan, netip.MustParseAddr("192.0.2.10"), privatePort))

	node.startAgent(t, 0)
	if after := node.IP("addr show scope global"); after != before {
		t.Errorf("with no Services the node has\n%s\nwant\n%s", after, before)
	}
}
