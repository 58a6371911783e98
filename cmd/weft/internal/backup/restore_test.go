package backup

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

const (
	testVpc     = "kind: Vpc, metadata: {name: blue}, spec: {policyRoutes: [{match: typo}]}"
	testSubnet  = "kind: Subnet, metadata: {name: net}, spec: {vpc: blue, cidrBlock: 10.0.0.0/24}"
	testGateway = "kind: VpcEgressGateway, metadata: {namespace: test, name: %s}, spec: {vpc: blue}"
)

// tag is part of a stored format: see plan.Tag.
func tag(uid types.UID) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(uid))) }

func claim(uid types.UID) network.Record {
	return network.Record{Name: "egress-" + tag(uid) + "-external-0", Holder: network.HolderClaim}
}

func (c *testCluster) addPlan(uid types.UID, goodSpec string) {
	plan := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "weft-egress-" + tag(uid), Labels: map[string]string{egress.StoreLabel: "gateway"}},
		Data:       map[string]string{"gateway": fmt.Sprintf(`{"format": 1, "uid": %q, "replicas": [{"node": "node1"}]}`, uid), "spec": goodSpec},
	}
	c.must(c.builtin.CoreV1().ConfigMaps(testNamespace).Create(c.t.Context(), plan, metav1.CreateOptions{}))
}

// formerCluster has one of each thing that is saved.
func formerCluster(t *testing.T) *testCluster {
	c := newTestCluster(t, "former")
	c.addObject(testVpc + ", status: {appliedPolicyRoutes: [{match: good}]}")
	c.addObject(testSubnet)
	for i, name := range []string{"a", "b"} {
		c.addObject(testGateway, name)
		c.addRecord(claim(c.uid(name)), byte(10+i))
	}
	c.addPlan(c.uid("a"), `{"vpc": "good"}`)
	c.addPlan("blue:net:"+c.uid("blue"), "")
	c.addRecord(claim("blue:net:"+c.uid("blue")), 12)
	c.addRecord(c.podRecord("web", ""), 20)
	c.addRecord(c.podRecord("db-0", "db"), 21)
	c.addService("web", "", "192.0.2.1")
	c.addService("gateway-edge-1111", "edge", "192.0.2.2")
	for _, name := range []string{"weft-ovn-keys", "weft-ovn-node", sessionSecret} {
		c.addSecret(name, "former")
	}
	return c
}

func addresses(f *File) map[string]string {
	held := map[string]string{}
	for _, ip := range f.IPs {
		r, _ := network.DecodeRecord(&ip)
		held[ip.Name] = strings.TrimSpace(fmt.Sprint(ip.Spec.IPAddress, " ", r.PodUID, " ", r.Node))
	}
	for _, lb := range f.LoadBalancers {
		held[lb.key().String()] = network.Join(lb.Addresses)
	}
	return held
}

func expect[V comparable](t *testing.T, got, want map[string]V) {
	t.Helper()
	for key, value := range want {
		if got[key] != value {
			t.Errorf("%s is %v, want %v", key, got[key], value)
		}
	}
}

func TestRestoreFollowsHoldersToTheirNewUIDs(t *testing.T) {
	saved, c := formerCluster(t).backUp(), newTestCluster(t, "new")
	c.addObject(testVpc)
	c.addPod("web", "")
	c.must(c.builtin.AppsV1().StatefulSets("test").Create(t.Context(), &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db"}}, metav1.CreateOptions{}))
	// These came back before the restore, and each drew the other's address.
	for i, name := range []string{"b", "a"} {
		c.addObject(testGateway, name)
		c.addRecord(claim(c.uid(name)), byte(10+i))
	}
	c.addService("web", "", "192.0.2.2")
	c.addService("gateway-edge-2222", "edge", "192.0.2.1")
	c.restore(saved)

	now := c.backUp()
	want := map[string]string{
		claim("new-a").Name: "10.0.0.10", claim("new-b").Name: "10.0.0.11", claim("blue:net:new-blue").Name: "10.0.0.12",
		"web.test": "10.0.0.20 new-web node2", "db-0.test": "10.0.0.21", "Service/test/web": "192.0.2.1", "Gateway/test/edge": "192.0.2.2",
	}
	if got := addresses(now); !maps.Equal(got, want) {
		t.Errorf("the addresses are\n%v, want\n%v", got, want)
	}
	if plans := now.EgressPlans; len(plans) != 1 || plans[0].Name != "weft-egress-"+tag("new-a") ||
		!strings.Contains(plans[0].Data["spec"], "good") || strings.Contains(plans[0].Data["gateway"], "node1") {
		t.Errorf("the plans should hold a's last good spec and no replica: %v", plans)
	}
	if applied := fmt.Sprint(field(now.Objects[0], "status", "appliedPolicyRoutes")); !strings.Contains(applied, "good") {
		t.Errorf("the Vpc's last good policies are %s", applied)
	}
	if len(now.Objects) != len(saved.Objects) || len(now.Secrets) != len(saved.Secrets) {
		t.Errorf("there are %d objects and %d Secrets", len(now.Objects), len(now.Secrets))
	}
}

func TestRestoreTakesNothingFromItsHolder(t *testing.T) {
	saved, c := formerCluster(t).backUp(), newTestCluster(t, "new")
	c.addObject("kind: Vpc, metadata: {name: blue}, spec: {namespaces: [edited]}")
	// a cannot leave b's former address, because a pod that has lost its IP object runs with a's.
	c.addObject(testGateway, "a")
	c.addRecord(claim("new-a"), 11)
	c.addPod("stranger", "10.0.0.10")
	c.addPod("web", "10.0.0.99")
	c.addService("web", "", "192.0.2.9")
	c.addService("stranger", "", "192.0.2.1")
	c.addSecret("weft-ovn-keys", "new")
	c.addSecret(sessionSecret, "new")

	expect(t, c.restore(saved), map[string]Result{
		"Vpc/blue": Kept, "Subnet/net": Restored, "IP/" + claim("new-a").Name: Failed, "IP/" + claim("new-b").Name: Failed,
		"IP/web.test": Kept, "IP/db-0.test": Skipped, "Service/test/web": Failed, "Gateway/test/edge": Skipped,
		"Secret/weft/weft-ovn-keys": Kept, "Secret/weft/weft-ovn-node": Failed, "Secret/weft/" + sessionSecret: Kept,
	})
	expect(t, addresses(c.backUp()), map[string]string{
		claim("new-a").Name: "10.0.0.11", claim("new-b").Name: "", "web.test": "", "Service/test/web": "192.0.2.9", "Service/test/stranger": "192.0.2.1",
	})
}

func TestRestoreLeavesOutAddressesThatTheirSubnetHasLost(t *testing.T) {
	saved, c := formerCluster(t).backUp(), newTestCluster(t, "new")
	c.addObject("kind: Subnet, metadata: {name: net}, spec: {vpc: blue, cidrBlock: 10.9.0.0/24}")
	c.restore(saved)
	if now := c.backUp(); len(now.IPs) > 0 {
		t.Errorf("restored %v", addresses(now))
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	good := string(formerCluster(t).encoded())
	edited := func(from, to string) string { return strings.ReplaceAll(good, from, to) }
	for want, text := range map[string]string{
		"cut short":                 good[:len(good)/2],
		`its kind is "List"`:        `{"kind": "List"}`,
		"has format 2":              edited(`"format":1`, `"format":2`),
		"ipz: there is no such":     edited(`"ips"`, `"ipz"`),
		"is no network object":      edited(`"kind":"Vpc"`, `"kind":"ClusterRole"`),
		"is not one of Weft's":      edited(sessionSecret, "token"),
		"IP/web.test is damaged":    edited("10.0.0.20", "10.7.0.20"),
		"10.0.0.21 is held by IP/":  edited("10.0.0.20", "10.0.0.21"),
		"192.0.2.2 is held by":      edited("192.0.2.1", "192.0.2.2"),
		"read ConfigMap weft-egres": edited(`\"format\": 1`, `\"format\": 9`),
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWritesWaitUntilTheLeadersLeaseHasRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTestCluster(t, "new")
		leases := c.builtin.CoordinationV1().Leases(testNamespace)
		c.must(leases.Create(t.Context(), &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: controlplane.LeaseName}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("node1_x")},
		}, metav1.CreateOptions{}))
		lease := func() coordinationv1.LeaseSpec {
			lease, err := leases.Get(t.Context(), controlplane.LeaseName, metav1.GetOptions{})
			c.must(lease, err)
			return lease.Spec
		}
		started := time.Now()
		c.must(nil, c.withLeaderPaused(t.Context(), func(ctx context.Context) error {
			if held := lease(); time.Since(started) < kube.LeaseDuration || time.Since(held.RenewTime.Time) > renewPeriod {
				t.Errorf("it writes after %v, with the Lease renewed at %v", time.Since(started), held.RenewTime)
			}
			if err := c.withLeaderPaused(ctx, nil); err == nil || !strings.Contains(err.Error(), "another restore") {
				t.Errorf("a second restore gave %v", err)
			}
			return nil
		}))
		if holder := *lease().HolderIdentity; holder != "" {
			t.Errorf("%s still holds the Lease", holder)
		}
	})
}
