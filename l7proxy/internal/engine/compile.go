package engine

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream"
)

// generation is one table's compiled rules, and its hold on the state that they use.
type generation struct {
	engine   *Engine
	lease    *state.Lease // for listeners and stream routes; each rule has its own
	rules    map[*table.Rule]*rule
	previous map[*table.Rule]*rule
	// listeners are the table's, for Running.
	listeners []table.Listener
}

func (e *Engine) newGeneration(previous *generation) *generation {
	g := &generation{engine: e, lease: e.store.NewLease()}
	if previous != nil {
		g.previous = previous.rules
	}
	g.rules = make(map[*table.Rule]*rule, len(g.previous))
	return g
}

// retire releases what next has not taken over.
func (g *generation) retire(next *generation) {
	for config, r := range g.rules {
		if next.rules[config] == nil {
			r.lease.Release()
		}
	}
	g.lease.Release()
	next.previous = nil
}

// portConfig is what one socket serves. The zero portConfig serves nothing.
type portConfig struct {
	kind      table.Protocol // HTTP, TLS (with HTTPS), TCP or UDP
	listeners []*listener
	byHost    router.Hosts[*listener]
	audiences map[table.Audience]*portConfig // in place of byHost, for local clients
}

type listener struct {
	Name     string
	protocol table.Protocol
	security *table.ServerTLS
	tls      *tls.Config // nil unless it terminates TLS
	routes   *router.Router[*rule]
	streams  router.Hosts[*streamRoute]
	stats    *listenerStats
	tenant   *budget.Tenant
}

type streamRoute struct {
	name     string
	backends *upstream.Streams
	tenant   *budget.Tenant
}

// compile groups t's listeners by socket. Those that cannot share theirs are added to failed.
func (g *generation) compile(t *table.Table, failed map[string]error) map[portKey]*portConfig {
	g.listeners = t.Listeners
	ports, routers := map[portKey]*portConfig{}, map[*table.Rule]builtRouter{}
	for i := range t.Listeners {
		config := &t.Listeners[i]
		l := g.compileListener(config, routers)
		for _, address := range config.Addresses {
			key := portKey{netip.AddrPortFrom(address, config.Port), config.Protocol == table.UDP, config.Audience != nil}
			if ports[key] == nil {
				ports[key] = &portConfig{kind: portKind(config.Protocol)}
			}
			if err := ports[key].part(l, config.Audience).add(l, config.Hostname); err != nil {
				failed[l.Name] = fmt.Errorf("%s: %w", key.address, err)
			}
		}
	}
	return ports
}

func portKind(protocol table.Protocol) table.Protocol {
	if protocol == table.HTTPS {
		return table.TLS
	}
	return protocol
}

func (p *portConfig) add(l *listener, hostname string) error {
	if portKind(l.protocol) != p.kind {
		return fmt.Errorf("listener %s uses this port for %s", p.listeners[0].Name, p.listeners[0].protocol)
	}
	if p.kind == table.TCP || p.kind == table.UDP {
		hostname = ""
	}
	first := p.byHost.Add(hostname, l)
	if first != l {
		return fmt.Errorf("listener %s already has this port and hostname", first.Name)
	}
	p.listeners = append(p.listeners, l)
	return nil
}

func (g *generation) compileListener(config *table.Listener, routers map[*table.Rule]builtRouter) *listener {
	l := &listener{
		Name:     config.Name,
		protocol: config.Protocol,
		security: config.TLS,
		tls:      serverConfig(config),
		tenant:   g.tenant(config.Namespace),
		routes:   g.router(config.Routes, routers),
		stats:    g.engine.metrics.listener(g.lease, config.Name),
	}
	for i := range config.Streams {
		route := &config.Streams[i]
		compiled := &streamRoute{route.Name, g.engine.upstream.Streams(g.lease, route), g.tenant(route.Namespace)}
		for _, hostname := range router.OrAnyHostname(route.Hostnames) {
			l.streams.Add(hostname, compiled)
		}
	}
	return l
}

type builtRouter struct {
	routes []table.Route
	router *router.Router[*rule]
}

// router lets listeners with the same routes, as a Gateway's HTTP and HTTPS often are, share one. built has them by their first rule.
func (g *generation) router(routes []table.Route, built map[*table.Rule]builtRouter) *router.Router[*rule] {
	var first *table.Rule
	if len(routes) > 0 && len(routes[0].Rules) > 0 {
		first = routes[0].Rules[0]
	}
	same := func(a, b table.Route) bool {
		return slices.Equal(a.Rules, b.Rules) && slices.Equal(a.Hostnames, b.Hostnames)
	}
	if earlier, ok := built[first]; ok && slices.EqualFunc(earlier.routes, routes, same) {
		return earlier.router
	}
	fresh := router.New[*rule](len(routes))
	for _, route := range routes {
		for _, config := range route.Rules {
			r := g.rule(config)
			for _, hostname := range router.OrAnyHostname(route.Hostnames) {
				fresh.Add(hostname, config.Matches, r.takesConnect, r)
			}
		}
	}
	fresh.Build()
	built[first] = builtRouter{routes, fresh}
	return fresh
}

func (g *generation) tenant(namespace string) *budget.Tenant {
	return g.engine.config.Budget.Tenant(g.lease, namespace)
}

// tenant returns who pays for a connection before it has named a host.
func (p *portConfig) tenant() *budget.Tenant {
	if len(p.listeners) == 0 {
		return nil
	}
	return p.listeners[0].tenant
}

func (g *generation) rule(config *table.Rule) *rule {
	r := g.rules[config]
	if r == nil {
		r = g.previous[config]
		if r == nil {
			r = g.engine.compileRule(config)
		}
		g.rules[config] = r
	}
	return r
}
