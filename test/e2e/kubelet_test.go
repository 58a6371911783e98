package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

const startupPort, readinessPort, livenessPort = 7201, 7202, 7203

// probedInEveryWay gives a pod a TCP startup probe, an HTTP readiness probe and a gRPC liveness probe.
func probedInEveryWay(pod *corev1.Pod) {
	probe := func(failures int32, handler corev1.ProbeHandler) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: failures}
	}
	container := &pod.Spec.Containers[0]
	container.Ports = []corev1.ContainerPort{{Name: "health", ContainerPort: readinessPort}}
	container.StartupProbe = probe(600, corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(startupPort)}})
	container.ReadinessProbe = probe(1, corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromString("health")}})
	container.LivenessProbe = probe(600, corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: livenessPort}})
}

// probeTarget answers the probes of probedInEveryWay.
type probeTarget struct {
	*Pod
	*health.Server
	broken atomic.Bool
}

func answerProbes(pod *Pod) *probeTarget {
	target := &probeTarget{Pod: pod, Server: health.NewServer()}
	pod.HandleHTTP(readinessPort, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if target.broken.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	server, listener := grpc.NewServer(), pod.Listen(livenessPort)
	grpc_health_v1.RegisterHealthServer(server, target.Server)
	pod.c.T.Cleanup(server.Stop)
	go func() { _ = server.Serve(listener) }()
	pod.Serve(startupPort)
	return target
}

func (p *probeTarget) awaitReady(want bool) {
	p.c.T.Helper()
	p.c.Await(p.Object, func() error {
		if got := p.Object.Status.ContainerStatuses[0].Ready; got != want {
			events, _ := p.c.events(p.Object)
			return fmt.Errorf("ready is %t, with Events %q", got, events)
		}
		return nil
	})
}

func TestKubeletProbesTenantsThatShareAnAddress(t *testing.T) {
	c := New(t)
	const cidr = "10.72.0.0/24,fd00:72::/64"
	fixed := Annotated(network.AnnotationIPAddress, "10.72.0.9,fd00:72::9")
	red, blue := c.Tenant("red", cidr), c.Tenant("blue", cidr)
	c.Apply(red.Name, "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: closed}\nspec: {podSelector: {}, policyTypes: [Ingress, Egress]}")
	c.Update(blue.Subnet, func() { blue.Subnet.Spec.Private = true })
	c.CreatePod(red.Name, "web", On(lab.Node1), fixed, probedInEveryWay)
	c.CreatePod(blue.Name, "web", On(lab.Node2), fixed, probedInEveryWay)
	neighbour := c.Pod(c.Namespace("neighbour"), "client", On(lab.Node1))
	redPod, bluePod := c.AwaitPod(red.Name, "web"), c.AwaitPod(blue.Name, "web")
	c.AwaitEvent(redPod.Object, "Startup probe failed", "connection refused")
	redWeb, blueWeb := answerProbes(redPod), answerProbes(bluePod)
	redWeb.awaitReady(true)
	blueWeb.awaitReady(true)

	redWeb.broken.Store(true)
	redWeb.Shutdown()
	redWeb.awaitReady(false)
	c.AwaitEvent(redWeb.Object, "Liveness probe failed", "NOT_SERVING")
	c.Get(blueWeb.Object)
	if !blueWeb.Object.Status.ContainerStatuses[0].Ready {
		t.Error("one tenant's failure was taken for the other's")
	}

	// Only the kubelet's way is open, and only inwards.
	node, way := c.Host(lab.Node1), ensureVPCPort(c, lab.Node1, red.Name)
	redWeb.Serve(7107)
	for _, addr := range redWeb.Addresses() {
		node.Reach("tcp", addr, startupPort)
	}
	for name, probe := range map[string]func() (Reply, error){
		"the node, at another port": func() (Reply, error) { return node.Probe("tcp", redWeb.IPv4, 7107) },
		"a pod of the default VPC":  func() (Reply, error) { return neighbour.Probe("tcp", redWeb.IPv4, startupPort) },
	} {
		if _, err := probe(); err == nil {
			t.Errorf("%s reached the pod", name)
		}
	}
	if got, err := greetingThrough(node, way, redWeb.IPv4, "1"); err == nil {
		t.Errorf("the proxy's address bypassed NetworkPolicy: %s", got)
	}

	twin := c.CreatePod(blue.Name, "twin", On(lab.Node1), Annotated(network.AnnotationIPAddress, "10.72.0.10,fd00:72::10"), probedInEveryWay)
	answerProbes(c.AwaitPod(blue.Name, "twin")).awaitReady(true)
	late := c.CreatePod(red.Name, "twin", On(lab.Node1), Annotated(network.AnnotationIPAddress, "10.72.0.10,fd00:72::10"), probedInEveryWay)
	c.AwaitEvent(late, "ambiguous", "10.72.0.10")
	if got := node.Reach("tcp", netip.MustParseAddr("10.72.0.10"), startupPort); !strings.HasPrefix(got.Server, blue.Name) {
		t.Errorf("the first pod's probes now reach %s", got.Server)
	}
	c.Delete(twin, late)
}

func TestATenantCannotDivertTheNodesOwnTraffic(t *testing.T) {
	c := New(t)
	node, other := c.Host(lab.Node3), c.Host(lab.Node2)
	other.Serve(startupPort)
	tenant := c.Tenant("squatter", "172.18.0.0/24")
	pod := c.Pod(tenant.Name, "web", On(lab.Node3), Annotated(network.AnnotationIPAddress, other.IPv4.String()), probedInEveryWay)
	pod.Serve(startupPort)
	c.AwaitEvent(pod.Object, "do not reach this pod", "172.18.0.0/16")
	if got := node.Reach("tcp", other.IPv4, startupPort); got.Server != other.Name {
		t.Errorf("the node reached %s", got.Server)
	}
}
