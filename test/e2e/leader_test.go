package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

// leaderNode waits for a leader other than those given.
func leaderNode(c *Cluster, not ...lab.Host) (node lab.Host) {
	c.T.Helper()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: lab.Namespace, Name: "weft-leader"}}
	c.Await(lease, func() error {
		if lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "" {
			return errors.New("nobody leads")
		}
		name, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
		for _, other := range not {
			if name == string(other) {
				return fmt.Errorf("%s still leads", name)
			}
		}
		node = lab.Host(name)
		return nil
	})
	return node
}

// probeWithoutLoss keeps opening TCP connections until stop is called, which fails the test unless server answered all.
func probeWithoutLoss(c *Cluster, from Place, addr netip.Addr, port uint16, server string) (stop func()) {
	c.T.Helper()
	from.Reach("tcp", addr, port)
	// A SYN is repeated only once, so an outage fails a probe and a busy machine does not.
	from.Run("sysctl", "--write", "net.ipv4.tcp_syn_retries=1")
	ctx, cancel := context.WithCancel(c.T.Context())
	var probing sync.WaitGroup
	var failures []error
	probes := 0
	probing.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			probes++
			conn, reply, err := from.greet("tcp", netip.AddrPortFrom(addr, port), Patience)
			if err != nil {
				failures = append(failures, fmt.Errorf("at %s: %w", time.Now().Format(time.TimeOnly), err))
				continue
			}
			conn.Close()
			if reply.Server != server {
				failures = append(failures, fmt.Errorf("%s answered", reply.Server))
			}
		}
	})
	return func() {
		c.T.Helper()
		cancel()
		probing.Wait()
		if len(failures) > 0 || probes == 0 {
			c.T.Errorf("%d of %d probes from %s to %s failed: %v", len(failures), probes, from.Name, addr, errors.Join(failures...))
		}
	}
}

func TestLeaderRepairsDriftAndLeavesOthersRows(t *testing.T) {
	c := New(t)
	tenant := c.Tenant("drift", "10.44.0.0/24")
	c.CreatePod(tenant.Name, "client", On(lab.Node2))
	c.CreatePod(tenant.Name, "server", On(lab.Node3))
	client, server := c.AwaitPod(tenant.Name, "client"), servingPod(c, tenant.Name, "server")
	client.Reach("tcp", server.IPv4, 80)
	const foreign = "ip4.dst == 192.0.2.77"
	c.Nbctl("lr-policy-add", tenant.Name, "77", foreign, "drop")

	record := &kubeovnv1.IP{ObjectMeta: metav1.ObjectMeta{Name: network.PodRecordName(tenant.Name, "server")}}
	c.Must(c.Client.Delete(c.Context(), record))
	c.Update(server.Object, func() { server.Object.Annotations[network.AnnotationIPAddress] = "10.44.0.99" })
	c.Nbctl("ls-del", tenant.Subnet.Name)
	c.Eventually("the switch to return", func() error {
		_, err := c.Host(lab.Control).Try("ovn-nbctl", "--wait=hv", "get", "Logical_Switch", tenant.Subnet.Name, "name")
		return err
	})
	awaitAnswerFrom(c, client.Place, server.IPv4, server)
	c.Eventually("the address record and the annotation to return", func() error {
		c.Get(server.Object)
		if err := c.Client.Get(c.Context(), types.NamespacedName{Name: record.Name}, record); err != nil {
			return err
		}
		if address, annotated := record.Spec.IPAddress, server.Object.Annotations[network.AnnotationIPAddress]; address != server.IPv4.String() || annotated != address {
			return fmt.Errorf("the record has %q and the annotation %q", address, annotated)
		}
		return nil
	})
	if policies := c.Nbctl("lr-policy-list", tenant.Name); !strings.Contains(policies, foreign) {
		t.Errorf("another owner's policy is gone:\n%s", policies)
	}
}

// The user's entries on the default VPC come and go without harm to the generated ones.
func TestLeaderKeepsTheDefaultVpcWorking(t *testing.T) {
	c := Disruptive(t)
	namespace, tenant := c.Namespace("default-vpc"), c.Tenant("peer", "10.45.0.0/24")
	c.CreatePod(namespace, "client", On(lab.Node1))
	c.CreatePod(tenant.Name, "server", On(lab.Node2))
	client, server := c.AwaitPod(namespace, "client"), servingPod(c, tenant.Name, "server")
	outside, node := c.Host(lab.Outside), c.Host(lab.Node2)
	outside.Serve(7301)
	outside.Serve(7302)
	outside.Serve(7303)
	node.Serve(7301)
	stopOutside := probeWithoutLoss(c, client.Place, outside.IPv4, 7301, outside.Name)
	stopNode := probeWithoutLoss(c, client.Place, node.IPv4, 7301, node.Name)

	cluster := &kubeovnv1.Vpc{ObjectMeta: metav1.ObjectMeta{Name: network.DefaultVpc}}
	c.Get(cluster)
	original := cluster.Spec.DeepCopy()
	t.Cleanup(func() { c.Update(cluster, func() { cluster.Spec = *original }) })
	drop := func(port int) func(*kubeovnv1.VpcSpec) {
		return func(spec *kubeovnv1.VpcSpec) {
			spec.PolicyRoutes = []kubeovnv1.PolicyRoute{{Priority: 29500, Action: "drop", Match: fmt.Sprint("tcp.dst == ", port)}}
		}
	}
	client.Reach("tcp", outside.IPv4, 7302)
	editVpc(c, cluster, drop(7302))
	client.Blocked("tcp", outside.IPv4, 7302)
	editVpc(c, cluster, drop(7303))
	client.Reach("tcp", outside.IPv4, 7302)
	client.Blocked("tcp", outside.IPv4, 7303)

	c.Update(tenant.Vpc, func() {
		peerWith(network.DefaultVpc, "169.254.45.2/30", "10.16.0.0/16 via 169.254.45.1")(&tenant.Vpc.Spec)
	})
	editVpc(c, cluster, peerWith(tenant.Name, "169.254.45.1/30", "10.45.0.0/24 via 169.254.45.2"))
	awaitAnswerFrom(c, client.Place, server.IPv4, server)

	t.Log("the policy is removed while the leader is frozen, and it wakes deposed")
	frozen := leaderNode(c)
	thaw := c.Freeze(frozen, Agent)
	c.Update(cluster, func() { cluster.Spec.PolicyRoutes = nil })
	successor := leaderNode(c, frozen)
	client.Reach("tcp", outside.IPv4, 7303)
	thaw()
	c.Pod(namespace, "later", On(frozen))
	if writer := c.Nbctl("get", "NB_Global", ".", `external_ids:"weft:writer"`); !strings.Contains(writer, string(successor)+"_") {
		t.Errorf("the database's writer is %s, want %s", writer, successor)
	}
	client.Reach("tcp", outside.IPv4, 7303)
	stopOutside()
	stopNode()
}

func TestLeaderRebuildsALostDatabaseWithoutRenumbering(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	tenant := c.Tenant("wipe", "10.46.0.0/24")
	c.CreatePod(tenant.Name, "client", On(lab.Node1))
	c.CreatePod(tenant.Name, "server", On(lab.Node2))
	client, server := c.AwaitPod(tenant.Name, "client"), servingPod(c, tenant.Name, "server")
	client.Reach("tcp", server.IPv4, 80)
	before := c.Nbctl("get", "Logical_Router", tenant.Name, "_uuid")

	start := c.StopCentral()
	client.Reach("tcp", server.IPv4, 80)
	c.Host(lab.Control).Run("rm", "/var/lib/weft-ovn/ovnnb_db.db")
	c.RestartAgents(leaderNode(c))
	start()
	c.Eventually("the router to be rebuilt", func() error {
		after, err := c.Host(lab.Control).Try("ovn-nbctl", "get", "Logical_Router", tenant.Name, "_uuid")
		if err == nil && after == before {
			t.Fatal("the database was not lost")
		}
		return err
	})
	c.Nbctl("--wait=hv", "sync")
	awaitAnswerFrom(c, client.Place, server.IPv4, server)
}

func TestLeaderForgetsADeletedNode(t *testing.T) {
	c := Disruptive(t)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.Name("gone")}}
	c.Create(node)
	rows := func() string {
		return c.Sbctl("--columns=hostname", "list", "Chassis") + c.Nbctl("--columns=name", "list", "Logical_Switch_Port")
	}
	c.Eventually("the node's join port", func() error {
		_, err := c.Host(lab.Control).Try("ovn-nbctl", "get", "Logical_Switch_Port", network.NodeRecordName(node.Name), "name")
		return err
	})
	c.Sbctl("chassis-add", node.Name, "geneve", "172.18.0.99", "--", "set", "Chassis", node.Name, "hostname="+node.Name)
	c.Delete(node)
	c.Eventually("the node's rows to go", func() error {
		if left := rows(); strings.Contains(left, node.Name) {
			return fmt.Errorf("still there:\n%s", left)
		}
		return nil
	})
	// The pod collector would take a minute over the DaemonSets' pods.
	c.Kubectl("delete", "pods", "--namespace", lab.Namespace, "--field-selector", "spec.nodeName="+node.Name, "--force")
}

func TestPodsRegainTheirNetworkAfterAReboot(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	tenant := c.Tenant("reboot", "10.48.0.0/24")
	c.CreatePod(tenant.Name, "client", On(lab.Node3))
	c.CreatePod(tenant.Name, "server", On(lab.Node2))
	client, server := c.AwaitPod(tenant.Name, "client"), servingPod(c, tenant.Name, "server")
	client.Reach("tcp", server.IPv4, 80)
	c.StopNode(lab.Node3)()
	c.Await(client.Object, func() error {
		if status := client.Object.Status.ContainerStatuses; len(status) == 0 || status[0].RestartCount == 0 || status[0].State.Running == nil {
			return errors.New("the pod has not started again")
		}
		return nil
	})
	if reply := c.AwaitPod(tenant.Name, "client").Reach("tcp", server.IPv4, 80); reply.Client != client.IPv4 {
		t.Errorf("the pod came back as %s, and was %s", reply.Client, client.IPv4)
	}
}
