package policytest

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

func decoder(t *testing.T, encoding string, body io.Reader) io.Reader {
	t.Helper()
	switch encoding {
	case "gzip":
		r, err := gzip.NewReader(body)
		check(t, err)
		return r
	case "br":
		return brotli.NewReader(body)
	case "zstd":
		r, err := zstd.NewReader(body, zstd.WithDecoderConcurrency(1))
		check(t, err)
		t.Cleanup(r.Close)
		return r
	}
	return body
}

const allEncodings = "[{type: Gzip, gzip: {}, minContentLength: 30}, {type: Brotli, brotli: {}}, {type: Zstd, zstd: {}}]"

func TestCompression(t *testing.T) {
	t.Parallel()
	text := strings.Repeat("compressible.", 3000)
	p := newProxy(t).serve(traffic(routeA, "compressor: "+allEncodings), traffic(routeB, "compression: "+allEncodings),
		traffic(adminRule, "compressor: [{type: Gzip, minContentLength: 1Ki}]"))
	for accepted, want := range map[string]string{
		"gzip": "gzip", "BR": "br", "deflate, zstd, gzip": "zstd", "gzip;q=0.5, br; q=0.8": "br",
		"gzip;q=0, *": "br", "gzip;q=0": "", "identity, gzip;q=0.5": "", "": "", "gzip;q=NaN": "",
	} {
		for _, path := range []string{"/", "/b"} {
			got := p.want("200", path+"?header=ETag:%221%22&body="+text, "Accept-Encoding: "+accepted)
			equal(t, "encoding for "+accepted, got.Header.Get("Content-Encoding"), want)
			equal(t, "Vary", got.Header.Get("Vary"), "Accept-Encoding")
			equal(t, "strong ETag kept", got.Header.Get("ETag") != "", want == "")
			equal(t, "smaller", len(got.text) < len(text)/10, want != "")
			plain, err := io.ReadAll(decoder(t, want, strings.NewReader(got.text)))
			check(t, err)
			equal(t, "the body survives", string(plain) == text, true)
		}
	}
	for _, line := range []string{
		"/?body=short", "/?type=image/png", "/?header=Cache-Control:no-transform", "/?status=206", "/?status=204", "HEAD /", "/admin",
	} {
		equal(t, line, p.get(line, "Accept-Encoding: gzip").Header.Get("Content-Encoding"), "")
	}
	equal(t, "already encoded", p.get("/?header=Content-Encoding:x", "Accept-Encoding: gzip").Header.Get("Content-Encoding"), "x")
}

func TestStreamsAreNotHeldBack(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "retry: {}, compressor: "+allEncodings))
	for _, test := range [][3]string{
		{"text/event-stream; charset=utf-8", "gzip", ""}, {"text/plain", "gzip", "gzip"}, {"text/plain", "br", "br"}, {"text/plain", "zstd", "zstd"},
	} {
		resp, err := p.client.Do(p.request("/?stream&body=event%0A&type="+url.QueryEscape(test[0]), "", "Accept-Encoding: "+test[1]))
		check(t, err)
		equal(t, "encoding", resp.Header.Get("Content-Encoding"), test[2])
		events := bufio.NewReader(decoder(t, test[2], resp.Body))
		for i := range 3 {
			if i > 0 {
				p.backends[0].release <- struct{}{}
			}
			line, err := events.ReadString('\n')
			check(t, err)
			equal(t, "event", line, "event\n")
		}
		// Between two events nothing is held either, and a stream that lived on would take the next one's release.
		p.backends[0].awaitHeld(t, 1)
		resp.Body.Close()
		p.backends[0].awaitHeld(t, 0)
	}
}

func TestFaultInjection(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(
		traffic(routeA, "faultInjection: {delay: {fixedDelay: 200ms}, abort: {httpStatus: 418}}, "+limits("local", "{limit: {requests: 1, unit: Year}}")),
		traffic(routeB, "faultInjection: {delay: {fixedDelay: 1h, percentage: 0}, abort: {httpStatus: 418, percentage: 25.5}}"))
	start := time.Now()
	equal(t, "body", p.want("418 418", "/").text, "fault filter abort")
	equal(t, "delayed", time.Since(start) >= 400*time.Millisecond, true)
	if aborted := p.spread(400, "/b")[""]; aborted < 50 || aborted > 160 {
		t.Errorf("%d of 400 were aborted, want about a quarter", aborted)
	}
}

func TestRequestBuffer(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "requestBuffer: {limit: 1Ki}"))
	for size, want := range map[int]int{1024: http.StatusOK, 1025: http.StatusRequestEntityTooLarge} {
		for _, length := range []int64{int64(size), -1} {
			req := p.request("POST /", strings.Repeat("x", size))
			req.ContentLength = length
			equal(t, fmt.Sprint(size, " bytes announced as ", length), p.do(req).StatusCode, want)
		}
	}
	web := p.backends[0]
	equal(t, "requests forwarded", len(web.seen()), 2)
	equal(t, "length at the backend", web.last().ContentLength, 1024)

	slow := p.dial()
	fmt.Fprint(slow, "POST / HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
	replies := bufio.NewReader(slow)
	for _, step := range []struct{ status, forwarded int }{{http.StatusContinue, 2}, {http.StatusOK, 3}} {
		resp, err := http.ReadResponse(replies, nil)
		check(t, err)
		equal(t, "status", resp.StatusCode, step.status)
		equal(t, "requests forwarded", len(web.seen()), step.forwarded)
		if step.status == http.StatusContinue {
			fmt.Fprint(slow, "slow")
		}
	}
	equal(t, "body", web.last().body, "slow")
}

func TestResponseOverride(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(`{apiVersion: v1, kind: ConfigMap, metadata: {name: page}, data: {a: no, response.body: "100%; %% %RESP(x-backend):9%"}}`,
		traffic(routeA, `timeout: {http: {requestTimeout: 3s}}, responseOverride: [
		{match: {statusCodes: [{type: Value, value: 404}]}, response: {statusCode: 410, contentType: text/css,
			body: {type: Inline, inline: "%RESPONSE_CODE% %PROTOCOL% %REQ(x-a?x-b)% %REQ(x-c)%"},
			header: {set: [{name: X-Set, value: new}], add: [{name: X-Add, value: "%REQ(:method)%"}]}}},
		{match: {statusCodes: [{value: 401}]}, redirect: {scheme: https, hostname: login.test, port: 8443, statusCode: 301,
			path: {type: ReplaceFullPath, replaceFullPath: /in}}},
		{match: {statusCodes: [{value: 402}]}, redirect: {scheme: https}},
		{match: {statusCodes: [{value: 403}]}, response: {}},
		{match: {statusCodes: [{value: 503}]}, source: Local, response: {body: {inline: "%RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS%"}}},
		{match: {statusCodes: [{type: Range, range: {start: 400, end: 503}}]},
			response: {body: {type: ValueRef, valueRef: {group: "", kind: ConfigMap, name: page}}}}]`))

	gone := p.want("410", "/?status=404&header=X-Set:old&header=X-Add:old&header=Content-Encoding:gzip", "x-b: b")
	equal(t, "body", gone.text, "410 HTTP/1.1 b -")
	equal(t, "headers", fmt.Sprint(gone.Header["X-Set"], gone.Header["X-Add"], gone.Header["Content-Type"], gone.Header["Content-Encoding"]),
		"[new] [old GET] [text/css] []")
	equal(t, "Location", p.want("301", "/x?status=401").Header.Get("Location"), "https://login.test:8443/in?status=401")
	equal(t, "Location", p.want("302", "/status/402", "Host: shop.test:81").Header.Get("Location"), "https://shop.test/status/402")
	equal(t, "no body", p.want("403", "/status/403").text, "")
	equal(t, "the proxy's own 503", p.want("503", "POST /?status=reset").text, "UC reset")
	equal(t, "the backend's 503", p.want("503", "/status/503").text, "100%; % 127.0.0.1")
	equal(t, "HEAD", p.want("500 500", "HEAD /status/500").text, "")
	contains(t, "a status that no rule matches", p.want("504", "/status/504").text, "from ")
}

func TestRedirectsNameTheHostThatTheClientAskedFor(t *testing.T) {
	t.Parallel()
	const newHost = "{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: Host, value: inner.test}]}}"
	p := newProxy(t).serve(traffic(gateway, "responseOverride: [{match: {statusCodes: [{value: 402}]}, redirect: {scheme: https}}]"),
		gatewayAPI("HTTPRoute", "c", `parentRefs: [{name: gw}], rules: [{matches: [{path: {value: /status}}], backendRefs: [{name: web, port: 80}],
		filters: [`+newHost+`]}, {matches: [{path: {value: /moved}}], filters: [`+newHost+`, {type: RequestRedirect, requestRedirect: {scheme: https}}]}]`))
	equal(t, "a filter's Location", p.want("302", "/moved", "Host: shop.test").Header.Get("Location"), "https://shop.test/moved")
	equal(t, "Location", p.want("302", "/status/402", "Host: shop.test").Header.Get("Location"), "https://shop.test/status/402")
	equal(t, "the backend's Host", p.backends[0].last().Host, "inner.test")
}

func TestRequestDataIsEscapedWhereItLands(t *testing.T) {
	t.Parallel()
	const name = `<b x='1'>"Zoë" & \; Domain=//other.test`
	p := newProxy(t).serve(traffic(routeA, `responseOverride: [
		{match: {statusCodes: [{value: 400}]}, response: {contentType: "application/problem+json", body: {inline: '{"name": "%REQ(x-name)%"}'}}},
		{match: {statusCodes: [{value: 401}]}, response: {body: {inline: "<p>%REQ(x-name):9%</p>"}, header: {set: [
			{name: content-type, value: text/html}, {name: set-cookie, value: "name=%REQ(x-name)%"}, {name: location, value: "/login?as=%REQ(x-name)%"}]}}},
		{match: {statusCodes: [{value: 402}]}, response: {body: {inline: "%REQ(x-name)%"}}}]`))

	var decoded struct{ Name string }
	check(t, json.Unmarshal([]byte(p.get("/status/400", "x-name: "+name).text), &decoded))
	equal(t, "JSON", decoded.Name, name)

	page := p.get("/status/401", "x-name: "+name)
	equal(t, "HTML", page.text, "<p>&lt;b x=&#39;1&#39;&gt;</p>")
	equal(t, "the cookie's domain", page.Cookies()[0].Domain, "")
	location, err := page.Location()
	check(t, err)
	equal(t, "the URL's parameter", location.Query().Get("as"), name)

	plain := p.get("/status/402", "x-name: "+name)
	equal(t, "plain text", plain.text, name)
	equal(t, "its type", plain.Header.Get("Content-Type")+" "+plain.Header.Get("X-Content-Type-Options"), "text/plain nosniff")
}
