package attribute

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func request(t *testing.T) *message.Request {
	peer := []*x509.Certificate{proxytest.NewCA(t).Issue("client.test", "spiffe://test/client").Leaf}
	req := &message.Request{
		Method: "POST", Version: message.HTTP2, Host: []byte("shop.test"), Path: []byte("/a"), Query: []byte("b=c"), ContentLength: 7,
		Client: netip.MustParseAddr("2001:db8::1"), Start: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC),
		Conn: &message.Conn{
			ID: 9, Remote: netip.MustParseAddrPort("192.0.2.1:5000"), Local: netip.MustParseAddrPort("192.0.2.2:443"),
			TLS: &tls.ConnectionState{Version: tls.VersionTLS13, ServerName: "sni.test", PeerCertificates: peer, VerifiedChains: [][]*x509.Certificate{peer}},
		},
	}
	for name, value := range map[string]string{"X-Request-Id": "id", "Referer": "there", "User-Agent": "agent"} {
		req.Header.Add(name, value)
	}
	return req
}

func TestEveryAttributeByNameAndInCEL(t *testing.T) {
	catalog, req := NewCatalog(nil), request(t)
	values := map[string]string{
		"request.id": "id", "request.time": "2030-01-02T03:04:05Z", "request.protocol": "HTTP/2", "request.scheme": "https",
		"request.host": "shop.test", "request.method": "POST", "request.path": "/a?b=c", "request.url_path": "/a", "request.query": "b=c",
		"request.size": "7", "request.headers.referer": "there", "request.referer": "there", "request.useragent": "agent",
		"source.address": "[2001:db8::1]:5000", "source.port": "5000", "source.remote_address": "2001:db8::1",
		"destination.address": "192.0.2.2:443", "destination.port": "443",
		"connection.id": "9", "connection.mtls": "true", "connection.requested_server_name": "sni.test", "connection.tls_version": "TLSv1.3",
		"connection.subject_peer_certificate": "CN=client.test", "connection.dns_san_peer_certificate": "client.test",
		"connection.uri_san_peer_certificate": "spiffe://test/client",
	}
	if len(values) != len(builtIn) {
		t.Errorf("%d attributes are tested, of %d", len(values), len(builtIn))
	}
	for name, want := range values {
		for _, compile := range []func(string) (Getter, error){catalog.Get, catalog.Expression} {
			get, err := compile(name)
			if err != nil {
				t.Fatal(err)
			}
			got, ok := get(req)
			req.Meter.Rest()
			if !ok || string(got) != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	}
}

func holds(t *testing.T, source string, req *message.Request) bool {
	t.Helper()
	condition, err := NewCatalog(nil).Predicate(source)
	if err != nil {
		t.Fatal(err)
	}
	defer req.Meter.Rest()
	return condition(req)
}

func TestAnUnverifiedCertificateNamesNobody(t *testing.T) {
	req := request(t)
	req.Conn.TLS.VerifiedChains = nil
	if !holds(t, "!connection.mtls && !has(connection.subject_peer_certificate)", req) {
		t.Error("its subject was believed")
	}
}

func TestACostlyExpressionIsRefused(t *testing.T) {
	nested := func(depth int) string {
		return strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(i, ", depth) + "request.size >= 0" + strings.Repeat(")", depth)
	}
	if !holds(t, nested(2), request(t)) {
		t.Error("a hundred steps did not finish")
	}
	if _, err := NewCatalog(nil).Predicate(nested(12)); err == nil || !strings.Contains(err.Error(), "simplify") {
		t.Errorf("a million million steps gave %v", err)
	}
}

func TestUnsuppliedAttributesAreNamed(t *testing.T) {
	catalog := NewCatalog(map[string]string{"auth.identity.user": "x-user"})
	for source, want := range map[string]string{
		"auth.identity.group == 'a'": "auth.identity.group", "metadata.filter_metadata['a.b'].c == 1": `metadata.filter_metadata.a\.b.c`,
		"request.methd == 'GET'": "request.methd", "filter_state[request.host] == 1": "filter_state",
	} {
		_, err := catalog.Predicate(source)
		if unsupplied, ok := errors.AsType[*UnsuppliedError](err); !ok || unsupplied.Name != want {
			t.Errorf("%s: got %v, want %s named", source, err, want)
		}
	}
}
