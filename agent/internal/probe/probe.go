// Package probe answers the kubelet's liveness and readiness probes of the agent's container.
// It touches only a Unix socket in that container.
package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/ovn/appctl"
)

// Dir holds the socket. During a roll two agents share the node's network and /run/weft, and each probe
// must reach its own, so the socket is in the container's own file system.
const Dir = "/run"

const (
	socketName = "weft-agent"
	timeout    = 10 * time.Second
)

// Server answers kubelet's exec probes for as long as the process runs. It speaks the
// protocol of ovs-appctl, which starts in a fraction of the time that this program takes.
type Server struct {
	ready atomic.Pointer[func() error]
}

// Ask asks the agent in the caller's own container whether it is live, or whether it is ready.
func Ask(ctx context.Context, ready bool) error {
	command := "live"
	if ready {
		command = "ready"
	}
	if _, err := appctl.Run(ctx, Dir, socketName, command); err != nil {
		return fmt.Errorf("ask the agent in this container (on a node, use 'weft status'): %w", err)
	}
	return nil
}

// Serve answers on a socket in dir until ctx ends. The agent is not ready before SetReadiness says so.
func Serve(ctx context.Context, dir string) (*Server, error) {
	socket := filepath.Join(dir, socketName+".ctl")
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("remove the stale socket for probes: %w", err)
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("serve probes (the agent must run as root): %w", err)
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	p := &Server{}
	p.SetReadiness(func() error { return errors.New("starting") })
	go p.serve(listener)
	return p, nil
}

// SetReadiness replaces the check behind the readiness probe.
func (p *Server) SetReadiness(ready func() error) { p.ready.Store(&ready) }

// serve ends at the first error. Unless the agent is stopping, the liveness probe then restarts it.
func (p *Server) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go p.answer(conn)
	}
}

// answer serves one JSON-RPC 1.0 request. A client that gets no answer reports a failure itself.
func (p *Server) answer(conn net.Conn) {
	defer conn.Close()
	var request struct {
		ID     json.RawMessage `json:"id"`
		Method string          `json:"method"`
	}
	if conn.SetDeadline(time.Now().Add(timeout)) != nil || json.NewDecoder(conn).Decode(&request) != nil {
		return
	}
	reply := struct {
		ID     json.RawMessage `json:"id"`
		Result *string         `json:"result"`
		Error  *string         `json:"error"`
	}{ID: request.ID}
	if err := p.check(request.Method); err != nil {
		reply.Error = new(err.Error() + "\n")
	} else {
		reply.Result = new("ok\n")
	}
	_ = json.NewEncoder(conn).Encode(reply)
}

func (p *Server) check(command string) error {
	switch command {
	case "live":
		return nil
	case "ready":
		return (*p.ready.Load())()
	default:
		return fmt.Errorf("%q is not a probe; use live or ready", command)
	}
}
