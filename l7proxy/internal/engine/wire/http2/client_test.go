package http2

import (
	"errors"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

var testSettings = Settings{
	HeaderBytes: 1 << 10, HeaderTimeout: time.Minute, WriteTimeout: time.Minute, StreamWindow: initialWindow, ConnectionWindow: 1 << 17,
}

// newWire returns a connection that is charged to a Budget of its own, and its other end.
func newWire(t *testing.T) (wire *netio.Stream, peer *netio.Socket, memory *budget.Budget) {
	sockets, wire, memory := socketPair(t), new(netio.Stream), budget.New(math.MaxInt32)
	wire.Init(sockets[0], nil)
	wire.Account = new(budget.Account)
	memory.Open(wire.Account, budget.HolderFunc(func(bool) {}), nil, budget.Client{})
	check(t, sockets[1].SetDeadline(time.Now().Add(time.Minute)))
	return wire, sockets[1], memory
}

// backend is a Client, and the other end of its connection.
type backend struct {
	t      *testing.T
	client *Client
	socket *netio.Socket
}

func newBackend(t *testing.T) backend {
	wire, socket, _ := newWire(t)
	b := backend{t, NewClient(wire, testSettings, func() { wire.Close() }), socket}
	t.Cleanup(b.client.Close)
	_, err := socket.Read(make([]byte, len(http2.ClientPreface)))
	check(t, errors.Join(err, b.send(rawFrame(http2.FrameSettings, 0, 0, ""))))
	return b
}

// cancelled returns the ID of a stream that the Client has opened and reset.
func (b backend) cancelled() uint32 {
	var s Stream
	check(b.t, b.client.Open(&s, Request{Request: &message.Request{Method: http.MethodGet, Path: []byte("/")}, Authority: []byte("a")}))
	s.Abort()
	return s.id
}

// send returns once the Client has taken the frames, or with why it has ended.
func (b backend) send(frames string) error {
	go func() { _, _ = b.socket.Write([]byte(frames + rawFrame(http2.FramePing, 0, 0, "12345678"))) }() // the read fails too
	for framer := http2.NewFramer(nil, b.socket); ; {
		frame, err := framer.ReadFrame()
		if err != nil || frame.Header().Type == http2.FramePing {
			b.client.mu.Lock()
			defer b.client.mu.Unlock()
			return errors.Join(b.client.err, err)
		}
	}
}

func TestAFloodForAStreamThatHasGoneEndsABackendsConnection(t *testing.T) {
	for name, frame := range map[string]string{
		"heads":                    rawFrame(http2.FrameHeaders, http2.FlagHeadersEndHeaders, 1, encoded(":status: 200")),
		"empty data":               rawFrame(http2.FrameData, http2.FlagDataEndStream, 1, ""),
		"frames that earn a reset": rawFrame(http2.FrameWindowUpdate, 0, 1, "\x00\x00\x00\x00"),
	} {
		b := newBackend(t)
		b.cancelled()
		if err := b.send(strings.Repeat(frame, 8*idleFrameBurst)); !errors.Is(err, errCalm) {
			t.Errorf("%s: got %v, want %v", name, err, errCalm)
		}
	}
}

func TestAnswersThatCrossResetsAreNoFlood(t *testing.T) {
	const end, whole = http2.FlagHeadersEndStream, http2.FlagHeadersEndHeaders
	b := newBackend(t)
	for range 30 {
		var late strings.Builder
		for range assumedStreams {
			id := b.cancelled()
			late.WriteString(rawFrame(http2.FrameHeaders, whole, id, encoded(":status: 103")))
			late.WriteString(rawFrame(http2.FrameHeaders, whole, id, encoded(":status: 200")) + rawFrame(http2.FrameData, 0, id, "abc"))
			late.WriteString(rawFrame(http2.FrameHeaders, whole|end, id, encoded("grpc-status: 0")))
			late.WriteString(rawFrame(http2.FrameRSTStream, 0, id, "\x00\x00\x00\x00"))
		}
		check(t, b.send(late.String()))
	}
}
