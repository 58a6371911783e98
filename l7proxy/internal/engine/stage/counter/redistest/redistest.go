// Package redistest runs real Redis servers on loopback for tests.
//
// It starts processes, with their files in temporary folders.
package redistest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/proxytest"
	"github.com/weftnet/weft/test/testenv"
)

// Server is one redis-server, which lives until its test ends.
type Server struct {
	Address string

	t       *testing.T
	args    []string
	process *os.Process
	exited  chan struct{}
}

// Start runs a server with the given lines of configuration, in which PORT stands for its port.
// A first line that starts with "sentinel" makes it a Sentinel.
func Start(t *testing.T, config ...string) *Server {
	t.Helper()
	dir := t.TempDir()
	port := strconv.Itoa(proxytest.FreePort(t))
	file := filepath.Join(dir, "redis.conf")
	s := &Server{Address: "127.0.0.1:" + port, t: t, args: []string{file}}
	lines := []string{"bind 127.0.0.1", "port PORT", "dir " + dir, "logfile log"}
	if len(config) > 0 && strings.HasPrefix(config[0], "sentinel") {
		s.args = append(s.args, "--sentinel")
	} else {
		lines = append(lines, `save ""`, "repl-diskless-sync-delay 0")
	}
	text := strings.ReplaceAll(strings.Join(append(lines, config...), "\n"), "PORT", port)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	s.Restart()
	return s
}

func program() string {
	installed := testenv.Program("redis-server")
	if _, err := os.Stat(installed); err == nil {
		return installed
	}
	return "redis-server"
}

// Restart starts a stopped server, empty, and waits until it listens.
func (s *Server) Restart() {
	s.t.Helper()
	cmd := exec.Command(program(), s.args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	exited := make(chan struct{})
	go func() {
		runtime.LockOSThread() // Pdeathsig fires when the starting thread ends
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // it ends by being killed
		}
	}()
	if err := <-started; err != nil {
		s.t.Fatalf("start Redis: %v; hack/tools.sh installs it", err)
	}
	s.process, s.exited = cmd.Process, exited
	for deadline := time.After(time.Minute); ; {
		if conn, err := net.Dial("tcp", s.Address); err == nil {
			conn.Close()
			return
		}
		select {
		case <-exited:
			log, _ := os.ReadFile(filepath.Join(filepath.Dir(s.args[0]), "log"))
			s.t.Fatalf("Redis exited while starting:\n%s", log)
		case <-deadline:
			s.t.Fatal("Redis does not listen")
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Stop kills the server.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Kill() // it may have ended already
		<-s.exited
	}
}

// Signal lets a test freeze the server with SIGSTOP, and thaw it with SIGCONT.
func (s *Server) Signal(signal syscall.Signal) {
	s.t.Helper()
	if err := s.process.Signal(signal); err != nil {
		s.t.Fatal(err)
	}
}
