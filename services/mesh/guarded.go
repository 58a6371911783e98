package mesh

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	programs "github.com/weftnet/weft/bpf/mesh"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/jsonfile"
)

// guardedFile outlives a reboot, which the maps do not. Pods may start before the proxy does.
type guardedFile struct {
	Format   int                    `json:"format"`
	Services []agentapi.MeshService `json:"services"`
}

const guardedFormat = 1

// Restore closes again the Services that were guarded before a reboot. It comes before the first Admit.
func (m *Mesh) Restore() error {
	data, err := os.ReadFile(m.GuardedFile)
	if errors.Is(err, fs.ErrNotExist) || programs.Pinned(m.PinDir) {
		return nil
	}
	var file guardedFile
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err == nil && file.Format != guardedFormat {
		err = fmt.Errorf("it has format %d, and this release reads %d", file.Format, guardedFormat)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w; the proxy's next word replaces it", m.GuardedFile, err)
	}
	return m.SetServices(file.Services)
}

// record needs the lock.
func (m *Mesh) record(services []agentapi.MeshService) error {
	guarded := slices.DeleteFunc(append([]agentapi.MeshService{}, services...), func(s agentapi.MeshService) bool { return !s.Guarded })
	if m.recorded != nil && slices.Equal(guarded, m.recorded) {
		return nil
	}
	if err := jsonfile.Write(m.GuardedFile, guardedFile{guardedFormat, guarded}); err != nil {
		return fmt.Errorf("record the guarded Services: %w", err)
	}
	m.recorded = guarded
	return nil
}
