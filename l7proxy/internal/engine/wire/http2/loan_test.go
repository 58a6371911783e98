package http2

import (
	"bytes"
	"io"
	"net/http"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// pours is the Owner of a Server that answers with more than a socket holds.
type pours struct{ echoes }

func (pours) NewCall() Call { return new(pour) }

type pour struct{ echo }

func (p *pour) Run() {
	defer p.stream.Close()
	_ = p.stream.WriteHead(http.StatusOK, &message.Header{}, -1, false) // the body meets the same error
	_, _ = p.stream.Send(bytes.NewReader(make([]byte, 4<<20)), -1, nil) // the client leaves
}

func TestLoansAreGivenBackWhenTheirConnectionBreaks(t *testing.T) {
	wire, client, memory := newWire(t)
	owner := pours{echoes{t, make(chan struct{})}}
	input := http2.ClientPreface + rawFrame(http2.FrameSettings, 0, 0, "\x00\x04\x10\x00\x00\x00") +
		rawFrame(http2.FrameWindowUpdate, 0, 0, "\x10\x00\x00\x00")
	for _, id := range []uint32{1, 3, 5} {
		input += rawFrame(http2.FrameHeaders, http2.FlagHeadersEndHeaders|http2.FlagHeadersEndStream, id,
			encoded(":method: GET", ":scheme: http", ":authority: a", ":path: /"))
	}
	_, err := io.WriteString(client, input)
	check(t, err)
	server := NewServer(wire, testSettings, time.Minute, owner)
	go server.Run()
	_, err = io.CopyN(io.Discard, client, 1<<20)
	check(t, err)
	for lent, deadline := false, time.Now().Add(time.Minute); !lent; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for a loan")
		}
		server.mu.Lock()
		lent = server.loan.size > 0
		server.mu.Unlock()
	}
	client.Close()
	<-owner.ended
	if memory.Used() != connectionCost {
		t.Errorf("%d bytes are held, and the connection's own are %d", memory.Used(), connectionCost)
	}
}
