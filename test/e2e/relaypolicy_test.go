package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/lab"
)

const clusterDNS = "10.96.0.10"

// awaitClusterDNS waits until a pod's lookups over UDP and TCP are answered, or are not.
func awaitClusterDNS(c *Cluster, pod *Pod, answers bool) {
	c.T.Helper()
	for _, protocol := range []string{"udp", "tcp"} {
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return pod.Netns.DialContext(ctx, protocol, clusterDNS+":53")
		}}
		c.Eventually(fmt.Sprintf("DNS over %s to answer: %t", protocol, answers), func() error {
			ctx, cancel := context.WithTimeout(c.Context(), 2*probeTimeout)
			defer cancel()
			if _, err := resolver.LookupNetIP(ctx, "ip4", "kube-dns.kube-system.svc.cluster.local."); (err == nil) != answers {
				return errors.Join(errors.New("it is otherwise"), err)
			}
			return nil
		})
	}
}

func TestEgressPolicyClosesSharedServices(t *testing.T) {
	c := New(t)
	tenant := c.Tenant("quiet", "10.74.30.0/24")
	pod := c.Pod(tenant.Name, "client", On(lab.Node3))
	allow := func(rules string) {
		c.Apply(tenant.Name, `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: out}
spec: {podSelector: {}, policyTypes: [Egress], egress: [`+rules+`]}`)
	}
	policy, lookup := "NetworkPolicy/"+tenant.Name+"/out", pod.Name+" "+clusterDNS+":53 --protocol udp"
	awaitClusterDNS(c, pod, true)
	allow("")
	awaitClusterDNS(c, pod, false)
	awaitTrace(c, lab.Node3, lookup, "dropped", policy)
	allow(`{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}, podSelector: {matchLabels: {k8s-app: kube-dns}}}],
		ports: [{port: 53, protocol: UDP}, {port: 53}]}`)
	awaitClusterDNS(c, pod, true)
	awaitTrace(c, lab.Node3, lookup, "delivered", policy+" spec.egress[0]")
}

func TestOnlyTheNodeItselfPassesItsPodsPolicies(t *testing.T) {
	c := New(t)
	site := serviceSite{namespace: c.Namespace("shut")}
	createBackend(c, site.namespace, "web", On(lab.Node2), Labelled("app", "web"))
	port := uint16(site.service(c, "web", asNodePort).Spec.Ports[0].NodePort)
	awaitBackend(c, site.namespace, "web")
	outside, own := c.Host(lab.Outside), c.Host(lab.Node2)
	stream := outside.Stream(own.IPv4, port)

	admitOnly(c, site.namespace, "{from: [{ipBlock: {cidr: "+outside.IPv4.String()+"/32}}]}")
	c.Host(lab.Node1).Blocked("tcp", own.IPv4, port)
	outside.Reach("tcp", c.Host(lab.Node1).IPv4, port)
	c.Must(stream.Echo(1000, time.Minute))

	admitOnly(c, site.namespace, "")
	outside.Blocked("tcp", own.IPv4, port)
	outside.Blocked("udp", own.IPv6, port)
	if stream.Echo(10, probeTimeout) == nil {
		t.Error("the open connection outlasts its admission")
	}
	own.Reach("tcp", own.IPv4, port)
	awaitTrace(c, lab.Node2, fmt.Sprint(outside.IPv4, " ", netip.AddrPortFrom(own.IPv4, port)), "dropped", "NetworkPolicy/"+site.namespace+"/web")
	keepTrying(c, func() { _, _ = outside.Probe("tcp", own.IPv4, port) })
	c.Eventually("flows to show the drop", func() error {
		report := WeftJSON[agentapi.FlowReport](c, lab.Node2, "flows", "--verdict", "dropped")
		if !slices.ContainsFunc(report.Flows, func(f agentapi.Flow) bool {
			return f.Server.Port == port && containsAll(f.Reason, []string{"NetworkPolicy"})
		}) {
			return fmt.Errorf("got %+v", report.Flows)
		}
		return nil
	})
}

func TestANodePortDoesNotOpenAPrivateSubnet(t *testing.T) {
	c := New(t)
	if !servicesInBPF(c) {
		t.Skip("kube-proxy does not judge the real client")
	}
	site, outside, node := serviceSite{namespace: c.Namespace("vault")}, c.Host(lab.Outside), c.Host(lab.Node2)
	subnet := &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: site.namespace},
		Spec: kubeovnv1.SubnetSpec{
			CIDRBlock: "10.171.0.0/24,fd00:171::/64", Namespaces: []string{site.namespace}, Private: true, AllowSubnets: []string{outside.IPv6.String()},
		},
	}
	c.Create(subnet)
	c.AwaitCondition(subnet, "Ready", metav1.ConditionTrue)
	createBackend(c, site.namespace, "web", On(lab.Node1), Labelled("app", "web"))
	port := uint16(site.service(c, "web", asNodePort).Spec.Ports[0].NodePort)
	awaitBackend(c, site.namespace, "web")

	node.Reach("tcp", node.IPv4, port)
	c.Host(lab.Node3).Reach("tcp", node.IPv4, port)
	outside.Reach("tcp", node.IPv6, port)
	outside.Blocked("tcp", node.IPv4, port)
	awaitTrace(c, lab.Node2, fmt.Sprint(outside.IPv4, " ", netip.AddrPortFrom(node.IPv4, port)), "dropped", "spec.private")
	c.Update(subnet, func() { subnet.Spec.AllowSubnets = []string{outside.IPv4.String()} })
	outside.Reach("tcp", node.IPv4, port)
	outside.Blocked("tcp", node.IPv6, port)
}
