// Package bpftest helps the tests that attach Weft's programs.
// It only asks the kernel how programs can be attached.
package bpftest

import (
	"slices"
	"testing"

	"github.com/weftnet/weft/bpf/internal/pinned"
)

// EachMechanism runs a test with the programs attached by clsact and, where the kernel has it, by TCX.
func EachMechanism(t *testing.T, test func(t *testing.T, clsact bool)) {
	t.Parallel()
	for _, mechanism := range slices.Compact([]pinned.Mechanism{pinned.BestMechanism(), pinned.Clsact{}}) {
		t.Run(mechanism.String(), func(t *testing.T) {
			t.Parallel()
			test(t, mechanism == pinned.Clsact{})
		})
	}
}
