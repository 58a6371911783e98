package policytest

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func TestBalancers(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 2)
	p := newProxy(t, web...).serve(traffic(routeA, roundRobin), traffic(routeB, "loadBalancer: {type: Random}"),
		traffic(adminRule, "timeout: {http: {requestTimeout: 0s}}, loadBalancer: {type: LeastRequest}"))
	repeats := func(path string) (n int) {
		for last, i := "", 0; i < 60; i++ {
			now := p.get(path).backend()
			if now == last {
				n++
			}
			last = now
		}
		return n
	}
	equal(t, "repeats in turn", repeats("/"), 0)
	if n := repeats("/b"); n < 5 || n > 55 {
		t.Errorf("%d of 60 random picks repeat the last", n)
	}
	p.later("/admin?status=hold")
	eventually(t, "a busy endpoint", func() bool { return web[0].held.Load()+web[1].held.Load() == 1 })
	equal(t, "requests to the idle endpoint", p.spread(20, "/admin")[web[web[0].held.Load()].address], 20)
}

func TestConsistentHash(t *testing.T) {
	t.Parallel()
	p := newProxy(t, newBackends(t, 4)...)
	for spec, header := range map[string]string{
		"type: SourceIP, tableSize: 251":                     "",
		"type: Header, header: {name: x-user}":               "x-user: ",
		"type: Headers, headers: [{name: x-a}, {name: x-b}]": "x-b: ",
		"type: Cookie, cookie: {name: id}":                   "Cookie: id=",
	} {
		p.serve(traffic(routeA, "loadBalancer: {type: ConsistentHash, consistentHash: {"+spec+"}}"))
		reached := map[string]bool{}
		for key := range 16 {
			client, headers := p, []string{fmt.Sprint(header, key)}
			if header == "" {
				client, headers = p.from(fmt.Sprint("127.0.0.", key+2)), nil
			}
			equal(t, spec+": endpoints for one key", len(client.spread(4, "/", headers...)), 1)
			reached[client.get("/", headers...).backend()] = true
		}
		equal(t, spec+": keys are spread", len(reached) > 1, true)
	}
}

func TestHashOfQueryParams(t *testing.T) {
	t.Parallel()
	p := newProxy(t, newBackends(t, 4)...).serve(traffic(routeA,
		"loadBalancer: {type: ConsistentHash, consistentHash: {type: QueryParams, queryParams: [{name: tenant}, {name: user}]}}"))
	for _, form := range []string{"/?tenant=a+b&user=%d", "/?tenant=%d&user=a+b"} {
		reached := map[string]bool{}
		for key := range 16 {
			target := fmt.Sprintf(form, key)
			first := p.get(target).backend()
			reached[first] = true
			respelt := strings.NewReplacer("?", "?page=2&", "+", "%20").Replace(target) + "&user=later"
			equal(t, "requests for "+respelt, p.spread(4, respelt)[first], 4)
		}
		equal(t, form+": keys are spread", len(reached) > 1, true)
	}
	equal(t, "requests with neither are spread", len(p.spread(40, "/?User=a")) > 1, true)
}

func TestHashCookieIsIssued(t *testing.T) {
	t.Parallel()
	p := newProxy(t, newBackends(t, 4)...).serve(traffic(routeA,
		"loadBalancer: {type: ConsistentHash, consistentHash: {type: Cookie, cookie: {name: id, ttl: 1m, attributes: {SameSite: Strict}}}}"))
	first := p.get("/")
	contains(t, "cookie", first.Header.Get("Set-Cookie"), "id=", "Max-Age=60", "SameSite=Strict")
	equal(t, "requests to the first endpoint", p.spread(8, "/", "Cookie: id="+first.Cookies()[0].Value)[first.backend()], 8)
}

func TestEndpointOverride(t *testing.T) {
	t.Parallel()
	web, stranger := newBackends(t, 3), newBackends(t, 1)[0]
	p := newProxy(t, web...).serve(traffic(routeA, "loadBalancer: {type: RoundRobin, endpointOverride: {extractFrom: [{header: x-to}]}}"))
	equal(t, "to the one named", p.spread(6, "/", "x-to: "+stranger.address+","+web[2].address)[web[2].address], 6)
	equal(t, "endpoints when none of the backend's is named", len(p.spread(6, "/", "x-to: "+stranger.address)), 3)
	equal(t, "requests to the stranger", len(stranger.seen()), 0)
}

func TestSlowStart(t *testing.T) {
	t.Parallel()
	const window = 3 * time.Second
	web, spec := newBackends(t, 2), traffic(routeA, "loadBalancer: {type: RoundRobin, slowStart: {window: 3s}}")
	p := newProxy(t, web[0]).serve(spec)
	time.Sleep(window) // for the first endpoint to be warm
	p.backends = web
	added := time.Now()
	p.serve(spec)
	if share := p.spread(100, "/")[web[1].address]; share > 45 && time.Since(added) < window/3 {
		t.Errorf("the new endpoint got %d of 100 requests at once", share)
	}
	eventually(t, "an even share", func() bool { return p.spread(40, "/")[web[1].address] == 20 })
}

func TestZoneAware(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 3)
	web[0].zone, web[1].zone, web[2].zone = "here", "there", "there"
	p := newProxy(t, web...)
	p.config.Zone = "here"
	for spec, share := range map[string][2]int{
		"":                                    {100, 100},
		"minEndpointsThreshold: 3":            {150, 250},
		"minEndpointsThreshold: 3, force: {}": {300, 300},
		"minEndpointsThreshold: 3, force: {minEndpointsInZoneThreshold: 2}": {150, 250},
		"minEndpointsThreshold: 3, force: {}, percentageEnabled: 0":         {100, 100},
	} {
		p.serve(traffic(routeA, "loadBalancer: {type: RoundRobin, zoneAware: {preferLocal: {"+spec+"}}}"))
		if local := p.spread(300, "/")[web[0].address]; local < share[0] || local > share[1] {
			t.Errorf("%s: %d of 300 stayed in the zone, want %d to %d", spec, local, share[0], share[1])
		}
	}
}

func TestCookieSessionsWorkOnEveryProxy(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 3)
	start := func(key string) *proxy {
		p := newProxy(t, web...)
		p.config.SessionKey = []byte(strings.Repeat(key, 32))
		return p.serve(traffic(routeA, roundRobin),
			backendPolicy("sessionPersistence: {sessionName: s, type: Cookie, absoluteTimeout: 1h, cookieConfig: {lifetimeType: Permanent}}"))
	}
	first := start("k").get("/")
	contains(t, "cookie", first.Header.Get("Set-Cookie"), "s=", "Max-Age=3600")
	cookie := "Cookie: s=" + first.Cookies()[0].Value
	equal(t, "requests to the same endpoint", start("k").spread(6, "/", cookie)[first.backend()], 6)
	equal(t, "endpoints under another key", len(start("x").spread(6, "/", cookie)), 3)
}

func TestHeaderSessionsExpire(t *testing.T) {
	t.Parallel()
	for _, timeout := range []string{"absoluteTimeout", "idleTimeout"} {
		p := newProxy(t, newBackends(t, 2)...)
		session := func(length string) string {
			return backendPolicy("sessionPersistence: {type: Header, sessionName: x-session, " + timeout + ": " + length + "}")
		}
		first := p.serve(traffic(routeA, roundRobin), session("1h")).want("200", "/")
		token := "x-session: " + first.Header.Get("X-Session")
		equal(t, "requests to the same endpoint", p.spread(4, "/", token)[first.backend()], 4)
		p.serve(traffic(routeA, roundRobin), session("50ms"))
		eventually(t, timeout, func() bool {
			got := p.get("/", token)
			return got.StatusCode == http.StatusOK && got.backend() != first.backend()
		})
	}
}

func TestTokensHoldNoAddress(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(backendPolicy("sessionPersistence: {type: Header, sessionName: x-session}"))
	token := p.get("/").Header.Get("X-Session")
	raw, err := base64.RawURLEncoding.DecodeString(token)
	check(t, err)
	address := netip.MustParseAddrPort(p.backends[0].address).Addr()
	for _, form := range []string{address.String(), string(address.AsSlice())} {
		if len(raw) == 0 || strings.Contains(token+string(raw), form) {
			t.Errorf("the token %q is empty or holds %q", raw, form)
		}
	}
}
