package vpcport

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/linux/nft"
	"github.com/weftnet/weft/internal/network"
)

func TestEveryKindOfProbeGivesItsPort(t *testing.T) {
	get := func(host string, port intstr.IntOrString) *corev1.HTTPGetAction {
		return &corev1.HTTPGetAction{Host: host, Port: port}
	}
	got := network.ProbingOf(&corev1.Pod{Spec: corev1.PodSpec{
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
	}}, nil)
	if want := []uint16{1, 2, 3, 4}; !slices.Equal(got.Ports, want) || !got.Redirects {
		t.Errorf("got %+v, want %v", got, want)
	}
	if !strings.Contains(got.Foreign, `startupProbe.httpGet.host "192.0.2.1"`) {
		t.Errorf("the foreign host is %q", got.Foreign)
	}
}

func TestACappedPodsProbesNeedTheKubeletsMark(t *testing.T) {
	tcp := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}}}
	for rate, capped := range map[string]bool{"0": false, "1": true, "typo": true} {
		for _, probe := range []*corev1.Probe{nil, tcp} {
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{network.AnnotationIngressRate: rate}},
				Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{LivenessProbe: probe}}},
			}
			if got := isProbedUnderCap(pod); got != (capped && probe != nil) {
				t.Errorf("with the rate %q and the probe %v: got %t", rate, probe, got)
			}
		}
	}
}

func TestOnlyAPrivilegedPodMayNameAnotherHost(t *testing.T) {
	probes := NewProbes(ProbeConfig{Namespace: func(name string) (*corev1.Namespace, bool) {
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"pod-security.kubernetes.io/enforce": name}}}, true
	}})
	own := []netip.Addr{netip.MustParseAddr("10.0.0.9")}
	for namespace, trusted := range map[string]bool{"baseline": false, "privileged": true, "kube-system": true} {
		for host, isOwn := range map[string]bool{
			"": true, "10.0.0.9": true, "10.0.0.8": false, "127.0.0.1": false, "localhost": false, "::ffff:10.0.0.8": false, "0.0.0.0": false,
		} {
			hook := &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Host: host, Port: intstr.FromInt32(80)}}
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace},
				Spec:       corev1.PodSpec{InitContainers: []corev1.Container{{Lifecycle: &corev1.Lifecycle{PreStop: hook}}}},
			}
			if _, refused := probes.foreignHost(pod, network.ProbingOf(pod, own)); refused == (trusted || isOwn) {
				t.Errorf("host %q in %s: refused is %t", host, namespace, refused)
			}
		}
	}
}

func TestADestinationLeadsIntoOneVpc(t *testing.T) {
	const http, tcp = true, false
	probed := func(vpc string, age time.Duration, redirects bool, ports ...uint16) probedPod {
		return probedPod{
			pod:     &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(vpc), CreationTimestamp: metav1.NewTime(time.Time{}.Add(time.Hour - age))}},
			record:  &network.Record{Vpc: vpc, Addresses: []netip.Prefix{netip.MustParsePrefix("10.0.0.9/24")}},
			probing: network.Probing{Ports: ports, Redirects: redirects},
		}
	}
	departed := probed("gone", time.Minute, http, 80)
	departed.departed = true
	for name, each := range map[string]struct {
		pods []probedPod
		held map[uint16]string
		kept string
		want string
	}{
		"the older pod": {
			pods: []probedPod{probed("young", 0, tcp, 80, 81), probed("old", time.Minute, tcp, 80), probed("beside", 0, tcp, 82)},
			want: "map[80:old 82:beside], waiting: [young]",
		},
		"the holder": {
			pods: []probedPod{probed("young", 0, tcp, 80, 81), probed("old", time.Minute, tcp, 80)}, held: map[uint16]string{80: "young"},
			want: "map[80:young 81:young], waiting: [old]",
		},
		"a redirect to a later pod's port": {
			pods: []probedPod{probed("old", time.Minute, http, 80), probed("young", 0, tcp, 81)}, want: "map[0:old], waiting: [young]",
		},
		"a redirect to an earlier pod's port": {
			pods: []probedPod{probed("old", time.Minute, tcp, 80), probed("young", 0, http, 81)}, want: "map[80:old], waiting: [young]",
		},
		"two that run already": {
			pods: []probedPod{probed("old", time.Minute, http, 80), probed("young", 0, http, 81)}, held: map[uint16]string{80: "old", 81: "young"},
			want: "map[0:old 81:young], waiting: [young]",
		},
		"the default VPC": {
			pods: []probedPod{probed("old", time.Minute, tcp, 80), probed(network.DefaultVpc, 0, http, 81)}, want: "map[], waiting: [old]",
		},
		"a tenant before the default VPC": {
			pods: []probedPod{probed("old", time.Minute, tcp, 80), probed(network.DefaultVpc, 0, http, 81)}, held: map[uint16]string{80: "old"},
			want: "map[80:old], waiting: [ovn-cluster]",
		},
		"the node's address":     {pods: []probedPod{probed("old", 0, tcp, 80)}, kept: "10.0.0.9/32", want: "map[], waiting: [old]"},
		"a pod deleted by force": {pods: []probedPod{departed}, want: "map[0:], waiting: []"},
		"its successor":          {pods: []probedPod{departed, probed("young", 0, tcp, 81)}, want: "map[81:young], waiting: [gone]"},
	} {
		kept, _ := netip.ParsePrefix(each.kept)
		plan := planProbes(each.pods, []keptRange{{kept, "kept"}}, func(vpc string, to netip.AddrPort) bool {
			return each.held[to.Port()] == vpc || to.Port() == anyPort && slices.Contains(slices.Collect(maps.Values(each.held)), vpc)
		})
		routes := map[uint16]string{}
		for destination, vpc := range plan.vpcs {
			routes[destination.Port()] = vpc
		}
		if got := fmt.Sprint(routes, ", waiting: ", slices.Sorted(maps.Keys(plan.faults))); got != each.want {
			t.Errorf("%s: got %s, want %s", name, got, each.want)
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

// greeting connects as the kubelet does.
func greeting(from *nstest.Host, to netip.AddrPort, timeout time.Duration) (string, error) {
	return greetingWithMark(from, to, timeout, network.KubeletMark)
}

func greetingWithMark(from *nstest.Host, to netip.AddrPort, timeout time.Duration, mark int) (string, error) {
	var text []byte
	dialer := net.Dialer{Timeout: timeout, Control: func(_, _ string, conn syscall.RawConn) (err error) {
		failure := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, mark) })
		return errors.Join(failure, err)
	}}
	err := namespaces.Do(from.NS, func() error {
		conn, err := dialer.Dial("tcp", to.String())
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
			if vpc == nowhere {
				continue
			}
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
	// An earlier release's rule takes all of root's connections.
	node.IP("rule add pref %d iif lo uidrange 0-0 ipproto tcp dport 80 lookup %d", probeRulePriority, probeTables+80)
	// This stands for kube-proxy, where the pods' address is a ClusterIP too.
	proxy := nft.Chain{
		Table: "proxy", Name: "output", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookOutput, Priority: *nftables.ChainPriorityNATDest,
	}
	if err := proxy.Sync(node.NS, []nft.Rule{nft.NewRule("Service", nft.ToPort(unix.IPPROTO_TCP, 81), nft.Exprs{&expr.Redir{}})}); err != nil {
		t.Fatal(err)
	}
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
		if got, err := greetingWithMark(node, netip.AddrPortFrom(address, 80), 200*time.Millisecond, 0); err == nil {
			t.Errorf("another of root's processes reached %q", got)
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
	for _, address := range addresses {
		everyPort := netip.AddrPortFrom(address, anyPort)
		apply(map[netip.AddrPort]string{everyPort: "red", netip.AddrPortFrom(address, 81): "blue"})
		for port, vpc := range map[uint16]string{82: "red", 81: "blue"} {
			if got, err := greeting(node, netip.AddrPortFrom(address, port), 20*time.Second); !strings.HasPrefix(got, vpc) {
				t.Errorf("%s port %d answered %q, %v, want %s", address, port, got, err, vpc)
			}
		}
		apply(map[netip.AddrPort]string{everyPort: nowhere})
		if got, err := greeting(node, netip.AddrPortFrom(address, 82), time.Second); !errors.Is(err, unix.EACCES) {
			t.Errorf("a departed pod's address answered %q, %v", got, err)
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
