// Package policy translates traffic policies into the settings and stages of
// route rules: BackendTrafficPolicy, XBackendTrafficPolicy and RateLimitPolicy.
// It also recognises the access policies that Weft does not implement, and
// refuses the requests that they would have protected.
//
// It does no I/O. Compile reads the policies, Set.Apply gives one rule its
// settings, and Set.Statuses tells each policy what became of it. A policy
// that is invalid makes its own routes answer 500 and touches no other.
package policy

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/manifest/crdschema"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/translate/cost"
)

// Kind is a kind of policy. Any version of it is read.
type Kind struct {
	Group, Kind, Resource string
	// Versions are those known to exist, the preferred one first.
	Versions []string
}

const (
	envoyGatewayGroup = "gateway.envoyproxy.io"
	kuadrantGroup     = "kuadrant.io"

	kindTraffic   = "BackendTrafficPolicy"
	kindBackend   = "XBackendTrafficPolicy"
	kindRateLimit = "RateLimitPolicy"
	kindSecurity  = "SecurityPolicy"
	kindClient    = "ClientTrafficPolicy"
	kindExtension = "EnvoyExtensionPolicy"
	kindAuth      = "AuthPolicy"
)

// Kinds lists what Compile reads. All are namespaced.
var Kinds = []Kind{
	{envoyGatewayGroup, kindTraffic, "backendtrafficpolicies", []string{"v1alpha1"}},
	{"gateway.networking.x-k8s.io", kindBackend, "xbackendtrafficpolicies", []string{"v1alpha1"}},
	{kuadrantGroup, kindRateLimit, "ratelimitpolicies", []string{"v1", "v1beta3", "v1beta2"}},
	{envoyGatewayGroup, kindSecurity, "securitypolicies", []string{"v1alpha1"}},
	{envoyGatewayGroup, kindClient, "clienttrafficpolicies", []string{"v1alpha1"}},
	{envoyGatewayGroup, kindExtension, "envoyextensionpolicies", []string{"v1alpha1"}},
	{kuadrantGroup, kindAuth, "authpolicies", []string{"v1", "v1beta3", "v1beta2", "v1beta1"}},
}

// IsKind reports whether Kinds has kind.
func IsKind(kind schema.GroupKind) bool {
	return slices.ContainsFunc(Kinds, func(k Kind) bool { return k.Group == kind.Group && k.Kind == kind.Kind })
}

// Verdict is what a request gets while the counter store does not answer.
type Verdict string

// The verdicts. The zero Verdict does as each policy's original: v1beta2 RateLimitPolicy denies, and the rest allow.
const (
	Allow Verdict = "allow"
	Deny  Verdict = "deny"
	// Local is for Counters that never fail, since they count in the process meanwhile.
	Local Verdict = "local"
)

// Settings are fixed for a proxy's life. The zero value serves for checking policies, but not for running them.
type Settings struct {
	Counters counter.Store
	// PerNode means that there are other proxies, which do not share Counters.
	PerNode      bool
	StoreFailure Verdict
	// Attributes maps attributes that have no built-in source to the headers that carry them.
	Attributes map[string]string
	Tracer     trace.Tracer
	// Memory is the total for the Ledgers of package cost.
	Memory int64
}

// Env is what policies refer to.
type Env struct {
	Settings
	// ConfigMap, which is optional, returns nil for one that is absent. Only Compile calls it.
	ConfigMap func(namespace, name string) *corev1.ConfigMap
	// Problems, which is optional, returns what was found when a policy was read. A fault among them makes it invalid.
	Problems func(problem.Ref) problem.List
}

// Set is compiled policies. It is safe for concurrent use.
type Set struct {
	env     Env
	catalog *attribute.Catalog
	ledger  *cost.Ledger
	all     []*common // oldest first

	traffic        index[*trafficPolicy]
	backends       index[*backendPolicy]
	rateLimits     index[*rateLimitPolicy]
	accessPolicies index[*accessPolicy]
	crossNamespace []*accessPolicy // those with selectors that reach into other namespaces

	mu     sync.Mutex
	merged map[mergeKey]*plan // so that routes with the same pair of policies share one
}

// Compile reads the objects whose kinds are in Kinds. It keeps them, and never changes them.
func Compile(objects []*unstructured.Unstructured, env Env) *Set {
	s := &Set{env: env, catalog: attribute.NewCatalog(env.Attributes), ledger: cost.ForPolicies(env.Memory), merged: map[mergeKey]*plan{}}
	for _, object := range slices.SortedFunc(slices.Values(objects), oldestFirst) {
		if !IsKind(object.GroupVersionKind().GroupKind()) {
			continue
		}
		c := newCommon(object)
		c.ledger = s.ledger
		if env.Problems != nil {
			c.problems = slices.Clone(env.Problems(c.ref))
		}
		s.all = append(s.all, c)
		switch object.GetKind() {
		case kindTraffic:
			s.traffic.add(s.compileTraffic(c))
		case kindBackend:
			s.backends.add(compileBackend(c))
		case kindRateLimit:
			s.rateLimits.add(s.compileRateLimit(c))
		default:
			g := compileAccessPolicy(c)
			s.accessPolicies.add(g)
			if len(g.crossNamespace) > 0 {
				s.crossNamespace = append(s.crossNamespace, g)
			}
		}
		c.problems = crdschema.DropExplained(c.problems)
	}
	return s
}

// Empty reports whether there is no policy at all, so that Apply would do nothing.
func (s *Set) Empty() bool { return s == nil || len(s.all) == 0 }

func oldestFirst(a, b *unstructured.Unstructured) int {
	return cmp.Or(objectmeta.OldestFirst(a, b), strings.Compare(a.GetKind(), b.GetKind()))
}
