package engine

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// named starts an origin for each letter, which answers with that letter.
func named(t *testing.T, letters string) (endpoints []table.Endpoint) {
	for _, letter := range letters {
		endpoints = append(endpoints, newOrigin(t, says(string(letter))).endpoint())
	}
	return endpoints
}

func balanced(balancer table.Balancer, endpoints ...table.Endpoint) *table.Rule {
	rule := ruleTo(&table.Backend{Name: "backend", Endpoints: slices.Clone(endpoints)})
	rule.Traffic = &table.Traffic{Balancer: balancer}
	return rule
}

func reached(counts map[string]int) string { return strings.Join(slices.Sorted(maps.Keys(counts)), "") }

var roundRobin = table.Balancer{Algorithm: table.RoundRobin}

func TestRoundRobinKeepsItsTurnAcrossTables(t *testing.T) {
	t.Parallel()
	endpoints, r, order := named(t, "abc"), serveRules(t), ""
	for range 6 {
		order += r.route(balanced(roundRobin, endpoints...)).client().get("/").text
	}
	equal(t, "order", order, "abcabc")
}

func TestRandom(t *testing.T) {
	t.Parallel()
	counts := serveRules(t, balanced(table.Balancer{Algorithm: table.Random}, named(t, "ab")...)).client().tally(200)
	between(t, "a", counts["a"], 55, 145)
}

func TestLeastRequestAvoidsABusyEndpoint(t *testing.T) {
	t.Parallel()
	busy := newOrigin(t, failsFirst(1, hangs))
	r := serveRules(t, ruleTo(busy.backend()))
	c := r.client()
	c.start("/")
	eventually(t, "the request", func() bool { return busy.requests.Load() == 1 })
	r.route(balanced(table.Balancer{}, append(named(t, "a"), busy.endpoint())...))
	equal(t, "requests to the idle one", c.tally(20)["a"], 20)
}

func TestDrainingEndpointsAreALastResort(t *testing.T) {
	t.Parallel()
	endpoints := named(t, "ab")
	endpoints[0].Draining = true
	r := serveRules(t, balanced(roundRobin, endpoints...))
	equal(t, "with a ready one", reached(r.client().tally(6)), "b")
	equal(t, "alone", reached(r.route(balanced(roundRobin, endpoints[0])).client().tally(2)), "a")
}

func TestMaglevMovesFewKeys(t *testing.T) {
	t.Parallel()
	endpoints, byHeader := named(t, "abcd"), table.Balancer{Algorithm: table.Maglev, Hash: table.Hash{Headers: []string{"user"}}}
	owners := func(endpoints ...table.Endpoint) (letters string) {
		c := serveRules(t, balanced(byHeader, endpoints...)).client()
		for user := range 200 {
			letters += c.get("/", fmt.Sprint("User: ", user)).text
		}
		return letters
	}
	before := owners(endpoints...)
	between(t, "keys on d", strings.Count(before, "d"), 20, 85)
	slices.Reverse(endpoints)
	equal(t, "another proxy, given another order", owners(endpoints...), before)
	moved := 0
	for i, now := range []byte(owners(endpoints[1:]...)) {
		if before[i] != 'd' && before[i] != now {
			moved++
		}
	}
	between(t, "keys that moved without need", moved, 0, 6)
}

func TestHashBySourceAndCookie(t *testing.T) {
	t.Parallel()
	endpoints := named(t, "abc")
	hashing := func(hash table.Hash) *client {
		return serveRules(t, balanced(table.Balancer{Algorithm: table.Maglev, Hash: hash}, endpoints...)).client()
	}
	equal(t, "endpoints for one address", len(hashing(table.Hash{SourceIP: true}).tally(20)), 1)
	equal(t, "endpoints without a key", reached(hashing(table.Hash{Cookie: &table.HashCookie{Name: "k"}}).tally(80)), "abc")

	c := hashing(table.Hash{Cookie: &table.HashCookie{Name: "k", TTL: new(time.Minute), Attributes: []table.Header{{Name: "SameSite", Value: "Strict"}}}})
	first := c.get("/")
	cookie := first.Cookies()[0]
	equal(t, "attributes", fmt.Sprint(cookie.MaxAge, cookie.SameSite), fmt.Sprint(60, http.SameSiteStrictMode))
	equal(t, "endpoints with the cookie", reached(c.tally(20, "Cookie: a=b; k="+cookie.Value)), first.text)
}

func TestSlowStart(t *testing.T) {
	t.Parallel()
	const window = 3 * time.Second
	endpoints, slow := named(t, "ab"), table.Balancer{Algorithm: table.RoundRobin, SlowStart: window}
	r := serveRules(t, balanced(slow, endpoints[0]))
	time.Sleep(window) // a must have come of age
	began := time.Now()
	c := r.route(balanced(slow, endpoints...)).client()
	if early := c.tally(100)["b"]; time.Since(began) < window/5 {
		between(t, "requests to the newcomer", early, 0, 33)
	}
	eventually(t, "an even share", func() bool { return c.tally(20)["b"] == 10 })
}

func TestZones(t *testing.T) {
	t.Parallel()
	endpoints := named(t, "abcd")
	for i, zone := range []string{"here", "there", "there", "there"} {
		endpoints[i].Zone = zone
	}
	r := newHarness(t, Config{Zone: "here"})
	for name, test := range map[string]struct {
		zone      table.ZonePreference
		low, high int
	}{
		"forced":           {table.ZonePreference{Percent: 100, Force: true, MinLocalEndpoints: 1}, 400, 400},
		"half a share":     {table.ZonePreference{Percent: 100}, 145, 255},
		"too few to force": {table.ZonePreference{Percent: 100, Force: true, MinLocalEndpoints: 2}, 145, 255},
		"too few in all":   {table.ZonePreference{Percent: 100, Force: true, MinEndpoints: 6}, 100, 100},
		"for no requests":  {table.ZonePreference{Force: true}, 100, 100},
	} {
		c := r.route(balanced(table.Balancer{Algorithm: table.RoundRobin, Zone: &test.zone}, endpoints...)).client()
		between(t, name, c.tally(400)["a"], test.low, test.high)
	}
}

func TestOverrideReachesOnlyTheBackendsOwnEndpoints(t *testing.T) {
	t.Parallel()
	endpoints := named(t, "abx")
	c := serveRules(t, balanced(table.Balancer{Algorithm: table.RoundRobin, OverrideHeaders: []string{"to"}}, endpoints[:2]...)).client()
	equal(t, "own", reached(c.tally(4, fmt.Sprintf("To: junk, %s, %s", endpoints[2].Address, endpoints[1].Address))), "b")
	equal(t, "foreign", reached(c.tally(4, "To: "+endpoints[2].Address.String())), "ab")
}

// switchedHealth is a table.HealthCheck that a test controls.
type switchedHealth struct {
	down     [4]atomic.Bool
	outcomes chan string
}

func (h *switchedHealth) Watch(*state.Lease, string, []table.Target) table.Health { return h }
func (h *switchedHealth) Healthy(target int) bool                                 { return !h.down[target].Load() }
func (h *switchedHealth) Observe(target, status int, failure message.Failure) {
	if h.outcomes != nil {
		h.outcomes <- fmt.Sprint(target, " ", status, failure)
	}
}

func TestHealthAndPanic(t *testing.T) {
	t.Parallel()
	endpoints, health := named(t, "abcd"), new(switchedHealth)
	judged := func(threshold int) *client {
		rule := balanced(roundRobin, endpoints...)
		rule.Traffic.Health, rule.Traffic.PanicThreshold = health, threshold
		return serveRules(t, rule).client()
	}
	panicky, calm := judged(50), judged(0)
	for i, want := range []string{"bcd bcd", "cd cd", "abcd d", "abcd no healthy upstream"} {
		health.down[i].Store(true)
		equal(t, "reached", reached(panicky.tally(8))+" "+reached(calm.tally(8)), want)
	}
}

func TestHealthHearsOfEveryTry(t *testing.T) {
	t.Parallel()
	health := &switchedHealth{outcomes: make(chan string, 2)}
	rule := balanced(roundRobin, refusingEndpoint(t), newOrigin(t, answersStatus(418)).endpoint())
	rule.Traffic.Health = health
	withRetries(rule)
	serveRules(t, rule).client().get("/")
	equal(t, "outcomes", <-health.outcomes+", "+<-health.outcomes, "0 0connect_failed, 1 418")
}

func TestSessions(t *testing.T) {
	t.Parallel()
	endpoints := named(t, "abc")
	sticky := func(name string, endpoints ...table.Endpoint) *table.Rule {
		rule := under(name, balanced(roundRobin, endpoints...))
		rule.Session = &table.Session{Name: "s", Permanent: true, AbsoluteTimeout: time.Hour}
		return rule
	}
	shared := Config{SessionKey: []byte("key")}
	r := newHarness(t, shared).route(sticky("/", endpoints...), sticky("/other", endpoints[1:]...))
	c := r.client()
	first := c.get("/")
	cookie := "Cookie: s=" + first.Cookies()[0].Value
	equal(t, "Max-Age", first.Cookies()[0].MaxAge, 3600)
	equal(t, "same proxy", reached(c.tally(6, cookie)), "a")
	equal(t, "cookies while the session holds", len(c.get("/", cookie).Cookies()), 0)
	equal(t, "proxy with the same key", reached(newHarness(t, shared).route(sticky("/", endpoints...)).client().tally(6, cookie)), "a")
	equal(t, "proxy with another key", reached(serveRules(t, sticky("/", endpoints...)).client().tally(6, cookie)), "abc")
	equal(t, "altered token", reached(c.tally(6, cookie[:25]+"AAAAAAAA"+cookie[33:])), "abc")

	both := "Cookie: s=" + c.get("/other", cookie).Cookies()[0].Value
	equal(t, "two rules with one cookie name", reached(c.tally(6, both))+c.get("/other", both).text+c.get("/other", both).text, "abb")

	drained := sticky("/", table.Endpoint{Address: endpoints[0].Address, Draining: true}, endpoints[1])
	drained.Backends = append(drained.Backends, table.BackendRef{Weight: 1, Backend: backendOf(endpoints[2])})
	drained.Backends[0].Weight = 0
	r.route(drained)
	equal(t, "draining and at weight zero", reached(c.tally(6, cookie))+reached(c.tally(6)), "ac")

	r.route(sticky("/", endpoints[1:]...))
	moved := c.get("/", cookie)
	equal(t, "after its endpoint has gone", reached(c.tally(6, "Cookie: s="+moved.Cookies()[0].Value)), moved.text)
}

func TestSessionsExpire(t *testing.T) {
	t.Parallel()
	const limit = time.Second
	endpoints := named(t, "ab")
	for name, session := range map[string]table.Session{"absolute": {AbsoluteTimeout: limit, IdleTimeout: time.Hour}, "idle": {IdleTimeout: limit}} {
		rule := balanced(roundRobin, endpoints...)
		session.Name, session.Header = "Session", true
		rule.Session = &session
		c, began := serveRules(t, rule).client(), time.Now()
		token := c.get("/").Header.Get("Session")
		eventually(t, "the "+name+" timeout", func() bool {
			got := c.get("/", "Session: "+token)
			if name == "absolute" {
				token = got.Header.Get("Session")
			}
			return got.text == "b"
		})
		equal(t, "lasted", time.Since(began) >= limit-time.Millisecond, true)
	}
}
