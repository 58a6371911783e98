package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/garp"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

// failoverRig is a gateway on node2 and node3, with its pods and their open connections on node1.
type failoverRig struct {
	*Cluster
	tenant   Tenant
	external *External
	gateway  *kubeovnv1.VpcEgressGateway
	pods     []*Pod
	streams  []*Stream
	sources  *Sources
	// victim is home to the first address, and hosts the bfdPort.
	victim, survivor lab.Host
}

func newFailoverRig(c *Cluster, replicas int) *failoverRig {
	r := &failoverRig{Cluster: c, tenant: c.Tenant("failover", egressCIDR), external: c.External().Declare()}
	r.sources = r.external.Record()
	r.gateway = r.external.Gateway(r.tenant.Name, "gateway", egressWholeTenant+"replicas: %d, externalIPs: [%q, %q], bfd: {%s}, "+
		"nodeSelector: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node2, node3]}]}]",
		r.tenant.Name, r.tenant.Subnet.Name, replicas, r.external.Address(1), r.external.Address(2), egressTimers)
	r.pods = egressPods(c, r.tenant.Name, replicas, lab.Node1)
	c.AwaitGateway(r.gateway)
	r.victim, r.survivor = lab.Node2, lab.Node3
	if c.EgressView(lab.Node2, r.gateway).Addresses[0].Home != string(r.victim) {
		r.victim, r.survivor = r.survivor, r.victim
	}
	c.Update(r.tenant.Vpc, func() {
		there := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: string(r.victim)}}
		r.tenant.Vpc.Spec.BFDPort = &kubeovnv1.BFDPort{Enabled: true, IP: "10.255.255.255", NodeSelector: there}
	})
	c.Update(r.gateway, func() { r.gateway.Spec.BFD.Enabled = true })
	c.AwaitGateway(r.gateway)
	egressAwaitSessions(c, r.tenant.Name, 2*replicas, lab.Nodes...)
	for _, pod := range r.pods {
		for _, server := range Internet {
			r.streams = append(r.streams, pod.Stream(server, r.external.Port))
		}
	}
	r.heldBy(r.victim)
	return r
}

// heldBy waits until node alone has the first address, and checks that every pod kept its address and its connections.
func (r *failoverRig) heldBy(node lab.Host) {
	r.T.Helper()
	r.Eventually(fmt.Sprint(node, " to hold the first address"), func() error {
		if view := r.EgressView(node, r.gateway); view.Addresses[0].Holder != string(node) {
			return fmt.Errorf("it sees %+v", view)
		}
		return nil
	})
	for i, pod := range r.pods {
		r.external.SeenAs(pod, r.external.Address(1+i))
	}
	egressEcho(r.Cluster, r.streams...)
	r.oneMACAnswers()
	egressOnlyFrom(r.Cluster, r.sources, r.external.Address(1), r.external.Address(2))
}

// oneMACAnswers waits for five answers in a row from one MAC, to queries that a second holder would have answered too.
func (r *failoverRig) oneMACAnswers() {
	r.T.Helper()
	var link *garp.Link
	r.Must(lab.Outside.Netns().Do(func() (err error) {
		link, err = garp.Open(netns.None(), "eth1")
		return err
	}))
	defer link.Close()
	answers := make(chan garp.Answer, 1024)
	link.Listen(func(a garp.Answer) {
		select {
		case answers <- a:
		default:
		}
	})
	addrs, err := network.ParseAddrPair(r.external.Address(1))
	r.Must(err)
	for _, addr := range addrs {
		var macs []string
		r.Eventually("one MAC to answer for "+addr.String(), func() error {
			for len(answers) > 0 {
				if a := <-answers; a.Addr == addr {
					macs = append(macs, a.MAC.String())
				}
			}
			macs = macs[max(0, len(macs)-5):]
			if len(macs) == 5 && len(slices.Compact(slices.Clone(macs))) == 1 {
				return nil
			}
			r.Must(link.Query(addr))
			return fmt.Errorf("the latest answers are from %v", macs)
		})
	}
}

func TestEgressFailover(t *testing.T) {
	c := Disruptive(t)
	r := newFailoverRig(c, 2)

	t.Log("the uplink is cut, with no API server and no northbound database")
	thaws := []func(){c.Freeze(lab.Control, APIServer), c.Freeze(lab.Control, Northbound), c.Freeze(lab.Control, Northd)}
	plug := c.Unplug(r.victim, "eth1")
	r.heldBy(r.survivor)
	for _, thaw := range thaws {
		thaw()
	}
	c.AwaitCondition(r.gateway, "Ready", metav1.ConditionFalse, string(r.victim), "uplink")
	plug()
	r.heldBy(r.victim)

	t.Log("the agent stops while its kernel goes on")
	thaw := c.Freeze(r.victim, Agent)
	r.heldBy(r.survivor)
	egressAwaitSessions(c, r.tenant.Name, 0, r.survivor)
	silent := func(replica agentapi.EgressReplica) bool {
		return replica.Node == string(r.victim) && replica.State == "Silent"
	}
	if view := c.EgressView(r.survivor, r.gateway); !slices.ContainsFunc(view.Replicas, silent) {
		t.Errorf("the survivor sees %+v", view.Replicas)
	}
	metrics := c.Host(r.survivor).Run("curl", "-sS", "--unix-socket", agentapi.DefaultSocket, "http://agent/metrics")
	if want := fmt.Sprintf(`weft_egress_addresses_held{gateway="gateway",namespace=%q} 2`, r.tenant.Name); !strings.Contains(metrics, want) {
		t.Errorf("the survivor's metrics lack %s", want)
	}
	thaw()
	r.heldBy(r.victim)

	t.Log("the node is cordoned")
	t.Cleanup(func() { c.Kubectl("uncordon", string(r.victim)) })
	c.Kubectl("cordon", string(r.victim))
	r.heldBy(r.survivor)
	c.AwaitCondition(r.gateway, "Ready", metav1.ConditionFalse, string(r.victim)+" cordoned")
}

func TestEgressLoneReplicaOutlivesItsNode(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	r := newFailoverRig(c, 1)
	c.StopNode(r.victim)
	r.heldBy(r.survivor)
	c.AwaitGateway(r.gateway)
	c.Await(r.gateway, func() error {
		if s := r.gateway.Status; !s.Ready || !slices.Equal(s.Workload.Nodes, []string{string(r.survivor)}) {
			return fmt.Errorf("status = %+v", s)
		}
		return nil
	})
}

func TestEgressTunnelIsCut(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	r := newFailoverRig(c, 2)
	plug := c.Unplug(r.victim, "eth0")
	r.heldBy(r.survivor)
	plug()
	r.heldBy(r.victim)
}

func TestEgressAgentRestartsMoveNothing(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	r := newFailoverRig(c, 2)
	// A holder flushes its connections when an egress IP leaves it, so an entry that is still there shows that none did.
	r.pods[0].Stream(Internet[0], r.external.Port)
	tracked := func() string {
		for _, replica := range c.EgressView(r.victim, r.gateway).Replicas {
			if replica.Netns != "" {
				return c.Host(r.victim).Run("nsenter", "--net="+replica.Netns, "grep", "-c", "ESTABLISHED", "/proc/net/nf_conntrack")
			}
		}
		return "no replica"
	}
	before := tracked()
	c.RollAgents()
	r.heldBy(r.victim)
	c.RestartAgents()
	r.heldBy(r.victim)
	if after := tracked(); after != before {
		t.Errorf("the replica tracked %s connections before the restarts and %s after", before, after)
	}
	egressAwaitSessions(c, r.tenant.Name, 4, lab.Nodes...)
}

func TestEgressLoneReplicaLosesItsAgent(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	leader := livingLeader(c)
	node := lab.Nodes[slices.IndexFunc(lab.Nodes, func(node lab.Host) bool { return node != leader })]
	tenant := c.Tenant("lone", egressCIDR)
	g := c.External().Declare().Gateway(tenant.Name, "gateway", egressWholeTenant+"bfd: {%s}, nodeSelector: [{matchLabels: {kubernetes.io/hostname: %s}}]",
		tenant.Name, tenant.Subnet.Name, egressTimers, node)
	c.AwaitGateway(g)
	thaw := c.Freeze(node, Agent)
	c.Eventually("the kubelet to notice", func() error {
		ready := c.Kubectl("get", "pods", "--namespace", lab.Namespace, "--selector", nameLabel+"=weft-agent", "--field-selector", "spec.nodeName="+string(node),
			"--output", `jsonpath={.items[*].status.containerStatuses[?(@.name=="agent")].ready}`)
		if strings.TrimSpace(ready) != "false" {
			return fmt.Errorf("ready is %s", ready)
		}
		return nil
	})
	c.AwaitCondition(g, "Ready", metav1.ConditionFalse, "the agent on node "+string(node)+" is not ready")
	thaw()
	c.AwaitGateway(g)
}

func TestEgressBFDPortLeavesACordonedNode(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	const port = "10.255.255.255"
	tenant := c.Tenant("cordon", egressCIDR)
	c.Update(tenant.Vpc, func() { tenant.Vpc.Spec.BFDPort = &kubeovnv1.BFDPort{Enabled: true, IP: port} })
	c.External().Declare().Gateway(tenant.Name, "gateway", egressWholeTenant+"bfd: {enabled: true, %s}", tenant.Name, tenant.Subnet.Name, egressTimers)
	upAtPort := func(s agentapi.BFDSession) bool {
		return s.State == "Up" && s.Local.String() == port && strings.Contains(s.Owner, tenant.Name)
	}
	awaitHost := func(not lab.Host) lab.Host {
		var hosts []lab.Host
		c.Eventually("one node to hold the port's session", func() error {
			hosts = slices.DeleteFunc(slices.Clone(lab.Nodes), func(node lab.Host) bool {
				return !slices.ContainsFunc(WeftJSON[[]agentapi.BFDSession](c, node, "bfd"), upAtPort)
			})
			if len(hosts) != 1 || hosts[0] == not {
				return fmt.Errorf("it is up on %v", hosts)
			}
			return nil
		})
		return hosts[0]
	}
	first := awaitHost("")
	t.Cleanup(func() { c.Kubectl("uncordon", string(first)) })
	c.Kubectl("cordon", string(first))
	awaitHost(first)
}
