package e2e

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/test/lab"
)

const databasePolicies = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: database}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
  - from: [{podSelector: {matchLabels: {app: api}}}]
    ports: [{port: sql}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: api}
spec:
  podSelector: {matchLabels: {app: api}}
  policyTypes: [Egress]
  egress:
  - to: [{podSelector: {matchLabels: {app: db}}}]
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: db}
  sessionAffinity: ClientIP
  ports: [{port: 5432, targetPort: sql}]
`

func TestNetworkPolicyInATenantsVpc(t *testing.T) {
	c := New(t)
	tenant := c.Tenant("policy", "10.47.0.0/24,fd00:47::/64")
	c.Apply(tenant.Name, databasePolicies)
	c.CreatePod(tenant.Name, "db", On(lab.Node1), Labelled("app", "db"), func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "sql", ContainerPort: 80}}
	})
	c.CreatePod(tenant.Name, "api", On(lab.Node2), Labelled("app", "api"))
	c.CreatePod(tenant.Name, "other", On(lab.Node1))
	db, api, other := servingPod(c, tenant.Name, "db"), servingPod(c, tenant.Name, "api"), servingPod(c, tenant.Name, "other")
	db.Serve(81)
	if _, err := other.Probe("tcp", db.IPv4, 80); err == nil {
		t.Error("a new pod's first connection got past the policy")
	}
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: tenant.Name, Name: "db"}}
	c.Get(service)
	clusterIP := netip.MustParseAddr(service.Spec.ClusterIP)

	for _, addr := range db.Addresses() {
		api.Reach("tcp", addr, 80)
	}
	api.Reach("tcp", clusterIP, 5432)
	other.Reach("tcp", api.IPv6, 80)
	db.Reach("udp", other.IPv4, 80)
	for name, probe := range map[string]func() (Reply, error){
		"another port":           func() (Reply, error) { return api.Probe("tcp", db.IPv4, 81) },
		"another pod over IPv6":  func() (Reply, error) { return other.Probe("tcp", db.IPv6, 80) },
		"another pod by Service": func() (Reply, error) { return other.Probe("tcp", clusterIP, 5432) },
		"egress elsewhere":       func() (Reply, error) { return api.Probe("tcp", other.IPv4, 80) },
	} {
		if _, err := probe(); err == nil {
			t.Errorf("%s got through", name)
		}
	}

	c.Update(other.Object, func() { other.Object.Labels = map[string]string{"app": "api"} })
	other.Reach("tcp", db.IPv4, 80)
	c.Update(other.Object, func() { other.Object.Labels = nil })
	other.Blocked("tcp", db.IPv4, 80)
}

func TestNetworkPolicyLetsOnlyThePodsOwnNodeIn(t *testing.T) {
	c := New(t)
	namespace := c.Namespace("closed")
	c.CreatePod(namespace, "server", On(lab.Node3))
	server := servingPod(c, namespace, "server")
	c.Host(lab.Node2).Reach("tcp", server.IPv4, 80)
	c.Apply(namespace, "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: closed}\nspec: {podSelector: {}}")
	c.Host(lab.Node2).Blocked("tcp", server.IPv4, 80)
	c.Host(lab.Node3).Reach("tcp", server.IPv4, 80)
}
