package table

import (
	"fmt"
	"regexp/syntax"
	"runtime"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func whole(t *testing.T, source string) *Regexp {
	t.Helper()
	r, err := WholeRegexp("a", source)
	if err != nil {
		t.Fatalf("%.60s: %v", source, err)
	}
	return r
}

func matches(r *Regexp, text string) bool {
	var req message.Request
	defer req.Meter.Rest()
	return r.Match(&req, []byte(text))
}

func TestAnExpressionIsRefusedByWhatItCompilesTo(t *testing.T) {
	for source, want := range map[string]string{
		"/" + strings.Repeat("(?:.*){1000}", 80) + "z": "use * or + in place of large counts",
		strings.Repeat(".{1000}", 144):                 "the limit is 5000",
		"(abcdef){1000}":                               "the limit is 5000",
		strings.Repeat(`\pL`, 200):                     "use fewer",
		strings.Repeat(`(?i)[b-\x{1e900}]`, 3):         "no wide range",
		"a)|(b":                                        "use RE2 syntax",
	} {
		for _, compile := range []func(string, string) (*Regexp, error){WholeRegexp, SearchRegexp} {
			if _, err := compile("a", source); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.60s: got %v, want an error with %q", source, err, want)
			}
		}
	}
	whole(t, strings.Repeat("a", 4096))
}

var kinds = []string{
	"/a", `/api/v[0-9]+/users/[^/]+`, `(?i)/shop/(cart|checkout|orders?)/.*`, `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
	".{1000}", "a{0,1000}", "(?:a*){500}", "(?:ab|c|){300,}", `\pL{100}`, strings.Repeat(`\pL\pN`, 20), strings.Repeat("(a)", 300),
	strings.Repeat("[a-c][x-z]", 300), strings.Repeat("a.", 500),
}

func TestTheSizeIsNotBelowThatOfTheProgram(t *testing.T) {
	for _, source := range kinds {
		tree, err := syntax.Parse(source, syntax.Perl)
		if err != nil {
			t.Fatal(err)
		}
		program, err := syntax.Compile(tree.Simplify())
		if size := whole(t, source).size; err != nil || size < len(program.Inst) {
			t.Errorf("%.60s: the size is %d, and the program has %d instructions (%v)", source, size, len(program.Inst), err)
		}
	}
}

func TestTheCostIsNotBelowTheMemoryThatIsKept(t *testing.T) {
	for _, source := range kinds {
		kept := make([]*Regexp, 50)
		before := proxytest.LiveHeap()
		for i := range kept {
			kept[i] = whole(t, source)
			kept[i].compiled()
		}
		if took := (proxytest.LiveHeap() - before) / int64(len(kept)); took > kept[0].Cost() {
			t.Errorf("%.60s takes %d bytes, and its cost is %d", source, took, kept[0].Cost())
		}
		runtime.KeepAlive(kept)
	}
}

func TestShortAndLongTextsMatchAlike(t *testing.T) {
	for _, length := range []int{1, 20_000} {
		text := "/é" + strings.Repeat("a", length)
		for source, want := range map[string]bool{
			"/éa+": true, "/éa+z": false, "/é": false, "éa+": false, "/x|/éa*": true, "(?i)/ÉA+": true, "/éx?a+": true, "/x*éa+": true,
		} {
			if got := matches(whole(t, source), text); got != want {
				t.Errorf("%s on %d letters: got %v", source, length, got)
			}
		}
	}
}

func TestExpressionsWithAnotherPrefixAreNotRun(t *testing.T) {
	for i := range 100 {
		r := whole(t, fmt.Sprintf("/service-%d/v[0-9]+/.*", i))
		r.compiled = nil // it would match everything
		if got := matches(r, "/service-42/v1/a"); got != (i == 42) {
			t.Errorf("%s: run is %v", r, got)
		}
	}
}

func TestAWidenedExpressionMatchesAllThatTheOriginalDoes(t *testing.T) {
	for _, test := range []struct {
		source, text string
		want         bool
	}{
		{"/admin/[0-9]+", "/admin/1", true}, {"/admin/[0-9]+", "/shop", false},
		{"/admin|/root", "/root", true}, {"(?i)/admin", "/ADMIN", true}, {`/admin/\pL+`, "/admin/é", true},
	} {
		for _, r := range []*Regexp{whole(t, test.source).Widened(), WidenedRegexp("a", test.source)} {
			if got := matches(r, test.text); got != test.want {
				t.Errorf("%s on %s: got %v", test.source, test.text, got)
			}
		}
	}
}
