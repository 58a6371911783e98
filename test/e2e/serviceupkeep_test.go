package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/lab"
)

func (fx *serviceFixture) testCLI(c *Cluster) {
	site := fx.tenant
	s := site.service(c, "listed", selectingPod("a"))
	name, to := s.Namespace+"/"+s.Name, clusterIPsOf(s)[0]
	awaitCalls(c, "ClusterIP", servedBy(site.a), clusterIPsOf(s), site.client.Place)
	want := agentapi.ServiceBackend{Address: netip.AddrPortFrom(site.a.IPv4, backendPort), Vpc: fx.vpc.Name, Pod: "a"}
	listed := WeftJSON[[]agentapi.Service](c, lab.Node3, "services", name, "--vpc", fx.vpc.Name)
	if len(listed) != 1 || len(listed[0].Frontends) != 4 {
		c.T.Fatalf("got %+v, want two protocols in two families", listed)
	}
	if f := listed[0].Frontends[0]; f.Type != "ClusterIP" || f.Address != to || (f.ServedBy == "bpf") != fx.bpf || !slices.Equal(f.Backends, []agentapi.ServiceBackend{want}) {
		c.T.Errorf("got %+v, want %s to lead to %+v", f, to, want)
	}
	if text := c.Weft(lab.Node3, "services", "-n", s.Namespace); !containsAll(text, []string{name, to.String() + "/UDP", "a=" + want.Address.String()}) {
		c.T.Errorf("got\n%s", text)
	}
	if out, err := fx.node3.Try("weft", "services", "absent/absent"); err == nil || !strings.Contains(out+err.Error(), "holds nothing") {
		c.T.Errorf("for an absent Service: %v: %s", err, out)
	}
}

func (fx *serviceFixture) testFairShares(c *Cluster) {
	// Of 300, a backend's share has a mean of 100 and a standard deviation of 8.
	const connections, fewest = 300, 55
	site := fx.tenant
	s := site.service(c, "three", withoutSelector)
	createBackend(c, site.namespace, "third", On(lab.Node3))
	third := awaitBackend(c, site.namespace, "third")
	writeEndpoints(c, s, writtenEndpoint{Place: site.a.Place}, writtenEndpoint{Place: site.b.Place}, writtenEndpoint{Place: third.Place})
	awaitCalls(c, "three backends", servedBy(site.a, site.b, third), clusterIPsOf(s), site.client.Place)
	c.T.Cleanup(func() { c.Weft(lab.Node3, "fastpath", "on") })
	for _, fastPath := range []string{"off", "on"} {
		c.Weft(lab.Node3, "fastpath", fastPath)
		for _, to := range clusterIPsOf(s) {
			shares := map[string]int{}
			for range connections {
				shares[site.client.In(c).Reach("tcp", to.Addr(), to.Port()).Server]++
			}
			if len(shares) != 3 || slices.Min(slices.Collect(maps.Values(shares))) < fewest {
				c.T.Errorf("at %s, with the fast path %s, the shares are %v", to, fastPath, shares)
			}
		}
	}
}

func (fx *serviceFixture) testZones(c *Cluster) {
	for node, zone := range map[lab.Host]string{lab.Node1: "east", lab.Node2: "west", lab.Node3: "east"} {
		c.Kubectl("label", "node", string(node), corev1.LabelTopologyZone+"="+zone)
		c.T.Cleanup(func() { c.Kubectl("label", "node", string(node), corev1.LabelTopologyZone+"-") })
	}
	var calls serviceCalls
	for _, site := range fx.exposedSites() {
		s := site.service(c, "zoned", func(s *corev1.Service) {
			s.Spec.TrafficDistribution = new(corev1.ServiceTrafficDistributionPreferSameZone)
		})
		calls.add("from the east", servedBy(site.a), clusterIPsOf(s), site.client.Place)
		calls.add("from the west", servedBy(site.b), clusterIPsOf(s), site.b.Place)
	}
	calls.await(c)
}

// during repeats each check until disturb returns, and once more. One failure fails the test.
func (calls serviceCalls) during(c *Cluster, what string, disturb func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	defer running.Wait()
	defer close(done)
	for _, call := range calls {
		running.Go(func() {
			for last := false; !last; {
				select {
				case <-done:
					last = true
				case <-time.After(250 * time.Millisecond):
				}
				if err := call(); err != nil {
					c.T.Errorf("during %s: %v", what, err)
					return
				}
			}
		})
	}
	disturb()
}

func (fx *serviceFixture) testAgentsReplaced(c *Cluster) {
	var calls serviceCalls
	hold := func(from Place, addresses []netip.AddrPort) {
		for _, to := range addresses {
			stream := from.In(c).Stream(to.Addr(), to.Port())
			calls = append(calls, func() error {
				// New connections must work too. The time allowed covers lost packets, but no refusal.
				conn, _, err := from.greet("tcp", to, Patience/4)
				if err == nil {
					conn.Close()
					err = stream.Echo(2000, Patience/4)
				}
				if err != nil {
					return fmt.Errorf("%s to %s: %w", from.Name, to, err)
				}
				return nil
			})
		}
	}
	for _, site := range fx.exposedSites() {
		s := site.service(c, "held", asNodePort)
		awaitCalls(c, "node port", servedBy(site.a, site.b), nodePortsOf(s, fx.node3), fx.outside)
		hold(site.client.Place, clusterIPsOf(s))
		hold(fx.outside, nodePortsOf(s, fx.node3))
		if site == fx.plain {
			hold(fx.node1, clusterIPsOf(s))
		}
	}
	local := fx.plain.service(c, "held-local", asLoadBalancer, externallyLocal)
	// Until an address is announced, the client may still send to the node that had it in an earlier test.
	for _, to := range ingressOf(c, local) {
		backend := fx.plain.a
		if awaitBalancerHolders(c, to.Addr(), 1)[0] != backend.Node {
			backend = fx.plain.b
		}
		awaitCalls(c, "the holder's backend", servedBy(backend), []netip.AddrPort{to}, fx.outside)
	}
	hold(fx.outside, ingressOf(c, local))
	calls.during(c, "a restart", func() { c.RestartAgents() })

	awaitHealthCheck(c, local, fx.node1, http.StatusOK)
	client := fx.outside.In(c).HTTPClient()
	calls = append(calls, func() error { return checkServiceHealth(client, local, fx.node1, http.StatusOK) })
	calls.during(c, "a roll", c.RollAgents)
}

func TestServicesUnderUpkeep(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	fx := newServiceFixture(c)
	c.Run("FairShares", fx.testFairShares)
	c.Run("Zones", fx.testZones)
	c.Run("AgentsReplaced", fx.testAgentsReplaced)
}
