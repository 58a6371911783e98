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

// relayCost is a second goroutine and two small buffers.
const relayCost = 16 << 10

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

func (r *relay) copy(dst, src message.Stream) int64 {
	n, err := Copy(src, r.account, func(p []byte, _ bool) error {
		if len(p) == 0 {
			return nil
		}
		r.active.Store(int64(Now()))
		_, err := dst.Write(p)
		return err
	})
	if err != nil {
		r.fail(err)
		return n
	}
	// If dst is gone, the other direction finds out by reading.
	_ = dst.CloseWrite()
	return n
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

var smallBuffers = sync.Pool{New: func() any { return new([SmallBuffer]byte) }}

// Copy hands everything that src yields to write, whose last call has end set. A quiet stream holds only a small buffer.
func Copy(src io.Reader, account *budget.Account, write func(p []byte, end bool) error) (total int64, err error) {
	small, _ := smallBuffers.Get().(*[SmallBuffer]byte)
	var large *[LargeBuffer]byte
	defer func() {
		smallBuffers.Put(small)
		Repay(large, account)
	}()
	for {
		buf := small[:]
		if large != nil {
			buf = large[:]
		}
		n, readErr := src.Read(buf)
		end := errors.Is(readErr, io.EOF)
		if n > 0 || end {
			if err := write(buf[:n], end); err != nil {
				return total, err
			}
			total += int64(n)
		}
		switch {
		case end:
			return total, nil
		case readErr != nil:
			return total, readErr
		case n < SmallBuffer:
			Repay(large, account)
			large = nil
		case large == nil:
			large = BorrowOn(account)
		}
	}
}
