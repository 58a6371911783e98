// Package frrtest runs real routing daemons in a network namespace for a test.
// It needs root, and the programs that 'hack/tools.sh frr' installs.
package frrtest

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/test/testenv"
)

const (
	patience     = time.Minute
	stopTimeout  = 10 * time.Second
	logTailBytes = 3000
)

// isolate gives a daemon a /run of its own and the groups that FRR insists on,
// without touching the machine's.
const isolate = `dir=$1; shift
mount --bind "$dir/group" /etc/group && mount --bind "$dir/tmp" /var/tmp && mount -t tmpfs tmpfs /run && exec "$@"`

// Router is a set of daemons that stop when their test ends.
type Router struct {
	// Dir holds the daemons' sockets and logs.
	Dir string

	t         testing.TB
	ns        netns.NsHandle
	processes map[string]*os.Process
}

// New returns a Router in ns with no daemon running.
func New(t testing.TB, ns netns.NsHandle) *Router {
	t.Helper()
	dir, err := os.MkdirTemp("", "frr") // t.TempDir can be too long for a socket's path.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r := &Router{Dir: dir, t: t, ns: ns, processes: make(map[string]*os.Process)}
	if err := os.Mkdir(filepath.Join(dir, "tmp"), 0o700); err != nil {
		t.Fatal(err)
	}
	r.WriteFile("group", "root:x:0:\nfrr:x:998:root\nfrrvty:x:999:root\n")
	return r
}

// Start runs FRR's zebra and bfdd in ns, and bgpd too unless its configuration is empty.
func Start(t testing.TB, ns netns.NsHandle, bfdConfig, bgpConfig string) *Router {
	t.Helper()
	r := New(t, ns)
	r.startFRR("zebra", "")
	r.startFRR("bfdd", bfdConfig, "--bfdctl", filepath.Join(r.Dir, "bfdd.sock"))
	if bgpConfig != "" {
		r.startFRR("bgpd", bgpConfig)
	}
	return r
}

func (r *Router) startFRR(daemon, config string, args ...string) {
	r.t.Helper()
	r.Run(daemon, append(args, "-u", "root", "-g", "root", "-P", "0", "--log", "stdout", "--vty_socket", r.Dir,
		"-f", r.WriteFile(daemon+".conf", config+"\n"), "-i", filepath.Join(r.Dir, daemon+".pid"), "-z", filepath.Join(r.Dir, "zserv"))...)
	nstest.Eventually(r.t, func() error {
		_, err := r.vty(daemon, "show version")
		return err
	})
}

// WriteFile writes a file in Dir and returns its path.
func (r *Router) WriteFile(name, content string) string {
	r.t.Helper()
	path := filepath.Join(r.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		r.t.Fatal(err)
	}
	return path
}

// Run starts one of the installed programs in the foreground.
func (r *Router) Run(program string, args ...string) {
	r.t.Helper()
	path := testenv.Program(program)
	if _, err := os.Stat(path); err != nil {
		r.t.Fatalf("%v; run 'hack/tools.sh frr'", err)
	}
	var log strings.Builder
	cmd := exec.Command("sh", append([]string{"-c", isolate, "sh", r.Dir, path}, args...)...)
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	started, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		// Pdeathsig fires when the starting thread ends, so this one waits for the daemon.
		ended <- namespaces.Do(r.ns, func() error {
			if err := cmd.Start(); err != nil {
				return err
			}
			close(started)
			return cmd.Wait()
		})
	}()
	select {
	case <-started:
	case err := <-ended:
		r.t.Fatalf("run %s: %v\n%s", program, err, &log)
	}
	r.processes[program] = cmd.Process
	r.t.Cleanup(func() {
		// Only a zebra that is asked to stop removes its routes from the namespace.
		_ = cmd.Process.Signal(syscall.SIGCONT)
		_ = cmd.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(stopTimeout, func() { _ = cmd.Process.Kill() }).Stop()
		if result := <-ended; r.t.Failed() {
			r.t.Logf("%s ended with %v, and its log with:\n%s", program, result, log.String()[max(0, log.Len()-logTailBytes):])
		}
	})
}

// Signal sends a signal to a daemon: SIGSTOP, for instance, to silence it.
func (r *Router) Signal(daemon string, signal syscall.Signal) {
	r.t.Helper()
	if err := r.processes[daemon].Signal(signal); err != nil {
		r.t.Fatal(err)
	}
}

// vty speaks vtysh's protocol: a command ends with a NUL, and its reply with three and a status.
func (r *Router) vty(daemon string, commands ...string) (reply string, err error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", filepath.Join(r.Dir, daemon+".vty"))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return "", err
	}
	replies := bufio.NewReader(conn)
	for _, command := range append([]string{"enable"}, commands...) {
		if _, err := conn.Write([]byte(command + "\x00")); err != nil {
			return "", err
		}
		var trailer [3]byte
		reply, err = replies.ReadString(0)
		if err == nil {
			_, err = io.ReadFull(replies, trailer[:])
		}
		reply = strings.TrimSuffix(reply, "\x00")
		if err != nil || trailer[2] != 0 {
			return "", fmt.Errorf("%s: %q: %s (%w)", daemon, command, reply, cmp.Or(err, errRefused))
		}
	}
	return reply, nil
}

var errRefused = errors.New("refused")

// Configure changes a running daemon's configuration.
func (r *Router) Configure(daemon string, lines ...string) {
	r.t.Helper()
	if _, err := r.vty(daemon, append([]string{"configure terminal"}, lines...)...); err != nil {
		r.t.Fatal(err)
	}
}

func show[T any](r *Router, daemon, what string) (shown T) {
	r.t.Helper()
	reply, err := r.vty(daemon, "show "+what+" json")
	if err == nil {
		err = json.Unmarshal([]byte(reply), &shown)
	}
	if err != nil {
		r.t.Fatalf("show %s: %v: %s", what, err, reply)
	}
	return shown
}

// BFDPeer is bfdd's view of a session. Intervals are in milliseconds.
type BFDPeer struct {
	Peer netip.Addr
	// Interface is empty for a BGP neighbour that has never been established.
	Interface string
	// Status is up, down, init or shutdown.
	Status           string
	RemoteDiagnostic string `json:"remote-diagnostic"`
	RemoteTX         int    `json:"remote-transmit-interval"`
	RemoteRX         int    `json:"remote-receive-interval"`
	RemoteMultiplier int    `json:"remote-detect-multiplier"`
	Downs            int    `json:"session-down"`
}

// BFD returns the session with peer, which is zero if there is none.
func (r *Router) BFD(peer netip.Addr) (session BFDPeer) {
	r.t.Helper()
	isPeer := func(p BFDPeer) bool { return p.Peer == peer }
	sessions, counters := show[[]BFDPeer](r, "bfdd", "bfd peers"), show[[]BFDPeer](r, "bfdd", "bfd peers counters")
	if i, j := slices.IndexFunc(sessions, isPeer), slices.IndexFunc(counters, isPeer); i >= 0 && j >= 0 {
		session = sessions[i]
		session.Downs = counters[j].Downs
	}
	return session
}

// Routes returns bgpd's table, sorted, as "PREFIX via NEXTHOP". Those kept
// through a graceful restart end in " stale".
func (r *Router) Routes() []string {
	r.t.Helper()
	type table struct {
		Routes map[string][]struct {
			Stale    bool
			NextHops []struct{ IP string }
		}
	}
	var routes []string
	for _, family := range []string{"ipv4", "ipv6"} {
		for prefix, paths := range show[table](r, "bgpd", "bgp "+family+" unicast").Routes {
			for _, path := range paths {
				route := prefix + " via " + path.NextHops[0].IP
				if path.Stale {
					route += " stale"
				}
				routes = append(routes, route)
			}
		}
	}
	slices.Sort(routes)
	return routes
}

// AwaitRoutes waits until Routes holds exactly want.
func (r *Router) AwaitRoutes(want ...string) {
	r.t.Helper()
	nstest.Eventually(r.t, func() error {
		if got := r.Routes(); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("the router has %q, want %q", got, want)
		}
		return nil
	})
}
