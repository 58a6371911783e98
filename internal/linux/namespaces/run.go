package namespaces

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netns"
)

// ProgramDirs are the usual folders of a node's own programs.
var ProgramDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/run/current-system/sw/bin"}

// RunOnNode runs one of the node's own programs among the node's files and inside ns, and
// returns its output. The error wraps exec.ErrNotFound if the node lacks the program.
func RunOnNode(ctx context.Context, ns netns.NsHandle, stdin, program string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	err := AmongNodeMounts(func() error {
		if ns.IsOpen() {
			if err := netns.Set(ns); err != nil {
				return fmt.Errorf("enter network namespace: %w", err)
			}
		}
		for _, dir := range ProgramDirs {
			path := filepath.Join(dir, program)
			if _, err := os.Stat(path); err == nil {
				cmd := exec.CommandContext(ctx, path, args...)
				cmd.Env = []string{"PATH=" + strings.Join(ProgramDirs, ":")}
				cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
				return cmd.Run()
			}
		}
		return exec.ErrNotFound
	})
	if err != nil {
		return "", fmt.Errorf("run the node's %s: %w: %s", program, err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), nil
}
