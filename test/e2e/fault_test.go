package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

// faultSuite keeps one workload through every fault.
type faultSuite struct {
	*workload
	// whole outlasts the trials, and owns the workload.
	whole *Cluster
	fresh state
	// routed are the addresses of a Service with an HTTPRoute, if the suite has one.
	routed []netip.AddrPort
}

// A trial is one fault under load, with a change made while it lasts.
type trial struct {
	*Cluster
	*faultSuite
	load *load
	// made is what change has created.
	made []client.Object
}

// A fault happens, is mended, and says which flows it may have ended.
type fault struct {
	name   string
	inject func(*trial) excuse
	// renews says that the fault rightly gives node3 another state, whose rows the later wipe compares with fresh ones.
	renews bool
}

var faults = []fault{
	{name: "agent killed", inject: (*trial).killAgent},
	{name: "leader killed in mid-change", inject: (*trial).killLeader},
	{name: "leader frozen past its lease", inject: (*trial).freezeLeader},
	{name: "API server away", inject: (*trial).loseAPIServer},
	{name: "northbound database restarted", inject: restarting(lab.Control, Northbound)},
	{name: "southbound database restarted", inject: restarting(lab.Control, Southbound)},
	{name: "ovn-northd restarted", inject: restarting(lab.Control, Northd)},
	{name: "ovn-controller restarted", inject: restarting(lab.Node2, OVNController)},
	{name: "switch database restarted", inject: restarting(lab.Node2, SwitchDatabase)},
	{name: "ovs-vswitchd restarted", inject: restarting(lab.Node2, VSwitch)},
	{name: "switch's pod replaced", inject: (*trial).replaceSwitch},
	{name: "rows changed by hand", inject: (*trial).editRows},
	{name: "links changed by hand", inject: (*trial).editLinks},
	{name: "maps changed by hand", inject: (*trial).editMaps},
	{name: "node partitioned", inject: (*trial).partitionNode},
	{name: "node rebooted", inject: (*trial).rebootNode},
	{name: "node removed", inject: (*trial).removeNode, renews: true},
	{name: "southbound database wiped", inject: (*trial).wipeSouthbound},
	{name: "northbound database wiped", inject: (*trial).wipeNorthbound},
}

func TestFaults(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	s := &faultSuite{workload: newWorkload(c), whole: c}
	s.routeService(c)
	s.fresh = steadyState(c)
	for _, f := range faults {
		s.try(c, f)
		if t.Failed() {
			s.fresh = steadyState(c) // Or the next would be blamed for the same.
		}
	}
	c.Run("Raft", func(c *Cluster) {
		growCentral(c)
		clustered := &faultSuite{workload: s.workload, routed: s.routed, fresh: steadyState(c)}
		clustered.try(c, fault{name: "leading member lost", inject: (*trial).loseRaftLeader})
		clustered.try(c, fault{name: "first member's disk lost", inject: (*trial).loseRaftDisk})
		clustered.try(c, fault{name: "all southbound members wiped", inject: wipingRaft(Southbound, "sb")})
		clustered.try(c, fault{name: "all northbound members wiped", inject: wipingRaft(Northbound, "nb")})
	})
	// Both databases have now started from nothing.
	awaitState(c, s.fresh)
}

func (s *faultSuite) try(c *Cluster, f fault) {
	c.Run(f.name, func(c *Cluster) {
		t := &trial{Cluster: c, faultSuite: s, load: s.start(c)}
		excused := f.inject(t)
		t.awaitChange()
		c.Delete(t.made...)
		c.AwaitGateway(s.egress)
		if f.renews {
			before := s.fresh
			// A Subnet's status follows its addresses later than two readings are apart.
			c.Eventually("the Subnets' counts to return", func() error {
				now := state{}
				err := now.addAddresses(c)
				return errors.Join(err, now.only("Subnet").differences(before.only("Subnet")))
			})
			s.fresh = steadyState(c)
			c.Must(ofRemainingNodes(s.fresh).differences(ofRemainingNodes(before)))
		}
		s.awaitRoute(c)
		awaitState(c, s.fresh)
		pause := t.load.survives(excused)
		c.T.Logf("the longest pause of a flow that had to survive: %s; others that ended: %q", pause, t.load.lost())
		egressOnlyFrom(c, t.load.egress, s.external.Address(1), s.external.Address(2), lab.Node1.IPv4().String())
	})
}

// routeService also makes the nodes' state independent of earlier tests: a node keeps what it sets up for its first routed Service until it reboots.
func (s *faultSuite) routeService(c *Cluster) {
	if !servicesInBPF(c) {
		return
	}
	c.Apply(s.tenant.Name, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: routed}
spec: {selector: {app: web}, ipFamilyPolicy: RequireDualStack, ports: [{port: 80, targetPort: %d}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: routed}
spec:
  parentRefs: [{group: "", kind: Service, name: routed}]
  rules:
  - filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: route, value: routed}]}}]
    backendRefs: [{name: routed, port: 80}]
`, gatewayBackendPort))
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.tenant.Name, Name: "routed"}}
	c.Get(service)
	s.routed = clusterIPsOf(service)
	s.awaitRoute(c)
}

func (s *faultSuite) awaitRoute(c *Cluster) {
	for _, pod := range s.pods {
		for _, to := range s.routed {
			awaitAnswer(c, pod, to, "/", "200 [routed]")
		}
	}
}

// followsCoreDNS matches what differs once a pod of CoreDNS has moved from node3.
var followsCoreDNS = regexp.MustCompile(`coredns|: (a sandbox|link w[op] UP|-ingress|-egress)$`)

func ofRemainingNodes(s state) state {
	part := s.only(string(lab.Node1), string(lab.Node2))
	maps.DeleteFunc(part, func(line string, _ int) bool { return followsCoreDNS.MatchString(line) })
	return part
}

// change asks for a Subnet, a Service and two pods that need addresses, and does not wait.
func (t *trial) change() {
	subnet := &kubeovnv1.Subnet{ObjectMeta: metav1.ObjectMeta{Name: t.Name("added")}, Spec: kubeovnv1.SubnetSpec{Vpc: t.tenant.Name, CIDRBlock: "10.31.0.0/24"}}
	t.Create(subnet)
	t.made = []client.Object{
		serviceSite{namespace: t.tenant.Name}.service(t.Cluster, "added", selectingPod(string(lab.Node2))),
		t.CreatePod(t.tenant.Name, "added1", On(lab.Node1)), t.CreatePod(t.tenant.Name, "added2", On(lab.Node2)), subnet,
	}
}

func (t *trial) awaitChange() {
	t.AwaitCondition(t.made[3], "Ready", metav1.ConditionTrue)
	to := clusterIPsOf(t.made[0].(*corev1.Service))[0]
	for _, name := range []string{"added1", "added2"} {
		t.AwaitPod(t.tenant.Name, name).Reach("tcp", to.Addr(), to.Port())
	}
	t.Must(state{}.addAddresses(t.Cluster))
}

// kill ends a daemon without warning, makes the change, and waits for the daemon's successor.
func (t *trial) kill(h lab.Host, process Process) {
	before := t.Host(h).Run("pgrep", "--full", string(process))
	t.Signal(h, process, "KILL")
	if t.made == nil {
		t.change()
	}
	t.Eventually("a new "+string(process), func() error {
		now, err := t.Host(h).Try("pgrep", "--full", string(process))
		if err == nil && now == before {
			return errors.New("the old one runs")
		}
		return err
	})
}

func restarting(h lab.Host, process Process) func(*trial) excuse {
	return func(t *trial) excuse {
		t.kill(h, process)
		if process == VSwitch {
			return through(h)
		}
		return nobody
	}
}

func (t *trial) replaceSwitch() excuse {
	t.change()
	t.RestartOVS(lab.Node2)
	return through(lab.Node2)
}

func (t *trial) killAgent() excuse {
	victim := lab.Node2
	if livingLeader(t.Cluster) == victim {
		victim = lab.Node3
	}
	t.kill(victim, Agent)
	return nobody
}

// holdLeaderInMidChange returns once the leader has stored new addresses and cannot commit their rows.
func (t *trial) holdLeaderInMidChange() (leader lab.Host, release func()) {
	leader, release = livingLeader(t.Cluster), t.Freeze(lab.Control, Northbound)
	// One transaction is all that the leader sends to a silent database, so its first change must be the pod.
	early := t.CreatePod(t.tenant.Name, "early", On(lab.Node1))
	t.Await(&kubeovnv1.IP{ObjectMeta: metav1.ObjectMeta{Name: network.PodRecordName(t.tenant.Name, early.Name)}}, func() error { return nil })
	t.change()
	t.made = append(t.made, early)
	return leader, release
}

func (t *trial) killLeader() excuse {
	leader, release := t.holdLeaderInMidChange()
	t.kill(leader, Agent)
	release()
	return nobody
}

func (t *trial) freezeLeader() excuse {
	leader, release := t.holdLeaderInMidChange()
	thaw := t.Freeze(leader, Agent)
	release()
	successor := leaderNode(t.Cluster, leader)
	t.AwaitCondition(t.made[3], "Ready", metav1.ConditionTrue)
	if t.load.egress.Holders() > 1 {
		t.T.Errorf("only the agent on %s is frozen, and the outside saw an address move", leader)
	}
	thaw()
	t.awaitChange()
	if writer := t.Nbctl("get", "NB_Global", ".", `external_ids:"weft:writer"`); !strings.Contains(writer, string(successor)+"_") {
		t.T.Errorf("the database's writer is %s, want %s", writer, successor)
	}
	return nobody
}

// loseAPIServer lasts until the leader has given up, and ends with a restart, which breaks every watch.
func (t *trial) loseAPIServer() excuse {
	leader := livingLeader(t.Cluster)
	t.change()
	t.Signal(lab.Control, APIServer, "STOP")
	restart := t.undo(func() {
		t.Signal(lab.Control, APIServer, "KILL")
		t.Eventually("the API server", func() error {
			_, err := lab.Output(t.Lab.Kubectl(t.Context(), "get", "--raw", "/readyz"))
			return err
		})
	})
	web := t.Host(lab.Outside).HTTPClient()
	t.Eventually("the leader to step down", func() error {
		metrics, err := agentEndpoint(web, leader, "/metrics")
		if err == nil && !strings.Contains(metrics, "\nweft_leader 0") {
			return errors.New("it leads")
		}
		return err
	})
	t.load.survives(nobody)
	restart()
	return nobody
}

func (t *trial) partitionNode() excuse {
	victim := livingLeader(t.Cluster)
	plug := t.Unplug(victim, "eth0")
	t.change()
	leaderNode(t.Cluster, victim)
	t.AwaitCondition(t.made[3], "Ready", metav1.ConditionTrue)
	t.load.survives(through(victim))
	plug()
	// The node's own connections have only paused, but for those at an address that another node has taken.
	return func(f *flow) bool {
		return f.replica == victim || through(victim)(f) && (f.proxied || f.is("HTTP"))
	}
}

func (t *trial) rebootNode() excuse {
	const victim = 2
	pod := t.pods[victim].Object
	start := t.StopNode(lab.Nodes[victim])
	t.change()
	t.awaitChange()
	t.load.survives(through(lab.Nodes[victim]))
	start()
	t.Await(pod, func() error {
		if status := pod.Status.ContainerStatuses; len(status) == 0 || status[0].RestartCount == 0 || status[0].State.Running == nil {
			return errors.New("the pod has not started again")
		}
		return nil
	})
	t.awaitPod(t.whole, victim)
	return through(lab.Nodes[victim])
}

func (t *trial) removeNode() excuse {
	const victim = 2
	node := lab.Nodes[victim]
	start := t.StopNode(node)
	t.change()
	t.Delete(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(node)}})
	// The pod collector would take a minute over these.
	t.Kubectl("delete", "pods", "--all-namespaces", "--field-selector", "spec.nodeName="+string(node), "--force")
	t.Eventually("nothing to speak of the node", func() error {
		s := state{}
		err := errors.Join(s.addAddresses(t.Cluster), s.addNorthbound(t.Cluster), s.addSouthbound(t.Cluster))
		for line := range s {
			// A Service of the workload is called after the node too.
			if strings.Contains(line, string(node)) && !strings.Contains(line, "Load_Balancer") {
				return errors.New(line)
			}
		}
		return err
	})
	t.awaitChange()
	t.load.survives(through(node))
	start()
	t.createPod(t.whole, victim)
	t.awaitPod(t.whole, victim)
	t.Must(t.Lab.WaitReady(t.Context()))
	return through(node)
}

// wipeSouthbound has every chassis register and claim its ports again, so HTTP requests may time out.
func (t *trial) wipeSouthbound() excuse {
	before := t.Sbctl("get", "SB_Global", ".", "_uuid")
	t.Must(os.Remove(lab.Dir + "/control/lib/weft-ovn/ovnsb_db.db"))
	t.kill(lab.Control, Southbound)
	t.awaitChange()
	if t.Sbctl("get", "SB_Global", ".", "_uuid") == before {
		t.T.Fatal("the database was not lost")
	}
	return func(f *flow) bool { return f.is("HTTP") }
}

// wipeNorthbound may end HTTP requests, which the proxy gives up after a time, and no connection.
func (t *trial) wipeNorthbound() excuse {
	before := t.Nbctl("get", "Logical_Router", t.tenant.Name, "_uuid")
	t.Must(os.Remove(lab.Dir + "/control/lib/weft-ovn/ovnnb_db.db"))
	t.kill(lab.Control, Northbound)
	t.awaitChange()
	if t.Nbctl("get", "Logical_Router", t.tenant.Name, "_uuid") == before {
		t.T.Fatal("the database was not lost")
	}
	return func(f *flow) bool { return f.is("HTTP") }
}
