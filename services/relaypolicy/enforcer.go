// Package relaypolicy enforces NetworkPolicy on the connections that a node relays: at node ports, host ports and
// LoadBalancer addresses, and to shared Services. OVN sees only the node at one end of those. So this works out, for
// each backend and each of the node's pods, a set of the peers that it may have, and eBPF looks the real client up in it.
//
// A change costs the namespace that it touches. The package reads the API server and writes the node's eBPF maps.
package relaypolicy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/policyview"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
)

const awaitPoll = 5 * time.Millisecond

// Config holds an Enforcer's inputs.
type Config struct {
	Maps servicemap.PolicyProgrammer
	// Capacity is how many peers the maps hold.
	Capacity int
	Node     string
	// NodeAddresses returns those that the node's own processes may call from.
	NodeAddresses func() []netip.Addr
	Model         func() *network.Model
}

// Enforcer keeps one node's maps. It is safe for concurrent use.
type Enforcer struct {
	Config
	View *policyview.View
	// Wake fires when Sync should be called.
	Wake  kube.Trigger
	dirty kube.Dirty[string]

	mu sync.Mutex
	// started is false until the first Sync. The maps hold an earlier agent's work meanwhile.
	started, swept bool
	model          *network.Model
	nodeAddresses  []netip.Addr
	// withDrops has the model's VPCs whose rules drop anything, and closedHere the namespaces with pods of those on this node.
	withDrops, closedHere map[string]bool
	closures              map[closure]listedSet
	backends              backends
	sets                  sets
	subjects              subjects
	// share is how many peers one namespace's sets may hold. refused has the namespaces that want more.
	share   int
	refused map[string]bool
}

// New starts to follow the cluster, and writes nothing before the first Sync.
func New(ctx context.Context, client *kube.Client, config Config) *Enforcer {
	e := &Enforcer{
		Config: config, Wake: kube.NewTrigger(), backends: newBackends(), sets: newSets(config.Maps),
		subjects: newSubjects(), share: largestShare(config.Capacity), refused: map[string]bool{},
		closedHere: map[string]bool{},
	}
	e.View = policyview.Watch(ctx, client, func(namespace string) {
		e.dirty.Mark(namespace)
		e.Wake.Fire()
	})
	return e
}

func largestShare(capacity int) int { return capacity / 4 }

// Guard returns a Programmer that restricts each backend before p leads any client to it.
func (e *Enforcer) Guard(p servicemap.Programmer) servicemap.Programmer { return guard{p, e} }

type guard struct {
	servicemap.Programmer
	enforcer *Enforcer
}

func (g guard) Upsert(service string, frontends []servicemap.Frontend, pause servicemap.Pause) error {
	e, routes := g.enforcer, map[route]bool{}
	for _, f := range frontends {
		addRelayedRoutes(routes, f)
	}
	// A pause before the Upsert below would let it write what has been withdrawn meanwhile.
	defer pause.After(len(routes))
	e.mu.Lock()
	matters := e.noteBackends(e.backends.add(service, routes))
	if matters && e.started && e.View.HasSynced() {
		_ = e.reconcile() // Sync tries again, and reports.
	}
	e.mu.Unlock()
	// After a failure the maps may lead to backends of either version.
	if err := g.Programmer.Upsert(service, frontends, pause); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.noteBackends(e.backends.keepOnly(service, routes))
	return nil
}

// noteBackends marks what depends on backends that have come or gone, and reports whether there is any.
func (e *Enforcer) noteBackends(changed []servicemap.Subject) bool {
	if len(changed) == 0 || !e.View.KnowsPods() {
		return false
	}
	for _, backend := range changed {
		namespace := "" // It has no pods, but makes a pass.
		if pod := e.View.At(backend.Vpc, backend.Address.Addr()).Member; pod != nil {
			namespace = pod.Namespace.Name
		}
		e.dirty.Mark(namespace)
	}
	for namespace := range e.closedHere {
		e.dirty.Mark(namespace)
	}
	e.Wake.Fire()
	return true
}

// Sync writes what has changed or failed. Call it first once every Service has been through Guard.
func (e *Enforcer) Sync(ctx context.Context) error {
	e.View.FollowAddresses(len(vpcsWithDrops(e.Model())) > 0)
	if err := kube.WaitForSync(ctx, e.View); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.started = true
	err := e.reconcile()
	if !e.swept {
		failure := e.Maps.SweepPolicies()
		e.swept, err = failure == nil, errors.Join(err, failure)
	}
	if len(e.refused) > 0 {
		err = errors.Join(err, fmt.Errorf("the NetworkPolicies of the namespaces %v name more than their share of %d addresses "+
			"for node ports, LoadBalancers and shared Services, so some of those are closed; "+
			"use fewer ipBlocks, or the same peers for every port",
			slices.Sorted(maps.Keys(e.refused)), e.share))
	}
	return err
}

// Await returns once a new pod of this node is restricted as its policies say, and is in the sets that admit it.
func (e *Enforcer) Await(ctx context.Context, record *network.Record) error {
	e.View.FollowAddresses(len(vpcsWithDrops(e.Model())) > 0)
	err := wait.PollUntilContextCancel(ctx, awaitPoll, true, func(context.Context) (bool, error) {
		if synced := e.View.HasSynced(); !synced || !e.View.KnowsPods() {
			return synced, nil
		}
		pod := e.View.At(record.Vpc, record.Addresses[0].Addr()).Member
		e.mu.Lock()
		defer e.mu.Unlock()
		known := pod != nil && pod.Record.PodUID == record.PodUID && (!pod.Unread || e.View.Empty())
		if !known || !e.started {
			return false, nil
		}
		e.dirty.Mark(record.Namespace)
		_ = e.reconcile() // Sync tries again, and reports.
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("wait for the node to know the pod's NetworkPolicies (see 'weft status'): %w", err)
	}
	return nil
}

// pass is one run of reconcile.
type pass struct {
	*Enforcer
	members map[string][]*netpolicy.Member
	calls   map[string]map[string][]netpolicy.Connection
}

func (p *pass) membersOf(namespace string) []*netpolicy.Member {
	if _, known := p.members[namespace]; !known {
		p.members[namespace] = p.View.Members(namespace)
	}
	return p.members[namespace]
}

func (e *Enforcer) reconcile() (err error) {
	dirty := e.dirty.Take()
	nodeChanged, shareChanged := e.followNode(), e.followShare()
	if nodeChanged || shareChanged {
		for _, namespace := range slices.Concat(e.View.Namespaces(), slices.Collect(maps.Keys(e.subjects.byNamespace))) {
			dirty[namespace] = struct{}{}
		}
		dirty[""] = struct{}{}
	}
	if !e.View.KnowsPods() {
		// The pods were forgotten with the last policy, and without a word.
		for namespace := range e.subjects.byNamespace {
			dirty[namespace] = struct{}{}
		}
	}
	if len(dirty) == 0 {
		return nil
	}
	p := &pass{e, map[string][]*netpolicy.Member{}, map[string]map[string][]netpolicy.Connection{}}
	namespaces := slices.Sorted(maps.Keys(dirty))
	err = e.sets.refresh(p, namespaces)
	for _, namespace := range namespaces {
		err = errors.Join(err, p.reconcileNamespace(namespace))
	}
	err = errors.Join(err, e.sets.removeUnused())
	if err != nil {
		for _, namespace := range namespaces {
			e.dirty.Mark(namespace)
		}
	}
	if e.sets.size > e.Capacity*3/4 {
		e.Wake.Fire()
	}
	return err
}

// followNode reports whether the networks or the node's addresses have changed.
func (e *Enforcer) followNode() bool {
	model, addresses := e.Model(), e.NodeAddresses()
	changed := model != e.model || !slices.Equal(addresses, e.nodeAddresses)
	if model != e.model {
		e.withDrops, e.closures = vpcsWithDrops(model), map[closure]listedSet{}
	}
	e.model, e.nodeAddresses = model, addresses
	return changed
}

func vpcsWithDrops(m *network.Model) map[string]bool {
	names := map[string]bool{}
	for name, v := range m.Vpcs {
		if v.HasDrops() {
			names[name] = true
		}
	}
	return names
}

// followShare lowers the share while the maps are nearly full, which refuses the heaviest namespaces, and reports a change.
func (e *Enforcer) followShare() bool {
	before := e.share
	if e.sets.size > e.Capacity*3/4 {
		e.share /= 2
	} else if e.sets.size+len(e.refused)*2*e.share < e.Capacity/2 {
		e.share = min(max(2*e.share, 1), largestShare(e.Capacity))
	}
	return e.share != before
}
