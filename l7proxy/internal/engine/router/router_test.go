package router

import (
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Each match beats all those below it, whatever the order in which they were added.
func TestPrecedence(t *testing.T) {
	regexp := func(expr string) table.Match {
		compiled, err := table.WholeRegexp("", expr)
		if err != nil {
			t.Fatal(err)
		}
		return table.Match{PathKind: table.PathRegexp, PathRegexp: compiled}
	}
	header := []table.ValueMatch{{Name: "H", Value: "1,2"}, {Name: "i", Regexp: regexp("[a-z]+").PathRegexp}}
	query := []table.ValueMatch{{Name: "q", Value: "a b"}, {Name: "flag"}}
	type candidate struct {
		host  string
		match table.Match
	}
	ranked := []candidate{
		{"a.b.test", table.Match{}},
		{"*.b.test", table.Match{}},
		{"*.test", table.Match{PathKind: table.PathExact, Path: "/x/y"}},
		{"", table.Match{PathKind: table.PathExact, Path: "/x/%79"}},
		{"", regexp("/x/[a-z]")},
		{"", regexp("/x.*")},
		{"", table.Match{Path: "/x/y/"}},
		{"", table.Match{Path: "/x", Method: "GET"}},
		{"", table.Match{Path: "/x", Headers: header}},
		{"", table.Match{Path: "/x", Headers: header[:1], Query: query}},
		{"", table.Match{Path: "/x", Headers: header[:1]}},
		{"", table.Match{Path: "/x", Query: query}},
		{"", table.Match{Path: "/x"}},
		{"", table.Match{Path: "/"}},
	}
	misses := []candidate{
		{"*.a.b.test", table.Match{}},
		{"b.test", table.Match{}},
		{"a.b.test", regexp("/x")},
		{"a.b.test", table.Match{Path: "/x/y/z"}},
		{"a.b.test", table.Match{PathKind: table.PathExact, Path: "/x/y/"}},
		{"a.b.test", table.Match{Method: "POST"}},
		{"a.b.test", table.Match{Headers: []table.ValueMatch{{Name: "absent"}}}},
		{"a.b.test", table.Match{Query: []table.ValueMatch{{Name: "q", Value: "second"}}}},
	}
	req := &message.Request{Method: "GET"}
	req.SetTarget([]byte("/x/y?q=a%20b&q=second&flag"))
	req.Header.Add("h", "1")
	req.Header.Add("h", "2")
	req.Header.Add("I", "word")

	random := rand.New(rand.NewPCG(1, 2))
	for best := range len(ranked) + 1 {
		all, r := slices.Concat(ranked[best:], misses), New[int](0)
		for _, i := range random.Perm(len(all)) {
			r.Add(all[i].host, []table.Match{all[i].match}, false, i)
		}
		r.Build()
		if got, outcome := r.Find([]byte("a.b.test"), req); (outcome == Found) != (best < len(ranked)) || got.Value != 0 {
			t.Errorf("from rank %d on: got %+v", best, got)
		}
	}
}

func TestPrefixesEndAtSegments(t *testing.T) {
	r := New[bool](0)
	r.Add("", []table.Match{{Path: "/abc"}}, false, true)
	r.Build()
	for path, want := range map[string]bool{"/abc": true, "/abc/": true, "/abc/d/e": true, "/abcd": false, "/ab": false, "/ABC": false} {
		if _, got := r.Find(nil, &message.Request{Path: []byte(path)}); (got == Found) != want {
			t.Errorf("%s: got %v", path, got)
		}
	}
}

func FuzzNormalize(f *testing.F) {
	for _, seed := range []string{"/", "/a/../../b/.", "//a/%2e%2E/%7e%20", `/a\..\b/`, "/%2f%5C", "/%25%32e", "/%2", "/.a/..b", "/a;b/;c/%3B%2Fd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		normal, valid := Normalize([]byte(input))
		if !valid {
			return
		}
		got := string(normal)
		if again, valid := Normalize([]byte(got)); string(again) != got || !valid {
			t.Fatalf("%q became %q and then %q", input, got, again)
		}
		if clean := path.Clean(got); got != clean && got != clean+"/" || strings.HasPrefix(got, "//") || strings.Contains(got, `\`) {
			t.Fatalf("%q became %q, which is not clean", input, got)
		}
		readings, _ := Readings(normal)
		for _, reading := range readings {
			if text, clean := string(reading), path.Clean(string(reading)); text != clean && text != clean+"/" {
				t.Fatalf("%q is read as %q, which is not clean", input, text)
			}
		}
		if !strings.ContainsAny(input, `%\`) && path.Clean(got) != path.Clean(input) {
			t.Fatalf("%q became %q, which is another path", input, got)
		}
	})
}
