package netio

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

// A socket's queues are measured soon after data has moved in bulk, and then less often while they stand still.
const firstMeasurement, rarestMeasurement = 50 * time.Millisecond, 3200 * time.Millisecond

// queues charges an Account for what waits in the kernel: megabytes, if a peer stops reading, and the container pays for them.
type queues struct {
	watched atomic.Bool // a measurement is due
	moved   atomic.Bool // data has moved in bulk since the last

	mu       sync.Mutex
	account  *budget.Account
	charged  int64
	interval time.Duration
	timer    *time.Timer
}

// Bill has the queues of s charged to account from now on, or to nobody.
func (s *Socket) Bill(account *budget.Account) {
	q := &s.queues
	q.mu.Lock()
	if q.charged != 0 {
		q.account.KeepInKernel(-q.charged)
	}
	q.account, q.charged = account, 0
	q.mu.Unlock()
}

func (s *Socket) noteBulk() {
	q := &s.queues
	if !q.moved.Load() {
		q.moved.Store(true)
	}
	if q.watched.Load() || q.watched.Swap(true) {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.interval = firstMeasurement
	if q.timer == nil {
		q.timer = time.AfterFunc(q.interval, s.measure)
	} else {
		q.timer.Reset(q.interval)
	}
}

func (s *Socket) measure() {
	q := &s.queues
	q.mu.Lock()
	defer q.mu.Unlock()
	moved, size := q.moved.Swap(false), int64(0)
	if q.account != nil {
		size = s.queued(unix.SIOCINQ) + s.queued(unix.SIOCOUTQ)
	}
	q.interval = min(2*q.interval, rarestMeasurement)
	if moved || size != q.charged {
		q.interval = 4 * firstMeasurement
	}
	q.account.KeepInKernel(size - q.charged)
	q.charged = size
	if size == 0 && !moved {
		q.watched.Store(false)
	} else {
		q.timer.Reset(q.interval)
	}
}

// queued returns zero for a closed socket.
func (s *Socket) queued(queue uint) (size int64) {
	_ = s.control(func(fd int) error {
		n, _ := unix.IoctlGetInt(fd, queue)
		size = int64(n)
		if n > 0 && queue == unix.SIOCOUTQ {
			// What a reset has discarded is still counted.
			info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
			if err != nil || info.State == unix.BPF_TCP_CLOSE {
				size = 0
			}
		}
		return nil
	})
	return size
}

// Sending reports whether the peer has yet to take some of what was written.
func (s *Socket) Sending() bool { return s.queued(unix.SIOCOUTQ) > 0 }

// CloseWhenSent closes s once its peer has taken most of what was written, or resets it after limit.
// The kernel would keep the data of a closed socket, at nobody's expense.
func (s *Socket) CloseWhenSent(limit time.Duration) {
	defer s.Close()
	if s.posted.waiting.Load() {
		s.LimitWrites(limit)
	}
	if s.flush() != nil {
		s.Reset()
	}
	if !s.queues.watched.Load() {
		return
	}
	_ = s.CloseWrite() // a socket that has failed has nothing queued
	deadline := Now().Add(limit)
	for pause := time.Millisecond; s.queued(unix.SIOCOUTQ) > LargeBuffer; pause = min(2*pause, time.Second/4) {
		if Now() > deadline {
			s.Reset()
		}
		time.Sleep(pause)
	}
}
