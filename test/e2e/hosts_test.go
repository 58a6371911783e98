package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/test/lab"
)

// denyByDefault gives a node a firewall like ufw's, with only the ports open that the manual names.
func denyByDefault(c *Cluster, node lab.Host, variant string) {
	each := func(script string) {
		c.Host(node).Run("sh", "-ec", fmt.Sprintf("for ipt in iptables-%s ip6tables-%[1]s; do %s; done", variant, script))
	}
	c.T.Cleanup(func() { each("$ipt -P INPUT ACCEPT; $ipt -P FORWARD ACCEPT; $ipt -F INPUT; $ipt -F FORWARD") })
	each(`$ipt -A INPUT -i lo -j ACCEPT
		$ipt -A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
		$ipt -A INPUT -m conntrack --ctstate INVALID -j DROP
		$ipt -A INPUT -p 58 -j ACCEPT
		$ipt -A INPUT -p tcp --dport 10250 -j ACCEPT
		$ipt -A INPUT -p udp --dport 6081 -j ACCEPT
		$ipt -P INPUT DROP; $ipt -P FORWARD DROP`)
}

func TestTrafficPassesNodesFirewalls(t *testing.T) {
	c := Disruptive(t)
	if !servicesInBPF(c) {
		t.Skip("kube-proxy opens the firewall for its own Services")
	}
	denyByDefault(c, lab.Node1, "nft")
	denyByDefault(c, lab.Node2, "legacy")
	denyByDefault(c, lab.Node3, "nft")
	g, namespace, tenant := newTestGateway(c), c.Namespace("walled"), c.Tenant("inner", "10.79.0.0/24")
	c.CreatePod(namespace, "web", On(lab.Node2), Labelled("app", "web"), withHostPort(7301, 7302))
	c.CreatePod(tenant.Name, "probed", On(lab.Node1), probedInEveryWay)
	client, web := c.Pod(namespace, "client", On(lab.Node1)), c.AwaitPod(namespace, "web")
	outside, node1, node2 := c.Host(lab.Outside), c.Host(lab.Node1), c.Host(lab.Node2)
	web.Serve(7301)
	outside.Serve(7303)
	node1.Serve(7304)
	node1.Serve(7305)
	gatewayBackend(web)
	g.expose(namespace)
	c.Apply(namespace, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: local}
spec: {type: LoadBalancer, externalTrafficPolicy: Local, ipFamilyPolicy: RequireDualStack, selector: {app: web}, ports: [{port: 7301}]}
---
apiVersion: v1
kind: Service
metadata: {name: spread}
spec: {type: NodePort, ipFamilyPolicy: RequireDualStack, selector: {app: web}, ports: [{port: 7301}]}
---
apiVersion: v1
kind: Service
metadata: {name: host}
spec: {type: NodePort, ports: [{port: 7304}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: host, labels: {kubernetes.io/service-name: host}}
addressType: IPv4
ports: [{name: "", port: 7304}]
endpoints: [{addresses: [%s]}]
`, node1.IPv4))
	service := func(name string) *corev1.Service {
		s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
		c.Get(s)
		return s
	}
	reach := func(from Place, addresses ...netip.AddrPort) {
		t.Helper()
		for _, to := range addresses {
			from.Reach("tcp", to.Addr(), to.Port())
		}
	}
	local, spread, host := service("local"), service("spread"), service("host")
	reach(client.Place, withPort(7303, Internet...)...)
	reach(web.Place, withPort(7303, Internet...)...)
	reach(node1, clusterIPsOf(spread)...)
	reach(outside, slices.Concat(nodePortsOf(spread, node1, node2), ingressOf(c, local), withPort(7302, node2.IPv4))...)
	// An EndpointSlice alone opens none of the node's ports.
	node1.Reach("tcp", node1.IPv4, 7304)
	outside.Blocked("tcp", node1.IPv4, uint16(host.Spec.Ports[0].NodePort))
	client.Blocked("tcp", node1.IPv4, 7304)
	c.CreatePod(namespace, "on-host", On(lab.Node1), func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
	reach(outside, withPort(host.Spec.Ports[0].NodePort, node1.IPv4)...)
	reach(client.Place, clusterIPsOf(host)...)
	awaitStatus(c, outside, fmt.Sprintf("http://%s:%d/", node2.IPv4, local.Spec.HealthCheckNodePort), http.StatusOK)
	g.await(g.ipv4, namespace, "200")
	g.await(g.ipv6, namespace, "200")
	answerProbes(c.AwaitPod(tenant.Name, "probed")).awaitReady(true)

	node1.Reach("tcp", node1.IPv4, 7305)
	client.Blocked("tcp", node1.IPv4, 7305)
	outside.Blocked("tcp", node1.IPv4, 7304)
	for _, node := range []lab.Host{lab.Node1, lab.Node2} {
		if listed := c.Weft(node, "uninstall", "node", "--dry-run"); strings.Count(listed, "filter FORWARD") != 2 {
			t.Errorf("uninstalling %s would not remove the rules of both families:\n%s", node, listed)
		}
	}
}

func TestRewrittenSysctlsAreRestored(t *testing.T) {
	c := Disruptive(t)
	tenant, node := c.Tenant("strict", "10.79.1.0/24"), c.Host(lab.Node1)
	c.CreatePod(tenant.Name, "probed", On(lab.Node1), probedInEveryWay)
	answerProbes(c.AwaitPod(tenant.Name, "probed")).awaitReady(true)
	const each = `cd /proc/sys/net/ipv4/conf; for file in ovn0*/rp_filter w[pvk]*/rp_filter weft-*/rp_filter; do %s; done`
	before := strings.Fields(node.Run("sh", "-ec", fmt.Sprintf(each, `grep -H '[12]' $file || true`)))
	if len(before) < 5 {
		t.Fatalf("only %v are set", before)
	}
	node.Run("sh", "-ec", fmt.Sprintf(each, "echo 0 >$file || true"))
	c.Eventually("each link's rp_filter to be restored", func() error {
		// An earlier test's links may go meanwhile.
		for _, setting := range strings.Fields(node.Run("sh", "-ec", fmt.Sprintf(each, "grep -H . $file || true"))) {
			file, _, _ := strings.Cut(setting, ":")
			if !slices.Contains(before, setting) && slices.ContainsFunc(before, func(old string) bool { return strings.HasPrefix(old, file) }) {
				return errors.New(setting)
			}
		}
		return nil
	})
}

func statusOf(from Place, url string) (int, error) {
	client := from.HTTPClient()
	defer client.CloseIdleConnections()
	reply, err := client.Get(url)
	if err != nil {
		return 0, err
	}
	return reply.StatusCode, reply.Body.Close()
}

func awaitStatus(c *Cluster, from Place, url string, want int) {
	c.T.Helper()
	c.Eventually(fmt.Sprint(url, " to answer ", want), func() error {
		if got, err := statusOf(from, url); got != want {
			return errors.Join(fmt.Errorf("status %d", got), err)
		}
		return nil
	})
}

func TestKubeProxysHealthPortAnswersThroughARoll(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	if !servicesInBPF(c) {
		t.Skip("kube-proxy has the port")
	}
	outside, base := c.Host(lab.Outside), fmt.Sprintf("http://%s:10256", c.Host(lab.Node3).IPv4)
	awaitStatus(c, outside, base+"/healthz", http.StatusOK)
	var prober sync.WaitGroup
	rolled := make(chan struct{})
	stop := sync.OnceFunc(func() { close(rolled); prober.Wait() })
	defer stop()
	prober.Go(func() {
		for {
			if got, err := statusOf(outside, base+"/healthz"); got != http.StatusOK {
				t.Errorf("during the roll: status %d, %v", got, err)
			}
			select {
			case <-rolled:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	})
	c.RollAgents()
	stop()

	const taint = "ToBeDeletedByClusterAutoscaler:PreferNoSchedule"
	c.Kubectl("taint", "node", string(lab.Node3), taint)
	untaint := c.undo(func() { c.Kubectl("taint", "node", string(lab.Node3), taint+"-") })
	awaitStatus(c, outside, base+"/healthz", http.StatusServiceUnavailable)
	awaitStatus(c, outside, base+"/livez", http.StatusOK)
	untaint()
	awaitStatus(c, outside, base+"/healthz", http.StatusOK)
}

func TestANodeWithoutAnInternalIPServesAndThenFollowsIt(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	node, name := c.Host(lab.Node3), string(lab.Node3)
	const given = "172.18.0.113"
	setAddresses := func(addresses string, options ...string) error {
		patch := `[{"op": "replace", "path": "/status/addresses", "value": [` + addresses + `]}]`
		args := append([]string{"patch", "node", name, "--subresource=status", "--type=json", "--patch", patch}, options...)
		return c.Lab.Kubectl(c.Context(), args...).Run()
	}
	internalIP := func(address string) string { return `{"type": "InternalIP", "address": "` + address + `"}` }
	awaitTunnelAddress := func(want string) {
		t.Helper()
		c.Eventually("tunnels from "+want, func() error {
			if got := node.Run("ovs-vsctl", "get", "Open_vSwitch", ".", "external_ids:ovn-encap-ip"); !strings.Contains(got, `"`+want+`"`) {
				return errors.New(got)
			}
			return nil
		})
	}
	node.Run("ip", "address", "add", given+"/16", "dev", "eth0")
	defer node.Run("ip", "address", "del", given+"/16", "dev", "eth0")

	// The policy keeps the kubelet from stating the address, as an external cloud provider would.
	policy := c.Apply("", fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}]
  validations: [{expression: "object.status.addresses.all(a, a.address != '%[2]s')"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, c.Name("no-address"), node.IPv4))
	defer func() {
		c.Delete(policy[0], policy[1])
		awaitTunnelAddress(node.IPv4.String())
	}()
	c.Eventually("the policy to take effect", func() error {
		if setAddresses(internalIP(node.IPv4.String()), "--dry-run=server") == nil {
			return errors.New("the address is still accepted")
		}
		return nil
	})
	c.Must(setAddresses(`{"type": "Hostname", "address": "` + name + `"}`))
	c.RestartAgents(lab.Node3)

	namespace := c.Namespace("early")
	server, client := c.Pod(namespace, "server", On(lab.Node1), Labelled("app", "web")), c.Pod(namespace, "client", On(lab.Node3))
	server.Serve(7306)
	c.Apply(namespace, "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {selector: {app: web}, ports: [{port: 7306}]}")
	web := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}}
	c.Get(web)
	node.Serve(7307)
	works := func() {
		t.Helper()
		client.Reach("tcp", clusterIPsOf(web)[0].Addr(), 7306)
		node.Reach("tcp", clusterIPsOf(web)[0].Addr(), 7306)
		server.Reach("tcp", node.IPv4, 7307)
		client.Reach("tcp", node.IPv4, 7307)
	}
	works()
	c.Must(setAddresses(internalIP(given)))
	awaitTunnelAddress(given)
	works()
}
