package attribute

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func TestAnExpressionThatALargeRequestWouldBlowUpIsRefused(t *testing.T) {
	const constant = "give it a constant argument"
	doubled := "optional.of(request.path)" + strings.Repeat(".optMap(p, p + p + p + p + p)", 3)
	for source, want := range map[string]string{
		"request.path.replace('a', request.path).size() > 0":                                        "replace could take",
		"request.path.replace('', request.query, 1000) != ''":                                       constant,
		"dyn(request).path.replace('a', request.headers['x']) != ''":                                constant,
		"request.path" + strings.Repeat(".replace('a', 'aaaaaaaa')", 3) + " != ''":                  constant,
		"request.path.split('').join(request.path) != ''":                                           "join could take",
		"request.path.split('').map(c, request.path).size() > 0":                                    "a loop could take",
		"request.headers.map(h, request.path).join() != ''":                                         constant,
		"'%s'.format([request.path.split('')]) != ''":                                               "format could take",
		"request.path.indexOf(request.query) > 0":                                                   "indexOf could take",
		strings.Repeat("request.path + ", 70) + "'' != ''":                                          "+ could take",
		doubled + ".hasValue()":                                                                     constant,
		strings.Repeat("strings.quote(", 5) + "request.path" + strings.Repeat(")", 5) + " != ''":    constant,
		"request.path.split('').all(a, request.path.split('').all(b, a == b))":                      "use fewer loops",
		"request.headers.all(a, request.headers.all(b, request.headers.all(c, request.path != c)))": "use fewer loops",
		"[1].map(a, {a: a}).size() > 0":                                                             "use a list",
		"request.path.matches(request.query)":                                                       "a quoted string",
		"request.path.matches('a' + 'b')":                                                           "a quoted string",
		"request.path.matches('" + strings.Repeat("(?:.*){1000}", 80) + "')":                        "instructions",
	} {
		if _, err := NewCatalog(nil).Predicate(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want an error with %q", source, err, want)
		}
	}
}

func TestOrdinaryExpressionsAreAccepted(t *testing.T) {
	req := request(t)
	req.Header.Add("X-Groups", "dev, Ops")
	for _, source := range []string{
		"request.method in ['PUT', 'POST'] && request.url_path.startsWith('/a') && !request.host.endsWith('.internal')",
		"request.url_path.split('/')[1] == 'a'",
		"request.url_path.split('/').exists(part, part == 'a')",
		"request.url_path.replace('/', '::') == '::a'",
		"request.url_path.substring(request.url_path.lastIndexOf('/')) == '/a'",
		"request.url_path.matches('^/(a|v[0-9]+/users/[0-9a-f]{32})$')",
		"request.host + request.path + request.method == 'shop.test/a?b=cPOST'",
		"'%s %s'.format([request.method, request.url_path]) == 'POST /a'",
		"[request.method, request.host].join('@') == 'POST@shop.test'",
		"queryMap(request.query).b == 'c' && queryMap(request.query).exists(key, key == 'b')",
		"request.headers[?'x-plan'].orValue('free') == 'free'",
		"request.headers.exists(name, name.startsWith('x-') && request.headers[name].contains('dev'))",
		"request.headers.filter(name, name.startsWith('x-')).size() == 2",
		"'dev' in request.headers['x-groups'].split(',')",
		"request.headers['x-groups'].split(',').exists(group, group.trim().lowerAscii() == 'ops')",
		"request.headers['x-groups'].split(',').exists(group, group in ['dev', 'admin'])",
		"'Ops' in request.headers['x-groups'].split(',').map(group, group.trim())",
		"['/a', '/b'].exists(prefix, request.path.startsWith(prefix))",
		"request.time.getHours() == 3 && string(source.port) == '5000'",
	} {
		condition, err := NewCatalog(nil).Predicate(source)
		if err != nil {
			t.Errorf("%s: %v", source, err)
		} else if !condition(req) {
			t.Errorf("%s is false", source)
		}
		req.Meter.Rest()
	}
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAChainThatTheParserWouldDoubleIsRefusedUnparsed(t *testing.T) {
	holds(t, "request.headers[?'a'].optMap(a, a.trim()).hasValue()", request(t))
	for _, link := range []string{".optMap(a, a)", ".optFlatMap(a, optional.of(a))"} {
		var err error
		took := allocatedBy(func() {
			_, err = NewCatalog(nil).Predicate("optional.of(1)" + strings.Repeat(link, 15) + ".hasValue()")
		})
		if err == nil || !strings.Contains(err.Error(), "simplify") || took > 1<<20 {
			t.Errorf("%s: got %v, after %d bytes", link, err, took)
		}
	}
}

func TestWhatIsAcceptedTakesLittleMemoryOnALargeRequest(t *testing.T) {
	for _, source := range []string{
		"request.path.replace('a', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa') != ''",
		"request.path.split('').join('--------') != ''",
		"request.path.split('').map(c, c).size() > 0",
		"request.path.split('').exists(c, c == 'z')",
		strings.Repeat("request.path + ", 40) + "'' != ''",
		"request.headers.exists(name, (request.path + name).upperAscii() == '')",
		"request.query.format([1.0]) != ''",
		"request.headers['x-format'].format([1.0]) != ''",
		"request.path.matches('(a|b)*a(a|b){500}z')",
	} {
		condition, err := NewCatalog(nil).Predicate(source)
		if err != nil {
			t.Errorf("%s: %v", source, err)
			continue
		}
		req := &message.Request{Conn: new(message.Conn), Path: []byte("/" + strings.Repeat("a", 59_000)), Query: []byte("%.99999999f")}
		req.Header.Add("x-format", "%.99999999e")
		for i := range 200 {
			req.Header.Add(fmt.Sprint("x-", i), "1")
		}
		if got := allocatedBy(func() { condition(req) }); got > 2*MaxValue {
			t.Errorf("%.100s allocated %d bytes", source, got)
		}
		req.Meter.Rest()
	}
}

func TestASlowFunctionIsNotGivenALongText(t *testing.T) {
	for source, longest := range map[string]int{
		"request.path.split('').join('') == ''":                                   maxText / elementBytes,
		"request.path.substring(0, 1) == ''":                                      maxText,
		"request.path.replace('z', 'bb') == ''":                                   maxText,
		"request.path.replace('z', '" + strings.Repeat("b", 16) + "' + '') == ''": maxText / 2,
		"request.path.indexOf('z') > 0":                                           maxText,
		"request.path.split('/').size() == 0":                                     maxText,
		"request.path.lowerAscii() == '' && false || request.path == ''":          maxText,
		"strings.quote(request.path) == ''":                                       maxText,
		"'z' in queryMap(request.path)":                                           maxText,
	} {
		condition, err := NewCatalog(nil).Predicate(source)
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		for length, counted := range map[int]bool{longest: false, longest + 1: true} {
			req := &message.Request{Conn: new(message.Conn), Path: []byte("/" + strings.Repeat("a", length-1))}
			if got := condition(req); got != counted {
				t.Errorf("%s is %t for a path of %d bytes", source, got, length)
			}
			req.Meter.Rest()
		}
	}
}

func TestAnExpressionPaysForTheMemoryThatItKeeps(t *testing.T) {
	for _, source := range []string{
		"request.method == 'GET'",
		"request.headers.exists(h, h.startsWith('x-') && request.headers[h].matches('^[a-z]{100}$'))",
		strings.Repeat("request.size+", 100) + "1>0",
		"1 in [" + strings.Repeat("1,", 500) + "1]",
		strings.Repeat("[1].exists_one(a,a>0)&&", 9) + "true",
		"1" + strings.Repeat("+1", 100) + ">0",
	} {
		var paid int64
		catalog := NewCatalog(nil).For("a", func(bytes int64) error { paid += bytes; return nil })
		kept := make([]Condition, 11)
		var before int64
		for i := range kept {
			if i == 1 { // the first fills the parser's caches
				before, paid = proxytest.LiveHeap(), 0
			}
			var err error
			kept[i], err = catalog.Predicate(source)
			if err != nil {
				t.Fatal(err)
			}
		}
		if took := proxytest.LiveHeap() - before; took > paid {
			t.Errorf("ten of %.60s take %d bytes, and paid for %d", source, took, paid)
		}
		runtime.KeepAlive(kept)
	}
}
