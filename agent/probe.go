package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/weftnet/weft/agent/internal/health"
	"github.com/weftnet/weft/internal/agentapi"
)

// probeServer answers kubelet's exec probes for as long as the process runs.
type probeServer struct {
	ready atomic.Pointer[func() error]
}

// Probe asks the agent in the caller's own container whether it is live, or whether it is ready.
func Probe(ctx context.Context, ready bool) error {
	socket, err := probeSocket()
	if err != nil {
		return err
	}
	path := "/healthz"
	if ready {
		path = "/readyz"
	}
	_, err = agentapi.Get[string](ctx, agentapi.NewClient(socket), path)
	if unreachable, ok := errors.AsType[*agentapi.UnreachableError](err); ok {
		return fmt.Errorf("no agent answers in this container (on a node, use 'weft status'): %w", unreachable.Cause)
	}
	return err
}

// probeSocket is named after the mount namespace: during a roll two agents
// share the node's network and runDir, and each probe must reach its own.
func probeSocket() (string, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat("/proc/self/ns/mnt", &stat); err != nil {
		return "", fmt.Errorf("identify this container: %w", err)
	}
	return fmt.Sprintf("%s/probe-%d.sock", runDir, stat.Ino), nil
}

func serveProbe(ctx context.Context) (*probeServer, error) {
	socket, err := probeSocket()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, fmt.Errorf("the agent must run as root: %w", err)
	}
	removeDeadProbeSockets()
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("serve probes: %w", err)
	}
	p := &probeServer{}
	p.setReadiness(func() error { return errors.New("starting") })
	mux := http.NewServeMux()
	health.Route(mux, func() error { return (*p.ready.Load())() })
	// Should this fail, so does the liveness probe.
	go func() { _ = serveHTTP(ctx, listener, mux) }()
	return p, nil
}

func (p *probeServer) setReadiness(ready func() error) { p.ready.Store(&ready) }

func removeDeadProbeSockets() {
	sockets, _ := filepath.Glob(runDir + "/probe-*.sock") // The pattern is well formed.
	for _, socket := range sockets {
		if conn, err := net.Dial("unix", socket); err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(socket) // Listen reports it if it is in the way.
		}
	}
}
