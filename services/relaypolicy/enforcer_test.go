package relaypolicy

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
	"github.com/weftnet/weft/internal/network/networktest"
)

const (
	thisNode = "node1"
	outside  = "(outside)"
	networks = `
Vpc/red: {}
Vpc/blue: {}
Subnet/red: {vpc: red, cidrBlock: 10.0.0.0/24}
Subnet/blue: {vpc: blue, cidrBlock: 10.16.0.0/24}
`
)

func TestMain(m *testing.M) {
	// client-go's handlers pause by the real clock, which is decades ahead of synctest's.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// memory looks connections up as service_policy.h does.
type memory struct {
	servicemap.Programmer
	capacity int
	subjects map[servicemap.Subject]servicemap.Restriction
	peers    map[servicemap.SetID]map[servicemap.Peer]bool
	writes   int
	// onUpsert runs when clients would first be led to a Service's backends.
	onUpsert func()
}

func (m *memory) size() (size int) {
	for _, set := range m.peers {
		size += len(set)
	}
	return size
}

func (m *memory) Upsert(string, []servicemap.Frontend, servicemap.Pause) error {
	m.onUpsert()
	return nil
}

func (m *memory) Restrict(s servicemap.Subject, r servicemap.Restriction) error {
	m.subjects[s] = r
	m.writes++
	if r == (servicemap.Restriction{}) {
		delete(m.subjects, s)
	}
	return nil
}

func (m *memory) AddPeer(set servicemap.SetID, p servicemap.Peer) error {
	if m.size() >= m.capacity {
		return errors.New("full")
	}
	if m.peers[set] == nil {
		m.peers[set] = map[servicemap.Peer]bool{}
	}
	m.peers[set][p] = true
	m.writes++
	return nil
}

func (m *memory) RemovePeer(set servicemap.SetID, p servicemap.Peer) error {
	delete(m.peers[set], p)
	m.writes++
	return nil
}

func (m *memory) SweepPolicies() error    { return nil }
func (m *memory) SetJoinDevice(int) error { return nil }

func (m *memory) lets(s, peer servicemap.Subject) bool {
	has := func(set servicemap.SetID) bool {
		for p := range m.peers[set] {
			sameVpc := p.Vpc == "" && (!p.Outsider || peer.Vpc == outside) || p.Vpc == peer.Vpc
			if sameVpc && p.Prefix.Contains(peer.Address.Addr()) && p.Protocol == peer.Protocol && p.Port == peer.Address.Port() {
				return true
			}
		}
		return false
	}
	r := m.subjects[s]
	return !has(r.Closed) && (r.Allowed == 0 || has(r.Allowed))
}

type rig struct {
	*Enforcer
	*memory
	t      *testing.T
	server *kubetest.Server
	model  *network.Model
	uids   int
}

func newRig(t *testing.T, capacity int) *rig {
	r := &rig{t: t, server: kubetest.New(t), model: networktest.Model(t, networks), memory: &memory{
		capacity: capacity, onUpsert: func() {},
		subjects: map[servicemap.Subject]servicemap.Restriction{}, peers: map[servicemap.SetID]map[servicemap.Peer]bool{},
	}}
	r.Enforcer = New(t.Context(), r.server.InProcessClient(), Config{
		Maps: r.memory, Capacity: capacity, Node: thisNode, Model: func() *network.Model { return r.model },
		NodeAddresses: func() []netip.Addr { return []netip.Addr{netip.MustParseAddr("192.0.2.11")} },
	})
	return r
}

// settle syncs as the agent's loop would, and returns the last error.
func (r *rig) settle() (err error) {
	for r.Wake.Fire(); len(r.Wake) > 0; synctest.Wait() {
		<-r.Wake
		synctest.Wait()
		err = r.Sync(r.t.Context())
	}
	return err
}

func (r *rig) mustSettle() {
	r.t.Helper()
	if err := r.settle(); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) putPod(namespace, name, subnet, address, node, app string) *network.Record {
	record := networktest.Record(r.t, r.model, name, subnet, address)
	record.Name, record.Namespace, record.Node = network.PodRecordName(namespace, name), namespace, node
	record.PodUID = types.UID(record.Name)
	r.server.Put(record.Object(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: record.PodUID, Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: 80}}}}},
	})
	return record
}

func (r *rig) putPolicy(namespace, name, spec string) *networkingv1.NetworkPolicy {
	r.uids++
	policy := &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(fmt.Sprint(r.uids))},
		Spec:       networktest.Decode[networkingv1.NetworkPolicySpec](r.t, spec),
	}
	r.server.Put(policy)
	return policy
}

func backendAt(pod *network.Record, port uint16) servicemap.Subject {
	return servicemap.Subject{Vpc: pod.Vpc, Protocol: corev1.ProtocolTCP, Address: netip.AddrPortFrom(pod.Addrs()[0], port)}
}

func clientAt(vpc, address string) servicemap.Subject {
	return servicemap.Subject{Vpc: vpc, Address: netip.AddrPortFrom(netip.MustParseAddr(address), 0)}
}

// expose has the node relay everyone to some backends.
func (r *rig) expose(service string, backends ...servicemap.Subject) {
	var frontends []servicemap.Frontend
	for _, clients := range []string{servicemap.Outside, network.DefaultVpc, "red", "blue"} {
		f := servicemap.Frontend{Key: servicemap.Key{Vpc: clients, Protocol: corev1.ProtocolTCP}}
		for _, b := range backends {
			f.Backends = append(f.Backends, servicemap.Backend{Vpc: b.Vpc, Address: b.Address})
		}
		frontends = append(frontends, f)
	}
	if err := r.Guard(r.memory).Upsert(service, frontends, nil); err != nil {
		r.t.Fatal(err)
	}
}

func TestTheRealClientIsJudged(t *testing.T) {
	clients := map[string]servicemap.Subject{
		"outsider": clientAt(outside, "198.51.100.1"), "forger": clientAt(outside, "10.16.0.5"), "neighbour": clientAt(network.DefaultVpc, "10.16.0.5"),
		"red": clientAt("red", "10.0.0.5"), "twin": clientAt("blue", "10.16.0.5"),
	}
	for ingress, want := range map[string]string{
		"[]":   "",
		"[{}]": "forger neighbour outsider red twin",
		"[{ports: [{port: web}]}, {ports: [{port: 81}]}]":                             "forger neighbour outsider red twin",
		"[{ports: [{port: 81}, {port: 80, protocol: UDP}]}]":                          "",
		"[{from: [{podSelector: {}}]}]":                                               "neighbour",
		"[{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: red}}}]}]": "red",
		"[{from: [{ipBlock: {cidr: 10.16.0.0/24}}]}]":                                 "neighbour",
		"[{from: [{ipBlock: {cidr: 100.64.0.0/16}}]}]":                                "",
		"[{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [198.51.100.1/32]}}]}]":         "forger neighbour red twin",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 1000)
			web := backendAt(r.putPod("shop", "web", network.DefaultSubnet, "10.16.0.9", thisNode, "web"), 80)
			r.putPod("shop", "neighbour", network.DefaultSubnet, "10.16.0.5", "node2", "neighbour")
			r.putPod("red", "red", "red", "10.0.0.5", thisNode, "red")
			r.putPod("blue", "twin", "blue", "10.16.0.5", thisNode, "twin")
			r.putPolicy("shop", "web", "{policyTypes: [Ingress], ingress: "+ingress+"}")
			r.mustSettle()
			var admitted []string
			r.onUpsert = func() {
				for name, client := range clients {
					if r.lets(web, client) {
						admitted = append(admitted, name)
					}
				}
			}
			r.expose("shop/web", web)
			if got := strings.Join(slices.Sorted(slices.Values(admitted)), " "); got != want {
				t.Errorf("%s admits %q, want %q", ingress, got, want)
			}
		})
	}
}

func TestAdministratorsDropsHoldWithoutAnyPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1000)
		r.model = networktest.Model(t, `
Vpc/red: {policyRoutes: [{priority: 10, action: drop, match: tcp.dst == 81}, {priority: 5, action: drop, match: ip4.src == 10.0.0.0/24}]}
Subnet/red: {vpc: red, cidrBlock: 10.0.0.0/24, acls: [{direction: from-lport, priority: 5, action: drop, match: tcp.dst == 82}]}
Vpc/ovn-cluster: {policyRoutes: [{priority: 10, action: drop, match: "ip4.src != 198.51.100.2 && tcp.dst == 81"}]}
Subnet/vault: {cidrBlock: 10.17.0.0/24, private: true, allowSubnets: [198.51.100.0/24], acls: [{direction: to-lport, priority: 5, action: drop, match: ip4.src == 198.51.100.1}]}`)
		web := r.putPod("shop", "web", "vault", "10.17.0.9", "node2", "web")
		r.putPod("red", "red", "red", "10.0.0.5", thisNode, "red")
		r.mustSettle()
		r.expose("shop/web", backendAt(web, 80), backendAt(web, 81), backendAt(web, 82))
		for port, want := range map[uint16]bool{80: true, 81: false, 82: false} {
			if got := r.lets(clientAt("red", "10.0.0.5"), backendAt(web, port)); got != want {
				t.Errorf("the tenant reaches port %d: %t", port, got)
			}
		}
		for client, want := range map[servicemap.Subject]bool{
			clientAt(outside, "198.51.100.1"): false, clientAt(outside, "198.51.100.2"): true, clientAt(outside, "203.0.113.1"): false,
			clientAt("blue", "10.16.0.5"): true, clientAt("red", "10.0.0.5"): true,
			clientAt(network.DefaultVpc, "10.16.0.5"): false, clientAt(network.DefaultVpc, "10.17.0.5"): true,
		} {
			if got := r.lets(backendAt(web, 80), client); got != want {
				t.Errorf("%v is admitted: %t", client, got)
			}
		}
		if !r.lets(backendAt(web, 81), clientAt(outside, "198.51.100.2")) || r.lets(backendAt(web, 81), clientAt(outside, "198.51.100.3")) {
			t.Error("the default VPC's policy does not judge outside clients")
		}
		r.model = networktest.Model(t, networks)
		r.mustSettle()
		if len(r.memory.subjects)+r.size() > 0 {
			t.Errorf("without rules the maps hold %v and %v", r.memory.subjects, r.peers)
		}
	})
}

func TestTheMapsFollowRandomEdits(t *testing.T) {
	for seed := range uint64(12) {
		synctest.Test(t, func(t *testing.T) {
			r, random := newRig(t, 1<<16), rand.New(rand.NewPCG(seed, 0))
			pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
			rules := func(peers string) string {
				peer := func() string {
					return pick("{podSelector: {matchLabels: {app: a}}}", "{namespaceSelector: {}}", "{namespaceSelector: {matchLabels: {team: a}}}",
						"{ipBlock: {cidr: 10.16.0.2/31}}", "{ipBlock: {cidr: 10.0.0.0/8, except: [10.16.0.4/32]}}", "{ipBlock: {cidr: 100.127.64.0/19}}")
				}
				ports := func() string { return pick("[]", "[{port: web}]", "[{port: 81}]") }
				return pick("[]", "[{ports: "+ports()+"}]", fmt.Sprintf("[{%s: [%s], ports: %s}, {%[1]s: [%[4]s, %s]}]", peers, peer(), ports(), peer(), peer()))
			}
			pods, exposed := map[string]*network.Record{}, map[string]servicemap.Subject{}
			for step := range 60 {
				namespace, host := pick("one", "two", "three"), pick("2", "3", "4")
				subnet := pick(network.DefaultSubnet, "red", "blue")
				name := subnet + host
				switch old := pods[name]; random.IntN(7) {
				case 0, 1, 2:
					if old != nil {
						r.server.Delete(old.Object())
						r.server.Delete(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: old.Namespace, Name: name}})
					}
					address := strings.TrimSuffix(r.model.Subnets[subnet].Prefixes()[0].Addr().String(), "0") + host
					pods[name] = r.putPod(namespace, name, subnet, address, pick(thisNode, thisNode, "node2"), pick("a", "b"))
					exposed[name] = backendAt(pods[name], uint16(80+random.IntN(2)))
					r.expose(name, exposed[name])
				case 3:
					r.server.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{"team": pick("a", "b")}}})
				case 4, 5:
					r.putPolicy(namespace, "p"+host, fmt.Sprintf("{podSelector: %s, policyTypes: %s, ingress: %s, egress: %s}",
						pick("{}", "{matchLabels: {app: a}}"), pick("[Ingress]", "[Egress]", "[Ingress, Egress]"), rules("from"), rules("to")))
				default:
					r.server.Delete(r.putPolicy(namespace, "p"+host, "{}"))
				}
				r.mustSettle()
				r.compareWithJudge(fmt.Sprintf("seed %d, step %d", seed, step), pods, exposed)
			}
			for _, namespace := range []string{"one", "two", "three"} {
				for _, name := range []string{"p2", "p3", "p4"} {
					r.server.Delete(r.putPolicy(namespace, name, "{}"))
				}
			}
			r.mustSettle()
			if len(r.memory.subjects)+r.size() > 0 {
				t.Errorf("seed %d: without policies the maps hold %v and %v", seed, r.memory.subjects, r.peers)
			}
		})
	}
}

func (r *rig) compareWithJudge(when string, pods map[string]*network.Record, backends map[string]servicemap.Subject) {
	for _, backend := range backends {
		for _, pod := range pods {
			client := clientAt(pod.Vpc, pod.Addrs()[0].String())
			c := netpolicy.Connection{
				Client: r.View.At(pod.Vpc, client.Address.Addr()), Server: r.View.At(backend.Vpc, backend.Address.Addr()),
				Protocol: backend.Protocol, Port: backend.Address.Port(),
			}
			verdicts := map[networkingv1.PolicyType]bool{}
			if pod.Node == thisNode || pod.Vpc == network.DefaultVpc {
				verdicts[networkingv1.PolicyTypeIngress] = r.lets(backend, client)
			}
			if pod.Node == thisNode && pod.Vpc != backend.Vpc {
				verdicts[networkingv1.PolicyTypeEgress] = r.lets(client, backend)
			}
			for direction, got := range verdicts {
				if want := r.View.Judge(r.model, direction, c); got != want.Allowed {
					r.t.Fatalf("%s: %s from %v to %v is allowed: %t; want %+v", when, direction, client, backend, got, want)
				}
			}
		}
	}
}

func TestABackendThatLeftItsServiceCanBeIsolated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1000)
		web := backendAt(r.putPod("shop", "web", network.DefaultSubnet, "10.16.0.9", "node2", "web"), 80)
		r.expose("shop/web", web)
		r.mustSettle()
		r.expose("shop/web")
		r.putPolicy("shop", "quarantine", "{policyTypes: [Ingress]}")
		r.mustSettle()
		if r.lets(web, clientAt("(outside)", "198.51.100.1")) {
			t.Error("its open connections go on")
		}
	})
}

func blocks(count int) string {
	list := make([]string, count)
	for i := range list {
		list[i] = fmt.Sprintf("{ipBlock: {cidr: 198.%d.%d.0/32}}", count%200, i)
	}
	return "{policyTypes: [Ingress], ingress: [{from: [" + strings.Join(list, ",") + "]}]}"
}

func TestTheHeaviestNamespacesAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 400)
		backends := map[int]servicemap.Subject{}
		for i, count := range []int{150, 99, 98, 97, 96, 20} {
			namespace := fmt.Sprint("of", count)
			backends[count] = backendAt(r.putPod(namespace, "web", network.DefaultSubnet, fmt.Sprint("10.16.0.", 2+i), thisNode, "web"), 80)
			r.putPolicy(namespace, "web", blocks(count))
			r.expose(namespace, backends[count])
			if err := r.settle(); err == nil || !strings.Contains(err.Error(), "of150") {
				t.Fatalf("got %v, want the namespace named", err)
			}
		}
		for count, want := range map[int]bool{150: false, 99: false, 20: true} {
			if got := r.lets(backends[count], clientAt("(outside)", fmt.Sprintf("198.%d.1.0", count))); got != want {
				t.Errorf("the policy of %d blocks admits: %t", count, got)
			}
		}
	})
}

func TestAPodCostsItsOwnEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1<<16)
		for i := range 100 {
			r.putPod(fmt.Sprint("n", i), "web", network.DefaultSubnet, fmt.Sprint("10.16.1.", i), "node2", "web")
		}
		web := backendAt(r.putPod("shop", "web", network.DefaultSubnet, "10.16.0.9", "node2", "web"), 80)
		r.putPolicy("shop", "web", "{policyTypes: [Ingress], ingress: [{from: [{namespaceSelector: {}}]}]}")
		r.expose("shop/web", web)
		r.mustSettle()
		r.writes = 0
		if err := r.Await(t.Context(), r.putPod("n1", "new", "red", "10.0.0.5", thisNode, "new")); err != nil {
			t.Fatal(err)
		}
		if !r.lets(web, clientAt("red", "10.0.0.5")) || r.writes != 1 {
			t.Errorf("after %d writes the new pod is admitted: %t", r.writes, r.lets(web, clientAt("red", "10.0.0.5")))
		}
	})
}
