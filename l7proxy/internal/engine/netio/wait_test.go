package netio

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// bell is a Task that says when it has run.
type bell chan struct{}

func (b bell) Run() { b <- struct{}{} }

func (p *pair) park() bell {
	p.t.Helper()
	for b := make(bell, 1); ; {
		failsWith(p.t, p.TryFill(), ErrWouldBlock)
		if p.Park(b) {
			return b
		}
	}
}

// awaitParked returns what a task finds once there is something. It may be woken for nothing before.
func (p *pair) awaitParked(b bell) error {
	p.t.Helper()
	for {
		receive(p.t, b)
		for parked := false; !parked; parked = p.Park(b) {
			if len(p.Buffered()) > 0 {
				return nil
			}
			if err := p.TryFill(); !errors.Is(err, ErrWouldBlock) {
				return err
			}
		}
	}
}

var wakings = map[string]struct {
	cause func(*pair)
	want  error
}{
	"data":          {func(p *pair) { _, _ = p.peer.Write([]byte("x")) }, nil},
	"the end":       {func(p *pair) { _ = p.peer.CloseWrite() }, io.EOF},
	"a reset":       {(*pair).resetByPeer, unix.ECONNRESET},
	"Close":         {func(p *pair) { p.Close() }, net.ErrClosed},
	"a deadline":    {func(p *pair) { p.Socket.ReadUntil(Now().Add(brief)) }, os.ErrDeadlineExceeded},
	"a past moment": {func(p *pair) { p.Socket.ReadUntil(LongAgo) }, os.ErrDeadlineExceeded},
}

func TestWhatWakesAReader(t *testing.T) {
	for name, waking := range wakings {
		t.Run(name+" when parked", func(t *testing.T) {
			p := newPair(t)
			b := p.park()
			waking.cause(p)
			failsWith(t, p.awaitParked(b), waking.want)
		})
		t.Run(name+" when waiting", func(t *testing.T) {
			p := newPair(t)
			done := inBackground(p.Fill)
			eventually(t, "the reader to wait", func() bool { return p.Socket.in.state.Load() == waiting })
			waking.cause(p)
			failsWith(t, receive(t, done), waking.want)
		})
	}
}

func TestParkRefusesOnceSomethingHasCome(t *testing.T) {
	p := newPair(t)
	failsWith(t, p.TryFill(), ErrWouldBlock)
	p.arrive([]byte("x"))
	if p.Park(make(bell, 1)) {
		t.Error("parked with data to read")
	}
}

// The sockets are kept from the poller, and the test acts as one that has found a crowd.
func TestReadingAheadLosesNothing(t *testing.T) {
	for _, size := range []int{0, 1, sparingFill - 1, sparingFill, sparingFill + 1, 20_000} {
		p := newPair(t)
		p.Socket.watched.Store(true)
		b := p.park()
		_, err := p.peer.Write(noise()[:size])
		check(t, errors.Join(err, p.peer.CloseWrite()))
		eventually(t, "the end to arrive", func() bool {
			info, err := unix.GetsockoptTCPInfo(p.Socket.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
			return err == nil && info.State == unix.BPF_TCP_CLOSE_WAIT
		})
		p.Socket.notify(unix.EPOLLIN|unix.EPOLLRDHUP, true)
		receive(t, b)
		sameBytes(t, p.Buffered(), noise()[:min(size, sparingFill)])
		for err == nil {
			err = p.TryFill()
		}
		failsWith(t, err, io.EOF)
		sameBytes(t, p.Buffered(), noise()[:size])
	}
}

func TestDeadlinesMoveBothWays(t *testing.T) {
	p := newPair(t)
	expiresAt := func(deadline Instant) {
		t.Helper()
		p.Socket.ReadUntil(deadline)
		failsWith(t, receive(t, inBackground(p.Fill)), os.ErrDeadlineExceeded)
		if early := deadline.Sub(Now()); early > 0 {
			t.Errorf("expired %v early", early)
		}
	}
	p.Socket.ReadUntil(Now().Add(time.Hour))
	expiresAt(Now().Add(brief))
	p.Socket.ReadUntil(Now().Add(brief))
	expiresAt(Now().Add(3 * brief))

	p.arrive([]byte("x"))
	failsWith(t, p.Fill(), os.ErrDeadlineExceeded)
	p.Socket.ReadUntil(Now().Add(brief))
	p.Socket.ReadUntil(0)
	time.Sleep(2 * brief)
	check(t, p.Fill())
	sameBytes(t, p.Buffered(), []byte("x"))
}

func TestAWriteLimitEndsAWriteThatWaits(t *testing.T) {
	for _, size := range []int{SmallBuffer, len(noise())} {
		p, start := newPair(t), Now()
		p.Socket.LimitWrites(brief)
		err := receive(t, inBackground(func() (err error) {
			for err == nil {
				crowded.Store(true)
				_, err = p.Write(noise()[:size])
			}
			return err
		}))
		posted := size <= SmallBuffer // its failure shows in a later call
		if !posted && !errors.Is(err, os.ErrDeadlineExceeded) || Now().Sub(start) < brief {
			t.Errorf("writes of %d: got %v after %v", size, err, Now().Sub(start))
		}
	}
}

func TestAWriteLimitEndsWithItsWrite(t *testing.T) {
	p := newPair(t)
	p.Socket.LimitWrites(patience)
	deadline := func() Instant {
		p.Socket.mu.Lock()
		defer p.Socket.mu.Unlock()
		return p.Socket.out.deadline
	}
	done := inBackground(func() error { return p.writeAndEnd(noise()) })
	eventually(t, "the limit to start", func() bool { return deadline() != 0 })
	p.peerGets(noise())
	check(t, receive(t, done))
	if deadline() != 0 {
		t.Error("the limit would end a later write")
	}
}

func TestCloseEndsAWriteThatWaits(t *testing.T) {
	p := newPair(t)
	done := inBackground(func() error { return p.writeAndEnd(noise()) })
	eventually(t, "the writer to wait", func() bool { return p.Socket.out.state.Load() == waiting })
	check(t, p.Close())
	failsWith(t, receive(t, done), net.ErrClosed)
}
