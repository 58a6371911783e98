package leader

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/leader/ipam"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

// holderKey names a pod, a node or a Claim.
type holderKey struct {
	holder          network.Holder
	namespace, name string
}

func keyOf(r *network.Record) holderKey {
	switch r.Holder {
	case network.HolderPod:
		return holderKey{r.Holder, r.Namespace, r.Pod}
	case network.HolderNode:
		return holderKey{holder: r.Holder, name: r.Node}
	default:
		return holderKey{holder: r.Holder, name: r.Name}
	}
}

func (k holderKey) recordName() string {
	switch k.holder {
	case network.HolderPod:
		return network.PodRecordName(k.namespace, k.name)
	case network.HolderNode:
		return network.NodeRecordName(k.name)
	default:
		return k.name
	}
}

// addresses gives each pod, node and Claim its Record. A pass looks only at
// holders that changed, and at refused ones once something may have freed them.
type addresses struct {
	term         *controlplane.Term
	book         *ipam.Book
	store        *recordStore
	chassis      *chassisCleaner
	statefulSets *kube.Cache[*appsv1.StatefulSet]

	dirty kube.Dirty[holderKey]
	// ownersChanged is set when a StatefulSet or a namespace changes.
	ownersChanged atomic.Bool
	model         *network.Model
	claims        map[string]controlplane.Claim
	refused       map[holderKey]error
	// unreported holds the pods and nodes whose annotations may be outdated.
	unreported map[holderKey]bool
}

func startAddresses(ctx context.Context, t *controlplane.Term, chassis *chassisCleaner) (*addresses, error) {
	a := &addresses{term: t, chassis: chassis, book: ipam.NewBook(), refused: map[holderKey]error{}, unreported: map[holderKey]bool{}}
	a.statefulSets = kube.Watch(ctx, t.Kube.AppsV1().RESTClient(), "statefulsets", kube.Filter{}, func(s *appsv1.StatefulSet) {
		s.Annotations, s.Spec = nil, appsv1.StatefulSetSpec{Replicas: s.Spec.Replicas, Ordinals: s.Spec.Ordinals}
	})
	var err error
	a.store, err = newRecordStore(ctx, t, a.book)
	if err != nil {
		return nil, err
	}
	if err := kube.WaitForSync(ctx, a.statefulSets); err != nil {
		return nil, err
	}
	a.restore()
	t.Pods.OnChange(func(before, after *corev1.Pod) {
		if pod := cmp.Or(after, before); !pod.Spec.HostNetwork {
			a.dirty.Mark(holderKey{network.HolderPod, pod.Namespace, pod.Name})
			t.WakeUnless(onlyAnnotated(before, after))
		}
	})
	t.Nodes.OnChange(func(before, after *corev1.Node) {
		a.mark(holderKey{holder: network.HolderNode, name: cmp.Or(after, before).Name})
	})
	// The handlers trail the caches, and the first pass must see every pod: one
	// whose IP object is lost has to get its address back before it is given away.
	for _, pod := range t.Pods.List() {
		a.dirty.Mark(holderKey{network.HolderPod, pod.Namespace, pod.Name})
	}
	ownerChanged := func() {
		a.ownersChanged.Store(true)
		t.Wake()
	}
	a.statefulSets.Notify(ownerChanged)
	t.Namespaces.Notify(ownerChanged)
	return a, nil
}

func (a *addresses) mark(key holderKey) {
	a.dirty.Mark(key)
	a.term.Wake()
}

// restore fills the Book. If two Records have one address, the one whose pod exists keeps it, else the older.
func (a *addresses) restore() {
	records := a.store.load(func(err error) { a.term.Log.Warn("passing over an address record", "error", err) })
	rank := func(r *network.Record) int {
		if pod, ok := a.term.Pods.Get(r.Namespace, r.Pod); r.Holder == network.HolderPod && (!ok || pod.UID != r.PodUID) {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(records, func(x, y *network.Record) int { return cmp.Compare(rank(x), rank(y)) })
	for _, r := range records {
		a.dirty.Mark(keyOf(r))
		if err := a.book.Put(r); err != nil {
			a.term.Log.Warn("dropping a duplicate address record", "record", r.Name, "error", err)
			a.store.unsaved[r.Name] = true
			continue
		}
		a.store.published[r.Name] = r
	}
}

// reconcile releases first and then allocates, and stores the result.
func (a *addresses) reconcile(ctx context.Context, m *network.Model, claims []controlplane.Claim) error {
	keys := a.dirty.Take()
	retry := a.markAffected(keys, m, claims)
	retry = a.inherit(keys) || retry
	var requests []request
	for key := range keys {
		before := a.held(key)
		requests = a.review(key, requests)
		retry = retry || before != nil && a.held(key) == nil
	}
	if retry {
		for _, key := range slices.Collect(maps.Keys(a.refused)) {
			if _, reviewed := keys[key]; !reviewed {
				requests = a.review(key, requests)
			}
		}
	}
	slices.SortFunc(requests, compareRequests)
	freed := false
	for _, req := range requests {
		freed = a.grant(req) || freed
	}
	if freed {
		// Those that were refused earlier in this pass may want just that address.
		for key := range a.refused {
			a.mark(key)
		}
	}
	published, err := a.store.save(ctx)
	for _, name := range published {
		a.unreported[keyOf(a.book.Get(name))] = true
	}
	return err
}

// markAffected adds the holders that a change of the model, the owners or the
// claims may concern, and reports whether refused holders deserve another try.
func (a *addresses) markAffected(keys map[holderKey]struct{}, m *network.Model, claims []controlplane.Claim) bool {
	modelChanged, ownersChanged := m != a.model, a.ownersChanged.Swap(false)
	nodesChanged := a.followNodes(keys)
	wanted := make(map[string]controlplane.Claim, len(claims))
	for _, claim := range claims {
		wanted[claim.Name] = claim
		if modelChanged || nodesChanged || !reflect.DeepEqual(a.claims[claim.Name], claim) {
			keys[holderKey{holder: network.HolderClaim, name: claim.Name}] = struct{}{}
		}
	}
	for name := range a.claims {
		if _, ok := wanted[name]; !ok {
			keys[holderKey{holder: network.HolderClaim, name: name}] = struct{}{}
		}
	}
	// A shorter list frees the spare addresses that draws were avoiding.
	listsChanged := !maps.EqualFunc(a.claims, wanted, func(x, y controlplane.Claim) bool { return reflect.DeepEqual(x.Choices, y.Choices) })
	a.model, a.claims = m, wanted
	if !modelChanged && !ownersChanged {
		return listsChanged
	}
	a.book.Prune(m)
	for r := range a.book.All() {
		if r.Holder == network.HolderNode || r.Holder == network.HolderPod && r.PodUID == "" {
			keys[keyOf(r)] = struct{}{}
		}
	}
	return true
}

// followNodes gives the Book the nodes' addresses in the first pass and after a Node's change, and reports whether they differ.
func (a *addresses) followNodes(keys map[holderKey]struct{}) bool {
	stale := a.model == nil
	for key := range keys {
		stale = stale || key.holder == network.HolderNode
	}
	return stale && a.book.SetNodes(network.NodesByAddress(a.term.Nodes.List()))
}

// request is a holder's wish, waiting for its turn in a pass.
type request struct {
	key       holderKey
	inherited bool
	ipam.Request
}

// compareRequests puts what was Kube-OVN's first, then the narrowest wishes, so that a dynamic address does not take a fixed one.
func compareRequests(a, b request) int {
	freedom := func(r request) int {
		if r.inherited {
			return 0
		}
		return cmp.Or(len(r.Choices), math.MaxInt)
	}
	return cmp.Or(cmp.Compare(freedom(a), freedom(b)), cmp.Compare(a.Holder.Name, b.Holder.Name))
}

// held returns key's own Record, or nil.
func (a *addresses) held(key holderKey) *network.Record {
	if r := a.book.Get(key.recordName()); r != nil && keyOf(r) == key {
		return r
	}
	return nil
}

// review releases what a holder no longer needs, and appends what it still does.
func (a *addresses) review(key holderKey, requests []request) []request {
	a.unreported[key] = true
	delete(a.refused, key)
	var req *ipam.Request
	var err error
	switch key.holder {
	case network.HolderPod:
		req, err = a.reviewPod(key)
	case network.HolderNode:
		req, err = a.reviewNode(key)
	default:
		req, err = a.reviewClaim(key)
	}
	if err != nil {
		a.refused[key] = err
	} else if req != nil {
		req.Holder.Name, req.Holder.Holder = key.recordName(), key.holder
		requests = append(requests, request{key, key.holder == network.HolderClaim && a.claims[key.name].Inherited, *req})
	}
	return requests
}

// grant reports whether the holder gave up an address.
func (a *addresses) grant(req request) (freed bool) {
	name, before := req.Holder.Name, a.held(req.key)
	if other := a.book.Get(name); other != nil && keyOf(other) != req.key {
		a.refused[req.key] = fmt.Errorf("a %s already has the address record IP/%s; use another name", other.Holder, name)
		return false
	}
	if _, err := a.book.Allocate(a.model, req.Request); err != nil {
		a.refused[req.key] = err
		if req.key.holder == network.HolderClaim && !a.keep(req, before) {
			a.release(req.key)
		}
	}
	a.store.touch(name)
	after := a.held(req.key)
	return before != nil && (after == nil || !slices.Equal(before.Addrs(), after.Addrs()))
}

// keep asks again for what a refused Claim holds, which fails if that is no longer fit to use.
func (a *addresses) keep(req request, held *network.Record) bool {
	if claim := a.claims[req.key.name]; !claim.Keep || held == nil || held.Subnet != claim.Subnet {
		return false
	}
	req.Choices = [][]netip.Addr{held.Addrs()}
	_, err := a.book.Allocate(a.model, req.Request)
	return err == nil
}

// listedIn returns the addresses that any Claim lists in a Subnet, held or not.
func (a *addresses) listedIn(subnet string) (listed []netip.Addr) {
	for _, claim := range a.claims {
		if claim.Subnet == subnet {
			listed = append(listed, slices.Concat(claim.Choices...)...)
		}
	}
	return listed
}

func (a *addresses) release(key holderKey) {
	if r := a.held(key); r != nil {
		a.book.Release(r.Name)
		a.store.touch(r.Name)
	}
}

func (a *addresses) reviewNode(key holderKey) (*ipam.Request, error) {
	if _, ok := a.term.Nodes.Get("", key.name); !ok {
		// The Record goes last, since only it tells the next leader that there may be a chassis.
		if a.chassis.remove(key.name, func() { a.mark(key) }) {
			a.release(key)
		}
		return nil, nil
	}
	a.chassis.keep(key.name)
	join := a.model.Subnets[network.JoinSubnet]
	if join == nil {
		return nil, fmt.Errorf("the Subnet %q was refused; see its conditions", network.JoinSubnet)
	}
	return &ipam.Request{Holder: network.Record{Node: key.name}, Placements: []network.Placement{{Subnet: join}}}, nil
}

func (a *addresses) reviewClaim(key holderKey) (*ipam.Request, error) {
	claim, wanted := a.claims[key.name]
	subnet, pool := a.model.Subnets[claim.Subnet], a.model.Pools[claim.Pool]
	var err error
	switch {
	case !wanted:
	case subnet == nil || subnet.Deleting():
		err = fmt.Errorf("the Subnet %q does not exist, was refused or is being deleted", claim.Subnet)
	case claim.Pool != "" && (pool == nil || pool.Subnet != claim.Subnet):
		err = fmt.Errorf("no IPPool %q is in Subnet %q; create it or correct the name", claim.Pool, claim.Subnet)
	default:
		place := network.Placement{Subnet: subnet}
		if pool != nil {
			place.Pools = []*network.Pool{pool}
		}
		req := &ipam.Request{Holder: network.Record{Node: claim.Node}, Placements: []network.Placement{place}, Choices: claim.Choices}
		if a.held(key) == nil {
			req.Avoid = a.listedIn(claim.Subnet)
		}
		return req, nil
	}
	a.release(key)
	return nil, err
}
