package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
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

var someFlows = FlowCounts{Downloads: 4, Uploads: 4, Idle: 4, UDP: 4}

// failoverRig is a gateway on node2 and node3, with its pods and their open connections on node1.
type failoverRig struct {
	*Cluster
	tenant   Tenant
	external *External
	gateway  *kubeovnv1.VpcEgressGateway
	pods     []*Pod
	flows    []*Flows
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
		r.external.SeenAs(pod, r.external.Address(1), r.external.Address(2))
		r.flows = append(r.flows, pod.OpenFlows(someFlows))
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
	for _, flows := range r.flows {
		flows.Expect()
	}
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

// awaitVictim waits until the survivor sees the victim's replica in a state.
func (r *failoverRig) awaitVictim(state string) {
	r.T.Helper()
	r.Eventually("the victim to be seen as "+state, func() error {
		replicas := r.EgressView(r.survivor, r.gateway).Replicas
		if !slices.ContainsFunc(replicas, func(seen agentapi.EgressReplica) bool { return seen.Node == string(r.victim) && seen.State == state }) {
			return fmt.Errorf("the survivor sees %+v", replicas)
		}
		return nil
	})
}

// egressMetric adds up a gateway's series of weft_egress_NAME on a node.
func egressMetric(c *Cluster, node lab.Host, name string, g *kubeovnv1.VpcEgressGateway) (sum float64) {
	c.T.Helper()
	series := 0
	labels := fmt.Sprintf("gateway=%q,namespace=%q} ", g.Name, g.Namespace)
	for line := range strings.Lines(c.Host(node).Run("curl", "-sS", "--unix-socket", agentapi.DefaultSocket, "http://agent/metrics")) {
		if _, text, found := strings.Cut(line, labels); found && strings.HasPrefix(line, "weft_egress_"+name+"{") {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			c.Must(err)
			sum, series = sum+value, series+1
		}
	}
	if series == 0 {
		c.T.Fatalf("%s has no weft_egress_%s for %s", node, name, g.Name)
	}
	return sum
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

	t.Log("the agent stops while its kernel goes on, which moves nothing")
	takeovers := egressMetric(c, r.survivor, "takeovers_total", r.gateway)
	if takeovers == 0 {
		t.Error("the first takeover was not counted")
	}
	thaw := c.Freeze(r.victim, Agent)
	egressAwaitSessions(c, r.tenant.Name, 0, r.survivor)
	r.awaitVictim(agentapi.ReplicaRestarting)
	for _, flows := range r.flows {
		flows.Expect()
	}
	if got := egressMetric(c, r.survivor, "takeovers_total", r.gateway); got != takeovers {
		t.Errorf("the survivor took over %v times", got-takeovers)
	}

	t.Log("and then its uplink is cut")
	plug = c.Unplug(r.victim, "eth1")
	r.heldBy(r.survivor)
	r.awaitVictim(agentapi.ReplicaSilent)
	if held := egressMetric(c, r.survivor, "addresses_held", r.gateway); held != 2 {
		t.Errorf("the survivor's metrics say that it holds %v addresses", held)
	}
	c.Eventually("the survivor to show the ports in use", func() error {
		shown := c.Weft(r.survivor, "egress", "--namespace", r.tenant.Name)
		if ratio := egressMetric(c, r.survivor, "nat_port_use_ratio", r.gateway); ratio == 0 || !strings.Contains(shown, "/64512") {
			return fmt.Errorf("the ratio is %v, and weft egress shows\n%s", ratio, shown)
		}
		return nil
	})
	plug()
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
	sources := r.external.Record()
	for _, pod := range r.pods {
		meter, err := lab.StartGapMeter(c.Context(), pod.Netns, netip.AddrPortFrom(ExternalRouter[0], r.external.Port))
		c.Must(err)
		defer meter.Close()
	}
	c.RollAgents()
	r.heldBy(r.victim)
	c.RestartAgents()
	r.heldBy(r.victim)
	if holders := sources.Holders(); holders != 1 {
		t.Errorf("an address has had %d holders", holders)
	}
	egressAwaitSessions(c, r.tenant.Name, 4, lab.Nodes...)
}

func TestEgressLoneReplicaLosesItsAgent(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	leader := livingLeader(c)
	node := lab.Nodes[slices.IndexFunc(lab.Nodes, func(node lab.Host) bool { return node != leader })]
	tenant := c.Tenant("lone", egressCIDR)
	external := c.External().Declare()
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"nodeSelector: [{matchLabels: {kubernetes.io/hostname: %s}}]",
		tenant.Name, tenant.Subnet.Name, node)
	pod := egressPods(c, tenant.Name, 1, leader)[0]
	c.AwaitGateway(g)
	external.SeenAs(pod, g.Status.ExternalIPs...)
	flows := pod.OpenFlows(someFlows)
	c.Signal(node, Agent, "KILL")
	flows.Expect()
	c.Eventually("the next agent to adopt the replica", func() error {
		_, err := c.Host(node).Try("weft", "egress", g.Name)
		return err
	})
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
	// The kernel alone must answer for the address.
	c.Host(lab.Outside).Run("ip", "neigh", "flush", "dev", "eth1")
	flows.Expect()
	pod.OpenFlows(someFlows)
	thaw()
	c.AwaitGateway(g)
}

func TestEgressKeepsConnectionsThroughScalingAndDrains(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	tenant, external := c.Tenant("scaling", egressCIDR), c.External().Declare()
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"replicas: 1", tenant.Name, tenant.Subnet.Name)
	// Of these two buckets, one stays with the first egress IP throughout.
	pods := egressPods(c, tenant.Name, 1, lab.Node1)
	pods = append(pods, c.Pod(tenant.Name, "last", On(lab.Node2), Annotated("ovn.kubernetes.io/ip_address", "10.30.0.143,fd00:10:30::8f")))
	scale := func(replicas int) {
		c.Kubectl("scale", "--namespace", g.Namespace, "vpc-egress-gateways", g.Name, fmt.Sprint("--replicas=", replicas))
		c.AwaitGateway(g)
	}
	c.AwaitGateway(g)
	first := g.Status.ExternalIPs[0]
	var flows []*Flows
	for _, pod := range pods {
		external.SeenAs(pod, first)
		flows = append(flows, pod.OpenFlows(someFlows))
	}
	expect := func(more ...*Flows) {
		for _, open := range slices.Concat(flows, more) {
			open.Expect()
		}
	}

	scale(3)
	external.SeenAs(pods[1], g.Status.ExternalIPs[1:]...)
	expect()
	c.Run("an egress IP stays for its connections", func(c *Cluster) {
		late := pods[1].In(c).OpenFlows(FlowCounts{Downloads: 2, Uploads: 2, Idle: 2})
		scale(1)
		external.SeenAs(pods[1], first)
		awaitAddresses(c, g, 2) // the unused one has gone
		expect(late)
		for _, node := range lab.Nodes {
			c.T.Cleanup(func() { c.Kubectl("uncordon", string(node)) })
			c.Kubectl("cordon", string(node))
			c.Eventually(fmt.Sprint(node, " to be drained"), func() error {
				view := c.EgressView(node, g)
				if slices.ContainsFunc(view.Replicas, func(r agentapi.EgressReplica) bool { return r.Node == string(node) }) {
					return fmt.Errorf("it sees %+v", view)
				}
				return nil
			})
			expect(late)
			c.Kubectl("uncordon", string(node))
		}
	})
	awaitAddresses(c, g, 1)
	expect()
}

func awaitAddresses(c *Cluster, g *kubeovnv1.VpcEgressGateway, count int) {
	c.T.Helper()
	c.Eventually(fmt.Sprint("the gateway to have ", count, " egress IPs"), func() error {
		if addresses := c.EgressView(lab.Node1, g).Addresses; len(addresses) != count {
			return fmt.Errorf("it has %+v", addresses)
		}
		return nil
	})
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
