package http1

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// parsed is a message as both parsers can describe it.
type parsed struct{ start, host, probe, body, trailer, rest string }

func readBody(in *netio.Reader, length int64, trailer *message.Header, p *parsed) error {
	var body Body
	body.Reset(in, length, trailer)
	text, err := io.ReadAll(&body)
	rest, _ := io.ReadAll(in)
	p.body, p.trailer, p.rest = string(text), string(trailer.Get("t")), string(rest)
	return err
}

func ourRequest(src io.Reader) (*message.Request, parsed, error) {
	in, req := netio.NewReader(src), new(message.Request)
	head, err := ReadHead(in, nil, 1<<16, nil)
	if err != nil {
		return nil, parsed{}, err
	}
	framing, err := ParseRequest(head, req)
	if err != nil {
		return nil, parsed{}, err
	}
	p := parsed{start: req.Method, host: string(req.Host), probe: string(req.Header.Get("x"))}
	err = readBody(in, framing.Length, &req.Trailer.Header, &p)
	return req, p, err
}

func stdBody(in *bufio.Reader, body io.Reader, trailer *http.Header, p parsed) (parsed, error) {
	text, err := io.ReadAll(body)
	rest, _ := io.ReadAll(in)
	p.body, p.trailer, p.rest = string(text), trailer.Get("t"), string(rest)
	return p, err
}

func stdRequest(data []byte) (parsed, error) {
	in := bufio.NewReaderSize(bytes.NewReader(data), 1<<16)
	req, err := http.ReadRequest(in)
	if err != nil {
		return parsed{}, err
	}
	return stdBody(in, req.Body, &req.Trailer, parsed{start: req.Method, host: req.Host, probe: req.Header.Get("x")})
}

// outsideFraming reports whether net/http refused a message for something that this package leaves
// to its callers or drops: the syntax of URLs, the names in Trailer, and the bulk of chunk extensions.
func outsideFraming(err error) bool {
	text := err.Error()
	return strings.HasPrefix(text, "parse ") || strings.Contains(text, "bad trailer key") || strings.Contains(text, "too much non-data")
}

// Whatever is accepted, net/http must frame alike, both as it came and as it is written again.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		"GET /a?b HTTP/1.1\r\nHost: a:1\r\nX:  y \r\n\r\nGET",
		"POST http://b/ HTTP/1.0\r\nContent-Length: 2\r\nConnection: keep-alive, z\r\n\r\nabc",
		"PUT / HTTP/1.1\r\nHost: [::1]\r\nTransfer-Encoding: Chunked\r\nExpect: 100-continue\r\n\r\n2;a=b\r\nab\r\nA\r\n0123456789\r\n0\r\nT: u\r\n\r\nrest",
		"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
		"CONNECT a:22 HTTP/1.1\r\nHost: a:22\r\n\r\n",
		"\r\nOPTIONS * HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: w\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		req, ours, err := ourRequest(bytes.NewReader(data))
		if _, trickled, trickledErr := ourRequest(iotest.OneByteReader(bytes.NewReader(data))); (err == nil) != (trickledErr == nil) || (err == nil && trickled != ours) {
			t.Fatalf("at once %q, %v; byte by byte %q, %v", ours, err, trickled, trickledErr)
		}
		if err != nil {
			return
		}
		theirs, err := stdRequest(bytes.TrimPrefix(data, []byte("\r\n")))
		if err != nil && outsideFraming(err) {
			return
		}
		if !req.Header.Has("x") {
			theirs.probe = "" // Connection may have named it
		}
		if err != nil || theirs != ours {
			t.Fatalf("we read %q; net/http read %q, %v", ours, theirs, err)
		}
		ours.rest = ""
		if again, err := stdRequest(rewrite(t, req, ours.body)); err != nil || again != ours {
			t.Fatalf("we wrote %q; net/http read %q, %v", ours, again, err)
		}
	})
}

func rewrite(t *testing.T, req *message.Request, body string) []byte {
	var wire bytes.Buffer
	w := &Writer{To: &wire}
	req.Body = strings.NewReader(body)
	w.Request(req, req.Host, false)
	if _, err := w.Body(req.Body, req.ContentLength, &req.Trailer); err != nil {
		t.Fatal(err)
	}
	return wire.Bytes()
}

func FuzzResponse(f *testing.F) {
	for _, seed := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nabc",
		"HTTP/1.0 404\r\n\r\nto the end",
		"HTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\nab",
		"HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nT: u\r\n\r\nrest",
	} {
		f.Add([]byte(seed), false)
	}
	f.Fuzz(func(t *testing.T, data []byte, toHead bool) {
		method := map[bool]string{false: http.MethodGet, true: http.MethodHead}[toHead]
		in, resp := netio.NewReader(bytes.NewReader(data)), new(message.Response)
		head, err := ReadHead(in, nil, 1<<16, nil)
		if err != nil {
			return
		}
		framing, err := ParseResponse(head, method, resp)
		ours := parsed{start: fmt.Sprint(resp.Status)}
		if err != nil || readBody(in, framing.Length, &resp.Trailer.Header, &ours) != nil {
			return
		}
		var theirs parsed
		std := bufio.NewReaderSize(bytes.NewReader(bytes.TrimPrefix(data, []byte("\r\n"))), 1<<16)
		stdResp, err := http.ReadResponse(std, &http.Request{Method: method})
		if err == nil {
			theirs, err = stdBody(std, stdResp.Body, &stdResp.Trailer, parsed{start: fmt.Sprint(stdResp.StatusCode)})
		}
		if (err == nil && theirs != ours) || (err != nil && !outsideFraming(err)) {
			t.Fatalf("we read %q; net/http read %q, %v", ours, theirs, err)
		}
	})
}

// hiccups times out before every byte.
type hiccups struct {
	io.Reader
	due bool
}

func (h *hiccups) Read(p []byte) (int, error) {
	h.due = !h.due
	if h.due {
		return 0, os.ErrDeadlineExceeded
	}
	return h.Reader.Read(p[:1])
}

func TestBodyResumesAfterTimeouts(t *testing.T) {
	var (
		body    Body
		trailer message.Header
		got     bytes.Buffer
	)
	body.Reset(netio.NewReader(&hiccups{Reader: strings.NewReader("a\r\n0123456789\r\n1\r\n!\r\n0\r\nT: u\r\n\r\n")}), Chunked, &trailer)
	for !body.Done() {
		if _, err := got.ReadFrom(&body); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(err)
		}
	}
	if text := got.String() + string(trailer.Get("t")); text != "0123456789!u" {
		t.Errorf("got %q", text)
	}
}

func TestWriterNeverSendsMoreThanItStated(t *testing.T) {
	for _, body := range []string{"a", "abc"} {
		var wire bytes.Buffer
		_, err := (&Writer{To: &wire}).Body(strings.NewReader(body), 2, nil)
		if !errors.Is(err, ErrBodyLength) || wire.Len() >= 2 {
			t.Errorf("%q as 2 bytes: sent %q, %v", body, wire.String(), err)
		}
	}
}
