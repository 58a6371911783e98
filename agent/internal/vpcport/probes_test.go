package vpcport

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
)

func TestEveryKindOfProbeGivesItsPort(t *testing.T) {
	get := func(host string, port intstr.IntOrString) *corev1.HTTPGetAction {
		return &corev1.HTTPGetAction{Host: host, Port: port}
	}
	got := probedPorts(&corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{StartupProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 1}}}}},
		Containers: []corev1.Container{{
			Ports:          []corev1.ContainerPort{{Name: "other", ContainerPort: 9}, {Name: "web", ContainerPort: 2}},
			ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: get("", intstr.FromString("web"))}},
			LivenessProbe:  &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(3)}}},
			StartupProbe:   &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: get("192.0.2.1", intstr.FromInt32(8))}},
			Lifecycle: &corev1.Lifecycle{
				PreStop:   &corev1.LifecycleHandler{HTTPGet: get("", intstr.FromInt32(4))},
				PostStart: &corev1.LifecycleHandler{HTTPGet: get("", intstr.FromString("absent"))},
			},
		}},
	}})
	if want := []uint16{1, 2, 3, 4}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestADestinationLeadsIntoOneVpc(t *testing.T) {
	probed := func(vpc string, age time.Duration, address string, ports ...uint16) probedPod {
		return probedPod{
			&corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(vpc), CreationTimestamp: metav1.NewTime(time.Time{}.Add(time.Hour - age))}},
			&network.Record{Vpc: vpc, Addresses: []netip.Prefix{netip.MustParsePrefix(address)}}, ports,
		}
	}
	kept := []keptRange{{netip.MustParsePrefix("10.96.0.0/12"), "kept"}}
	for holder, want := range map[string]string{
		"":      "map[10.0.0.9:80:old 10.0.0.9:82:beside], waiting: [young]",
		"young": "map[10.0.0.9:80:young 10.0.0.9:81:young 10.0.0.9:82:beside], waiting: [old]",
	} {
		plan := planProbes([]probedPod{
			probed("young", 0, "10.0.0.9/24", 80, 81), probed("old", time.Minute, "10.0.0.9/24", 80),
			probed("beside", 0, "10.0.0.9/24", 82), probed("hidden", 0, "10.96.0.1/24", 443),
		}, kept, func(vpc string, _ netip.AddrPort) bool { return vpc == holder })
		routes := map[string]string{}
		for destination, vpc := range plan.vpcs {
			routes[destination.String()] = vpc
		}
		waiting := slices.DeleteFunc(slices.Collect(maps.Keys(plan.faults)), func(uid types.UID) bool { return !plan.faults[uid].contested })
		if got := fmt.Sprint(routes, ", waiting: ", waiting); got != want {
			t.Errorf("with holder %q got %s, want %s", holder, got, want)
		}
		if !strings.Contains(plan.faults["hidden"].message, "10.96.0.0/12") {
			t.Errorf("the faults are %v", plan.faults)
		}
	}
}

// greetFrom answers every connection to a port of h with the name and the client's address.
func greetFrom(t *testing.T, h *nstest.Host, name string, port uint16) {
	t.Helper()
	var listener net.Listener
	if err := namespaces.Do(h.NS, func() (err error) { listener, err = net.Listen("tcp", fmt.Sprint(":", port)); return err }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprint(conn, name, " ", conn.RemoteAddr().(*net.TCPAddr).IP)
			conn.Close()
		}
	}()
}

func greeting(from *nstest.Host, to netip.AddrPort, timeout time.Duration) (string, error) {
	var text []byte
	err := namespaces.Do(from.NS, func() error {
		conn, err := net.DialTimeout("tcp", to.String(), timeout)
		if err == nil {
			defer conn.Close()
			text, err = io.ReadAll(conn)
		}
		return err
	})
	return string(text), err
}

func TestProbeRoutesCarryProbesAndNothingBack(t *testing.T) {
	node := nstest.NewHost(t)
	node.IP("link add uplink up type veth peer void\nlink set void up\nroute add default dev uplink")
	greetFrom(t, node, "node", 7)
	sources := []netip.Addr{netip.MustParseAddr("100.127.96.2"), netip.MustParseAddr("fd77::2")}
	addresses := []netip.Addr{netip.MustParseAddr("10.0.0.9"), netip.MustParseAddr("fd00::9")}
	ports, insides, pods := map[string]uint16{"red": 80, "blue": 81}, map[string]*nstest.Host{}, map[string]*nstest.Host{}
	wanted := map[netip.AddrPort]string{}
	for vpc, port := range ports {
		insides[vpc], pods[vpc] = nstest.NewHost(t), nstest.NewHost(t)
		insides[vpc].IP("link add eth0 up type veth peer eth0 netns %s\naddr add 10.0.0.1/24 dev eth0\naddr add fd00::1/64 dev eth0", pods[vpc].Path)
		pods[vpc].IP("link set eth0 up\naddr add 10.0.0.9/24 dev eth0\naddr add fd00::9/64 dev eth0\nroute add default via 10.0.0.1\nroute add default via fd00::1")
		greetFrom(t, pods[vpc], vpc, port)
		greetFrom(t, pods[vpc], vpc, 82)
		for _, address := range addresses {
			wanted[netip.AddrPortFrom(address, port)] = vpc
		}
	}
	apply := func(vpcs map[netip.AddrPort]string) string {
		t.Helper()
		routes, err := openProbeRoutes(node.NS)
		if err != nil {
			t.Fatal(err)
		}
		defer routes.Close()
		links := map[string]*probeLink{}
		for _, vpc := range vpcs {
			links[vpc], err = routes.ensureLink(vpc, insides[vpc].Path, sources)
			if err != nil {
				t.Fatal(err)
			}
		}
		if err := routes.apply(vpcs, links); err != nil {
			t.Fatal(err)
		}
		return node.IP("rule\nroute show table all type unicast proto boot") + fmt.Sprint(strings.Count(node.IP("link"), probeLinkPrefix), " links")
	}
	bare := apply(nil)
	apply(wanted)
	before := node.IP("link show %s", probeLinkName("red"))
	// As udev does on some distributions, a moment after a link appears.
	strict := map[string]string{"ipv4/conf/all/rp_filter": "1", "ipv4/conf/" + probeLinkName("red") + "/rp_filter": "1"}
	if err := namespaces.Sysctl(node.NS, strict); err != nil {
		t.Fatal(err)
	}
	if got, err := greeting(node, netip.AddrPortFrom(addresses[0], ports["red"]), 200*time.Millisecond); err == nil {
		t.Errorf("a strict rp_filter let %q through", got)
	}
	apply(wanted)
	if after := node.IP("link show %s", probeLinkName("red")); strings.Fields(after)[0] != strings.Fields(before)[0] {
		t.Errorf("a second pass replaced %s by %s", before, after)
	}
	for i, address := range addresses {
		for vpc, port := range ports {
			if got, err := greeting(node, netip.AddrPortFrom(address, port), 20*time.Second); got != fmt.Sprint(vpc, " ", sources[i]) {
				t.Errorf("%s port %d answered %q, %v", address, port, got, err)
			}
		}
		if got, err := greeting(node, netip.AddrPortFrom(address, 82), 200*time.Millisecond); err == nil {
			t.Errorf("a port with no probe answered %q", got)
		}
		for _, from := range []*nstest.Host{pods["red"], insides["red"]} {
			if got, err := greeting(from, netip.AddrPortFrom(sources[i], 7), 200*time.Millisecond); err == nil {
				t.Errorf("the VPC reached %q", got)
			}
		}
	}
	// The node's reply would go astray, so only its socket shows whether a packet arrived.
	for _, source := range sources {
		if got := firstDatagram(t, node, netip.AddrPortFrom(source, 7), pods["red"], insides["red"], node); got != node.Path {
			t.Errorf("a datagram from %s reached the node", got)
		}
	}
	if after := apply(nil); after != bare {
		t.Errorf("left behind:\n%s", after)
	}
}

// firstDatagram has each sender send its path to an address of h, and returns what arrives first.
func firstDatagram(t *testing.T, h *nstest.Host, to netip.AddrPort, senders ...*nstest.Host) string {
	t.Helper()
	var socket *net.UDPConn
	if err := namespaces.Do(h.NS, func() (err error) { socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(to)); return err }); err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	for _, sender := range senders {
		_ = namespaces.Do(sender.NS, func() error { // The filter may refuse it on the spot.
			conn, err := net.Dial("udp", to.String())
			if err == nil {
				_, err = io.WriteString(conn, sender.Path)
				conn.Close()
			}
			return err
		})
	}
	buffer := make([]byte, 1024)
	n, err := socket.Read(buffer)
	if err != nil {
		t.Fatal(err)
	}
	return string(buffer[:n])
}
