package datapath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
)

func expectError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one that says %q", err, words)
	}
}

func TestPortLifecycle(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigOptions{version: ovntest.Newest})
	r.addVPC("red", 1)
	n, a, b := r.nodes[0], r.addPod(0, "red", 1, 10), r.addPod(0, "red", 1, 20)
	r.settle()
	rows := func() string {
		return n.chassis.Run("ovs-vsctl", "--bare", "--columns=name", "find", "Interface", "external_ids:iface-id="+b.port.Name)
	}

	for words, change := range map[string]func(*Port){
		"interface absent":           func(p *Port) { p.Interface = "absent" },
		"not a veth":                 func(p *Port) { p.Interface = "lo" },
		"is not an Ethernet address": func(p *Port) { p.MAC = nil },
	} {
		bad := b.port
		change(&bad)
		expectError(t, n.dp.Attach(deadline(t), bad), words)
	}
	expectError(t, n.dp.WaitInstalled(deadline(t), "unknown"), "not attached")
	c := connectTCP(t, a, b, b.v4)
	must(t, n.dp.Attach(deadline(t), b.port))
	c.awaitFast(t, a, b)

	n.chassis.Run("ovs-vsctl", "del-port", rows(), "--", "remove", "Open_vSwitch", ".", "external_ids", "hostname")
	nstest.Eventually(t, func() error {
		if rows() == "" || !strings.Contains(n.chassis.Run("ovs-vsctl", "get", "Open_vSwitch", ".", "external_ids"), "hostname=node0") {
			return errors.New("the drift has not been repaired")
		}
		return nil
	})
	c.awaitFast(t, a, b)

	// The node's own port has both ends of its veth in one namespace.
	own := &pod{Host: n.Host, node: n, port: Port{
		Name: "own", Interface: "own-ovs", VPC: "red", MAC: net.HardwareAddr{2, 0, 0, 0, 1, 2}, Forwards: true,
	}}
	r.ovn.Nbctl("lsp-add", "red-1", "own", "--", "lsp-set-addresses", "own", own.port.MAC.String()+" 10.0.1.2")
	n.IP("link add own-ovs mtu 1442 type veth peer name own mtu 1442 address %s\naddr add 10.0.1.2/24 dev own\nlink set own up", own.port.MAC)
	must(t, n.dp.Attach(deadline(t), own.port))
	must(t, n.dp.WaitInstalled(deadline(t), "own"))
	connectTCP(t, a, own, netip.MustParseAddr("10.0.1.2")).awaitFast(t, a, own)

	// A veth can go before its port, and while no agent runs.
	n.stop()
	n.IP("link del %s", b.port.Interface)
	n.startAgent()
	for _, name := range []string{b.port.Name, b.port.Name, a.port.Name, "own"} {
		must(t, n.dp.Detach(deadline(t), name))
	}
	ports, err := n.dp.Ports(t.Context())
	must(t, err)
	links, err := filepath.Glob(filepath.Join(n.cfg.PinDir, "links", "*"))
	must(t, err)
	if uplinks := map[Kind]int{Kernel: 2, Userspace: 3}[n.dp.Kind()]; len(ports) != 0 || rows() != "" || len(links) != uplinks {
		t.Errorf("ports %v, rows %q and links %v remain; want only the uplink's %d links", ports, rows(), links, uplinks)
	}
}

func TestOpenExplainsBadSettings(t *testing.T) {
	t.Parallel()
	host := nstest.NewHost(t)
	host.IP("link add eth0 type veth peer name bare\naddr add 192.0.2.1/24 dev eth0")
	for words, cfg := range map[string]Config{
		"no device holds the node's address 192.0.2.9": {NodeAddress: netip.MustParseAddr("192.0.2.9")},
		"tunnel interface absent":                      {TunnelInterface: "absent"},
		"tunnel interface bare has no address":         {TunnelInterface: "bare"},
		"use at most 1442":                             {TunnelInterface: "eth0", MTU: 1443},
	} {
		cfg.Netns, cfg.OVSRunDir, cfg.Logger = host.Path, t.TempDir(), testLogger(t)
		_, err := Open(deadline(t), cfg)
		expectError(t, err, words)
	}
}

func TestUnreadableChoiceMeansOff(t *testing.T) {
	t.Parallel()
	for _, stored := range []string{"", `{"format": 2, "on": true}`} {
		d := &Datapath{cfg: Config{StateDir: t.TempDir(), FastPath: true}, log: testLogger(t), fast: fastPath{warnings: map[string]string{}}}
		must(t, os.WriteFile(d.choicePath(), []byte(stored), 0o600))
		if on, warnings := d.readChoice(), fmt.Sprint(d.fast.warnings); on || !strings.Contains(warnings, "cannot be read") {
			t.Errorf("with %q stored, on is %t and the warnings are %s", stored, on, warnings)
		}
	}
}
