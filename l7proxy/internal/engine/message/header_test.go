package message

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// plainHeader is a Header that searches every field.
type plainHeader [][2]string

func (h plainHeader) values(name string) (values []string) {
	for _, f := range h {
		if strings.EqualFold(f[0], name) {
			values = append(values, f[1])
		}
	}
	return values
}

// Some of these share a mark, and some differ only in the bit that tells a letter's case.
var searchedNames = []string{"a", "A", "b", "x-a", "X-A", "x_a", "xba", "host", "HOST", "hoot", "a^", "a~", "^a", "~a", "cookie", "Cookie"}

func compareSearches(t *testing.T, h *Header, plain plainHeader) {
	t.Helper()
	if !slices.EqualFunc(h.Fields(), plain, func(f Field, p [2]string) bool { return string(f.Name) == p[0] && string(f.Value) == p[1] }) {
		t.Fatalf("the fields are %q, want %q", h.Fields(), plain)
	}
	for _, name := range searchedNames {
		want := plain.values(name)
		first, found := h.Lookup(name)
		joined, _ := h.Joined(name)
		if found != (want != nil) || h.Has(name) != found || found && string(first) != want[0] || string(joined) != strings.Join(want, ",") {
			t.Fatalf("%q in %q: found %v, first %q, all %q", name, plain, found, first, joined)
		}
		if found && strings.Contains(name, "_") && !h.Underscored() {
			t.Fatalf("no underscore is noted in %q", plain)
		}
	}
}

func TestSearchesFindWhatAPlainOneDoes(t *testing.T) {
	random, h := rand.New(rand.NewPCG(1, 0)), new(Header)
	var plain plainHeader
	for step := range 10_000 {
		name, value := searchedNames[random.IntN(len(searchedNames))], fmt.Sprint(step)
		named := func(f [2]string) bool { return strings.EqualFold(f[0], name) }
		switch roll := random.IntN(40); {
		case roll == 0:
			h.Reset()
			plain = nil
		case roll == 1:
			copied := new(Header)
			copied.CopyFrom(h)
			h = copied
		case roll < 8:
			h.Del(name)
			plain = slices.DeleteFunc(plain, named)
		case roll < 14:
			h.Set(name, value)
			plain = append(slices.DeleteFunc(plain, named), [2]string{name, value})
		case roll < 20:
			taken, found := h.Take(name)
			at := slices.IndexFunc(plain, named)
			if found != (at >= 0) || found && string(taken) != plain[at][1] {
				t.Fatalf("took %q, %v for %q from %q", taken, found, name, plain)
			}
			if found {
				plain = slices.Delete(plain, at, at+1)
			}
		default:
			h.Add(name, value)
			plain = append(plain, [2]string{name, value})
		}
		compareSearches(t, h, plain)
	}
}
