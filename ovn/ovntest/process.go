package ovntest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// patience is generous because CI machines are often overloaded.
	patience     = 2 * time.Minute
	pollInterval = 10 * time.Millisecond
	logTailBytes = 2000
)

// Command prepares one of this release's OVN or OVS programs. Its environment
// points at this instance, never at the machine's own OVN.
func (o *OVN) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(o.tools, "bin", program), args...)
	cmd.Env = append(os.Environ(), "OVN_NB_DB="+o.NB, "OVN_SB_DB="+o.SB, "OVN_NB_DAEMON=", "OVN_SB_DAEMON=")
	for _, name := range []string{"RUNDIR", "LOGDIR", "DBDIR", "SYSCONFDIR"} {
		cmd.Env = append(cmd.Env, "OVS_"+name+"="+o.Dir, "OVN_"+name+"="+o.Dir)
	}
	return cmd
}

// Run runs a program and returns its standard output without the surrounding
// blanks. A failure ends the test.
func (o *OVN) Run(program string, args ...string) string {
	o.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr strings.Builder
	cmd := o.Command(ctx, program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		o.t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// Daemon is a long-running OVN or OVS program.
type Daemon struct {
	// Control is the socket for ovn-appctl's -t option.
	Control string

	ovn     *OVN
	name    string
	socket  string // accepts connections once the daemon is ready
	netns   string // path of the network namespace to run in, if any
	program string
	args    []string
	kill    context.CancelFunc
	exited  chan struct{}
}

// Daemon starts a program that runs until the test ends. Its control socket
// is NAME.ctl, and a failed test shows the end of its log.
func (o *OVN) Daemon(name, program string, args ...string) *Daemon {
	o.t.Helper()
	d := o.newDaemon(name, filepath.Join(o.Dir, name+".ctl"), program, args...)
	d.Start()
	return d
}

func (o *OVN) newDaemon(name, socket, program string, args ...string) *Daemon {
	d := &Daemon{Control: filepath.Join(o.Dir, name+".ctl"), ovn: o, name: name, socket: socket, program: program}
	d.args = append([]string{"--unixctl=" + d.Control, "-vsyslog:off"}, args...)
	o.t.Cleanup(func() {
		d.Stop()
		if o.t.Failed() {
			log := d.Log()
			o.t.Logf("the log of %s ends:\n%s", name, log[max(0, len(log)-logTailBytes):])
		}
	})
	return d
}

// Start starts a stopped daemon and waits until it listens.
func (d *Daemon) Start() {
	t := d.ovn.t
	t.Helper()
	log, err := os.OpenFile(d.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	ctx, kill := context.WithCancel(context.Background())
	cmd := d.ovn.Command(ctx, d.program, d.args...)
	if d.netns != "" {
		cmd.Args = append([]string{"nsenter", "--net=" + d.netns}, cmd.Args...)
		cmd.Path, cmd.Err = exec.LookPath("nsenter")
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	exited := make(chan struct{})
	d.kill, d.exited = kill, exited
	go func() {
		// Pdeathsig fires when the starting thread ends, so this one is kept.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		if err := cmd.Run(); err != nil && ctx.Err() == nil {
			_, _ = log.WriteString(err.Error() + "\n")
		}
		_ = log.Close()
	}()
	d.awaitSocket()
}

func (d *Daemon) awaitSocket() {
	t := d.ovn.t
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", d.socket)
		if err == nil {
			_ = conn.Close()
			return
		}
		select {
		case <-d.exited:
			t.Fatalf("%s exited while starting", d.name)
		case <-ctx.Done():
			t.Fatalf("%s does not listen: %v", d.name, err)
		case <-time.After(pollInterval):
		}
	}
}

// Stop kills the daemon and waits for it to end. Its files stay.
func (d *Daemon) Stop() {
	if d.kill != nil {
		d.kill()
		<-d.exited
	}
}

// Log returns all that the daemon has logged.
func (d *Daemon) Log() string {
	log, err := os.ReadFile(d.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (d *Daemon) logPath() string { return filepath.Join(d.ovn.Dir, d.name+".log") }
