package engine

import (
	"fmt"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// forwardedAs returns the target that a reflecting backend was asked for, or else the status.
func (r *harness) forwardedAs(target string) string {
	r.t.Helper()
	w := r.wire()
	defer w.Close()
	got := w.send("GET " + target + " HTTP/1.1\r\nHost: a\r\n\r\n").reply()
	if seen := got.Header.Get("Got-Target"); seen != "" {
		return seen
	}
	return fmt.Sprint(got.StatusCode)
}

func forbidden(match table.Match) *table.Rule {
	return &table.Rule{Name: "guard", Matches: []table.Match{match}, Respond: &table.DirectResponse{Status: 403}}
}

func TestEscapedSlashesAndParametersArriveAsWritten(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, reflects), func(rule *table.Rule) { under("/api", rule) })
		for _, target := range []string{
			"/api/v4/projects/team%2Fapp", "/api/team%2fapp/x?q=%2F", "/api/a%5Cb", "/api/a%252Fb", "/api/https:%2F%2Fa.test%2F",
			"/api/cart;jsessionid=1", "/api;v=1/cart;a;b/", "/api/a%3Bb", "/api/;a",
		} {
			equal(t, target, c.get(target).Header.Get("Got-Target"), target)
		}
	})
}

func TestPrefixRewritesKeepTheRestAsWritten(t *testing.T) {
	t.Parallel()
	backend, r := newOrigin(t, reflects).backend(), newHarness(t, Config{})
	for _, test := range []struct{ match, value, target, want string }{
		{"/api", "/v4", "/api/team%2Fapp", "/v4/team%2Fapp"},
		{"/api", "/", "/api/team%2fapp;a", "/team%2fapp;a"},
		{"/", "/v4", "/team%2Fapp", "/v4/team%2Fapp"},
		{"/api", "/v4", "/api;a/b", "/v4;a/b"},
		{"/api/v3", "/v4", "/api;a/v3/b;c", "/v4/b;c"},
		{"/api", "/v4", "/;a/api/b", "/v4/b"},
		{"/a:b", "/v4", "/a%3ab/c%3ad", "/v4/c%3ad"},
		{"/api", "/v4", "/api/..%2Fsecret", "400"},
		{"/api", "/v4", "/api/..;/secret", "400"},
		{"/api", "/v4", "/api;%2F..%2Fsecret", "400"},
	} {
		rule := under(test.match, ruleTo(backend))
		rule.Filters.Rewrite = &table.Rewrite{Path: &table.PathEdit{Prefix: true, Value: test.value}}
		equal(t, fmt.Sprint(test), r.route(rule).forwardedAs(test.target), test.want)
	}
}

func TestNoSpellingOfAPathPassesItsGuard(t *testing.T) {
	t.Parallel()
	open := ruleTo(newOrigin(t, reflects).backend())
	r := serveRules(t, open, forbidden(table.Match{Path: "/admin"}))
	for target, want := range map[string]string{
		"/admin;a": "403", "/admin;a/x": "403", "/admin;": "403", "/;a/admin": "403", "/%61dmin;a": "403", "/admin/a%2Fb": "403",
		`/x\..\admin`: "403", "/x;a/../admin": "403",

		"/x/..;/admin": "400", "/x/..;a/admin": "400", "/.;/admin": "400", "/x/%2e%2e;/admin": "400", "/x/..%3B/admin": "400",
		"/admin%2Fx": "400", "/admin%2fx": "400", "/admin%5Cx": "400", "/%2Fadmin": "400", "/admin%3Ba": "400", "/;%2Fadmin": "400",
		"/x%2F..%2Fadmin": "400", "/x%5C..%5Cadmin": "400", "/x/%2e%2e%2fadmin": "400", "/x;%2F..%2Fadmin": "400",

		"/administrator;a": "/administrator;a", "/x;/admin": "/x;/admin", "/x%2Fadmin": "/x%2Fadmin", "/x?/..;/admin": "/x?/..;/admin",
	} {
		equal(t, target, r.forwardedAs(target), want)
	}
	for _, guard := range []table.Match{
		{Path: "/a/b:c"},
		{PathKind: table.PathExact, Path: "/a/b:c"},
		{PathKind: table.PathRegexp, PathRegexp: must(table.WholeRegexp("", "/a/b:[a-z]"))(t)},
	} {
		r.route(open, forbidden(guard))
		for _, target := range []string{"/a/b:c", "/a;x/b:c", "/a/b:c;x", "/a/;x/b:c", "/a%2Fb:c", "/a/b%3Ac", "/a/b%3ac;x", "/a%3Bx/b:c"} {
			if got := r.forwardedAs(target); got != "400" && got != "403" {
				t.Errorf("%s, with a guard of kind %d: got %s", target, guard.PathKind, got)
			}
		}
	}
}

func TestAnUnderscoreIsDroppedOnlyWhereItCouldDeceive(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, reflects), func(rule *table.Rule) {
			rule.Filters.RequestHeaders = table.HeaderEdit{
				Set: []table.Header{{Name: "X-Set", Value: "proxy"}}, Add: []table.Header{{Name: "X-Added", Value: "proxy"}},
				Remove: []string{"Remote-User"},
			}
		})
		arrives := map[string]bool{
			"X-Trace_id": true, "Api_key": true, "X-Twin-A": true,
			"X_twin_a": false, "X-Twin_a": false, "X_set": false, "X_added": false, "Remote_user": false,
			"X_real_ip": false, "X-Forwarded_for": false, "X_forwarded_proto": false, "Content_length": false, "Transfer_encoding": false,
		}
		var fields []string
		for name := range arrives {
			fields = append(fields, name+": client")
		}
		got := c.get("/", fields...)
		equal(t, "status", got.StatusCode, 200)
		for name, want := range arrives {
			equal(t, name+" arrives", got.Header.Get("Got-"+name) == "client", want)
		}
	})
}
