package relaypolicy

import (
	"net/netip"

	"github.com/weftnet/weft/bpf/servicemap"
)

// route says that the node relays a VPC's clients, or the outside's, to a backend.
type route struct {
	clients string
	backend servicemap.Subject
}

func addRelayedRoutes(routes map[route]bool, f servicemap.Frontend) {
	for _, b := range f.Backends {
		if b.Vpc != f.Vpc {
			routes[route{f.Vpc, servicemap.Subject{Vpc: b.Vpc, Protocol: f.Protocol, Address: b.Address}}] = true
		}
	}
}

type addressInVpc struct {
	vpc     string
	address netip.Addr
}

// counts holds, in groups, how many routes each backend has.
type counts[K comparable] map[K]map[servicemap.Subject]int

// change reports whether the backend has come or gone.
func (c counts[K]) change(group K, backend servicemap.Subject, by int) bool {
	if c[group] == nil {
		c[group] = map[servicemap.Subject]int{}
	}
	before := c[group][backend]
	c[group][backend] += by
	if before+by == 0 {
		delete(c[group], backend)
	}
	if len(c[group]) == 0 {
		delete(c, group)
	}
	return before == 0 || before+by == 0
}

// backends are those to which the node relays.
type backends struct {
	ofService map[string]map[route]bool
	byClients counts[string]
	// byAddress also has those in departed, whose open connections the policies still apply to.
	byAddress counts[addressInVpc]
	departed  []servicemap.Subject
}

// maxDeparted bounds the backends that are remembered after they have left their Services.
const maxDeparted = 1 << 14

func newBackends() backends {
	return backends{ofService: map[string]map[route]bool{}, byClients: counts[string]{}, byAddress: counts[addressInVpc]{}}
}

// add gives a Service more routes, and returns the backends that are new to some clients.
func (b *backends) add(service string, routes map[route]bool) (changed []servicemap.Subject) {
	for r := range routes {
		if b.ofService[service] == nil {
			b.ofService[service] = map[route]bool{}
		}
		if !b.ofService[service][r] {
			b.ofService[service][r] = true
			changed = append(changed, b.count(r, 1)...)
		}
	}
	return changed
}

// keepOnly removes a Service's other routes, and returns the backends that some clients have lost.
func (b *backends) keepOnly(service string, routes map[route]bool) (changed []servicemap.Subject) {
	for r := range b.ofService[service] {
		if !routes[r] {
			delete(b.ofService[service], r)
			changed = append(changed, b.count(r, -1)...)
			changed = append(changed, b.remember(r.backend)...)
		}
	}
	if len(routes) == 0 {
		delete(b.ofService, service)
	}
	return changed
}

// remember keeps a backend that has lost its last route, and returns the one that is forgotten to make room.
func (b *backends) remember(backend servicemap.Subject) (forgotten []servicemap.Subject) {
	if b.byAddress[addressOf(backend)][backend] > 0 {
		return nil
	}
	b.byAddress.change(addressOf(backend), backend, 1)
	b.departed = append(b.departed, backend)
	if len(b.departed) > maxDeparted {
		forgotten, b.departed = b.departed[:1:1], b.departed[1:]
		b.byAddress.change(addressOf(forgotten[0]), forgotten[0], -1)
	}
	return forgotten
}

func addressOf(backend servicemap.Subject) addressInVpc {
	return addressInVpc{backend.Vpc, backend.Address.Addr()}
}

func (b *backends) count(r route, by int) []servicemap.Subject {
	b.byAddress.change(addressOf(r.backend), r.backend, by)
	changed := b.byClients.change(r.clients, r.backend, by)
	if !changed {
		return nil
	}
	return []servicemap.Subject{r.backend}
}
