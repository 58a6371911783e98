package engine

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// logsInConnections takes "<scheme> hello" and then "<scheme> <user>" on one connection, which is that user's from then on.
func logsInConnections() http.HandlerFunc {
	var steps sync.Map // by connection
	return func(w http.ResponseWriter, r *http.Request) {
		_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		step, _ := steps.Load(r.RemoteAddr)
		if token == "hello" || token != "" && step == "hello" {
			step = token
			steps.Store(r.RemoteAddr, step)
		}
		if step == nil || step == "hello" {
			http.Error(w, "who?", http.StatusUnauthorized)
			return
		}
		fmt.Fprint(w, step)
	}
}

func (c *client) logIn(scheme, user string, fields ...string) {
	c.t.Helper()
	equal(c.t, "challenge", c.get("/", append(fields, "Authorization: "+scheme+" hello")...).StatusCode, 401)
	equal(c.t, "login", c.get("/", append(fields, "Authorization: "+scheme+" "+user)...).text, user)
}

func TestALoginStaysWithItsClient(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		for _, scheme := range []string{"NTLM", "Negotiate", "ntlm"} {
			backend := newOrigin(t, logsInConnections()).backend()
			backend.Protocol = protocols.back
			r := serveRules(t, ruleTo(backend))
			ann, bob, stranger := r.clientFor(protocols.front, nil), r.clientFor(protocols.front, nil), r.clientFor(protocols.front, nil)
			equal(t, "before any login", stranger.get("/").StatusCode, 401)
			ann.logIn(scheme, "ann")
			equal(t, "after a login", stranger.get("/").StatusCode, 401)
			bob.logIn(scheme, "bob")
			equal(t, "users", ann.get("/").text+" "+bob.get("/").text, "ann bob")
			equal(t, "a new client", r.clientFor(protocols.front, nil).get("/").StatusCode, 401)
		}
	})
}

func TestALoginKeepsToOneEndpoint(t *testing.T) {
	t.Parallel()
	pair := func() *table.Backend {
		return backendOf(newOrigin(t, logsInConnections()).endpoint(), newOrigin(t, logsInConnections()).endpoint())
	}
	for _, backends := range [][]*table.Backend{{pair()}, {pair(), pair()}} {
		for _, algorithm := range []table.Algorithm{table.LeastRequest, table.RoundRobin, table.Random, table.Maglev} {
			rule := ruleTo(backends...)
			rule.Traffic = &table.Traffic{Balancer: table.Balancer{Algorithm: algorithm, Hash: table.Hash{TableSize: 101}}}
			r := serveRules(t, rule)
			for _, protocol := range []table.BackendProtocol{table.HTTP1, table.HTTP2} {
				c := r.clientFor(protocol, nil)
				c.logIn("NTLM", "ann")
				equal(t, fmt.Sprint("answers to the user, by algorithm ", algorithm), c.tally(8)["ann"], 8)
				equal(t, fmt.Sprint("answers to another, by algorithm ", algorithm), r.client().tally(8)["ann"], 0)
			}
		}
	}
}

func TestUsersBehindATrustedProxyShareNoLogin(t *testing.T) {
	t.Parallel()
	r := newHarness(t, Config{TrustedProxies: []netip.Prefix{netip.PrefixFrom(loopback, 32)}})
	c := r.route(ruleTo(newOrigin(t, logsInConnections()).backend())).client()
	c.logIn("Negotiate", "ann", "X-Forwarded-For: 192.0.2.1")
	equal(t, "another user", c.get("/", "X-Forwarded-For: 192.0.2.2").StatusCode, 401)
	equal(t, "the same user", c.get("/", "X-Forwarded-For: 192.0.2.1").text, "ann")
}

func TestALoggedInConnectionClosesWhenItsClientHasGone(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, logsInConnections())
	for _, protocol := range []table.BackendProtocol{table.HTTP1, table.HTTP2} {
		c := protocols{t, protocol, protocol}.connect(o)
		c.logIn("NTLM", "ann")
		eventually(t, "the client to hang up", func() bool {
			c.http.CloseIdleConnections()
			return c.get("/").StatusCode == 401
		})
	}
	eventually(t, "only the shared connections to be left", func() bool { return o.open.Load() == 2 })
}

func TestOtherCredentialsShareConnections(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, says("ok"))
	r := serveRules(t, ruleTo(o.backend()))
	for _, credentials := range []string{"Basic YTpi", "Bearer ntlm"} {
		equal(t, credentials, r.client().get("/", "Authorization: "+credentials).text, "ok")
	}
	equal(t, "backend connections", o.accepted.Load(), 1)
}
