package leader

import (
	"maps"
	"net/netip"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/northbound"
)

// networks keeps the Model and its rows current, and reports on the objects that it came from.
type networks struct {
	term   *controlplane.Term
	config network.Config

	// revisions and sets are what model was built from.
	revisions  map[types.UID]revision
	sets       *network.Sets
	silentHops map[string][]netip.Addr
	model      *network.Model
	problems   map[problem.Ref]problem.List
	// version counts the Models built.
	version int
	vpcs    map[string]translatedVpc
	units   []*northbound.Unit

	settled   map[types.UID]statusInputs
	announced map[types.UID]problem.List
	// usageDue is when address counts may next be written.
	usageDue   time.Time
	usageTimer *time.Timer
}

// translatedVpc holds the rows of a Vpc and its Subnets, and the version of the Model that last changed them.
type translatedVpc struct {
	version int
	units   []*northbound.Unit
}

// revision is all that can change an object's meaning. Our own status writes leave it alone.
type revision struct {
	generation      int64
	deleting, inUse bool
}

func revisionOf(object metav1.Object) revision {
	return revision{generation: object.GetGeneration(), deleting: object.GetDeletionTimestamp() != nil}
}

// resolve rebuilds the Model if its inputs changed. sets is nil while OVN cannot be read.
func (n *networks) resolve(sets *network.Sets) {
	if sets == nil {
		sets = n.sets
	}
	in := network.Input{
		Vpcs: n.term.Vpcs.List(), Subnets: n.term.Subnets.List(), IPPools: n.term.IPPools.List(), Previous: n.model, ForeignSets: sets,
		SilentHops: n.term.SilentHops(),
	}
	revisions := map[types.UID]revision{}
	for _, vpc := range in.Vpcs {
		revisions[vpc.UID] = revisionOf(vpc)
	}
	for _, subnet := range in.Subnets {
		r := revisionOf(subnet)
		r.inUse = network.InUse(subnet)
		revisions[subnet.UID] = r
	}
	for _, pool := range in.IPPools {
		revisions[pool.UID] = revisionOf(pool)
	}
	if n.model != nil && maps.Equal(revisions, n.revisions) && reflect.DeepEqual(sets, n.sets) && reflect.DeepEqual(in.SilentHops, n.silentHops) {
		return
	}
	// A Model built before OVN could be read was never in force, and its matches may name missing sets.
	if n.sets == nil {
		in.Previous = nil
	}
	n.silentHops = in.SilentHops
	model, problems := network.Resolve(n.config, in)
	n.translate(model)
	n.revisions, n.sets, n.model, n.problems = revisions, sets, model, problems.ByObject()
}

// translate keeps the Units of the Vpcs that the next Model leaves as they were, so that the applier passes over them.
func (n *networks) translate(next *network.Model) {
	before := n.vpcs
	n.version++
	n.vpcs, n.units = make(map[string]translatedVpc, len(next.Vpcs)), nil
	for _, v := range next.SortedVpcs() {
		translated, known := before[v.Name]
		if !known || !network.SameVpc(n.model.Vpcs[v.Name], v) {
			translated = translatedVpc{n.version, ovn.TranslateVpc(next.Config, v)}
		}
		n.vpcs[v.Name], n.units = translated, append(n.units, translated.units...)
	}
	n.units = append(n.units, ovn.TranslatePools(next)...)
}

// resolved reports whether the Model was built from this version of object's spec.
func (n *networks) resolved(object metav1.Object) bool {
	r, ok := n.revisions[object.GetUID()]
	return ok && r.generation == object.GetGeneration()
}
