package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// boot starts the host's first process, which runs everything else.
func (l *Lab) boot(ctx context.Context, h Host) error {
	if err := errors.Join(h.plug(ctx), os.MkdirAll(h.path("log"), 0o755)); err != nil {
		return err
	}
	console, err := os.Create(h.path("log", "boot.log"))
	if err != nil {
		return err
	}
	defer console.Close()

	// The cgroup namespace is rooted wherever the process is when it is made, so the process waits to be moved.
	cmd := exec.Command("nsenter", "--net="+netnsDir+h.netns(),
		"sh", "-c", `read -r _ && exec unshare --cgroup bash "$@"`, "sh", Dir+"/boot.sh", string(h))
	cmd.Env = []string{
		"PATH=" + l.path(), "LAB=" + Dir, "TOOLS=" + l.state.Tools, "HOME=/root",
		"CNI_PLUGINS=" + os.Getenv("WEFT_LAB_CNI_PLUGINS"),
		"NODE_IPS=" + h.IPv4().String() + "," + h.IPv6().String(), "POD_CIDR=" + PodCIDR, "SERVICE_CIDR=" + ServiceCIDR,
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	proceed, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	defer proceed.Close()
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // Ends with a power loss, which is no error.
	if err := l.adopt(h, cmd.Process.Pid); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(proceed); err != nil {
		return err
	}
	return h.waitBooted(ctx)
}

// adopt records the host's first process and moves it to the host's cgroups.
func (l *Lab) adopt(h Host, pid int) error {
	if err := writeFile(h.path("init"), fmt.Appendf(nil, "%d %s", pid, birth(pid))); err != nil {
		return err
	}
	for _, dir := range l.state.Cgroups {
		if err := joinCgroup(filepath.Join(dir, string(h)), pid); err != nil {
			return err
		}
	}
	return nil
}

func (h Host) waitBooted(ctx context.Context) error {
	err := poll(ctx, string(h)+" to boot", func() error {
		root, err := h.Root()
		if err != nil {
			return nil // It has died; waiting longer will not help.
		}
		_, err = os.Stat(root + "/run/lab/booted")
		return err
	})
	if !h.Running() {
		console, _ := os.ReadFile(h.path("log", "boot.log"))
		return fmt.Errorf("%s did not boot: %s", h, strings.TrimSpace(string(console)))
	}
	return err
}

// powerOff kills the host's first process, and with it the whole PID namespace.
// It silences the host first, because the kernel would close the dying processes' connections.
func (l *Lab) powerOff(ctx context.Context, h Host) error {
	if err := h.silence(ctx); err != nil {
		return err
	}
	if pid, err := h.pid(); err == nil {
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	if err := h.unplug(ctx); err != nil {
		return err
	}
	return poll(ctx, string(h)+"'s processes to end", func() error {
		var errs []error
		for _, dir := range l.state.Cgroups {
			dir = filepath.Join(dir, string(h))
			thaw(dir)
			errs = append(errs, removeCgroup(dir))
		}
		return errors.Join(errs...)
	})
}

// Stop cuts a host's power. Its disk stays.
func (l *Lab) Stop(ctx context.Context, h Host) error {
	unlock, err := lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := writeFile(h.path("stopped"), nil); err != nil {
		return err
	}
	return l.powerOff(ctx, h)
}

// Start boots a host that is off. It returns before Kubernetes has seen the node again.
func (l *Lab) Start(ctx context.Context, h Host) error {
	unlock, err := lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if h.Running() {
		return nil
	}
	if err := l.powerOff(ctx, h); err != nil {
		return err
	}
	if err := l.boot(ctx, h); err != nil {
		return err
	}
	if h.isNode() {
		// The image may have been swapped meanwhile.
		if err := l.importImages(ctx, h, weftArchive); err != nil {
			return err
		}
	}
	return os.RemoveAll(h.path("stopped"))
}

// Running reports whether the host is powered on.
func (h Host) Running() bool {
	_, err := h.pid()
	return err == nil
}

// Root returns the folder through which this machine sees the host's files.
func (h Host) Root() (string, error) {
	pid, err := h.pid()
	return fmt.Sprintf("/proc/%d/root", pid), err
}

func (h Host) pid() (int, error) {
	var pid int
	var born string
	record, _ := os.ReadFile(h.path("init"))
	if _, err := fmt.Sscan(string(record), &pid, &born); err == nil && born == birth(pid) {
		return pid, nil
	}
	if exists(h.path("stopped")) {
		return 0, fmt.Errorf("%s is stopped; boot it with 'weft-lab start %s'", h, h)
	}
	return 0, ErrNotRunning
}

// birth tells a live process from any other that has had its ID, in this boot
// of the machine or an earlier one. It is empty for a process that has ended.
func birth(pid int) string {
	const stateField, startTimeField = 0, 19 // in proc_pid_stat(5), after the command's name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startTimeField || fields[stateField] == "Z" {
		return ""
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fields[startTimeField] + "@" + strings.TrimSpace(string(boot))
}
