package nodes

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/internal/agentapi"
)

// in returns a command that runs in a pod, given as NAMESPACE/NAME.
func in(pod string, args ...string) []string {
	namespace, name, _ := strings.Cut(pod, "/")
	return append([]string{"kubectl", "exec", "--namespace", namespace, name, "--"}, args...)
}

func curl(args ...string) []string {
	return append([]string{"curl", "--silent", "--show-error", "--noproxy", "*", "--max-time", "10"}, args...)
}

// expectSilence waits until a pod's connections to an address time out. A policy may also arrive after the handshake.
func expectSilence(t *testing.T, pod, address string) {
	t.Helper()
	expect(t, "status 28", in(pod, "sh", "-c", "curl --silent --max-time 5 "+address+"; echo status $?")...)
}

func report[T any](t *testing.T, g *guest, command string) (result T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(run(t, g.ssh("/opt/release/weft -o json "+command)...)), &result))
	return result
}

func (c cluster) startWorkloads(t *testing.T) {
	for _, file := range []string{"tenants", "pods", "services", "egress"} {
		// A new namespace refuses pods until it has its service account.
		expect(t, "", "kubectl", "apply", "--filename", "testdata/"+file+".yaml")
	}
	c.awaitWorkloads(t)
}

// awaitWorkloads also waits for pods whose status dates from before a reboot to answer.
func (c cluster) awaitWorkloads(t *testing.T) {
	for _, pod := range []string{"red/web", "blue/web", "green/web"} {
		expect(t, "Hello", in(pod, curl("127.0.0.1")...)...)
	}
	expect(t, "", "kubectl", "wait", "--all-namespaces", "--all", "pods", "--field-selector", "status.phase!=Succeeded", "--for", "condition=Ready", "--timeout", "1m")
}

func (c cluster) deleteWorkloads(t *testing.T) {
	run(t, "kubectl", "delete", "--filename", "testdata/pods.yaml", "--filename", "../lab/files/addons/coredns.yaml", "--cascade=foreground")
}

// checkNodes fails if the run has been easier than it claims to be.
func (c cluster) checkNodes(t *testing.T, m machine) {
	expect(t, "(enforce)", in("red/web", "cat", "/proc/self/attr/current")...)
	for _, g := range c.nodes() {
		expect(t, "cgroup2fs", g.ssh("stat --file-system --format %T /sys/fs/cgroup")...)
		expect(t, "openvswitch", g.ssh("ip -details link show ovs-system")...)
		run(t, g.ssh("test ! -e /opt/cni/bin/weft-cni && test -x /usr/lib/cni/weft-cni")...)
		if m.prepared != "" {
			run(t, g.ssh(m.prepared)...)
		}
	}
}

func (c cluster) checkTraffic(t *testing.T) {
	t.Run("overlapping VPCs", func(t *testing.T) {
		expect(t, "Hello from red", in("red/client", curl("10.0.1.10")...)...)
		expect(t, "Hello from blue", in("blue/client", curl("10.0.1.10")...)...)
	})
	t.Run("peering", func(t *testing.T) {
		expect(t, "Hello from green", in("red/client", curl("10.0.2.10")...)...)
		expectSilence(t, "blue/client", "10.0.2.10")
	})
	t.Run("Services and DNS", c.checkServices)
	t.Run("SCTP ClusterIP", func(t *testing.T) {
		expect(t, "Hello by SCTP", in("red/client", "socat", "-u", "-T", "10", "SCTP4:10.96.0.132:900,connect-timeout=10", "STDOUT")...)
	})
	t.Run("NetworkPolicy", func(t *testing.T) {
		run(t, "kubectl", "apply", "--filename", "testdata/policy.yaml")
		expectSilence(t, "red/client", "10.0.2.10")
		expect(t, "Hello from green", in("red/web", curl("10.0.2.10")...)...)
		run(t, "kubectl", "delete", "--filename", "testdata/policy.yaml")
		expect(t, "Hello from green", in("red/client", curl("10.0.2.10")...)...)
	})
	t.Run("probes", checkProbes)
	t.Run("Gateway", checkGateway)
	t.Run("the outside", func(t *testing.T) {
		expect(t, "from "+c.node2.address+".", in("default/web", curl(internet)...)...)
		expect(t, "from "+egressAddress+".", in("red/client", curl(internet)...)...)
	})
	t.Run("fast path", c.checkFastPath)
	t.Run("doctor", func(t *testing.T) { expect(t, "", "kubectl", "weft", "doctor", "--all-nodes") })
}

func (c cluster) checkServices(t *testing.T) {
	expect(t, "Hello from red", in("red/client", curl("web")...)...)
	expect(t, "Hello from blue", in("blue/client", curl("web")...)...)
	expect(t, "by-the-proxy", in("red/client", curl("--include", "routed")...)...)
	expect(t, "ok", in("default/web", curl("--insecure", "https://kubernetes/livez")...)...)
	for _, g := range c.nodes() {
		expect(t, "Hello from red", curl(g.address+":30080")...)
		expect(t, "Hello from default", curl(g.address+":30081")...)
		// As the API server calls a webhook.
		expect(t, "Hello from default", g.ssh("curl --silent --show-error --max-time 10 10.96.0.80")...)
		expect(t, "", curl("--fail", g.address+":10256/healthz")...)
	}
}

// checkProbes has the kubelet notice that a server in a custom VPC fails, and that it recovers.
func checkProbes(t *testing.T) {
	ready := []string{"kubectl", "get", "--namespace", "red", "pod/web", "--output", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`}
	expect(t, "True", ready...)
	run(t, in("red/web", "mv", "/tmp/index.html", "/tmp/away")...)
	expect(t, "False", ready...)
	run(t, in("red/web", "mv", "/tmp/away", "/tmp/index.html")...)
	expect(t, "True", ready...)
}

func checkGateway(t *testing.T) {
	query := []string{"kubectl", "get", "gateway/edge", "--output", "jsonpath={.status.addresses[0].value}"}
	expect(t, "172.18.0.", query...)
	address := run(t, query...)
	// One of these backends is on another node than the proxy.
	for _, tenant := range []string{"red", "default"} {
		expect(t, "Hello from "+tenant, curl("--header", "Host: "+tenant+".example.com", address)...)
	}
}

func (c cluster) checkFastPath(t *testing.T) {
	traffic := func(g *guest, name string) agentapi.FastPathPort {
		ports := report[agentapi.FastPath](t, g, "fastpath status").Ports
		i := slices.IndexFunc(ports, func(port agentapi.FastPathPort) bool { return port.Name == name })
		if i < 0 {
			t.Fatalf("'weft fastpath status' on %s lacks %s", g.name, name)
		}
		return ports[i]
	}
	// Two packets a second go to Open vSwitch to renew the flow's lease, so the share follows the flow's speed.
	// Under emulation the kubelet and containerd take half of a node's CPU, unless pods come first.
	const weight = "/sys/fs/cgroup/kubepods.slice/cpu.weight"
	for _, g := range c.nodes() {
		usual := run(t, g.ssh("cat "+weight+"; echo 400 >"+weight)...)
		defer run(t, g.ssh("echo "+usual+" >"+weight)...)
	}
	const size = 200 << 20
	eventually(t, "over 99% of a bulk flow to take the fast path", func() error {
		client, server := traffic(c.node2, "client.red"), traffic(c.node1, "web.red")
		started := time.Now()
		if _, err := try(in("red/client", "iperf3", "--client", "10.0.1.10", "--bytes", fmt.Sprint(size))...); err != nil {
			return err
		}
		took := time.Since(started)
		sent := traffic(c.node2, "client.red").Sent.Since(client.Sent)
		received := traffic(c.node1, "web.red").Received.Since(server.Received)
		t.Logf("on the fast path: %.2f%% of the bytes sent, %.2f%% of those received, in %s",
			100*sent.FastShare(), 100*received.FastShare(), took.Round(time.Second))
		if min(sent.FastShare(), received.FastShare()) <= 0.99 || received.Fast.Bytes < size/2 {
			return errors.New("too few were")
		}
		return nil
	})
}
