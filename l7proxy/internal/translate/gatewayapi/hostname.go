package gatewayapi

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// covers reports whether every name that inner matches is matched by outer.
// An empty hostname matches every name.
func covers(outer, inner string) bool {
	if outer == "" || outer == inner {
		return true
	}
	suffix, wildcard := strings.CutPrefix(outer, "*")
	return wildcard && strings.HasSuffix(inner, suffix)
}

func overlap(a, b string) bool { return covers(a, b) || covers(b, a) }

// hostnamesOn returns those of a route's hostnames that can match on a listener.
// They are not narrowed to the listener's hostname: the listener has already
// been chosen by then, and precedence between routes follows their own names.
func hostnamesOn(listener string, route []gatewayv1.Hostname) (names []string, attaches bool) {
	for _, name := range route {
		if overlap(listener, string(name)) && !slices.Contains(names, string(name)) {
			names = append(names, string(name))
		}
	}
	return names, len(route) == 0 || len(names) > 0
}

func validPreciseHostname(name string) bool {
	return len(validation.IsDNS1123Subdomain(name)) == 0
}

func validHostname(name string) bool {
	if _, err := netip.ParseAddr(name); err == nil {
		return false
	}
	return validPreciseHostname(strings.TrimPrefix(name, "*."))
}
