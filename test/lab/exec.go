package lab

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// path puts the lab's weft, Kubernetes and OVN programs ahead of the machine's.
func (l *Lab) path() string {
	return strings.Join([]string{
		Dir + "/bin", l.state.Tools + "/bin", l.state.Tools + "/ovn/" + l.state.OVN + "/bin", os.Getenv("PATH"), "/usr/sbin", "/sbin",
	}, ":")
}

func (l *Lab) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	for _, variable := range os.Environ() {
		// The machine's HTTP proxy cannot be reached from the lab.
		if name, _, _ := strings.Cut(variable, "="); !strings.HasSuffix(strings.ToLower(name), "_proxy") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, "PATH="+l.path(), "KUBECONFIG="+Kubeconfig, "KUBECACHEDIR="+Dir+"/cache")
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Command returns a command that runs on the host, among its files and processes.
func (l *Lab) Command(ctx context.Context, h Host, args ...string) *exec.Cmd {
	pid, err := h.pid()
	dir, _ := os.Getwd()
	if !exists(fmt.Sprintf("/proc/%d/root%s", pid, dir)) {
		dir = "/"
	}
	// nsenter forks to enter a PID namespace; setpriv makes the child end with it.
	enter := []string{"nsenter", "--target", strconv.Itoa(pid), "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup",
		"setpriv", "--pdeathsig", "TERM", "env", "--chdir", dir, "--"}
	return failWith(err, l.command(ctx, append(enter, args...)...))
}

// Kubectl returns a kubectl command that sees this machine's files and the lab's API server.
func (l *Lab) Kubectl(ctx context.Context, args ...string) *exec.Cmd {
	return l.client(ctx, "kubectl", args)
}

// Helm is like Kubectl.
func (l *Lab) Helm(ctx context.Context, args ...string) *exec.Cmd {
	return l.client(ctx, "helm", args)
}

func (l *Lab) client(ctx context.Context, program string, args []string) *exec.Cmd {
	_, err := Control.pid()
	return failWith(err, l.command(ctx, append([]string{"nsenter", "--net=" + string(Control.Netns()), "--", program}, args...)...))
}

// failWith makes a command return err, if there is one, in place of starting.
func failWith(err error, cmd *exec.Cmd) *exec.Cmd {
	if err != nil {
		cmd.Err = err
	}
	return cmd
}

// Output runs cmd and returns what it printed, trimmed. An error includes its standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w: %s", strings.Join(unwrapped(cmd.Args), " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(stdout.String()), nil
}

// unwrapped drops the words that only enter namespaces.
func unwrapped(args []string) []string {
	if args[0] != "nsenter" {
		return args
	}
	return args[slices.Index(args, "--")+1:]
}

// Netns is the path of a network namespace.
type Netns string

// Netns returns the host's network namespace.
func (h Host) Netns() Netns { return Netns(netnsDir + h.netns()) }

// Do calls f on a thread inside the namespace. Sockets that f opens stay there; goroutines that it starts do not.
func (n Netns) Do(f func() error) error {
	ns, err := os.Open(string(n))
	if err != nil {
		return err
	}
	defer ns.Close()
	done := make(chan error)
	go func() {
		// The thread stays locked, so it ends with this goroutine and never runs another.
		runtime.LockOSThread()
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			done <- fmt.Errorf("enter %s: %w", n, err)
			return
		}
		done <- f()
	}()
	return <-done
}

// DialContext connects from inside the namespace. The address must not need a lookup.
func (n Netns) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
