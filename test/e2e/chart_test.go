package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/test/lab"
)

// A second OVN, which no agent uses, grows from one node to three.
func TestChartCentralGrowsIntoACluster(t *testing.T) {
	c := New(t)
	namespace := c.Namespace("central")
	storage := "/var/lib/" + namespace
	t.Cleanup(func() {
		for _, node := range lab.Nodes {
			c.Host(node).Run("rm", "-rf", storage)
		}
	})
	for _, name := range []string{"weft-ovn-northbound", "weft-ovn-southbound"} {
		c.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: weftSecret(c, name)})
	}
	identity := ovnIdentity(c, weftSecret(c, "weft-ovn-leader"))
	// Pods are replaced by hand, as the DaemonSet's strategy asks.
	install := func(nodes ...lab.Host) {
		args := []string{"template", "weft", lab.ChartDir, "--namespace", namespace, "--show-only", "templates/central.yaml",
			"--set", "apiServer.host=unused,ovn.central.resources=null,ovn.central.storagePath=" + storage}
		for i, node := range nodes {
			args = append(args, "--set", fmt.Sprintf("ovn.central.nodes[%d].name=%s,ovn.central.nodes[%[1]d].address=%[3]s", i, node, node.IPv4()))
		}
		manifest, err := lab.Output(c.Lab.Helm(c.Context(), args...))
		c.Must(err)
		c.Apply(namespace, manifest)
	}
	pods := func(count int) []*Pod { return c.AwaitPods(namespace, nameLabel, "weft-ovn-central", count) }
	nbctl := func(through []lab.Host, args ...string) (out string) {
		var remotes []string
		for _, node := range through {
			remotes = append(remotes, fmt.Sprintf("ssl:%s:6641", node.IPv4()))
		}
		c.Eventually("ovn-nbctl "+strings.Join(args, " "), func() (err error) {
			out, err = c.Host(lab.Control).Try(slices.Concat([]string{"ovn-nbctl", "--timeout=20", "--db=" + strings.Join(remotes, ",")}, identity, args)...)
			return err
		})
		return out
	}

	install(lab.Node1)
	nbctl(lab.Nodes[:1], "--wait=sb", "--may-exist", "ls-add", "first")
	single := pods(1)[0]

	install(lab.Nodes...)
	pods(3)
	c.Delete(single.Object)
	for i := range lab.Nodes {
		nbctl(lab.Nodes[i:i+1], "--no-leader-only", "wait-until", "Logical_Switch", "first")
	}
	nbctl(lab.Nodes, "--wait=sb", "sync")
	// Two members are a majority, so the third may still be joining.
	awaitRaft(c, lab.Nodes)
	for _, node := range lab.Nodes {
		for _, database := range []string{"nb", "sb"} {
			if status, err := raftStatus(c, node, database); !strings.Contains(status, " at ssl:") || strings.Contains(status, "tcp:") {
				t.Errorf("not every Raft link has TLS: %v\n%s", err, status)
			}
		}
	}
}

func TestHelmWaitEndsAndLeavesTheSwitchesRunning(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	before := switchesAndKeys(c)
	wantOutdated := func(want int) {
		t.Helper()
		c.Eventually(fmt.Sprint(want, " outdated pods"), func() error {
			pods := c.Kubectl("get", "pods", "--namespace", lab.Namespace, "--selector", "weftnet.io/outdated", "--output", "name")
			if len(strings.Fields(pods)) != want {
				return fmt.Errorf("they are %q", pods)
			}
			return nil
		})
		wantUntouched(c, before)
	}
	rollBack := c.undo(func() { c.Helm("rollback", "weft", "--wait") })
	c.Helm("upgrade", "weft", lab.ChartDir, "--reuse-values", "--force-conflicts", "--wait", "--set", "ovs.resources.requests.memory=65Mi")
	wantOutdated(len(lab.Nodes))
	rollBack()
	wantOutdated(0)
}
