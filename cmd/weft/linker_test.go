package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weftnet/weft/test/testenv"
)

// Once any code calls a method by a name that it computes, as text/template does, the linker
// must keep every exported method. That adds 30 MB to the program, and 15 MiB to each agent's memory.
func TestTheLinkerCanDropUnusedMethods(t *testing.T) {
	testenv.Slow(t)
	program := filepath.Join(t.TempDir(), "weft")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-tags=grpcnotrace", "-ldflags=-s -w -dumpdep", "-o", program, ".")
	graph, err := build.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %.2000s", err, graph)
	}
	for edge := range strings.Lines(string(graph)) {
		if strings.Contains(edge, "<ReflectMethod>") {
			t.Fatalf("a method is called by reflection; follow this edge of 'go build -ldflags=-dumpdep' back, and avoid it: %s", edge)
		}
	}
}
