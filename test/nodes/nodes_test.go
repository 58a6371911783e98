package nodes

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/test/testenv"
)

// machine is how the nodes of one run are set up.
type machine struct {
	kernel string
	// release starts the kernel's own version. It is empty for the newest.
	release     string
	commandLine string
	// prepare is a script that runs before a node joins, and prepared one that succeeds while its effect lasts.
	prepare, prepared string
}

func machines(t *testing.T) []machine {
	openPorts := strings.ReplaceAll(manual(t, "install.md", "Firewalls", "sh"), "10.0.0.0/24", "172.18.0.0/16")
	return []machine{
		{
			kernel: "6.1", release: "6.1.", commandLine: "ipv6.disable=1",
			// udev applies this to each new link.
			prepare:  "echo 'net.ipv4.conf.*.rp_filter = 1' >/etc/sysctl.d/90-strict.conf; systemctl restart systemd-sysctl",
			prepared: "test ! -e /proc/sys/net/ipv6 && grep -q 1 /proc/sys/net/ipv4/conf/ens3/rp_filter",
		},
		{
			kernel: "6.12", release: "6.12.",
			prepare:  "ufw allow 22,10250,10256/tcp\n" + openPorts + "ufw --force enable",
			prepared: "iptables -S FORWARD | grep -qx -e '-P FORWARD DROP' && iptables -S INPUT | grep -qx -e '-P INPUT DROP'",
		},
		{kernel: "newest"},
	}
}

func TestRealNodes(t *testing.T) {
	wanted := os.Getenv("WEFT_NODES_KERNEL")
	if wanted == "" {
		t.Skip("runs in 'make test-nodes'")
	}
	devices, err := net.Interfaces()
	must(t, err)
	if os.Getpid() != 1 || slices.ContainsFunc(devices, func(d net.Interface) bool { return d.Flags&net.FlagUp != 0 }) {
		t.Fatal("this needs namespaces of its own; run 'make test-nodes'")
	}
	chosen := slices.DeleteFunc(machines(t), func(m machine) bool { return wanted != "all" && wanted != m.kernel })
	if len(chosen) == 0 {
		t.Fatalf("there is no KERNEL=%s; choose 6.1, 6.12 or newest", wanted)
	}
	createNetwork(t)
	r := openRelease(t)
	d := makeDisks(t, r)
	for _, m := range chosen {
		t.Run(m.kernel, func(t *testing.T) { testCluster(t, m, r, d) })
	}
}

// cluster is two nodes. OVN's databases are on the first.
type cluster struct {
	node1, node2 *guest
}

func (c cluster) nodes() []*guest { return []*guest{c.node1, c.node2} }

func startCluster(t *testing.T, m machine, d disks) cluster {
	dir := t.TempDir()
	logs, err := filepath.Abs("../../bin/nodes-logs/" + m.kernel)
	must(t, err)
	must(t, os.RemoveAll(logs))
	t.Log("logs are in", logs)
	c := cluster{boot(t, 1, m, d, dir, logs), boot(t, 2, m, d, dir, logs)}
	startControlPlane(t, dir, logs)
	t.Cleanup(func() { holdIfFailed(t, c) })

	var joining errgroup.Group
	for _, g := range c.nodes() {
		g.awaitBoot(t)
		version := run(t, g.ssh("uname -r")...)
		t.Log(g.name, "runs Linux", version)
		if !strings.HasPrefix(version, m.release) {
			t.Fatal("that is not", m.kernel)
		}
		joining.Go(func() error {
			if _, err := try(g.ssh("set -e; " + m.prepare)...); err != nil {
				return err
			}
			return g.join(filepath.Join(dir, "pki/ca.crt"))
		})
	}
	must(t, joining.Wait())
	run(t, "kubectl", "create", "--filename", filepath.Join(testenv.Tools(), "gateway-api"))
	return c
}

// holdIfFailed keeps a failed cluster for an hour, if asked to.
func holdIfFailed(t *testing.T, c cluster) {
	if !t.Failed() || os.Getenv("WEFT_NODES_HOLD") == "" {
		return
	}
	t.Logf("holding the cluster until Ctrl-C. Enter this process's network namespace, then use KUBECONFIG=%s or:\n%s",
		os.Getenv("KUBECONFIG"), strings.Join(c.node1.ssh(""), " "))
	time.Sleep(time.Hour)
}

func testCluster(t *testing.T, m machine, r release, d disks) {
	c := startCluster(t, m, d)
	// Later steps build on a required one.
	require := func(name string, step func(*testing.T)) {
		if !t.Run(name, step) {
			t.FailNow()
		}
	}
	before := map[*guest][]string{}
	for _, g := range c.nodes() {
		before[g] = g.state(t)
	}

	t.Run("preflight", func(t *testing.T) { t.Log(run(t, c.node2.ssh("/opt/release/weft doctor --preflight")...)) })
	require("install", func(t *testing.T) { r.install(t, c.node1) })
	require("pods start", c.startWorkloads)
	t.Run("the nodes are real ones", func(t *testing.T) { c.checkNodes(t, m) })
	c.checkTraffic(t)
	t.Run("egress failover", c.checkEgressFailover)
	require("reboot", func(t *testing.T) {
		c.node1.reboot(t)
		c.awaitWorkloads(t)
		c.checkNodes(t, m)
		c.checkTraffic(t)
	})
	t.Run("uninstall", func(t *testing.T) {
		c.deleteWorkloads(t)
		r.uninstall(t)
		for _, g := range c.nodes() {
			g.expectState(t, before[g])
		}
	})
}
