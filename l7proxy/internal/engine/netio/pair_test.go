package netio

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

// patience bounds every wait. No test expects to use it up.
const patience = 30 * time.Second

// brief is a time limit that a test means to run into.
const brief = 20 * time.Millisecond

// noise has no piece that equals another.
var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	return data
})

// pair is a Stream and the other end of its connection.
type pair struct {
	Stream
	t    *testing.T
	peer *net.TCPConn
}

func newPair(t *testing.T) *pair {
	t.Helper()
	original, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	listener, err := Listen(original)
	check(t, err)
	defer listener.Close()
	peer, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(listener.Address()))
	check(t, err)
	t.Cleanup(func() { peer.Close() })
	check(t, peer.SetDeadline(time.Now().Add(patience)))
	socket, err := listener.Accept()
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	check(t, socket.SetBuffers(128<<10))
	p := &pair{t: t, peer: peer}
	p.Init(socket, nil)
	return p
}

// arrive returns once the peer has sent data, and all of it can be read or spliced.
func (p *pair) arrive(data []byte) {
	p.t.Helper()
	before := p.Socket.queued(unix.SIOCINQ)
	_, err := p.peer.Write(data)
	check(p.t, err)
	eventually(p.t, "data to arrive", func() bool { return p.Socket.queued(unix.SIOCINQ) == before+int64(len(data)) })
	p.Socket.in.signal()
}

// Splice implements Splicer.
func (p *pair) Splice(pipe *Pipe) (int, error) { return p.SpliceUpTo(pipe, PipeSize) }

// clog fills the socket of a peer that does not read, and returns what that took.
func (p *pair) clog() []byte {
	sent := 0
	for idle := 0; idle < 3; idle++ {
		time.Sleep(time.Millisecond) // an acknowledgement makes more room
		for {
			n, errno := transfer(unix.SYS_SENDTO, p.Socket.fd, noise()[sent:], unix.MSG_NOSIGNAL)
			if errno != 0 {
				break
			}
			sent, idle = sent+n, 0
		}
	}
	return noise()[:sent:sent]
}

func (p *pair) resetByPeer() {
	p.t.Helper()
	check(p.t, errors.Join(p.peer.SetLinger(0), p.peer.Close()))
	eventually(p.t, "the reset", func() bool {
		info, err := unix.GetsockoptTCPInfo(p.Socket.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err == nil && info.State == unix.BPF_TCP_CLOSE
	})
}

// peerGets reads up to an orderly end.
func (p *pair) peerGets(want []byte) {
	p.t.Helper()
	got, err := io.ReadAll(p.peer)
	check(p.t, err)
	sameBytes(p.t, got, want)
}

// newAccount fails the test if anything is still charged at its end.
func newAccount(t *testing.T) (*budget.Account, *budget.Budget) {
	all, account := budget.New(1<<30), new(budget.Account)
	all.Open(account, budget.HolderFunc(func(bool) { t.Error("the account was shed") }), nil, budget.Client{})
	t.Cleanup(func() {
		if all.Used() != 0 || all.InKernel() != 0 {
			t.Errorf("%d bytes are still charged, and %d in the kernel", all.Used(), all.InKernel())
		}
	})
	return account, all
}

func inBackground(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func sameBytes(t *testing.T, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("got %d bytes that differ from the %d sent", len(got), len(want))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failsWith(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("gave up waiting")
	}
	return value
}
