package stage

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// Encoding is a content coding, with a pool of its encoders.
type Encoding struct {
	token string
	cost  int64 // the memory of one encoder
	pool  sync.Pool
}

type encoder interface {
	io.WriteCloser
	Flush() error
	Reset(io.Writer)
}

// The codings. Windows are small, because every response in flight holds one.
var (
	Gzip   = newEncoding("gzip", 1300<<10, func() encoder { return gzip.NewWriter(nil) })
	Brotli = newEncoding("br", 3<<20, func() encoder {
		return brotli.NewWriterOptions(nil, brotli.WriterOptions{Quality: 3, LGWin: 18})
	})
	Zstd = newEncoding("zstd", 1500<<10, func() encoder {
		w, _ := zstd.NewWriter(nil, // fails only for options out of range
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<18), zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithZeroFrames(true))
		return w
	})
)

func newEncoding(token string, cost int64, create func() encoder) *Encoding {
	return &Encoding{token: token, cost: cost, pool: sync.Pool{New: func() any { return &compressor{encoder: create()} }}}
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
		offer := c.negotiate(string(accepted))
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
func (c Compress) negotiate(accepted string) (best Offer) {
	var bestQ float64
	items := strings.SplitN(strings.ToLower(accepted), ",", maxCodings)
	for _, item := range items {
		token, q := parseCoding(item)
		if q <= bestQ {
			continue
		}
		i := slices.IndexFunc(c, func(o Offer) bool {
			return o.Encoding.token == token || token == "*" && !listsCoding(items, o.Encoding.token)
		})
		if i >= 0 {
			best = c[i]
			bestQ = q
		} else if token == "identity" {
			best = Offer{}
			bestQ = q
		}
	}
	return best
}

func listsCoding(items []string, token string) bool {
	return slices.ContainsFunc(items, func(item string) bool {
		listed, _ := parseCoding(item)
		return listed == token
	})
}

func parseCoding(item string) (token string, q float64) {
	token, parameter, weighted := strings.Cut(item, ";")
	if !weighted {
		return strings.TrimSpace(token), 1
	}
	q, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(parameter), "q="), 64)
	if valid := err == nil && q >= 0 && q <= 1; !valid {
		q = 0
	}
	return strings.TrimSpace(token), q
}

func compressible(resp *message.Response) bool {
	if resp.Tunnel != nil || resp.Status == http.StatusPartialContent {
		return false
	}
	if resp.Header.Has("content-encoding") || resp.Header.HasToken("cache-control", "no-transform") {
		return false
	}
	media, _, _ := bytes.Cut(resp.Header.Get("content-type"), []byte(";"))
	return slices.ContainsFunc(compressibleTypes, func(t string) bool { return message.EqualFold(bytes.TrimSpace(media), t) })
}

// encode leaves the response as it is if there is no memory for an encoder.
func encode(req *message.Request, resp *message.Response, encoding *Encoding) {
	body := &encodedBody{source: resp.Body, encoding: encoding, tenant: req.Account.Tenant(), namespace: req.Route.Namespace}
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
	in      [16 << 10]byte
	out     bytes.Buffer
}

// encodedBody compresses as it is read, and holds nothing back while its source waits.
type encodedBody struct {
	source     io.Reader
	encoding   *Encoding
	tenant     *budget.Tenant
	namespace  string
	compressor *compressor // nil until the first Read, and once released
	released   bool
	meter      budget.Meter
	err        error
}

func (b *encodedBody) Read(p []byte) (int, error) {
	if b.released {
		return 0, b.err
	}
	if b.compressor == nil {
		b.meter.Spend(b.namespace, 2*budget.StepsPerSlice)
		b.compressor = b.encoding.pool.Get().(*compressor)
		b.compressor.encoder.Reset(&b.compressor.out)
		b.meter.Rest()
	}
	c := b.compressor
	for c.out.Len() == 0 && b.err == nil {
		b.err = b.fill(c)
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
	} else if ready, ok := b.source.(message.ReadyReader); ok && readErr == nil && ready.Ready() {
		return nil
	}
	if err := finish(); err != nil {
		return err
	}
	return readErr
}
