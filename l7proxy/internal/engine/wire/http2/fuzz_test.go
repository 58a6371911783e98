package http2

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// script is a client that sends its input a piece at a time, each once the server has done all that it can.
type script struct {
	net.Conn
	input, output bytes.Buffer
	piece         int
}

func (s *script) Read(p []byte) (int, error) {
	synctest.Wait()
	return s.input.Read(p[:min(len(p), s.piece)])
}

func (s *script) Write(p []byte) (int, error)    { return s.output.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

// echo answers with the request's body and trailers.
type echo struct {
	t      *testing.T
	stream ServerStream
	req    message.Request
}

func (e *echo) Parts() (*ServerStream, *message.Request) { return &e.stream, &e.req }
func (*echo) Abort()                                     {}
func (e *echo) Read(p []byte) (int, error)               { return e.stream.Read(p, &e.req.Trailer, false) }

func (e *echo) Serve(refusal error) {
	defer e.stream.Close(refusal)
	if refusal != nil {
		if !errors.Is(refusal, message.ErrMalformed) {
			e.t.Errorf("refused with %v", refusal)
		}
		_ = e.stream.WriteHead(http.StatusBadRequest, &message.Header{}, -1, true)
		return
	}
	for _, f := range e.req.Header.Fields() {
		if !message.IsToken(f.Name) || bytes.ContainsAny(f.Value, "\r\n\x00") || message.IsHopField(f.Name) {
			e.t.Errorf("took the field %q: %q", f.Name, f.Value)
		}
	}
	_ = e.stream.WriteHead(http.StatusOK, &e.req.Header, -1, false) // the copy meets the same error
	size, err := netio.Copy(e, e.req.Account, func(p []byte, end bool) error { return e.stream.Write(p, end, &e.req.Trailer) })
	if stated := e.req.ContentLength; err == nil && stated >= 0 && size != stated {
		e.t.Errorf("took %d bytes for a body of %d", size, stated)
	}
}

func frame(kind http2.FrameType, flags http2.Flags, id uint32, payload string) string {
	var out strings.Builder
	_ = http2.NewFramer(&out, nil).WriteRawFrame(kind, flags, id, []byte(payload)) // it writes to memory
	return out.String()
}

func encoded(fields ...string) string {
	var out strings.Builder
	encoder := hpack.NewEncoder(&out)
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		_ = encoder.WriteField(hpack.HeaderField{Name: name, Value: value}) // it writes to memory
	}
	return out.String()
}

func seeds() []string {
	const end, whole = http2.FlagDataEndStream, http2.FlagHeadersEndHeaders
	head := encoded(":method: POST", ":scheme: http", ":authority: a", ":path: /")
	open := func(id uint32, fields ...string) string {
		return frame(http2.FrameHeaders, whole, id, head+encoded(fields...))
	}
	data := func(flags http2.Flags, text string) string { return frame(http2.FrameData, flags, 1, text) }
	noWindow := frame(http2.FrameSettings, 0, 0, "\x00\x04\x00\x00\x00\x00")
	var crowd string
	for id := range uint32(MaxStreams + 5) {
		crowd += open(2*id + 1)
	}
	return []string{
		"",
		open(1, "content-length: 3", "cookie: a", "cookie: b") + data(end, "abc"),
		open(1, "content-length: 3") + data(end, "ab") + open(3, "content-length: x") + open(5, "host: b", "te: gzip"),
		open(1) + data(http2.FlagDataPadded, "\x02abc\x00\x00") + frame(http2.FrameHeaders, whole|end, 1, encoded("sum: 1")),
		open(1) + data(end, "") + data(0, "late") + open(1),
		open(1) + data(0, "abc") + frame(http2.FrameRSTStream, 0, 1, "\x00\x00\x00\x08") + data(0, "abc"),
		open(1, "a: "+strings.Repeat("a", 2000)) + open(3),
		open(2),
		noWindow + open(1) + data(0, "abc") + frame(http2.FrameWindowUpdate, 0, 1, "\x00\x00\x00\x02") + data(0, "def"),
		noWindow + open(1) + strings.Repeat(data(0, strings.Repeat("a", maxFrame)), 6),
		frame(http2.FrameHeaders, end, 1, head[:2]) + frame(http2.FrameContinuation, whole, 1, head[2:]),
		frame(http2.FrameHeaders, 0, 1, head) + data(0, "abc"),
		frame(http2.FrameHeaders, whole, 1, encoded(":method: CONNECT", ":authority: a:1")) + data(0, "abc"),
		frame(http2.FrameHeaders, whole, 1, "\xff\xff\xff"),
		frame(http2.FramePing, 0, 0, "12345678") + frame(http2.FrameGoAway, 0, 0, "\x00\x00\x00\x00\x00\x00\x00\x00"),
		open(1) + frame(http2.FramePriority, 0, 1, "\x00\x00\x00\x01\x00") + frame(http2.FramePushPromise, whole, 1, "\x00\x00\x00\x02"),
		crowd,
	}
}

func FuzzServer(f *testing.F) {
	for _, seed := range seeds() {
		f.Add([]byte(seed), false)
		f.Add([]byte(seed), true)
	}
	settings := Settings{
		HeaderBytes: 1 << 10, HeaderTimeout: time.Minute, WriteTimeout: time.Minute, StreamWindow: initialWindow, ConnectionWindow: 1 << 17,
	}
	f.Fuzz(func(t *testing.T, input []byte, shedding bool) {
		// The bubble also fails the test if a goroutine is left behind.
		synctest.Test(t, func(t *testing.T) {
			memory, account := budget.New(math.MaxInt32), new(budget.Account)
			if shedding {
				memory.SetLimit(160 << 10)
			}
			memory.Open(account, budget.HolderFunc(func(bool) {}), nil, budget.Client{})
			client := &script{piece: max(len(input)/64, 16)}
			client.input.WriteString(http2.ClientPreface + frame(http2.FrameSettings, 0, 0, "") + string(input))
			transport := Transport{Conn: client, From: client, Socket: client, Account: account}
			server := NewServer(transport, settings, time.Minute, func() Call { return &echo{t: t} })
			server.Serve()
			synctest.Wait()

			if kept := int64(connectionCost + netio.SmallBuffer + server.block.paid); memory.Used() != kept {
				t.Errorf("%d bytes are held, and the connection's own are %d", memory.Used(), kept)
			}
			account.Close()
			if memory.Used() != 0 {
				t.Errorf("%d bytes are held after the close", memory.Used())
			}
			answers := http2.NewFramer(nil, &client.output)
			answers.ReadMetaHeaders = hpack.NewDecoder(tableSize, nil)
			var err error
			for err == nil {
				_, err = answers.ReadFrame()
			}
			if !errors.Is(err, io.EOF) {
				t.Errorf("the server's own frames: %v", err)
			}
		})
	})
}
