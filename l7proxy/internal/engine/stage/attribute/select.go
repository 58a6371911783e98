// Package attribute reads facts from a request, to decide whether a rate limit
// covers it and which counter it belongs to. It has Envoy Gateway's selectors,
// and Kuadrant's well-known attributes both by name and in CEL.
//
// It touches nothing outside the process.
package attribute

import (
	"bytes"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
)

// Condition is a test of a request.
type Condition func(*message.Request) bool

// Getter reads a text that a request may lack. The result is valid only as long as the request.
type Getter func(*message.Request) ([]byte, bool)

// Selector picks the requests that meet every condition and have every key.
type Selector struct {
	When []Condition
	Keys []Getter // each combination of their values has its own counter
}

// Select reports whether s covers req, and with which counter.
func (s Selector) Select(req *message.Request) (value counter.Value, ok bool) {
	for _, holds := range s.When {
		if !holds(req) {
			return value, false
		}
	}
	for _, key := range s.Keys {
		text, ok := key(req)
		if !ok {
			return value, false
		}
		value = value.With(text)
	}
	return value, true
}

// Header reads all values of a request header, joined by commas.
func Header(name string) Getter {
	switch strings.ToLower(name) {
	case "host", ":authority":
		return func(req *message.Request) ([]byte, bool) { return req.Host, true }
	case ":method":
		return func(req *message.Request) ([]byte, bool) { return []byte(req.Method), true }
	case ":scheme":
		return func(req *message.Request) ([]byte, bool) { return []byte(req.Scheme()), true }
	case ":path":
		return Target
	}
	return func(req *message.Request) ([]byte, bool) { return req.Header.Joined(name) }
}

// Query reads the first value of a query parameter, decoded.
func Query(name string) Getter {
	return func(req *message.Request) ([]byte, bool) { return req.QueryParam(name) }
}

// Path reads the path alone.
func Path(req *message.Request) ([]byte, bool) { return req.Path, true }

// Target reads the path with its query.
func Target(req *message.Request) ([]byte, bool) { return req.AppendTarget(nil), true }

// ClientIP reads the client's address.
func ClientIP(req *message.Request) ([]byte, bool) { return req.Client.Unmap().AppendTo(nil), true }

// Equals is true if the text is present and equal to want.
func Equals(get Getter, want string) Condition {
	return func(req *message.Request) bool {
		text, ok := get(req)
		return ok && string(text) == want
	}
}

// Matches is true if the text is present and matches pattern.
func Matches(get Getter, pattern *regexp.Regexp) Condition {
	return func(req *message.Request) bool {
		text, ok := get(req)
		return ok && pattern.Match(text)
	}
}

// PathPrefix is true if the path starts with the whole segments of prefix.
func PathPrefix(prefix string) Condition {
	start := []byte(strings.TrimSuffix(prefix, "/"))
	return func(req *message.Request) bool {
		rest, ok := bytes.CutPrefix(req.Path, start)
		return ok && (len(rest) == 0 || rest[0] == '/')
	}
}

// Method is true for requests with that method.
func Method(method string) Condition {
	return func(req *message.Request) bool { return req.Method == method }
}

// ClientIn is true for clients within prefix.
func ClientIn(prefix netip.Prefix) Condition {
	return func(req *message.Request) bool { return prefix.Contains(req.Client.Unmap().WithZone("")) }
}

// Hostname is true if the request's host is name, which may start with "*.".
func Hostname(name string) Condition {
	suffix, wild := strings.CutPrefix(name, "*")
	return func(req *message.Request) bool {
		host := bytes.TrimSuffix(req.Hostname(), []byte("."))
		if wild && len(host) > len(suffix) {
			host = host[len(host)-len(suffix):]
		}
		return message.EqualFold(host, suffix)
	}
}

// Any is true if one of conditions is.
func Any(conditions ...Condition) Condition {
	return func(req *message.Request) bool {
		return slices.ContainsFunc(conditions, func(holds Condition) bool { return holds(req) })
	}
}

// Inverted returns c, or its opposite if invert is set.
func (c Condition) Inverted(invert bool) Condition {
	if !invert {
		return c
	}
	return func(req *message.Request) bool { return !c(req) }
}
