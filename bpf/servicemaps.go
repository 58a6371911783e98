package bpf

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/servicemap"
)

// serviceMapSizes gives the size of each of the Service stage's maps, or 0 where the source does.
func serviceMapSizes(backends uint32) map[string]uint32 {
	part := func(divisor uint32) uint32 { return (backends + divisor - 1) / divisor }
	return map[string]uint32{
		object.CacheMapBackends: backends, object.CacheMapMembers: backends,
		object.CacheMapFrontends: part(2), object.CacheMapMaglev: part(2), object.CacheMapSourceRanges: part(8),
		object.CacheMapNodeAddresses: 1 << 15, object.CacheMapUnserved: 1 << 16, object.CacheMapShownClients: 1 << 18,
		object.CacheMapAffinity: 1 << 16, object.CacheMapFragments: 1 << 13,
		object.CacheMapPolicySubjects: backends + 1<<13, object.CacheMapPolicyPeers: servicemap.MaxPeers, object.CacheMapJoinDevice: 0,
		object.CacheMapDnsFilter: 0, object.CacheMapDnsListeners: 1 << 18, object.CacheMapDnsClients: 1 << 14,
		object.CacheMapServiceSettings: 0, object.CacheMapVpcGates: 0, object.CacheMapConnectionTables: 0,
	}
}

// openServiceMap returns the pinned map, or a copy of it in another size, though never too small for what it holds.
// Only the agent writes the maps whose size is a setting, so a copy misses nothing.
func (p pins) openServiceMap(spec *ebpf.MapSpec, size uint32) (*ebpf.Map, error) {
	spec.MaxEntries = cmp.Or(size, spec.MaxEntries)
	path := p.serviceMap(spec.Name)
	var keys, values [][]byte
	old, err := ebpf.LoadPinnedMap(path, nil)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case old.MaxEntries() == spec.MaxEntries:
		return old, nil
	default:
		defer old.Close()
		keys, values, err = contents(old)
		if err != nil {
			return nil, err
		}
	}
	spec.MaxEntries = max(spec.MaxEntries, uint32(len(keys)))
	m, err := ebpf.NewMap(spec)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(keys) && err == nil; i++ {
		err = m.Put(keys[i], values[i])
	}
	if err == nil {
		err = replacePin(m, path)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func contents(m *ebpf.Map) (keys, values [][]byte, err error) {
	for entries := m.Iterate(); ; {
		var key, value []byte
		if !entries.Next(&key, &value) {
			return keys, values, entries.Err()
		}
		keys, values = append(keys, key), append(values, value)
	}
}

// replacePin leaves either the old map or m at path, whenever the process dies.
func replacePin(m *ebpf.Map, path string) error {
	draft := path + "-new"
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(draft), m.Pin(draft)); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
