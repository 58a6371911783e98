// Package router finds the rule for a request, by Gateway API's order of precedence.
//
// A lookup costs a few map reads whatever the number of routes. Only regular expressions, and
// matches that share a hostname and a path, are tried one by one.
//
// It touches nothing outside the process.
package router

import (
	"bytes"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// Hosts maps hostname patterns to values. A pattern is a name, "*.suffix", or empty for any name.
// The zero Hosts is empty.
type Hosts[T any] struct {
	exact    map[string]T
	suffixes map[string]T // by ".suffix"
	anyHost  T
	hasAny   bool
}

var anyHostname = []string{""}

// OrAnyHostname returns the patterns for a route's hostnames. A route that names none takes any.
func OrAnyHostname(hostnames []string) []string {
	if len(hostnames) == 0 {
		return anyHostname
	}
	return hostnames
}

// Add returns the value of pattern, which becomes value if it had none.
func (h *Hosts[T]) Add(pattern string, value T) T {
	if pattern == "" || pattern == "*" {
		if !h.hasAny {
			h.anyHost, h.hasAny = value, true
		}
		return h.anyHost
	}
	patterns := &h.exact
	key, wild := strings.CutPrefix(strings.ToLower(pattern), "*")
	if wild {
		patterns = &h.suffixes
	}
	if earlier, ok := (*patterns)[key]; ok {
		return earlier
	}
	if *patterns == nil {
		*patterns = map[string]T{}
	}
	(*patterns)[key] = value
	return value
}

// each yields the values whose pattern covers name, most specific first.
func (h *Hosts[T]) each(name []byte, yield func(T) bool) {
	if value, ok := h.exact[string(name)]; ok && !yield(value) {
		return
	}
	for i := 1; len(h.suffixes) > 0 && i < len(name); i++ {
		if name[i] != '.' {
			continue
		}
		if value, ok := h.suffixes[string(name[i:])]; ok && !yield(value) {
			return
		}
	}
	if h.hasAny {
		yield(h.anyHost)
	}
}

// Best returns the value of the most specific pattern that covers name, or the zero T.
func (h *Hosts[T]) Best(name []byte) (best T) {
	h.each(name, func(value T) bool {
		best = value
		return false
	})
	return best
}

// Canonical returns a hostname in lower case and without a final dot. It copies only if it must.
func Canonical(name []byte) []byte {
	name = bytes.TrimSuffix(name, []byte("."))
	for _, c := range name {
		if message.Lower(c) != c {
			return bytes.ToLower(name)
		}
	}
	return name
}
