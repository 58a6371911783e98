package engine

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func TestCertificatesFollowSNIAndTheTable(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	wild := httpsListener("*.b.test", ca.Issue("one.b.test"), answer("b"))
	wild.TLS.Certificates = append(wild.TLS.Certificates, ca.Issue("two.b.test"))
	r := newHarness(t, Config{}).apply(httpsListener("a.test", ca.Issue("a.test"), answer("a")), wild)
	connect := func(protocol table.BackendProtocol, name string, roots *x509.CertPool) *client {
		return r.clientFor(protocol, &tls.Config{ServerName: name, RootCAs: roots})
	}
	for _, protocol := range []table.BackendProtocol{table.HTTP1, table.HTTP2} {
		equal(t, "exact", connect(protocol, "a.test", ca.Pool()).get("/", "Host: a.test").text, "a")
		c := connect(protocol, "two.b.test", ca.Pool())
		got := c.get("/", "Host: one.b.test")
		equal(t, "same listener", got.text, "b")
		equal(t, "HTTP/2", got.ProtoMajor == 2, protocol == table.HTTP2)
		equal(t, "another listener's host", c.get("/", "Host: a.test").StatusCode, 421)
		equal(t, "nobody's host", c.get("/", "Host: c.test").StatusCode, 404)
	}
	equal(t, "unknown name", <-connect(table.HTTP1, "c.test", ca.Pool()).start("/"), 0)

	established := connect(table.HTTP1, "a.test", ca.Pool())
	established.get("/", "Host: a.test")
	renewed := proxytest.NewCA(t)
	r.apply(httpsListener("a.test", renewed.Issue("a.test"), answer("renewed")))
	equal(t, "new connection", connect(table.HTTP1, "a.test", renewed.Pool()).get("/", "Host: a.test").text, "renewed")
	equal(t, "old connection", established.get("/", "Host: a.test").text, "renewed")
}

func TestClientCertificates(t *testing.T) {
	t.Parallel()
	ca, clients, strangers := proxytest.NewCA(t), proxytest.NewCA(t), proxytest.NewCA(t)
	r := newHarness(t, Config{})
	require := func(roots *x509.CertPool, lenient bool) {
		guarded := httpsListener("", ca.Issue("a.test"), answer("ok"))
		guarded.TLS.ClientCAs, guarded.TLS.AllowUnverifiedClients = roots, lenient
		r.apply(guarded, httpsListener("open.test", ca.Issue("open.test")))
	}
	connect := func(name string, certificates ...tls.Certificate) *client {
		return r.clientFor(table.HTTP1, &tls.Config{ServerName: name, RootCAs: ca.Pool(), Certificates: certificates})
	}
	require(clients.Pool(), false)
	known := connect("a.test", clients.Issue("me"))
	equal(t, "known", <-known.start("/"), 200)
	equal(t, "anonymous", <-connect("a.test").start("/"), 0)
	equal(t, "stranger", <-connect("a.test", strangers.Issue("me")).start("/"), 0)
	equal(t, "by way of an open listener", <-connect("open.test").start("/"), 421)

	require(strangers.Pool(), false)
	equal(t, "connection from before its CA was removed", <-known.start("/"), 421)

	require(clients.Pool(), true)
	equal(t, "anonymous, with fallback", <-connect("a.test").start("/"), 200)
	equal(t, "stranger, with fallback", <-connect("a.test", strangers.Issue("me")).start("/"), 200)
}

func TestBackendVerification(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.TLS.ServerName, " ", r.Proto, " ", len(r.TLS.PeerCertificates))
	}, withTLS(ca.Issue("real.test", "spiffe://a/b")), func(s *httptest.Server) {
		s.TLS.ClientAuth, s.TLS.MaxVersion = tls.RequestClientCert, tls.VersionTLS12
	})
	const refused = "upstream connect error"
	r := serveRules(t)
	// The order matters: each refusal comes while a connection that passed other checks is pooled.
	for _, test := range []struct {
		name     string
		security table.ClientTLS
		want     string
	}{
		{"hostname", table.ClientTLS{ServerName: "real.test", RootCAs: ca.Pool()}, "real.test HTTP/2.0 0"},
		{"wrong CA", table.ClientTLS{ServerName: "real.test", RootCAs: proxytest.NewCA(t).Pool()}, refused},
		{"system roots", table.ClientTLS{ServerName: "real.test"}, refused},
		{"wrong hostname", table.ClientTLS{ServerName: "sni.test", RootCAs: ca.Pool()}, refused},
		{"no hostname", table.ClientTLS{RootCAs: ca.Pool()}, refused},
		{"DNS SAN", table.ClientTLS{ServerName: "sni.test", RootCAs: ca.Pool(), DNSNames: []string{"x.test", "real.test"}}, "sni.test HTTP/2.0 0"},
		{"wrong SAN", table.ClientTLS{ServerName: "real.test", RootCAs: ca.Pool(), URIs: []string{"spiffe://a/c"}}, refused},
		{"URI SAN", table.ClientTLS{ServerName: "sni.test", RootCAs: ca.Pool(), URIs: []string{"spiffe://a/b"}}, "sni.test HTTP/2.0 0"},
		{"SAN, wrong CA", table.ClientTLS{ServerName: "sni.test", RootCAs: proxytest.NewCA(t).Pool(), URIs: []string{"spiffe://a/b"}}, refused},
		{"client certificate", table.ClientTLS{ServerName: "real.test", RootCAs: ca.Pool(), Certificate: new(ca.Issue("me"))}, "real.test HTTP/2.0 1"},
		{"version", table.ClientTLS{ServerName: "real.test", RootCAs: ca.Pool(), MinVersion: tls.VersionTLS13}, refused},
	} {
		backend := o.backend()
		backend.TLS = &test.security
		equal(t, test.name, r.route(ruleTo(backend)).client().get("/").text, test.want)
	}
}

// probes is a table.HealthCheck that hands its targets to the test.
type probes struct {
	switchedHealth
	targets []table.Target
}

func (p *probes) Watch(_ *state.Lease, _ string, targets []table.Target) table.Health {
	p.targets = targets
	return p
}

func TestMirrorsAndProbesVerifyBackendsToo(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	for roots, trusted := range map[*x509.CertPool]bool{ca.Pool(): true, proxytest.NewCA(t).Pool(): false} {
		o, health := newOrigin(t, says(""), withTLS(ca.Issue("a.test"))), new(probes)
		backend := o.backend()
		backend.TLS = &table.ClientTLS{ServerName: "a.test", RootCAs: roots}
		mirrored := under("/mirrored", answer(""))
		mirrored.Filters.Mirrors = []table.Mirror{{Backend: backend, Fraction: 1}}
		serveRules(t, mirrored, tuned(backend, table.Traffic{Health: health})).client().get("/mirrored")
		eventually(t, "the mirror's try", func() bool { return o.requests.Load() == 1 || (o.accepted.Load() == 1 && o.open.Load() == 0) })
		equal(t, "mirrored", o.requests.Load() == 1, trusted)

		conn, err := health.targets[0].Dial(t.Context())
		equal(t, "probed", err == nil, trusted)
		if err == nil {
			conn.Close()
		}
	}
}

func TestALPNFallsBackToHTTP1(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	o := newOrigin(t, reflects, withTLS(ca.Issue("a.test")), func(s *httptest.Server) {
		s.TLS.NextProtos = []string{"http/1.1"}
	})
	r := serveRules(t)
	for range 3 {
		backend := o.backend()
		backend.TLS = &table.ClientTLS{ServerName: "a.test", RootCAs: ca.Pool()}
		c := r.route(ruleTo(backend)).client()
		equal(t, "protocol", c.do(c.request(http.MethodPost, "/", nil)).Header.Get("Got-Protocol"), "HTTP/1.1")
	}
	equal(t, "connections over three equal tables", o.accepted.Load(), 1)
}

func TestSurplusFromABackendIsNotTheNextResponse(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	config := &tls.Config{Certificates: []tls.Certificate{ca.Issue("a.test")}, DynamicRecordSizingDisabled: true}
	// The body ends within a second record, and is read to the byte, which leaves the surplus inside crypto/tls.
	const head = "HTTP/1.1 200 OK\r\nContent-Length: 30000\r\n\r\n"
	body := pattern(30000)
	backend := backendOf(rawOrigin(t, func(socket *net.TCPConn) {
		conn := tls.Server(socket, config)
		for in := bufio.NewReader(conn); ; {
			if _, err := http.ReadRequest(in); err != nil {
				return
			}
			fmt.Fprint(conn, head+body+"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nsurplus")
		}
	}))
	backend.TLS = &table.ClientTLS{ServerName: "a.test", RootCAs: ca.Pool()}
	equal(t, "proper responses", serveRules(t, ruleTo(backend)).client().tally(3)[body], 3)
}

func TestOnePortMixesHTTPSPassthroughAndTermination(t *testing.T) {
	t.Parallel()
	ours, theirs := proxytest.NewCA(t), proxytest.NewCA(t)
	passed := httpsListener("*.pass.test", tls.Certificate{})
	passed.Protocol, passed.TLS = table.TLS, nil
	passed.Streams = streamsTo(newOrigin(t, says("passed"), withTLS(theirs.Issue("*.pass.test"))).backend())
	passed.Streams[0].Hostnames = []string{"a.pass.test"}
	ended := httpsListener("end.test", ours.Issue("end.test"))
	ended.Protocol, ended.Streams = table.TLS, streamsTo(backendOf(rawOrigin(t, answersAtEnd)))
	r := newHarness(t, Config{}).apply(passed, ended, httpsListener("", ours.Issue("web.test"), answer("web")))

	get := func(name string, ca *proxytest.CA) *client {
		return r.clientFor(table.HTTP2, &tls.Config{ServerName: name, RootCAs: ca.Pool()})
	}
	equal(t, "passed through", get("a.pass.test", theirs).get("/").text, "passed")
	equal(t, "no route for the name", <-get("b.pass.test", theirs).start("/"), 0)
	equal(t, "HTTPS", get("web.test", ours).get("/").text, "web")

	conn := tls.Client(dial(t, r.address(443)).TCPConn, &tls.Config{ServerName: "end.test", RootCAs: ours.Pool()})
	fmt.Fprint(conn, "plain")
	check(t, conn.CloseWrite())
	equal(t, "terminated", string(must(io.ReadAll(conn))(t)), "got plain")
}
