package stage

import (
	"io"
	"math/rand/v2"
	"runtime"
	"testing"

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
