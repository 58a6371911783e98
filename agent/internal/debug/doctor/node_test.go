package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/agent/internal/pods/cniserver"
	"github.com/weftnet/weft/agent/internal/pods/cri"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
)

// bed is a node without OVN, for the checks that need none.
type bed struct {
	*testing.T
	*exam
	node    *nstest.Host
	fake    *fakeAgent
	cluster Cluster
}

func newBed(t *testing.T) *bed {
	t.Parallel()
	b := &bed{T: t, node: nstest.NewHost(t), fake: &fakeAgent{}, cluster: Cluster{Ranges: network.DefaultConfig()}}
	b.exam = newExam(t.Context(), Config{
		Netns: b.node.NS, AgentSocket: b.fake.serve(t), Cluster: func() (Cluster, bool) { return b.cluster, true },
	}, time.Minute)
	return b
}

func (b *bed) sh(script string) {
	b.Helper()
	var out []byte
	err := namespaces.Do(b.node.NS, func() (err error) {
		out, err = exec.CommandContext(b.Context(), "sh", "-ec", script).CombinedOutput()
		return err
	})
	if err != nil {
		b.Fatalf("%s: %v: %s", script, err, out)
	}
}

// says wants exactly so many findings, each of which contains its "result|subject|message".
func (b *bed) says(run check, wanted ...string) {
	b.Helper()
	diagnosis := diagnose(b.Context(), "node", []namedCheck{{"check", run}})
	lines := strings.Split(strings.TrimSpace(text(diagnosis)), "\n")
	matches := len(lines) == len(wanted)
	for i, f := range diagnosis.Findings {
		matches = matches && strings.Contains(lines[i], wanted[i]) && isFault(f) == (f.Remedy != "")
	}
	if !matches {
		b.Errorf("want %q, got\n%s", wanted, text(diagnosis))
	}
}

func TestAPodsWayOutIsTried(t *testing.T) {
	b, outside := newBed(t), nstest.NewHost(t)
	b.node.IP(`link add eth0 type veth peer name eth0 netns %s
addr add 192.0.2.1/24 dev eth0
addr add fd00:1::1/64 dev eth0 nodad
link set eth0 up
route add default via 192.0.2.2
route add default via fd00:1::2`, outside.Path)
	outside.IP("addr add 192.0.2.2/24 dev eth0\naddr add fd00:1::2/64 dev eth0 nodad\nlink set eth0 up")
	prefix, address := netip.MustParsePrefix, netip.MustParseAddr
	pods := agentapi.Subnet{
		Name: network.DefaultSubnet, NATOutgoing: true,
		CIDRs: []netip.Prefix{prefix("10.16.0.0/16"), prefix("fd00:16::/112")}, Gateways: []netip.Addr{address("10.16.0.1"), address("fd00:16::1")},
	}
	b.fake.reports.vpcs = []agentapi.Vpc{{Name: network.DefaultVpc, Subnets: []agentapi.Subnet{pods}}}
	must(t, nodegateway.New(b.node.NS).Apply(nodegateway.State{
		MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, MTU: podMTU,
		Addresses: []netip.Prefix{prefix("100.64.0.2/16"), prefix("fd00:64::2/112")}, Gateways: []netip.Addr{address("100.64.0.1"), address("fd00:64::1")},
		Networks: []nodegateway.Network{{Prefix: pods.CIDRs[0], Masquerade: true}, {Prefix: pods.CIDRs[1], Masquerade: true}},
	}, func() error { return nil }))
	b.node.IP("neigh add 100.64.0.1 lladdr 2:0:0:0:0:2 dev ovn0\nneigh add fd00:64::1 lladdr 2:0:0:0:0:2 dev ovn0")
	for _, host := range []string{"fd00:1::2", "192.0.2.2"} {
		b.Reach = address(host)
		b.says(b.checkForwarding, "ok||an echo from the pods' range was forwarded to "+host)
	}

	const lost = "failed|192.0.2.2|it answers the node, but not a pod's packet"
	b.timeout = brief
	b.sh("iptables-nft -A FORWARD -p icmp -o ovn0 -j DROP")
	b.says(b.checkForwarding, lost)
	b.sh("iptables-nft -F FORWARD; iptables-nft -P FORWARD DROP")
	b.says(b.checkForwarding, lost, "failed|nftables ip filter FORWARD|it drops forwarded packets")
	b.sh("nft flush ruleset")
	b.says(b.checkForwarding, lost, "no rule masquerades 10.16.0.0/16", "no rule masquerades fd00:16::/112")

	b.Reach = netip.Addr{}
	b.fake.edit(func(r *reports) { r.vpcs[0].Subnets[0].NATOutgoing = false })
	b.sh("ip -6 route del default")
	b.says(b.checkForwarding, "warning|default route|the kernel has no way to the outside for a pod's IPv6")
	b.sh("ip rule add iif ovn0 prohibit")
	b.says(b.checkForwarding, "failed|default route|", "failed|default route|")
	b.says(b.checkRoutes, "ok|")
	b.sh("ip route del default")
	b.says(b.checkRoutes, "failed|default route|")
}

func TestClashesWithWeftsRangesAreNamed(t *testing.T) {
	b := newBed(t)
	b.sh(`ip link add eth0 up type veth peer name ovn0; ip link set ovn0 up
ip addr add 192.0.2.1/24 dev eth0; ip addr add 100.64.0.2/16 dev ovn0
ip route add default via 192.0.2.2; ip route add 10.16.0.0/16 via 100.64.0.1`)
	const (
		join     = "failed|network.joinCIDR|100.64.0.0/16 overlaps "
		reserved = "failed|network.reservedCIDR|100.127.0.0/16 overlaps "
		dropped  = "100.64.0.0/10, whose packets "
	)
	tailscale := func(iptables string) string {
		return iptables + " -N ts-input; " + iptables + " -A INPUT -j ts-input; " + iptables + " -A ts-input -s 100.64.0.0/10 ! -i tailscale0 -j DROP"
	}
	legacy := "iptables-legacy -F; iptables-legacy -X"
	const inet = "nft add table inet t; nft add chain inet t c '{ type filter hook forward priority 0; }'; nft add rule inet t c "
	for _, c := range []struct {
		change, undo string
		want         []string
	}{
		{"true", "true", []string{"ok|"}},
		{tailscale("iptables-nft"), "nft flush ruleset", []string{
			join + dropped + "nftables ip filter ts-input drops|install with the chart's network.joinCIDR set to a range that no node uses, such as 198.18.0.0/16",
			"such as 198.19.0.0/16",
		}},
		{tailscale("iptables-nft") + "; iptables-nft -I INPUT -i ovn0 -j ACCEPT", "nft flush ruleset", []string{"ok|"}},
		{tailscale("iptables-legacy"), legacy, []string{join + dropped + "iptables-legacy filter ts-input", reserved}},
		{inet + "ip saddr 10.0.0.0/8 counter drop", "nft flush ruleset", []string{"failed|network.podCIDR|10.16.0.0/16 overlaps 10.0.0.0/8"}},
		{inet + "iifname eth0 ip saddr 10.0.0.0/8 drop", "nft flush ruleset", []string{"ok|"}},
		{inet + "ip saddr 10.0.0.0/8 tcp dport 25 drop", "nft flush ruleset", []string{"ok|"}},
		{inet + "ip saddr 10.16.3.0/24 drop", "nft flush ruleset", []string{"warning|network.podCIDR|"}},
		{"ip rule add priority 5270 table 52; ip route add 100.64.0.0/10 dev eth0 table 52", "ip route flush table 52", []string{
			join + "the route to 100.64.0.0/10 by eth0 in table 52, which routing rule 5270", reserved,
		}},
		// wg-quick lets the main table's longer routes come first.
		{"ip route add default dev eth0 table 52; ip rule add priority 9 table main suppress_prefixlength 0", "ip rule del priority 9", []string{"ok|"}},
		{"ip rule add priority 9 to 10.0.0.0/8 table main", "ip route flush table 52", []string{join, reserved}},
		{"ip rule add priority 8 to 100.64.0.0/12 prohibit", "ip rule del priority 8", []string{join + "100.64.0.0/12, which routing rule 8 refuses"}},
		{"ip addr add 10.16.9.1/24 dev eth0", "ip addr del 10.16.9.1/24 dev eth0", []string{"failed|network.podCIDR|10.16.0.0/16 overlaps the address 10.16.9.1/24 of eth0"}},
		{"ip route add 10.100.0.0/24 via 192.0.2.2", "ip route del 10.100.0.0/24", []string{"failed|network.serviceCIDR|"}},
		{"ip route add 10.0.0.0/11 via 192.0.2.2", "ip route del 10.0.0.0/11", []string{"warning|network.podCIDR|10.16.0.0/16 hides a part of the route to 10.0.0.0/11"}},
	} {
		t.Log(c.change)
		b.sh(c.change)
		b.says(b.checkRanges, c.want...)
		b.sh(c.undo)
	}
}

func TestWhatKeepsTheRuntimeFromStartingAPodIsNamed(t *testing.T) {
	b, root := newBed(t), t.TempDir()
	runtime, askErr := cri.Runtime{Name: "containerd", BinDirs: []string{root + "/bin"}, ConfDir: root + "/conf"}, error(nil)
	b.AskRuntime = func(context.Context) (cri.Runtime, error) { return runtime, askErr }
	b.CNISocket = "/cni.sock"
	// Another process writes each script, since a file that this one has open for writing cannot be run.
	write := func(path, content string) {
		b.sh("mkdir -p " + filepath.Dir(root+path) + "; cat >" + root + path + " <<'END'\n" + content + "\nEND\nchmod +x " + root + path)
	}
	plugin := func(name, version, status string) {
		write("/bin/"+name, "#!/bin/sh\n[ $CNI_COMMAND = VERSION ] || exit "+status+"\n"+`echo '{"cniVersion": "1.0.0", "supportedVersions": ["`+version+`"]}'`)
	}
	b.says(b.checkRuntime, "ok|")
	b.says(b.checkCNI, "there is no CNI configuration", "failed|loopback|this plugin is not in "+root+"/bin", "failed|portmap|", "failed|weft-cni|")
	for _, name := range cniserver.Plugins {
		plugin(name, "1.0.0", "0")
	}
	write("/conf/01-weft.conflist", `{"cniVersion": "1.0.0", "name": "weft", "plugins": [{"type": "weft-cni"}]}`)
	b.says(b.checkCNI, "ok|")

	plugin("weft-cni", "1.0.0", "1")
	plugin("portmap", "0.4.0", "0")
	must(t, os.Chmod(root+"/bin/loopback", 0o600))
	b.says(b.checkCNI, "failed|/cni.sock|", "loopback|this plugin does not run", "portmap|this plugin is too old")

	must(t, os.RemoveAll(root+"/bin"))
	write("/conf/00-other.conflist", "{}")
	write("/conf/10-later.conf", "{}")
	b.CNIFolders.Bin, runtime.SandboxDir = "/opt/elsewhere", "/state/netns"
	b.says(b.checkRuntime, "failed||cni.binDir is /opt/elsewhere, but containerd looks for plugins in "+root+"/bin|set the chart's cni.binDir",
		"failed|containerd|it keeps pods' network namespaces in /state/netns", "failed|order|the runtime prefers", "warning|"+root+"/conf/10-later.conf")
	askErr = errors.New("there is none")
	b.says(b.checkRuntime, "failed|runtime|there is none|set the chart's cni.binDir and cni.confDir")
}

func TestALackOfAddressesIsNamed(t *testing.T) {
	b := newBed(t)
	subnet := func(name string, used, free float64) *kubeovnv1.Subnet {
		return &kubeovnv1.Subnet{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: kubeovnv1.SubnetStatus{V4UsingIPs: used, V4AvailableIPs: free}}
	}
	b.cluster.Subnets = []*kubeovnv1.Subnet{subnet(network.DefaultSubnet, 89, 11), subnet("small", 5, 1), subnet("refused", 0, 0)}
	b.says(b.checkAddresses, "ok|")
	b.cluster.Subnets = []*kubeovnv1.Subnet{subnet(network.DefaultSubnet, 100, 0), subnet("small", 6, 0)}
	b.fake.edit(func(r *reports) {
		r.pods = []agentapi.Pod{{Namespace: "shop", Name: "web", State: agentapi.PodRefused, Message: "none is free"}}
	})
	b.says(b.checkAddresses, "failed|Subnet/ovn-default|all of its 100 IPv4", "failed|pod shop/web|it gets no address: none is free", "warning|Subnet/small|")
}

func TestPreflightNamesWhatIsInTheWay(t *testing.T) {
	b := newBed(t)
	b.agent = agentapi.NewClient(t.TempDir() + "/absent")
	b.says(b.checkPorts, "ok|")
	b.says(b.checkFirewall, "ok|")
	must(t, namespaces.Do(b.node.NS, func() error {
		taken, err := net.ListenPacket("udp", ":6081")
		if err == nil {
			t.Cleanup(func() { taken.Close() })
		}
		return err
	}))
	b.sh("iptables-nft -P INPUT DROP; iptables-nft -P FORWARD DROP; iptables-nft -N KUBE-FORWARD; iptables-nft -A FORWARD -j KUBE-FORWARD")
	b.node.IP("link add cilium_host type veth peer name other")
	b.says(b.checkPorts, "failed|UDP port 6081|")
	b.says(b.checkFirewall, "warning|nftables ip filter INPUT|")
	b.says(b.checkOthers, "warning|cilium_host|", "warning|kube-proxy|")
	b.sh("tc qdisc add dev other ingress; tc filter add dev other ingress u32 match u32 0 0")
	b.says(func(_ context.Context, r *report) string {
		b.judgeIngressQdiscs(r)
		return ""
	}, "warning|other|")

	modules := t.TempDir()
	must(t, os.WriteFile(modules+"/modules.builtin", []byte("kernel/drivers/net/veth.ko\nkernel/net/8021q/8021q.ko\n"), 0o600))
	loadable := ""
	for name := range strings.FieldsSeq("nf_tables nf_conntrack nft_ct nft_chain_nat nft_nat nft_masq nft_socket openvswitch sch_htb") {
		loadable += "kernel/net/" + name + ".ko.xz: kernel/geneve.ko.xz\n"
	}
	must(t, os.WriteFile(modules+"/modules.dep", []byte(loadable), 0o600))
	b.says(func(_ context.Context, r *report) string {
		readModules(modules).judge("tcx", r)
		return ""
	}, "failed|geneve|", "warning|macvlan|", "warning|sch_tbf|")

	const mountinfo = "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n2 1 0:2 / /run rw - tmpfs tmpfs rw\n3 1 0:3 / /sy rw - tmpfs tmpfs rw\n"
	for path, want := range map[string]bool{"/run/netns": false, "/sys/fs/bpf": true} {
		if mount, shared := propagation(mountinfo, path); shared != want {
			t.Errorf("%s is on %s, with shared %v", path, mount, shared)
		}
	}
}
