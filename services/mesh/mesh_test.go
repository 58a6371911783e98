package mesh

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
)

var (
	podAddresses = []netip.Addr{netip.MustParseAddr("10.0.0.9"), netip.MustParseAddr("fd00::9")}
	clusterIPs   = []netip.AddrPort{netip.MustParseAddrPort("10.96.0.1:80"), netip.MustParseAddrPort("[fd96::1]:80")}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a node whose pods all have one address. What the programs let pass is answered by "plain", in a namespace for each pod.
type fixture struct {
	*Mesh
	t       *testing.T
	node    *nstest.Host
	ports   []Port
	records map[string]*network.Record
}

func newFixture(t *testing.T) *fixture {
	r := &fixture{t: t, node: nstest.NewHost(t), records: map[string]*network.Record{}}
	dir, pins := t.TempDir(), t.TempDir()
	must(t, unix.Mount("bpf", pins, "bpf", 0, ""))
	r.Mesh = New(Config{
		GuardedFile: filepath.Join(dir, "guarded"),
		NodeNS:      r.node.NS, Namespace: filepath.Join(dir, "proxy"), ClientsDir: filepath.Join(dir, "clients"), PinDir: pins, CachePinDir: pins,
		Ports:  func(context.Context) ([]Port, error) { return r.ports, nil },
		Record: func(name string) (*network.Record, error) { return r.records[name], nil },
	})
	t.Cleanup(func() {
		r.Close()
		must(t, unix.Unmount(pins, unix.MNT_DETACH))
		must(t, namespaces.Remove(r.Namespace))
	})
	return r
}

func (r *fixture) addPod(vpc, namespace string) *nstest.Host {
	pod, plain, name := nstest.NewHost(r.t), nstest.NewHost(r.t), vpc+namespace
	r.node.IP(`link add %[1]s up type veth peer eth0 netns %[2]s
		link add %[1]s-s up type veth peer eth0 netns %[3]s
		link add %[1]s-b up type bridge
		link set %[1]s master %[1]s-b
		link set %[1]s-s master %[1]s-b`, name, pod.Path, plain.Path)
	const configure = "link set eth0 up\naddr add %s dev eth0\naddr add %s dev eth0\nroute add default dev eth0\nroute add ::/0 dev eth0"
	pod.IP(configure, podAddresses[0], podAddresses[1])
	plain.IP(configure, clusterIPs[0].Addr(), clusterIPs[1].Addr())
	r.serve(plain.NS, ":80", func(net.Conn) string { return "plain" })
	r.ports = append(r.ports, Port{Name: name, Version: "uid", Interface: name, Netns: pod.Path, VPC: vpc, Addresses: podAddresses})
	r.records[name] = &network.Record{Name: name, Namespace: namespace, PodUID: "uid"}
	must(r.t, r.Admit(r.t.Context(), r.records[name]))
	return pod
}

// serve answers each line with one from name.
func (r *fixture) serve(ns netns.NsHandle, address string, name func(net.Conn) string) (listener net.Listener) {
	opener := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	}}
	opener.SetMultipathTCP(false)
	must(r.t, namespaces.Do(ns, func() (err error) { listener, err = opener.Listen(r.t.Context(), "tcp", address); return err }))
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for lines := bufio.NewReader(conn); ; fmt.Fprintln(conn, name(conn)) {
					if _, err := lines.ReadString('\n'); err != nil {
						return
					}
				}
			}()
		}
	}()
	return listener
}

func (r *fixture) startProxy(address netip.AddrPort) net.Listener {
	ns, err := netns.GetFromPath(r.Namespace)
	must(r.t, err)
	defer ns.Close()
	dir := r.ClientsDir
	return r.serve(ns, address.String(), func(conn net.Conn) string {
		client, _ := agentapi.ReadMeshClient(dir, conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
		return "proxy for " + client.Vpc + "/" + client.Namespace
	})
}

func (r *fixture) route(services ...agentapi.MeshService) {
	must(r.t, r.SetServices(services))
	must(r.t, r.Sync(r.t.Context()))
}

// connect uses one source port where it is given, so that pods' connections look alike.
func (r *fixture) connect(pod *nstest.Host, port int, to netip.AddrPort, want string) (conn net.Conn) {
	r.t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: port}, Timeout: 20 * time.Second}
	must(r.t, namespaces.Do(pod.NS, func() (err error) { conn, err = dialer.Dial("tcp", to.String()); return err }))
	r.t.Cleanup(func() { conn.Close() })
	r.expect(conn, want)
	return conn
}

func (r *fixture) expect(conn net.Conn, want string) {
	r.t.Helper()
	must(r.t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	fmt.Fprintln(conn, strings.Repeat("x", 1<<18))
	if got, err := bufio.NewReader(conn).ReadString('\n'); got != want+"\n" {
		r.t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func TestConnectionsGoToTheProxyWhileRoutedAndStayWhereTheyAre(t *testing.T) {
	for _, address := range clusterIPs {
		t.Run(address.String(), func(t *testing.T) {
			t.Parallel()
			r := newFixture(t)
			shop, other, blue := r.addPod("red", "shop"), r.addPod("red", "other"), r.addPod("blue", "shop")
			r.route()
			if namespaces.Exists(r.Namespace) {
				t.Error("something was set up with no routed Service")
			}
			earlier := r.connect(shop, 0, address, "plain")

			consumer := agentapi.MeshService{Address: address, Vpc: "red", Namespace: "shop"}
			r.route(consumer)
			r.connect(shop, 0, address, "plain").Close()
			proxy := r.startProxy(address)
			routed := r.connect(shop, 4000, address, "proxy for red/shop")
			r.connect(other, 0, address, "plain")
			r.expect(earlier, "plain")

			r.route(consumer, agentapi.MeshService{Address: address, Vpc: "red"})
			twin := r.connect(other, 4000, address, "proxy for red/other")
			r.connect(blue, 4000, address, "plain")
			r.Close()
			r.expect(twin, "proxy for red/other")
			r.Mesh = New(r.Config)
			must(t, r.Sync(t.Context()))
			r.connect(r.addPod("red", "late"), 0, address, "proxy for red/late").Close()

			r.route()
			r.connect(shop, 0, address, "plain")
			proxy.Close()
			r.expect(routed, "proxy for red/shop")
			routed.Close()
			twin.Close()
			nstest.Eventually(t, func() error {
				must(t, r.Sync(t.Context()))
				links, _ := os.ReadDir(filepath.Join(r.PinDir, "links"))
				if files, _ := os.ReadDir(r.ClientsDir); len(files) > 0 || len(links) != 1 {
					return fmt.Errorf("left behind %v and %v", files, links)
				}
				return nil
			})
		})
	}
}

func (r *fixture) expectRefusal(pod *nstest.Host, to netip.AddrPort) {
	r.t.Helper()
	err := namespaces.Do(pod.NS, func() error {
		conn, err := net.DialTimeout("tcp", to.String(), 20*time.Second)
		if err == nil {
			conn.Close()
		}
		return err
	})
	if !errors.Is(err, syscall.ECONNREFUSED) {
		r.t.Fatalf("got %v, want the connection refused", err)
	}
}

func TestAGuardedServiceIsRefusedWithoutItsProxyEvenAfterAReboot(t *testing.T) {
	for _, address := range clusterIPs {
		t.Run(address.String(), func(t *testing.T) {
			t.Parallel()
			r := newFixture(t)
			shop, blue := r.addPod("red", "shop"), r.addPod("blue", "shop")
			r.route(agentapi.MeshService{Address: address, Vpc: "red", Guarded: true})
			proxy := r.startProxy(address)
			r.connect(shop, 0, address, "proxy for red/shop")
			proxy.Close()
			r.expectRefusal(shop, address)
			r.connect(blue, 0, address, "plain")

			rebooted := newFixture(t)
			rebooted.GuardedFile = r.GuardedFile
			must(t, rebooted.Restore())
			early := rebooted.addPod("red", "shop")
			rebooted.expectRefusal(early, address)

			rebooted.route(agentapi.MeshService{Address: address, Vpc: "red"})
			rebooted.connect(early, 0, address, "plain")
		})
	}
}

func TestSyncRepairsMapsLinksAndPins(t *testing.T) {
	t.Parallel()
	r, address := newFixture(t), clusterIPs[0]
	pod := r.addPod("red", "shop")
	r.route(agentapi.MeshService{Address: address, Vpc: "red"})
	r.startProxy(address)
	for _, name := range []string{"services", "clients"} {
		m, err := ebpf.LoadPinnedMap(filepath.Join(r.PinDir, "maps-v1", name), nil)
		must(t, err)
		key, err := m.NextKeyBytes(nil)
		must(t, errors.Join(err, m.Delete(key), m.Close()))
		r.connect(pod, 0, address, "plain")
		must(t, r.Sync(t.Context()))
		r.connect(pod, 0, address, "proxy for red/shop")
	}

	must(t, namespaces.Do(r.NodeNS, func() error { return bpf.Unload(r.PinDir) }))
	must(t, errors.Join(os.RemoveAll(filepath.Join(r.PinDir, "links")), os.RemoveAll(filepath.Join(r.PinDir, "maps-v1"))))
	r.connect(pod, 0, address, "plain")
	must(t, r.Sync(t.Context()))
	r.Close()
	r.Mesh = New(r.Config)
	must(t, r.Sync(t.Context()))
	r.connect(r.addPod("red", "late"), 0, address, "proxy for red/late")
	r.connect(pod, 0, address, "proxy for red/shop")
}
