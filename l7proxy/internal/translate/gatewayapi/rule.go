package gatewayapi

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// defaultRetries applies to a retry block with no attempts.
const defaultRetries = 2

// ruleBuilder translates one route's rules.
type ruleBuilder struct {
	view
	route  *route
	source *Object
	specs  []ruleSpec
	// regexps are by their source. tooCostly is set once they have passed the route's budget.
	regexps   map[string]*table.Regexp
	tooCostly *problem.Problem
	// lastPort is that of the latest backend.
	lastPort *servicePortState
}

// upstream is what a listener contributes to the way its backends are reached.
// Listeners that agree on it share a route's rules.
type upstream struct {
	// identity is the Gateway, if it has a certificate to present to backends.
	identity *gateway
	// opaque says that BackendTLSPolicy does not apply: the bytes are the client's own TLS, or datagrams.
	opaque bool
	// audience is set under a Service, whose clients dial the backends themselves.
	audience *table.Audience
	// sender is zero outside a cluster, where no NetworkPolicy tells Gateways apart.
	sender table.Sender
}

func (b *ruleBuilder) upstreamOf(l *listener) upstream {
	u := upstream{opaque: l.passthrough() || l.Protocol == table.UDP, audience: l.Audience}
	if l.gateway.clientCertificate != nil || l.gateway.clientCertificateFault != nil {
		u.identity = l.gateway
	}
	switch {
	case b.settings.fromFiles():
	case l.Audience != nil:
		u.sender = table.Sender{Namespace: b.route.ref.Namespace}
	default:
		u.sender = table.Sender{Namespace: l.gateway.ref.Namespace, Gateway: l.gateway.ref.Name}
	}
	return u
}

func (b *ruleBuilder) isStream() bool {
	return b.route.ref.Kind != KindHTTPRoute && b.route.ref.Kind != KindGRPCRoute
}

func (b *ruleBuilder) fillAttachments() {
	if b.isStream() && len(b.specs) > 1 {
		b.route.unsupported("spec.rules",
			"only the first rule has effect, since a %s has nothing to match on; move the backendRefs into it", b.route.ref.Kind)
		b.specs = b.specs[:1]
	}
	if len(b.route.attachments) == 0 {
		b.rules(b.route.detachedUpstream()) // for their problems
	}
	shared := make(map[upstream][]*table.Rule)
	for i := range b.route.attachments {
		a := &b.route.attachments[i]
		u := b.upstreamOf(a.listener)
		if shared[u] == nil {
			shared[u] = b.rules(u)
		}
		b.fill(a, shared[u])
	}
}

func (b *ruleBuilder) fill(a *attachment, rules []*table.Rule) {
	policies := b.policySet()
	if !b.isStream() && !policies.Empty() {
		rules = b.withPolicies(policies, a, rules)
	}
	a.http.Rules = withoutNil(rules)
	if !b.isStream() || len(rules) == 0 {
		return
	}
	a.stream = &table.StreamRoute{
		Name: rules[0].Name, Namespace: rules[0].Namespace, Hostnames: a.http.Hostnames,
		Sender: rules[0].Sender, Backends: rules[0].Backends,
	}
	if !policies.Empty() {
		b.record(a, policies.ApplyStream(b.site(a, 0), a.stream))
	}
}

func withoutNil(rules []*table.Rule) []*table.Rule {
	if !slices.Contains(rules, nil) {
		return rules
	}
	return slices.DeleteFunc(slices.Clone(rules), func(rule *table.Rule) bool { return rule == nil })
}

// rules returns one entry for each rule in the spec, nil where it is dropped.
func (b *ruleBuilder) rules(u upstream) []*table.Rule {
	b.route.dropped = nil
	name := b.route.tableName()
	rules := make([]*table.Rule, len(b.specs))
	for i, spec := range b.specs {
		field := index("spec.rules", i)
		matches, fault := b.matches(field+".matches", spec)
		if fault != nil {
			b.route.dropped = append(b.route.dropped, fault)
			continue
		}
		// A name keeps sessions and counters with the rule when others are inserted before it.
		suffix := "/rule/" + strconv.Itoa(i)
		if spec.Name != nil {
			suffix = "/name/" + string(*spec.Name)
		}
		full := name + suffix
		rules[i] = &table.Rule{
			Name: full, Route: full[:len(name)], Namespace: b.route.ref.Namespace, Sender: u.sender, Matches: matches,
			Timeouts: timeoutsOf(spec.Timeouts), Retry: retryOf(spec.Retry), Session: b.session(i),
		}
		b.fillActions(rules[i], field, spec, u)
	}
	return rules
}

func (b *ruleBuilder) fillActions(rule *table.Rule, field string, spec ruleSpec, u upstream) {
	var fault *problem.Problem
	rule.Filters, fault = b.filters(field+".filters", spec.Filters, u)
	if fault != nil {
		closeRule(rule)
	}
	for i, ref := range spec.BackendRefs {
		refField := index(field+".backendRefs", i)
		weighted := table.BackendRef{Weight: 1, Backend: b.backend(refField, ref.BackendObjectReference, u)}
		if ref.Weight != nil {
			weighted.Weight = uint32(*ref.Weight)
		}
		weighted.Filters, fault = b.filters(refField+".filters", ref.Filters, u)
		if fault != nil {
			weighted = table.BackendRef{Weight: weighted.Weight}
		}
		rule.Backends = append(rule.Backends, weighted)
	}
	if len(spec.BackendRefs) == 1 && len(spec.BackendRefs[0].Filters) == 0 {
		rule.Backends = b.lastPort.share(rule.Backends)
	}
}

// closeRule makes a rule answer 500 and pass nothing on. The reason is in the route's status, not for clients.
func closeRule(rule *table.Rule) {
	rule.Filters = table.Filters{}
	rule.Respond = &table.DirectResponse{Status: http.StatusInternalServerError, Body: "route is misconfigured; see its status\n"}
}

// badReference records what makes ResolvedRefs false.
func (b *ruleBuilder) badReference(cause *problem.Problem) {
	b.route.badRef = cmp.Or(b.route.badRef, cause)
}

func timeoutsOf(spec *gatewayv1.HTTPRouteTimeouts) (timeouts table.Timeouts) {
	if spec != nil && spec.Request != nil {
		timeouts.Request = new(durationOf(spec.Request))
	}
	if spec != nil && spec.BackendRequest != nil {
		timeouts.BackendRequest = new(durationOf(spec.BackendRequest))
	}
	return timeouts
}

func retryOf(spec *gatewayv1.HTTPRouteRetry) *table.Retry {
	if spec == nil {
		return nil
	}
	backoff := durationOf(spec.Backoff)
	return &table.Retry{
		Retries:      *cmp.Or(spec.Attempts, new(defaultRetries)),
		On:           table.OnReset | table.OnRefusedStream,
		Statuses:     convert(spec.Codes, func(code gatewayv1.HTTPRouteRetryStatusCode) int { return int(code) }),
		BaseInterval: backoff,
		MinInterval:  backoff,
	}
}

func (b *ruleBuilder) session(rule int) *table.Session {
	spec := b.specs[rule].SessionPersistence
	if spec == nil {
		return nil
	}
	cookie := cmp.Or(spec.CookieConfig, &gatewayv1.CookieConfig{})
	return &table.Session{
		Name:            text(spec.SessionName, ""),
		Header:          text(spec.Type, "") == string(gatewayv1.HeaderBasedSessionPersistence),
		Permanent:       text(cookie.LifetimeType, "") == string(gatewayv1.PermanentCookieLifetimeType),
		AbsoluteTimeout: durationOf(spec.AbsoluteTimeout),
		IdleTimeout:     b.source.sessionIdle[rule],
	}
}
