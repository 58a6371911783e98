package datapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/linux/shaper"
	"github.com/weftnet/weft/internal/linux/shaper/shapertest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/services/mesh"
	"github.com/weftnet/weft/services/servicehost"
	"github.com/weftnet/weft/test/bench"
)

func (p *pod) setBandwidth(t *testing.T, bandwidth bitrate.Caps) {
	t.Helper()
	p.port.Bandwidth = bandwidth
	must(t, p.node.dp.Attach(deadline(t), p.port))
}

func (p *pod) flowTo(server *pod, kind string, address netip.Addr, download bool) shapertest.Flow {
	return shapertest.Flow{Kind: kind, Client: p.NS, Server: server.NS, To: netip.AddrPortFrom(address, 0), Download: download}
}

// cappedRig has a pod to cap, and peers on its node and the other.
func cappedRig(t *testing.T) (capped, near, far *pod) {
	r := newRig(t, rigOptions{version: ovntest.Newest, configure: func(c *Config) { c.Services = true }})
	for _, n := range r.nodes {
		must(t, servicehost.Apply(n.NS, n.dp.Services(), servicehost.State{Ranges: network.DefaultConfig(), MTU: n.dp.PodMTU()}))
	}
	r.addVPC("red", 1, 2)
	capped, near, far = r.addPod(0, "red", 1, 10), r.addPod(0, "red", 1, 11), r.addPod(1, "red", 2, 10)
	r.settle()
	return capped, near, far
}

// The directions have different caps, so that neither passes for the other.
var testBandwidth = bitrate.Caps{Ingress: 6 * bitrate.Megabit, Egress: 4 * bitrate.Megabit}

func rateOf(b bitrate.Caps, download bool) uint64 {
	if download {
		return uint64(b.Ingress)
	}
	return uint64(b.Egress)
}

// expectHeldWhileFast keeps a flow of a capped client going until the fast path has carried much of it.
func expectHeldWhileFast(t *testing.T, flow shapertest.Flow, client, server *pod) {
	t.Helper()
	rate, from, to := rateOf(client.port.Bandwidth, flow.Download), client, server
	if flow.Download {
		from, to = server, client
		// Older kernels leave merged TCP from a tunnel to Open vSwitch, so only the sender's node is sure to be fast.
		if flow.Kind == shapertest.TCP && server.node != client.node {
			to = server
		}
	}
	running := flow.Start(t, rate)
	defer running.Stop()
	awaitFastPackets(t, from, to, 10)
	running.ExpectHeld(t, rate)
}

func TestBandwidthIsCappedOnEveryPath(t *testing.T) {
	t.Parallel()
	capped, near, far := cappedRig(t)
	capped.setBandwidth(t, testBandwidth)
	for _, download := range []bool{false, true} {
		rate := rateOf(testBandwidth, download)
		for _, server := range []*pod{near, far} {
			for _, address := range server.port.Addresses {
				for _, kind := range []string{shapertest.TCP, shapertest.UDP} {
					expectHeldWhileFast(t, capped.flowTo(server, kind, address, download), capped, server)
				}
			}
		}
		capped.flowTo(near, shapertest.MergedUDP, near.v6, download).ExpectHeld(t, rate)

		served := capped.flowTo(far, shapertest.TCP, far.v4, download)
		served.To, served.Via = netip.AddrPortFrom(far.v4, 8080), netip.MustParseAddrPort("10.96.0.9:80")
		capped.node.expose("red", served.Via, servicemap.Backend{Address: served.To, Vpc: "red"})
		expectHeldWhileFast(t, served, capped, far)
	}
	must(t, capped.node.dp.SetFastPath(false))
	capped.flowTo(far, shapertest.TCP, far.v4, false).ExpectHeld(t, uint64(testBandwidth.Egress))
	capped.flowTo(far, shapertest.TCP, far.v6, true).ExpectHeld(t, uint64(testBandwidth.Ingress))
}

func TestBandwidthIsOutOfThePodsReach(t *testing.T) {
	t.Parallel()
	capped, near, _ := cappedRig(t)
	// Datagrams for a pod with a smaller MTU take a way of their own.
	capped.IP("link set eth0 mtu 1280")
	capped.setBandwidth(t, testBandwidth)
	large := capped.flowTo(near, shapertest.UDP, near.v4, true)
	large.Prepare = func(fd int) error {
		return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_OMIT)
	}
	large.ExpectHeld(t, uint64(testBandwidth.Ingress))

	const waited = 0x77656677
	marked := capped.flowTo(near, shapertest.TCP, near.v6, false)
	marked.Prepare = func(fd int) error {
		return errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, waited),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PRIORITY, shaper.Data&^0xffff))
	}
	marked.ExpectHeld(t, uint64(testBandwidth.Egress))
}

// The mesh's programs take these connections ahead of the pod's others, and deliver the answers past them.
func TestBandwidthCoversRoutedServices(t *testing.T) {
	t.Parallel()
	capped, _, _ := cappedRig(t)
	n, port, dir := capped.node, capped.port, t.TempDir()
	record := &network.Record{Name: port.Name, Namespace: "shop", PodUID: "uid"}
	routed := mesh.New(mesh.Config{
		NodeNS: n.NS, Namespace: dir + "/proxy", ClientsDir: dir + "/clients", GuardedFile: dir + "/guarded",
		PinDir: n.cfg.PinDir + "/mesh", CachePinDir: n.cfg.PinDir,
		Record: func(string) (*network.Record, error) { return record, nil },
		Ports: func(context.Context) ([]mesh.Port, error) {
			return []mesh.Port{{
				Name: port.Name, Version: port.Version, Interface: port.Interface, Netns: port.Netns, VPC: port.VPC, Addresses: port.Addresses,
			}}, nil
		},
	})
	t.Cleanup(func() {
		routed.Close()
		must(t, namespaces.Remove(routed.Namespace))
	})
	services := []agentapi.MeshService{
		{Address: netip.MustParseAddrPort("10.96.0.7:80"), Vpc: "red"}, {Address: netip.MustParseAddrPort("[fd96::7]:80"), Vpc: "red"},
	}
	must(t, errors.Join(routed.SetServices(services), routed.Sync(t.Context())))
	proxy, err := netns.GetFromPath(routed.Namespace)
	must(t, err)
	defer proxy.Close()

	capped.setBandwidth(t, testBandwidth)
	for _, service := range services {
		for _, download := range []bool{false, true} {
			shapertest.Flow{
				Kind: shapertest.TCP, Client: capped.NS, Server: proxy, To: netip.AddrPortFrom(netip.IPv6Unspecified(), 80),
				Via: service.Address, Download: download,
			}.ExpectHeld(t, rateOf(testBandwidth, download))
		}
	}
}

func TestNeighboursAreFoundPastAFullQueue(t *testing.T) {
	t.Parallel()
	capped, near, _ := cappedRig(t)
	const rate = 100 * bitrate.Megabit / 1000
	capped.setBandwidth(t, bitrate.Caps{Ingress: rate, Egress: rate})
	for _, download := range []bool{false, true} {
		capped.flowTo(near, shapertest.UDP, near.v4, download).Start(t, uint64(10*rate))
	}
	// Each request and each answer must have been counted in the neighbours' class.
	sent := func() (packets [2]uint32) {
		for i, end := range queueEnds(capped.port) {
			link, err := capped.node.dp.findVeth(end.name)
			must(t, err)
			classes, err := capped.node.dp.host.ClassList(link, 0)
			must(t, err)
			for _, class := range classes {
				if class.Attrs().Handle == shaper.Neighbours {
					packets[i] = class.Attrs().Statistics.Basic.Packets
				}
			}
		}
		return packets
	}
	for _, gateway := range []string{"10.0.1.1", "fd00:1::1"} {
		before := sent()
		nstest.Eventually(t, func() error {
			capped.IP("neigh replace %s dev eth0 use", gateway)
			if shown := capped.IP("neigh show %s", gateway); !strings.Contains(shown, "lladdr") {
				return fmt.Errorf("the gateway is not resolved: %s", shown)
			}
			return nil
		})
		if after := sent(); after[0] == before[0] || after[1] == before[1] {
			t.Errorf("resolving %s took the neighbours' classes from %v to %v packets", gateway, before, after)
		}
	}
}

func TestBandwidthOutlastsRestartsAndDrift(t *testing.T) {
	t.Parallel()
	capped, near, _ := cappedRig(t)
	n, ends := capped.node, queueEnds(capped.port)
	awaitQueued := func(want bitrate.Caps) {
		t.Helper()
		nstest.Eventually(t, func() error {
			wake(n.dp.repairNow)
			if got, err := n.dp.QueuedBandwidth(capped.port.Interface); got != want {
				return errors.Join(err, fmt.Errorf("the kernel has %v, want %v", got, want))
			}
			return nil
		})
	}
	capped.setBandwidth(t, bitrate.Caps{Egress: 100 * bitrate.Megabit})
	capped.setBandwidth(t, testBandwidth)
	var flows []*shapertest.Running
	for _, download := range []bool{false, true} {
		flows = append(flows, capped.flowTo(near, shapertest.UDP, near.v4, download).Start(t, 2*rateOf(testBandwidth, download)))
	}
	expectHeld := func() {
		t.Helper()
		flows[0].ExpectHeld(t, uint64(testBandwidth.Egress))
		flows[1].ExpectHeld(t, uint64(testBandwidth.Ingress))
	}
	n.stop()
	expectHeld()
	n.startAgent()
	expectHeld()
	n.chassis.Switch.Stop()
	n.chassis.Switch.Start()
	expectHeld()
	flows[0].Stop()
	flows[1].Stop()

	for _, drift := range []string{"tc qdisc del dev %s root", "ip link del %s"} {
		n.Shell(fmt.Sprintf(drift, ends[0].name))
		awaitQueued(testBandwidth)
		capped.flowTo(near, shapertest.TCP, near.v6, false).ExpectHeld(t, uint64(testBandwidth.Egress))
	}

	capped.setBandwidth(t, bitrate.Caps{})
	connectTCP(t, capped, near, near.v4).awaitFast(t, capped, near)
	near.setBandwidth(t, testBandwidth)
	must(t, n.dp.Detach(deadline(t), near.port.Name))
	if links := n.IP("link show"); strings.Contains(links, ": wq") {
		t.Errorf("queues are left:\n%s", links)
	}
}

// TestBenchBandwidth records the payload that arrives, as a share of the cap.
func TestBenchBandwidth(t *testing.T) {
	bench.Select(t, "bandwidth")
	r := newRig(t, rigOptions{version: ovntest.Newest})
	n := r.withTenants()
	capGateway := func(rate bitrate.Rate) {
		n.apply("Vpc/out: {}\n"+tenantSubnet("out", 1, ""), map[string]string{"out": fmt.Sprintf(
			"vpc: out, internalSubnet: out-1, policies: [{snat: true, subnets: [out-1]}], bandwidth: {ingress: %d, egress: %[1]d}, %s",
			rate/bitrate.Megabit, onlyOn(1))})
	}
	capGateway(0)
	client, far := r.addPod(0, "out", 1, 10), r.addPod(1, "out", 1, 11)
	n.outside.serveWho(t)
	n.awaitOutside(client)
	near := r.addPod(1, "out", 1, 12)
	uncapped := client.flowTo(far, shapertest.UDP, far.v4, false).Start(t, uint64(highCap))
	time.Sleep(time.Second)
	bench.Record(t, "bandwidth_uncapped_udp_mbps", uncapped.Rate(3*time.Second)/float64(bitrate.Megabit))
	uncapped.Stop()
	for _, rate := range []bitrate.Rate{bitrate.Megabit, 50 * bitrate.Megabit, highCap} {
		for _, kind := range []string{shapertest.TCP, shapertest.UDP} {
			from := client
			// Two CPUs may not carry that many single datagrams, and merged ones are fast only within a node.
			if kind == shapertest.UDP && rate == highCap {
				kind, from = shapertest.MergedUDP, near
			}
			from.setBandwidth(t, bitrate.Caps{Ingress: rate, Egress: rate})
			capGateway(0)
			benchCap(t, "pod", kind, rate, from, far)
			from.setBandwidth(t, bitrate.Caps{})
			capGateway(rate)
			benchCap(t, "gateway", kind, rate, from, n.outside)
		}
	}
}

const highCap = 500 * bitrate.Megabit

func benchCap(t *testing.T, subject, kind string, rate bitrate.Rate, client, server *pod) {
	// A low cap takes longer, since TCP hands over nothing while it waits for a lost segment.
	settle, span := time.Second, 3*time.Second
	if rate < 10*bitrate.Megabit {
		settle, span = 4*time.Second, 10*time.Second
	}
	for family, address := range []netip.Addr{server.v4, server.v6} {
		for i, direction := range []string{"egress", "ingress"} {
			name := fmt.Sprintf("%s_%dm_%s%d_%s", subject, rate/bitrate.Megabit, kind, 4+2*family, direction)
			t.Run(name, func(t *testing.T) {
				running := client.flowTo(server, kind, address, i == 1).Start(t, uint64(rate))
				time.Sleep(settle)
				var share float64
				fast := fastShare(t, client, client, func() { share = running.Rate(span) / float64(rate) })
				bench.Record(t, "bandwidth_"+name, share)
				if share < 0.9 || share > 1.1 {
					t.Errorf("that is more than a tenth from the cap; %.0f%% of the bytes were fast", 100*fast)
				}
			})
		}
	}
}
