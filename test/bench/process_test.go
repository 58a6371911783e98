package bench

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/test/testenv"
)

// machine is two CPUs: one for the proxy under test, and one for its clients and backend.
type machine struct {
	dir               string
	proxyCPU, loadCPU cpus
}

type cpus []int

func newMachine(t *testing.T) *machine {
	if out, err := exec.Command("../../hack/tools.sh", "proxy-bench").CombinedOutput(); err != nil {
		t.Fatalf("install the peers: %v\n%s", err, out)
	}
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	var all cpus
	for cpu := 0; len(all) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			all = append(all, cpu)
		}
	}
	if len(all) < 2 {
		t.Fatal("the proxy benchmarks need two CPUs")
	}
	load, _ := os.ReadFile("/proc/loadavg")
	t.Logf("%d CPUs, %s, load average %.14s", len(all), runtime.Version(), load)
	return &machine{dir: t.TempDir(), proxyCPU: all[len(all)-1:], loadCPU: all[:1]}
}

func (m *machine) write(t *testing.T, name, content string) string {
	path := filepath.Join(m.dir, name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// command runs one of the installed tools, or a path, on those CPUs.
func command(t *testing.T, on cpus, program string, args ...string) *exec.Cmd {
	if filepath.Base(program) == program {
		program = testenv.Program(program)
	}
	var list []string
	for _, cpu := range on {
		list = append(list, strconv.Itoa(cpu))
	}
	cmd := exec.CommandContext(t.Context(), "taskset", append([]string{"-c", strings.Join(list, ","), program}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// pinSelf keeps this process's threads, and what they start, on one CPU until the test ends.
func pinSelf(t *testing.T, cpu int) {
	var before, one unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &before))
	one.Set(cpu)
	pin := func(set *unix.CPUSet) {
		threads, err := os.ReadDir("/proc/self/task")
		must(t, err)
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			must(t, err)
			_ = unix.SchedSetaffinity(id, set) // it may have ended
		}
	}
	pin(&one)
	t.Cleanup(func() { pin(&before) })
}

// server is a single process that serves plain HTTP on one port and TLS on another.
type server struct {
	name       string
	plain, tls int
	pid        int
	output     string // the file of its standard output and error
	requests   string // a file of "host path" lines: the requests that it is sent
}

func newServer(t *testing.T, name string) *server {
	var ports [2]int
	for i := range ports {
		socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		defer socket.Close()
		address, _ := socket.Addr().(*net.TCPAddr)
		ports[i] = address.Port
	}
	return &server{name: name, plain: ports[0], tls: ports[1]}
}

// key names a figure of this proxy. Weft's have no suffix.
func (s *server) key(figure string) string {
	return strings.TrimSuffix(figure+"_"+s.name, "_weft")
}

// start runs the server until the test ends, and returns once it answers for the first route.
func (s *server) start(t *testing.T, m *machine, cmd *exec.Cmd) *server {
	return s.startUntil(t, m, cmd, func() error {
		_, _, err := s.fetch(plainHTTP1, small, "Accept-Encoding: identity")
		return err
	})
}

func (s *server) startUntil(t *testing.T, m *machine, cmd *exec.Cmd, ready func() error) *server {
	log, err := os.Create(filepath.Join(m.dir, s.name+".log"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = cmp.Or(cmd.Stdout, io.Writer(log)), log
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	s.pid, s.output = cmd.Process.Pid, log.Name()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err = ready()
		if err == nil {
			return s
		}
		if time.Now().After(deadline) || s.status("State") == "Z" {
			out, _ := os.ReadFile(log.Name())
			t.Fatalf("%s does not serve: %v\n%s", s.name, err, out)
		}
	}
}

// cpuTime returns the user and system time of all the process's threads.
func (s *server) cpuTime(t *testing.T) time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid(3) builds it
	var now unix.Timespec
	must(t, unix.ClockGettime(int32(^s.pid<<3|schedulerClock), &now))
	return time.Duration(now.Nano())
}

// status returns the first word of a line of /proc/PID/status.
func (s *server) status(field string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.pid))
	if match := regexp.MustCompile(field + `:\s*(\S+)`).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

func (s *server) mebibytes(t *testing.T, field string) float64 {
	kibibytes, err := strconv.ParseFloat(s.status(field), 64)
	must(t, err)
	return kibibytes / 1024
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
