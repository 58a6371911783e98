// Package attribute reads facts from a request, to decide whether a rate limit
// covers it and which counter it belongs to. It has Envoy Gateway's selectors,
// and Kuadrant's well-known attributes both by name and in CEL.
//
// It touches nothing outside the process.
package attribute

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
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

// Select reports whether s covers req, under any path that a backend may take it for, and with which counter.
// It spends on req's Meter.
func (s Selector) Select(req *message.Request) (value counter.Value, ok bool) {
	if req.Readings == nil {
		return s.selectAsWritten(req)
	}
	written := req.Path
	defer func() { req.Path = written }()
	// The plainest spelling, which is the last, comes first, so that all share its counter.
	for _, req.Path = range slices.Backward(req.Readings) {
		if value, ok := s.selectAsWritten(req); ok {
			return value, true
		}
	}
	req.Path = written
	return s.selectAsWritten(req)
}

func (s Selector) selectAsWritten(req *message.Request) (value counter.Value, ok bool) {
	req.Meter.Spend(req.Route.Namespace, (len(s.When)+len(s.Keys))*(len(req.Header.Fields())+len(req.Query)))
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
		req.Meter.Spend(req.Route.Namespace, len(text))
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
func Matches(get Getter, pattern *table.Regexp) Condition {
	return func(req *message.Request) bool {
		text, ok := get(req)
		return ok && pattern.Match(req, text)
	}
}

// PathPrefix is true if the path starts with the whole segments of prefix.
func PathPrefix(prefix string) Condition {
	start := router.Prefix(&table.Match{Path: prefix})
	return func(req *message.Request) bool {
		_, found := router.CutPrefix(req.Path, start)
		return found
	}
}

// ExactPath is true for a path, however it is spelt. With a query in target, that must be the request's too.
func ExactPath(target string) Condition {
	path, query, hasQuery := strings.Cut(target, "?")
	path = router.Key(path)
	return func(req *message.Request) bool {
		return router.Key(string(req.Path)) == path && (!hasQuery || req.Query != nil && string(req.Query) == query)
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
