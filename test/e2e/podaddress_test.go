package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

func podMAC(p *Pod) string { return strings.Fields(p.Run("ip", "-brief", "link", "show", "eth0"))[2] }

func TestPodAnnotationsChooseAddresses(t *testing.T) {
	c := New(t)
	const port, mac = 80, "02:00:00:71:00:01"
	tenant := c.Tenant("fixed", "10.71.2.0/24,fd00:71:2::/64")
	c.Create(&kubeovnv1.IPPool{
		ObjectMeta: metav1.ObjectMeta{Name: tenant.Name},
		Spec:       kubeovnv1.IPPoolSpec{Subnet: tenant.Subnet.Name, IPs: []string{"10.71.2.200", "fd00:71:2::200"}},
	})
	fixed := c.Pod(tenant.Name, "fixed", On(lab.Node1),
		Annotated(network.AnnotationIPAddress, "10.71.2.50,fd00:71:2::50"), Annotated(network.AnnotationMACAddress, mac),
		Annotated(network.AnnotationRoutes, `[{"dst": "192.168.7.0/24", "gw": "10.71.2.254"}]`))
	fixed.Serve(port)
	if got := podMAC(fixed); got != mac {
		t.Errorf("the MAC address is %s", got)
	}
	if route := fixed.Run("ip", "route", "get", "192.168.7.7"); !strings.Contains(route, "via 10.71.2.254") {
		t.Errorf("the annotated route is not used: %s", route)
	}

	cases := []struct{ name, key, value, want string }{
		{"listed", network.AnnotationIPPool, "10.71.2.50,fd00:71:2::50;10.71.2.51,fd00:71:2::51", "10.71.2.51,fd00:71:2::51"},
		{"pooled", network.AnnotationIPPool, tenant.Name, "10.71.2.200,fd00:71:2::200"},
		{"ipv4", network.AnnotationIPFamily, "ipv4", "10.71.2."},
		{"ipv6", network.AnnotationIPFamily, "ipv6", "fd00:71:2::"},
	}
	for i, each := range cases {
		c.CreatePod(tenant.Name, each.name, On(lab.Nodes[i%len(lab.Nodes)]), Annotated(each.key, each.value))
	}
	clash := c.CreatePod(tenant.Name, "clash", On(lab.Node2), Annotated(network.AnnotationIPAddress, "10.71.2.50,fd00:71:2::50"))
	badRoute := c.CreatePod(tenant.Name, "route", On(lab.Node3), Annotated(network.AnnotationRoutes, `[{"gw": "10.9.9.9"}]`))
	for _, each := range cases {
		pod := c.AwaitPod(tenant.Name, each.name)
		if got := network.Join(pod.Addresses()); !strings.HasPrefix(got, each.want) || strings.Count(got, ",") != strings.Count(each.want, ",") {
			t.Errorf("%s has %s, want %s", each.name, got, each.want)
		}
		for _, own := range pod.Addresses() {
			server := netip.MustParseAddr(map[bool]string{true: "10.71.2.50", false: "fd00:71:2::50"}[own.Is4()])
			if got, want := pod.Reach("tcp", server, port), (Reply{fixed.Name, own}); got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		}
	}
	pool := &kubeovnv1.IPPool{ObjectMeta: metav1.ObjectMeta{Name: tenant.Name}}
	c.Await(pool, func() error {
		if status := pool.Status; status.V4UsingIPs != 1 || status.V6UsingIPs != 1 {
			return fmt.Errorf("%v IPv4 and %v IPv6 addresses are in use", status.V4UsingIPs, status.V6UsingIPs)
		}
		return nil
	})
	c.AwaitEvent(clash, "no address for pod", "10.71.2.50")
	c.AwaitEvent(badRoute, "gw 10.9.9.9 is outside")
}

func TestPodsJoinNoSubnetThatIsNotTheirs(t *testing.T) {
	c := New(t)
	tenant, other, plain := c.Tenant("bound", "10.71.6.0/24"), c.Tenant("other", "10.71.7.0/24"), c.Namespace("unbound")
	c.Pod(other.Name, "own", On(lab.Node1), Annotated(network.AnnotationLogicalSwitch, other.Subnet.Name))
	external := c.External().Declare().Subnet
	for i, ask := range []struct{ namespace, subnet, why string }{
		{tenant.Name, network.DefaultSubnet, "is bound to"},
		{tenant.Name, other.Subnet.Name, "does not list"},
		{plain, other.Subnet.Name, "does not list"},
		{plain, network.JoinSubnet, "cannot attach"},
		{plain, external, "cannot attach"},
	} {
		pod := c.CreatePod(ask.namespace, fmt.Sprint("pod", i), On(lab.Node1), Annotated(network.AnnotationLogicalSwitch, ask.subnet))
		c.Await(pod, func() error {
			if why := pod.Annotations[network.AnnotationError]; !strings.Contains(why, ask.why) || pod.Status.PodIP != "" {
				return fmt.Errorf("it has the address %q and the error %q", pod.Status.PodIP, why)
			}
			return nil
		})
	}
}

func TestPodsOfAStatefulSetKeepTheirAddresses(t *testing.T) {
	c := New(t)
	const port = 80
	tenant := c.Tenant("set", "10.71.3.0/24,fd00:71:3::/64")
	labels := map[string]string{"app": "db"}
	c.Create(&appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenant.Name, Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				NodeName: string(lab.Node2), TerminationGracePeriodSeconds: new(int64(1)),
				Containers: []corev1.Container{{Name: "toolbox", Image: lab.ToolboxImage}},
			}},
		},
	})
	caller, before := c.Pod(tenant.Name, "caller", On(lab.Node1)), c.AwaitPod(tenant.Name, "db-0")
	mac := podMAC(before)
	// With no grace, the next pod exists while the old sandbox is still being removed.
	c.Must(c.Client.Delete(c.Context(), before.Object, client.GracePeriodSeconds(0)))
	next := before.Object.DeepCopy()
	c.Await(next, func() error {
		if next.UID == before.Object.UID {
			return fmt.Errorf("it is still %s", next.UID)
		}
		return nil
	})
	after := c.AwaitPod(tenant.Name, "db-0")
	if !slices.Equal(after.Addresses(), before.Addresses()) || podMAC(after) != mac {
		t.Errorf("%v %s became %v %s", before.Addresses(), mac, after.Addresses(), podMAC(after))
	}
	after.Serve(port)
	for _, addr := range after.Addresses() {
		caller.Reach("tcp", addr, port)
	}
}

func TestPodsFillASmallSubnetFromAllNodes(t *testing.T) {
	c := New(t)
	const usable, spare = 13, 2
	tenant := c.Tenant("full", "10.71.4.0/28")
	var created []client.Object
	for i := range usable + spare {
		created = append(created, c.CreatePod(tenant.Name, fmt.Sprint("pod", i), On(lab.Nodes[i%len(lab.Nodes)])))
	}
	holders := map[string]string{}
	c.Eventually("the Subnet to fill", func() error {
		var pods corev1.PodList
		c.Must(c.Client.List(c.Context(), &pods, client.InNamespace(tenant.Name)))
		refused := 0
		for _, pod := range pods.Items {
			if holder, taken := holders[pod.Status.PodIP]; taken && holder != pod.Name {
				t.Fatalf("%s and %s share %s", holder, pod.Name, pod.Status.PodIP)
			} else if pod.Status.PodIP != "" {
				holders[pod.Status.PodIP] = pod.Name
			} else if pod.Annotations[network.AnnotationError] != "" {
				refused++
			}
		}
		if len(holders) != usable || refused != spare {
			return fmt.Errorf("%d pods have addresses and %d are refused", len(holders), refused)
		}
		return nil
	})
	first := c.AwaitPod(tenant.Name, holders["10.71.4.2"])
	for addr := range holders {
		c.Eventually(addr+" to answer", func() error { return first.Ping(netip.MustParseAddr(addr)) })
	}

	c.Delete(created...)
	c.Eventually("every trace of the pods to go", func() error {
		traces := c.Kubectl("get", "ips.kubeovn.io", "--output=name") + c.Nbctl("--bare", "--columns=name", "list", "logical_switch_port")
		for _, node := range lab.Nodes {
			traces += c.Host(node).Run("ovs-vsctl", "--columns=external_ids", "list", "interface")
		}
		if left := strings.Count(traces, "."+tenant.Name); left > 0 {
			return fmt.Errorf("%d remain", left)
		}
		return nil
	})
}

func TestPodAddressMovesWhileItsAgentIsStopped(t *testing.T) {
	c := Disruptive(t)
	const port = 80
	tenant, fixed := c.Tenant("moved", "10.71.5.0/24"), Annotated(network.AnnotationIPAddress, "10.71.5.9")
	// Freezing the leader would only add an election to the wait.
	nodes := agentsLeaderLast(c)
	c.CreatePod(tenant.Name, "caller", On(nodes[2]))
	old, caller := c.Pod(tenant.Name, "old", On(nodes[0]), fixed), c.AwaitPod(tenant.Name, "caller")
	old.Serve(port)
	caller.Reach("tcp", old.IPv4, port)

	thaw := c.Freeze(nodes[0], Agent)
	c.Must(c.Client.Delete(c.Context(), old.Object, client.GracePeriodSeconds(0)))
	moved := c.Pod(tenant.Name, "new", On(nodes[1]), fixed)
	moved.Serve(port)
	for _, moment := range []func(){func() {}, thaw} {
		moment()
		for range 10 {
			if got := caller.Reach("tcp", moved.IPv4, port).Server; got != moved.Name {
				t.Fatalf("%s answered for %s", got, moved.IPv4)
			}
		}
	}
	c.Eventually("the old pod's port to go", func() error {
		if strings.Contains(c.Host(nodes[0]).Run("ovs-vsctl", "--columns=external_ids", "list", "interface"), string(old.Object.UID)) {
			return fmt.Errorf("%s still has it", nodes[0])
		}
		return nil
	})
}
