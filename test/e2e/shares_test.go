package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/lab"
)

// agentCounter returns one series of an agent's metrics, such as `name{label="value"}`.
func agentCounter(c *Cluster, node lab.Host, series string) float64 {
	c.T.Helper()
	metrics := c.Host(node).Run("curl", "-sS", "--unix-socket", agentapi.DefaultSocket, "http://agent/metrics")
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(metrics)
	if found == nil {
		c.T.Fatalf("the agent of %s has no metric %s", node, series)
	}
	value, err := strconv.ParseFloat(found[1], 64)
	c.Must(err)
	return value
}

func dropsOn(c *Cluster, node lab.Host, reason string) float64 {
	c.T.Helper()
	return agentCounter(c, node, fmt.Sprintf("weft_bpf_drops_total{reason=%q}", reason))
}

// repeatInBackground calls f, with a pause in between, until stop is called.
func repeatInBackground(pause time.Duration, f func()) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			f()
			select {
			case <-quit:
				return
			case <-time.After(pause):
			}
		}
	}()
	return sync.OnceFunc(func() { close(quit); <-done })
}

// greedyPod opens UDP flows, each with one datagram, from ever new source ports to each of its targets.
type greedyPod struct {
	*Pod
	targets []netip.AddrPort
	// pacer, if set, is echoed between batches, so that the slow path's queues lose none.
	pacer *Stream
	sent  int
}

func (g *greedyPod) open(flows int) {
	const firstPort, ports, batch = 2000, 63000, 400
	g.c.Must(g.Netns.Do(func() error {
		for end := g.sent + flows; g.sent < end; {
			conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: firstPort + g.sent/len(g.targets)%ports})
			if err != nil {
				g.sent += len(g.targets) // The pod has that port in use.
				continue
			}
			for _, target := range g.targets {
				_, _ = conn.WriteToUDPAddrPort([]byte("x"), target) // A refused one may be reported.
				g.sent++
				if g.pacer != nil && g.sent%batch == 0 {
					err = errors.Join(err, g.pacer.Echo(1, Patience))
				}
			}
			if err := errors.Join(err, conn.Close()); err != nil {
				return err
			}
		}
		return nil
	}))
}

// openUntilRefused opens flows until the node drops one for this reason. It ends the test after the most that may pass.
func (g *greedyPod) openUntilRefused(reason string, step, most int) {
	g.c.T.Helper()
	start, before := g.sent, dropsOn(g.c, g.Node, reason)
	for g.open(step); dropsOn(g.c, g.Node, reason) == before; g.open(step) {
		if g.sent-start > most {
			g.c.T.Fatalf("%s has opened %d flows, and none was dropped for %s", g.Name, g.sent-start, reason)
		}
	}
}

// wideService gives a pod's Service many UDP ports on which nothing listens, and returns them.
func wideService(c *Cluster, namespace, backend string) (targets []netip.AddrPort) {
	const first, count = 9000, 50
	s := serviceSite{namespace: namespace}.service(c, "wide", selectingPod(backend), func(s *corev1.Service) {
		for port := int32(first); port < first+count; port++ {
			s.Spec.Ports = append(s.Spec.Ports,
				corev1.ServicePort{Name: fmt.Sprint("p", port), Port: port, TargetPort: intstr.FromInt32(port), Protocol: corev1.ProtocolUDP})
		}
	})
	for port := range uint16(count) {
		targets = append(targets, netip.AddrPortFrom(netip.MustParseAddr(s.Spec.ClusterIP), first+port))
	}
	return targets
}

// expectNamed waits until the Event, the node's status and the metric name a pod.
func expectNamed(c *Cluster, pod *Pod, label, resource string) {
	c.T.Helper()
	message := fmt.Sprintf("Pod %s has had its share of %s on %s", pod.Name, resource, pod.Node)
	c.AwaitEvent(pod.Object, message)
	if status := c.Weft(pod.Node, "status"); !strings.Contains(status, message) {
		c.T.Errorf("weft status does not say %q:\n%s", message, status)
	}
	if got := agentCounter(c, pod.Node, fmt.Sprintf(`weft_share_exceeded{resource=%q,user="Pod %s"}`, label, pod.Name)); got != 1 {
		c.T.Errorf("the metric is %v", got)
	}
}

func TestOnePodCannotFillTheConnectionMap(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	if !servicesInBPF(c) {
		t.Skip("needs services: bpf")
	}
	tenant := c.Tenant("greedy", "10.93.0.0/24,fd00:93::/64")
	for _, name := range []string{"greedy", "modest", "backend"} {
		createBackend(c, tenant.Name, name, On(lab.Node2))
	}
	awaitBackend(c, tenant.Name, "backend")
	greedy, modest := &greedyPod{Pod: c.AwaitPod(tenant.Name, "greedy"), targets: wideService(c, tenant.Name, "backend")}, c.AwaitPod(tenant.Name, "modest")
	service := greedy.targets[0].Addr()
	open := greedy.Stream(service, servicePort)

	greedy.openUntilRefused("connection_share", 50_000, 2_000_000)
	// Without shares, these would fill the map.
	greedy.open(150_000)
	if refused := dropsOn(c, lab.Node2, "connections_full"); refused > 0 {
		t.Errorf("the map was full for %v packets", refused)
	}
	for _, network := range []string{"tcp", "udp"} {
		modest.Reach(network, service, servicePort)
	}
	c.Must(open.Echo(1000, Patience))
	expectNamed(c, greedy.Pod, "connections", "the map of Service connections")
	trace := WeftJSON[agentapi.Trace](c, lab.Node2, "trace", tenant.Name+"/greedy", netip.AddrPortFrom(service, servicePort).String())
	if !strings.Contains(fmt.Sprint(trace.Notes), "has had its share of the map of Service connections") {
		t.Errorf("weft trace has the notes %q", trace.Notes)
	}
}

func TestOnePodCannotTakeTheMasqueradePortsToADestination(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	const port = 7293
	c.Host(lab.Outside).Serve(port)
	namespace := c.Namespace("masquerade")
	c.CreatePod(namespace, "modest", On(lab.Node3))
	greedy := &greedyPod{Pod: c.Pod(namespace, "greedy", On(lab.Node3)), targets: []netip.AddrPort{netip.AddrPortFrom(lab.Outside.IPv4(), port)}}
	modest := c.AwaitPod(namespace, "modest")
	greedy.pacer = greedy.Stream(lab.Outside.IPv4(), port)
	modest.Reach("udp", lab.Outside.IPv4(), port)

	greedy.openUntilRefused("masquerade_share", 4000, 60_000)
	greedy.open(16_000)
	answered := 0
	for range 20 {
		if _, err := modest.Probe("udp", lab.Outside.IPv4(), port); err == nil {
			answered++
		}
	}
	if answered < 18 {
		t.Errorf("%d of another pod's 20 datagrams were answered", answered)
	}
	expectNamed(c, greedy.Pod, "masquerade_ports", "the masquerade ports to one destination")
}

func TestUDPFromANodePortsNumberIsAnsweredAndDropsAreShown(t *testing.T) {
	c := New(t)
	if !servicesInBPF(c) {
		t.Skip("needs services: bpf")
	}
	const port = 7294
	outside, node := c.Host(lab.Outside), c.Host(lab.Node1)
	outside.Serve(port)
	site := serviceSite{namespace: c.Namespace("udp-port")}
	empty := site.service(c, "empty", asNodePort)
	nodePort, pod := uint16(empty.Spec.Ports[1].NodePort), c.Pod(site.namespace, "client", On(lab.Node1))

	c.Eventually("weft flows to show an outside client's refusal", func() error {
		defer repeatInBackground(100*time.Millisecond, func() { _, _ = outside.Probe("tcp", node.IPv4, nodePort) })()
		if !slices.ContainsFunc(WeftJSON[agentapi.FlowReport](c, lab.Node1, "flows").Flows, func(f agentapi.Flow) bool {
			return f.Drop == "no_backend" && f.Client.Address == outside.IPv4 && f.Server.Port == nodePort
		}) {
			return errors.New("it is not listed")
		}
		return nil
	})
	if dropsOn(c, lab.Node1, "no_backend") == 0 {
		t.Error("the refusals are not counted")
	}

	for _, from := range []Place{pod.Place, node} {
		conn := from.ListenUDP(nodePort)
		for _, to := range []netip.Addr{lab.Outside.IPv4(), lab.Outside.IPv6()} {
			c.Eventually(fmt.Sprintf("%s to answer %s", to, from.Name), func() error {
				_, sendErr := conn.WriteToUDPAddrPort([]byte("x"), netip.AddrPortFrom(to, port))
				deadlineErr := conn.SetReadDeadline(time.Now().Add(time.Second))
				_, err := conn.Read(make([]byte, 100))
				return errors.Join(sendErr, deadlineErr, err)
			})
		}
	}
}
