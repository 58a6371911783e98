package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

const backupWorkloads = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {terminationGracePeriodSeconds: 1, schedulingGates: [%s], containers: [{name: toolbox, image: weft.test/toolbox}]}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {type: LoadBalancer, selector: {app: db}, ports: [{port: 8080}]}
`

func balancerAddress(c *Cluster, namespace, name string) netip.Addr {
	return balancerAddresses(c, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})[0]
}

// withoutLeader runs lose while no agent leads, as a leader would put its IP objects back.
func withoutLeader(c *Cluster, lose func()) {
	hold := func(holder string) {
		c.Kubectl("patch", "--namespace", lab.Namespace, "lease/weft-leader", "--type=merge", "--patch",
			fmt.Sprintf(`{"spec": {"holderIdentity": %q, "leaseDurationSeconds": 3600}}`, holder))
	}
	hold("nobody")
	defer hold("")
	web := c.Host(lab.Outside).HTTPClient()
	for _, node := range lab.Nodes {
		c.Eventually(string(node)+" not to lead", func() error {
			metrics, err := agentEndpoint(web, node, "/metrics")
			if err == nil && !strings.Contains(metrics, "\nweft_leader 0") {
				return errors.New("it leads")
			}
			return err
		})
	}
	lose()
}

func TestBackupAndRestore(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	const port = 8080
	l, tenant, external := newLaptop(c), c.Tenant("saved", egressCIDR), c.External().Declare()
	restore := func(flags string) (results map[string]int) {
		var report struct{ Entries []struct{ Result string } }
		out := l.Run(l.shell("kubectl weft restore -f weft-backup.json -o json " + flags)...)
		c.Must(json.Unmarshal([]byte(out), &report))
		results = map[string]int{}
		for _, entry := range report.Entries {
			results[entry.Result]++
		}
		return results
	}

	// These take the first addresses and then go, so that a fresh draw differs from a restored one.
	early := external.Gateway(tenant.Name, "early", egressWholeTenant, tenant.Name, tenant.Subnet.Name)
	earlyService := c.Apply(tenant.Name, "{apiVersion: v1, kind: Service, metadata: {name: early}, spec: {type: LoadBalancer, ports: [{port: 1}]}}")[0]
	c.AwaitGateway(early)
	balancerAddress(c, tenant.Name, "early")
	running := c.Pod(tenant.Name, "running", On(lab.Node1))
	workloads := c.Apply(tenant.Name, fmt.Sprintf(backupWorkloads, ""))
	db, balancer := c.AwaitPod(tenant.Name, "db-0"), balancerAddress(c, tenant.Name, "db")
	c.Delete(early, earlyService)
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant, tenant.Name, tenant.Subnet.Name)
	egressAddress := external.SeenAs(running, external.Address(2))

	// Both now run on their last good state.
	good := []kubeovnv1.PolicyRoute{{Priority: 100, Match: "ip4.dst == 192.0.2.99", Action: kubeovnv1.ActionDrop}}
	c.Update(tenant.Vpc, func() { tenant.Vpc.Spec.PolicyRoutes = slices.Clone(good) })
	awaitGoodPolicies := func() {
		c.Await(tenant.Vpc, func() error {
			if applied := tenant.Vpc.Status.AppliedPolicyRoutes; len(applied) != 1 || applied[0].Match != good[0].Match {
				return fmt.Errorf("%+v is in force", applied)
			}
			return nil
		})
	}
	awaitGoodPolicies()
	c.Update(tenant.Vpc, func() { tenant.Vpc.Spec.PolicyRoutes[0].Match = "ip4.dst == typo" })
	c.Update(g, func() { g.Spec.ExternalSubnet = "typo" })

	l.Run(l.shell("kubectl weft backup")...)
	if info, err := os.Stat(filepath.Join(l.folder, "weft-backup.json")); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the backup is %v: %v", info, err)
	}
	if results := restore(""); results["restored"] != 0 || results["unchanged"] == 0 {
		t.Errorf("with nothing lost: %v", results)
	}

	sessionKey, formerUID := weftSecret(c, "weft-session-key")["v1"], g.UID
	c.Delete(workloads[0], workloads[1], db.Object)
	withoutLeader(c, func() {
		networks := []string{"vpc/" + tenant.Name, "subnet/" + tenant.Subnet.Name, "subnet/" + external.Subnet}
		for _, name := range networks {
			c.Kubectl("patch", name, "--type=merge", "--patch", `{"metadata": {"finalizers": null}}`)
		}
		c.Kubectl(append([]string{"delete"}, networks...)...)
		c.Delete(g)
		c.Kubectl("delete", "ips.kubeovn.io", "--selector", fmt.Sprintf("ovn.kubernetes.io/subnet in (%s, %s)", tenant.Subnet.Name, external.Subnet))
		c.Kubectl("delete", "--namespace", lab.Namespace, "configmaps", "--selector", "weftnet.io/egress-plan")
		c.Kubectl("delete", "--namespace", lab.Namespace, "secret/weft-session-key")
	})
	c.Eventually("the network to be gone", func() error {
		if switches := c.Nbctl("ls-list"); strings.Contains(switches, tenant.Subnet.Name) {
			return errors.New(switches)
		}
		return nil
	})
	// The workloads come back with other UIDs, and the pod waits for its network.
	c.Apply(tenant.Name, fmt.Sprintf(backupWorkloads, "{name: weft.test/restore}"))
	if drawn := balancerAddress(c, tenant.Name, "db"); drawn == balancer {
		t.Fatalf("the Service drew %s again by chance", drawn)
	}

	planned := restore("--dry-run")
	c.Must(c.gone(tenant.Vpc, g))
	if done := restore(""); done["restored"] != planned["restored"] || done["restored"] == 0 {
		t.Errorf("the dry run gave %v, and the restore %v", planned, done)
	}
	c.Kubectl("patch", "--namespace", tenant.Name, "pod/db-0", "--type=merge", "--patch", `{"spec": {"schedulingGates": null}}`)
	again := c.AwaitPod(tenant.Name, "db-0")
	if !slices.Equal(again.Addresses(), db.Addresses()) {
		t.Errorf("the StatefulSet's pod had %v, and has %v", db.Addresses(), again.Addresses())
	}
	again.Serve(port)
	running.Reach("tcp", again.IPv4, port)
	external.SeenAs(running, egressAddress)
	external.SeenAs(again, egressAddress)
	c.Host(lab.Outside).Reach("tcp", balancer, port)
	awaitGoodPolicies()
	c.Get(g)
	if g.UID == formerUID {
		t.Error("the gateway was not lost")
	}
	if !slices.Equal(weftSecret(c, "weft-session-key")["v1"], sessionKey) {
		t.Error("the session key is another")
	}
	if results := restore(""); results["restored"] != 0 {
		t.Errorf("the second restore gave %v", results)
	}
}
