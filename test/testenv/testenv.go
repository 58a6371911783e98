// Package testenv reads what the Makefile tells tests: where their tools and the corpus are, and whether the slow ones run.
// It touches files only to compare or write generated ones.
package testenv

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
)

// Tools returns the folder that hack/tools.sh installs into. Callers report a tool that is not there.
func Tools() string {
	home, _ := os.UserHomeDir() // Without one, no tool is found.
	return cmp.Or(os.Getenv("WEFT_TOOLS"), filepath.Join(home, ".cache", "weft"))
}

// Program returns the path of an installed program.
func Program(name string) string { return filepath.Join(Tools(), "bin", name) }

// Slow skips the test outside `make test-full`.
func Slow(t testing.TB) {
	t.Helper()
	if os.Getenv("WEFT_TEST_FULL") != "1" {
		t.Skip("runs in 'make test-full'")
	}
}
