package netio

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// ErrIdle ends a relay that carried nothing for too long.
var ErrIdle = errors.New("idle timeout")

// relayCost is a second goroutine, and a small buffer.
const relayCost = 12 << 10

// Toucher is a backend's stream that is told of a relay's progress.
type Toucher interface{ Touch() }

// Relay copies both ways until both directions have ended, passing half-closes on.
// If either stream fails it aborts both. It returns the number of bytes sent to the client.
func Relay(client, backend message.Stream, idle time.Duration, account *budget.Account) (sent int64, err error) {
	r := &relay{streams: [2]message.Stream{client, backend}, idle: idle, account: account}
	account.Charge(relayCost)
	r.active.Store(int64(Now()))
	r.mu.Lock()
	r.timer = time.AfterFunc(idle, r.checkIdle)
	r.mu.Unlock()

	var upload sync.WaitGroup
	upload.Go(func() { r.copy(backend, client) })
	sent = r.copy(client, backend)
	upload.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	r.timer.Stop()
	return sent, r.err
}

type relay struct {
	streams [2]message.Stream
	idle    time.Duration
	account *budget.Account
	active  atomic.Int64

	mu    sync.Mutex
	timer *time.Timer
	ended bool
	err   error
}

func (r *relay) touch() {
	Advance(&r.active)
	if backend, ok := r.streams[1].(Toucher); ok {
		backend.Touch()
	}
}

// onSocket is a *Stream, or what embeds one.
type onSocket interface{ stream() *Stream }

func (r *relay) copy(dst, src message.Stream) (n int64) {
	var err error
	if from, ok := src.(onSocket); ok {
		n, err = (&socketCopy{r, from.stream()}).to(dst)
	} else {
		n, err = Copy(src, r.account, func(p []byte, _ bool) error { return r.write(dst, p) })
	}
	if err != nil {
		r.fail(err)
		return n
	}
	// If dst is gone, the other direction finds out by reading.
	_ = dst.CloseWrite()
	return n
}

func (r *relay) write(dst io.Writer, p []byte) error {
	if len(p) == 0 {
		return nil
	}
	r.touch()
	_, err := dst.Write(p)
	return err
}

// socketCopy is a direction that starts at a socket, and so needs no buffer while it is quiet.
type socketCopy struct {
	*relay
	src *Stream
}

func (c *socketCopy) to(dst io.Writer) (total int64, err error) {
	defer c.src.Release()
	to, splices := dst.(onSocket)
	splices = splices && to.stream().Splices() && c.Splices()
	for err == nil {
		c.src.Settle()
		p := c.src.Buffered()
		total += int64(len(p))
		c.src.Discard(len(p))
		// Reads stay small for as long as what follows them can be spliced.
		c.src.Sparing = splices && !c.src.bulky
		for n := len(p); splices && c.src.bulky && n > 0; {
			n, err = to.stream().SpliceFrom(p, c, c.account)
			total += int64(n)
			if err != nil {
				return total, err
			}
			if n > 0 {
				p, c.src.Sparing = nil, true
			}
		}
		if err := c.write(dst, p); err != nil {
			return total - int64(len(p)), err
		}
		c.src.Release()
		err = c.src.Fill()
	}
	if errors.Is(err, io.EOF) {
		return total, nil
	}
	return total, err
}

// Splices implements Splicer.
func (c *socketCopy) Splices() bool { return c.src.Splices() }

// Splice implements Splicer.
func (c *socketCopy) Splice(pipe *Pipe) (int, error) {
	c.touch()
	return c.src.SpliceUpTo(pipe, PipeSize)
}

func (r *relay) checkIdle() {
	left := Instant(r.active.Load()).Add(r.idle).Sub(Now())
	if left <= 0 {
		r.fail(ErrIdle)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ended {
		r.timer.Reset(left)
	}
}

func (r *relay) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return
	}
	r.ended, r.err = true, err
	for _, stream := range r.streams {
		if aborter, ok := stream.(message.Aborter); ok {
			aborter.Abort()
		} else {
			stream.Close()
		}
	}
}
