package engine

import (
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
	engine *Engine
	acceptor
	config    atomic.Pointer[portConfig]
	http      *downstream.Server
	handshake handshaker
}

func (e *Engine) openTCP(address netip.AddrPort, config *portConfig) (port, error) {
	p := &tcpPort{engine: e, http: e.newHTTPServer(), handshake: newHandshaker(e.config.Limits.HeaderTimeout)}
	p.config.Store(config)
	if err := p.open(e, e.config.Listen, address, p); err != nil {
		return nil, err
	}
	p.configure(config)
	return p, nil
}

func (e *Engine) newHTTPServer() *downstream.Server {
	limits := e.config.Limits
	return downstream.NewServer(downstream.Options{
		HeaderBytes:   limits.HeaderBytes,
		HeaderTimeout: limits.HeaderTimeout,
		DrainGrace:    limits.DrainGrace,
		IdleTimeout:   limits.IdleTimeout,
		StreamIdle:    limits.StreamIdle,
		TunnelIdle:    limits.TunnelIdle,
		Logger:        e.config.Logger,
	})
}

func (p *tcpPort) configure(config *portConfig) {
	p.config.Store(config)
	p.socket.AwaitData(config.kind != table.TCP) // where the server may speak first
}

func (p *tcpPort) close() {
	p.stop()
	p.http.Drain()
}

func (p *tcpPort) tenant() *budget.Tenant { return p.config.Load().tenant() }

func (p *tcpPort) serve(c *connection) {
	switch config := p.config.Load(); config.kind {
	case table.HTTP:
		p.serveRemote(c)
	case table.TLS:
		p.serveTLS(config, c)
	case table.TCP:
		l := config.listeners[0]
		p.serveStream(l, l.streams.Best(nil), c)
	default: // the port is closing
		c.Ended()
	}
}

func (p *tcpPort) serveTLS(config *portConfig, c *connection) {
	h, err := p.handshake.run(config, c)
	if err != nil {
		p.engine.metrics.unrouted.fail(handshakeFailed)
		p.engine.config.Logger.Debug("TLS handshake failed", "client", c.info.Remote, "error", err)
		c.Ended()
		return
	}
	l, route := h.listener, h.route
	h.listener, h.route = nil, nil // the connection may outlive their table
	c.account.Assign(l.tenant, budget.ClientAt(c.info.Remote.Addr(), 0))
	if l.protocol == table.HTTPS {
		c.serverName = router.Canonical([]byte(c.info.TLS.ServerName))
		p.serveRemote(c)
	} else {
		p.serveStream(l, route, c)
	}
}

func (p *tcpPort) serveRemote(c *connection) {
	p.serveHTTP(c, newForwarding(c.info.Remote.Addr(), p.engine.config.TrustedProxies))
}

func (p *tcpPort) serveHTTP(c *connection, f forwarding) {
	c.port, c.forwarding = p, f
	p.http.Serve(downstream.Client{Stream: &c.stream, Info: &c.info, Account: &c.account, Handler: c})
}

// streamCost is the goroutine of a TLS or TCP route's connection.
const streamCost = 12 << 10

func (p *tcpPort) serveStream(l *listener, route *streamRoute, c *connection) {
	defer c.Ended()
	client, info, account := &c.stream, &c.info, &c.account
	client.Account = account
	entry := streamEntry{listener: l, client: info.Remote, start: time.Now(), failure: message.NoRoute}
	defer p.engine.streamEnded(&entry)
	if route == nil {
		return
	}
	account.Assign(route.tenant, budget.ClientAt(info.Remote.Addr(), 0))
	account.Begin(budget.Busy)
	account.Charge(streamCost)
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
