package engine

import (
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/downstream"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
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
	engine  *Engine
	socket  net.Listener
	stopped chan struct{}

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
	socket, err := e.config.ListenLocal(address)
	if err != nil {
		return nil, err
	}
	p := &localPort{engine: e, socket: socket, stopped: make(chan struct{}), config: config, groups: map[table.Audience]*clientGroup{}}
	go e.accept(socket, p.tenant, p.serve, p.stopped)
	return p, nil
}

// configure lets a group that has lost its listener finish under the old routes, and reconnect to the plain Service.
func (p *localPort) configure(config *portConfig) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.config = config
	for audience, group := range p.groups {
		if own := config.narrowest(audience); own != nil {
			group.configure(own)
		} else {
			group.http.Drain()
			delete(p.groups, audience)
		}
	}
}

func (p *localPort) close() {
	p.socket.Close()
	<-p.stopped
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
		group.configure(config)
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

func (p *localPort) serve(socket net.Conn, account *budget.Account) {
	e := p.engine
	peer := netio.AddrPort(socket.RemoteAddr())
	client, err := e.config.Identify(peer.Addr())
	var group *clientGroup
	if err != nil {
		e.config.Logger.Warn("cannot tell which pod has connected", "address", socket.LocalAddr(), "error", err)
	} else {
		group = p.join(client.Audience)
	}
	if group == nil {
		e.metrics.unrouted.fail(message.NoRoute)
		netio.Reset(socket)
		return
	}
	defer p.leave(client.Audience, group)
	info := &message.Conn{
		ID:     e.lastID.Add(1),
		Remote: netip.AddrPortFrom(client.Address, peer.Port()),
		Local:  netio.AddrPort(socket.LocalAddr()),
		Origin: client.Origin,
	}
	defer info.Closed.Store(true)
	account.Assign(group.config.Load().tenant(), info.Payer(client.Address))
	// The client's forwarded headers pass, as they would with no route, but the proxy itself believes none.
	handler := &httpClient{
		port: &group.tcpPort, info: info, account: account, forwarding: forwarding{peer: client.Address.AppendTo(nil), trusted: true},
	}
	group.http.Serve(&downstream.Client{Conn: socket, Socket: socket, Info: info, Account: account, Handler: handler, Rejected: e.rejected})
}
