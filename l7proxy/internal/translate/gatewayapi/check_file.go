package gatewayapi

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/manifest/crdschema"
	"github.com/weftnet/weft/internal/problem"
)

const (
	maxMatchesPerRoute = 128
	maxKeyPrefix       = 252
)

var protobufName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// fileChecker refuses the combinations of fields that an API server refuses and translation could live with.
// Objects from a cluster are spared, since another release of the CRDs may allow them.
type fileChecker struct{ problem.Reporter }

// checkFile holds an object that no API server has seen to its CRD. value must not have its defaults yet.
func checkFile(source *manifest.Object, value metav1.Object) problem.List {
	problems := crdschema.Check(source)
	if len(problems) > 0 {
		return problems // The checks below compare entries in pairs, so they need the schema's bounds on lists.
	}
	c := fileChecker{problems.For(source.Ref())}
	switch o := value.(type) {
	case *gatewayv1.Gateway:
		c.gateway(&o.Spec)
	case *gatewayv1.ListenerSet:
		c.listenerSet(o.Spec.Listeners)
	case *gatewayv1.BackendTLSPolicy:
		c.backendTLSPolicy(&o.Spec)
	default:
		c.route(value)
	}
	if source.GVK.Kind == "XBackendTrafficPolicy" {
		var session gatewayv1.SessionPersistence
		source.DecodeField("spec.sessionPersistence", &session) // Compiling the policy reports its faults.
		c.session("spec.sessionPersistence", &session)
	}
	return problems
}

func (c fileChecker) refuse(field, format string, args ...any) {
	c.Invalid(field, crdschema.Reason, format, args...)
}

// refuseCollisions refuses each entry of a list that collides with an earlier one.
func refuseCollisions[T any](c fileChecker, field string, list []T, remedy string, collide func(a, b T) bool) {
	for i, entry := range list {
		if first := slices.IndexFunc(list[:i], func(earlier T) bool { return collide(earlier, entry) }); first >= 0 {
			c.refuse(index(field, i), "collides with entry %d; %s", first, remedy)
		}
	}
}

// differ reports whether two optional fields are both set, to different values.
func differ[T comparable](a, b *T) bool { return a != nil && b != nil && *a != *b }

func (c fileChecker) gateway(spec *gatewayv1.GatewaySpec) {
	refuseCollisions(c, "spec.addresses", spec.Addresses, "list each address once", func(a, b gatewayv1.GatewaySpecAddress) bool {
		const ip = string(gatewayv1.IPAddressType)
		return a.Value != "" && a.Value == b.Value && text(a.Type, ip) == ip && text(b.Type, ip) == ip
	})
	if infrastructure := spec.Infrastructure; infrastructure != nil {
		c.metadataKeys("spec.infrastructure.labels", texts(slices.Sorted(maps.Keys(infrastructure.Labels))))
		c.metadataKeys("spec.infrastructure.annotations", texts(slices.Sorted(maps.Keys(infrastructure.Annotations))))
	}
}

func (c fileChecker) metadataKeys(field string, keys []string) {
	for _, key := range keys {
		if len(validation.IsQualifiedName(key)) > 0 || strings.Index(key, "/") > maxKeyPrefix {
			c.refuse(field+"["+key+"]", "is not a valid key; write it like team or example.com/team, "+
				"with up to %d characters before the slash and 63 after", maxKeyPrefix)
		}
	}
}

// listenerSet has no counterpart for a Gateway, whose faulty listeners translation refuses one by one.
// A set's listeners are translated only if its Gateway is at hand and admits it.
func (c fileChecker) listenerSet(listeners []gatewayv1.ListenerEntry) {
	refuseCollisions(c, "spec.listeners", listeners, "give it another port or hostname", func(a, b gatewayv1.ListenerEntry) bool {
		return a.Port == b.Port && a.Protocol == b.Protocol && text(a.Hostname, "") == text(b.Hostname, "")
	})
	for i, l := range listeners {
		field := index("spec.listeners", i) + ".tls"
		switch {
		case l.TLS == nil && l.Protocol == gatewayv1.TLSProtocolType:
			c.refuse(field, "is required for protocol TLS; add it, with mode Passthrough or with certificateRefs")
		case l.TLS == nil || text(l.TLS.Mode, "") == string(gatewayv1.TLSModePassthrough):
		case len(l.TLS.CertificateRefs)+len(l.TLS.Options) == 0:
			c.refuse(field+".certificateRefs", certificateRequired)
		}
	}
}

func (c fileChecker) backendTLSPolicy(spec *gatewayv1.BackendTLSPolicySpec) {
	refuseCollisions(c, "spec.targetRefs", spec.TargetRefs, "remove one, or give each its own sectionName",
		func(a, b gatewayv1.LocalPolicyTargetReferenceWithSectionName) bool {
			return a.LocalPolicyTargetReference == b.LocalPolicyTargetReference && !differ(a.SectionName, b.SectionName)
		})
	for i, name := range spec.Validation.SubjectAltNames {
		if name.Hostname != "" && name.URI != "" {
			c.refuse(index("spec.validation.subjectAltNames", i), "has both hostname and uri; give each its own entry")
		}
	}
}

func (c fileChecker) route(value metav1.Object) {
	common, _ := routeBasics(value)
	if common == nil {
		return
	}
	refuseCollisions(c, "spec.parentRefs", common.ParentRefs, "remove one, or give each its own sectionName or port", parentsCollide)
	_, isHTTP := value.(*gatewayv1.HTTPRoute)
	matches := 0
	for i, rule := range rulesOf(value) {
		if isHTTP && rule.Matches == nil {
			rule.Matches = []gatewayv1.HTTPRouteMatch{{}} // The default counts. An empty list gets none.
		}
		matches += len(rule.Matches) + len(rule.grpcMatches)
		c.rule(index("spec.rules", i), rule)
	}
	if matches > maxMatchesPerRoute {
		c.refuse("spec.rules", "have %d matches in all; split the route so that each has at most %d", matches, maxMatchesPerRoute)
	}
}

// parentsCollide lets ports tell two references apart, as the experimental channel does.
// It does not mind a port on only one of two sections, as the standard channel does not.
func parentsCollide(a, b gatewayv1.ParentReference) bool {
	parent := func(ref gatewayv1.ParentReference) [4]string {
		return [4]string{text(ref.Group, gatewayv1.GroupName), text(ref.Kind, KindGateway), text(ref.Namespace, ""), string(ref.Name)}
	}
	if parent(a) != parent(b) || differ(a.SectionName, b.SectionName) {
		return false
	}
	return text(a.SectionName, "") != text(b.SectionName, "") || !differ(a.Port, b.Port)
}

func (c fileChecker) rule(field string, rule ruleSpec) {
	for i, match := range rule.grpcMatches {
		c.grpcMethod(index(field+".matches", i)+".method", match.Method)
	}
	c.session(field+".sessionPersistence", rule.SessionPersistence)
	c.filters(field+".filters", rule.Filters)
	var backendFilters []gatewayv1.HTTPRouteFilter
	for i, ref := range rule.BackendRefs {
		c.filters(index(field+".backendRefs", i)+".filters", ref.Filters)
		backendFilters = append(backendFilters, ref.Filters...)
	}
	if len(rule.Matches) != 1 && (replacesPrefixOnce(rule.Filters) || replacesPrefixOnce(backendFilters)) {
		c.refuse(field+".matches", "has %d entries, and ReplacePrefixMatch needs one; give each prefix its own rule", len(rule.Matches))
	}
}

// replacesPrefixOnce is false if several backends replace the prefix in the same way. An API server lets that pass.
func replacesPrefixOnce(filters []gatewayv1.HTTPRouteFilter) bool {
	replaces := func(path *gatewayv1.HTTPPathModifier) bool { return path != nil && path.ReplacePrefixMatch != nil }
	var redirects, rewrites int
	for _, f := range filters {
		if f.RequestRedirect != nil && replaces(f.RequestRedirect.Path) {
			redirects++
		}
		if f.URLRewrite != nil && replaces(f.URLRewrite.Path) {
			rewrites++
		}
	}
	return redirects == 1 || rewrites == 1
}

func (c fileChecker) grpcMethod(field string, match *gatewayv1.GRPCMethodMatch) {
	if match == nil || text(match.Type, "") == string(gatewayv1.GRPCMethodMatchRegularExpression) {
		return
	}
	malformed := func(name string) bool { return !protobufName.MatchString(name) }
	if service := match.Service; service != nil && slices.ContainsFunc(strings.Split(strings.TrimPrefix(*service, "."), "."), malformed) {
		c.refuse(field+".service", "%q cannot name a gRPC service; write it like shop.v1.Cart, or use type RegularExpression", *service)
	}
	if method := match.Method; method != nil && malformed(*method) {
		c.refuse(field+".method", "%q cannot name a gRPC method; write it like AddItem, or use type RegularExpression", *method)
	}
}

func (c fileChecker) session(field string, session *gatewayv1.SessionPersistence) {
	if session != nil && session.CookieConfig != nil && text(session.Type, "") == string(gatewayv1.HeaderBasedSessionPersistence) {
		c.refuse(field+".cookieConfig", "does not apply to a session in a header; remove it, or use type Cookie")
	}
}

func (c fileChecker) filters(field string, filters []gatewayv1.HTTPRouteFilter) {
	for i, f := range filters {
		if cors := f.CORS; cors != nil {
			c.wildcardAlone(index(field, i)+".cors.allowOrigins", texts(cors.AllowOrigins))
			c.wildcardAlone(index(field, i)+".cors.allowMethods", texts(cors.AllowMethods))
			c.wildcardAlone(index(field, i)+".cors.allowHeaders", texts(cors.AllowHeaders))
		}
	}
}

func (c fileChecker) wildcardAlone(field string, list []string) {
	if len(list) > 1 && slices.Contains(list, "*") {
		c.refuse(field, `has "*", which covers the other entries; remove it or them`)
	}
}
