package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// neighbour is a tenant with a namespace, a backend and a client address of its own, on a proxy that it shares.
type neighbour struct {
	proxy   *server
	metrics int
	dialer  net.Dialer
	// accessLog is the far end of the proxy's standard output, if that is not a file.
	accessLog *os.File
}

func newNeighbour(t *testing.T, s *site, abuse abuse) *neighbour {
	backend := httptest.NewServer(http.HandlerFunc(serveNeighbour))
	t.Cleanup(func() { backend.CloseClientConnections(); backend.Close() })
	n := &neighbour{
		proxy: newServer(t, abuse.name), metrics: newServer(t, "").plain,
		dialer: net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}},
	}
	own := fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: web, namespace: neighbour}, spec: {ports: [{name: http, port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: web, namespace: neighbour, labels: {kubernetes.io/service-name: web}},
 addressType: IPv4, ports: [{name: http, port: %d}], endpoints: [{addresses: [127.0.0.1]}]}`,
		netip.MustParseAddrPort(backend.Listener.Addr().String()).Port())
	cmd := command(t, s.proxyCPU, "../../bin/weft", "proxy", "--address=127.0.0.1", "--memory-limit=512Mi",
		fmt.Sprint("--metrics-address=127.0.0.1:", n.metrics), fmt.Sprint("--access-log=", abuse.logs),
		"-f", s.render(t, "weft.yaml", s.settings(t, n.proxy, commonRoutes)),
		"-f", s.write(t, abuse.name+"-neighbour.yaml", strings.Join(append(abuse.objects, own), "\n---\n")))
	if abuse.logs {
		unread, output, err := os.Pipe()
		must(t, err)
		defer output.Close()
		t.Cleanup(func() { unread.Close() })
		cmd.Stdout, n.accessLog = output, unread
	}
	n.proxy.start(t, s.machine, cmd)
	return n
}

var document = bytes.Repeat([]byte("Some text that a compressor can shorten. "), 2000)

// serveNeighbour waits for a request's body, as applications do.
func serveNeighbour(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // a client that has gone reads no answer
	switch r.URL.Path {
	case "/document":
		w.Header().Set("Content-Type", "text/html")
		_, _ = w.Write(document)
	case "/missing":
		w.WriteHeader(http.StatusNotFound)
	case "/socket":
		conn, _, err := http.NewResponseController(w).Hijack()
		if err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = conn.Read(make([]byte, 1))
		}
	}
}

// status sends one request.
func (n *neighbour) status(host, path string) int {
	conn := new(keptConn)
	defer conn.close()
	status, _ := conn.exchange(&n.dialer, n.proxy.plain, get(host, path)) // 0 stands for the error
	return status
}

// sum adds up the series of the proxy's metrics that start so.
func (n *neighbour) sum(t *testing.T, series string) (sum float64) {
	resp, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/metrics", n.metrics))
	must(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(t, err)
	for _, match := range regexp.MustCompile(`(?m)^`+series+`.* (\S+)$`).FindAllSubmatch(text, -1) {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		must(t, err)
		sum += value
	}
	return sum
}

// ask keeps clients busy with one request until ctx ends. Each pauses after an answer.
func (n *neighbour) ask(ctx context.Context, clients int, pause time.Duration, request []byte) {
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			conn := new(keptConn)
			defer conn.close()
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if _, err := conn.exchange(&n.dialer, n.proxy.plain, request); err != nil {
					conn.close()
				}
			}
		})
	}
	all.Wait()
}

// hold opens connections over the first half of the window, and says nothing more on them. One that the proxy closes is made again a second later.
func (n *neighbour) hold(ctx context.Context, connections int, open func() (net.Conn, error)) {
	var all sync.WaitGroup
	for i := range connections {
		all.Go(func() {
			for wait := window / 2 * time.Duration(i) / time.Duration(connections); sleep(ctx, wait); wait = time.Second {
				conn, err := open()
				if err != nil {
					continue
				}
				stop := context.AfterFunc(ctx, func() { conn.Close() })
				_, _ = io.Copy(io.Discard, conn) // however it ends
				stop()
				conn.Close()
			}
		})
	}
	all.Wait()
}

func sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait):
		return true
	}
}

// streams returns a way to open an HTTP/2 connection with 100 requests, whose responses have no window. A POST's body never comes.
func (n *neighbour) streams(method, host, path string) func() (net.Conn, error) {
	var sent, block bytes.Buffer
	sent.WriteString(http2.ClientPreface)
	framer, encoder := http2.NewFramer(&sent, nil), hpack.NewEncoder(&block)
	// Writes to a buffer cannot fail.
	_ = framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize})
	_ = framer.WriteSettingsAck()
	for i := range uint32(100) {
		block.Reset()
		for _, field := range [][2]string{{":method", method}, {":scheme", "https"}, {":authority", host}, {":path", path}, {"accept-encoding", "gzip"}} {
			_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
		}
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*i + 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: method == http.MethodGet})
	}
	config := &tls.Config{ServerName: host, NextProtos: []string{"h2"}, InsecureSkipVerify: true}
	return func() (net.Conn, error) {
		conn, err := tls.DialWithDialer(&n.dialer, "tcp", fmt.Sprint("127.0.0.1:", n.proxy.tls), config)
		if err == nil {
			_, _ = conn.Write(sent.Bytes()) // the next read fails too
		}
		return conn, err
	}
}

func (n *neighbour) webSocket(host string) func() (net.Conn, error) {
	return func() (net.Conn, error) {
		conn, err := n.dialer.Dial("tcp", fmt.Sprint("127.0.0.1:", n.proxy.plain))
		if err == nil {
			fmt.Fprintf(conn, "GET /socket HTTP/1.1\r\nHost: %s\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", host)
		}
		return conn, err
	}
}
