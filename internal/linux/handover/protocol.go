package handover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// The protocol runs between different releases, so it may only gain fields. On
// a SOCK_SEQPACKET connection the successor sends one request; the holder sends
// a message for each socket, with the descriptor attached, and then one that is Done.
const (
	protocolVersion = 1
	maxMessageSize  = 4096
	exchangeTimeout = 10 * time.Second
)

type request struct {
	Version  int  `json:"version"`
	StepDown bool `json:"stepDown,omitempty"`
}

type message struct {
	Name string `json:"name,omitempty"`
	Done bool   `json:"done,omitempty"`
}

// ask sends the holder a request. A failure costs only the inheritance, so it is just logged.
func (r *Role) ask(ctx context.Context, req request) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "unixpacket", r.controlPath())
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return
	}
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		err = r.receive(conn.(*net.UnixConn), req)
	}
	if err != nil && ctx.Err() == nil {
		r.log.Warn("cannot inherit the previous process's sockets", "socket", r.controlPath(), "error", err)
	}
}

func (r *Role) receive(conn *net.UnixConn, req request) error {
	if err := conn.SetDeadline(time.Now().Add(exchangeTimeout)); err != nil {
		return err
	}
	if err := json.NewEncoder(conn).Encode(req); err != nil {
		return fmt.Errorf("send the request: %w", err)
	}
	data, control := make([]byte, maxMessageSize), make([]byte, unix.CmsgSpace(4))
	for {
		n, controlSize, _, _, err := conn.ReadMsgUnix(data, control)
		if err != nil {
			return fmt.Errorf("receive: %w", err)
		}
		var msg message
		if err := json.Unmarshal(data[:n], &msg); err != nil {
			return fmt.Errorf("decode the reply: %w", err)
		}
		if msg.Done {
			return nil
		}
		fd, err := parseDescriptor(control[:controlSize])
		if err != nil {
			return fmt.Errorf("receive %s: %w", msg.Name, err)
		}
		r.inherit(os.NewFile(uintptr(fd), msg.Name))
	}
}

func parseDescriptor(control []byte) (int, error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) != 1 {
		return 0, errors.New("no descriptor came with it")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return 0, errors.New("no descriptor came with it")
	}
	return fds[0], nil
}

// inherit keeps the file, unless this process has a socket of that name in use.
func (r *Role) inherit(file *os.File) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, inUse := r.offered[file.Name()]; inUse {
		file.Close()
		return
	}
	if older := r.inherited[file.Name()]; older != nil {
		older.Close()
	}
	r.inherited[file.Name()] = file
}

func (r *Role) serve(control *net.UnixListener) {
	for {
		conn, err := control.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			err = r.answer(conn)
			conn.Close()
		}
		if err != nil {
			r.log.Warn("cannot hand sockets to the next process", "error", err)
			time.Sleep(lockPollInterval) // Accept fails at once for as long as descriptors are short.
		}
	}
}

func (r *Role) answer(conn *net.UnixConn) error {
	if err := conn.SetDeadline(time.Now().Add(exchangeTimeout)); err != nil {
		return err
	}
	var req request
	if err := json.NewDecoder(conn).Decode(&req); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	r.mu.Lock()
	offered := maps.Clone(r.offered)
	r.mu.Unlock()
	for name, socket := range offered {
		var sendErr error
		// An error here means that the socket has been closed, which withdraws the offer.
		_ = withDescriptor(socket, func(fd int) { sendErr = send(conn, message{Name: name}, unix.UnixRights(fd)) })
		if sendErr != nil {
			return fmt.Errorf("send %s: %w", name, sendErr)
		}
	}
	if err := send(conn, message{Done: true}, nil); err != nil {
		return fmt.Errorf("finish: %w", err)
	}
	if req.StepDown {
		r.supersede()
	}
	return nil
}

func send(conn *net.UnixConn, msg message, control []byte) error {
	data, err := json.Marshal(msg)
	if err != nil {
		return err
	}
	_, _, err = conn.WriteMsgUnix(data, control, nil)
	return err
}
