package nodes

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/test/lab"
)

// patience bounds each wait. Emulation is some thirty times slower than a real machine.
const patience = 12 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// try runs a command, and returns what it printed.
func try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.WaitDelay = time.Second
	return lab.Output(cmd)
}

func run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := try(args...)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// start runs a program until the test ends or stop is called. Its output goes to log.
func start(t *testing.T, log string, args ...string) (stop func()) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(log), 0o755))
	file, err := os.Create(log)
	must(t, err)
	defer file.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = file, file
	must(t, cmd.Start())
	stop = func() {
		// Both fail if it has been stopped already.
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Second; ; pause = min(2*pause, 5*time.Second) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s: %v", patience, what, err)
		}
		time.Sleep(pause)
	}
}

// expect waits until a command succeeds and prints want, among other things.
func expect(t *testing.T, want string, args ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%q from %s", want, strings.Join(args, " ")), func() error {
		out, err := try(args...)
		if err == nil && !strings.Contains(out, want) {
			return fmt.Errorf("it printed %q", out)
		}
		return err
	})
}
