package leader

import (
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/vpcport"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/egresstest"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/network"
)

// edit is an object that may come, change and go. Each <a|b|c> in id and body stands for one of its choices.
type edit struct{ id, body string }

// The first choices make a cluster that works. With the others, the few names and addresses clash and run out.
var edits = []edit{
	{"Namespace/<a|b|c>", "metadata: {labels: {team: <x|z>}}"},
	{"Node/<n1|n2|n3>", `metadata: {labels: {rack: '<1|2>', ovn.kubernetes.io/external-gw: '<true|false>'},
		annotations: {` + vpcport.Annotation + `: '<red||red,blue>'}}, spec: {unschedulable: <false|false|true>},
		status: {conditions: [{type: Ready, status: '<True|True|False>'}],
		addresses: [{type: InternalIP, address: <172.18.0.11|172.18.0.12|192.0.2.3|203.0.113.1>}]}`},
	{"Vpc/red", `spec: {namespaces: [<a|a|a, b|>], vpcPeerings: [<{remoteVpc: blue, localConnectIP: 169.254.0.1/30}|>],
		bfdPort: {enabled: <true|false>, ip: 10.255.255.255}, extraExternalSubnets: [<vlan|>], enableExternal: <true|false>,
		staticRoutes: [<{cidr: 10.0.2.0/24, nextHopIP: 169.254.0.2}||{cidr: 0.0.0.0/0, nextHopIP: 10.0.1.2}|
		{cidr: 0.0.0.0/0, nextHopIP: 10.0.1.3, bfdId: x}>],
		policyRoutes: [<|{priority: 5, action: drop, match: 'ip4.dst == $theirs'}|{priority: 5, action: drop, match: 'ip4.dst == $p1'}|
		{priority: 5, action: drop, match: tcp}|{priority: 5, action: drop, match: nonsense}>]}`},
	{"Vpc/blue", `spec: {namespaces: [<b|b|>], vpcPeerings: [<{remoteVpc: red, localConnectIP: 169.254.0.2/30}|>],
		staticRoutes: [<{cidr: 10.0.1.0/24, nextHopIP: 169.254.0.1}||{cidr: 0.0.0.0/0, nextHopIP: 10.0.2.3}>]}`},
	{"Subnet/r1", `spec: {vpc: red, default: true, cidrBlock: <10.0.1.0/28|10.0.1.0/27|10.0.3.0/29>, private: <true|false>, mtu: <0|1300>}`},
	{"Subnet/b1", `spec: {vpc: blue, default: true, cidrBlock: <10.0.2.0/29|'10.0.2.0/29,fd00::/120'|10.0.1.0/29>, enableLb: <true|false>}`},
	{"Subnet/<s1|s2>", `spec: {vpc: <ovn-cluster|red|blue>, cidrBlock: <10.0.4.0/30|10.0.1.0/29|10.0.3.0/29|bad>, namespaces: [<|c|a>],
		namespaceSelectors: [<||{matchLabels: {team: x}}>], gatewayType: <distributed|centralized>, gatewayNode: '<n1|n2,n3>',
		acls: [<|{direction: to-lport, priority: 9, action: drop, match: 'ip4.src == $theirs'}>]}`},
	{"Subnet/outside", "spec: {provider: eth1.a, cidrBlock: <192.0.2.0/29|192.0.2.0/28>}"},
	{"Subnet/vlan", "spec: {vlan: v1, cidrBlock: 198.51.100.0/28}"},
	{"Subnet/ovn-default", "spec: {default: true, cidrBlock: '10.16.0.0/16,fd00:10:16::/64', natOutgoing: <true|false>}"},
	{"IPPool/<p1|theirs>", "spec: {subnet: <r1|outside>, ips: [<10.0.1.4..10.0.1.5|192.0.2.4/31>], namespaces: [<|a>], enableAddressSet: <true|false>}"},
	{"Pod/<a|b|c>/<p1|p2|p3|p4|p5|p6>", `metadata: {labels: {app: <x|z>},
		annotations: {<|||ovn.kubernetes.io/ip_address: 10.0.1.2|ovn.kubernetes.io/logical_switch: s1|ovn.kubernetes.io/ip_pool: p1>}},
		spec: {nodeName: n1, containers: [{name: c, ports: [{name: web, containerPort: <80|81>}]}]}, status: {phase: <Running|Running|Succeeded>}`},
	{"Pod/a/db-<0|1>", `metadata: {ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: u, controller: true}]},
		spec: {nodeName: n2, containers: []}`},
	{"Pod/" + systemNamespace + "/agent", `metadata: {labels: {app.kubernetes.io/name: weft-agent}},
		spec: {nodeName: n1, hostNetwork: true, containers: []}, status: {containerStatuses: [{name: agent, ready: <true|false>}]}`},
	{"StatefulSet/a/db", "spec: {replicas: <1|2>}"},
	{"NetworkPolicy/<a|b|c>/<q1|q2>", `spec: {podSelector: {<|matchLabels: {app: x}>}, policyTypes: [<Ingress|Egress|Ingress, Egress>],
		ingress: [{from: [<{podSelector: {matchLabels: {app: z}}}|{namespaceSelector: {matchLabels: {team: x}}}|{ipBlock: {cidr: bad}}>]}],
		egress: [{ports: [{port: <web|53>}]}]}`},
	{"Service/<a|b|c>/<w1|w2>", `spec: {type: <ClusterIP|LoadBalancer>, clusterIPs: [10.96.0.CLUSTERIP], ipFamilies: [IPv4], selector: {app: x},
		loadBalancerIP: '<||203.0.113.0>', sessionAffinity: <None|ClientIP>, ports: [{port: 80, protocol: SCTP}, {name: t, port: 80}]}`},
	{"EndpointSlice/<a|b|c>/<e1|e2>", `metadata: {labels: {kubernetes.io/service-name: <w1|w2>}}, addressType: IPv4,
		ports: [{name: '', port: 80, protocol: SCTP}, {name: t, port: 80}], endpoints: [
		{addresses: [<10.0.2.2|10.0.1.2|10.16.0.2>], targetRef: {kind: Pod, name: <p1|p2>}},
		{addresses: [<10.0.1.6|10.0.2.3|10.16.0.3>], targetRef: {kind: Pod, name: <p1|p3>}}]`},
	{"NetworkAttachmentDefinition/a/eth1", `spec: {config: '{"type": "macvlan", "master": "<eth1|eth2>"}'}`},
	{"VpcEgressGateway/<a|b>/<g1|g2>", `spec: {vpc: <red|red|blue|ovn-cluster>, externalSubnet: <outside|outside|vlan|typo>, replicas: <1|2>,
		externalIPs: [<||192.0.2.2, 192.0.2.3>], bfd: {enabled: <false|true>}, nodeSelector: [<|{matchLabels: {rack: '1'}}>], bgpConf: '<||c1>',
		<policies: [{snat: true, subnets: [r1]}]|selectors: [{podSelector: {matchLabels: {app: x}}}]|
		selectors: [{namespaceSelector: {matchLabels: {team: x}}}]>}`},
	{"ProviderNetwork/net1", "spec: {defaultInterface: <eth1|eth2>, excludeNodes: [<|n1>]}"},
	{"Vlan/v1", "spec: {id: <0|7>, provider: net1}"},
	{"BgpConf/c1", "spec: {localASN: 65000, peerASN: 65001, neighbours: [<192.0.2.1|bad>]}"},
	{"OvnEip/<e1|red-vlan|n1>", "spec: {externalSubnet: vlan, type: <nat|lrp|lsp>, v4Ip: '<|198.51.100.5>'}"},
	{"OvnSnatRule/m1", "spec: {ovnEip: e1, <vpcSubnet: r1|ipName: p1.a>}"},
	{"OvnFip/f1", "spec: {ovnEip: e1, ipName: <p1|p2>.a}"},
	{"OvnDnatRule/d1", "spec: {ovnEip: <e1|red-vlan>, ipName: p1.a, externalPort: '<80|81>', internalPort: '80'}"},
	{"VpcNatGateway/<t1|t2>", "spec: {vpc: <red|blue>, subnet: r1, externalSubnets: [<outside|vlan>], internalSubnets: [<|r1>]}"},
	{"IptablesEIP/i1", "spec: {natGwDp: <t1|t2>, externalSubnet: '<outside|>'}"},
	{"IptablesFIPRule/f1", "spec: {eip: <i1|typo>, internalIp: <10.0.1.2|10.0.2.2>}"},
	{"IptablesDnatRule/d1", "spec: {eip: i1, internalIp: 10.0.1.2, externalPort: '<80|81>', internalPort: '80'}"},
	{"IptablesSnatRule/m1", "spec: {eip: i1, internalCIDR: <10.0.1.0/24|bad>}"},
}

var choices = regexp.MustCompile(`<([^<>]*)>`)

// options returns the choices at each place in a template.
func options(template string) (all [][]string) {
	for _, found := range choices.FindAllStringSubmatch(template, -1) {
		all = append(all, strings.Split(found[1], "|"))
	}
	return all
}

// fill makes the choices in picks, by place. The default is the first.
func fill(template string, picks map[int]int) string {
	all, place := options(template), -1
	filled := choices.ReplaceAllStringFunc(template, func(string) string {
		place++
		return all[place][picks[place]]
	})
	return strings.ReplaceAll(filled, "\n\t\t", " ")
}

// editor changes a cluster at random, mostly by one field at a time.
type editor struct {
	*rig
	random *rand.Rand
	// picks has the choices in force for each object.
	picks map[string]map[int]int
}

func (e *editor) pickID(kind edit) string {
	picks := map[int]int{}
	for place, all := range options(kind.id) {
		picks[place] = e.random.IntN(len(all))
	}
	return fill(kind.id, picks)
}

func (e *editor) store(id string, kind edit) string {
	body := strings.ReplaceAll(fill(kind.body, e.picks[id]), "CLUSTERIP", fmt.Sprint(crc32.ChecksumIEEE([]byte(id))%250+1))
	e.apply(id, body)
	return id + " " + body
}

// populate creates most of the objects, in any order.
func (e *editor) populate() {
	kinds := slices.Repeat(edits, 25)
	e.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	for _, kind := range kinds {
		if id := e.pickID(kind); e.picks[id] == nil {
			e.picks[id] = map[int]int{}
			e.store(id, kind)
			e.pause()
		}
	}
}

// pause lets changes share a pass, overtake the leader's writes, or find it idle.
func (e *editor) pause() {
	switch e.random.IntN(3) {
	case 0:
		synctest.Wait()
	case 1:
		e.settle()
	}
}

// change makes one random change to the cluster, and describes it.
func (e *editor) change() string {
	r, random := e.rig, e.random
	switch random.IntN(25) {
	case 0:
		return r.damageRecord(random)
	case 1, 2:
		return r.reportOnPlan(random)
	case 3:
		sets := &network.Sets{}
		if random.IntN(2) == 0 {
			sets.Addresses = map[string][]string{"theirs": {"10.9.9.9"}}
		}
		down := random.IntN(3) == 0
		r.db.locked(func() { r.db.sets, r.db.down = sets, down })
		r.loop.Wake()
		return fmt.Sprintf("OVN has the sets %v, and is down: %t", sets.Addresses, down)
	}
	// Kinds with many fields or objects get more of the edits.
	kind := edits[random.IntN(len(edits))]
	for random.IntN(12) >= len(options(kind.body))+4*len(options(kind.id)) {
		kind = edits[random.IntN(len(edits))]
	}
	id := e.pickID(kind)
	// Kubernetes deletes a namespace only after its pods.
	if random.IntN(5) == 0 && !strings.HasPrefix(id, "Namespace/") {
		r.remove(id)
		return "delete " + id
	}
	if e.picks[id] == nil {
		e.picks[id] = map[int]int{}
	}
	for all := options(kind.body); len(all) > 0; {
		place := random.IntN(len(all))
		e.picks[id][place] = random.IntN(len(all[place]))
		if random.IntN(3) > 0 {
			break
		}
	}
	return e.store(id, kind)
}

func (r *rig) damageRecord(random *rand.Rand) string {
	all := kubetest.All[kubeovnv1.IP](r.api)
	if len(all) == 0 {
		return "nothing"
	}
	ip := all[random.IntN(len(all))]
	if random.IntN(2) == 0 {
		r.api.Remove(ip)
		return "delete IP/" + ip.Name
	}
	ip.Spec.MACAddress = "02:00:00:00:00:01"
	r.api.Apply(ip)
	return "edit IP/" + ip.Name
}

// reportOnPlan plays the node that an egress plan puts a replica or a bfdPort on.
func (r *rig) reportOnPlan(random *rand.Rand) string {
	all := kubetest.All[corev1.ConfigMap](r.api)
	if len(all) == 0 {
		return "nothing"
	}
	stored := all[random.IntN(len(all))]
	var silent []netip.Addr
	if random.IntN(2) == 0 {
		silent = append(silent, netip.MustParseAddr("10.0.1.3"))
	}
	for _, node := range []string{"n1", "n2", "n3"} {
		if err := egresstest.Report(stored, node, silent...); err != nil {
			r.t.Fatal(err)
		}
	}
	r.api.Apply(stored)
	return fmt.Sprint("nodes report on ", stored.Name, silent)
}

var seeds = flag.Int("seeds", 12, "how many random histories to try")

// A new leader has no history, so it is the oracle: it must want the same rows, addresses, plans and statuses.
func TestAnyEditsEndWhereAFreshStartWould(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { editAtRandom(t, uint64(seed)) })
		})
	}
}

func editAtRandom(t *testing.T, seed uint64) {
	random, v := rand.New(rand.NewPCG(seed, 0)), variant{bpf: seed%2 == 0, confine: seed%4 == 3}
	r := startRig(t, kubetest.New(t), v, nil)
	e := &editor{r, random, map[string]map[int]int{}}
	e.populate()
	for round := range 25 {
		var changes []string
		for range 1 + random.IntN(12) {
			changes = append(changes, e.change())
			e.pause()
		}
		r.db.locked(func() { r.db.down = false })
		r.settle()
		r.api.Writes()
		r.settle()
		fail := func(format string, args ...any) {
			t.Helper()
			t.Fatalf("round %d, which is\n%s\n%s", round, strings.Join(changes, "\n"), fmt.Sprintf(format, args...))
		}
		if writes := r.api.Writes(); len(writes) > 0 {
			fail("keeps the leader writing: %q", writes)
		}

		fresh := startRig(t, r.api.Clone(), v, r.db.sets)
		fresh.stop()
		if difference := gocmp.Diff(fresh.db.rows(), r.db.rows()); difference != "" {
			fail("leaves other rows (-fresh +edited):\n%s", difference)
		}
		if difference := gocmp.Diff(fresh.objects(), r.objects()); difference != "" {
			fail("leaves other objects (-fresh +edited):\n%s", difference)
		}
	}
}

// A new leader waits anew before it reports an agent as down, so a condition may go away and come back.
var versionsAndTimes = regexp.MustCompile(`"(resourceVersion|lastUpdateTime|lastTransitionTime)":"[^"]*"`)

// objects returns every object but the Events.
func (r *rig) objects() map[string]string {
	objects := r.api.Dump()
	maps.DeleteFunc(objects, func(id, _ string) bool { return strings.HasPrefix(id, "Event/") })
	for id, text := range objects {
		objects[id] = versionsAndTimes.ReplaceAllString(text, "")
	}
	return objects
}
