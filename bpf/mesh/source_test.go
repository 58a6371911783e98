package mesh

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/weftnet/weft/bpf/mesh/internal/object"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestObjectMatchesSource(t *testing.T) {
	t.Parallel()
	sources, err := filepath.Glob("src/*")
	must(t, err)
	sources = append(sources, "../src/drop.h", "../src/map.h", "../src/queue.h")
	digest := sha256.New()
	for _, path := range append([]string{"generate.sh"}, sources...) {
		text, err := os.ReadFile(path)
		must(t, err)
		digest.Write(text)
	}
	spec, err := object.LoadMesh()
	must(t, err)
	var recorded [2*sha256.Size + 1]byte
	must(t, spec.Variables[object.MeshVarSourceDigest].Get(&recorded))
	if want := fmt.Sprintf("%x\x00", digest.Sum(nil)); string(recorded[:]) != want {
		t.Error("the BPF object was not compiled from this source; run 'make bpf'")
	}
}
