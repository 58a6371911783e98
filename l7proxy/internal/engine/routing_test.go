package engine

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func TestEqualMatchesGoToTheFirstRule(t *testing.T) {
	t.Parallel()
	exact := []table.Match{{PathKind: table.PathExact, Path: "/a"}}
	forward := ruleTo(newOrigin(t, says("backend")).backend())
	forward.Matches = exact
	redirect := &table.Rule{Name: "redirect", Matches: exact, Filters: table.Filters{Redirect: &table.Redirect{}}}
	r := serveRules(t, forward, redirect)
	equal(t, "backend first", r.client().get("/a").StatusCode, 200)
	equal(t, "redirect first", r.route(redirect, forward).client().get("/a").StatusCode, 302)
}

func TestListenersAreIsolated(t *testing.T) {
	t.Parallel()
	fallback, wild := httpListener(answer("any")), httpListener(under("/wild", answer("wild")))
	wild.Name, wild.Hostname = "wild", "*.example.com"
	c := newHarness(t, Config{}).apply(fallback, wild).client()
	equal(t, "wildcard", c.get("/wild", "Host: A.b.Example.com.:8080").text, "wild")
	equal(t, "no falling back", c.get("/", "Host: a.example.com").StatusCode, 404)
	equal(t, "bare domain", c.get("/wild", "Host: example.com").text, "any")
}

func TestWeights(t *testing.T) {
	t.Parallel()
	rule := ruleTo(newOrigin(t, says("a")).backend(), newOrigin(t, says("b")).backend(), newOrigin(t, says("never")).backend(), nil)
	for i, weight := range []uint32{70, 20, 0, 10} {
		rule.Backends[i].Weight = weight
	}
	counts := serveRules(t, rule).client().tally(200)
	between(t, "a", counts["a"], 136, 144)
	between(t, "b", counts["b"], 36, 44)
	between(t, "invalid", counts["the route has no valid backend"], 16, 24)
	equal(t, "weight zero", counts["never"], 0)
}

func TestHeaderEdits(t *testing.T) {
	t.Parallel()
	rule := ruleTo(newOrigin(t, reflects).backend())
	rule.Filters.RequestHeaders = table.HeaderEdit{
		Set:    []table.Header{{Name: "set", Value: "rule"}, {Name: "both", Value: "rule"}, {Name: "Host", Value: "edited"}},
		Add:    []table.Header{{Name: "add", Value: "a\r\nInjected: 1"}, {Name: "Content-Length", Value: "99"}},
		Remove: []string{"remove"},
	}
	rule.Filters.ResponseHeaders = table.HeaderEdit{Set: []table.Header{{Name: "out", Value: "1"}}, Remove: []string{"date"}}
	rule.Backends[0].Filters.RequestHeaders.Set = []table.Header{{Name: "both", Value: "backend"}}
	bad := under("/bad", answer(""))
	bad.Filters.ResponseHeaders.Add = []table.Header{{Name: "a: b\r\nc"}}

	c := newHarness(t, Config{Logger: quiet}).route(rule, bad).client()
	got := c.get("/", "Set: client", "Add: client", "Remove: client").Header
	for name, want := range map[string]string{
		"Got-Set": "rule", "Got-Both": "backend", "Got-Add": "client|a  Injected: 1", "Got-Remove": "",
		"Got-Injected": "", "Got-Content-Length": "", "Got-Host": "edited", "Out": "1", "Date": "",
	} {
		equal(t, name, strings.Join(got[name], "|"), want)
	}
	equal(t, "invalid name", c.get("/bad").StatusCode, 500)
}

func TestRewrites(t *testing.T) {
	t.Parallel()
	backend, r := newOrigin(t, reflects).backend(), newHarness(t, Config{})
	for _, test := range []struct{ match, value, target, want string }{
		{"/foo", "/xyz", "/foo/bar?q", "/xyz/bar?q"},
		{"/foo/", "/xyz/", "/foo/bar", "/xyz/bar"},
		{"/foo", "/xyz", "/foo", "/xyz"},
		{"/foo", "/xyz", "/foo/", "/xyz/"},
		{"/foo", "", "/foo/bar", "/bar"},
		{"/foo", "/", "/foo", "/"},
		{"/", "/xyz", "/bar", "/xyz/bar"},
		{"/foo", "/a b\r\n", "/foo", "/a%20b%0D%0A"},
	} {
		rule := ruleTo(backend)
		rule.Matches = []table.Match{{Path: "/other/prefix"}, {Path: test.match}}
		rule.Filters.Rewrite = &table.Rewrite{Path: &table.PathEdit{Prefix: true, Value: test.value}}
		equal(t, fmt.Sprint(test), r.route(rule).client().get(test.target).Header.Get("Got-Target"), test.want)
	}
	rule := ruleTo(backend)
	rule.Backends[0].Filters.Rewrite = &table.Rewrite{Hostname: "inner", Path: &table.PathEdit{Value: "/whole"}}
	got := r.route(rule).client().get("/a/b?q", "Host: outer").Header
	equal(t, "host and full path", got.Get("Got-X-Forwarded-Host")+" "+got.Get("Got-Host")+got.Get("Got-Target"), "outer inner/whole?q")
}

func TestRedirects(t *testing.T) {
	t.Parallel()
	r := serveRules(t)
	_, port, _ := strings.Cut(r.address(80), ":")
	for want, redirect := range map[string]table.Redirect{
		"302 http://a:" + port + "/old/x?q": {},
		"301 https://a/old/x?q":             {Status: 301, Scheme: "https"},
		"308 https://b:8443/old/x?q":        {Status: 308, Scheme: "https", Hostname: "b", Port: 8443},
		"302 http://a/new/x?q":              {Port: 80, Path: &table.PathEdit{Prefix: true, Value: "/new"}},
		"302 http://a:443/new?q":            {Port: 443, Path: &table.PathEdit{Value: "/new"}},
	} {
		rule := under("/old", &table.Rule{Filters: table.Filters{Redirect: &redirect}})
		got := r.route(rule).client().get("/old/x?q", "Host: a:1234")
		equal(t, "redirect", fmt.Sprint(got.StatusCode, " ", got.Header.Get("Location")), want)
	}
}

func TestMirrors(t *testing.T) {
	t.Parallel()
	copies := make(chan string, 1)
	whole := newOrigin(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		copies <- r.RequestURI + r.Header.Get("Tag") + string(body)
	})
	rule := ruleTo(newOrigin(t, reflects).backend())
	rule.Filters.Mirrors = []table.Mirror{
		{Backend: whole.backend(), Fraction: 1},
		{Backend: backendOf(refusingEndpoint(t)), Fraction: 1},
	}
	c := serveRules(t, rule).client()
	for _, size := range []int{0, 10, 2 << 20, 100_000} {
		body := pattern(size)
		equal(t, "original", c.do(c.request(http.MethodPost, "/p?q", unsized(body), "Tag: t")).text, body)
		if size < 1<<20 {
			equal(t, "copy", receive(t, "the copy", copies), "/p?qt"+body)
		}
	}
	equal(t, "copies", whole.requests.Load(), 3)
}

func TestMirrorFractionAndStuckMirror(t *testing.T) {
	t.Parallel()
	stuck := newOrigin(t, hangs)
	rule := answer("ok")
	rule.Filters.Mirrors = []table.Mirror{{Backend: stuck.backend(), Fraction: 0.25}}
	equal(t, "answers", serveRules(t, rule).client().tally(400)["ok"], 400)
	eventually(t, "copies", func() bool { return stuck.requests.Load() >= 50 })
	between(t, "copies", int(stuck.requests.Load()), 50, 155)
	stuck.Config.Close()
}

func TestCORS(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Access-Control-Allow-Origin", "*") })
	rule := ruleTo(o.backend())
	rule.Filters.CORS = &table.CORS{
		AllowOrigins: []string{"https://a.test", "https://*.b.test"}, AllowMethods: []string{"GET", "PUT"},
		AllowHeaders: []string{"*"}, ExposeHeaders: []string{"x"}, AllowCredentials: true, MaxAge: time.Hour,
	}
	c := serveRules(t, rule).client()
	got := c.do(c.request(http.MethodOptions, "/", nil,
		"Origin: https://x.y.b.test", "Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: p, q")).Header
	for name, want := range map[string]string{
		"Allow-Origin": "https://x.y.b.test", "Allow-Methods": "GET, PUT", "Allow-Headers": "p, q",
		"Expose-Headers": "x", "Allow-Credentials": "true", "Max-Age": "3600",
	} {
		equal(t, name, got.Get("Access-Control-"+name), want)
	}
	equal(t, "preflights forwarded", o.requests.Load(), 0)
	for origin, allowed := range map[string]bool{
		"https://a.test": true, "https://a.test:443": true, "https://a.test:444": false, "http://a.test": false,
		"https://b.test": false, "https://xb.test": false, "https://x.b.test.other": false, "null": false,
	} {
		got := c.get("/", "Origin: "+origin).Header
		equal(t, origin, strings.Join(got["Access-Control-Allow-Origin"], ""), map[bool]string{true: origin}[allowed])
		equal(t, "Vary", got.Get("Vary"), "Origin")
	}
}
