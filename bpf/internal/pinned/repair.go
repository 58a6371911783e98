package pinned

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Repair tallies one round of undoing what others have changed.
type Repair struct {
	Corrected int
	Err       error
	programs  map[*ebpf.Program]ebpf.ProgramID
}

// Note counts a correction, which err may have thwarted.
func (r *Repair) Note(err error) {
	r.Corrected++
	r.Err = errors.Join(r.Err, err)
}

// Pin pins an open map again if path is missing, so that the next process finds it.
func (r *Repair) Pin(path string, m *ebpf.Map) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	unpinned, err := m.Clone() // m believes that it is pinned there already.
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), unpinned.Pin(path), unpinned.Close())
	}
	if err != nil {
		err = fmt.Errorf("pin the map %s again: %w", filepath.Base(path), err)
	}
	r.Note(err)
}

// Link attaches again what a hook no longer runs. A device that has gone is left to its owner.
func (r *Repair) Link(links Links, h Hook, program *ebpf.Program) {
	id, known := r.programs[program]
	if !known {
		info, err := program.Info()
		if err != nil {
			r.Err = errors.Join(r.Err, fmt.Errorf("inspect a program: %w", err))
			return
		}
		if r.programs == nil {
			r.programs = map[*ebpf.Program]ebpf.ProgramID{}
		}
		id, _ = info.ID()
		r.programs[program] = id
	}
	if links.Mechanism.runs(links.Path(h), h, id) {
		return
	}
	switch err := links.Attach(h, program); {
	case err == nil:
		r.Note(nil)
	case !errors.Is(err, unix.ENODEV):
		r.Note(fmt.Errorf("attach a program to device %d again: %w", h.Ifindex, err))
	}
}

// Restore makes a hash map or a trie hold just want, and touches no entry that is right.
func Restore[K, V comparable](r *Repair, m *ebpf.Map, want map[K]V) {
	var strays []K
	right := 0
	r.Err = errors.Join(r.Err, Each(m, func(key K, have V) {
		if value, wanted := want[key]; !wanted {
			strays = append(strays, key)
		} else if value == have {
			right++
		}
	}))
	for _, key := range strays {
		r.Note(Drop(m, key))
	}
	if right == len(want) {
		return
	}
	for key, value := range want {
		if have := new(V); m.Lookup(&key, have) != nil || *have != value {
			r.Note(Ensure(m, key, value))
		}
	}
}

// RestoreArray is Restore for an array, in which a place that want leaves out holds zeros.
func RestoreArray[V comparable](r *Repair, m *ebpf.Map, want map[uint32]V) {
	err := Each(m, func(index uint32, have V) {
		if have != want[index] {
			r.Note(Ensure(m, index, want[index]))
		}
	})
	r.Err = errors.Join(r.Err, err)
}
