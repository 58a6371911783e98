package engine

import (
	"bufio"
	"bytes"
	"net"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// frames is an HTTP/2 client that sends exactly what it is told to. Frames are gathered until it next reads.
type frames struct {
	*http2.Framer
	wire    *wire
	unsent  bytes.Buffer
	encoder *hpack.Encoder
	encoded bytes.Buffer
	nextID  uint32
}

// wireFrom connects from the loopback address that ends in n.
func (r *harness) wireFrom(n byte) (*wire, error) {
	conn, err := localDialer(n).DialContext(r.t.Context(), "tcp", r.address(80))
	if err != nil {
		return nil, err
	}
	r.t.Cleanup(func() { conn.Close() })
	return &wire{conn.(*net.TCPConn), r.t, bufio.NewReader(conn)}, conn.SetDeadline(time.Now().Add(patience))
}

func (w *wire) frames(settings ...http2.Setting) *frames {
	f := &frames{wire: w, nextID: 1}
	f.Framer, f.encoder = http2.NewFramer(&f.unsent, w.in), hpack.NewEncoder(&f.encoded)
	f.AllowIllegalWrites, f.ReadMetaHeaders = true, hpack.NewDecoder(4096, nil)
	f.unsent.WriteString(http2.ClientPreface)
	check(w.t, f.WriteSettings(settings...))
	return f
}

// block encodes a request's head. It takes fields as "name: value".
func (f *frames) block(method, path string, fields ...string) []byte {
	f.encoded.Reset()
	for _, field := range append([]string{":method: " + method, ":scheme: http", ":authority: a", ":path: " + path}, fields...) {
		name, value, _ := strings.Cut(field, ": ")
		check(f.wire.t, f.encoder.WriteField(hpack.HeaderField{Name: name, Value: value}))
	}
	return f.encoded.Bytes()
}

// request opens a stream, which stays open for a body unless the method is GET.
func (f *frames) request(method, path string, fields ...string) (id uint32) {
	id = f.nextID
	f.nextID += 2
	block := bytes.NewBuffer(f.block(method, path, fields...))
	first := block.Next(16 << 10)
	check(f.wire.t, f.WriteHeaders(http2.HeadersFrameParam{
		StreamID: id, BlockFragment: first, EndStream: method == "GET", EndHeaders: block.Len() == 0,
	}))
	for block.Len() > 0 {
		fragment := block.Next(16 << 10)
		check(f.wire.t, f.WriteContinuation(id, block.Len() == 0, fragment))
	}
	return id
}

func (f *frames) flush() {
	_, _ = f.unsent.WriteTo(f.wire) // reading tells why the proxy has hung up
}

func (f *frames) next() (http2.Frame, error) {
	f.flush()
	return f.ReadFrame()
}

// outcome reads to the end of a stream or the connection. It returns the status, if one came, and then any reason for the end.
func (f *frames) outcome(id uint32) string {
	var seen []string
	for ended := false; !ended; {
		frame, err := f.next()
		if err != nil {
			return strings.Join(append(seen, err.Error()), " ")
		}
		if away, ok := frame.(*http2.GoAwayFrame); ok {
			return strings.Join(append(seen, "GOAWAY", away.ErrCode.String()), " ")
		}
		if frame.Header().StreamID != id {
			continue
		}
		switch frame := frame.(type) {
		case *http2.MetaHeadersFrame:
			seen, ended = append(seen, frame.PseudoValue("status")), frame.StreamEnded()
		case *http2.DataFrame:
			ended = frame.StreamEnded()
		case *http2.RSTStreamFrame:
			seen, ended = append(seen, frame.ErrCode.String()), true
		}
	}
	return strings.Join(seen, " ")
}
