package router

import (
	"net/http"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Outcome is what came of a lookup.
type Outcome uint8

// The outcomes.
const (
	NotFound Outcome = iota
	Found
	// Ambiguous means that the rule depends on how a backend would read the path.
	Ambiguous
)

// Find returns the entry that takes req, whose Readings must be set. hostname comes from Canonical.
// It spends on req's Meter, and its result means nothing if that is exhausted.
func (r *Router[T]) Find(hostname []byte, req *message.Request) (Entry[T], Outcome) {
	defer req.Meter.Rest()
	if req.Readings == nil {
		entry := r.find(hostname, req.Path, req.Path, req)
		return entry, entry.outcome()
	}
	find := func(path []byte) Entry[T] { return r.find(hostname, path, canonical(path, isOrdinary), req) }
	entries := make([]Entry[T], len(req.Readings))
	for i, reading := range req.Readings {
		entries[i] = find(reading)
	}
	if r.spellsOut {
		if written := find(req.Path); written.match != nil && spellsOut(written.match) && written.outranks(entries, req) {
			return written, Found
		}
	}
	for _, other := range entries[1:] {
		if other.outcome() != entries[0].outcome() || other.Value != entries[0].Value {
			return Entry[T]{}, Ambiguous
		}
	}
	return entries[0], entries[0].outcome()
}

func (e Entry[T]) outcome() Outcome {
	if e.match == nil {
		return NotFound
	}
	return Found
}

// spellsOut reports whether a match is written for parameters or for escapes that matter, and so means a path as it is sent.
func spellsOut(match *table.Match) bool {
	path := strings.ToUpper(match.Path)
	if match.PathKind == table.PathRegexp {
		return strings.ContainsAny(path, ";%")
	}
	return strings.Contains(path, ";") || strings.Contains(path, "%3B") || strings.Contains(path, "%5C")
}

// outranks reports whether e hides no rule of the others that it would not hide anyway.
func (e Entry[T]) outranks(others []Entry[T], req *message.Request) bool {
	for _, other := range others {
		if other.match != nil && other.Value != e.Value && !pathHolds(other.match, req.Path, req) {
			return false
		}
	}
	return true
}

// PathHolds reports whether req meets match's condition on the path.
func PathHolds(match *table.Match, req *message.Request) bool {
	defer req.Meter.Rest()
	if req.Readings != nil && !spellsOut(match) {
		return pathHolds(match, req.Readings[0], req)
	}
	return pathHolds(match, req.Path, req)
}

func pathHolds(match *table.Match, path []byte, req *message.Request) bool {
	key := string(canonical(path, isOrdinary))
	switch {
	case req.Method == http.MethodConnect:
		return false
	case match.PathKind == table.PathExact:
		return key == Key(match.Path)
	case match.PathKind == table.PathRegexp:
		return match.PathRegexp.Match(req, path)
	}
	rest, found := strings.CutPrefix(key, Prefix(match))
	return found && (rest == "" || rest[0] == '/')
}

// Key spells a path as requests for it are looked up.
func Key(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	return string(canonical([]byte(path), isOrdinary))
}
