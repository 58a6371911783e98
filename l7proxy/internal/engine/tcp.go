package engine

import (
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/downstream"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// tcpPort accepts connections for HTTP, HTTPS, TLS and TCP listeners.
type tcpPort struct {
	engine    *Engine
	socket    net.Listener
	config    atomic.Pointer[portConfig]
	http      *downstream.Server
	handshake handshaker
	stopped   chan struct{}
}

func (e *Engine) openTCP(address netip.AddrPort, config *portConfig) (port, error) {
	socket, err := e.config.Listen(address)
	if err != nil {
		return nil, err
	}
	p := &tcpPort{
		engine: e, socket: socket, http: e.newHTTPServer(),
		handshake: newHandshaker(e.config.Limits.HeaderTimeout), stopped: make(chan struct{}),
	}
	p.configure(config)
	go e.accept(socket, func() *budget.Tenant { return p.config.Load().tenant() }, p.serve, p.stopped)
	return p, nil
}

func (e *Engine) newHTTPServer() *downstream.Server {
	limits := e.config.Limits
	return downstream.NewServer(downstream.Options{
		HeaderBytes:   limits.HeaderBytes,
		HeaderTimeout: limits.HeaderTimeout,
		IdleTimeout:   limits.IdleTimeout,
		StreamIdle:    limits.StreamIdle,
		TunnelIdle:    limits.TunnelIdle,
		Logger:        e.config.Logger,
	})
}

func (p *tcpPort) configure(config *portConfig) { p.config.Store(config) }

// close returns once every accepted connection is among the engine's clients.
func (p *tcpPort) close() {
	p.socket.Close()
	<-p.stopped
	p.http.Drain()
}

// What a client's connection takes by itself, what TLS adds, and what its handshake adds until it ends.
const connectionCost, tlsCost, handshakeCost = 20 << 10, 28 << 10, 16 << 10

// accept charges each connection to tenant until serve finds a better one.
func (e *Engine) accept(socket net.Listener, tenant func() *budget.Tenant, serve func(net.Conn, *budget.Account), stopped chan<- struct{}) {
	defer close(stopped)
	for {
		conn, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors or memory, most likely
			e.config.Logger.Warn("cannot accept a connection", "address", socket.Addr(), "error", err)
			e.config.Budget.MakeRoom()
			time.Sleep(20 * time.Millisecond)
			continue
		}
		e.admit(netio.Wrap(conn), tenant(), serve)
	}
}

func (e *Engine) admit(conn net.Conn, tenant *budget.Tenant, serve func(net.Conn, *budget.Account)) {
	limit, account := e.config.Limits.Connections, new(budget.Account)
	open := e.clients.add(conn)
	if open > limit {
		e.config.Budget.MakeRoom()
	}
	holder := budget.HolderFunc(func(idle bool) { netio.Shed(conn, idle) })
	e.config.Budget.Open(account, holder, tenant, budget.ClientAt(netio.AddrPort(conn.RemoteAddr()).Addr(), 0))
	end := func() {
		netio.Bill(conn, nil)
		account.Close()
		e.clients.remove(conn)
	}
	// Those that have been shed take a moment to go.
	admitted := open <= limit+limit/16+1 && account.Admit(connectionCost)
	if !admitted {
		e.metrics.unrouted.fail(connectionLimit)
		netio.Reset(conn)
		end()
		return
	}
	netio.Bill(conn, account)
	go func() {
		defer end()
		defer netio.CloseWhenSent(conn, e.config.Limits.StreamIdle)
		account.YieldIfCrowded()
		serve(conn, account)
		account.End()
		account.Hold(holder)
	}()
}

func (p *tcpPort) serve(socket net.Conn, account *budget.Account) {
	info := &message.Conn{
		ID:     p.engine.lastID.Add(1),
		Remote: netio.AddrPort(socket.RemoteAddr()),
		Local:  netio.AddrPort(socket.LocalAddr()),
	}
	defer info.Closed.Store(true)
	switch config := p.config.Load(); config.kind {
	case table.HTTP:
		p.serveHTTP(socket, socket, info, account)
	case table.TLS:
		p.serveTLS(config, socket, info, account)
	case table.TCP:
		l := config.listeners[0]
		p.serveStream(l, l.streams.Best(nil), netio.NewStream(socket, socket), info, account)
	}
}

func (p *tcpPort) serveTLS(config *portConfig, socket net.Conn, info *message.Conn, account *budget.Account) {
	h, err := p.handshake.run(config, socket, account)
	if err != nil {
		p.engine.metrics.unrouted.fail(handshakeFailed)
		p.engine.config.Logger.Debug("TLS handshake failed", "client", info.Remote, "error", err)
		return
	}
	defer func() { _ = h.stream.CloseWrite() }() // the socket is closed next
	account.Assign(h.listener.tenant, budget.ClientAt(info.Remote.Addr(), 0))
	info.TLS = h.state
	if h.listener.protocol == table.HTTPS {
		p.serveHTTP(h.stream.Conn, socket, info, account)
	} else {
		p.serveStream(h.listener, h.route, h.stream, info, account)
	}
}

func (p *tcpPort) serveHTTP(conn, socket net.Conn, info *message.Conn, account *budget.Account) {
	e := p.engine
	client := &httpClient{port: p, info: info, account: account, forwarding: newForwarding(info.Remote.Addr(), e.config.TrustedProxies)}
	if info.TLS != nil {
		client.serverName = router.Canonical([]byte(info.TLS.ServerName))
	}
	p.http.Serve(&downstream.Client{Conn: conn, Socket: socket, Info: info, Account: account, Handler: client, Rejected: e.rejected})
}

func (p *tcpPort) serveStream(l *listener, route *streamRoute, client *netio.Stream, info *message.Conn, account *budget.Account) {
	entry := streamEntry{listener: l, client: info.Remote, start: time.Now(), failure: message.NoRoute}
	defer p.engine.streamEnded(&entry)
	if route == nil {
		return
	}
	account.Assign(route.tenant, budget.ClientAt(info.Remote.Addr(), 0))
	account.Begin(budget.Busy)
	resp := route.backends.Connect(info, account)
	defer resp.Close()
	entry.route, entry.failure = route.name, resp.Failure
	if resp.Tunnel != nil {
		l.stats.streams.Add(1)
		backend := resp.Tunnel
		account.Hold(budget.HolderFunc(func(bool) {
			client.Abort()
			backend.(message.Aborter).Abort()
		}))
		entry.sent, entry.err = netio.Relay(client, backend, p.engine.config.Limits.TunnelIdle, account)
	}
}
