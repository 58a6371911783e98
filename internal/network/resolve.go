package network

import (
	"maps"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/match"
)

// Input is a snapshot of the objects, in any order. The default Vpc and its
// two Subnets are assumed where they are absent.
type Input struct {
	Vpcs    []*kubeovnv1.Vpc
	Subnets []*kubeovnv1.Subnet
	IPPools []*kubeovnv1.IPPool
	// Previous is the Model now in force, if there is one. When an edit is refused, the last
	// good values are taken from it, since the objects' statuses may lag behind.
	Previous *Model
	// ForeignSets are the address sets and port groups that others keep in
	// OVN. If it is nil, a match that names an unknown set is reported but kept.
	ForeignSets *Sets
	// SilentHops lists, for each Vpc, the watched next hops that do not answer BFD.
	SilentHops map[string][]netip.Addr
}

type resolver struct {
	in       Input
	model    *Model
	problems problem.List
	sets     Sets
	matchEnv match.Env
	// analyses are by match. The earlier ones are those of another Model, and only read.
	analyses, earlierAnalyses map[string]analysis
}

// Resolve checks the objects and builds the Model. The result does not depend on their order.
func Resolve(cfg Config, in Input) (*Model, problem.List) { return resolve(in.Previous, cfg, in) }

// resolve reads no match again that earlier, which may be nil, has read.
func resolve(earlier *Model, cfg Config, in Input) (*Model, problem.List) {
	given := in
	vpc, subnets := cfg.DefaultObjects()
	in.Vpcs = withDefaults(in.Vpcs, vpc)
	in.Subnets = withDefaults(in.Subnets, subnets...)
	in.IPPools = withDefaults(in.IPPools)
	if in.Previous == nil {
		in.Previous = &Model{}
	}
	r := &resolver{in: in, analyses: map[string]analysis{}, model: &Model{
		Config: cfg, Vpcs: map[string]*Vpc{}, Subnets: map[string]*Subnet{}, Pools: map[string]*Pool{},
		boundVpcs: map[string][]string{}, boundPools: map[string][]*Pool{}, listing: map[string][]int{},
	}}
	if earlier != nil && earlier.origin != nil {
		r.earlierAnalyses = earlier.origin.analyses
	}
	for _, object := range in.Vpcs {
		r.model.Vpcs[object.Name] = &Vpc{Name: object.Name, Object: object}
	}
	r.resolveSubnets()
	r.resolvePools()
	r.matchEnv = r.sets.env()
	r.resolveBindings()
	r.resolveACLs()
	r.resolvePeerings()

	r.model.origin = &origin{
		input: given, matchEnv: r.matchEnv, analyses: r.analyses, shared: r.problems, byVpc: map[string]problem.List{},
	}
	r.model.origin.settled = given.Previous != nil && SamePlaces(given.Previous, r.model)
	r.model.origin.input.Previous = nil // It would keep every earlier Model alive.
	r.model.origin.hadPrevious = given.Previous != nil
	for _, v := range r.model.Vpcs {
		for s, gateway := range r.resolveRouting(v) {
			s.Central = gateway
		}
	}
	return r.model, r.model.origin.problems()
}

// resolveRouting reads the parts of a Vpc that no other Vpc depends on, and files their problems under its name.
// It returns the Subnets' centralized gateways.
func (r *resolver) resolveRouting(v *Vpc) map[*Subnet]*CentralGateway {
	r.problems = nil
	r.resolveDefaultSubnet(v)
	r.resolveBFDPort(v)
	r.resolveExternalLinks(v)
	r.resolveRoutes(v)
	r.resolvePolicies(v)
	r.refuseRivals(v)
	r.resolvePeerFilters(v)
	v.routeThroughForwarders()
	gateways := map[*Subnet]*CentralGateway{}
	for _, s := range v.Subnets {
		gateways[s] = resolveCentralGateway(v, s, r.report("Subnet", s.Name))
	}
	delete(r.model.origin.byVpc, v.Name)
	if len(r.problems) > 0 {
		r.model.origin.byVpc[v.Name] = r.problems
	}
	return gateways
}

func (r *resolver) report(kind, name string) problem.Reporter {
	return r.problems.For(problem.Ref{Kind: kind, Name: name})
}

// withDefaults returns objects and the defaults that they lack, oldest first.
func withDefaults[T metav1.Object](objects []T, defaults ...T) []T {
	all := slices.Clone(objects)
	for _, d := range defaults {
		if !slices.ContainsFunc(objects, func(o T) bool { return o.GetName() == d.GetName() }) {
			all = append(all, d)
		}
	}
	slices.SortFunc(all, objectmeta.OldestFirst)
	return all
}

// SortedVpcs returns the Vpcs ordered by name.
func (m *Model) SortedVpcs() []*Vpc { return sortedValues(m.Vpcs) }

// SortedSubnets returns the Subnets ordered by name.
func (m *Model) SortedSubnets() []*Subnet { return sortedValues(m.Subnets) }

// SortedPools returns the Pools ordered by name.
func (m *Model) SortedPools() []*Pool { return sortedValues(m.Pools) }

func sortedValues[V any](byName map[string]V) []V {
	values := make([]V, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		values = append(values, byName[name])
	}
	return values
}

func (r *resolver) resolveDefaultSubnet(v *Vpc) {
	report, named := r.report("Vpc", v.Name), v.Object.Spec.DefaultSubnet
	if v.IsDefault() {
		if named != "" && named != DefaultSubnet {
			report.Unsupported("spec.defaultSubnet",
				"has no effect in the default VPC, which uses %s; bind namespaces to Subnet %q instead", DefaultSubnet, named)
		}
		v.DefaultSubnet = r.model.Subnets[DefaultSubnet]
		return
	}
	if named != "" {
		switch s := r.model.Subnets[named]; {
		case s == nil:
			report.Unresolved("spec.defaultSubnet", "SubnetNotFound",
				"Subnet %q does not exist or was refused; create it with spec.vpc: %s", named, v.Name)
		case s.Vpc != v.Name:
			report.Invalid("spec.defaultSubnet", "SubnetInOtherVpc",
				"Subnet %q is not in this Vpc; name one with spec.vpc: %s", named, v.Name)
		default:
			v.DefaultSubnet = s
		}
	}
	for _, s := range v.Subnets {
		switch {
		case !s.Object.Spec.Default || s == v.DefaultSubnet:
		case named == "" && v.DefaultSubnet == nil:
			v.DefaultSubnet = s
		case v.DefaultSubnet != nil:
			r.report("Subnet", s.Name).Warning("spec.default", "OtherDefaultSubnet",
				"Subnet %q is the default of Vpc %q; clear this field", v.DefaultSubnet.Name, v.Name)
		}
	}
}
