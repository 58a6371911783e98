package relaypolicy

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
)

// subjects are those in the maps. An address can pass from one namespace's pod to another's, in either order of the news.
type subjects struct {
	written     map[servicemap.Subject]written
	byNamespace map[string]map[servicemap.Subject]bool
}

type written struct {
	servicemap.Restriction
	namespace string
}

func newSubjects() subjects {
	return subjects{map[servicemap.Subject]written{}, map[string]map[servicemap.Subject]bool{}}
}

func (all subjects) set(s servicemap.Subject, now written) {
	former := all.written[s].namespace
	delete(all.written, s)
	delete(all.byNamespace[former], s)
	if len(all.byNamespace[former]) == 0 {
		delete(all.byNamespace, former)
	}
	if now.Restriction == (servicemap.Restriction{}) {
		return
	}
	if all.byNamespace[now.namespace] == nil {
		all.byNamespace[now.namespace] = map[servicemap.Subject]bool{}
	}
	all.written[s], all.byNamespace[now.namespace][s] = now, true
}

// namespacePass restricts one namespace's pods.
type namespacePass struct {
	*pass
	name   string
	wanted map[servicemap.Subject]servicemap.Restriction
	// charged has the sets that have been taken from room, which is what is left of the namespace's share.
	charged map[servicemap.SetID]bool
	room    int
	// admitting has the set for each choice of rules, since a rule can take long to hash.
	admitting map[string]servicemap.SetID
	err       error
}

func (p *pass) reconcileNamespace(name string) error {
	delete(p.refused, name)
	delete(p.closedHere, name)
	n := &namespacePass{
		pass: p, name: name, room: p.share,
		wanted: map[servicemap.Subject]servicemap.Restriction{}, charged: map[servicemap.SetID]bool{},
		admitting: map[string]servicemap.SetID{},
	}
	for subject := range p.subjects.byNamespace[name] {
		n.wanted[subject] = servicemap.Restriction{}
	}
	if p.View.HasPolicies(name) || len(p.withDrops) > 0 {
		// The order decides who is left out of a share that is too small.
		byName := func(a, b *netpolicy.Member) int { return cmp.Compare(a.Record.Name, b.Record.Name) }
		for _, pod := range slices.SortedFunc(slices.Values(p.membersOf(name)), byName) {
			for _, address := range pod.Record.Addrs() {
				n.restrictPod(netpolicy.End{Vpc: pod.Record.Vpc, Address: address, Member: pod})
			}
		}
	}
	for subject, want := range n.wanted {
		n.write(subject, want)
	}
	return n.err
}

func (n *namespacePass) restrictPod(pod netpolicy.End) {
	if pod.Member.Record.Node == n.Node {
		if n.withDrops[pod.Vpc] {
			n.closedHere[n.name] = true
		}
		n.wanted[servicemap.Subject{Vpc: pod.Vpc, Address: netip.AddrPortFrom(pod.Address, 0)}] = n.restrictClient(pod)
	}
	byPort := func(a, b servicemap.Subject) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.Protocol, b.Protocol))
	}
	for _, backend := range slices.SortedFunc(maps.Keys(n.backends.byAddress[addressInVpc{pod.Vpc, pod.Address}]), byPort) {
		n.wanted[backend] = n.restrictBackend(pod, backend)
	}
}

// isolating is the only reader of the policies, so they cost nothing where the namespace has no pod and no relayed backend.
func (n *namespacePass) isolating(direction networkingv1.PolicyType, pod *netpolicy.Member) []*netpolicy.Spec {
	return netpolicy.Isolating(n.View.Policies(n.name), direction, pod)
}

func (n *namespacePass) restrictClient(pod netpolicy.End) servicemap.Restriction {
	r := n.closing(n.closedBackends(pod))
	if isolating := n.isolating(networkingv1.PolicyTypeEgress, pod.Member); len(isolating) > 0 && r.Allowed == 0 {
		r.Allowed = n.setOfRules(pod.Vpc, chooseRules(isolating, networkingv1.PolicyTypeEgress, nil))
	}
	return r
}

func (n *namespacePass) restrictBackend(pod netpolicy.End, backend servicemap.Subject) servicemap.Restriction {
	r := n.closing(n.closedClients(pod, backend))
	isolating := n.isolating(networkingv1.PolicyTypeIngress, pod.Member)
	if len(isolating) == 0 || r.Allowed == nobody {
		return r
	}
	onPort := func(rule netpolicy.RuleSpec) bool {
		return rule.CoversPort(backend.Protocol, backend.Address.Port(), pod.Member.Ports)
	}
	r.Allowed = n.setOfRules(pod.Vpc, chooseRules(isolating, networkingv1.PolicyTypeIngress, onPort))
	admits := func(address netip.Addr) bool {
		c := netpolicy.Connection{
			Client: netpolicy.End{Address: address}, Server: pod, Protocol: backend.Protocol, Port: backend.Address.Port(),
		}
		return network.SameFamily(address, pod.Address) && netpolicy.Judge(n.model, isolating, networkingv1.PolicyTypeIngress, c).Allowed
	}
	r.AllowsNode = pod.Member.Record.Node == n.Node || slices.ContainsFunc(n.nodeAddresses, admits)
	return r
}

// setOfRules returns the set of the peers that some rules allow a VPC's pod.
func (n *namespacePass) setOfRules(vpc string, rules chosenRules) servicemap.SetID {
	key := vpc + " " + rules.names
	if _, known := n.admitting[key]; !known {
		var d definition = clientSet{vpc, rules.rules}
		if rules.direction == networkingv1.PolicyTypeEgress {
			d = backendSet{vpc, rules.rules}
		}
		n.admitting[key] = n.open(d)
	}
	return n.admitting[key]
}

// open returns a set's name, or nobody if it does not fit in the namespace's share.
func (n *namespacePass) open(d definition) servicemap.SetID {
	id := idOf(d)
	if n.charged[id] {
		return id
	}
	// Working out further sets only to refuse them would cost as much as having no limit.
	if n.refused[n.name] {
		return nobody
	}
	s, err := n.sets.open(n.pass, id, d, n.room)
	n.err = errors.Join(n.err, err)
	if s == nil {
		n.refused[n.name] = true
		return nobody
	}
	n.charged[id], n.room = true, n.room-len(s.holders)
	return id
}

func (n *namespacePass) write(subject servicemap.Subject, want servicemap.Restriction) {
	have := n.subjects.written[subject].Restriction
	if have != want {
		if err := n.Maps.Restrict(subject, want); err != nil {
			n.err = errors.Join(n.err, err)
			return
		}
	}
	n.sets.use(have, -1)
	n.sets.use(want, 1)
	n.subjects.set(subject, written{want, n.name})
}
