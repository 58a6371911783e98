// Package pinned loads, attaches and repairs eBPF programs and maps that outlive their process.
// It touches only the kernel: eBPF, tc filters and the BPF file system.
package pinned

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
)

// Each visits a map's entries. Unlike an iterator it does not start again when the kernel deletes one.
func Each[K, V any](m *ebpf.Map, visit func(K, V)) error {
	// Most maps are nearly empty, and are read every few seconds. A batch must hold a whole bucket.
	const firstBatch, batch = 64, 1024
	keys, values := make([]K, firstBatch), make([]V, firstBatch)
	for cursor := new(ebpf.MapBatchCursor); ; {
		n, err := m.BatchLookup(cursor, keys, values, nil)
		for i := range n {
			visit(keys[i], values[i])
		}
		switch {
		case errors.Is(err, ebpf.ErrKeyNotExist):
			return nil
		case errors.Is(err, ebpf.ErrNotSupported):
			return iterate(m, visit)
		case err != nil:
			return fmt.Errorf("read %s: %w", m, err)
		case len(keys) < batch:
			keys, values = make([]K, batch), make([]V, batch)
		}
	}
}

// iterate is for tries, which kernels before 5.13 cannot read in batches. No program deletes from those.
func iterate[K, V any](m *ebpf.Map, visit func(K, V)) error {
	var key K
	var value V
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		visit(key, value)
	}
	return entries.Err()
}

// Drop deletes an entry if it is there.
func Drop[K any](m *ebpf.Map, key K) error {
	if err := m.Delete(&key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return fmt.Errorf("remove an entry of %s: %w", m, err)
	}
	return nil
}

// DeleteWhere removes the entries whose keys are unwanted.
func DeleteWhere[K, V any](m *ebpf.Map, unwanted func(K) bool) error {
	var keys []K
	err := Each(m, func(key K, _ V) {
		if unwanted(key) {
			keys = append(keys, key)
		}
	})
	for _, key := range keys {
		err = errors.Join(err, Drop(m, key))
	}
	return err
}

// Ensure writes an entry unless it is there already, since replacing one frees what a packet may be reading.
func Ensure[K any, V comparable](m *ebpf.Map, key K, value V) error {
	var have V
	if m.Lookup(&key, &have) == nil && have == value {
		return nil
	}
	if err := m.Put(&key, &value); err != nil {
		return fmt.Errorf("write an entry of %s: %w", m, err)
	}
	return nil
}
