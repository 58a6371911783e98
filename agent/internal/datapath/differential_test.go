package datapath

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/test/testenv"
)

// scenario draws the manifests of the VPCs hub, red and blue. The last two have the same addresses.
type scenario struct {
	*rand.Rand
	pods []*pod
}

var spokes = []string{"red", "blue"}

func (s scenario) networks() string {
	fields := map[string][]string{} // by object and field
	add := func(key, format string, args ...any) { fields[key] = append(fields[key], fmt.Sprintf(format, args...)) }
	list := func(object, field string) string {
		return field + ": [" + strings.Join(fields[object+field], ", ") + "]"
	}

	// One spoke gets the hub's packets. The other may have no peering at all.
	chosen := s.IntN(len(spokes))
	add("hubstaticRoutes", "{cidr: 10.0.1.0/24, nextHopIP: 169.254.%d.1}", chosen)
	for i, vpc := range spokes {
		if i == chosen || s.IntN(2) == 0 {
			add("hubvpcPeerings", "{remoteVpc: %s, localConnectIP: 169.254.%d.2/30}", vpc, i)
			add(vpc+"vpcPeerings", "{remoteVpc: hub, localConnectIP: 169.254.%d.1/30}", i)
			add(vpc+"staticRoutes", "{cidr: 10.0.9.0/24, nextHopIP: 169.254.%d.2}", i)
		}
	}
	for priority := 1; priority <= 3 && len(s.pods) > 0; priority++ {
		p := s.pods[s.IntN(len(s.pods))]
		match := [...]string{"ip4.dst == " + p.v4.String(), "ip4.src == " + p.v4.String(), "ip6.dst == " + p.v6.String()}[s.IntN(3)]
		if direction := [...]string{"", "from-lport", "to-lport"}[s.IntN(3)]; direction == "" {
			add(p.port.VPC+"policyRoutes", "{priority: %d, match: '%s', action: drop}", 30000+priority, match)
		} else {
			subnet := p.port.Name[:strings.LastIndex(p.port.Name, "-")]
			add(subnet+"acls", "{direction: %s, priority: %d, match: '%s', action: drop}", direction, priority, match)
		}
	}
	var text strings.Builder
	for vpc, subnets := range map[string][]int{"hub": {9}, "red": {1, 2}, "blue": {1, 2}} {
		fmt.Fprintf(&text, "Vpc/%s: {%s, %s, %s}\n", vpc, list(vpc, "vpcPeerings"), list(vpc, "staticRoutes"), list(vpc, "policyRoutes"))
		for _, n := range subnets {
			text.WriteString(tenantSubnet(vpc, n, list(fmt.Sprint(vpc, "-", n), "acls")))
		}
	}
	return text.String()
}

// gateways gives each spoke none or one. A name stands for a place, so a gateway may outlast a round with other sources.
func (s scenario) gateways() map[string]string {
	specs := map[string]string{}
	for _, vpc := range spokes {
		if node, subnet := s.IntN(2), 1+s.IntN(2); s.IntN(5) > 0 {
			sources := [...]string{"%[1]s-1", "%[1]s-2", "%[1]s-1, %[1]s-2"}[s.IntN(3)]
			specs[fmt.Sprint(vpc, "-", node, "-", subnet)] = fmt.Sprintf(
				"vpc: %[1]s, internalSubnet: %[1]s-%[2]d, %[3]s, bfd: {minRX: 300, minTX: 300}, policies: [{snat: true, subnets: ["+sources+"]}]", vpc, subnet, onlyOn(node))
		}
	}
	return specs
}

func (r *rig) setFastPath(on bool) {
	for _, n := range r.nodes {
		must(r.t, n.dp.SetFastPath(on))
	}
}

// awaitAgreement returns the answers once long and new flows have the same, with the cache in use.
func (r *rig) awaitAgreement(askers []*asker) (answers map[string]string) {
	r.t.Helper()
	before := r.nodes[0].status().Paths
	nstest.Eventually(r.t, func() (err error) {
		answers, err = allAgree(askers)
		if err == nil && r.nodes[0].status().Since(before).Fast.Packets < 100 {
			err = errors.New("too few packets have been fast to tell")
		}
		return err
	})
	return answers
}

// With -short, as in the guest, it takes fewer rounds.
func TestCacheAgreesWithOpenVSwitchUnderRandomChanges(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	// No lease ends here, so only invalidation can stop a stale flow.
	n := newRig(t, rigOptions{version: ovntest.Newest, configure: func(c *Config) { c.lease, c.Services = time.Hour, true }}).withTenants()
	s := scenario{Rand: rand.New(rand.NewPCG(9, 1))}
	n.apply(s.networks(), nil)
	s.pods = []*pod{n.addPod(0, "hub", 9, 10)}
	for i, vpc := range spokes {
		s.pods = append(s.pods, n.addPod(0, vpc, 1, 10), n.addPod(i, vpc, 2, 20), n.addPod(1, vpc, 1, 30))
	}
	n.outside.serveWho(t)
	var askers []*asker
	for i, from := range s.pods {
		from.serveWho(t)
		askers = append(askers, &asker{from: from, to: [...]netip.Addr{n.outside.v4, n.outside.v6}[i%2]})
		for _, to := range s.pods[i+1:] {
			if from.port.VPC == to.port.VPC {
				askers = append(askers, &asker{from: from, to: to.v4}, &asker{from: to, to: from.v6},
					&asker{from: from, to: [...]netip.Addr{to.v4, to.v6}[i%2], tcp: true})
			} else if from.port.VPC == "hub" && to.port.VPC == "red" {
				askers = append(askers, &asker{from: from, to: to.v4}, &asker{from: from, to: to.v4, tcp: true})
			}
		}
	}
	for _, a := range askers {
		a.keepAsking(t)
	}

	rounds := 8
	if testing.Short() {
		rounds = 3
	}
	outcomes, egressAddresses := map[string]bool{}, map[string]bool{}
	n.awaitAgreement(askers)
	for round := range rounds {
		networks, gateways := s.networks(), s.gateways()
		n.apply(networks, gateways)
		n.awaitHolders(gateways)
		// A neighbour that is still being resolved may change the answers between the two looks, so they are repeated.
		var cached map[string]string
		nstest.Eventually(t, func() error {
			cached = n.awaitAgreement(askers)
			n.setFastPath(false)
			defer n.setFastPath(true)
			time.Sleep(answerAge) // Answers from before are no longer current.
			uncached, err := allAgree(askers)
			if diff := cmp.Diff(uncached, cached); err == nil && diff != "" {
				err = fmt.Errorf("deliveries differ (-off +on):\n%s\nwith\n%s%v", diff, networks, gateways)
			}
			return err
		})
		t.Logf("round %d: %d of %d flows are answered, with the gateways %v", round, len(cached), len(askers), slices.Sorted(maps.Keys(gateways)))
		outcomes[fmt.Sprint(cached)] = true
		for _, answer := range cached {
			if source, ok := strings.CutPrefix(answer, "outside saw 198."); ok {
				egressAddresses[source] = true
			}
		}
		n.awaitAgreement(askers) // The next change must meet cached flows.
	}
	if len(outcomes) < rounds || len(egressAddresses) < 2 {
		t.Errorf("the changes made too little difference: %d outcomes, through the gateways at %v", len(outcomes), egressAddresses)
	}
}

func TestAnotherVPCsPodsAndServicesLeaveAFlowFast(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	r := newRig(t, rigOptions{version: ovntest.Newest})
	r.addVPC("red", 1, 2)
	r.addVPC("blue", 1)
	client, server := r.addPod(0, "red", 1, 10), r.addPod(1, "red", 2, 20)
	connectUDP(t, client, server, 5000).stream(t, "data")
	awaitFastPackets(t, client, server, 200)

	before := client.counters(t).Sent
	second := time.NewTicker(time.Second)
	defer second.Stop()
	for host := 10; host < 20; host++ {
		p := r.addPod(0, "blue", 1, host)
		r.ovn.Nbctl("lb-add", "blue", fmt.Sprintf("10.96.1.%d:80", host), p.v4.String()+":80", "tcp")
		<-second.C
	}
	share := client.counters(t).Sent.Since(before).FastShare()
	t.Logf("%.1f%% of the flow's packets stayed fast", 100*share)
	if share < 0.9 {
		t.Error("want at least 90%")
	}
}
