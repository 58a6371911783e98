package pinned

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
)

// The maps of capped pods' queues have a format of their own, since the mesh's programs read one too.
const (
	QueuesPrefix = "queues-v"
	QueuesFormat = QueuesPrefix + "1"
)

// QueuesPath returns the folder below dir in which those maps are pinned.
func QueuesPath(dir string) string { return filepath.Join(dir, QueuesFormat) }

// OpenQueues opens one of those maps, and makes it for whoever comes first.
func OpenQueues(spec *ebpf.MapSpec, dir string) (*ebpf.Map, error) {
	folder := QueuesPath(dir)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	RaiseMemlock()
	spec = spec.Copy()
	spec.Pinning = ebpf.PinByName
	m, err := ebpf.NewMapWithOptions(spec, ebpf.MapOptions{PinPath: folder})
	if err != nil {
		return nil, fmt.Errorf("open the map %s: %w", spec.Name, err)
	}
	return m, nil
}
