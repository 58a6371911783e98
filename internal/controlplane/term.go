package controlplane

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// Feature adds its Rules to a Term, which ends with ctx. It returns only once its own inputs
// are complete: the first pass deletes every row and address that no Rule asks for.
type Feature func(ctx context.Context, term *Term) error

// Term holds what the leader and its features share for one term of office.
type Term struct {
	*Loop
	Namespaces *memo.Table[string, *corev1.Namespace]
	Nodes      *memo.Table[string, *corev1.Node]
	// NodeList is ordered by name, and changes only with what decides where things may run.
	NodeList memo.Value[[]*corev1.Node]
	Pods     *memo.Table[types.NamespacedName, kube.Packed[*corev1.Pod]]

	// Features put these out.

	// SilentHops, in StageResolve, files by Vpc the next hops whose BFD session is down. Routes through them are withdrawn.
	SilentHops *memo.Index[string, string, []netip.Addr]
	// Claims, in StageClaim, are by name. The addresses of one that goes are released.
	Claims *memo.Table[string, Claim]
	// Problems files what is wrong with a Vpc or a Subnet, for its conditions, under any key that is the feature's own.
	Problems *memo.Index[problem.Ref, string, problem.List]
	// ActiveGateways has the node that each centralized Subnet leaves through, for its status.
	ActiveGateways *memo.Table[string, string]

	// The leader fills these.

	// Networks is complete after StageResolve.
	Networks *Networks
	// Records, after StageAllocate, has by name the allocations that are stored, and so would outlast the leader.
	Records *memo.Table[string, *network.Record]
	// Refusals says why the Claim of that name is not met.
	Refusals *memo.Table[string, error]
	// Tenancy says, for StageTranslate, which pods are in which VPC.
	Tenancy *Tenancy
	// Conflicts, for StageReport, says why some of an object's rows were left out.
	Conflicts *memo.Table[problem.Ref, problem.List]
	// CommitError, for StageReport, is nil while OVN has every other row.
	CommitError memo.Value[error]

	rows Rows
}

// Rows takes the Units that are in force. ovn.Applier is one.
type Rows interface {
	Add(u *northbound.Unit, rank int)
	Remove(u *northbound.Unit)
}

// Claim asks for one address in each family of a Subnet. It gets an IP object but no port.
type Claim struct {
	// Name is that of the IP object. With no dot in it, it cannot be a pod's.
	Name   string
	Subnet string
	// Tenant, if set, is the namespace on whose behalf the IP object is written; see Write.
	Tenant string
	// Node, if set, is the node whose agent sees the Record.
	Node string
	// Choices, if any, are the only acceptable addresses. They may be excluded ones.
	Choices [][]netip.Addr
	// Pool, if set, names the IPPool to draw from.
	Pool string
	// Inherited puts the Claim ahead of all others: Kube-OVN had given it these Choices.
	Inherited bool
	// Keep leaves a refused Claim the addresses that it has in Subnet. It then has both a Record and a refusal.
	Keep bool
}

// StartTerm returns once the Term's objects are all there.
func StartTerm(ctx context.Context, loop *Loop, rows Rows) (*Term, error) {
	informers := loop.Kube.Informers
	namespaceCache, nodeCache, podCache := informers.Namespaces(ctx), informers.Nodes(ctx), informers.Pods(ctx)
	namespaces, namespacesErr := kube.MirrorByName(ctx, loop.Graph, namespaceCache)
	nodes, nodesErr := kube.MirrorByName(ctx, loop.Graph, nodeCache)
	pods, podsErr := kube.MirrorPacked(ctx, loop.Graph, podCache)
	records := memo.NewTable[string](memo.DeepEqual[*network.Record])
	t := &Term{
		Loop: loop, rows: rows,
		Namespaces: namespaces, Nodes: nodes, Pods: pods, Records: records,
		NodeList:       listNodes(loop.Graph, nodes),
		SilentHops:     memo.NewIndex[string, string](slices.Equal[[]netip.Addr]),
		Claims:         memo.NewTable[string](memo.DeepEqual[Claim]),
		Problems:       memo.NewIndex[problem.Ref, string](slices.Equal[problem.List]),
		ActiveGateways: memo.NewTable[string](memo.Identical[string]),
		Networks:       newNetworks(),
		Refusals:       memo.NewTable[string](SameError),
		Tenancy:        newTenancy(loop.Graph, namespaces, pods, records),
		Conflicts:      memo.NewTable[problem.Ref](slices.Equal[problem.List]),
		CommitError:    memo.NewValue(SameError),
	}
	return t, cmp.Or(namespacesErr, nodesErr, podsErr)
}

// SameError compares errors by their text, for memo.NewTable.
func SameError(a, b error) bool {
	return (a == nil) == (b == nil) && (a == nil || a.Error() == b.Error())
}

func listNodes(g *memo.Graph, nodes *memo.Table[string, *corev1.Node]) memo.Value[[]*corev1.Node] {
	sameCondition := func(a, b corev1.NodeCondition) bool { return a.Type == b.Type && a.Status == b.Status }
	placement := memo.Narrow(g, StageResolve, nodes, func(a, b *corev1.Node) bool {
		return objectmeta.SameSpec(a, b) && maps.Equal(a.Labels, b.Labels) && reflect.DeepEqual(a.Spec, b.Spec) &&
			slices.EqualFunc(a.Status.Conditions, b.Status.Conditions, sameCondition)
	})
	list := memo.NewValue(memo.Never[[]*corev1.Node])
	memo.Run(g, StageResolve, func(r *memo.Reader) { list.Set(kube.Sorted(placement.All(r))) })
	return list
}

// Want keeps the Units' rows in OVN for as long as r's runs go on wanting them. It is for StageTranslate.
func (t *Term) Want(r *memo.Reader, units ...*northbound.Unit) {
	for _, u := range units {
		t.rows.Add(u, r.Rank())
		r.Undo(func() { t.rows.Remove(u) })
	}
}

// Namespace returns what binding needs of a namespace. While it has not been seen, ok is false and it has no labels.
func (t *Term) Namespace(r *memo.Reader, name string) (ns network.Namespace, ok bool) {
	object, ok := t.Namespaces.Get(r, name)
	if !ok {
		return network.Namespace{Name: name}, false
	}
	return network.Namespace{Name: name, Labels: object.Labels}, true
}
