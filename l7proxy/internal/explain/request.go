package explain

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// anyClient stands for a client that is not named. It is an address for documentation.
var anyClient = netip.MustParseAddr("192.0.2.1")

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// newRequest builds what the proxy would read from curl, given the same URL and method.
// Conn.Local has an address only if the URL does.
func newRequest(asked agentapi.ExplainRequest) (*message.Request, error) {
	text := asked.URL
	if !strings.Contains(strings.SplitN(text, "?", 2)[0], "://") {
		text = "http://" + text
	}
	target, err := url.Parse(text)
	if err != nil || target.Hostname() == "" || defaultPorts[target.Scheme] == "" {
		return nil, fmt.Errorf("%q is not an HTTP URL; write it like https://shop.example.com/cart", asked.URL)
	}
	port, err := strconv.ParseUint(cmp.Or(target.Port(), defaultPorts[target.Scheme]), 10, 16)
	if err != nil {
		return nil, fmt.Errorf("%q is not a port; use 1 to 65535", target.Port())
	}
	local, _ := netip.ParseAddr(target.Hostname()) // A name leaves it invalid.
	client := cmp.Or(asked.Client, anyClient)
	req := &message.Request{
		Method: cmp.Or(asked.Method, http.MethodGet), Version: message.HTTP11,
		Host:   []byte(target.Host),
		Path:   []byte(cmp.Or(target.RawPath, target.EscapedPath(), "/")),
		Conn:   &message.Conn{Remote: netip.AddrPortFrom(client, 0), Local: netip.AddrPortFrom(local, uint16(port))},
		Client: client, Start: time.Now(),
	}
	if !message.IsToken([]byte(req.Method)) {
		return nil, fmt.Errorf("%q is not a method; write it like POST", req.Method)
	}
	if req.Method == http.MethodConnect {
		req.Path = nil
	} else if target.RawQuery != "" || target.ForceQuery {
		req.Query = []byte(target.RawQuery)
	}
	if target.Scheme == "https" {
		req.Conn.TLS = &tls.ConnectionState{}
	}
	return req, nil
}

func addHeaders(req *message.Request, lines []string) error {
	for _, line := range lines {
		name, value, found := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		if !found || !message.IsToken([]byte(name)) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("%q is not a header; write it like 'X-User: ann'", line)
		}
		if strings.EqualFold(name, "host") {
			req.Host = []byte(value)
		} else {
			req.Header.Add(name, value)
		}
	}
	return nil
}

// target is the host, the path and the query.
func target(req *message.Request) string { return string(req.Host) + string(req.AppendTarget(nil)) }

func clone(req *message.Request) *message.Request {
	copied := &message.Request{
		Method: req.Method, Version: req.Version, Host: req.Host, Path: req.Path, Query: req.Query,
		Conn: req.Conn, Client: req.Client, Route: req.Route,
	}
	copied.Header.CopyFrom(&req.Header)
	return copied
}
