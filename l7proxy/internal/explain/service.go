package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// serviceListeners returns the listeners that a client in a namespace gets, if the URL's host is a Service that routes have as their parent.
// A namespace's own come first, so that they prevail on their port.
func (q *inquiry) serviceListeners(entrances []*gatewayapi.Entrance, namespace string) (found []*gatewayapi.Entrance) {
	for _, e := range entrances {
		if e.Audience == nil || e.Audience.Namespace != "" && e.Audience.Namespace != namespace {
			continue
		}
		qualified := e.Parent.Name + "." + e.Parent.Namespace
		named := q.dialled == qualified || strings.HasPrefix(q.dialled+".", qualified+".svc.") ||
			q.dialled == e.Parent.Name && cmp.Or(namespace, "default") == e.Parent.Namespace
		if named || q.req.Conn.Local.Addr().IsValid() && slices.Contains(e.Addresses, q.req.Conn.Local.Addr()) {
			found = append(found, e)
		}
	}
	slices.SortStableFunc(found, func(a, b *gatewayapi.Entrance) int { return cmp.Compare(b.Audience.Namespace, a.Audience.Namespace) })
	return found
}
