package router

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Router holds one listener's matches. Add them, call Build, and then only Find.
type Router[T comparable] struct {
	hosts Hosts[int32]
	// One map serves all hostnames, which keeps thousands of small ones cheap to build.
	groups    map[groupKey]group[T]
	perHost   []hostSummary
	unsorted  map[groupKey][]Entry[T] // until Build, the groups with several entries
	spellsOut bool                    // some match does
}

// Entry is one match of one rule under one hostname.
type Entry[T comparable] struct {
	Hostname string
	Index    int // into the rule's Matches
	Value    T
	match    *table.Match // nil in the zero Entry
	keyOnly  bool         // the group's key is its only condition
}

// group is the entries with one key, best first. With thousands of routes a lookup is bound by
// cache misses, so the usual single entry lies in the map itself.
type group[T comparable] struct {
	best   Entry[T]
	others []Entry[T]
}

// connectKind groups the matches that take CONNECT requests, which have no path.
const connectKind = table.PathRegexp + 1

type groupKey struct {
	host int32
	kind table.PathKind
	path string
}

// hostSummary lets a lookup skip map reads that cannot succeed.
type hostSummary struct {
	kinds         [connectKind + 1]bool
	longestPrefix int
}

var matchEverything = []table.Match{{Path: "/"}}

// OrEverything returns the matches that Entry.Index refers to. A rule that has none takes every request.
func OrEverything(matches []table.Match) []table.Match {
	if len(matches) == 0 {
		return matchEverything
	}
	return matches
}

// New returns an empty Router with room for about size matches.
func New[T comparable](size int) *Router[T] {
	return &Router[T]{groups: make(map[groupKey]group[T], size), unsorted: map[groupKey][]Entry[T]{}}
}

// Add routes matches under hostname to value. With connect, they take CONNECT requests in place of their paths.
func (r *Router[T]) Add(hostname string, matches []table.Match, connect bool, value T) {
	host := r.hosts.Add(hostname, int32(len(r.perHost)))
	if int(host) == len(r.perHost) {
		r.perHost = append(r.perHost, hostSummary{})
	}
	matches = OrEverything(matches)
	summary := &r.perHost[host]
	for i := range matches {
		key := groupKey{host: host, kind: matches[i].PathKind}
		switch {
		case connect:
			key.kind = connectKind
		case key.kind == table.PathExact:
			key.path = Key(matches[i].Path)
		case key.kind == table.PathPrefix:
			key.path = Prefix(&matches[i])
			summary.longestPrefix = max(summary.longestPrefix, len(key.path))
		}
		summary.kinds[key.kind] = true
		r.spellsOut = r.spellsOut || spellsOut(&matches[i])
		r.insert(key, Entry[T]{Hostname: hostname, Index: i, Value: value, match: &matches[i]})
	}
}

func (r *Router[T]) insert(key groupKey, entry Entry[T]) {
	pathOnly := entry.match.Method == "" && len(entry.match.Headers)+len(entry.match.Query) == 0
	entry.keyOnly = pathOnly && key.kind != table.PathRegexp
	if g, ok := r.groups[key]; !ok {
		r.groups[key] = group[T]{best: entry}
	} else if r.unsorted[key] == nil {
		r.unsorted[key] = []Entry[T]{g.best, entry}
	} else {
		r.unsorted[key] = append(r.unsorted[key], entry)
	}
}

// Prefix returns the part of a normalised path that a prefix match covers.
func Prefix(match *table.Match) string { return strings.TrimRight(Key(match.Path), "/") }

// Build sorts the matches that share a hostname and a path. Ties keep the order of Add.
func (r *Router[T]) Build() {
	for key, entries := range r.unsorted {
		slices.SortStableFunc(entries, func(a, b Entry[T]) int {
			order, _ := compareMatches(b.match, a.match)
			return order
		})
		r.groups[key] = group[T]{entries[0], entries[1:]}
	}
	r.unsorted = nil
}

// tieBreaks decide, in this order, between matches in one group. The one with more wins.
var tieBreaks = [...]struct {
	count  func(*table.Match) int
	reason string
}{
	{regexpLength, longerPath},
	{func(m *table.Match) int { return min(len(m.Method), 1) }, "the winner names the method"},
	{func(m *table.Match) int { return len(m.Headers) }, "the winner matches more headers"},
	{func(m *table.Match) int { return len(m.Query) }, "the winner matches more query parameters"},
}

const longerPath = "the winner's path is longer"

// compareMatches orders matches from least to most specific, and says what decided.
func compareMatches(a, b *table.Match) (order int, reason string) {
	for _, tieBreak := range &tieBreaks {
		if order := cmp.Compare(tieBreak.count(a), tieBreak.count(b)); order != 0 {
			return order, tieBreak.reason
		}
	}
	return 0, "of equal matches the older route wins, then the first by name, then the earlier rule"
}

func regexpLength(match *table.Match) int {
	if match.PathRegexp == nil {
		return 0
	}
	return 1 + len(match.PathRegexp.String())
}

// find looks up one spelling of req's path: text for regular expressions, and key for the rest.
func (r *Router[T]) find(hostname, text, key []byte, req *message.Request) (entry Entry[T]) {
	r.hosts.each(hostname, func(host int32) bool {
		entry = r.findUnder(host, text, key, req)
		return entry.match == nil
	})
	return entry
}

func (r *Router[T]) findUnder(host int32, text, key []byte, req *message.Request) (entry Entry[T]) {
	summary := &r.perHost[host]
	try := func(kind table.PathKind, path []byte) bool {
		if summary.kinds[kind] {
			if g, ok := r.groups[groupKey{host, kind, string(path)}]; ok {
				entry = g.first(text, req)
			}
		}
		return entry.match != nil
	}
	if req.Method == http.MethodConnect {
		try(connectKind, nil)
		return entry
	}
	if try(table.PathExact, key) || try(table.PathRegexp, nil) {
		return entry
	}
	for end := len(key); end >= 0; end = bytes.LastIndexByte(key[:end], '/') {
		if end <= summary.longestPrefix && try(table.PathPrefix, key[:end]) {
			break
		}
	}
	return entry
}

func (g *group[T]) first(path []byte, req *message.Request) Entry[T] {
	if g.best.keyOnly || holds(g.best.match, path, req) {
		return g.best
	}
	for i := 0; i < len(g.others) && !req.Meter.Exhausted(); i++ {
		if g.others[i].keyOnly || holds(g.others[i].match, path, req) {
			return g.others[i]
		}
	}
	return Entry[T]{}
}

// holds tests everything that a group's key does not.
func holds(match *table.Match, path []byte, req *message.Request) bool {
	if match.Method != "" && match.Method != req.Method {
		return false
	}
	if match.PathKind == table.PathRegexp && req.Method != http.MethodConnect && !match.PathRegexp.Match(req, path) {
		return false
	}
	for i := range match.Headers {
		value, ok := req.Header.Joined(match.Headers[i].Name)
		if !ok && strings.EqualFold(match.Headers[i].Name, "host") {
			value, ok = req.Host, true
		}
		req.Meter.Spend(req.Route.Namespace, len(req.Header.Fields())+len(value))
		if !ok || !valueHolds(&match.Headers[i], value, req) {
			return false
		}
	}
	for i := range match.Query {
		req.Meter.Spend(req.Route.Namespace, len(req.Query))
		if value, ok := req.QueryParam(match.Query[i].Name); !ok || !valueHolds(&match.Query[i], value, req) {
			return false
		}
	}
	return true
}

func valueHolds(match *table.ValueMatch, value []byte, req *message.Request) bool {
	if match.Regexp != nil {
		return match.Regexp.Match(req, value)
	}
	return string(value) == match.Value
}
