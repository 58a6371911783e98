package stage

import (
	"bytes"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

// noise is an endless body of so many different bytes. If ready, it lets the encoder gather all that it can.
type noise struct {
	symbols int
	ready   bool
	random  *rand.Rand
}

func (n noise) Ready() bool { return n.ready }

func (n noise) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(n.random.IntN(n.symbols))
	}
	return len(p), nil
}

func TestACompressorTakesNoMoreThanIsBorrowedForIt(t *testing.T) {
	for _, encoding := range []*Encoding{Gzip, Brotli, Zstd} {
		for _, source := range []noise{{symbols: 256, ready: true}, {symbols: 64, ready: true}, {symbols: 4, ready: true}, {symbols: 16}} {
			source.random = rand.New(rand.NewPCG(1, 2))
			before := proxytest.LiveHeap()
			body := &encodedBody{source: source, encoding: encoding}
			if _, err := io.CopyN(io.Discard, body, 600<<10); err != nil {
				t.Fatal(err)
			}
			took := proxytest.LiveHeap() - before
			if took > encoding.cost {
				t.Errorf("%s takes %d KiB on %d symbols, and borrows %d", encoding.token, took>>10, source.symbols, encoding.cost>>10)
			}
			runtime.KeepAlive(body)
		}
	}
}

// trickle gives one piece to each Read, and is never ready.
type trickle [][]byte

func (s *trickle) Read(p []byte) (int, error) {
	if len(*s) == 0 {
		return 0, io.EOF
	}
	n := copy(p, (*s)[0])
	*s = (*s)[1:]
	return n, nil
}

func TestOnlyALongBodyOfStatedLengthIsHeldBack(t *testing.T) {
	piece := bytes.Repeat([]byte("text "), 500)
	for _, encoding := range []*Encoding{Gzip, Brotli, Zstd} {
		for _, test := range []struct {
			pieces int
			stated bool
			left   int // after one Read
		}{{3, false, 2}, {3, true, 0}} {
			source := trickle(slices.Repeat([][]byte{piece}, test.pieces))
			resp := &message.Response{Body: &source, ContentLength: -1}
			if test.stated {
				resp.ContentLength = int64(test.pieces * len(piece))
			}
			encode(new(message.Request), resp, encoding)
			if resp.Body.(message.ReadyReader).Ready() {
				t.Errorf("%s is ready, and its source is not", encoding.token)
			}
			if n, _ := resp.Body.Read(make([]byte, 1<<10)); n == 0 || len(source) != test.left {
				t.Errorf("%s, %+v: got %d bytes, with %d pieces left", encoding.token, test, n, len(source))
			}
		}
	}
}

func TestNegotiation(t *testing.T) {
	offers := Compress{{Encoding: Gzip}, {Encoding: Brotli}}
	for accepted, want := range map[string]*Encoding{
		"": nil, "deflate": nil, "gzip;q=0": nil, "gzip;q=x": nil, "gzip;q=0.5, Identity": nil,
		"GZip, br": Gzip, " br , gzip": Brotli, "br;Q=0.2,gzip; q=0.3": Gzip, "*": Gzip, "*, GZIP;q=0": Brotli, ",,br": Brotli,
		strings.Repeat("x,", maxCodings) + "gzip": nil,
	} {
		if got := offers.negotiate([]byte(accepted)).Encoding; got != want {
			t.Errorf("%q: got %v, want %v", accepted, got, want)
		}
	}
}
