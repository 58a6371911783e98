// Package downstream speaks HTTP to clients, and hands their requests to a message.Handler.
//
// HTTP/1.1 is served on the connection's own goroutine, and each stream of HTTP/2 on one of its own.
//
// It touches only the client connections that it is given.
package downstream

import (
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// Options are the limits of a Server. None may be zero.
type Options struct {
	HeaderBytes   int
	HeaderTimeout time.Duration
	IdleTimeout   time.Duration
	StreamIdle    time.Duration // for a client that neither sends its body nor takes the response
	TunnelIdle    time.Duration
	Logger        *slog.Logger
}

// Client is one accepted connection.
type Client struct {
	Conn    net.Conn // after any TLS handshake
	Socket  net.Conn // beneath any TLS
	Info    *message.Conn
	Account *budget.Account
	Handler message.Handler
	// Rejected is told of requests that were too malformed to reach Handler.
	Rejected func(message.Result)
}

// Server serves the HTTP connections of one port.
type Server struct {
	options Options

	mu       sync.Mutex
	draining bool
	conns    map[drainer]struct{}
}

// drainer is a connection of either version.
type drainer interface{ drain() }

// NewServer returns a Server.
func NewServer(options Options) *Server {
	return &Server{options: options, conns: map[drainer]struct{}{}}
}

// Serve serves client until its connection ends. Closing client.Socket makes it return.
func (s *Server) Serve(client *Client) {
	if tls := client.Info.TLS; tls != nil && tls.NegotiatedProtocol == "h2" {
		s.serveHTTP2(client, client.Conn)
		return
	}
	c := newHTTP1Conn(&s.options, client)
	s.track(c, true)
	outcome := c.serve()
	s.track(c, false)
	if outcome == priorKnowledge {
		s.serveHTTP2(client, c.in)
	}
}

func (s *Server) track(c drainer, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !open {
		delete(s.conns, c)
		return
	}
	s.conns[c] = struct{}{}
	if s.draining {
		c.drain()
	}
}

// Drain lets requests and tunnels finish, and has clients take new requests elsewhere. It does not wait.
func (s *Server) Drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return
	}
	s.draining = true
	for c := range s.conns {
		c.drain()
	}
}

// serveGuarded keeps a panic in one request's stages from ending the process.
func (b *binding) serveGuarded(handler message.Handler, req *message.Request, logger *slog.Logger) (resp *message.Response) {
	defer func() {
		if cause := recover(); cause != nil {
			logger.Error("request handler panicked", "rule", req.Route.Rule, "panic", cause, "stack", string(debug.Stack()))
			// The exchange's response was lost with the stack, so nobody else would end it.
			if exchange := b.bound(); exchange != nil {
				exchange.Release()
			}
			resp = message.Reply(500, "internal_error", "internal error")
		}
	}()
	return handler.Serve(req)
}

// binding ties a client to the backend exchange that its departure aborts.
type binding struct {
	mu       sync.Mutex
	exchange message.Exchange
	gone     bool
}

// Bind implements message.Caller.
func (b *binding) Bind(x message.Exchange) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.exchange = x
	return !b.gone
}

// forwarding reports whether an exchange is under way, whose own timeouts then govern the request's body.
func (b *binding) forwarding() bool { return b.bound() != nil }

func (b *binding) bound() message.Exchange {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.exchange
}

func (b *binding) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.gone = true
	if b.exchange != nil {
		b.exchange.Abort()
	}
}
