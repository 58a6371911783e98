package bpflb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
)

// inBlue returns a fixture whose namespace is in the Vpc blue, and the record of its pod web on this node.
func inBlue(t *testing.T, cidr, address string) (*fixture, *network.Record) {
	networks := "Vpc/blue: {}\nSubnet/net: {vpc: blue, cidrBlock: " + cidr + ", namespaces: [test]}"
	in := networktest.Input(t, networks)
	record := networktest.Record(t, networktest.Model(t, networks), "web", "net", address)
	record.Node, record.PodUID = "node1", "web"
	return newFixture(t, in.Vpcs[0], in.Subnets[0]), record
}

func TestAHostPortYieldsToWhatTheNodeServes(t *testing.T) {
	t.Parallel()
	f, record := inBlue(t, "10.1.0.0/24", "10.1.0.5")
	var warnings, reached []string
	server := func(address string) Server { return Server{corev1.ProtocolTCP, netip.MustParseAddrPort(address)} }
	servers := []Server{server("[::]:22"), server("127.0.0.1:25"), server("172.18.0.1:2379"), server("192.0.2.128:443"), server("127.0.0.53:443")}
	ports := NewHostPorts(NewHostPortPlanner(f.syncer.watcher, []uint16{10670}, nil), HostPortConfig{
		Maps:      f.maps,
		Addresses: func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("172.18.0.1")}, nil },
		Servers:   func() ([]Server, error) { return servers, nil },
		Reach:     func(_ context.Context, vpc string) error { reached = append(reached, vpc); return nil },
		Warn:      func(_ *corev1.Pod, message string) { warnings = append(warnings, message) },
	})
	await := func(want ...uint16) {
		t.Helper()
		nstest.Eventually(t, func() error {
			err := ports.Sync()
			var got []uint16
			for key, entry := range f.maps.entries {
				if _, pod, _ := entry.Pod(); pod == "web" && key.Vpc == network.DefaultVpc {
					got = append(got, key.Address.Port())
				}
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				return fmt.Errorf("the maps have %v, want %v", got, want)
			}
			return err
		})
	}
	pod := new(networktest.Decode[corev1.Pod](t, `{metadata: {namespace: test, name: web, uid: web}, spec: {nodeName: node1, containers: [{ports: [
		{hostPort: 22}, {hostPort: 25}, {hostPort: 2379},
		{hostPort: 443}, {hostPort: 10670}, {hostPort: 6081, protocol: UDP}, {hostPort: 30080}]}]}}`))
	f.api.Put(pod, record.Object())
	await(443, 30080)
	servers = append(servers, server("0.0.0.0:30080")) // A runtime reserves the port.
	if err := ports.Admit(t.Context(), pod, record); err != nil || !slices.Equal(reached, []string{"blue"}) {
		t.Errorf("Admit gave %v, after waiting for the ports into %v", err, reached)
	}

	await(443, 30080)
	servers, ports.servers.listed = nil, time.Time{} // The node's servers restart.
	await(443, 30080)

	nodePort, gateway := testService(t, "a", "10.96.0.1", "type: NodePort"), testService(t, "b", "10.96.0.2", "type: LoadBalancer")
	nodePort.Spec.Ports[0].NodePort = 30080
	gateway.Labels, gateway.Spec.Selector = map[string]string{"gateway.networking.k8s.io/gateway-name": "b"}, nil
	gateway.Spec.Ports[0].Port, gateway.Status.LoadBalancer.Ingress = 443, []corev1.LoadBalancerIngress{{IP: "172.18.0.1"}}
	f.api.Put(nodePort, gateway)
	await()
	if text := strings.Join(warnings, "\n"); len(warnings) != 7 || strings.Count(text, "own servers") != 3 ||
		!strings.Contains(text, "node port") || !strings.Contains(text, "a Gateway") {
		t.Errorf("want one warning for each port, got:\n%s", text)
	}
	f.api.Delete(nodePort)
	await(30080)
	pod.Status.Phase = corev1.PodSucceeded
	f.api.Put(pod)
	await()
}

func TestTheOlderOfAPodAndAServiceKeepsTheirAddress(t *testing.T) {
	t.Parallel()
	f, record := inBlue(t, "10.100.0.0/24", "10.100.0.5")
	s, ip := testService(t, "a", "10.100.0.5", ""), record.Object()
	s.CreationTimestamp, ip.CreationTimestamp = metav1.NewTime(time.Unix(100, 0)), metav1.NewTime(time.Unix(50, 0))
	const served = "a blue 10.100.0.5:80 []"
	f.api.Put(s)
	f.await(served)
	if got := f.syncer.watcher.ServedIn("blue", netip.MustParsePrefix("10.100.0.0/24")); len(got) != 1 {
		t.Errorf("the Subnet has the ClusterIPs %v", got)
	}
	f.api.Put(ip)
	f.await()
	ip.CreationTimestamp = metav1.NewTime(time.Unix(150, 0))
	f.api.Put(ip)
	f.await(served)
}
