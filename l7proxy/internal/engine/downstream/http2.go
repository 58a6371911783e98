package downstream

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// HTTP/2 limits for each client connection.
const (
	maxStreams       = 100
	streamWindow     = 256 << 10
	connectionWindow = 1 << 20
)

// http2Server feeds connections to net/http. TLS is already off them, so to net/http all are h2c.
type http2Server struct {
	options Options
	server  http.Server
	start   sync.Once
	conns   chan net.Conn
	closed  chan struct{}
	close   sync.Once
}

type clientKey struct{}

func newHTTP2Server(options Options) *http2Server {
	s := &http2Server{options: options, conns: make(chan net.Conn), closed: make(chan struct{})}
	s.server = http.Server{
		Handler:           http.HandlerFunc(s.serveStream),
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: options.HeaderTimeout,
		IdleTimeout:       options.IdleTimeout,
		MaxHeaderBytes:    options.HeaderBytes,
		ErrorLog:          slog.NewLogLogger(options.Logger.Handler(), slog.LevelDebug),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          maxStreams,
			MaxReceiveBufferPerStream:     streamWindow,
			MaxReceiveBufferPerConnection: connectionWindow,
			MaxReadFrameSize:              16 << 10,
			WriteByteTimeout:              options.StreamIdle,
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if c, ok := conn.(*http2Conn); ok {
				return context.WithValue(ctx, clientKey{}, c.client)
			}
			return ctx
		},
		DisableGeneralOptionsHandler: true,
	}
	s.server.Protocols.SetUnencryptedHTTP2(true)
	return s
}

// serve returns once net/http has closed the connection. from yields its bytes from the preface on.
func (s *http2Server) serve(client *Client, from io.Reader) {
	s.start.Do(func() {
		go func() { _ = s.server.Serve(s) }() // only ever ends by drain
	})
	_ = client.Conn.SetDeadline(time.Time{}) // the next read reports a closed socket
	conn := &http2Conn{Conn: client.Conn, from: from, client: client, closed: make(chan struct{})}
	select {
	case s.conns <- conn:
		<-conn.closed
	case <-s.closed:
		// The connection was accepted just before the drain, and its first requests are on their way.
		late := newHTTP2Server(s.options)
		time.AfterFunc(drainGrace, late.drain)
		late.serve(client, from)
	}
}

// drain sends GOAWAY. It does so again after a while, for connections that were still in their handshake.
func (s *http2Server) drain() {
	goAway := func() {
		noWait, cancel := context.WithCancel(context.Background())
		cancel()
		_ = s.server.Shutdown(noWait) // reports only that it did not wait
	}
	goAway()
	s.Close()
	time.AfterFunc(drainGrace, goAway)
}

// Accept implements net.Listener.
func (s *http2Server) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (s *http2Server) Close() error {
	s.close.Do(func() { close(s.closed) })
	return nil
}

// Addr implements net.Listener.
func (s *http2Server) Addr() net.Addr { return &net.TCPAddr{} }

type http2Conn struct {
	net.Conn
	from   io.Reader
	client *Client
	once   sync.Once
	closed chan struct{}
}

func (c *http2Conn) Read(p []byte) (int, error) { return c.from.Read(p) }

func (c *http2Conn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
