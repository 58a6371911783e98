// Package check judges manifests offline, with the translators that the agent
// runs and with the CRDs' schemas, and gives each finding its file and line.
// It touches nothing.
//
// To add kinds, add a file whose init appends to checkers. The checker gets its
// objects from decodeAll, or calls judge for those that it decodes itself, and
// adds its findings to the run's problems.
package check

import (
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/manifest/crdschema"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// checkers run after the networks are resolved, in no promised order.
var checkers []func(*run)

// run is the state of one check.
type run struct {
	set    *manifest.Set
	config network.Config
	// network is what the input's Vpcs, Subnets and IPPools resolve to.
	network  *network.Model
	problems problem.List
	// judged objects get a verdict even if nothing is wrong with them.
	judged map[*manifest.Object]bool
}

// Run judges the objects in set, for a cluster with the given ranges.
func Run(set *manifest.Set, config network.Config) Report {
	r := &run{set: set, config: config, judged: make(map[*manifest.Object]bool)}
	r.checkNetworks()
	for _, checker := range checkers {
		checker(r)
	}
	r.checkLeftovers()
	return r.report()
}

// judge marks an object as one of Weft's, and checks its metadata and its CRD's schema.
func (r *run) judge(object *manifest.Object) {
	if !r.judged[object] {
		r.judged[object] = true
		checkMetadata(object, r.problems.For(object.Ref()))
		r.problems = append(r.problems, crdschema.Check(object)...)
	}
}

// decode passes over faults in the status, which a dump has and applying it drops.
func (r *run) decode(object *manifest.Object, into runtime.Object) {
	inStatus := func(p problem.Problem) bool { return strings.HasPrefix(p.Field, "status.") }
	r.problems = append(r.problems, slices.DeleteFunc(object.Decode(into), inStatus)...)
}

// kubeObject is a pointer to an API type.
type kubeObject[T any] interface {
	*T
	runtime.Object
	metav1.Object
}

// decodeAll judges and returns the objects of the kind that T is named after.
// Those with no creation time get one, later for each, so that a conflict goes
// the way that it would if the input were applied in order.
func decodeAll[T any, P kubeObject[T]](r *run, version schema.GroupVersion) []P {
	gvk := version.WithKind(reflect.TypeFor[T]().Name())
	afterAnyRealTime := time.Date(9000, time.January, 1, 0, 0, 0, 0, time.UTC)
	var all []P
	for i, object := range r.set.Objects {
		if object.GVK != gvk {
			continue
		}
		decoded := P(new(T))
		r.decode(object, decoded)
		r.judge(object)
		if created := decoded.GetCreationTimestamp(); created.IsZero() {
			decoded.SetCreationTimestamp(metav1.NewTime(afterAnyRealTime.Add(time.Duration(i) * time.Second)))
		}
		all = append(all, decoded)
	}
	return all
}
