// Package filter applies a route's filters: header edits, rewrites, redirects, mirrors and CORS.
// A filter that is not configured is absent from the path.
//
// It does no I/O of its own: a mirror sends through the handler that it is given.
package filter

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// MirrorTo returns the handler that forwards to a mirror's backend.
type MirrorTo func(backend *table.Backend) message.Handler

// Wrap puts all of filters but CORS around next. matches are those of the rule. A nil mirrorTo leaves mirrors out.
// If a filter is invalid, the error says why, and the handler answers 500.
func Wrap(filters *table.Filters, matches []table.Match, mirrorTo MirrorTo, next message.Handler) (message.Handler, error) {
	if err := check(filters); err != nil {
		return invalidFilter, err
	}
	if filters.Redirect != nil {
		next = &redirect{*filters.Redirect, newPathEdit(filters.Redirect.Path, matches)}
	}
	for _, m := range filters.Mirrors {
		if mirrorTo != nil && m.Backend != nil && m.Fraction > 0 {
			next = &mirror{fraction: m.Fraction, target: mirrorTo(m.Backend), next: next}
		}
	}
	if filters.Rewrite != nil {
		next = &rewrite{[]byte(filters.Rewrite.Hostname), newPathEdit(filters.Rewrite.Path, matches), next}
	}
	if !isEmpty(&filters.RequestHeaders) || !isEmpty(&filters.ResponseHeaders) {
		next = &headerEdits{newEdit(&filters.RequestHeaders), newEdit(&filters.ResponseHeaders), filters.Redirect != nil, next}
	}
	return next, nil
}

var invalidFilter = message.HandlerFunc(func(*message.Request) *message.Response {
	return message.Reply(http.StatusInternalServerError, message.InvalidConfig, "the route has an invalid filter")
})

// check refuses what could not be written into a message.
func check(filters *table.Filters) error {
	var hosts []string
	for _, headers := range [][]table.Header{
		filters.RequestHeaders.Set, filters.RequestHeaders.Add, filters.ResponseHeaders.Set, filters.ResponseHeaders.Add,
	} {
		for _, h := range headers {
			if !message.IsToken([]byte(h.Name)) {
				return fmt.Errorf("%q is not a header name", h.Name)
			}
			if isHost(h) {
				hosts = append(hosts, h.Value)
			}
		}
	}
	if filters.Rewrite != nil {
		hosts = append(hosts, filters.Rewrite.Hostname)
	}
	if filters.Redirect != nil {
		hosts = append(hosts, filters.Redirect.Hostname)
	}
	for _, host := range hosts {
		if host != "" && !message.IsHost([]byte(host)) {
			return fmt.Errorf("%q is not a hostname", host)
		}
	}
	return nil
}

func isEmpty(edit *table.HeaderEdit) bool { return len(edit.Set)+len(edit.Add)+len(edit.Remove) == 0 }

func isHost(h table.Header) bool { return strings.EqualFold(h.Name, "host") }

type headerEdits struct {
	request, response headerEdit
	keepHost          bool // since a redirect will name it to the client
	next              message.Handler
}

func (e *headerEdits) Serve(req *message.Request) *message.Response {
	asked := req.Host
	req.Header.DelFunc(func(f message.Field) bool {
		return bytes.IndexByte(f.Name, '_') >= 0 && e.request.disguises(f.Name)
	})
	e.request.apply(&req.Header, &req.Trailer)
	// Host lives outside the header, where a second one would make the request ambiguous.
	if host, ok := req.Header.Lookup("host"); ok {
		if !e.keepHost {
			req.Host = host
		}
		req.Header.Del("host")
	}
	resp := e.next.Serve(req)
	req.Host = asked // for stages and the access log
	e.response.apply(&resp.Header, &resp.Trailer)
	return resp
}

type headerEdit struct {
	*table.HeaderEdit
	// owned are the names that are set or removed, of which the sender's values must not pass in any other form.
	owned []string
}

func newEdit(config *table.HeaderEdit) headerEdit {
	e := headerEdit{config, slices.Clone(config.Remove)}
	for _, h := range config.Set {
		e.owned = append(e.owned, h.Name)
	}
	return e
}

// disguises reports whether name is the twin, with underscores, of one that is edited.
func (e headerEdit) disguises(name []byte) bool {
	added := func(h table.Header) bool { return message.Spells(name, h.Name) && !message.EqualFold(name, h.Name) }
	return message.Resembles(name, e.owned) || slices.ContainsFunc(e.Add, added)
}

func (e headerEdit) apply(header *message.Header, trailer *message.Trailer) {
	if len(e.owned) > 0 {
		trailer.Bar(e.owned)
	}
	for _, name := range e.Remove {
		header.Del(name)
	}
	for _, h := range e.Set {
		header.Set(h.Name, h.Value)
	}
	for _, h := range e.Add {
		header.Add(h.Name, h.Value)
	}
}

type rewrite struct {
	host []byte
	path *pathEdit
	next message.Handler
}

func (r *rewrite) Serve(req *message.Request) *message.Response {
	// Stages and the access log see the request as the client made it.
	host, path := req.Host, req.Path
	if len(r.host) > 0 {
		if !req.Header.Has("x-forwarded-host") {
			req.Header.AddBytes("x-forwarded-host", host)
		}
		req.Host = r.host
	}
	req.Path = r.path.apply(req)
	resp := r.next.Serve(req)
	req.Host, req.Path = host, path
	return resp
}

type pathEdit struct {
	value    []byte
	prefixes []string // by match; nil to replace the whole path
}

func newPathEdit(config *table.PathEdit, matches []table.Match) *pathEdit {
	if config == nil {
		return nil
	}
	value := "/" + strings.TrimLeft(escapePath(config.Value), "/")
	if !config.Prefix {
		return &pathEdit{value: []byte(value)}
	}
	e := &pathEdit{value: []byte(strings.TrimRight(value, "/")), prefixes: make([]string, max(len(matches), 1))}
	for i := range matches {
		e.prefixes[i] = router.Prefix(&matches[i])
	}
	return e
}

// escapePath encodes what would end a path or a request line, and leaves existing escapes alone.
func escapePath(path string) string {
	var escaped strings.Builder
	for _, c := range []byte(path) {
		if c <= ' ' || c >= 0x7f || c == '#' || c == '?' || c == '\\' {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

func (e *pathEdit) apply(req *message.Request) []byte {
	if e == nil || len(req.Path) == 0 {
		return req.Path
	}
	if e.prefixes == nil {
		return e.value
	}
	rest, ok := router.CutPrefix(req.Path, e.prefixes[req.Route.Match])
	switch {
	case !ok: // an outer filter has already replaced it
		return req.Path
	case len(e.value) == 0 && (len(rest) == 0 || rest[0] != '/'):
		return append([]byte("/"), rest...)
	}
	return append(append(make([]byte, 0, len(e.value)+len(rest)), e.value...), rest...)
}

type redirect struct {
	config table.Redirect
	path   *pathEdit
}

var wellKnownPorts = map[string]uint16{"http": 80, "https": 443}

func (r *redirect) Serve(req *message.Request) *message.Response {
	scheme := cmp.Or(r.config.Scheme, req.Scheme())
	location := scheme + "://" + cmp.Or(r.config.Hostname, string(req.Hostname()), localHost(req))
	port := cmp.Or(r.config.Port, wellKnownPorts[r.config.Scheme], req.Conn.Local.Port())
	if port != wellKnownPorts[scheme] {
		location += ":" + strconv.Itoa(int(port))
	}
	target := message.Request{Path: r.path.apply(req), Query: req.Query}
	resp := message.Reply(cmp.Or(r.config.Status, http.StatusFound), "", "")
	resp.Header.AddBytes("location", target.AppendTarget([]byte(location)))
	return resp
}

// localHost stands in for the Host that an HTTP/1.0 client left out.
func localHost(req *message.Request) string {
	address := req.Conn.Local.Addr()
	if address.Is6() {
		return "[" + address.String() + "]"
	}
	return address.String()
}
