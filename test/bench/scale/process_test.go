package scale

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

const (
	// patience covers the larger cold start on a busy machine.
	patience     = 15 * time.Minute
	pollInterval = 50 * time.Millisecond
	logTailBytes = 3000
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process is a program that runs until it is stopped or its test ends.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}
}

// start runs a program in a host's network namespace. A failed test shows the end of its log.
func start(t *testing.T, host *nstest.Host, logPath string, args ...string) *process {
	t.Helper()
	log, err := os.Create(logPath)
	must(t, err)
	defer log.Close()
	cmd := exec.Command("nsenter", append([]string{"--net=" + host.Path}, args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	p := adopt(t, cmd)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(logPath); t.Failed() {
			t.Logf("%s ends:\n%s", logPath, text[max(0, len(text)-logTailBytes):])
		}
	})
	return p
}

func adopt(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p, started := &process{t: t, cmd: cmd, exited: make(chan struct{})}, make(chan error)
	go func() {
		// Pdeathsig fires when the starting thread ends, so this one is kept.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		started <- cmd.Start()
		_ = cmd.Wait() // It ends by a signal.
	}()
	must(t, <-started)
	t.Cleanup(func() { p.stop(syscall.SIGKILL) })
	return p
}

func (p *process) stop(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // It may have ended.
	<-p.exited
}

// await polls check until it passes, for as long as the process lives.
func (p *process) await(what string, check func() error) {
	p.t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			p.t.Fatalf("waiting for %s: %v", what, err)
		}
		select {
		case <-p.exited:
			p.t.Fatalf("waiting for %s, its process ended: %v", what, err)
		case <-time.After(pollInterval):
		}
	}
}

// cpuTime returns the user and system time of all the process's threads.
func (p *process) cpuTime() time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid(3) builds it
	var now unix.Timespec
	must(p.t, unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &now))
	return time.Duration(now.Nano())
}

// mebibytes reads a field of /proc/PID/status.
func (p *process) mebibytes(field string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	must(p.t, err)
	match := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(text)
	if match == nil {
		p.t.Fatalf("no %s in %s", field, text)
	}
	kibibytes, err := strconv.ParseFloat(string(match[1]), 64)
	must(p.t, err)
	return kibibytes / 1024
}
