package downstream

import (
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http1"
)

const (
	// bodyWait is how long a short or chunked body may lag behind its head and still be checked
	// before anything is forwarded.
	bodyWait = 50 * time.Millisecond
	// maxDiscard is the most unread body that is skipped to keep a connection.
	maxDiscard = 256 << 10
)

var errStopped = errors.New("the request's body is no longer wanted")

// requestBody is the body of the current request. The upstream exchange may read it on another goroutine.
type requestBody struct {
	call    *http1Call
	decoder http1.Body
	early   earlyBody
	unread  atomic.Bool // some of the body is still on the connection

	mu      sync.Mutex
	started bool
	stopped bool
}

// attach sets the request's Body. One that has wholly arrived needs no second goroutine to forward it.
func (b *requestBody) attach(framing http1.Framing) error {
	req := &b.call.req
	if b.unread.Load() {
		b.unread.Store(false)
	}
	if framing.Length == 0 {
		return nil
	}
	b.decoder.Reset(&b.call.Stream.Reader, framing.Length, &req.Trailer.Header)
	b.started, b.stopped = false, false
	b.early.Reset(nil)
	if !req.Expects && framing.Length <= message.MaxInlineBody {
		size := int(framing.Length)
		if size == http1.Chunked {
			size = netio.SmallBuffer
		}
		if err := b.readEarly(b.early.room(size, req.Account)); err != nil {
			return err
		}
	}
	req.Body = &b.early.Bytes
	if !b.decoder.Done() {
		req.Body = b
		b.unread.Store(true)
	}
	return nil
}

func (b *requestBody) readEarly(early []byte) error {
	for waited := false; !b.decoder.Done() && len(early) < cap(early); {
		if len(b.call.Stream.Buffered()) == 0 {
			b.call.Stream.Prefill()
		}
		if !b.decoder.Ready() {
			if waited || len(early) > 0 {
				break
			}
			waited = true
			b.call.readFor(bodyWait)
		}
		n, err := b.decoder.Read(early[len(early):cap(early)])
		early = early[:len(early)+n]
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	b.early.Reset(early)
	return nil
}

// Ready implements message.ReadyReader.
func (b *requestBody) Ready() bool { return len(b.early.Unread()) > 0 || b.decoder.Ready() }

// Splices implements netio.Splicer.
func (b *requestBody) Splices() bool { return b.decoder.Splices() }

// Splice implements netio.Splicer.
func (b *requestBody) Splice(pipe *netio.Pipe) (int, error) {
	if !b.started || len(b.early.Unread()) > 0 || b.decoder.Done() {
		return 0, nil
	}
	n, err := b.decoder.Splice(pipe)
	if b.decoder.Done() {
		b.unread.Store(false)
	}
	return n, err
}

func (b *requestBody) Read(p []byte) (int, error) {
	if len(b.early.Unread()) > 0 {
		n, _ := b.early.Read(p)
		return n, nil
	}
	if b.decoder.Done() {
		b.unread.Store(false) // Ready may have found the end
		return 0, io.EOF
	}
	if err := b.prepare(); err != nil {
		return 0, err
	}
	n, err := b.decoder.Read(p)
	if b.decoder.Done() {
		b.unread.Store(false)
	}
	return n, err
}

func (b *requestBody) prepare() error {
	var deadline netio.Instant
	if !b.call.forwarding() {
		deadline = netio.Now().Add(b.call.options.StreamIdle)
	}
	if !b.started {
		b.started = true
		b.call.Inform(http.StatusContinue, &message.Header{})
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return errStopped
	}
	b.call.Stream.Socket.ReadUntil(deadline)
	return nil
}

func (b *requestBody) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	if b.unread.Load() {
		b.call.Stream.Socket.ReadUntil(netio.LongAgo)
	}
}

// discardRest skips what nobody read of the body, and reports whether the next request can follow.
func (b *requestBody) discardRest() bool {
	if !b.unread.Load() {
		return true
	}
	b.call.readFor(lingerTime)
	_, _ = io.CopyN(io.Discard, &b.decoder, maxDiscard) // Done tells how it went
	b.call.ended = netio.Now()
	return b.decoder.Done()
}
