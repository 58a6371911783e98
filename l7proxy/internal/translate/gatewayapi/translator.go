// Package gatewayapi translates Gateway API objects into the engine's route
// table, their statuses and their problems. It does no I/O.
//
// A Translator holds the objects and remembers each Gateway, route and backend
// that it has translated, with what it read to do so. A change therefore costs
// only the results that it touches, and a Result is the same whatever order the
// objects came in.
package gatewayapi

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// ControllerName is the controllerName of Weft's own GatewayClass.
const ControllerName = "weftnet.io/gateway-controller"

// Settings are what stays fixed for a Translator's life.
type Settings struct {
	// Controllers lists the controller names whose Gateways are served in a cluster.
	// With none, the objects are taken to come from files: every Gateway is served,
	// at Address, and there are no VPCs.
	Controllers []string
	Address     netip.Addr
	Policy      policy.Settings
	// ExternalNames lets routes use Services of type ExternalName.
	ExternalNames bool
	// SecretNamespaces, unless it is empty, lists the only namespaces whose Secrets are given.
	SecretNamespaces []string
	// Copies means that Secrets and ConfigMaps come from the leader's Excerpts.
	Copies bool
	Mesh   Mesh
}

func (s Settings) fromFiles() bool { return len(s.Controllers) == 0 }

// Translator turns the objects that it is given into Results. It is not safe for concurrent use.
type Translator struct {
	settings Settings
	objects  map[problem.Ref]*Object
	networks *network.Model
	groups   map[problem.Ref]map[problem.Ref]*Object
	// inputs has a dependency for each object or group that some result read, present or not.
	inputs map[problem.Ref]*dependency

	gateways    resultCache[problem.Ref, *gateway]
	services    resultCache[servicePort, *servicePortState]
	tlsPolicies resultCache[problem.Ref, *tlsPolicy]
	policies    resultCache[struct{}, *policy.Set]
	tlsTargets  resultCache[string, map[tlsTarget]problem.Ref]
	tlsVerdicts resultCache[problem.Ref, *tlsVerdict]
	frontends   resultCache[problem.Ref, *frontend]
	policyNeeds resultCache[problem.Ref, []Need]
	excerpts    resultCache[struct{}, *Excerpts]

	routes  map[problem.Ref]*route
	ordered []*route // oldest first
	pending map[problem.Ref]struct{}
	result  *Result
}

// New returns a Translator with no objects.
func New(settings Settings) *Translator {
	t := &Translator{
		settings: settings,
		objects:  make(map[problem.Ref]*Object),
		groups:   make(map[problem.Ref]map[problem.Ref]*Object),
		inputs:   make(map[problem.Ref]*dependency),
		routes:   make(map[problem.Ref]*route),
		pending:  make(map[problem.Ref]struct{}),
	}
	t.gateways.pinned = true
	t.tlsVerdicts.pinned = true
	t.policies.pinned = true
	t.tlsPolicies.pinned = true
	t.policyNeeds.pinned = true
	t.excerpts.pinned = true
	return t
}

// Set adds or replaces an object, which must not change afterwards.
// It returns the object that it keeps, which is the earlier one if the two are equal.
func (t *Translator) Set(object *Object) *Object {
	if old := t.objects[object.Ref]; reflect.DeepEqual(old, object) {
		return old
	}
	t.Delete(object.Ref)
	t.objects[object.Ref] = object
	t.touch(object.Ref)
	for _, group := range groupsOf(object) {
		if t.groups[group] == nil {
			t.groups[group] = make(map[problem.Ref]*Object, 1)
		}
		t.groups[group][object.Ref] = object
		t.touch(group)
	}
	return object
}

// Get returns the object that was set, or nil.
func (t *Translator) Get(ref problem.Ref) *Object { return t.objects[ref] }

// Refs names all the objects, in no order.
func (t *Translator) Refs() []problem.Ref { return slices.Collect(maps.Keys(t.objects)) }

// Delete removes an object, if it is there.
func (t *Translator) Delete(ref problem.Ref) {
	object := t.objects[ref]
	if object == nil {
		return
	}
	delete(t.objects, ref)
	t.touch(ref)
	for _, group := range groupsOf(object) {
		delete(t.groups[group], ref)
		if len(t.groups[group]) == 0 {
			delete(t.groups, group)
		}
		t.touch(group)
	}
}

func (t *Translator) touch(ref problem.Ref) {
	for _, key := range []problem.Ref{ref, everything} {
		if input := t.inputs[key]; input != nil {
			input.discard()
		}
	}
	// A route's own object is not among the inputs, where each has a set of readers.
	if r := t.routes[ref]; r != nil {
		r.source.discard()
	}
	if isRoute(ref.Kind) {
		t.pending[ref] = struct{}{}
	}
}

// Translate returns the Result for the present objects. It is the previous
// call's pointer if nothing that matters has changed.
func (t *Translator) Translate() *Result {
	if t.result != nil && len(t.pending) == 0 {
		return t.result
	}
	routesChanged := t.translatePendingRoutes()
	if routesChanged && t.result != nil {
		t.result.source.discard()
	}
	if t.result == nil {
		source := &dependency{pinned: true, forget: func() { t.result = nil }}
		t.result = view{t, source}.assemble()
	}
	return t.result
}

// translatePendingRoutes reports whether any of the routes is or was ours.
func (t *Translator) translatePendingRoutes() (changed bool) {
	var fresh []*route
	for ref := range t.pending {
		if old := t.routes[ref]; old != nil {
			old.superseded = true
			changed = changed || old.relevant()
			delete(t.routes, ref)
		}
		object := t.objects[ref]
		if object == nil {
			continue
		}
		v := view{t, &dependency{pinned: true, forget: func() { t.pending[object.Ref] = struct{}{} }}}
		r := v.translateRoute(object)
		t.routes[ref] = r
		if r.relevant() {
			fresh = append(fresh, r)
			changed = true
		}
	}
	t.pending = make(map[problem.Ref]struct{}) // A cleared map would keep the size of the first load.
	slices.SortFunc(fresh, compareRoutes)
	t.ordered = mergeRoutes(t.ordered, fresh)
	return changed
}

// mergeRoutes returns a new list, since earlier Results hold the old one.
func mergeRoutes(old, fresh []*route) []*route {
	merged := make([]*route, 0, len(old)+len(fresh))
	for _, r := range old {
		if r.superseded {
			continue
		}
		for len(fresh) > 0 && compareRoutes(fresh[0], r) < 0 {
			merged = append(merged, fresh[0])
			fresh = fresh[1:]
		}
		merged = append(merged, r)
	}
	return append(merged, fresh...)
}

func compareRoutes(a, b *route) int { return compareAge(a.object, a.ref.Kind, b.object, b.ref.Kind) }

// compareAge is the order in which Gateway API settles every conflict.
func compareAge(a metav1.Object, aKind string, b metav1.Object, bKind string) int {
	return cmp.Or(objectmeta.OldestFirstByKey(a, b), cmp.Compare(aKind, bKind))
}

func compareRefs(a, b problem.Ref) int {
	if a.Namespace == b.Namespace {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	}
	return cmp.Compare(a.Namespace+"/", b.Namespace+"/")
}

// groupKey names a set of objects that is read as a whole. No object has such a Kind.
func groupKey(kind, namespace, name string) problem.Ref {
	return problem.Ref{Kind: "[]" + kind, Namespace: namespace, Name: name}
}

// everything is touched by every change.
var everything = groupKey("", "", "")

func groupsOf(object *Object) []problem.Ref {
	ref := object.Ref
	switch value := object.Value.(type) {
	case *gatewayv1.GatewayClass, *gatewayv1.Gateway:
		return []problem.Ref{groupKey(ref.Kind, "", "")}
	case *gatewayv1.BackendTLSPolicy:
		return []problem.Ref{groupKey(ref.Kind, "", ""), groupKey(ref.Kind, ref.Namespace, "")}
	case *unstructured.Unstructured:
		return []problem.Ref{groupKey(allPolicies, "", "")}
	case *gatewayv1.ReferenceGrant:
		return []problem.Ref{groupKey(ref.Kind, ref.Namespace, "")}
	case *gatewayv1.ListenerSet:
		parent := parentOfSet(value)
		return []problem.Ref{groupKey(ref.Kind, parent.Namespace, parent.Name)}
	case *gatewayv1.GRPCRoute:
		return convert(serviceParents(value), func(service problem.Ref) problem.Ref {
			return groupKey(ref.Kind, service.Namespace, service.Name)
		})
	case *discoveryv1.EndpointSlice:
		return []problem.Ref{groupKey(ref.Kind, ref.Namespace, value.Labels[discoveryv1.LabelServiceName])}
	}
	return nil
}

// view reads the Translator's objects on behalf of one result.
type view struct {
	*Translator
	reader *dependency
}

func (v view) depend(ref problem.Ref) {
	input := v.inputs[ref]
	if input == nil {
		inputs := v.inputs
		input = &dependency{forget: func() { delete(inputs, ref) }}
		inputs[ref] = input
	}
	v.reader.read(input)
}

func (v view) object(ref problem.Ref) *Object {
	v.depend(ref)
	return v.objects[ref]
}

// group returns a group's members, oldest first.
func (v view) group(kind, namespace, name string) []*Object {
	key := groupKey(kind, namespace, name)
	v.depend(key)
	members := make([]*Object, 0, len(v.groups[key]))
	for _, object := range v.groups[key] {
		members = append(members, object)
	}
	slices.SortFunc(members, func(a, b *Object) int {
		return compareAge(a.Value, a.Ref.Kind, b.Value, b.Ref.Kind)
	})
	return members
}

// lookup returns an object's value, or nil if it is absent.
func lookup[P metav1.Object](v view, kind, namespace, name string) P {
	return valueOf[P](v.object(problem.Ref{Kind: kind, Namespace: namespace, Name: name}))
}

func valueOf[P metav1.Object](object *Object) (value P) {
	if object != nil {
		value, _ = object.Value.(P)
	}
	return value
}
