package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

// wantPathMTU checks the pod's MTU, and that a packet of that size reaches peer unfragmented.
func wantPathMTU(c *Cluster, pod *Pod, peer Place, mtu int) {
	c.T.Helper()
	if link := pod.Run("ip", "link", "show", "eth0"); !strings.Contains(link, fmt.Sprintf(" mtu %d ", mtu)) {
		c.T.Errorf("want MTU %d: %s", mtu, link)
	}
	for _, addr := range peer.Addresses() {
		headers := map[bool]int{true: 28, false: 48}[addr.Is4()]
		c.Eventually("a full-sized packet to reach "+addr.String(), func() error {
			_, err := pod.Try("ping", "-c", "1", "-W", "2", "-M", "do", "-s", strconv.Itoa(mtu-headers), addr.String())
			return err
		})
	}
}

func TestPodsInTheDefaultVPC(t *testing.T) {
	c := New(t)
	const port = 7103
	namespace := c.Namespace("pods")
	c.CreatePod(namespace, "client", On(lab.Node1), func(p *corev1.Pod) { p.Spec.AutomountServiceAccountToken = new(true) })
	server := c.Pod(namespace, "server", On(lab.Node2), Labelled("app", "server"), func(p *corev1.Pod) {
		p.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
			PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(port)}},
		}
	})
	server.Serve(port)
	caller := c.AwaitPod(namespace, "client")

	c.Run("MTU", func(c *Cluster) { wantPathMTU(c, caller, server.Place, 1500-58) })

	c.Run("kubelet probes", func(c *Cluster) { c.AwaitCondition(server.Object, string(corev1.PodReady), metav1.ConditionTrue) })

	c.Run("nodes and pods reach each other", func(c *Cluster) {
		for _, node := range lab.Nodes {
			host := c.Host(node)
			host.Serve(port)
			for i, addr := range server.Addresses() {
				c.Must(host.Stream(addr, port).Echo(1<<18, Patience))
				if got, want := server.In(c).Reach("tcp", host.Addresses()[i], port), (Reply{host.Name, addr}); got != want {
					c.T.Errorf("got %v, want %v", got, want)
				}
			}
		}
	})

	c.Run("ClusterIP and DNS", func(c *Cluster) {
		service := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "server"},
			Spec: corev1.ServiceSpec{
				Selector: server.Object.Labels, IPFamilyPolicy: new(corev1.IPFamilyPolicyRequireDualStack),
				Ports: []corev1.ServicePort{{Name: "tcp", Port: port}, {Name: "udp", Port: port, Protocol: corev1.ProtocolUDP}},
			},
		}
		c.Create(service)
		addrs := resolveInPod(c, caller, "server."+namespace+".svc.cluster.local.", 2)
		for _, addr := range addrs {
			for _, from := range []Place{caller.In(c), server.In(c), c.Host(lab.Node3)} {
				for _, protocol := range []string{"tcp", "udp"} {
					if got := from.Reach(protocol, addr, port).Server; got != server.Name {
						c.T.Errorf("%s answered %s at %s", got, from.Name, addr)
					}
				}
			}
		}
	})

	c.Run("API server", func(c *Cluster) {
		version := c.Kubectl("exec", "--namespace", namespace, "client", "--", "curl", "--silent", "--show-error", "--retry", "5", "--retry-all-errors",
			"--cacert", "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt", "https://kubernetes.default.svc/version")
		if !strings.Contains(version, "gitVersion") {
			c.T.Errorf("got %s", version)
		}
	})
}

// resolveInPod asks the cluster's DNS Service until the name has count addresses.
func resolveInPod(c *Cluster, pod *Pod, name string, count int) (addrs []netip.Addr) {
	c.T.Helper()
	server := c.Kubectl("exec", "--namespace", pod.Object.Namespace, pod.Object.Name, "--", "busybox", "sed", "-n", "s/^nameserver //p", "/etc/resolv.conf")
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
		return pod.Netns.DialContext(ctx, protocol, net.JoinHostPort(server, "53"))
	}}
	c.Eventually(name+" to resolve", func() (err error) {
		addrs, err = resolver.LookupNetIP(c.Context(), "ip", name)
		if err == nil && len(addrs) != count {
			return fmt.Errorf("it has %v", addrs)
		}
		return err
	})
	return addrs
}

func TestPodsLeaveThroughTheirNode(t *testing.T) {
	c := New(t)
	const port, mtu = 7104, 1300
	prefixes := []string{"10.71.6.0/24", "fd00:71:6::/64"}
	subnet := &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: c.Name("nat")},
		Spec:       kubeovnv1.SubnetSpec{CIDRBlock: strings.Join(prefixes, ","), NATOutgoing: true, MTU: mtu},
	}
	c.Create(subnet)
	pod := c.Pod(c.Namespace("nat"), "pod", On(lab.Node3), Annotated(network.AnnotationLogicalSwitch, subnet.Name))
	outside, node := c.Host(lab.Outside), c.Host(lab.Node3)
	outside.Serve(port)
	wantSeenAs := func(sources []netip.Addr) {
		t.Helper()
		for i, internet := range []netip.Addr{lab.InternetIPv4, lab.InternetIPv6} {
			c.Eventually(fmt.Sprint("the pod to be seen as ", sources[i]), func() error {
				if reply, err := pod.Probe("tcp", internet, port); err != nil || reply.Client != sources[i] {
					return fmt.Errorf("got %v, %w", reply, err)
				}
				return nil
			})
			c.Must(pod.Stream(internet, port).Echo(1<<18, Patience))
		}
	}
	wantSeenAs(node.Addresses())
	wantPathMTU(c, pod, outside, mtu)

	for i, prefix := range prefixes {
		outside.Run("ip", "route", "replace", prefix, "via", node.Addresses()[i].String())
		t.Cleanup(func() { outside.Run("ip", "route", "del", prefix) })
	}
	c.Update(subnet, func() { subnet.Spec.NATOutgoing = false })
	wantSeenAs(pod.Addresses())
}

func TestPodsSendOnlyFromTheirOwnAddresses(t *testing.T) {
	c := New(t)
	const port = 7105
	tenant := c.Tenant("secure", "10.71.7.0/24,fd00:71:7::/64")
	c.CreatePod(tenant.Name, "sender", On(lab.Node1))
	receiver, sender := c.Pod(tenant.Name, "receiver", On(lab.Node1)), c.AwaitPod(tenant.Name, "sender")
	inbox, mac := receiver.ListenUDP(port), podMAC(sender)
	for i, other := range []string{"10.71.7.99", "fd00:71:7::99"} {
		own, to := sender.Addresses()[i], receiver.Addresses()[i]
		// A fixed neighbour entry makes sure that each datagram really leaves.
		send := func(from, withMAC, text string) {
			sender.Run("ip", "link", "set", "eth0", "address", withMAC)
			sender.Run("ip", "neigh", "replace", to.String(), "lladdr", podMAC(receiver), "dev", "eth0")
			c.Must(sender.Netns.Do(func() error {
				conn, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(from)}, &net.UDPAddr{IP: to.AsSlice(), Port: port})
				if err != nil {
					return err
				}
				defer conn.Close()
				_, err = conn.Write([]byte(text))
				return err
			}))
		}
		sender.Run("ip", "addr", "add", other, "dev", "eth0", "nodad")
		send(other, mac, "another address")
		send(own.String(), "02:00:00:71:07:99", "another MAC")
		send(own.String(), mac, "its own")

		buffer := make([]byte, 64)
		c.Must(inbox.SetReadDeadline(time.Now().Add(Patience)))
		n, err := inbox.Read(buffer)
		c.Must(err)
		if string(buffer[:n]) != "its own" {
			t.Fatalf("%s received a datagram sent from %s", to, buffer[:n])
		}
	}
}
