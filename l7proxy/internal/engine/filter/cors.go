package filter

import (
	"net/http"
	"slices"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// CORS puts a CORS policy, which may be nil, around next. It replaces whatever the backend says about CORS.
func CORS(config *table.CORS, next message.Handler) message.Handler {
	if config == nil {
		return next
	}
	c := &cors{config: config, next: next}
	for _, pattern := range config.AllowOrigins {
		c.origins = append(c.origins, parseOrigin(pattern))
	}
	return c
}

type cors struct {
	config  *table.CORS
	origins []origin
	next    message.Handler
}

type origin struct{ scheme, host, port string }

func parseOrigin(text string) origin {
	scheme, host, ok := strings.Cut(strings.ToLower(text), "://")
	if !ok {
		return origin{host: scheme}
	}
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		return origin{scheme, host[:colon], host[colon+1:]}
	}
	if scheme == "https" {
		return origin{scheme, host, "443"}
	}
	return origin{scheme, host, "80"}
}

func (pattern origin) covers(o origin) bool {
	if pattern == (origin{host: "*"}) {
		return true
	}
	suffix, wild := strings.CutPrefix(pattern.host, "*")
	underWildcard := wild && len(o.host) > len(suffix) && strings.HasSuffix(o.host, suffix)
	hostFits := pattern.host == o.host || (underWildcard && message.IsHost([]byte(o.host)))
	return hostFits && pattern.scheme == o.scheme && pattern.port == o.port
}

func (c *cors) allows(text string) bool {
	o := parseOrigin(text)
	return text != "" && slices.ContainsFunc(c.origins, func(pattern origin) bool { return pattern.covers(o) })
}

func (c *cors) Serve(req *message.Request) *message.Response {
	from := string(req.Header.Get("origin"))
	allowed := c.allows(from)
	var resp *message.Response
	if from != "" && req.Method == http.MethodOptions && req.Header.Has("access-control-request-method") {
		resp = c.preflight(req, allowed)
	} else {
		resp = c.next.Serve(req)
		resp.Header.DelFunc(isCORSField)
	}
	if !resp.Header.HasToken("vary", "origin") {
		resp.Header.Add("vary", "Origin")
	}
	if !allowed {
		return resp
	}
	c.expose(resp)
	resp.Header.Add("access-control-allow-origin", from)
	if c.config.AllowCredentials {
		resp.Header.Add("access-control-allow-credentials", "true")
	}
	return resp
}

func isCORSField(f message.Field) bool {
	const prefix = "access-control-"
	return len(f.Name) > len(prefix) && message.EqualFold(f.Name[:len(prefix)], prefix)
}

// preflight answers for the backend. A browser takes an answer without CORS fields as a refusal.
func (c *cors) preflight(req *message.Request, allowed bool) *message.Response {
	resp := message.Reply(http.StatusOK, "", "")
	if !allowed {
		return resp
	}
	// With credentials browsers take "*" literally, so what was asked for is echoed.
	allow := func(name string, list []string, asked string) {
		value := strings.Join(list, ", ")
		if slices.Contains(list, "*") {
			requested, _ := req.Header.Joined(asked)
			value = string(requested)
		}
		if value != "" {
			resp.Header.Add(name, value)
		}
	}
	allow("access-control-allow-methods", c.config.AllowMethods, "access-control-request-method")
	allow("access-control-allow-headers", c.config.AllowHeaders, "access-control-request-headers")
	if c.config.MaxAge > 0 {
		resp.Header.SetInt("access-control-max-age", int64(c.config.MaxAge.Seconds()))
	}
	return resp
}

func (c *cors) expose(resp *message.Response) {
	names := c.config.ExposeHeaders
	if c.config.AllowCredentials && slices.Contains(names, "*") {
		names = nil
		for _, f := range resp.Header.Fields() {
			names = append(names, string(f.Name))
		}
	}
	if len(names) > 0 {
		resp.Header.Add("access-control-expose-headers", strings.Join(names, ", "))
	}
}
