package engine

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// These tests are not parallel: they count what the whole process has, and so their own peers allocate nothing.

const plainResponse = "HTTP/1.1 200 OK\r\nServer: a\r\nContent-Length: 2\r\n\r\nok"

// answersEachRead takes every read for a request.
func answersEachRead(conn *net.TCPConn) {
	for buf, response := make([]byte, 4096), []byte(plainResponse); ; {
		if _, err := conn.Read(buf); err != nil {
			return
		}
		_, _ = conn.Write(response) // the next read fails too
	}
}

// canned is a message's frames, which can be sent on any stream.
type canned []byte

func (c canned) with(kind http2.FrameType, flags http2.Flags, payload []byte) canned {
	header := append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(kind)), byte(flags), 0, 0, 0, 0)
	return slices.Concat(c, header, payload)
}

func (c canned) withFields(flags http2.Flags, fields ...string) canned {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, f := range listOf(fields...) {
		f.Sensitive = true        // which keeps it out of the table
		_ = encoder.WriteField(f) // it cannot fail
	}
	return c.with(http2.FrameHeaders, flags|http2.FlagHeadersEndHeaders, block.Bytes())
}

func (c canned) on(id uint32) []byte {
	for rest := c; len(rest) > 0; rest = rest[9+binary.BigEndian.Uint32(rest)>>8:] {
		binary.BigEndian.PutUint32(rest[5:], id)
	}
	return c
}

// skimmed is what a stream's frames had.
type skimmed struct {
	id     uint32
	blocks int
	data   int
}

// skim reads up to the end of a stream.
func skim(in *bufio.Reader) (s skimmed, err error) {
	for {
		header, err := in.Peek(9)
		if err != nil {
			return s, err
		}
		length, kind, flags := int(binary.BigEndian.Uint32(header)>>8), http2.FrameType(header[3]), http2.Flags(header[4])
		s.id = binary.BigEndian.Uint32(header[5:])
		_, err = in.Discard(9 + length)
		switch kind {
		case http2.FrameHeaders:
			s.blocks++
		case http2.FrameData:
			s.data += length
		default:
			continue
		}
		if err != nil || flags.Has(http2.FlagDataEndStream) {
			return s, err
		}
	}
}

func answersEachStream(conn *net.TCPConn) {
	response := canned{}.withFields(0, ":status: 200", "content-type: application/grpc").
		with(http2.FrameData, 0, []byte("ok")).withFields(http2.FlagHeadersEndStream, "grpc-status: 0")
	in := bufio.NewReader(conn)
	_, _ = in.Discard(len(http2.ClientPreface)) // the next read fails too
	_, _ = conn.Write(canned{}.with(http2.FrameSettings, 0, nil))
	for s, err := skim(in); err == nil; s, err = skim(in) {
		_, _ = conn.Write(response.on(s.id))
	}
}

func TestHTTP2DoesNotAllocate(t *testing.T) {
	head := func(method string, fields ...string) []string {
		return append([]string{":method: " + method, ":scheme: http", ":authority: a", ":path: /a/b?c", "user-agent: x"}, fields...)
	}
	for name, c := range map[string]struct {
		protocol table.BackendProtocol
		backend  func(*net.TCPConn)
		request  canned
		blocks   int
	}{
		"to HTTP/1.1": {
			table.HTTP1, answersEachRead, canned{}.withFields(http2.FlagHeadersEndStream, head("GET", "cookie: a=b", "cookie: c=d")...), 1,
		},
		"with a body and trailers": {
			table.HTTP2, answersEachStream, canned{}.withFields(0, head("POST", "content-type: application/grpc", "te: trailers")...).
				with(http2.FrameData, http2.FlagDataEndStream, []byte("hello")), 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			backend := backendOf(rawOrigin(t, c.backend))
			backend.Protocol = c.protocol
			w := serveRules(t, under("/a/b", ruleTo(backend))).wire()
			w.send(http2.ClientPreface + string(canned{}.with(http2.FrameSettings, 0, nil)))
			id := uint32(1)
			allocations := testing.AllocsPerRun(300, func() {
				_, _ = w.Write(c.request.on(id)) // the read fails too
				if got, err := skim(w.in); err != nil || got != (skimmed{id, c.blocks, len("ok")}) {
					t.Fatalf("stream %d: got %+v, %v", id, got, err)
				}
				id += 2
			})
			if allocations > 8*raceAllowance { // more is pooled than for HTTP/1.1
				t.Errorf("%v allocations per request", allocations)
			}
		})
	}
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnIdleConnectionHasNoGoroutineAndLittleHeap(t *testing.T) {
	const connections = 400
	r := serveRules(t, ruleTo(backendOf(rawOrigin(t, answersEachRead))))
	buf := make([]byte, len(plainResponse))
	// Each figure is the growth over one lot of connections. The first lot gives what earlier tests have left the time to go.
	var heap, goroutines int
	for range 2 {
		heap, goroutines = liveHeap(), runtime.NumGoroutine()
		for range connections {
			conn := must(net.Dial("tcp", r.address(80)))(t)
			t.Cleanup(func() { conn.Close() })
			check(t, conn.SetDeadline(time.Now().Add(patience)))
			must(conn.Write(getOf("/", 0)))(t)
			must(io.ReadFull(conn, buf))(t)
			equal(t, "response", string(buf), plainResponse)
		}
		eventually(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() < goroutines+connections/20 })
	}
	each := (liveHeap() - heap) / connections
	t.Logf("%d bytes for each connection, with its client's end", each)
	if each >= 5<<10 {
		t.Errorf("an idle connection takes %d bytes", each)
	}
	equal(t, "open connections", r.clients.count(), 2*connections)
}
