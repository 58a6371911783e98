package http2

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// echoes is the Owner of a Server.
type echoes struct {
	t     *testing.T
	ended chan struct{}
}

func (e echoes) NewCall() Call { return &echo{t: e.t} }
func (e echoes) Ended()        { close(e.ended) }

func socketPair(t *testing.T) (pair [2]*netio.Socket) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "pair")
		conn, err := net.FileConn(file)
		check(t, errors.Join(err, file.Close()))
		pair[i], err = netio.Wrap(conn)
		check(t, err)
		t.Cleanup(func() { pair[i].Close() })
	}
	return pair
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// feed sends input a piece at a time, each once the server has taken the one before.
func feed(client, server *netio.Socket, input []byte, ended <-chan struct{}) {
	for piece := range slices.Chunk(input, max(len(input)/64, 16)) {
		if _, err := client.Write(piece); err != nil {
			return
		}
		for taken := false; !taken; taken = !server.HasInput() {
			select {
			case <-ended:
				return
			default:
				runtime.Gosched()
			}
		}
	}
	_ = client.CloseWrite() // the server may have closed first
}

// echo answers with the request's body and trailers.
type echo struct {
	t      *testing.T
	stream ServerStream
	req    message.Request
}

func (e *echo) Parts() (*ServerStream, *message.Request) { return &e.stream, &e.req }
func (*echo) Abort()                                     {}
func (e *echo) Read(p []byte) (int, error)               { return e.stream.Read(p, &e.req.Trailer, false) }

func (e *echo) Run() {
	defer e.stream.Close()
	if refusal := e.stream.Refusal(); refusal != nil {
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

func rawFrame(kind http2.FrameType, flags http2.Flags, id uint32, payload string) string {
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
		return rawFrame(http2.FrameHeaders, whole, id, head+encoded(fields...))
	}
	data := func(flags http2.Flags, text string) string { return rawFrame(http2.FrameData, flags, 1, text) }
	noWindow := rawFrame(http2.FrameSettings, 0, 0, "\x00\x04\x00\x00\x00\x00")
	var crowd string
	for id := range uint32(MaxStreams + 5) {
		crowd += open(2*id + 1)
	}
	return []string{
		"",
		open(1, "content-length: 3", "cookie: a", "cookie: b") + data(end, "abc"),
		open(1, "content-length: 3") + data(end, "ab") + open(3, "content-length: x") + open(5, "host: b", "te: gzip"),
		open(1) + data(http2.FlagDataPadded, "\x02abc\x00\x00") + rawFrame(http2.FrameHeaders, whole|end, 1, encoded("sum: 1")),
		open(1) + data(end, "") + data(0, "late") + open(1),
		open(1) + data(0, "abc") + rawFrame(http2.FrameRSTStream, 0, 1, "\x00\x00\x00\x08") + data(0, "abc"),
		open(1, "a: "+strings.Repeat("a", 2000)) + open(3),
		open(2),
		noWindow + open(1) + data(0, "abc") + rawFrame(http2.FrameWindowUpdate, 0, 1, "\x00\x00\x00\x02") + data(0, "def"),
		noWindow + open(1) + strings.Repeat(data(0, strings.Repeat("a", maxFrame)), 6),
		rawFrame(http2.FrameHeaders, end, 1, head[:2]) + rawFrame(http2.FrameContinuation, whole, 1, head[2:]),
		rawFrame(http2.FrameHeaders, 0, 1, head) + data(0, "abc"),
		rawFrame(http2.FrameHeaders, whole, 1, encoded(":method: CONNECT", ":authority: a:1")) + data(0, "abc"),
		rawFrame(http2.FrameHeaders, whole, 1, "\xff\xff\xff"),
		rawFrame(http2.FramePing, 0, 0, "12345678") + rawFrame(http2.FrameGoAway, 0, 0, "\x00\x00\x00\x00\x00\x00\x00\x00"),
		open(1) + rawFrame(http2.FramePriority, 0, 1, "\x00\x00\x00\x01\x00") + rawFrame(http2.FramePushPromise, whole, 1, "\x00\x00\x00\x02"),
		crowd,
	}
}

func FuzzServer(f *testing.F) {
	for _, seed := range seeds() {
		f.Add([]byte(seed), false)
		f.Add([]byte(seed), true)
	}
	f.Fuzz(func(t *testing.T, input []byte, shedding bool) {
		memory, account := budget.New(math.MaxInt32), new(budget.Account)
		if shedding {
			memory.SetLimit(160 << 10)
		}
		memory.Open(account, budget.HolderFunc(func(bool) {}), nil, budget.Client{})
		sockets, owner, wire := socketPair(t), echoes{t, make(chan struct{})}, new(netio.Stream)
		wire.Init(sockets[1], nil)
		wire.Account = account
		var output bytes.Buffer
		var client sync.WaitGroup
		client.Go(func() { _, _ = output.ReadFrom(sockets[0]) }) // it ends with a reset, or with the frames that are checked below
		client.Go(func() {
			feed(sockets[0], sockets[1], []byte(http2.ClientPreface+rawFrame(http2.FrameSettings, 0, 0, "")+string(input)), owner.ended)
		})
		NewServer(wire, testSettings, time.Minute, owner).Run()
		<-owner.ended
		wire.Close()
		client.Wait()

		if memory.Used() != connectionCost {
			t.Errorf("%d bytes are held, and the connection's own are %d", memory.Used(), connectionCost)
		}
		account.Close()
		if memory.Used() != 0 {
			t.Errorf("%d bytes are held after the close", memory.Used())
		}
		answers := http2.NewFramer(nil, &output)
		answers.ReadMetaHeaders = hpack.NewDecoder(tableSize, nil)
		var err error
		for err == nil {
			_, err = answers.ReadFrame()
		}
		if cut := account.WasShed() && errors.Is(err, io.ErrUnexpectedEOF); !errors.Is(err, io.EOF) && !cut {
			t.Errorf("the server's own frames: %v", err)
		}
	})
}
