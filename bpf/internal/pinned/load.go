package pinned

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"
)

// KernelNeeded names the kernels for which the programs are written.
const KernelNeeded = "Linux 5.15 or later"

// RaiseMemlock must precede a process's first map. Only kernels before 5.11 charge
// maps to that limit, and there making one reports a failure to raise it.
func RaiseMemlock() {
	_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY})
}

// Load loads a collection into the fields of objects. If the kernel refuses, the error says what is needed.
func Load[T any](spec *ebpf.CollectionSpec, objects *T, options *ebpf.CollectionOptions) error {
	RaiseMemlock()
	if errors.Is(features.HaveProgramHelper(ebpf.SchedCLS, asm.FnKtimeGetCoarseNs), ebpf.ErrNotSupported) {
		usePreciseClock(spec)
	}
	err := spec.LoadAndAssign(objects, options)
	if err == nil || errors.Is(err, ebpf.ErrMapIncompatible) {
		return err
	}
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only for a bad pointer.
	return fmt.Errorf("%w; the programs need %s with CONFIG_BPF_SYSCALL and CONFIG_BPF_JIT, and a privileged process; this is Linux %s",
		err, KernelNeeded, unix.ByteSliceToString(name.Release[:]))
}

// usePreciseClock reads the same time at a higher cost.
func usePreciseClock(spec *ebpf.CollectionSpec) {
	for _, program := range spec.Programs {
		for i, ins := range program.Instructions {
			if ins.IsBuiltinCall() && ins.Constant == int64(asm.FnKtimeGetCoarseNs) {
				program.Instructions[i].Constant = int64(asm.FnKtimeGetNs)
			}
		}
	}
}
