package gatewayapi

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

const maxWeight = 1_000_000

var (
	methods      = []gatewayv1.HTTPMethod{"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}
	pathSyntax   = regexp.MustCompile(`^/(?:[-A-Za-z0-9/._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*$`)
	originSyntax = regexp.MustCompile(`^(\*|https?://((\*\.)?([a-zA-Z0-9-]+\.)*[a-zA-Z0-9-]+|\*)(:[0-9]{1,5})?)$`)
)

func (c checker) route(value metav1.Object) {
	common, hostnames := routeBasics(value)
	if common == nil {
		return
	}
	c.defaultScope("spec.useDefaultGateways", common.UseDefaultGateways)
	for i, parent := range common.ParentRefs {
		c.required(index("spec.parentRefs", i)+".name", parent.Name != "")
		c.port(index("spec.parentRefs", i)+".port", parent.Port)
	}
	for i, name := range hostnames {
		c.hostname(index("spec.hostnames", i), name)
	}
	rules := rulesOf(value)
	var names []string
	for i, rule := range rules {
		field := index("spec.rules", i)
		if name := text(rule.Name, ""); name != "" && slices.Contains(names, name) {
			c.bad(field+".name", "another rule is named %q; give each its own name", name)
		}
		names = append(names, text(rule.Name, ""))
		c.rule(field, rule)
	}
}

func (c checker) rule(field string, rule ruleSpec) {
	for i, match := range rule.Matches {
		c.httpMatch(index(field+".matches", i), match)
	}
	for i, match := range rule.grpcMatches {
		c.grpcMatch(index(field+".matches", i), match)
	}
	c.filters(field+".filters", rule.Filters, rule)
	for i, ref := range rule.BackendRefs {
		refField := index(field+".backendRefs", i)
		c.backendRef(refField, ref.BackendObjectReference)
		inRange(c, refField+".weight", ref.Weight, 0, maxWeight)
		c.filters(refField+".filters", ref.Filters, rule)
	}
	if hasFilter(rule.Filters, gatewayv1.HTTPRouteFilterRequestRedirect) && len(rule.BackendRefs) > 0 {
		c.bad(field, "a rule that redirects cannot have backendRefs; remove one of the two")
	}
	c.timeouts(field+".timeouts", rule.Timeouts)
	if retry := rule.Retry; retry != nil {
		inRange(c, field+".retry.attempts", retry.Attempts, 0, 1<<31-1)
		c.duration(field+".retry.backoff", retry.Backoff)
		for i := range retry.Codes {
			inRange(c, index(field+".retry.codes", i), &retry.Codes[i], 400, 599)
		}
	}
	c.session(field+".sessionPersistence", rule.SessionPersistence)
}

func (c checker) backendRef(field string, ref gatewayv1.BackendObjectReference) {
	c.required(field+".name", ref.Name != "")
	c.port(field+".port", ref.Port)
	if text(ref.Group, "") == "" && text(ref.Kind, KindService) == KindService {
		c.required(field+".port", ref.Port != nil)
	}
}

func (c checker) timeouts(field string, timeouts *gatewayv1.HTTPRouteTimeouts) {
	if timeouts == nil {
		return
	}
	c.duration(field+".request", timeouts.Request)
	c.duration(field+".backendRequest", timeouts.BackendRequest)
	if request := durationOf(timeouts.Request); request > 0 && durationOf(timeouts.BackendRequest) > request {
		c.bad(field+".backendRequest", "is longer than the request timeout; shorten it")
	}
}

func (c checker) session(field string, session *gatewayv1.SessionPersistence) {
	if session == nil {
		return
	}
	oneOf(c, field+".type", session.Type, gatewayv1.CookieBasedSessionPersistence, gatewayv1.HeaderBasedSessionPersistence)
	c.duration(field+".absoluteTimeout", session.AbsoluteTimeout)
	if name := text(session.SessionName, ""); name != "" {
		c.headerName(field+".sessionName", name)
	}
	if cookie := session.CookieConfig; cookie != nil {
		oneOf(c, field+".cookieConfig.lifetimeType", cookie.LifetimeType,
			gatewayv1.SessionCookieLifetimeType, gatewayv1.PermanentCookieLifetimeType)
		if text(cookie.LifetimeType, "") == string(gatewayv1.PermanentCookieLifetimeType) {
			c.required(field+".absoluteTimeout", session.AbsoluteTimeout != nil)
		}
	}
}

func (c checker) httpMatch(field string, match gatewayv1.HTTPRouteMatch) {
	oneOf(c, field+".path.type", match.Path.Type,
		gatewayv1.PathMatchExact, gatewayv1.PathMatchPathPrefix, gatewayv1.PathMatchRegularExpression)
	if path := *match.Path.Value; *match.Path.Type != gatewayv1.PathMatchRegularExpression && !validMatchPath(path) {
		c.bad(field+".path.value",
			"%q can match no request; start it with \"/\", percent-encode it, and leave out \"//\", dot segments and %%2F", path)
	}
	oneOf(c, field+".method", match.Method, methods...)
	for i, header := range match.Headers {
		c.valueMatch(index(field+".headers", i), string(header.Name), text(header.Type, "Exact"), header.Value)
	}
	for i, param := range match.QueryParams {
		c.valueMatch(index(field+".queryParams", i), string(param.Name), text(param.Type, "Exact"), param.Value)
	}
}

func validMatchPath(path string) bool {
	return pathSyntax.MatchString(path) && !strings.Contains(path, "//") && !strings.Contains(strings.ToLower(path), "%2f") &&
		!strings.Contains(path+"/", "/./") && !strings.Contains(path+"/", "/../")
}

func (c checker) grpcMatch(field string, match gatewayv1.GRPCRouteMatch) {
	if method := match.Method; method != nil {
		oneOf(c, field+".method.type", method.Type, gatewayv1.GRPCMethodMatchExact, gatewayv1.GRPCMethodMatchRegularExpression)
		if method.Service == nil && method.Method == nil {
			c.bad(field+".method", "set service, method or both")
		}
	}
	for i, header := range match.Headers {
		c.valueMatch(index(field+".headers", i), string(header.Name), text(header.Type, "Exact"), header.Value)
	}
}

func (c checker) valueMatch(field, name, matchType, value string) {
	c.headerName(field+".name", name)
	oneOf(c, field+".type", &matchType, "Exact", "RegularExpression")
	c.required(field+".value", value != "")
}

func (c checker) headerName(field, name string) {
	if !httpguts.ValidHeaderFieldName(name) {
		c.bad(field, "%q is not a valid name; use letters, digits and hyphens", name)
	}
}

func hasFilter(filters []gatewayv1.HTTPRouteFilter, kind gatewayv1.HTTPRouteFilterType) bool {
	return slices.ContainsFunc(filters, func(f gatewayv1.HTTPRouteFilter) bool { return f.Type == kind })
}

func (c checker) filters(field string, filters []gatewayv1.HTTPRouteFilter, rule ruleSpec) {
	for i, filter := range filters {
		repeatable := filter.Type == gatewayv1.HTTPRouteFilterRequestMirror || filter.Type == gatewayv1.HTTPRouteFilterExtensionRef
		if !repeatable && hasFilter(filters[:i], filter.Type) {
			c.bad(index(field, i), "%s may appear only once; merge the two", filter.Type)
		}
		c.filterShape(index(field, i), filter)
		c.filter(index(field, i), filter, rule)
	}
	if hasFilter(filters, gatewayv1.HTTPRouteFilterRequestRedirect) && hasFilter(filters, gatewayv1.HTTPRouteFilterURLRewrite) {
		_ = c.invalid(field, string(gatewayv1.RouteReasonIncompatibleFilters),
			"RequestRedirect and URLRewrite exclude each other; remove one")
	}
}

// filterShape checks that a filter has the one field that its type names.
func (c checker) filterShape(field string, f gatewayv1.HTTPRouteFilter) {
	var known []gatewayv1.HTTPRouteFilterType
	for _, part := range []struct {
		kind gatewayv1.HTTPRouteFilterType
		name string
		set  bool
	}{
		{gatewayv1.HTTPRouteFilterRequestHeaderModifier, "requestHeaderModifier", f.RequestHeaderModifier != nil},
		{gatewayv1.HTTPRouteFilterResponseHeaderModifier, "responseHeaderModifier", f.ResponseHeaderModifier != nil},
		{gatewayv1.HTTPRouteFilterRequestMirror, "requestMirror", f.RequestMirror != nil},
		{gatewayv1.HTTPRouteFilterRequestRedirect, "requestRedirect", f.RequestRedirect != nil},
		{gatewayv1.HTTPRouteFilterURLRewrite, "urlRewrite", f.URLRewrite != nil},
		{gatewayv1.HTTPRouteFilterCORS, "cors", f.CORS != nil},
		{gatewayv1.HTTPRouteFilterExternalAuth, "externalAuth", f.ExternalAuth != nil},
		{gatewayv1.HTTPRouteFilterExtensionRef, "extensionRef", f.ExtensionRef != nil},
	} {
		known = append(known, part.kind)
		if part.set != (f.Type == part.kind) {
			c.bad(field+"."+part.name, "must be set if, and only if, type is %s", part.kind)
		}
	}
	oneOf(c, field+".type", &f.Type, known...)
}

func (c checker) filter(field string, f gatewayv1.HTTPRouteFilter, rule ruleSpec) {
	c.headerFilter(field+".requestHeaderModifier", f.RequestHeaderModifier)
	c.headerFilter(field+".responseHeaderModifier", f.ResponseHeaderModifier)
	c.mirror(field+".requestMirror", f.RequestMirror)
	c.cors(field+".cors", f.CORS)
	if redirect := f.RequestRedirect; redirect != nil {
		field += ".requestRedirect"
		oneOf(c, field+".scheme", redirect.Scheme, "http", "https")
		c.preciseHostname(field+".hostname", redirect.Hostname)
		c.port(field+".port", redirect.Port)
		c.pathModifier(field+".path", redirect.Path, rule)
		if code := redirect.StatusCode; code != nil && !slices.Contains([]int{301, 302, 303, 307, 308}, *code) {
			c.bad(field+".statusCode", "%d is not supported; use 301, 302, 303, 307 or 308", *code)
		}
	} else if rewrite := f.URLRewrite; rewrite != nil {
		c.preciseHostname(field+".urlRewrite.hostname", rewrite.Hostname)
		c.pathModifier(field+".urlRewrite.path", rewrite.Path, rule)
	}
}

func (c checker) headerFilter(field string, filter *gatewayv1.HTTPHeaderFilter) {
	if filter == nil {
		return
	}
	for i, header := range filter.Set {
		c.headerName(index(field+".set", i)+".name", string(header.Name))
	}
	for i, header := range filter.Add {
		c.headerName(index(field+".add", i)+".name", string(header.Name))
	}
}

func (c checker) pathModifier(field string, path *gatewayv1.HTTPPathModifier, rule ruleSpec) {
	if path == nil {
		return
	}
	oneOf(c, field+".type", &path.Type, gatewayv1.FullPathHTTPPathModifier, gatewayv1.PrefixMatchHTTPPathModifier)
	prefix := path.Type == gatewayv1.PrefixMatchHTTPPathModifier
	if prefix != (path.ReplacePrefixMatch != nil) || prefix == (path.ReplaceFullPath != nil) {
		c.bad(field, "set the one of replaceFullPath and replacePrefixMatch that type names")
	}
	notPrefix := func(m gatewayv1.HTTPRouteMatch) bool { return *m.Path.Type != gatewayv1.PathMatchPathPrefix }
	if prefix && slices.ContainsFunc(rule.Matches, notPrefix) {
		c.bad(field, "ReplacePrefixMatch needs a PathPrefix match; change the match or use ReplaceFullPath")
	}
}

func (c checker) mirror(field string, mirror *gatewayv1.HTTPRequestMirrorFilter) {
	if mirror == nil {
		return
	}
	c.backendRef(field+".backendRef", mirror.BackendRef)
	inRange(c, field+".percent", mirror.Percent, 0, 100)
	if mirror.Percent != nil && mirror.Fraction != nil {
		c.bad(field, "set only one of percent and fraction")
	}
	if share := mirrorShare(mirror); mirror.Fraction != nil && !(share >= 0 && share <= 1) {
		c.bad(field+".fraction", "must be between 0 and 1, with a positive denominator")
	}
}

func (c checker) cors(field string, cors *gatewayv1.HTTPCORSFilter) {
	if cors == nil {
		return
	}
	for i, origin := range cors.AllowOrigins {
		if !originSyntax.MatchString(string(origin)) {
			c.bad(index(field+".allowOrigins", i), "%q is not an origin; write it like https://*.example.com:8443, or as *", origin)
		}
	}
	for i, method := range cors.AllowMethods {
		oneOf(c, index(field+".allowMethods", i), new(gatewayv1.HTTPMethod(method)), append(slices.Clip(methods), "*")...)
	}
	for i, name := range cors.AllowHeaders {
		c.headerName(index(field+".allowHeaders", i), string(name))
	}
	for i, name := range cors.ExposeHeaders {
		c.headerName(index(field+".exposeHeaders", i), string(name))
	}
	inRange(c, field+".maxAge", &cors.MaxAge, 0, 1<<31-1)
}
