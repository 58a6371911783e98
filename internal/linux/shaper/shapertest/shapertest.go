// Package shapertest sends more than a cap allows between two network namespaces, and measures what arrives.
package shapertest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

// The kinds of traffic. MergedUDP sends forty datagrams at a time, between single ones from which the fast path can learn the flow.
const (
	TCP       = "tcp"
	UDP       = "udp"
	MergedUDP = "merged_udp"
)

const (
	datagram = 1300
	patience = time.Minute
)

// Flow is a connection that carries data one way.
type Flow struct {
	Kind           string
	Client, Server netns.NsHandle
	// From is the client's address, if it must choose one. The server listens on To, and is called at Via if that is set.
	From    netip.Addr
	To, Via netip.AddrPort
	// Download makes the server the sender.
	Download bool
	// Prepare, if set, gets the sender's socket.
	Prepare func(fd int) error
}

// Running is a Flow that sends until Stop.
type Running struct {
	// Stop also discards what has not been sent.
	Stop     func()
	name     string
	began    time.Time
	received atomic.Uint64
}

// Start opens the flow. UDP offers half as much again as rate, in bits a second, and TCP all that it can.
func (f Flow) Start(t testing.TB, rate uint64) *Running {
	t.Helper()
	connect := f.connectUDP
	if f.Kind == TCP {
		connect = f.connectTCP
	}
	from, to := connect(t)
	if f.Download {
		from, to = to, from
	}
	sizes := map[string][]int{TCP: {64 << 10}, UDP: {datagram}, MergedUDP: {40 * datagram, datagram, datagram}}[f.Kind]
	if f.Kind == MergedUDP {
		control(t, from, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, datagram) })
		control(t, to, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 1) })
	}
	if f.Prepare != nil {
		control(t, from, f.Prepare)
	}
	var tasks sync.WaitGroup
	r := &Running{name: fmt.Sprintf("%s from %s to %s", f.Kind, from.LocalAddr(), to.LocalAddr()), began: time.Now(), Stop: func() {
		from.Close()
		to.Close()
		tasks.Wait()
	}}
	t.Cleanup(r.Stop)
	tasks.Go(func() { r.send(from, sizes, rate, f.Kind != TCP) })
	tasks.Go(func() { r.receive(to, f.Kind != TCP) })
	return r
}

func (r *Running) send(conn net.Conn, sizes []int, rate uint64, paced bool) {
	buffer := make([]byte, sizes[0])
	for i, sent := 0, 0; ; i++ {
		data := buffer[:sizes[i%len(sizes)]]
		if paced {
			time.Sleep(time.Until(r.began.Add(timeFor(uint64(sent), rate*3/2))))
		}
		if _, err := conn.Write(data); errors.Is(err, net.ErrClosed) || err != nil && !paced {
			return
		}
		sent += len(data)
	}
}

// receive answers datagrams now and then, since the fast path takes only flows that go both ways.
func (r *Running) receive(conn net.Conn, answer bool) {
	buffer := make([]byte, 64<<10)
	for answered := (time.Time{}); ; {
		n, err := conn.Read(buffer)
		if errors.Is(err, net.ErrClosed) || err != nil && !answer {
			return
		}
		r.received.Add(uint64(n))
		if answer && time.Since(answered) > 20*time.Millisecond {
			answered = time.Now()
			_, _ = conn.Write([]byte{0})
		}
	}
}

func timeFor(bytes, rate uint64) time.Duration {
	return time.Duration(8 * float64(bytes) / float64(rate) * float64(time.Second))
}

// Rate returns the bits of payload that arrive each second over the next span.
func (r *Running) Rate(span time.Duration) float64 {
	began, before := time.Now(), r.received.Load()
	time.Sleep(span)
	return 8 * float64(r.received.Load()-before) / time.Since(began).Seconds()
}

// ExpectHeld waits until a further half second's worth has arrived. It fails the test if the flow,
// since it began, has been a tenth faster than rate. A slow machine only makes it take longer.
func (r *Running) ExpectHeld(t testing.TB, rate uint64) {
	t.Helper()
	goal := r.received.Load() + rate/8/2
	nstest.Eventually(t, func() error {
		if r.received.Load() < goal {
			return fmt.Errorf("%s has stalled after %d bytes", r.name, r.received.Load())
		}
		return nil
	})
	received := r.received.Load()
	if took := time.Since(r.began); took < timeFor(received, rate*11/10) {
		t.Errorf("%s carried %d bytes in %v, under a cap of %d bit/s", r.name, received, took, rate)
	}
}

// ExpectHeld runs the flow just for Running.ExpectHeld.
func (f Flow) ExpectHeld(t testing.TB, rate uint64) {
	t.Helper()
	r := f.Start(t, rate)
	defer r.Stop()
	r.ExpectHeld(t, rate)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func control(t testing.TB, conn net.Conn, set func(fd int) error) {
	t.Helper()
	raw, err := conn.(syscall.Conn).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { err = set(int(fd)) }))
	must(t, err)
}

func (f Flow) connectTCP(t testing.TB) (client, server net.Conn) {
	t.Helper()
	var listener *net.TCPListener
	must(t, namespaces.Do(f.Server, func() (err error) {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(f.To))
		return err
	}))
	defer listener.Close()
	client = f.dial(t, "tcp", &net.TCPAddr{IP: f.From.AsSlice()}, listener.Addr())
	must(t, listener.SetDeadline(time.Now().Add(patience)))
	accepted, err := listener.AcceptTCP()
	must(t, err)
	must(t, errors.Join(accepted.SetLinger(0), client.(*net.TCPConn).SetLinger(0)))
	return client, accepted
}

func (f Flow) dial(t testing.TB, protocol string, from, listening net.Addr) (conn net.Conn) {
	t.Helper()
	dialer := net.Dialer{LocalAddr: from, Timeout: patience}
	must(t, namespaces.Do(f.Client, func() (err error) {
		conn, err = dialer.Dial(protocol, cmp.Or(f.Via, netip.MustParseAddrPort(listening.String())).String())
		return err
	}))
	return conn
}

// answering is a server's socket that writes to the one client that it has heard.
type answering struct {
	*net.UDPConn
	client netip.AddrPort
}

func (a answering) Write(data []byte) (int, error) { return a.WriteToUDPAddrPort(data, a.client) }

func (f Flow) connectUDP(t testing.TB) (client, server net.Conn) {
	t.Helper()
	var a answering
	must(t, namespaces.Do(f.Server, func() (err error) {
		a.UDPConn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(f.To))
		return err
	}))
	client = f.dial(t, "udp", &net.UDPAddr{IP: f.From.AsSlice()}, a.LocalAddr())
	nstest.Eventually(t, func() (err error) {
		_, _ = client.Write([]byte{0})
		must(t, a.SetReadDeadline(time.Now().Add(200*time.Millisecond)))
		_, a.client, err = a.ReadFromUDPAddrPort(make([]byte, 1))
		return err
	})
	must(t, a.SetReadDeadline(time.Time{}))
	for _, conn := range []net.Conn{client, a} {
		control(t, conn, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20) })
	}
	return client, a
}
