package engine

import (
	"errors"
	"net/netip"
	"sync"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// LocalClient is the peer of a connection to a listener with an audience.
type LocalClient struct {
	// Audience is the narrowest that the client is part of.
	Audience table.Audience
	// Address is the client's own, which the socket may not show.
	Address netip.Addr
	Origin  *message.Origin
}

// part returns the portConfig that l belongs in: p itself, or p's for l's audience.
func (p *portConfig) part(l *listener, audience *table.Audience) *portConfig {
	if audience == nil {
		return p
	}
	p.listeners = append(p.listeners, l)
	if p.audiences == nil {
		p.audiences = map[table.Audience]*portConfig{}
	}
	if p.audiences[*audience] == nil {
		p.audiences[*audience] = &portConfig{kind: table.HTTP}
	}
	return p.audiences[*audience]
}

func (p *portConfig) narrowest(client table.Audience) *portConfig {
	if config := p.audiences[client]; config != nil {
		return config
	}
	return p.audiences[table.Audience{VPC: client.VPC}]
}

// localPort accepts connections for the listeners that have audiences.
type localPort struct {
	engine *Engine
	acceptor

	mu     sync.Mutex
	config *portConfig
	groups map[table.Audience]*clientGroup
}

// clientGroup serves the connections of one namespace in one VPC, as if they had a port to themselves.
type clientGroup struct {
	tcpPort
	connections int
}

func (e *Engine) openLocal(address netip.AddrPort, config *portConfig) (port, error) {
	if e.config.ListenLocal == nil || e.config.Identify == nil {
		return nil, errors.New("this proxy has no local clients")
	}
	p := &localPort{engine: e, config: config, groups: map[table.Audience]*clientGroup{}}
	return p, p.open(e, e.config.ListenLocal, address, p)
}

// configure lets a group that has lost its listener finish under the old routes, and reconnect to the plain Service.
func (p *localPort) configure(config *portConfig) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.config = config
	for audience, group := range p.groups {
		if own := config.narrowest(audience); own != nil {
			group.config.Store(own)
		} else {
			group.http.Drain()
			delete(p.groups, audience)
		}
	}
}

func (p *localPort) close() {
	p.stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, group := range p.groups {
		group.http.Drain()
	}
}

func (p *localPort) tenant() *budget.Tenant {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.config.tenant()
}

// join returns nil if no listener is meant for the client.
func (p *localPort) join(client table.Audience) *clientGroup {
	p.mu.Lock()
	defer p.mu.Unlock()
	group := p.groups[client]
	if group == nil {
		config := p.config.narrowest(client)
		if config == nil {
			return nil
		}
		group = &clientGroup{tcpPort: tcpPort{engine: p.engine, http: p.engine.newHTTPServer()}}
		group.config.Store(config)
		p.groups[client] = group
		select {
		case <-p.stopped:
			group.http.Drain()
		default:
		}
	}
	group.connections++
	return group
}

func (p *localPort) leave(client table.Audience, group *clientGroup) {
	p.mu.Lock()
	defer p.mu.Unlock()
	group.connections--
	if group.connections == 0 && p.groups[client] == group {
		group.http.Drain()
		delete(p.groups, client)
	}
}

func (p *localPort) serve(c *connection) {
	e := p.engine
	client, err := e.config.Identify(c.info.Remote.Addr())
	var group *clientGroup
	if err != nil {
		e.config.Logger.Warn("cannot tell which pod has connected", "address", c.info.Local, "error", err)
	} else {
		group = p.join(client.Audience)
	}
	if group == nil {
		e.metrics.unrouted.fail(message.NoRoute)
		c.stream.Abort()
		c.Ended()
		return
	}
	c.left = func() { p.leave(client.Audience, group) }
	c.info.Remote, c.info.Origin = netip.AddrPortFrom(client.Address, c.info.Remote.Port()), client.Origin
	c.account.Assign(group.tenant(), c.info.Payer(client.Address))
	// The client's forwarded headers pass, as they would with no route, but the proxy itself believes none.
	group.serveHTTP(c, forwarding{peer: client.Address.AppendTo(nil), trusted: true})
}
