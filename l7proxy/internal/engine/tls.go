package engine

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

var (
	errPassthrough = errors.New("the connection is passed through")
	errUnknownName = errors.New("nothing is served under that server name")
)

// serverConfig returns nil for a listener that does not terminate TLS.
func serverConfig(l *table.Listener) *tls.Config {
	if l.TLS == nil {
		return nil
	}
	config := &tls.Config{
		Certificates: l.TLS.Certificates,
		MinVersion:   cmp.Or(l.TLS.MinVersion, tls.VersionTLS12),
		MaxVersion:   l.TLS.MaxVersion,
		ClientCAs:    l.TLS.ClientCAs,
	}
	if l.Protocol == table.HTTPS {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	switch {
	case l.TLS.AllowUnverifiedClients:
		config.ClientAuth = tls.RequestClientCert
	case l.TLS.ClientCAs != nil:
		config.ClientAuth = tls.RequireAndVerifyClientCert
		// A port's listeners share ticket keys, and a resumed session shows no certificate.
		config.SessionTicketsDisabled = true
	}
	return config
}

// handshaker reads a ClientHello, and then either completes the handshake or gives the bytes back.
type handshaker struct {
	base    *tls.Config // holds the ticket keys, so that they outlive tables
	timeout time.Duration
}

func newHandshaker(timeout time.Duration) handshaker {
	choose := func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		h, _ := hello.Conn.(*handshake)
		return h.choose(hello.ServerName)
	}
	return handshaker{&tls.Config{GetConfigForClient: choose}, timeout}
}

// handshake is a socket that records what is read from it until the server name is known.
type handshake struct {
	net.Conn
	config   *portConfig
	account  *budget.Account // nil once the handshake has ended
	recorded []byte
	decided  bool
	muted    bool

	listener *listener
	route    *streamRoute
}

// run leaves c's stream ready for what follows the handshake, or for the whole connection if that is passed through.
func (s handshaker) run(config *portConfig, c *connection) (*handshake, error) {
	socket, account := c.stream.Socket, &c.account
	if err := socket.SetDeadline(time.Now().Add(s.timeout)); err != nil {
		return nil, err
	}
	account.Keep(tlsCost)
	account.Charge(handshakeCost)
	h := &handshake{Conn: socket, config: config, account: account}
	conn := tls.Server(h, s.base)
	err := conn.Handshake()
	switch {
	case errors.Is(err, errPassthrough):
		c.stream.Unread(h.recorded)
	case err != nil:
		return nil, err
	default:
		state := conn.ConnectionState()
		c.stream.Init(socket, conn)
		c.info.TLS = &state
	}
	account.End()
	h.config, h.recorded, h.account = nil, nil, nil
	return h, socket.SetDeadline(time.Time{})
}

func (h *handshake) choose(serverName string) (*tls.Config, error) {
	h.decided = true
	name := router.Canonical([]byte(serverName))
	h.listener = h.config.byHost.Best(name)
	if h.listener == nil {
		h.muted = true // Gateway API's conformance suite takes only a close as a refusal.
		return nil, errUnknownName
	}
	h.route = h.listener.streams.Best(name)
	switch isStream := h.listener.protocol == table.TLS; {
	case isStream && h.route == nil, !isStream && h.listener.tls == nil:
		h.muted = isStream
		return nil, errUnknownName
	case h.listener.tls == nil:
		h.muted = true
		return nil, errPassthrough
	}
	return h.listener.tls, nil
}

func (h *handshake) Read(p []byte) (int, error) {
	n, err := h.Conn.Read(p)
	h.account.Charge(3 * int64(n)) // a ClientHello or a certificate can be large
	if !h.decided {
		h.recorded = append(h.recorded, p[:n]...)
	}
	return n, err
}

// Write swallows the alert with which crypto/tls gives up on a connection that is not ours to answer.
func (h *handshake) Write(p []byte) (int, error) {
	if h.muted {
		return len(p), nil
	}
	return h.Conn.Write(p)
}
