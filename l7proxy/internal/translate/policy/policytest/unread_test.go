package policytest

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

// These tests are not parallel: they measure the process's heap.

// smallProxy has 64 MiB for its clients.
func smallProxy(t *testing.T) *proxy {
	p := newProxy(t)
	p.config.MemoryLimit = 128 << 20
	return p
}

// leaveUnread opens HTTP/2 streams with a tiny window, reads only their heads, and fails if that takes over 32 MiB.
func (p *proxy) leaveUnread(streams, status int, line string, headers ...string) (unread []*http.Response) {
	p.t.Helper()
	client := newClient(p.t, "127.0.0.1", true)
	client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 16}
	before := proxytest.LiveHeap()
	for range streams {
		resp, err := client.Do(p.request(line, "", headers...))
		check(p.t, err)
		p.t.Cleanup(func() { resp.Body.Close() })
		equal(p.t, "status", resp.StatusCode, status)
		_, err = io.ReadFull(resp.Body, make([]byte, 1))
		check(p.t, err)
		unread = append(unread, resp)
	}
	if took := proxytest.LiveHeap() - before; took > 32<<20 {
		p.t.Errorf("%d unread responses take %d MiB", streams, took>>20)
	}
	return unread
}

func TestUnreadResponsesHoldOnlyTheCompressorsThatFit(t *testing.T) {
	p := smallProxy(t).serve(traffic(routeA, "compressor: [{type: Gzip}]"),
		service("other", "web", "", newBackends(t, 1)...), inNamespace("other", traffic("Gateway/gw", "compressor: [{type: Gzip}]")),
		inNamespace("other", gatewayAPI("Gateway", "gw", "gatewayClassName: weft, listeners: [{name: http, protocol: HTTP, port: $SPARE0}]")),
		inNamespace("other", gatewayAPI("HTTPRoute", "a", "parentRefs: [{name: gw}], rules: [{backendRefs: [{name: web, port: 80}]}]")))
	encoding := func(p *proxy) string {
		return p.want("200", "/", "Accept-Encoding: gzip").Header.Get("Content-Encoding")
	}

	unread := p.leaveUnread(90, http.StatusOK, "/?stream&body="+strings.Repeat("abc", 100), "Accept-Encoding: gzip")
	equal(t, "the first encoding", unread[0].Header.Get("Content-Encoding"), "gzip")
	equal(t, "the encoding with no compressor left", encoding(p), "")
	equal(t, "another namespace's encoding", encoding(p.on(p.spare[0])), "gzip")
	for _, resp := range unread {
		resp.Body.Close()
	}
	eventually(t, "the compressors to be given back", func() bool { return encoding(p) == "gzip" })
}

func TestUnreadResponsesShareTheirPage(t *testing.T) {
	text := strings.Repeat("x", 900_000)
	p := smallProxy(t).serve(pageOf("response.body: '%RESPONSE_CODE% " + text + "'")...)
	p.leaveUnread(90, http.StatusNotFound, "/status/404")
	equal(t, "another client gets the page", p.from("127.0.0.2").want("404", "/status/404").text == "404 "+text, true)
}
