package policy

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayxv1 "sigs.k8s.io/gateway-api/apisx/v1alpha1"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// backendPolicy is an XBackendTrafficPolicy.
type backendPolicy struct {
	*common
	budget  *table.RetryBudget
	session *table.Session
}

type backendSpec struct {
	TargetRefs         []gatewayv1.LocalPolicyTargetReference `json:"targetRefs"`
	RetryConstraint    *gatewayxv1.RetryConstraint            `json:"retryConstraint"`
	SessionPersistence *sessionSpec                           `json:"sessionPersistence"`
}

// sessionSpec restores idleTimeout, which Gateway API 1.6 dropped and older CRDs still carry.
type sessionSpec struct {
	gatewayv1.SessionPersistence `json:",inline"`
	IdleTimeout                  gatewayv1.Duration `json:"idleTimeout"`
}

func compileBackend(c *common) *backendPolicy {
	var spec backendSpec
	c.reportUnknown(decode(c.fields(), &spec, &c.findings), func(string) bool { return false })
	for i, ref := range spec.TargetRefs {
		whole := gatewayv1.LocalPolicyTargetReferenceWithSectionName{LocalPolicyTargetReference: ref}
		c.addReference(item("spec.targetRefs", i), whole, "", []string{kindService})
	}
	if len(spec.TargetRefs) == 0 {
		c.invalid("spec.targetRefs", "must name at least one Service")
	}
	return &backendPolicy{c, c.retryBudget(spec.RetryConstraint), c.session(spec.SessionPersistence)}
}

func (f *findings) retryBudget(spec *gatewayxv1.RetryConstraint) *table.RetryBudget {
	if spec == nil {
		return nil
	}
	const field = "spec.retryConstraint"
	share, floor := orZero(spec.Budget), orZero(spec.MinRetryRate)
	budget := &table.RetryBudget{
		Percent:     number(f, field+".budget.percent", share.Percent, 20, 0, 100),
		Interval:    f.duration(field+".budget.interval", *orZero(share.Interval), 10*time.Second),
		MinRetries:  number(f, field+".minRetryRate.count", floor.Count, 10, 1, 1_000_000),
		MinInterval: f.period(field+".minRetryRate.interval", *orZero(floor.Interval), time.Second),
	}
	if budget.Interval < time.Second || budget.Interval > time.Hour {
		f.invalid(field+".budget.interval", "must be between 1s and 1h")
	}
	if budget.MinInterval > time.Hour {
		f.invalid(field+".minRetryRate.interval", "must be at most 1h")
	}
	return budget
}

func (f *findings) session(spec *sessionSpec) *table.Session {
	if spec == nil {
		return nil
	}
	const field = "spec.sessionPersistence"
	lifetime := string(*orZero(orZero(spec.CookieConfig).LifetimeType))
	session := &table.Session{
		Header:          f.oneOf(field+".type", string(*orZero(spec.Type)), "Cookie", "Header") == "Header",
		Permanent:       f.oneOf(field+".cookieConfig.lifetimeType", lifetime, "Session", "Permanent") == "Permanent",
		AbsoluteTimeout: f.duration(field+".absoluteTimeout", *orZero(spec.AbsoluteTimeout), 0),
		IdleTimeout:     f.duration(field+".idleTimeout", spec.IdleTimeout, 0),
	}
	if spec.SessionName != nil {
		session.Name = f.token(field+".sessionName", *spec.SessionName)
	}
	if session.Permanent && session.AbsoluteTimeout == 0 {
		f.invalid(field+".absoluteTimeout", "is required for a Permanent cookie")
	}
	return session
}

func serviceAttachPoint(service types.NamespacedName) attachPoint {
	return attachPoint{kind: kindService, object: &metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name}}
}

// applyBackendPolicies gives a rule with no session of its own the first that one of its Services asks for.
func applyBackendPolicies(policies []*backendPolicy, site Site, rule *table.Rule) {
	if !slices.ContainsFunc(policies, func(p *backendPolicy) bool { return p != nil }) {
		return
	}
	rule.Backends = editBackends(rule.Backends, func(i int, backend *table.Backend) {
		if i >= len(policies) || policies[i] == nil {
			return
		}
		if rule.Session == nil {
			rule.Session = policies[i].session
		}
		if budget := policies[i].budget; budget != nil {
			backend.Budget = new(*budget)
			backend.Budget.Key = site.Services[i].String()
		}
	})
}
