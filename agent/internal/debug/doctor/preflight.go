package doctor

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/agent/internal/pods/cniserver"
	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/nft"
	"github.com/weftnet/weft/internal/linux/procs"
	"github.com/weftnet/weft/internal/linux/veth"
)

// Preflight examines a node on which Weft is yet to be installed. It needs no agent and no cluster, and sends nothing.
func Preflight(ctx context.Context, config Config, timeout time.Duration) agentapi.Diagnosis {
	e := &exam{Config: config, timeout: timeout, agent: agentapi.NewClient(config.AgentSocket)}
	return diagnose(ctx, config.Node, []namedCheck{
		{"kernel", e.checkPrograms}, {"modules", checkModules}, {"mounts", e.checkMounts}, {"CNI", e.checkRuntime},
		{"other networks", e.checkOthers}, {"ports", e.checkPorts}, {"firewall", e.checkFirewall},
		{"routes", e.checkRoutes}, {"ranges", e.checkRanges},
	})
}

func (e *exam) checkPrograms(_ context.Context, r *report) string {
	if err := bpf.Probe(); err != nil {
		r.fail("Linux "+kernelRelease(), err.Error(),
			"use "+bpf.KernelNeeded+", or install with the chart's services=ovn beside kube-proxy")
	}
	if bpf.Attachment() == "clsact" {
		e.judgeIngressQdiscs(r)
	}
	cluster, _ := e.Cluster()
	r.failWith("IPv6", namespaces.CheckFamilies(ipnet.Addrs(cluster.Ranges.JoinCIDR)...))
	return fmt.Sprintf("Linux %s loads Weft's programs, and attaches them by %s", kernelRelease(), bpf.Attachment())
}

// judgeIngressQdiscs only warns, since the programs are attached only to the devices that take Services' traffic.
func (e *exam) judgeIngressQdiscs(r *report) {
	handle, err := veth.Dial(e.Netns)
	if err != nil {
		return // The check of ranges has the error.
	}
	defer handle.Close()
	links, _ := e.links()
	for name, link := range links {
		qdiscs, _ := handle.QdiscList(link) // A device that has gone has none.
		filters, _ := handle.FilterList(link, netlink.HANDLE_MIN_INGRESS)
		if len(filters) > 0 && slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "ingress" }) {
			r.warn(name, "its ingress qdisc has filters, and takes the place of the clsact qdisc that Weft needs on the node's interfaces",
				"put those filters on the ingress side of a clsact qdisc, or use Linux 6.6 or later")
		}
	}
}

func (e *exam) checkMounts(_ context.Context, r *report) string {
	const cgroups = "/sys/fs/cgroup"
	e.judgeBPFMount(r)
	table, _ := os.ReadFile("/proc/self/mountinfo") // Without it nothing is found shared.
	for _, path := range []string{"/run/netns", filepath.Dir(e.PinDir)} {
		if mount, shared := propagation(string(table), path); !shared {
			r.fail(path, "its mount is private, so the agent's pod cannot start",
				"run 'mount --make-rshared "+mount+"' now and at each boot")
		}
	}
	var stat unix.Statfs_t
	version := "v2"
	if unix.Statfs(cgroups, &stat) != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC {
		version = "v1"
		if _, err := os.Stat(cgroups + "/memory"); err != nil {
			r.fail(cgroups, "no cgroups are mounted here, so no pod can start",
				"run 'mount -t cgroup2 cgroup2 "+cgroups+"' now and at each boot")
		}
	}
	return "bpffs and cgroup " + version + " are mounted, and mounts reach containers"
}

// propagation returns the mount that holds path, and whether what is mounted below it later reaches a container.
func propagation(mountinfo, path string) (mount string, shared bool) {
	const pointField = 4
	mount = "/"
	for line := range strings.Lines(mountinfo) {
		own, _, _ := strings.Cut(line, " - ")
		fields := strings.Fields(own)
		if len(fields) <= pointField {
			continue
		}
		point := fields[pointField]
		if len(point) >= len(mount) && strings.HasPrefix(path+"/", strings.TrimSuffix(point, "/")+"/") {
			mount, shared = point, strings.Contains(own, " shared:") || strings.Contains(own, " master:")
		}
	}
	return mount, shared
}

func (e *exam) checkRuntime(ctx context.Context, r *report) string {
	return e.withLayout(ctx, r, func(layout cniserver.Layout) {
		for _, plugin := range cniserver.Plugins {
			if path := layout.Locate(plugin); path != "" {
				e.runs(ctx, path, r)
			}
		}
		for _, file := range layout.Outranked() {
			r.warn(file, "this is another network's configuration, and pods that it has started keep that network",
				"remove that network and the file, and re-create its pods after installing")
		}
	})
}

// otherDevices match the devices that other pod networks leave behind.
var otherDevices = map[string]*regexp.Regexp{
	"Antrea": regexp.MustCompile(`^antrea-gw0$`), "Calico": regexp.MustCompile(`^vxlan(-v6)?\.calico$`),
	"Cilium": regexp.MustCompile(`^cilium_host$`), "Flannel": regexp.MustCompile(`^flannel[.-]`),
	"kube-router": regexp.MustCompile(`^kube-bridge$`), "OVN-Kubernetes": regexp.MustCompile(`^ovn-k8s-mp0$`),
	"Weave Net": regexp.MustCompile(`^weave$`), "the bridge plugin": regexp.MustCompile(`^cni0$`),
}

func (e *exam) checkOthers(ctx context.Context, r *report) string {
	links, _ := e.links() // The check of ranges has the error.
	for _, owner := range slices.Sorted(maps.Keys(otherDevices)) {
		for name := range links {
			if otherDevices[owner].MatchString(name) {
				r.warn(name, "this device is of "+owner+", whose routes and rules may take pods' traffic",
					"uninstall that network, and reboot the node")
			}
		}
	}
	const remedy = "unless you install with the chart's services=ovn, " +
		"remove kube-proxy and then reboot the node or run 'kube-proxy --cleanup'"
	if _, running := procs.Find("/", "kube-proxy"); running {
		r.warn("kube-proxy", "it is running, and Weft serves Services itself", remedy)
	} else if links["kube-ipvs0"] != nil || firewall.HasKubeProxyRules(ctx, e.Netns) {
		r.warn("kube-proxy", "its rules are on the node, and lead Services to the endpoints that it last knew", remedy)
	}
	return "there is no trace of another pod network or of kube-proxy"
}

// listeners are the ports that the chart's defaults take on a node.
var listeners = []struct {
	network string
	port    int
	vital   bool
	use     string
}{
	{"udp", nft.GenevePort, true, "Geneve"},
	{"udp", nft.BFDPort, false, "BFD with routers"},
	{"tcp", 10256, false, "load balancers' health checks"},
	{"tcp", 10670, false, "the agent's metrics, unless agent.healthAddress names another"},
	{"tcp", 6641, false, ofCentral}, {"tcp", 6642, false, ofCentral}, {"tcp", 6643, false, ofCentral}, {"tcp", 6644, false, ofCentral},
}

const ofCentral = "OVN's databases, if this is one of ovn.central.nodes"

func (e *exam) checkPorts(ctx context.Context, r *report) string {
	if _, err := within(ctx, e, e.agent.Status); err == nil {
		return r.skip("a node without Weft; run 'weft doctor' on this one")
	}
	for _, l := range listeners {
		if err := e.bind(l.network, l.port); err != nil {
			record := r.warn
			if l.vital {
				record = r.fail
			}
			record(fmt.Sprint(strings.ToUpper(l.network), " port ", l.port), "it is in use, and Weft needs it for "+l.use,
				fmt.Sprintf("stop what 'ss -lnp --%s sport = %d' shows, or remove the tunnel device that has it", l.network, l.port))
		}
	}
	return "those that Weft listens on are free"
}

func (e *exam) bind(network string, port int) error {
	return namespaces.Do(e.Netns, func() (err error) {
		var socket io.Closer
		if address := fmt.Sprint(":", port); network == "udp" {
			socket, err = net.ListenPacket(network, address)
		} else {
			socket, err = net.Listen(network, address)
		}
		if err != nil {
			return err
		}
		return socket.Close()
	})
}

const portsBetweenNodes = "UDP 6081 between all nodes, TCP 6641 and 6642 from all to those of ovn.central.nodes, " +
	"and TCP 6643 and 6644 among those"

func (e *exam) checkFirewall(ctx context.Context, r *report) string {
	e.judgeFirewall(ctx, false, r)
	closed, _ := firewall.ClosedInputs(ctx, e.Netns) // The error is the same.
	for _, chain := range closed {
		r.warn(chain, "it drops what no rule accepts, and Weft does not open its own ports between nodes",
			"see that it accepts "+portsBetweenNodes)
	}
	return "nothing here blocks Weft; the network must pass " + portsBetweenNodes
}

func (e *exam) checkRoutes(_ context.Context, r *report) string {
	cluster, _ := e.Cluster()
	e.judgeDefaultRoutes(ipnet.Addrs(cluster.Ranges.PodCIDR), "", r)
	return "the node has a default route"
}
