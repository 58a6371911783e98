// Package tap copies a device's frames through a packet socket, and touches nothing else.
// A tap inside a pod sees the fast path's packets as well as Open vSwitch's. Nothing is
// left behind when a Tap is closed, or when the process dies.
package tap

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

// Options say what to copy.
type Options struct {
	// Netns is the path of the device's network namespace; empty means the process's own.
	Netns   string
	Ifindex int
	// SnapLength is the most bytes to copy of each frame.
	SnapLength int
	// Only, unless nil, filters the frames. Two instructions are appended to it: the first accepts the frame, and the second drops it.
	Only []bpf.Instruction
	// Buffer is the bytes that may wait to be read. A frame counts in full, however little is copied.
	Buffer int
}

// Frame is valid until the next Read.
type Frame struct {
	Time   time.Time
	Data   []byte
	Length int
	// Outgoing is true if the device sent it.
	Outgoing bool
}

// Tap is an open packet socket. One goroutine may Read while others call the rest.
type Tap struct {
	file          *os.File
	conn          syscall.RawConn
	data, control []byte
	missed        atomic.Uint64
}

// ErrGone is returned once the device is down or deleted.
var ErrGone = errors.New("the device is gone")

// Open starts copying.
func Open(o Options) (*Tap, error) {
	fd := -1
	// Protocol 0 receives nothing until the socket has its filter and its device.
	open := func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		return err
	}
	if err := inNamespace(o.Netns, open); err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	t := &Tap{file: os.NewFile(uintptr(fd), "tap"), data: make([]byte, o.SnapLength), control: make([]byte, 128)}
	err := configure(fd, o)
	if err == nil {
		t.conn, err = t.file.SyscallConn()
	}
	if err != nil {
		t.Close()
		return nil, fmt.Errorf("set up a packet socket: %w", err)
	}
	return t, nil
}

func inNamespace(path string, f func() error) error {
	if path == "" {
		return f()
	}
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	return namespaces.Do(ns, f)
}

func configure(fd int, o Options) error {
	program, err := bpf.Assemble(append(slices.Clip(o.Only), bpf.RetConstant{Val: uint32(o.SnapLength)}, bpf.RetConstant{}))
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(program))
	for i, instruction := range program {
		filter[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	return errors.Join(
		unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, o.Buffer),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: o.Ifindex}),
	)
}

// Read waits for a frame. It fails with ErrGone, or with os.ErrClosed after Close.
func (t *Tap) Read() (Frame, error) {
	var size, controlSize int
	var from unix.Sockaddr
	var readErr error
	if err := t.conn.Read(func(fd uintptr) bool {
		size, controlSize, _, from, readErr = unix.Recvmsg(int(fd), t.data, t.control, 0)
		return !errors.Is(readErr, unix.EAGAIN) && !errors.Is(readErr, unix.EINTR)
	}); err != nil {
		return Frame{}, os.ErrClosed
	}
	if errors.Is(readErr, unix.ENETDOWN) {
		return Frame{}, ErrGone
	}
	if readErr != nil {
		return Frame{}, fmt.Errorf("read a packet socket: %w", readErr)
	}
	link, _ := from.(*unix.SockaddrLinklayer)
	frame := Frame{Data: t.data[:size], Length: size, Outgoing: link != nil && link.Pkttype == unix.PACKET_OUTGOING}
	messages, err := unix.ParseSocketControlMessage(t.control[:controlSize])
	for _, m := range messages {
		switch native := binary.NativeEndian; {
		case m.Header.Level == unix.SOL_SOCKET && m.Header.Type == unix.SO_TIMESTAMPNS_NEW && len(m.Data) >= 16:
			frame.Time = time.Unix(int64(native.Uint64(m.Data)), int64(native.Uint64(m.Data[8:])))
		case m.Header.Level == unix.SOL_PACKET && m.Header.Type == unix.PACKET_AUXDATA && len(m.Data) >= 8:
			frame.Length = int(native.Uint32(m.Data[4:])) // tp_len
		}
	}
	return frame, err
}

// Missed returns how many frames have found the buffer full.
func (t *Tap) Missed() uint64 {
	_ = t.conn.Control(func(fd uintptr) { // After Close the count stands.
		// Reading resets the kernel's count.
		if stats, err := unix.GetsockoptTpacketStats(int(fd), unix.SOL_PACKET, unix.PACKET_STATISTICS); err == nil {
			t.missed.Add(uint64(stats.Drops))
		}
	})
	return t.missed.Load()
}

// Close ends a Read that is waiting.
func (t *Tap) Close() { t.file.Close() }
