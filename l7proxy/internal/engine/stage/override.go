package stage

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Overrides replaces a response by the first Override that matches it.
type Overrides []Override

// Override is a replacement for responses with certain statuses.
type Override struct {
	Statuses               []StatusRange
	SkipLocal, SkipBackend bool // leave the proxy's own responses alone, or those of backends

	Status      int // zero keeps the original's
	ContentType string
	Body        Template
	Set, Add    []HeaderTemplate
	Redirect    *table.Redirect // its Path replaces the whole path
}

// StatusRange includes both its ends.
type StatusRange struct{ From, To int }

// HeaderTemplate is a header whose value may hold operators.
type HeaderTemplate struct {
	Name  string
	Value Template
}

// render keeps a slash from joining one that starts an address, which would turn a path into another site's.
func (h HeaderTemplate) render(x *exchange) (value []byte) {
	for _, piece := range h.Value.render(x) {
		if rest, slash := strings.CutPrefix(piece, "/"); slash && holdsAddresses(h.Name) && startsPath(value) {
			piece = "%2F" + rest
		}
		value = append(value, piece...)
	}
	return value
}

// startsPath reports whether text ends in the first slash of an address. Browsers take a backslash for one.
func startsPath(text []byte) bool {
	last := len(text) - 1
	if last < 0 || text[last] != '/' && text[last] != '\\' {
		return false
	}
	return last == 0 || strings.IndexByte(" \t=<'\";,", text[last-1]) >= 0
}

// bodyHeaders describe the body that is being dropped.
var bodyHeaders = []string{
	"content-type", "content-encoding", "content-language", "content-range", "content-disposition", "content-location",
	"content-digest", "repr-digest", "digest", "content-md5", "accept-ranges", "etag", "last-modified", "trailer",
}

// Build implements table.Stage.
func (o Overrides) Build(_ *state.Lease, next message.Handler) message.Handler {
	return message.HandlerFunc(func(req *message.Request) *message.Response {
		// A gRPC caller cannot read a page, and needs its status and trailers.
		if req.IsGRPC() {
			return next.Serve(req)
		}
		resp := next.Serve(req)
		for i := range o {
			if o[i].matches(req, resp) {
				defer resp.Close()
				return o[i].replace(&exchange{req: req, resp: resp, status: cmp.Or(o[i].Status, resp.Status)})
			}
		}
		return resp
	})
}

func (o *Override) matches(req *message.Request, resp *message.Response) bool {
	local := resp.Failure != "" || req.Attempts == 0
	skipped := local && o.SkipLocal || !local && o.SkipBackend
	// A client that has no memory left gets no page.
	if resp.Tunnel != nil || skipped || resp.Failure == message.Shed {
		return false
	}
	return slices.ContainsFunc(o.Statuses, func(r StatusRange) bool { return r.From <= resp.Status && resp.Status <= r.To })
}

// replace keeps the original's other headers, such as Retry-After and those of CORS.
func (o *Override) replace(x *exchange) *message.Response {
	resp := &message.Response{Status: x.status, Failure: x.resp.Failure}
	resp.Header.CopyFrom(&x.resp.Header)
	for _, name := range bodyHeaders {
		resp.Header.Del(name)
	}
	if o.Redirect != nil {
		resp.Header.SetBytes("location", location(o.Redirect, x.req))
		return resp
	}
	if o.ContentType != "" {
		resp.Header.Set("content-type", o.ContentType)
		resp.Header.Set("x-content-type-options", "nosniff") // the body was escaped for this type only
	}
	for _, header := range o.Set {
		resp.Header.SetBytes(header.Name, header.render(x))
	}
	for _, header := range o.Add {
		resp.Header.AddBytes(header.Name, header.render(x))
	}
	if x.status != http.StatusNoContent && x.status != http.StatusNotModified {
		body := o.Body.render(x)
		x.req.Account.Charge(int64(x.added))
		resp.ContentLength = body.size()
		if resp.ContentLength > 0 {
			resp.Body = &body
		}
	}
	return resp
}

var wellKnownPorts = map[string]uint16{"http": 80, "https": 443}

func location(to *table.Redirect, req *message.Request) []byte {
	scheme := cmp.Or(to.Scheme, req.Scheme())
	url := []byte(scheme + "://" + cmp.Or(to.Hostname, string(req.Hostname())))
	if port := cmp.Or(to.Port, wellKnownPorts[to.Scheme], req.Conn.Local.Port()); port != wellKnownPorts[scheme] {
		url = strconv.AppendUint(append(url, ':'), uint64(port), 10)
	}
	if to.Path == nil {
		return req.AppendTarget(url)
	}
	url = append(url, to.Path.Value...)
	if req.Query == nil || strings.Contains(to.Path.Value, "?") {
		return url
	}
	return append(append(url, '?'), req.Query...)
}
