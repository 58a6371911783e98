package lab

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// The test drives bin/weft-lab as a user would. It replaces the machine's lab.
func TestLifecycle(t *testing.T) {
	if os.Getenv("WEFT_TEST_FULL") != "1" || needRoot() != nil {
		t.Skip("slow; runs as root with WEFT_TEST_FULL=1")
	}
	source, err := FindSource()
	check(t, err)
	command := func(args ...string) *exec.Cmd {
		return exec.Command(filepath.Join(source.Root, "bin/weft-lab"), args...)
	}
	run := func(args ...string) string {
		t.Helper()
		out, err := Output(command(args...))
		check(t, err)
		return out
	}
	run("down")
	t.Cleanup(func() { check(t, Down(context.Background())) })

	killed := command("up")
	check(t, killed.Start())
	check(t, poll(t.Context(), "a node to boot", func() error { _, err := Node3.pid(); return err }))
	check(t, killed.Process.Kill())
	_ = killed.Wait() // It was killed.
	run("up")

	first := initPIDs(t)
	run("up")
	if !slices.Equal(initPIDs(t), first) {
		t.Error("a second up restarted hosts")
	}

	apply := command("kubectl", "apply", "-f", "-")
	apply.Stdin = strings.NewReader("{apiVersion: v1, kind: Namespace, metadata: {name: piped}}")
	_, err = Output(apply)
	check(t, err)
	var exit *exec.ExitError
	if err := command("exec", "outside", "--", "sh", "-c", "exit 7").Run(); !errors.As(err, &exit) || exit.ExitCode() != 7 {
		t.Errorf("exec turned exit status 7 into %v", err)
	}

	run("exec", "node2", "--", "touch", "/var/lib/kept", "/run/lost")
	run("stop", "node2")
	if _, err := Output(command("exec", "node2", "--", "true")); err == nil || !strings.Contains(err.Error(), "weft-lab start node2") {
		t.Errorf("exec on a stopped node: %v", err)
	}
	run("up")
	if Node2.Running() {
		t.Error("up booted a node that was stopped on purpose")
	}
	run("start", "node2")
	run("exec", "node2", "--", "sh", "-c", "test -e /var/lib/kept && test ! -e /run/lost")
	run("kubectl", "get", "namespace", "piped")

	l, err := Open()
	check(t, err)
	pids := initPIDs(t)
	check(t, syscall.Kill(pids[0], syscall.SIGKILL))
	run("down")
	expectNothingLeft(t, l.state.Cgroups, pids)
}

func expectNothingLeft(t *testing.T, cgroups []string, pids []int) {
	t.Helper()
	left, _ := filepath.Glob(netnsDir + netnsPrefix + "*")
	for _, path := range slices.Concat(left, cgroups, []string{Dir}) {
		if exists(path) {
			t.Errorf("down left %s", path)
		}
	}
	for _, pid := range pids {
		if birth(pid) != "" {
			t.Errorf("down left process %d", pid)
		}
	}
}

func initPIDs(t *testing.T) (pids []int) {
	t.Helper()
	for _, h := range hosts {
		pid, err := h.pid()
		check(t, err)
		pids = append(pids, pid)
	}
	return pids
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
