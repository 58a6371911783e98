package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// The cluster's address ranges, as the chart takes them.
const (
	PodCIDR     = "10.16.0.0/16,fd00:10:16::/112"
	JoinCIDR    = "100.64.0.0/16,fd00:100:64::/112"
	ServiceCIDR = "10.96.0.0/12,fd00:10:96::/112"
	// DNSAddress is the ClusterIP of CoreDNS.
	DNSAddress = "10.96.0.10"
)

// Host names a machine of the lab.
type Host string

// The lab's hosts.
const (
	Node1   Host = "node1"
	Node2   Host = "node2"
	Node3   Host = "node3"
	Control Host = "control"
	Outside Host = "outside"
)

var (
	// Nodes are the hosts that Kubernetes knows.
	Nodes = []Host{Node1, Node2, Node3}
	hosts = []Host{Outside, Control, Node1, Node2, Node3}

	hostNumbers = map[Host]int{Outside: 1, Control: 2, Node1: 11, Node2: 12, Node3: 13}

	// InternetIPv4 and InternetIPv6 belong to Outside and lie on neither of the lab's networks.
	InternetIPv4 = netip.MustParseAddr("198.51.100.1")
	InternetIPv6 = netip.MustParseAddr("2001:db8::1")
)

// ParseHost checks a host's name.
func ParseHost(name string) (Host, error) {
	if !slices.Contains(hosts, Host(name)) {
		return "", fmt.Errorf("the lab has no host %q; it has node1, node2, node3, control and outside", name)
	}
	return Host(name), nil
}

// IPv4 returns the host's address on eth0.
func (h Host) IPv4() netip.Addr { return underlay.prefixes(h)[0].Addr() }

// IPv6 returns the host's address on eth0.
func (h Host) IPv6() netip.Addr { return underlay.prefixes(h)[1].Addr() }

func (h Host) isNode() bool  { return slices.Contains(Nodes, h) }
func (h Host) netns() string { return netnsPrefix + string(h) }

// path returns a file under the host's folder.
func (h Host) path(elem ...string) string {
	return filepath.Join(append([]string{Dir, string(h)}, elem...)...)
}

const (
	netnsDir    = "/run/netns/"
	netnsPrefix = "weft-lab-"
	// fabric is the namespace that holds the two switches.
	fabric = netnsPrefix + "fabric"
)

type network struct {
	bridge, device string
	octet          int
}

var (
	underlay = network{bridge: "underlay", device: "eth0", octet: 18}
	external = network{bridge: "external", device: "eth1", octet: 17}
)

func (n network) prefixes(h Host) [2]netip.Prefix {
	return [2]netip.Prefix{
		netip.MustParsePrefix(fmt.Sprintf("172.%d.0.%d/16", n.octet, hostNumbers[h])),
		netip.MustParsePrefix(fmt.Sprintf("fd00:172:%d::%d/64", n.octet, hostNumbers[h])),
	}
}

// port is the switch's end of the host's cable.
func (n network) port(h Host) string { return string(h) + "-" + n.device }

func (h Host) networks() []network {
	if h == Control {
		return []network{underlay}
	}
	return []network{underlay, external}
}

func createFabric(ctx context.Context) error {
	if _, err := Output(exec.CommandContext(ctx, "ip", "netns", "add", fabric)); err != nil {
		return err
	}
	// Where br_netfilter is loaded, new namespaces would filter bridged packets.
	quiet := exec.CommandContext(ctx, "ip", "netns", "exec", fabric, "sysctl", "-e", "net.ipv6.conf.default.disable_ipv6=1",
		"net.bridge.bridge-nf-call-iptables=0", "net.bridge.bridge-nf-call-ip6tables=0")
	if _, err := Output(quiet); err != nil {
		return err
	}
	return ipBatch(ctx, fabric,
		"link add "+underlay.bridge+" up type bridge mcast_snooping 0",
		"link add "+external.bridge+" up type bridge mcast_snooping 0")
}

// plug gives the host a network namespace, cables and addresses.
func (h Host) plug(ctx context.Context) error {
	if _, err := Output(exec.CommandContext(ctx, "ip", "netns", "add", h.netns())); err != nil {
		return err
	}
	var cables []string
	setup := []string{"link set lo up"}
	for _, n := range h.networks() {
		cables = append(cables, fmt.Sprintf("link add %s up master %s type veth peer name %s address 02:00:ac:%02x:00:%02x netns %s",
			n.port(h), n.bridge, n.device, n.octet, hostNumbers[h], h.netns()))
		setup = append(setup, "link set "+n.device+" up")
		// The external network's addresses are for egress gateways, so nodes take none.
		if n == underlay || h == Outside {
			p := n.prefixes(h)
			setup = append(setup,
				fmt.Sprintf("address add %s dev %s", p[0], n.device),
				fmt.Sprintf("address add %s dev %s nodad", p[1], n.device))
		}
	}
	if h == Outside {
		setup = append(setup, fmt.Sprintf("address add %s dev lo", InternetIPv4), fmt.Sprintf("address add %s dev lo", InternetIPv6))
	} else {
		setup = append(setup, fmt.Sprintf("route add default via %s", Outside.IPv4()), fmt.Sprintf("route add ::/0 via %s", Outside.IPv6()))
	}
	if err := ipBatch(ctx, fabric, cables...); err != nil {
		return err
	}
	return ipBatch(ctx, h.netns(), setup...)
}

// silence takes the host's cables off the switches. They keep their carrier, so the host cannot notice and warn anyone.
func (h Host) silence(ctx context.Context) error { return h.eachCable(ctx, "link set %s nomaster") }

// unplug removes the cables itself, because a namespace lingers while anything holds it.
func (h Host) unplug(ctx context.Context) error {
	return errors.Join(h.eachCable(ctx, "link delete %s"), deleteNetns(ctx, h.netns()))
}

// eachCable runs an ip command, in one batch, on the switch's end of each cable that the host has.
func (h Host) eachCable(ctx context.Context, format string) error {
	var lines []string
	for _, n := range h.networks() {
		if ipBatch(ctx, fabric, "link show "+n.port(h)) == nil {
			lines = append(lines, fmt.Sprintf(format, n.port(h)))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return ipBatch(ctx, fabric, lines...)
}

// SetCarrier plugs or pulls the cable of a host's eth0 or eth1, at the switch.
func (h Host) SetCarrier(ctx context.Context, device string, up bool) error {
	state := "down"
	if up {
		state = "up"
	}
	return ipBatch(ctx, fabric, fmt.Sprintf("link set %s %s", network{device: device}.port(h), state))
}

func deleteNetns(ctx context.Context, name string) error {
	if !exists(netnsDir + name) {
		return nil
	}
	_, err := Output(exec.CommandContext(ctx, "ip", "netns", "delete", name))
	return err
}

func ipBatch(ctx context.Context, netns string, lines ...string) error {
	cmd := exec.CommandContext(ctx, "ip", "-n", netns, "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	_, err := Output(cmd)
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
