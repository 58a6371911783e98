package stage

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// Encoding is a content coding, with a pool of its encoders.
type Encoding struct {
	token  string
	cost   int64 // the memory of one encoder
	create func() encoder
	pool   sync.Pool
}

type encoder interface {
	io.WriteCloser
	Flush() error
	Reset(io.Writer)
}

// The codings. Levels are low, because the same text is compressed for each client. Windows are small,
// because every response in flight holds one.
var (
	Gzip = newEncoding("gzip", 1000<<10, func() encoder {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for a level out of range
		return w
	})
	Brotli = newEncoding("br", 3<<20, func() encoder {
		return brotli.NewWriterOptions(nil, brotli.WriterOptions{Quality: 2, LGWin: 18})
	})
	Zstd = newEncoding("zstd", 1500<<10, func() encoder {
		w, _ := zstd.NewWriter(nil, // fails only for options out of range
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<18), zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithZeroFrames(true))
		return w
	})
)

func newEncoding(token string, cost int64, create func() encoder) *Encoding {
	return &Encoding{token: token, cost: cost, create: create}
}

// compressibleTypes leaves out text/event-stream and gRPC on purpose.
var compressibleTypes = []string{
	"text/html", "text/plain", "text/css", "text/xml", "text/javascript", "text/x-javascript", "text/ecmascript",
	"application/javascript", "application/x-javascript", "application/ecmascript",
	"application/json", "application/xml", "application/xhtml+xml", "image/svg+xml",
}

// maxCodings bounds the work that one Accept-Encoding header can cause.
const maxCodings = 32

// Offer is a coding that a rule may use, for bodies of MinLength bytes or more.
type Offer struct {
	Encoding  *Encoding
	MinLength int64
}

// Compress encodes responses in the coding that the client likes best.
type Compress []Offer

// Build implements table.Stage.
func (c Compress) Build(_ *state.Lease, next message.Handler) message.Handler {
	return message.HandlerFunc(func(req *message.Request) *message.Response {
		accepted, _ := req.Header.Joined("accept-encoding")
		offer := c.negotiate(accepted)
		resp := next.Serve(req)
		if !compressible(resp) || req.IsGRPC() {
			return resp
		}
		if !resp.Header.HasToken("vary", "accept-encoding") {
			resp.Header.Add("vary", "Accept-Encoding")
		}
		if offer.Encoding != nil && resp.Body != nil && (resp.ContentLength < 0 || resp.ContentLength >= offer.MinLength) {
			encode(req, resp, offer.Encoding)
		}
		return resp
	})
}

// negotiate returns the offer with the highest q; between equals, the one that the client lists first.
func (c Compress) negotiate(accepted []byte) (best Offer) {
	var bestQ float64
	for token, q := range codings(accepted) {
		if q <= bestQ {
			continue
		}
		i := slices.IndexFunc(c, func(o Offer) bool {
			return message.EqualFold(token, o.Encoding.token) || string(token) == "*" && !listsCoding(accepted, o.Encoding.token)
		})
		if i >= 0 {
			best = c[i]
			bestQ = q
		} else if message.EqualFold(token, "identity") {
			best = Offer{}
			bestQ = q
		}
	}
	return best
}

func listsCoding(accepted []byte, token string) bool {
	for listed := range codings(accepted) {
		if message.EqualFold(listed, token) {
			return true
		}
	}
	return false
}

// codings yields the first tokens of an Accept-Encoding header, each with its weight.
func codings(accepted []byte) iter.Seq2[[]byte, float64] {
	return func(yield func([]byte, float64) bool) {
		rest := accepted
		for n := 0; n < maxCodings && len(rest) > 0; n++ {
			var item []byte
			item, rest, _ = bytes.Cut(rest, []byte(","))
			if !yield(parseCoding(item)) {
				return
			}
		}
	}
}

func parseCoding(item []byte) (token []byte, q float64) {
	token, parameter, weighted := bytes.Cut(item, []byte(";"))
	if !weighted {
		return bytes.TrimSpace(token), 1
	}
	parameter = bytes.TrimSpace(parameter)
	if len(parameter) > 2 && message.EqualFold(parameter[:2], "q=") {
		parameter = parameter[2:]
	}
	q, err := strconv.ParseFloat(string(parameter), 64)
	if valid := err == nil && q >= 0 && q <= 1; !valid {
		q = 0
	}
	return bytes.TrimSpace(token), q
}

func compressible(resp *message.Response) bool {
	if resp.Tunnel != nil || resp.Status == http.StatusPartialContent {
		return false
	}
	if resp.Header.Has("content-encoding") || resp.Header.HasToken("cache-control", "no-transform") {
		return false
	}
	media, _, _ := bytes.Cut(resp.Header.Get("content-type"), []byte(";"))
	media = bytes.TrimSpace(media)
	return slices.ContainsFunc(compressibleTypes, func(t string) bool { return message.EqualFold(media, t) })
}

// encode leaves the response as it is if there is no memory for an encoder.
func encode(req *message.Request, resp *message.Response, encoding *Encoding) {
	body := &encodedBody{source: resp.Body, encoding: encoding, tenant: req.Account.Tenant(), namespace: req.Route.Namespace}
	body.gathers, body.meter.Grace = resp.ContentLength > maxFlushedLength, blockTime
	granted := body.tenant.Borrow(encoding.cost)
	if !granted {
		return
	}
	req.OnDone(func(message.Result) { body.release() })
	resp.Body, resp.ContentLength = body, -1
	resp.Header.Set("content-encoding", encoding.token)
	resp.Header.Del("accept-ranges")
	// A strong validator promises the very bytes.
	if !bytes.HasPrefix(resp.Header.Get("etag"), []byte("W/")) {
		resp.Header.Del("etag")
	}
}

// compressor is the reusable part of an encodedBody.
type compressor struct {
	encoder encoder
	in      [32 << 10]byte
	out     bytes.Buffer
}

const (
	// A body that states a greater length is no stream of events, and each flush would cost time and size.
	maxFlushedLength = 4 << 10
	// longestPreamble is what an encoder may write before it has compressed anything.
	longestPreamble = 32
	// blockTime is about the most that an encoder takes over one block, which cannot be interrupted.
	blockTime = time.Millisecond
)

// encodedBody compresses as it is read. Unless it gathers, it holds nothing back while its source waits.
type encodedBody struct {
	source     io.Reader
	encoding   *Encoding
	tenant     *budget.Tenant
	namespace  string
	compressor *compressor // nil until the first Read, and once released
	gathers    bool
	released   bool
	meter      budget.Meter
	err        error
}

// Ready lets the head and the body go out in one write. What a ready source gives is flushed, unless more is ready.
func (b *encodedBody) Ready() bool {
	return b.released || b.err != nil || b.compressor != nil && b.compressor.out.Len() > 0 || !b.gathers && b.sourceReady()
}

func (b *encodedBody) sourceReady() bool {
	ready, ok := b.source.(message.ReadyReader)
	return ok && ready.Ready()
}

func (b *encodedBody) newCompressor() *compressor {
	c, reused := b.encoding.pool.Get().(*compressor)
	if !reused {
		b.meter.Spend(b.namespace, 2*budget.StepsPerSlice)
		defer b.meter.Rest()
		c = &compressor{encoder: b.encoding.create()}
	}
	c.encoder.Reset(&c.out)
	return c
}

func (b *encodedBody) Read(p []byte) (int, error) {
	if b.released {
		return 0, b.err
	}
	if b.compressor == nil {
		b.compressor = b.newCompressor()
	}
	c := b.compressor
	for enough := c.out.Len() > 0; !enough && b.err == nil; {
		b.err = b.fill(c)
		enough = c.out.Len() > longestPreamble || c.out.Len() > 0 && !b.gathers && !b.sourceReady()
	}
	n, _ := c.out.Read(p)
	if c.out.Len() > 0 {
		return n, nil
	}
	if b.err != nil {
		b.release()
	}
	return n, b.err
}

func (b *encodedBody) release() {
	if b.released {
		return
	}
	b.released = true
	b.tenant.Return(b.encoding.cost)
	if c := b.compressor; c != nil {
		b.compressor = nil
		c.out.Reset()
		b.encoding.pool.Put(c)
	}
}

func (b *encodedBody) fill(c *compressor) error {
	const stepsPerByte = 4
	n, readErr := b.source.Read(c.in[:])
	b.meter.Spend(b.namespace, stepsPerByte*n)
	defer b.meter.Rest()
	if _, err := c.encoder.Write(c.in[:n]); err != nil {
		return err
	}
	finish := c.encoder.Flush
	if errors.Is(readErr, io.EOF) {
		finish = c.encoder.Close
	} else if readErr == nil && (b.gathers || b.sourceReady()) {
		return nil
	}
	if err := finish(); err != nil {
		return err
	}
	return readErr
}
