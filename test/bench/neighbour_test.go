package bench

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sys/unix"
)

// neighbour is a tenant with a namespace, a backend and a client address of its own, on a proxy that it shares.
type neighbour struct {
	proxy            *server
	backend, metrics int
	// accessLog is the far end of the proxy's standard output, if that is not a file.
	accessLog *os.File
	// shed is the proxy's count after the last round.
	shed float64
}

var neighboursDialer = &net.Dialer{
	LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)},
	// Otherwise earlier rounds' connections, in TIME_WAIT, would use up the ports.
	Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failure := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
		return errors.Join(failure, err)
	},
}

// roleVariable makes this program the neighbour's backend or its clients. It holds the role, and the three ports.
const roleVariable = "WEFT_BENCH_NEIGHBOUR"

func playNeighbour() {
	n, role := &neighbour{proxy: new(server)}, ""
	if _, err := fmt.Sscan(os.Getenv(roleVariable), &role, &n.proxy.plain, &n.proxy.tls, &n.backend); err != nil {
		return
	}
	for _, abuse := range abuses() {
		if abuse.name == role {
			abuse.run(n)
		}
	}
	log.Fatal(http.ListenAndServe(fmt.Sprint("127.0.0.1:", n.backend), http.HandlerFunc(serveNeighbour)))
}

// spawn starts a role. It stands for another machine, so it gets only the CPU time that the proxy and the bystander leave.
func (n *neighbour) spawn(t *testing.T, role string) (stop func()) {
	cmd := exec.Command("chrt", "--idle", "0", os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %d %d %d", roleVariable, role, n.proxy.plain, n.proxy.tls, n.backend))
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	stop = sync.OnceFunc(func() {
		must(t, cmd.Process.Kill())
		_ = cmd.Wait() // which reports the signal
	})
	t.Cleanup(stop)
	return stop
}

func newNeighbour(t *testing.T, s *site, abuse abuse) *neighbour {
	spare := newServer(t, "")
	n := &neighbour{proxy: newServer(t, abuse.name), backend: spare.plain, metrics: spare.tls}
	n.spawn(t, "backend")
	own := fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: web, namespace: neighbour}, spec: {ports: [{name: http, port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: web, namespace: neighbour, labels: {kubernetes.io/service-name: web}},
 addressType: IPv4, ports: [{name: http, port: %d}], endpoints: [{addresses: [127.0.0.1]}]}`, n.backend)
	cmd := command(t, s.proxyCPU, "../../bin/weft", "proxy", "--address=127.0.0.1", "--memory-limit=512Mi",
		fmt.Sprint("--metrics-address=127.0.0.1:", n.metrics), fmt.Sprint("--access-log=", abuse.logs),
		"-f", s.render(t, "weft.yaml", s.settings(t, n.proxy, setup{})),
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

// status sends one request, as another client than those that hold the proxy.
func (n *neighbour) status(host, path string) int {
	conn := new(keptConn)
	defer conn.close()
	status, _ := conn.exchange(new(net.Dialer), n.proxy.plain, get(host, path)) // 0 stands for the error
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

// ask keeps clients busy with one request for ever. Each pauses after an answer.
func (n *neighbour) ask(clients int, pause time.Duration, request []byte) {
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			for conn := new(keptConn); ; time.Sleep(pause) {
				if _, err := conn.exchange(neighboursDialer, n.proxy.plain, request); err != nil {
					conn.close()
				}
			}
		})
	}
	all.Wait()
}

// hold opens connections over the first half of the window, and keeps them for ever.
// One that the proxy closes is made again a second later.
func hold(connections int, open func() (net.Conn, error)) {
	var all sync.WaitGroup
	for i := range connections {
		all.Go(func() {
			for time.Sleep(window / 2 * time.Duration(i) / time.Duration(connections)); ; time.Sleep(time.Second) {
				if conn, err := open(); err == nil {
					_, _ = io.Copy(io.Discard, conn) // however it ends
					conn.Close()
				}
			}
		})
	}
	all.Wait()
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
		conn, err := tls.DialWithDialer(neighboursDialer, "tcp", fmt.Sprint("127.0.0.1:", n.proxy.tls), config)
		if err == nil {
			_, _ = conn.Write(sent.Bytes()) // the next read fails too
		}
		return conn, err
	}
}

func (n *neighbour) webSocket(host string) func() (net.Conn, error) {
	return func() (net.Conn, error) {
		conn, err := neighboursDialer.Dial("tcp", fmt.Sprint("127.0.0.1:", n.proxy.plain))
		if err == nil {
			fmt.Fprintf(conn, "GET /socket HTTP/1.1\r\nHost: %s\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", host)
		}
		return conn, err
	}
}
