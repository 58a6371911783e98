package engine

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

// onlyHTTP2 serves a connection as a backend that speaks nothing else. It answers a path of /N with that status,
// says what it was asked in the field "asked", and echoes the stream's data. With the query "short" it sends less than
// it states, and with "first" it hangs up unless the stream is the connection's first.
func onlyHTTP2(conn net.Conn, settings ...http2.Setting) {
	preface := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(conn, preface); err != nil || string(preface) != http2.ClientPreface {
		return
	}
	var block bytes.Buffer
	framer, encoder := http2.NewFramer(conn, conn), hpack.NewEncoder(&block)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	for err := framer.WriteSettings(settings...); err == nil; {
		var frame http2.Frame
		frame, err = framer.ReadFrame()
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			asked := fmt.Sprint(f.PseudoValue("method"), " ", f.PseudoValue("protocol"), " ", f.StreamEnded())
			for _, field := range f.RegularFields() {
				if strings.HasPrefix(field.Name, "sec-") {
					asked += " " + field.Name
				}
			}
			status, query, _ := strings.Cut(f.PseudoValue("path")[1:], "?")
			if query == "first" && f.StreamID > 1 {
				return
			}
			head, short := listOf(":status: "+status, "asked: "+asked), query == "short"
			if short {
				head = append(head, listOf("content-length: 10")...)
			}
			block.Reset()
			for _, field := range head {
				_ = encoder.WriteField(field) // it writes to memory
			}
			err = framer.WriteHeaders(http2.HeadersFrameParam{
				StreamID: f.StreamID, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: status != "200" && !short,
			})
			if short && err == nil {
				err = framer.WriteData(f.StreamID, status != "200", []byte("short"))
			}
		case *http2.DataFrame:
			err = framer.WriteData(f.StreamID, f.StreamEnded(), f.Data())
		}
	}
}

func TestWebSocketsReachABackendThatSpeaksOnlyHTTP2(t *testing.T) {
	t.Parallel()
	const key, asked = "MDEyMzQ1Njc4OWFiY2RlZg==", "CONNECT websocket false sec-websocket-version"
	upgrade := func(path string) string {
		return "GET " + path + " HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + key + "\r\n\r\n"
	}
	ca, enabled := proxytest.NewCA(t), http2.Setting{ID: http2.SettingEnableConnectProtocol, Val: 1}
	security := &tls.Config{Certificates: []tls.Certificate{ca.Issue("a.test")}, NextProtos: []string{"h2"}}
	plain := backendOf(rawOrigin(t, func(conn *net.TCPConn) { onlyHTTP2(conn, enabled) }))
	plain.Protocol = table.HTTP2
	secure := backendOf(rawOrigin(t, func(conn *net.TCPConn) { onlyHTTP2(tls.Server(conn, security), enabled) }))
	secure.TLS = &table.ClientTLS{ServerName: "a.test", RootCAs: ca.Pool()}
	for _, backend := range []*table.Backend{plain, secure} {
		r := serveRules(t, ruleTo(backend))
		w := r.wire().send(upgrade("/200"))
		resp := w.head()
		equal(t, "status", resp.StatusCode, http.StatusSwitchingProtocols)
		equal(t, "request", resp.Header.Get("Asked"), asked)
		equal(t, "proof", resp.Header.Get("Upgrade")+" "+resp.Header.Get("Sec-WebSocket-Accept"), "websocket "+acceptFor(key))
		check(t, w.send("hello").CloseWrite())
		equal(t, "echo, to its end", w.rest(), "hello")
		equal(t, "a refusal", r.wire().send(upgrade("/403")).head().StatusCode, http.StatusForbidden)
		other := r.wire().send(strings.Replace(upgrade("/200"), "GET", "OPTIONS", 1)).head()
		equal(t, "another method fails", other.StatusCode >= http.StatusBadGateway, true)

		p := r.peer()
		s := openSocket(t, p, "/200")
		equal(t, "request from an HTTP/2 client", s.head.get("asked"), asked)
		socketEchoes(t, p, s, 20_000)
	}

	unwilling := backendOf(rawOrigin(t, func(conn *net.TCPConn) { onlyHTTP2(conn) }))
	unwilling.Protocol = table.HTTP2
	equal(t, "without the setting", serveRules(t, ruleTo(unwilling)).wire().send(upgrade("/200")).head().StatusCode, http.StatusBadGateway)
}

func serveOnlyHTTP2(t *testing.T) *harness {
	backend := backendOf(rawOrigin(t, func(conn *net.TCPConn) {
		onlyHTTP2(conn, http2.Setting{ID: http2.SettingEnableConnectProtocol, Val: 1})
	}))
	backend.Protocol = table.HTTP2
	return serveRules(t, ruleTo(backend))
}

func TestOnlyARefusalOfAnExtendedConnectIsHeldToItsLength(t *testing.T) {
	t.Parallel()
	p := serveOnlyHTTP2(t).peer()
	got := p.awaitEnd(p.open(socketHead("/403?short"), false))
	equal(t, "the refusal passes for whole", got.ended && got.head.get(":status") == "403", false)

	s := openSocket(t, p, "/200?short")
	equal(t, "greeting", string(p.hear(s, 5)), "short")
	socketEchoes(t, p, s, 100)
}

func TestAnExtendedConnectIsSentAgainIfItsConnectionTurnsOutClosed(t *testing.T) {
	t.Parallel()
	p := serveOnlyHTTP2(t).peer()
	for range 2 {
		socketEchoes(t, p, openSocket(t, p, "/200?first"), 100)
	}
}

func TestAnUpgradeFailsAsAnyRequestWhereTheBackendSpeaksOnlyHTTP1(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	for _, alpn := range [][]string{nil, {"http/1.1"}} {
		security := &tls.Config{Certificates: []tls.Certificate{ca.Issue("a.test")}, NextProtos: alpn}
		for _, text := range []string{"", "nonsense\r\n\r\n"} {
			backend := backendOf(rawOrigin(t, func(socket *net.TCPConn) {
				conn := tls.Server(socket, security)
				if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
					fmt.Fprint(conn, text)
				}
			}))
			backend.TLS = &table.ClientTLS{ServerName: "a.test", RootCAs: ca.Pool()}
			r := serveRules(t, ruleTo(backend))
			want, got := r.client().get("/"), r.wire().send(upgradeHead).reply()
			equal(t, fmt.Sprintf("%q by %v", text, alpn), got.Status+got.text, want.Status+want.text)
		}
	}
}
