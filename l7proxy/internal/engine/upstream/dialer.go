package upstream

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// dialer connects to one endpoint in one way.
type dialer struct {
	upstream *Upstream
	key      string
	endpoint table.Endpoint
	tls      *table.ClientTLS
	settings table.Connection
	// fromOrigin is Backend.FromOrigin.
	fromOrigin bool
	access     table.Access // nil where every sender is admitted
}

// link is an established connection.
type link struct {
	netio.Stream
	alpn     string
	upstream *Upstream
	release  func()
	closed   sync.Once
}

// Close closes the socket. It sends no TLS alert, which could block.
func (l *link) Close() error {
	l.closed.Do(l.forget)
	return l.Stream.Close()
}

// Abort resets the connection, so that the backend does not take what it has had for all, and the kernel drops the rest.
func (l *link) Abort() {
	l.closed.Do(l.forget)
	l.Stream.Abort()
}

func (l *link) forget() {
	l.upstream.open.Add(-1)
	l.release()
}

func (d *dialer) connectTimeout() time.Duration {
	return cmp.Or(d.settings.ConnectTimeout, 10*time.Second)
}

// dial connects on behalf of client, which is nil for the proxy's own traffic.
func (d *dialer) dial(ctx context.Context, client *message.Conn, alpn []string) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, d.connectTimeout())
	defer cancel()
	conn, release, err := d.open(ctx, client, "tcp")
	if err != nil {
		return nil, err
	}
	socket, err := netio.Wrap(conn)
	if err != nil {
		release()
		return nil, err
	}
	d.upstream.open.Add(1)
	l := &link{upstream: d.upstream, release: release}
	l.Init(socket, nil)
	if err := d.establish(ctx, l, client, alpn); err != nil {
		l.Close()
		return nil, fmt.Errorf("connect to %s: %w", d.endpoint.Address, err)
	}
	return l, nil
}

func (d *dialer) establish(ctx context.Context, l *link, client *message.Conn, alpn []string) error {
	if err := d.tune(l.Socket); err != nil {
		return fmt.Errorf("set socket options: %w", err)
	}
	if d.settings.ProxyProtocol != 0 {
		if _, err := preamble(byte(d.settings.ProxyProtocol), client).WriteTo(l.Socket); err != nil {
			return fmt.Errorf("send PROXY header: %w", err)
		}
	}
	if d.tls == nil {
		return nil
	}
	secure := tls.Client(l.Socket, clientConfig(d.tls, alpn))
	if err := secure.HandshakeContext(ctx); err != nil {
		return err
	}
	l.Init(l.Socket, secure)
	l.alpn = secure.ConnectionState().NegotiatedProtocol
	return nil
}

func (d *dialer) tune(socket *netio.Socket) error {
	err := socket.SetKeepAlive(d.settings.KeepAlive)
	if size := d.settings.SocketBuffer; size > 0 {
		err = errors.Join(err, socket.SetBuffers(size))
	}
	return err
}

// probe is table.Target.Dial. It returns the *tls.Conn itself, so that its caller can see what was negotiated.
func (d *dialer) probe(ctx context.Context, alpn ...string) (net.Conn, error) {
	l, err := d.dial(ctx, nil, alpn)
	if err != nil {
		return nil, err
	}
	l.forget()
	return l.Conn(), nil
}

func preamble(version byte, client *message.Conn) *proxyproto.Header {
	if client == nil {
		return proxyproto.HeaderProxyFromAddrs(version, nil, nil)
	}
	return proxyproto.HeaderProxyFromAddrs(version, net.TCPAddrFromAddrPort(client.Remote), net.TCPAddrFromAddrPort(client.Local))
}

func clientConfig(c *table.ClientTLS, alpn []string) *tls.Config {
	config := &tls.Config{
		ServerName: c.ServerName,
		RootCAs:    c.RootCAs,
		MinVersion: cmp.Or(c.MinVersion, tls.VersionTLS12),
		MaxVersion: c.MaxVersion,
		NextProtos: alpn,
	}
	if c.Certificate != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.Certificate, nil }
	}
	if len(c.DNSNames)+len(c.URIs) > 0 {
		config.InsecureSkipVerify = true // replaced by verifySANs, since ServerName need not be in the certificate
		config.VerifyConnection = func(s tls.ConnectionState) error { return verifySANs(c, s.PeerCertificates) }
	}
	return config
}

func verifySANs(c *table.ClientTLS, chain []*x509.Certificate) error {
	if err := netio.VerifyChain(chain, c.RootCAs, x509.ExtKeyUsageServerAuth); err != nil {
		return err
	}
	hasName := func(name string) bool { return chain[0].VerifyHostname(name) == nil }
	wanted := func(uri *url.URL) bool { return slices.Contains(c.URIs, uri.String()) }
	if slices.ContainsFunc(c.DNSNames, hasName) || slices.ContainsFunc(chain[0].URIs, wanted) {
		return nil
	}
	return errors.New("the certificate has none of the required subject alternative names")
}

// rootRegistry numbers the sets of CAs in use. An x509.CertPool can be compared, but not hashed.
type rootRegistry struct {
	mu   sync.Mutex
	last int
	live []*rootSet
}

type rootSet struct {
	registry *rootRegistry
	id       int
	pool     *x509.CertPool
}

// identify returns a key that is equal for settings that trust and present the same things.
func (r *rootRegistry) identify(lease *state.Lease, c *table.ClientTLS) string {
	if c == nil {
		return "plain"
	}
	set := r.find(c.RootCAs)
	state.Get(lease, strconv.Itoa(set.id), func() *rootSet { return set })
	certificate := sha256.New()
	if c.Certificate != nil {
		certificate.Write(slices.Concat(c.Certificate.Certificate...))
	}
	return fmt.Sprintf("%d %q %q %q %d %d %x", set.id, c.ServerName, c.DNSNames, c.URIs, c.MinVersion, c.MaxVersion, certificate.Sum(nil))
}

func (r *rootRegistry) find(pool *x509.CertPool) *rootSet {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, set := range r.live {
		if set.pool == pool || set.pool.Equal(pool) {
			return set
		}
	}
	r.last++
	set := &rootSet{registry: r, id: r.last, pool: pool}
	r.live = append(r.live, set)
	return set
}

// Stop implements state.Stopper.
func (s *rootSet) Stop() {
	s.registry.mu.Lock()
	defer s.registry.mu.Unlock()
	s.registry.live = slices.DeleteFunc(s.registry.live, func(other *rootSet) bool { return other == s })
}
