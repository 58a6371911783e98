package bpf

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/weftnet/weft/bpf/internal/object"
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
	digest := sha256.New()
	for _, path := range append([]string{"generate.sh"}, sources...) {
		text, err := os.ReadFile(path)
		must(t, err)
		digest.Write(text)
	}
	spec, err := object.LoadCache()
	must(t, err)
	var recorded [2*sha256.Size + 1]byte
	must(t, spec.Variables[object.CacheVarSourceDigest].Get(&recorded))
	if want := fmt.Sprintf("%x\x00", digest.Sum(nil)); string(recorded[:]) != want {
		t.Error("the BPF object was not compiled from this source; run 'make bpf'")
	}
}

func TestProgramsShareNoLockOrCounter(t *testing.T) {
	t.Parallel()
	spec, err := object.LoadCache()
	must(t, err)
	for name, code := range functions(spec) {
		for _, ins := range code {
			// Only a packet that opens or ends something is charged.
			atomic := ins.OpCode.Mode() == asm.AtomicMode && name != "charge"
			// Only a capped pod has allowances, and its packets take a queue's lock anyway.
			locks := ins.IsBuiltinCall() && ins.Constant == int64(asm.FnSpinLock) && name != "spend_allowance"
			if atomic || locks {
				t.Errorf("%s makes CPUs wait for each other: %v", name, ins)
			}
		}
	}
	for _, name := range []string{object.CacheMapNodeCounters, object.CacheMapPortCounters, object.CacheMapHeat} {
		if kind := spec.Maps[name].Type; kind != ebpf.PerCPUArray {
			t.Errorf("%s is of the type %v, want an array for each CPU", name, kind)
		}
	}
}
