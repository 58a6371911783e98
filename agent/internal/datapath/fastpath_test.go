package datapath

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/bpf/bpftest"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
)

var placements = []string{"one node", "two nodes"}

func TestEstablishedFlowsTakeTheFastPath(t *testing.T) {
	t.Parallel()
	for _, version := range ovntest.Versions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, rigOptions{version: version})
			r.addVPC("red", 1, 2)
			r.addVPC("blue", 3)
			r.peer(1, "red", 1, "blue", 3)
			client := r.addPod(0, "red", 1, 10)
			for on, where := range placements {
				switched, routed, peered := r.addPod(on, "red", 1, 20+on), r.addPod(on, "red", 2, 20+on), r.addPod(on, "blue", 3, 20+on)
				for i, c := range []struct {
					how     string
					server  *pod
					address netip.Addr
					service string
				}{
					{"switched", switched, switched.v4, "10.96.0.2"}, {"switched IPv6", switched, switched.v6, "fd00:96::2"},
					{"routed", routed, routed.v4, "10.96.0.2"}, {"routed IPv6", routed, routed.v6, "fd00:96::2"},
					{"peered", peered, peered.v4, "10.96.0.2"},
				} {
					backend := netip.AddrPortFrom(c.address, 8080)
					service := netip.AddrPortFrom(netip.MustParseAddr(c.service), uint16(100+10*on+i))
					r.ovn.Nbctl("--wait=hv", "lb-add", "red", service.String(), backend.String(), "tcp")
					t.Run(where+", "+c.how, func(t *testing.T) {
						connectTCP(t, client, c.server, c.address).awaitFast(t, client, c.server)
						connect(t, client, c.server, backend, service).awaitFast(t, client, c.server)
					})
				}
			}
			r.checkOwnDatapath()
		})
	}
}

// checkOwnDatapath has Open vSwitch itself say which datapath forwarded the slow packets.
func (r *rig) checkOwnDatapath() {
	r.t.Helper()
	n := r.nodes[0]
	want := map[Kind]string{Kernel: "system@ovs-system", Userspace: "netdev@ovs-netdev"}[n.dp.Kind()]
	if shown := n.chassis.Appctl("dpif/show"); !strings.Contains(shown, want+": hit:") || strings.Contains(shown, want+": hit:0 ") {
		r.t.Errorf("datapath %s forwarded nothing:\n%s", want, shown)
	}
	r.t.Logf("Open vSwitch forwarded on %s", want)
}

func TestSwitchingAndRestartsBreakNoConnection(t *testing.T) {
	bpftest.EachMechanism(t, testSwitchingAndRestarts)
}

func testSwitchingAndRestarts(t *testing.T, clsact bool) {
	r := newRig(t, rigOptions{version: ovntest.Newest, configure: func(c *Config) { c.clsact = clsact }})
	r.addVPC("red", 1, 2)
	// With these, a packet that conntrack finds out of window is dropped.
	r.ovn.Nbctl("acl-add", "red-2", "to-lport", "1", "tcp", "allow-related", "--", "acl-add", "red-1", "from-lport", "1", "tcp", "allow-related")
	client, near, far := r.addPod(0, "red", 1, 10), r.addPod(0, "red", 2, 20), r.addPod(1, "red", 2, 21)
	r.settle()
	flows := map[*pod]conversation{near: connectTCP(t, client, near, near.v4), far: connectTCP(t, client, far, far.v6)}
	expectFast := func() {
		t.Helper()
		for server, c := range flows {
			c.awaitFast(t, client, server)
		}
	}
	expectSlow := func() {
		t.Helper()
		before := client.counters(t).Sent
		for _, c := range flows {
			c.check(t)
		}
		if sent := client.counters(t).Sent.Since(before); sent.Fast.Packets != 0 || sent.Slow.Packets == 0 {
			t.Errorf("with the fast path off the client sent %+v", sent)
		}
	}
	n := r.nodes[0]
	expectFast()

	must(t, n.dp.SetFastPath(false))
	expectSlow()
	n.stop()
	n.startAgent()
	if status := n.status(); status.State != agentapi.FastPathOff || !status.Overridden {
		t.Errorf("after a restart the fast path is %+v, want it still off", status)
	}
	expectSlow()
	must(t, n.dp.SetFastPath(true))
	expectFast()

	n.stop()
	for _, c := range flows {
		c.check(t)
	}
	n.cfg.MaxFlows = 1000
	n.startAgent()
	expectFast()

	// ovs-vswitchd deletes its ports' ingress qdiscs when it starts, and no agent is there to repair that.
	n.stop()
	before := n.filteredDevices()
	n.chassis.Switch.Stop()
	n.chassis.Switch.Start()
	n.chassis.Run("ovs-vsctl", "set", "Bridge", integrationBridge, "external_ids:touched=true") // It waits for ovs-vswitchd.
	if after := n.filteredDevices(); !slices.Equal(after, before) || slices.Contains(after, client.port.Interface) != clsact {
		t.Errorf("%v had tc filters before Open vSwitch restarted, and %v after", before, after)
	}
	n.startAgent()
	expectFast()

	n.chassis.Switch.Stop()
	n.chassis.Switch.Start()
	expectFast()

	// An agent that loses the fast path, and one that gains it, rewire the ports. Reading the
	// uplink itself, Open vSwitch needs finished packets, which a wire gives and a veth does not.
	other := r.nodes[1].dp
	link, err := other.host.LinkByName("eth0")
	must(t, err)
	must(t, disableOffload(other.host.ns, link.Attrs().Index, unix.ETHTOOL_STXCSUM))
	n.stop()
	pinDir := n.cfg.PinDir
	must(t, os.RemoveAll(pinDir))
	withoutBPF(&n.cfg)
	n.startAgent()
	r.settle()
	if status := n.status(); status.State != agentapi.FastPathUnavailable {
		t.Errorf("without a BPF file system the fast path is %s", status.State)
	}
	connectTCP(t, client, far, far.v4).check(t)
	n.stop()
	n.cfg.PinDir = pinDir
	n.startAgent()
	connectTCP(t, client, far, far.v4).awaitFast(t, client, far)
}

func (n *node) filteredDevices() (names []string) {
	n.t.Helper()
	must(n.t, namespaces.Do(n.NS, func() error {
		devices, err := bpf.FilteredDevices()
		for _, device := range devices {
			names = append(names, device.Attrs().Name)
		}
		return err
	}))
	return names
}

func (n *node) status() agentapi.FastPath {
	n.t.Helper()
	status, err := n.dp.FastPath()
	must(n.t, err)
	return status
}

func (n *node) awaitWarning(words string) {
	n.t.Helper()
	nstest.Eventually(n.t, func() error {
		if warnings := n.status().Warnings; !strings.Contains(strings.Join(warnings, "\n"), words) {
			return fmt.Errorf("no warning says %q: %q", words, warnings)
		}
		return nil
	})
}

func TestFullMapMeansTheSlowPath(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigOptions{version: ovntest.Newest, configure: func(cfg *Config) { cfg.MaxFlows = 2 }})
	r.addVPC("red", 1)
	client, first, second := r.addPod(0, "red", 1, 10), r.addPod(0, "red", 1, 20), r.addPod(0, "red", 1, 21)
	r.settle()
	occupant := connectUDP(t, client, first, 5000)
	occupant.stream(t, "first")
	awaitFastPackets(t, client, first, 10)

	n, late := r.nodes[0], connectTCP(t, client, second, second.v4)
	nstest.Eventually(t, func() error {
		late.check(t)
		if n.status().Refused == 0 {
			return errors.New("no flow was refused")
		}
		return nil
	})
	n.awaitWarning("the flow map is full at 2 entries; raise --fast-path-flows")
	must(t, testutil.CollectAndCompare(n.dp.Metrics(), strings.NewReader(`
# HELP weft_fastpath_max_flows Size of the flow map.
# TYPE weft_fastpath_max_flows gauge
weft_fastpath_max_flows 2
`), "weft_fastpath_max_flows"))

	occupant.close()
	late.awaitFast(t, client, second)
}

func TestSweepResumesOnceTheMapHasBeenEmpty(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigOptions{version: ovntest.Newest})
	r.addVPC("red", 1)
	client, server := r.addPod(0, "red", 1, 10), r.addPod(0, "red", 1, 20)
	r.settle()
	awaitFlows := func(some bool) {
		t.Helper()
		nstest.Eventually(t, func() error {
			if flows := r.nodes[0].status().Flows; (flows > 0) != some {
				return fmt.Errorf("the last sweep left %d flows", flows)
			}
			return nil
		})
	}
	for port := range uint16(2) {
		c := connectUDP(t, client, server, 5000+port)
		c.stream(t, "flow")
		awaitFlows(true)
		c.close()
		awaitFlows(false)
	}
}

func TestIPv6UnderlayIsCached(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigOptions{version: ovntest.Newest, ipv6Underlay: true})
	r.addVPC("red", 1, 2)
	client, far := r.addPod(0, "red", 1, 10), r.addPod(1, "red", 2, 21)
	r.settle()
	flows := []conversation{connectTCP(t, client, far, far.v4), connectTCP(t, client, far, far.v6)}
	for _, c := range flows {
		c.awaitFast(t, client, far)
	}

	// Open vSwitch must take the zero checksums of a fast sender, and its own packets must be cached on arrival.
	must(t, far.node.dp.SetFastPath(false))
	nstest.Eventually(t, func() error {
		before := client.counters(t)
		for _, c := range flows {
			c.check(t)
		}
		if after := client.counters(t); min(after.Sent.Since(before.Sent).FastShare(), after.Received.Since(before.Received).FastShare()) < 0.9 {
			return fmt.Errorf("beside a slow node the client's counters went from %+v to %+v", before, after)
		}
		return nil
	})

	// Without an agent, the userspace datapath has to ask for its neighbour.
	far.node.stop()
	far.node.chassis.Appctl("tnl/neigh/flush")
	connectTCP(t, client, far, far.v4).check(t)
	if warnings := client.node.status().Warnings; len(warnings) > 0 {
		t.Errorf("the node warns of %q", warnings)
	}
}
