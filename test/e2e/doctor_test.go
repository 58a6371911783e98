package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/lab"
)

// awaitDoctor waits for a report with a line that starts like each pattern, in which a space stands for several.
func awaitDoctor(c *Cluster, node lab.Host, patterns ...string) {
	c.T.Helper()
	var out string
	var exit error
	c.Eventually("weft doctor on "+string(node), func() error {
		out, exit = c.Host(node).Try("weft", "doctor", "--timeout=3s")
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(pattern, " ", " +")).MatchString(out) {
				return fmt.Errorf("%q is missing from\n%s", pattern, out)
			}
		}
		return nil
	})
	if failed := strings.Contains(out, "  failed  "); failed != (exit != nil) {
		c.T.Errorf("the exit status is %v after\n%s", exit, out)
	}
	c.T.Log(out)
}

// Other tests' gateways and BGP sessions come and go, so those checks are left out.
func TestDoctorPassesAWorkingNode(t *testing.T) {
	c := New(t)
	c.Pod(c.Tenant("doctor", "10.71.9.0/24").Name, "pod", On(lab.Node2))
	awaitDoctor(c, lab.Node2, "Open vSwitch ok", "OVN ok", "database lag ok", "tunnels ok .* 2 tunnels", "MTU ok .* 2 nodes",
		"maps ok", "drift ok", "leaked ports ok", "proxy ok answers", "CNI ok containerd", "forwarding ok .* came back", "ranges ok")
	if out, _ := c.Host(lab.Node2).Try("weft", "doctor", "--reach", "2001:db8::1"); !strings.Contains(out, "forwarded to 2001:db8::1, and came back") {
		t.Error(out)
	}
}

// The host control has a kubelet and a runtime, and no CNI.
func TestPreflightPassesANodeWithoutWeft(t *testing.T) {
	c := New(t)
	control := c.Host(lab.Control)
	if out := control.Run("weft", "doctor", "--preflight"); !strings.Contains(out, "runs plugins from /opt/cni/bin") {
		t.Error(out)
	}
	out, err := control.Try("weft", "doctor", "--preflight", "--pod-cidr", "172.18.0.0/20")
	if err == nil || !strings.Contains(out, "network.podCIDR: 172.18.0.0/20 overlaps the address 172.18.0.2/16 of eth0") {
		t.Errorf("got %v after\n%s", err, out)
	}
}

const idleGatewayOnNode1 = "replicas: 1, nodeSelector: [{matchLabels: {kubernetes.io/hostname: node1}}], selectors: [{podSelector: {matchLabels: {a: b}}}]"

// speakToSilentRouter gives node1 a BGP and a BFD session that nothing answers.
func speakToSilentRouter(c *Cluster) {
	conf := &kubeovnv1.BgpConf{ObjectMeta: metav1.ObjectMeta{Name: c.Name("silent")}, Spec: kubeovnv1.BgpConfSpec{
		LocalASN: 65001, PeerASN: 65000, Neighbours: []string{"172.18.0.1"}, BFD: kubeovnv1.BgpBFD{Enabled: true},
	}}
	c.Create(conf)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(lab.Node1)}}
	c.Update(node, func() { node.Labels["ovn.kubernetes.io/bgp"], node.Labels["weftnet.io/bgp-conf"] = "true", conf.Name })
	c.T.Cleanup(func() {
		c.Update(node, func() {
			delete(node.Labels, "ovn.kubernetes.io/bgp")
			delete(node.Labels, "weftnet.io/bgp-conf")
		})
	})
}

func TestDoctorNamesWhatIsBroken(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	awaitDoctor(c, lab.Node1, "node1: 0 failed")
	namespace := c.Namespace("doctor")
	external := c.External().Declare()
	c.AwaitGateway(external.Gateway(namespace, "out", idleGatewayOnNode1))

	c.Run("links", func(c *Cluster) {
		node2 := c.Host(lab.Node2)
		node2.Run("ip", "link", "set", "eth0", "mtu", "1400")
		c.T.Cleanup(func() { node2.Run("ip", "link", "set", "eth0", "mtu", "1500") })
		c.Unplug(lab.Node3, "eth0")
		c.Unplug(lab.Node1, "eth1")
		awaitDoctor(c, lab.Node1, "MTU failed node2:", "tunnels failed node3:", "uplinks failed gateway "+namespace+"/out:")
	})
	c.Run("peers and OVN", func(c *Cluster) {
		speakToSilentRouter(c)
		c.Nbctl("lr-policy-add", "ovn-cluster", "7", "tcp.dst == 7", "drop")
		c.T.Cleanup(func() { c.Nbctl("lr-policy-del", "ovn-cluster", "7", "tcp.dst == 7") })
		c.Freeze(lab.Control, Northd)
		awaitDoctor(c, lab.Node1, "BGP failed 172.18.0.1:", "BFD failed 172.18.0.1:", "database lag failed ovn-northd:", "drift warning Vpc/ovn-cluster:")
	})
	awaitDoctor(c, lab.Node1, "node1: 0 failed")
}

func TestCLIWorksWithoutTheAPIServer(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	node := c.Host(lab.Node2)
	for _, socket := range []string{agentapi.DefaultSocket, agentapi.DefaultProxySocket} {
		if mode := node.Run("stat", "--format=%a %U", socket); mode != "600 root" {
			t.Errorf("%s has %s", socket, mode)
		}
	}
	c.Freeze(lab.Control, APIServer)
	for _, command := range []string{
		"status", "vpc", "routes ovn-cluster", "pods", "fastpath status", "egress", "bfd", "bgp", "services", "topology",
		"gateways", "http routes", "http explain http://a.test",
	} {
		c.Weft(lab.Node2, strings.Fields(command)...)
	}
	awaitDoctor(c, lab.Node2, "agent failed API server:", "tunnels ok", "drift ok")
}
