package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/lab"
)

// withHostPort adds a TCP and a UDP one.
func withHostPort(port, hostPort int32) PodOption { return withHostPortAt("", port, hostPort) }

func withHostPortAt(hostIP string, port, hostPort int32) PodOption {
	return func(p *corev1.Pod) {
		for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
			p.Spec.Containers[0].Ports = append(p.Spec.Containers[0].Ports,
				corev1.ContainerPort{ContainerPort: port, HostPort: hostPort, HostIP: hostIP, Protocol: protocol})
		}
	}
}

var localhost = []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}

// expectTraced wants a trace that is run on a node to end at a pod or, if that is nil, in a drop.
func expectTraced(c *Cluster, on lab.Host, from string, to netip.AddrPort, want *Pod) {
	c.T.Helper()
	// The command fails unless the packet is delivered.
	out, _ := c.Host(on).Command("weft", "trace", from, to.String(), "-o", "json").Output()
	var trace agentapi.Trace
	c.Must(json.Unmarshal(out, &trace))
	agrees := trace.Verdict == agentapi.TraceDropped
	if want != nil {
		agrees = trace.Verdict == agentapi.TraceDelivered && trace.Receiver.Name == want.Object.Name
	}
	if !agrees || len(trace.Drift) > 0 {
		c.T.Errorf("from %s to %s the trace gives %+v", from, to, trace)
	}
}

func TestHostPorts(t *testing.T) {
	c := New(t)
	const plainPort, tenantPort, onePort, loopbackPort, strayPort, serverPort, agentPort = 7102, 7103, 7104, 7105, 7106, 7118, 10670
	node1, node2, outside := c.Host(lab.Node1), c.Host(lab.Node2), c.Host(lab.Outside)
	namespace, tenant := c.Namespace("hostport"), c.Tenant("hostport-vpc", "10.71.1.0/24,fd00:71:1::/64")
	node2.Serve(serverPort)
	c.CreatePod(namespace, "near", On(lab.Node2))
	c.CreatePod(namespace, "far", On(lab.Node1))
	inVpc := c.CreatePod(tenant.Name, "in-vpc", On(lab.Node2), withHostPort(backendPort, tenantPort),
		withHostPortAt(node2.IPv4.String(), 81, onePort), withHostPortAt("127.0.0.1", 82, loopbackPort), withHostPortAt("::1", 83, loopbackPort),
		withHostPortAt(outside.IPv4.String(), 84, strayPort), withHostPort(85, agentPort), withHostPort(86, serverPort))
	c.CreatePod(namespace, "plain", On(lab.Node2), withHostPort(backendPort, plainPort))
	plain, near, far := awaitBackend(c, namespace, "plain"), c.AwaitPod(namespace, "near"), c.AwaitPod(namespace, "far")

	var calls serviceCalls
	clients := []Place{outside, node1, node2, near.Place, far.Place, plain.Place}
	calls.add("a hostPort", servedBy(plain), withPort(plainPort, node2.Addresses()...), clients...)
	calls.add("the client's address", servedBy(plain).seeing(outside), withPort(plainPort, node2.Addresses()...), outside)
	calls.add("another node's port", callRefused, withPort(plainPort, node1.Addresses()...), outside)
	if !servicesInBPF(c) {
		calls.await(c)
		c.AwaitEvent(inVpc, "hostPort 7103", "works only in ovn-cluster")
		return
	}
	served := awaitBackend(c, tenant.Name, "in-vpc")
	for port := uint16(81); port <= 86; port++ {
		served.Serve(port)
	}
	calls.add("loopback", servedBy(plain), withPort(plainPort, localhost...), node2)
	calls.add("in a VPC", servedBy(served), withPort(tenantPort, node2.Addresses()...), clients...)
	calls.add("its hostIP", servedBy(served), withPort(onePort, node2.IPv4), clients...)
	calls.add("beside its hostIP", callRefused, withPort(onePort, node2.IPv6), outside)
	calls.add("a loopback hostIP", servedBy(served), withPort(loopbackPort, localhost...), node2)
	calls.add("beside a loopback hostIP", callRefused, withPort(loopbackPort, node2.Addresses()...), outside, node2, near.Place)
	calls.add("another host's address", callRefused, withPort(strayPort, outside.IPv4), node2, near.Place)
	calls.await(c)
	c.AwaitEvent(inVpc, "hostPort 7118/TCP", "one of the node's own servers")
	if reply := outside.Reach("tcp", node2.IPv4, serverPort); reply.Server != node2.Name {
		t.Errorf("%s has taken the port of the node's own server", reply.Server)
	}
	c.AwaitEvent(inVpc, "hostPort 7106/TCP", "not an address of this node")
	c.AwaitEvent(inVpc, "hostPort 10670/TCP", "belongs to Weft")
	if rules := node2.Run("nft", "list", "ruleset"); strings.Contains(rules, fmt.Sprint("dport ", plainPort)) {
		t.Errorf("portmap has rules for the pod:\n%s", rules)
	}

	for port, want := range map[uint16]*Pod{plainPort: plain, tenantPort: served} {
		to := netip.AddrPortFrom(node2.IPv4, port)
		expectTraced(c, lab.Node2, outside.IPv4.String(), to, want)
		expectTraced(c, lab.Node1, "node/node1", to, want)
		expectTraced(c, lab.Node1, namespace+"/far", to, want)
	}

	c.Delete(plain.Object)
	awaitCalls(c, "a deleted pod's", callRefused, withPort(plainPort, node2.Addresses()...), outside)
}

// The test runs portmap as the runtime did for a pod that started before eBPF served hostPorts.
// The second mapping is not in the pod's spec, so portmap alone serves it, as it does SCTP and with --services=ovn.
func TestPortmapsRulesWorkUntilTheirPodGoes(t *testing.T) {
	c := New(t)
	const declared, portmapsOwn = 7115, 7116
	node, namespace := c.Host(lab.Node3), c.Namespace("portmap")
	c.CreatePod(namespace, "old", On(lab.Node3), withHostPort(backendPort, declared))
	old := awaitBackend(c, namespace, "old")
	// The runtime's cache has a file NETWORK-SANDBOX-INTERFACE for each attachment.
	cached := node.Run("sh", "-c", "cd /var/lib/cni/results; grep -ls "+string(old.Object.UID)+" weft-* || true")
	sandbox := strings.Split(cached, "-")[1]
	var mappings []string
	for _, port := range []int{declared, portmapsOwn} {
		for _, protocol := range []string{"tcp", "udp"} {
			mappings = append(mappings, fmt.Sprintf(`{"hostPort": %d, "containerPort": %d, "protocol": %q}`, port, backendPort, protocol))
		}
	}
	node.Run("env", "CNI_COMMAND=ADD", "CNI_CONTAINERID="+sandbox, "CNI_NETNS="+string(old.Netns), "CNI_IFNAME=eth0", "CNI_PATH=/opt/cni/bin",
		"bash", "-c", `/opt/cni/bin/portmap <<<"$1"`, "-", fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "weft", "type": "portmap",
			"runtimeConfig": {"portMappings": [%s]}, "prevResult": {"cniVersion": "1.0.0", "ips": [{"address": "%s/32"}, {"address": "%s/128"}]}}`,
			strings.Join(mappings, ", "), old.IPv4, old.IPv6))
	addresses := append(withPort(declared, node.Addresses()...), withPort(portmapsOwn, node.Addresses()...)...)
	awaitCalls(c, "a pod with portmap's rules", servedBy(old), addresses, c.Host(lab.Outside), c.Host(lab.Node1), node)

	c.Delete(old.Object)
	c.Eventually("portmap's rules to go", func() error {
		if rules := node.Run("nft", "list", "ruleset"); strings.Contains(rules, fmt.Sprint("dport ", portmapsOwn)) {
			return fmt.Errorf("the node has:\n%s", rules)
		}
		return nil
	})
}
