package ovnscripts

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/test/testenv"
)

// softFileLimit is what systemd gives a container runtime, and that its containers.
const softFileLimit = 1024

// enter runs a command in the image $1, with the host's folder $2 in place of what the chart mounts.
const enter = `root=$1 disk=$2; shift 2
for dir in run var/lib; do mount -n --bind "$disk/$dir" "$root/$dir"; done
for dir in dev proc; do mount -n --rbind "/$dir" "$root/$dir"; done
mount -n -t tmpfs tmpfs "$root/tmp"
mount -n -t sysfs sysfs "$root/sys"
exec chroot "$root" "$@"`

// host is a node, whose disk outlasts its containers.
type host struct {
	*nstest.Host
	t             *testing.T
	name, address string
	disk          string
	// release is that of the image in which the next command runs.
	release    string
	env        []string
	containers map[string]*container
}

func newHost(t *testing.T, name, address, release string) *host {
	h := &host{Host: nstest.NewHost(t), t: t, name: name, address: address, disk: t.TempDir(), release: release, containers: map[string]*container{}}
	for _, dir := range []string{"run/ovn", "run/openvswitch", "var/lib/ovn", "var/lib/openvswitch"} {
		must(t, os.MkdirAll(filepath.Join(h.disk, dir), 0o700))
	}
	t.Cleanup(func() {
		for daemon := range h.containers {
			h.stop(daemon)
			if log := h.log(daemon); t.Failed() {
				t.Logf("the log of %s on %s ends:\n%s", daemon, name, log[max(0, len(log)-1500):])
			}
		}
	})
	return h
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h *host) command(args ...string) *exec.Cmd {
	root := filepath.Join(testenv.Tools(), "ovn", h.release, "root")
	if _, err := os.Stat(root); err != nil {
		h.t.Fatalf("OVN %s is not installed: %v; run 'hack/tools.sh ovn'", h.release, err)
	}
	wrapper := []string{"--net=" + h.Path, "prlimit", fmt.Sprintf("--nofile=%d:", softFileLimit), "unshare", "--mount", "sh", "-ec", enter, "sh", root, h.disk}
	cmd := exec.CommandContext(context.Background(), "nsenter", append(wrapper, args...)...)
	cmd.Env = append([]string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "NODE_NAME=" + h.name}, h.env...)
	return cmd
}

// try runs a line of shell in the host's image.
func (h *host) try(format string, args ...any) (string, error) {
	line := fmt.Sprintf(format, args...)
	var stderr strings.Builder
	cmd := h.command("bash", "-ec", line)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s on %s: %w: %s", line, h.name, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// await repeats a line of shell until it succeeds.
func (h *host) await(format string, args ...any) (out string) {
	h.t.Helper()
	eventually(h.t, func() (err error) {
		out, err = h.try(format, args...)
		return err
	})
	return out
}

// container is a daemon that is started again if it ends, as by the kubelet.
type container struct {
	pid     atomic.Int64
	stop    context.CancelFunc
	running sync.WaitGroup
}

// start runs one of the chart's scripts for each daemon, as the chart's containers do.
func (h *host) start(script string, daemons ...string) {
	text, err := os.ReadFile(filepath.Join("../../../deploy/chart/files", script))
	must(h.t, err)
	for _, daemon := range daemons {
		log, err := os.OpenFile(filepath.Join(h.disk, daemon+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		must(h.t, err)
		ctx, stop := context.WithCancel(context.Background())
		c, template := &container{stop: stop}, h.command("bash", "-c", string(text), script, daemon)
		h.containers[daemon] = c
		c.running.Go(func() {
			defer log.Close()
			for ctx.Err() == nil {
				fmt.Fprintln(log, "the container ended:", c.run(ctx, template, log))
				select {
				case <-ctx.Done():
				case <-time.After(time.Second):
				}
			}
		})
	}
}

// run leaves none of the container's processes behind.
func (c *container) run(ctx context.Context, template *exec.Cmd, log *os.File) error {
	cmd := exec.CommandContext(ctx, template.Path, template.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = template.Env, log, log, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.pid.Store(int64(cmd.Process.Pid))
	err := cmd.Wait()
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // There may be no others.
	return err
}

// stop kills the daemons' containers.
func (h *host) stop(daemons ...string) {
	for _, daemon := range daemons {
		h.containers[daemon].stop()
		h.containers[daemon].running.Wait()
	}
}

func (h *host) log(daemon string) string {
	log, err := os.ReadFile(filepath.Join(h.disk, daemon+".log"))
	must(h.t, err)
	return string(log)
}
