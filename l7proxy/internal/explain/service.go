package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// serviceListeners returns the listeners that a client in a namespace gets, if the URL's host is a Service
// that routes have as their parent. A namespace's own come first, so that they prevail on their port.
func (x *explainer) serviceListeners(listeners []*gatewayapi.DeclaredListener, namespace string) (found []*gatewayapi.DeclaredListener) {
	for _, l := range listeners {
		if l.Audience == nil || l.Audience.Namespace != "" && l.Audience.Namespace != namespace {
			continue
		}
		qualified := l.Parent.Name + "." + l.Parent.Namespace
		byFullName := x.dialled == qualified || strings.HasPrefix(x.dialled+".", qualified+".svc.")
		byShortName := x.dialled == l.Parent.Name && cmp.Or(namespace, "default") == l.Parent.Namespace
		byAddress := x.req.Conn.Local.Addr().IsValid() && slices.Contains(l.Addresses, x.req.Conn.Local.Addr())
		if byFullName || byShortName || byAddress {
			found = append(found, l)
		}
	}
	slices.SortStableFunc(found, func(a, b *gatewayapi.DeclaredListener) int {
		return cmp.Compare(b.Audience.Namespace, a.Audience.Namespace)
	})
	return found
}
