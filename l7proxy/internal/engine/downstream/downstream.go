// Package downstream speaks HTTP to clients, and hands their requests to a message.Handler.
//
// A connection has a goroutine only while it has something to do. Each stream of HTTP/2 has one of its own.
//
// It touches only the client connections that it is given.
package downstream

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// Options are the limits of a Server. None may be zero.
type Options struct {
	HeaderBytes   int
	HeaderTimeout time.Duration
	IdleTimeout   time.Duration
	StreamIdle    time.Duration // for a client that neither sends its body nor takes the response
	TunnelIdle    time.Duration
	DrainGrace    time.Duration
	Logger        *slog.Logger
}

// Client is one accepted connection.
type Client struct {
	Stream  *netio.Stream // after any TLS handshake
	Info    *message.Conn
	Account *budget.Account
	Handler Handler
}

// Handler is what a Client's requests go to.
type Handler interface {
	message.Handler
	// Rejected is told of requests that were too malformed to be served.
	Rejected(message.Result)
	// Ended is called once nothing more is done with the connection, and closes it.
	Ended()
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

// Serve returns when the connection ends or first falls idle. Closing its socket ends it.
func (s *Server) Serve(client Client) {
	client.Stream.Account = client.Account
	client.Stream.Socket.LimitWrites(s.options.StreamIdle)
	if tls := client.Info.TLS; tls != nil && tls.NegotiatedProtocol == "h2" {
		s.serveHTTP2(client)
		return
	}
	c := &http1Conn{server: s, Client: client}
	client.Account.Hold(c)
	s.track(c, true)
	c.Run()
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
	ctx      context.Context // made on demand
	cancel   context.CancelFunc
}

// Context implements message.Caller.
func (b *binding) Context() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx == nil {
		b.ctx, b.cancel = context.WithCancel(context.Background())
	}
	if b.gone {
		b.cancel()
	}
	return b.ctx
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
	if b.cancel != nil {
		b.cancel()
	}
	if b.exchange != nil {
		b.exchange.Abort()
	}
}
