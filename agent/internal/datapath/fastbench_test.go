package datapath

import (
	"fmt"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/services/servicehost"
	"github.com/weftnet/weft/test/bench"
)

// route is a client and a server that one system joins.
type route struct {
	client, server *nstest.Host
	address        netip.Addr
	// share runs traffic and returns the part of it that was fast. It is nil without a fast path.
	share func(t *testing.T, traffic func()) float64
}

// netperf's two ports, and the ClusterIP that leads to them.
const (
	controlPort, dataPort = 12865, 12866
	netperfService        = "10.96.0.9"
)

// placedRoutes returns routes on one switch of a new VPC: within a node, across nodes and, if the VPC can have one, through a Service.
func (r *rig) placedRoutes(vpc string, balancers bool) map[string]route {
	r.addVPC(vpc, 1)
	if !balancers {
		r.ovn.Nbctl("ls-lb-del", vpc+"-1")
	}
	client, routes := r.addPod(0, vpc, 1, 10), map[string]route{}
	for on, place := range []string{"same", "cross"} {
		server := r.addPod(on, vpc, 1, 20+on)
		placed := route{client: client.Host, server: server.Host, address: server.v4}
		if r.nodes[0].dp.fast.cache != nil {
			placed.share = func(t *testing.T, traffic func()) float64 { return fastShare(t, client, server, traffic) }
		}
		routes[place] = placed
	}
	served := routes["cross"]
	served.address = netip.MustParseAddr(netperfService)
	for _, port := range []uint16{controlPort, dataPort} {
		frontend, backend := netip.AddrPortFrom(served.address, port), netip.AddrPortFrom(routes["cross"].address, port)
		if balancers {
			r.ovn.Nbctl("lb-add", vpc, frontend.String(), backend.String(), "tcp")
			routes["service"] = served
		} else if r.nodes[0].cfg.Services {
			r.nodes[0].expose(vpc, frontend, servicemap.Backend{Address: backend, Vpc: vpc})
			routes["service"] = served
		}
	}
	r.settle()
	return routes
}

// egressRoute leads from a pod to the outside, through a gateway's replica on the other node.
func (r *rig) egressRoute(t *testing.T, balancers bool) route {
	n := r.withTenants()
	n.apply("Vpc/out: {}\n"+tenantSubnet("out", 1, ""), map[string]string{
		"out": "vpc: out, internalSubnet: out-1, policies: [{snat: true, subnets: [out-1]}], " + onlyOn(1),
	})
	if balancers {
		r.ovn.Nbctl("ls-lb-add", "out-1", "balanced")
	}
	client := r.addPod(0, "out", 1, 10)
	n.outside.serveWho(t)
	n.awaitOutside(client)
	out := route{client: client.Host, server: n.outside.Host, address: n.outside.v4}
	out.share = func(t *testing.T, traffic func()) float64 { return fastShare(t, client, client, traffic) }
	out.serve(t)
	return out
}

func bareVeth(t *testing.T, mtu int) map[string]route {
	bare := route{client: nstest.NewHost(t), server: nstest.NewHost(t), address: netip.MustParseAddr("10.0.1.20")}
	bare.client.IP("link add eth0 mtu %d type veth peer name eth0 mtu %[1]d netns %s\naddr add 10.0.1.10/24 dev eth0\nlink set eth0 up", mtu, bare.server.Path)
	bare.server.IP("addr add %s/24 dev eth0\nlink set eth0 up", bare.address)
	return map[string]route{"same": bare, "cross": bare}
}

// serve starts netserver, and returns once a short exchange has worked.
func (r route) serve(t *testing.T) {
	server := toolIn(t, r.server, "netserver", "-D", "-4", "-N", "-f")
	started := make(chan error)
	var running sync.WaitGroup
	running.Go(func() {
		// Pdeathsig fires when the starting thread ends, as one does for each egress replica, so this one is kept.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- server.Start()
		_ = server.Wait() // The end of the test kills it.
	})
	t.Cleanup(running.Wait)
	must(t, <-started)
	nstest.Eventually(t, func() error {
		return toolIn(t, r.client, "netperf", "-H", r.address.String(), "-t", "TCP_RR", "-l", "-100").Run()
	})
}

// rate runs a netperf test for as long as a lease, so that renewals count, and returns its transactions or megabits per second.
func (r route) rate(t *testing.T, test string) float64 {
	t.Helper()
	args := []string{"-H", r.address.String(), "-t", test, "-l", "1", "-P", "0", "--", "-o", "THROUGHPUT"}
	if r.address.String() == netperfService {
		args = append(args, "-P", fmt.Sprint(",", dataPort))
	}
	out, err := toolIn(t, r.client, "netperf", args...).CombinedOutput()
	rate, parseErr := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	if err != nil || parseErr != nil || rate == 0 {
		t.Fatalf("netperf %s: %v: %s", test, err, out)
	}
	return rate
}

// TestInstructionRatios is the part of BENCH=fastpath that test/guest runs, on one CPU whose clock counts instructions.
func TestInstructionRatios(t *testing.T) {
	bench.Select(t, "fastpath")
	weft := newRig(t, rigOptions{version: ovntest.Newest, configure: func(c *Config) { c.Services = true }})
	stock := newRig(t, rigOptions{version: ovntest.Newest, configure: withoutBPF})
	for _, n := range weft.nodes {
		must(t, servicehost.Apply(n.NS, n.dp.Services(), servicehost.State{Ranges: network.DefaultConfig(), MTU: n.dp.PodMTU()}))
	}
	// With Services in eBPF, Weft attaches no balancer to a switch.
	subject := weft.placedRoutes("weft", false)
	peers := []struct {
		suffix string
		routes map[string]route
	}{
		{"", stock.placedRoutes("balanced", true)},
		{"_vs_plain_ovn", stock.placedRoutes("plain", false)},
		{"_vs_veth", bareVeth(t, weft.nodes[0].dp.PodMTU())},
	}
	serving := map[*nstest.Host]bool{}
	for _, routes := range []map[string]route{subject, peers[0].routes, peers[1].routes, peers[2].routes} {
		for _, r := range []route{routes["same"], routes["cross"]} {
			if !serving[r.server] {
				serving[r.server] = true
				r.serve(t)
			}
		}
	}

	for _, w := range []struct {
		figure, test, place string
		established         bool
	}{
		{"rr_cross", "TCP_RR", "cross", true}, {"rr_same", "TCP_RR", "same", true},
		{"bulk_cross", "TCP_STREAM", "cross", true}, {"bulk_same", "TCP_STREAM", "same", true},
		{"udp_rr_cross", "UDP_RR", "cross", true}, {"service_rr_cross", "TCP_RR", "service", true},
		{"crr", "TCP_CRR", "cross", false},
		{"egress_rr", "TCP_RR", "egress", true}, {"egress_download", "TCP_MAERTS", "egress", true}, {"egress_upload", "TCP_STREAM", "egress", true},
	} {
		// The gateways start last, so that their heartbeats weigh on no other figure.
		if _, ready := subject[w.place]; !ready {
			subject[w.place], peers[0].routes[w.place] = weft.egressRoute(t, false), stock.egressRoute(t, true)
			peers[2].routes[w.place] = peers[2].routes["cross"]
		}
		t.Run(w.figure, func(t *testing.T) {
			ratios, own := map[string][]float64{}, subject[w.place]
			for range bench.Runs(t, 3) {
				var rate float64
				share := own.share(t, func() { rate = own.rate(t, w.test) })
				t.Logf("Weft: %.0f per second, %.2f%% fast", rate, 100*share)
				if w.established && share < 0.95 {
					t.Fatal("the flow did not stay on the fast path")
				}
				for _, peer := range peers {
					if other, ok := peer.routes[w.place]; ok {
						ratios[peer.suffix] = append(ratios[peer.suffix], rate/other.rate(t, w.test))
					}
				}
			}
			for _, suffix := range slices.Sorted(maps.Keys(ratios)) {
				t.Logf("rounds: %.3f", ratios[suffix])
				bench.Record(t, "fastpath_"+w.figure+suffix, bench.Median(ratios[suffix]))
			}
		})
	}
}
