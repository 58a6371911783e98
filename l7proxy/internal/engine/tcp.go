package engine

import (
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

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
	go e.accept(socket, p.serve, p.stopped)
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

func (e *Engine) accept(socket net.Listener, serve func(net.Conn), stopped chan<- struct{}) {
	defer close(stopped)
	for {
		conn, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors or memory, most likely
			e.config.Logger.Warn("cannot accept a connection", "address", socket.Addr(), "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		conn = netio.Wrap(conn)
		if !e.clients.add(conn, e.config.Limits.Connections) {
			e.metrics.unrouted.fail(connectionLimit)
			netio.Reset(conn)
			continue
		}
		go func() {
			defer e.clients.remove(conn)
			defer conn.Close()
			serve(conn)
		}()
	}
}

func (p *tcpPort) serve(socket net.Conn) {
	info := &message.Conn{
		ID:     p.engine.lastID.Add(1),
		Remote: netio.AddrPort(socket.RemoteAddr()),
		Local:  netio.AddrPort(socket.LocalAddr()),
	}
	switch config := p.config.Load(); config.kind {
	case table.HTTP:
		p.serveHTTP(socket, socket, info)
	case table.TLS:
		p.serveTLS(config, socket, info)
	case table.TCP:
		l := config.listeners[0]
		p.serveStream(l, l.streams.Best(nil), netio.NewStream(socket, socket), info)
	}
}

func (p *tcpPort) serveTLS(config *portConfig, socket net.Conn, info *message.Conn) {
	h, err := p.handshake.run(config, socket)
	if err != nil {
		p.engine.metrics.unrouted.fail(handshakeFailed)
		p.engine.config.Logger.Debug("TLS handshake failed", "client", info.Remote, "error", err)
		return
	}
	defer h.stream.Close()
	info.TLS = h.state
	if h.listener.protocol == table.HTTPS {
		p.serveHTTP(h.stream.Conn, socket, info)
	} else {
		p.serveStream(h.listener, h.route, h.stream, info)
	}
}

func (p *tcpPort) serveHTTP(conn, socket net.Conn, info *message.Conn) {
	e := p.engine
	client := &httpClient{port: p, info: info, forwarding: newForwarding(info.Remote.Addr(), e.config.TrustedProxies)}
	if info.TLS != nil {
		client.serverName = router.Canonical([]byte(info.TLS.ServerName))
	}
	p.http.Serve(&downstream.Client{Conn: conn, Socket: socket, Info: info, Handler: client, Rejected: e.rejected})
}

func (p *tcpPort) serveStream(l *listener, route *streamRoute, client *netio.Stream, info *message.Conn) {
	entry := streamEntry{listener: l, client: info.Remote, start: time.Now(), failure: message.NoRoute}
	defer p.engine.streamEnded(&entry)
	if route == nil {
		return
	}
	resp := route.backends.Connect(info)
	defer resp.Close()
	entry.route, entry.failure = route.name, resp.Failure
	if resp.Tunnel != nil {
		l.stats.streams.Add(1)
		entry.sent, entry.err = netio.Relay(client, resp.Tunnel, p.engine.config.Limits.TunnelIdle)
	}
}
