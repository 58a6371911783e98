package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

func TestServices(t *testing.T) { testServices(New(t)) }

func TestServicesWithOVNAndKubeProxy(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	c.SetValues("services=ovn")
	if servicesInBPF(c) {
		t.Fatal("the agents still serve Services in eBPF")
	}
	testServices(c)
}

// testServices makes each call over TCP and UDP, in both families.
func testServices(c *Cluster) {
	fx := newServiceFixture(c)
	for name, test := range map[string]func(*Cluster){
		"ClusterIP":             fx.testClusterIP,
		"External":              fx.testExternalAddresses,
		"NoEndpoints":           fx.testNoEndpoints,
		"ExternalTrafficPolicy": fx.testExternalTrafficPolicy,
		"Locality":              fx.testLocality,
		"SourceRanges":          fx.testSourceRanges,
		"AnotherBalancer":       fx.testAnotherBalancer,
		"Affinity":              fx.testAffinity,
		"Readiness":             fx.testReadiness,
		"UDPFlowsMove":          fx.testUDPFlowsMove,
		"LargePackets":          fx.testLargePackets,
		"SourcePorts":           fx.testSourcePorts,
		"OtherVPCs":             fx.testOtherVPCs,
		"Names":                 fx.testNames,
		"CLI":                   fx.testCLI,
		"SCTP":                  fx.testSCTP,
	} {
		c.Run(name, func(c *Cluster) {
			c.T.Parallel()
			test(c)
		})
	}
}

func (fx *serviceFixture) testClusterIP(c *Cluster) {
	var calls serviceCalls
	services := map[serviceSite]*corev1.Service{}
	for _, site := range fx.sites() {
		services[site] = site.service(c, "web")
		web, self := clusterIPsOf(services[site]), clusterIPsOf(site.service(c, "self", selectingPod("a")))
		calls.add("from a pod", servedBy(site.a, site.b).seeing(site.client.Place), web, site.client.Place)
		calls.add("from a backend", servedBy(site.a, site.b), web, site.a.Place)
		calls.add("to the client itself", servedBy(site.a), self, site.a.Place)
	}
	calls.add("from a node", servedBy(fx.plain.a, fx.plain.b), clusterIPsOf(services[fx.plain]), fx.node1, fx.node3)
	calls.await(c)

	calls.add("to another VPC", callUnreached, clusterIPsOf(services[fx.plain]), fx.tenant.client.Place)
	calls.add("to another VPC", callUnreached, clusterIPsOf(services[fx.tenant]), fx.plain.client.Place, fx.node1)
	calls.await(c)

	c.Delete(services[fx.plain])
	awaitCalls(c, "after deletion", callUnreached, clusterIPsOf(services[fx.plain]), fx.plain.client.Place, fx.node1)
}

func (fx *serviceFixture) testExternalAddresses(c *Cluster) {
	var calls serviceCalls
	for _, site := range fx.exposedSites() {
		s, both := site.service(c, "external", asLoadBalancer, withExternalIPs(c, fx.node3)), servedBy(site.a, site.b)
		clients := []Place{fx.outside, fx.node1, fx.node3, fx.plain.client.Place, fx.plain.a.Place}
		calls.add("node port", both, nodePortsOf(s, fx.node1, fx.node3), clients...)
		if site == fx.tenant {
			clients = append(clients, site.client.Place, site.a.Place)
		}
		calls.add("LoadBalancer", both, ingressOf(c, s), clients...)
		calls.add("externalIPs", both, externalIPsOf(s), clients...)
	}
	bare := fx.plain.service(c, "no-node-ports", asLoadBalancer, func(s *corev1.Service) { s.Spec.AllocateLoadBalancerNodePorts = new(false) })
	calls.add("without node ports", servedBy(fx.plain.a, fx.plain.b), ingressOf(c, bare), fx.outside)
	calls.await(c)
	if !fx.bpf {
		return
	}

	stray := fx.plain.service(c, "stray", func(s *corev1.Service) { s.Spec.ExternalIPs = []string{"198.51.100.1", "2001:db8::1"} })
	c.AwaitEvent(stray, "spec.externalIPs[0]", "outside the ranges")
	calls.add("the ClusterIP beside refused externalIPs", servedBy(fx.plain.a, fx.plain.b), clusterIPsOf(stray), fx.plain.client.Place)
	calls.await(c)
	awaitCalls(c, "externalIPs outside the ranges", callRefused, externalIPsOf(stray), fx.plain.client.Place, fx.node3)
}

func (fx *serviceFixture) testNoEndpoints(c *Cluster) {
	var calls serviceCalls
	empty := fx.plain.service(c, "empty", selectingPod("none"), asNodePort, withExternalIPs(c, fx.node3))
	calls.add("ClusterIP", callRefused, clusterIPsOf(empty), fx.plain.client.Place)
	calls.add("a tenant's ClusterIP", callRefused, clusterIPsOf(fx.tenant.service(c, "empty", selectingPod("none"))), fx.tenant.client.Place)
	if fx.bpf { // kube-proxy's refusals are not always heard.
		calls.add("ClusterIP", callRefused, clusterIPsOf(empty), fx.node1)
		calls.add("node port", callRefused, nodePortsOf(empty, fx.node2), fx.outside, fx.node2)
		calls.add("externalIPs", callRefused, externalIPsOf(empty), fx.outside)
	}
	calls.await(c)
}

func (fx *serviceFixture) testExternalTrafficPolicy(c *Cluster) {
	var calls, afterwards serviceCalls
	for _, site := range fx.exposedSites() {
		s := site.service(c, "local", asLoadBalancer, externallyLocal, withExternalIPs(c, fx.node2))
		calls.add("node port", servedBy(site.a).seeing(fx.outside), nodePortsOf(s, fx.node1), fx.outside)
		if fx.bpf && site == fx.plain {
			for _, client := range []Place{fx.node3, site.client.Place} {
				calls.add("another node's node port", servedBy(site.b).seeing(client), nodePortsOf(s, fx.node2), client)
			}
			calls.add("its own node port", servedBy(site.a, site.b).seeing(fx.node3), nodePortsOf(s, fx.node3), fx.node3)
		}
		calls.add("externalIPs", servedBy(site.b).seeing(fx.outside), externalIPsOf(s), fx.outside)
		calls.add("from inside the cluster", servedBy(site.a, site.b), slices.Concat(ingressOf(c, s), externalIPsOf(s)), site.client.Place, fx.node3)
		afterwards.add("a node with no endpoint", callDropped, nodePortsOf(s, fx.node3), fx.outside)
		for _, addr := range balancerAddresses(c, s) {
			if holder := awaitBalancerHolders(c, addr, 1)[0]; holder == lab.Node3 {
				c.T.Errorf("%s, which has no endpoint, holds %s", holder, addr)
			}
		}
		awaitHealthCheck(c, s, fx.node1, http.StatusOK)
		awaitHealthCheck(c, s, fx.node3, http.StatusServiceUnavailable)
	}
	calls.await(c)
	afterwards.await(c)
}

func checkServiceHealth(client *http.Client, s *corev1.Service, node Place, want int) error {
	for _, to := range withPort(s.Spec.HealthCheckNodePort, node.Addresses()...) {
		response, err := client.Get("http://" + to.String() + "/healthz")
		if err != nil {
			return err
		}
		response.Body.Close()
		if response.StatusCode != want {
			return fmt.Errorf("%s answered %s", to, response.Status)
		}
	}
	return nil
}

func awaitHealthCheck(c *Cluster, s *corev1.Service, node Place, want int) {
	c.T.Helper()
	client := c.Host(lab.Outside).HTTPClient()
	c.Eventually(fmt.Sprintf("the health check of %s to answer %d", node.Name, want), func() error { return checkServiceHealth(client, s, node, want) })
}

func (fx *serviceFixture) testLocality(c *Cluster) {
	var calls, afterwards serviceCalls
	for _, site := range fx.exposedSites() {
		local := site.service(c, "internal", func(s *corev1.Service) {
			s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
		})
		near := site.service(c, "near", func(s *corev1.Service) {
			s.Spec.TrafficDistribution = new(corev1.ServiceTrafficDistributionPreferSameNode)
		})
		var onNode2, onNode3 []Place
		if site == fx.plain {
			onNode2, onNode3 = []Place{fx.node2}, []Place{fx.node3}
		}
		if fx.bpf {
			onNode2, onNode3 = append(onNode2, site.b.Place), append(onNode3, site.client.Place)
		} else {
			c.AwaitEvent(local, "spec.internalTrafficPolicy", "--services=ovn")
			c.AwaitEvent(near, "spec.trafficDistribution", "--services=ovn")
		}
		calls.add("Local", servedBy(site.b), clusterIPsOf(local), onNode2...)
		afterwards.add("Local, on a node with no endpoint", callDropped, clusterIPsOf(local), onNode3...)
		calls.add("PreferSameNode", servedBy(site.b), clusterIPsOf(near), onNode2...)
		calls.add("PreferSameNode, on a node with no endpoint", servedBy(site.a, site.b), clusterIPsOf(near), onNode3...)
	}
	calls.await(c)
	afterwards.await(c)
}

func (fx *serviceFixture) testSourceRanges(c *Cluster) {
	site := fx.plain
	s := site.service(c, "ranges", asLoadBalancer, func(s *corev1.Service) {
		s.Spec.LoadBalancerSourceRanges = []string{fx.outside.IPv4.String() + "/32", fx.outside.IPv6.String() + "/128"}
	})
	var calls serviceCalls
	calls.add("a listed source", servedBy(site.a, site.b), ingressOf(c, s), fx.outside)
	calls.add("the node port, which they do not guard", servedBy(site.a, site.b), nodePortsOf(s, fx.node3), fx.control)
	calls.await(c)
	awaitCalls(c, "another source", callDropped, ingressOf(c, s), fx.control, site.client.Place)
	c.Update(s, func() { s.Spec.LoadBalancerSourceRanges = nil })
	awaitCalls(c, "with the ranges removed", servedBy(site.a, site.b), ingressOf(c, s), fx.control, site.client.Place)
}

// testAnotherBalancer plays a balancer of another class, whose addresses lead nowhere.
func (fx *serviceFixture) testAnotherBalancer(c *Cluster) {
	site, addrs := fx.plain, []netip.Addr{netip.MustParseAddr("192.0.2.200"), netip.MustParseAddr("2001:db8:f::200")}
	s := site.service(c, "classed", asLoadBalancer, func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") })
	publish := func(mode corev1.LoadBalancerIPMode) {
		c.Get(s)
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: addrs[0].String(), IPMode: &mode}, {IP: addrs[1].String(), IPMode: &mode}}
		c.Must(c.Client.Status().Update(c.Context(), s))
	}
	publish(corev1.LoadBalancerIPModeVIP)
	awaitCalls(c, "ipMode VIP", servedBy(site.a, site.b), withPort(servicePort, addrs...), site.client.Place, fx.node3)
	publish(corev1.LoadBalancerIPModeProxy)
	awaitCalls(c, "ipMode Proxy", callUnreached, withPort(servicePort, addrs...), site.client.Place, fx.node3)
}

func (fx *serviceFixture) testAffinity(c *Cluster) {
	lasting := func(seconds int32) serviceEdit {
		return func(s *corev1.Service) {
			s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
			s.Spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: &seconds}}
		}
	}
	var calls serviceCalls
	for _, site := range fx.sites() {
		s := site.service(c, "sticky", asNodePort)
		awaitCalls(c, "with no affinity", servedBy(site.a, site.b), clusterIPsOf(s), site.client.Place)
		c.Update(s, func() { lasting(600)(s) })
		stuck := stuckTo(site)
		calls.add("ClusterIP", stuck, clusterIPsOf(s), site.client.Place)
		if site == fx.plain {
			calls.add("ClusterIP", stuck, clusterIPsOf(s), fx.node3)
			calls.add("node port", stuck, nodePortsOf(s, fx.node3), fx.outside)
		}
	}
	calls.await(c)
	if !Full() || !fx.bpf { // OVN learns a client's backend too late for a short timeout.
		return
	}

	site := fx.plain
	brief := site.service(c, "brief")
	awaitCalls(c, "with no affinity", servedBy(site.a, site.b), clusterIPsOf(brief), site.client.Place)
	c.Update(brief, func() { lasting(2)(brief) })
	for _, to := range clusterIPsOf(brief) {
		seen := map[string]bool{}
		calls = append(calls, func() error {
			time.Sleep(3 * time.Second) // The client stays silent for longer than the timeout.
			probe := func() (Reply, error) { return site.client.Probe("tcp", to.Addr(), to.Port()) }
			if reply, err := probe(); err == nil && stuckTo(site)(probe) == nil {
				seen[reply.Server] = true
			}
			if len(seen) < 2 {
				return fmt.Errorf("after the timeout, %s has stuck only to %v", to, seen)
			}
			return nil
		})
	}
	calls.await(c)
}

// stuckTo wants one of the site's backends to answer every probe.
func stuckTo(site serviceSite) serviceOutcome {
	return func(probe func() (Reply, error)) error {
		reply, err := probe()
		if err != nil {
			return err
		}
		backend := site.a
		if reply.Server == site.b.Name {
			backend = site.b
		}
		return errors.Join(servedBy(backend)(probe), servedBy(backend)(probe))
	}
}

func (fx *serviceFixture) testReadiness(c *Cluster) {
	var calls serviceCalls
	createBackend(c, fx.plain.namespace, "unready", On(lab.Node2), func(p *corev1.Pod) {
		p.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/never"}}
	})
	draining := discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)}
	stopped := discoveryv1.EndpointConditions{Ready: new(false), Serving: new(false), Terminating: new(true)}
	for _, site := range fx.sites() {
		some, none := site.service(c, "some-ready", withoutSelector), site.service(c, "none-ready", withoutSelector)
		writeEndpoints(c, some, writtenEndpoint{Place: site.a.Place}, writtenEndpoint{site.b.Place, draining})
		writeEndpoints(c, none, writtenEndpoint{site.a.Place, stopped}, writtenEndpoint{site.b.Place, draining})
		calls.add("a ready endpoint beside a terminating one", servedBy(site.a), clusterIPsOf(some), site.client.Place)
		calls.add("only terminating endpoints", servedBy(site.b), clusterIPsOf(none), site.client.Place)
	}
	site := fx.plain
	published := site.service(c, "published", selectingPod("unready"), func(s *corev1.Service) { s.Spec.PublishNotReadyAddresses = true })
	withheld := site.service(c, "withheld", selectingPod("unready"))
	calls.add("publishNotReadyAddresses", servedBy(awaitBackend(c, site.namespace, "unready")), clusterIPsOf(published), site.client.Place, fx.node3)
	calls.await(c)
	awaitCalls(c, "a pod that is not ready", callRefused, clusterIPsOf(withheld), site.client.Place)
}

// dialFromPort connects from a given source port, or from any if that is 0.
func dialFromPort(c *Cluster, from Place, network string, port uint16, to netip.AddrPort) (conn net.Conn) {
	c.T.Helper()
	dialer := net.Dialer{Timeout: patience(), LocalAddr: net.TCPAddrFromAddrPort(anyAddressLike(to, port))}
	if network == "udp" {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(anyAddressLike(to, port))
	}
	c.Must(from.Netns.Do(func() (err error) {
		conn, err = dialer.Dial(network, to.String())
		return err
	}))
	if stream, ok := conn.(*net.TCPConn); ok {
		c.Must(stream.SetLinger(0)) // TIME_WAIT would keep the port from the next run.
	}
	c.T.Cleanup(func() { conn.Close() })
	return conn
}

// awaitFlow waits until a UDP socket's datagrams are answered, and returns by whom.
func awaitFlow(c *Cluster, conn net.Conn, by ...*Pod) (server string) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("an answer to UDP from %s to %s", conn.LocalAddr(), conn.RemoteAddr()), func() error {
		reply, err := readGreeting(conn, time.Now().Add(probeTimeout))
		server = reply.Server
		if err == nil && !slices.ContainsFunc(by, func(p *Pod) bool { return p.Name == server }) {
			err = fmt.Errorf("%s answered", server)
		}
		return err
	})
	return server
}

func (fx *serviceFixture) testUDPFlowsMove(c *Cluster) {
	for _, site := range fx.sites() {
		s := site.service(c, "moving", withoutSelector, asNodePort)
		writeEndpoints(c, s, writtenEndpoint{Place: site.a.Place})
		targets := map[*Place][]netip.AddrPort{&site.client.Place: clusterIPsOf(s)}
		if site == fx.plain {
			targets[&fx.node3] = clusterIPsOf(s)
		}
		if slices.Contains(fx.exposedSites(), site) {
			targets[&fx.outside] = nodePortsOf(s, fx.node3)
		}
		var flows []net.Conn
		var streams []*Stream
		for from, addresses := range targets {
			awaitCalls(c, "before the change", servedBy(site.a), addresses, *from)
			for _, to := range addresses {
				flows, streams = append(flows, dialFromPort(c, *from, "udp", 0, to)), append(streams, from.In(c).Stream(to.Addr(), to.Port()))
				awaitFlow(c, flows[len(flows)-1], site.a)
			}
		}
		writeEndpoints(c, s, writtenEndpoint{Place: site.b.Place})
		if !fx.bpf {
			// OVN forgets the flows before the switch has the change, and one that sends in between goes back.
			awaitCalls(c, "after the change", servedBy(site.b), clusterIPsOf(s), site.client.Place)
		}
		for _, flow := range flows {
			awaitFlow(c, flow, site.b)
		}
		for _, stream := range streams {
			if !fx.bpf {
				break // OVN's balancers make no such promise.
			}
			if err := stream.Echo(100, patience()); err != nil {
				c.T.Errorf("TCP to %s did not stay with the removed endpoint: %v", stream.RemoteAddr(), err)
			}
		}
	}
}

// testLargePackets sends what must be fragmented, and from outside what exceeds the pods' MTU.
func (fx *serviceFixture) testLargePackets(c *Cluster) {
	const echoPort, size = backendPort + 1, 5000
	for _, site := range fx.exposedSites() {
		echoDatagrams(site.a.In(c).ListenUDP(echoPort), size)
		s := site.service(c, "large", selectingPod("a"), asNodePort, func(s *corev1.Service) { s.Spec.Ports[1].TargetPort.IntVal = echoPort })
		targets := map[*Place][]netip.AddrPort{&site.client.Place: clusterIPsOf(s), &fx.outside: nodePortsOf(s, fx.node1, fx.node3)}
		if site == fx.plain {
			targets[&fx.node3] = clusterIPsOf(s)
		}
		var calls serviceCalls
		for from, addresses := range targets {
			for _, to := range addresses {
				if err := from.In(c).Stream(to.Addr(), to.Port()).Echo(256<<10, patience()); err != nil {
					c.T.Errorf("TCP from %s to %s: %v", from.Name, to, err)
				}
				if conn := dialFromPort(c, *from, "udp", 0, to); fx.bpf {
					calls = append(calls, func() error { return echoDatagram(conn, size) })
				}
			}
		}
		calls.await(c)
	}
}

// echoDatagrams answers in the background, until the socket is closed.
func echoDatagrams(echo *net.UDPConn, size int) {
	go func() {
		for buffer := make([]byte, 2*size); ; {
			n, client, err := echo.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			_, _ = echo.WriteToUDPAddrPort(buffer[:n], client)
		}
	}()
}

func echoDatagram(conn net.Conn, size int) error {
	sent, received := []byte(strings.Repeat("0123456789", size/10)), make([]byte, 2*size)
	if err := conn.SetDeadline(time.Now().Add(probeTimeout)); err != nil {
		return err
	}
	if _, err := conn.Write(sent); err != nil {
		return err
	}
	n, err := conn.Read(received)
	if err == nil && !slices.Equal(sent, received[:n]) {
		err = fmt.Errorf("%s echoed %d bytes that differ from the %d sent", conn.RemoteAddr(), n, size)
	}
	return err
}

func (fx *serviceFixture) testSourcePorts(c *Cluster) {
	site := fx.plain
	one := site.service(c, "clash", selectingPod("a"), asNodePort)
	awaitCalls(c, "node port", servedBy(site.a), nodePortsOf(one, fx.node3), fx.outside, fx.control)
	for _, to := range nodePortsOf(one, fx.node3) {
		// The node lends both clients its address, and so must change the port of one.
		port := sourcePorts(1)[0]
		conns := []net.Conn{dialFromPort(c, fx.outside, "tcp", port, to), dialFromPort(c, fx.control, "tcp", port, to)}
		for _, conn := range conns {
			_, err := readGreeting(conn, time.Now().Add(patience()))
			c.Must(err)
			c.Must((&Stream{Conn: conn}).Echo(100, patience()))
		}
	}
	if !fx.bpf {
		return
	}

	both := site.service(c, "maglev", withExternalIPs(c, fx.node1))
	var flows []net.Conn
	for _, to := range externalIPsOf(both) {
		for _, port := range sourcePorts(8) {
			flows = append(flows, dialFromPort(c, fx.outside, "udp", port, to))
		}
	}
	chosen := map[net.Conn]string{}
	for _, node := range []Place{fx.node1, fx.node3} {
		routeFromOutside(c, both.Spec.ExternalIPs, node)
		awaitCalls(c, "through "+node.Name, servedBy(site.a, site.b), externalIPsOf(both), fx.outside)
		for _, flow := range flows {
			server := awaitFlow(c, flow, site.a, site.b)
			if first := chosen[flow]; first != "" && first != server {
				c.T.Errorf("for %s, node1 chose %s and node3 chose %s", flow.LocalAddr(), first, server)
			}
			chosen[flow] = server
		}
	}
}

// testOtherVPCs adds a VPC with the default Subnet's addresses, and one that is peered with the tenant's.
func (fx *serviceFixture) testOtherVPCs(c *Cluster) {
	twin, peer := c.Tenant("svc-twin", lab.PodCIDR), c.Tenant("svc-peer", "10.62.0.0/24,fd00:62::/64")
	// The twin's pod has the addresses of a default-VPC pod on the same node.
	createBackend(c, twin.Name, "a", On(lab.Node1), Labelled("app", "web"), atAddress(fx.plain.a.IPv4.String()+","+fx.plain.a.IPv6.String()))
	c.CreatePod(peer.Name, "client", On(lab.Node1))
	web := fx.tenant.service(c, "peered")
	editVpc(c, peer.Vpc, peerWith(fx.vpc.Name, "169.254.61.1/30,fd00:ff61::1/126", "10.61.0.0/24 via 169.254.61.2", "fd00:61::/64 via fd00:ff61::2"), "no valid peering back")
	editVpc(c, fx.vpc.Vpc, peerWith(peer.Name, "169.254.61.2/30,fd00:ff61::2/126", "10.62.0.0/24 via 169.254.61.1", "fd00:62::/64 via fd00:ff61::1"))
	twinPod, peerPod := awaitBackend(c, twin.Name, "a"), c.AwaitPod(peer.Name, "client")
	twinWeb := serviceSite{namespace: twin.Name}.service(c, "web", asNodePort)

	var calls serviceCalls
	calls.add("from a peer", servedBy(fx.tenant.a, fx.tenant.b).seeing(peerPod.Place), clusterIPsOf(web), peerPod.Place)
	calls.add("at an address that two VPCs have", servedBy(twinPod), clusterIPsOf(twinWeb), twinPod.Place)
	if fx.bpf {
		calls.add("at an address that two VPCs have", servedBy(twinPod), nodePortsOf(twinWeb, fx.node1, fx.node3), fx.outside)
	}
	calls.await(c)

	// A tenant names a default-VPC pod as its endpoint.
	written := fx.tenant.service(c, "written", withoutSelector, asNodePort)
	writeEndpoints(c, written, writtenEndpoint{Place: fx.tenant.a.Place})
	awaitCalls(c, "a hand-written endpoint", servedBy(fx.tenant.a), clusterIPsOf(written), fx.tenant.client.Place)
	writeEndpoints(c, written, writtenEndpoint{Place: fx.plain.b.Place})
	calls.add("a hand-written endpoint in another VPC", callUnreached, clusterIPsOf(written), fx.tenant.client.Place)
	if fx.bpf {
		calls.add("a hand-written endpoint in another VPC", callUnreached, nodePortsOf(written, fx.node2), fx.outside)
	}
	calls.add("from a VPC that is no peer", callUnreached, clusterIPsOf(web), twinPod.Place)
	editVpc(c, peer.Vpc, func(spec *kubeovnv1.VpcSpec) { spec.StaticRoutes = nil })
	calls.add("from a peer with no route", callUnreached, clusterIPsOf(web), peerPod.Place)
	calls.await(c)
	if text := c.Weft(lab.Node1, "services", "peered", "--vpc", peer.Name); !strings.Contains(text, "it has no route to") {
		c.T.Errorf("the CLI does not explain the refusal:\n%s", text)
	}
	if !fx.bpf {
		return
	}

	api := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}}
	c.Get(api)
	for _, from := range []*Pod{twinPod, fx.tenant.client} {
		calls = append(calls, func() error {
			_, err := from.Try("curl", "--silent", "--fail", "--insecure", "--noproxy", "*", "--max-time", "5", "https://"+api.Spec.ClusterIP+"/version")
			return err
		})
		for _, server := range nameServers(c) {
			for _, network := range []string{"udp", "tcp"} {
				want := map[*Pod]string{fx.tenant.client: web.Spec.ClusterIP, twinPod: "NXDOMAIN"}[from]
				calls = append(calls, func() error {
					return dnsClient{from.Place, network, server}.gets(web.Name+"."+web.Namespace+clusterZone, dns.TypeA, want)
				})
			}
		}
	}
	calls.await(c)
}

// testSCTP reads OVN's database, as a kernel may lack SCTP sockets.
func (fx *serviceFixture) testSCTP(c *Cluster) {
	site := fx.tenant
	s := site.service(c, "sctp", selectingPod("a"), asNodePort, func(s *corev1.Service) { s.Spec.Ports[1].Protocol = corev1.ProtocolSCTP })
	vips := func(protocol string) string {
		return c.Nbctl("--bare", "--columns=vips", "find", "Load_Balancer", "name=vpc-"+fx.vpc.Name+"-"+protocol+"-load")
	}
	c.Eventually("OVN to balance SCTP", func() error {
		listed := strings.ReplaceAll(vips("sctp"), `"`, "")
		for i, vip := range clusterIPsOf(s) {
			if want := fmt.Sprint(vip, "=", netip.AddrPortFrom(site.a.Addresses()[i], backendPort)); !strings.Contains(listed, want) {
				return fmt.Errorf("%q lacks %s", listed, want)
			}
		}
		return nil
	})
	if !fx.bpf {
		return
	}
	c.AwaitEvent(s, "spec.ports[1]", "SCTP")
	if listed := vips("tcp"); strings.Contains(listed, s.Spec.ClusterIP) {
		c.T.Errorf("OVN also balances TCP: %s", listed)
	}
}
