package downstream

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http1"
)

const (
	// watchAfter is how long a request runs before its client is watched. Most never need a second goroutine.
	watchAfter = 100 * time.Millisecond
	// halfClosedSilence is how long a response may pause once its client has closed its sending side.
	halfClosedSilence = time.Second
)

// departureWatch notices that an HTTP/1 client has gone while the connection's goroutine waits for a backend.
//
// A client that has closed the connection and one that has only finished sending look alike until
// something is written to them. So the watch writes the bytes that every response starts with:
// the first kind answers with a reset, and the second reads them as the start of its response.
type departureWatch struct {
	call *http1Call

	mu       sync.Mutex
	timer    *time.Timer
	armed    bool
	since    netio.Instant // when the current request began; zero between requests
	stopping chan struct{} // not nil while watching
	stopped  chan struct{}
}

// begin costs no timer operation on a busy proxy: the timer is left to run, and checks when it fires.
func (w *departureWatch) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.since = netio.At(w.call.req.Start)
	if w.armed {
		return
	}
	w.armed = true
	if w.timer == nil {
		w.timer = time.AfterFunc(watchAfter, w.fire)
	} else {
		w.timer.Reset(watchAfter)
	}
}

// end returns once the watch has let go of the connection.
func (w *departureWatch) end() {
	w.mu.Lock()
	stopping, stopped := w.stopping, w.stopped
	w.since, w.stopping = 0, nil
	w.mu.Unlock()
	if stopping != nil {
		close(stopping)
		w.call.Stream.Socket.ReadUntil(netio.LongAgo)
		<-stopped
	}
}

func (w *departureWatch) fire() {
	stopping, stopped := w.start()
	if stopping == nil {
		return
	}
	defer close(stopped)
	if w.clientLeft(stopping) {
		w.call.leave()
	}
}

func (w *departureWatch) start() (stopping, stopped chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.since == 0:
		w.armed = false
	case netio.Now().Sub(w.since) < watchAfter, w.call.body.unread.Load():
		w.timer.Reset(watchAfter) // whoever reads the body notices a departure
	default:
		w.armed = false
		w.stopping = make(chan struct{})
		w.stopped = make(chan struct{})
		w.call.Stream.Socket.ReadUntil(0)
		return w.stopping, w.stopped
	}
	return nil, nil
}

func (w *departureWatch) clientLeft(stopping <-chan struct{}) bool {
	var err error
	for err == nil {
		err = w.call.Stream.Fill() // keeps pipelined requests
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, io.ErrShortBuffer):
		return false
	case !errors.Is(err, io.EOF):
		return true
	}
	probed := w.probe()
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		select {
		case <-stopping:
			return false
		case <-time.After(pause):
		}
		if socket := w.call.Stream.Socket; socket.Broken() || (!probed && socket.SilentFor(halfClosedSilence)) {
			return true
		}
	}
}

// probe sends the start of the response ahead, unless the response has begun.
func (w *departureWatch) probe() bool {
	c := w.call
	c.outMu.Lock()
	defer c.outMu.Unlock()
	if c.responding {
		return false
	}
	_, err := io.WriteString(c.Stream, http1.StatusPrefix)
	c.probed = true
	return err == nil
}
