package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
)

// accessPolicy is a SecurityPolicy, ClientTrafficPolicy, EnvoyExtensionPolicy or AuthPolicy.
// Weft implements none of them, so what one would have protected must not be served at all.
type accessPolicy struct {
	*common
	// restrictions are the fields that restrict access. With none, the policy closes nothing.
	restrictions []string
	// crossNamespace are its selectors that reach into other namespaces.
	crossNamespace []target
}

var targetFields = []string{"targetRef", "targetRefs", "targetSelectors"}

// harmless lists the fields known not to restrict access. Any other, a newer or a misspelt one too, is taken to.
var harmless = map[string][]string{
	kindSecurity:  {"cors", "mergeType"},
	kindExtension: {"mergeType"},
	kindClient: {
		"clientIPDetection", "connection", "enableProxyProtocol", "grpc", "headers", "healthCheck", "http1", "http2", "http3",
		"path", "proxyProtocol", "scheme", "tcpKeepalive", "timeout",
		"tls.alpnProtocols", "tls.ciphers", "tls.ecdhCurves", "tls.fingerprints", "tls.maxVersion", "tls.minVersion",
		"tls.session", "tls.signatureAlgorithms",
	},
}

func compileAccessPolicy(c *common) *accessPolicy {
	g := &accessPolicy{common: c}
	spec := c.fields()
	g.readTargets(spec)
	for _, name := range settingNames(spec) {
		if slices.Contains(harmless[c.ref.Kind], name) || c.ref.Kind == kindExtension && c.dispensable(spec[name]) {
			c.unsupported("spec."+name, "Weft does not implement %s, and this field has no effect", c.ref.Kind)
			continue
		}
		g.restrictions = append(g.restrictions, name)
		c.unsupported("spec."+name, "Weft does not implement %s, so the routes that this field guards answer 500; "+
			"enforce it in the backend or in another gateway, and then delete this policy", c.ref.Kind)
	}
	return g
}

// dispensable reports whether a list of extensions may be left out: each fails open, or they are
// Kuadrant's own rendering of its policies, which Weft reads at the source.
func (c *common) dispensable(list json.RawMessage) bool {
	if c.object.GetLabels()["kuadrant.io/managed"] == "true" {
		return true
	}
	var extensions []fields
	return json.Unmarshal(list, &extensions) == nil &&
		!slices.ContainsFunc(extensions, func(extension fields) bool { return string(extension["failOpen"]) != "true" })
}

// settingNames lists a spec's fields other than its targets, with those of tls one by one.
func settingNames(spec fields) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(spec)) {
		var inner fields
		if name == "tls" && json.Unmarshal(spec[name], &inner) == nil {
			for _, sub := range slices.Sorted(maps.Keys(inner)) {
				names = append(names, "tls."+sub)
			}
		} else if !slices.Contains(targetFields, name) {
			names = append(names, name)
		}
	}
	return names
}

func (g *accessPolicy) readTargets(spec fields) {
	only := maps.Clone(spec)
	maps.DeleteFunc(only, func(name string, _ json.RawMessage) bool { return !slices.Contains(targetFields, name) })
	var targets envoygatewayv1.Targets
	unknown := decode(only, &targets, &g.findings)
	g.addTargets(targets)
	for _, t := range g.targets {
		if slices.Contains(unknown, t.field+".namespaces") {
			g.crossNamespace = append(g.crossNamespace, t)
		}
	}
	if g.broken() {
		// There is no telling what it was meant to guard, except that it lies in this namespace.
		g.unsupported("spec", "since its targets cannot be read, the policy is taken to cover every Gateway and route in its namespace")
		for _, kind := range routingKinds {
			g.targets = append(g.targets, target{"spec", targetKey{kind: kind, namespace: g.ref.Namespace}, labels.Everything()})
		}
	}
}

// NeedsGrants reports whether some policy reaches into other namespaces, so that Site.Grants must be filled.
func (s *Set) NeedsGrants() bool { return len(s.crossNamespace) > 0 }

// accessPoliciesAt returns the access policies attached to l. One from another namespace needs a
// ReferenceGrant, or any tenant could close every other tenant's routes.
func (s *Set) accessPoliciesAt(site *Site, l attachPoint) []*accessPolicy {
	accessPolicies := s.accessPolicies.at(l)
	for _, g := range s.crossNamespace {
		selects := func(t target) bool {
			return l.section == "" && t.kind == l.kind && t.selector != nil && t.selector.Matches(labels.Set(l.object.GetLabels()))
		}
		permits := func(grant *gatewayv1.ReferenceGrant) bool { return g.granted(grant, l) }
		if slices.ContainsFunc(g.crossNamespace, selects) && slices.ContainsFunc(site.Grants, permits) {
			accessPolicies = append(accessPolicies, g)
		}
	}
	return accessPolicies
}

func (g *accessPolicy) granted(grant *gatewayv1.ReferenceGrant, l attachPoint) bool {
	from := gatewayv1.ReferenceGrantFrom{
		Group: envoyGatewayGroup, Kind: gatewayv1.Kind(g.ref.Kind), Namespace: gatewayv1.Namespace(g.ref.Namespace),
	}
	if grant == nil || grant.Namespace != l.object.GetNamespace() || !slices.Contains(grant.Spec.From, from) {
		return false
	}
	return slices.ContainsFunc(grant.Spec.To, func(to gatewayv1.ReferenceGrantTo) bool {
		return string(to.Kind) == l.kind && (to.Name == nil || string(*to.Name) == l.object.GetName())
	})
}

// accessRefusal says why the site must stay closed, if it must. A more specific
// policy does not lift a broader one's restrictions, since it is not acted on either.
func (s *Set) accessRefusal(site *Site, attachPoints []attachPoint) (refusal string) {
	for _, l := range attachPoints {
		for _, g := range s.accessPoliciesAt(site, l) {
			if len(g.restrictions) > 0 {
				return fmt.Sprintf("%s guards this route with %s, which Weft does not implement",
					g.name(), strings.Join(g.restrictions, ", "))
			}
		}
	}
	return ""
}
