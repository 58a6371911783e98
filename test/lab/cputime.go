package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// CPUTime returns what the host's cgroup with this name has used, with those below it. A container's
// is named by its ID, a pod's "pod" and its UID, and the whole host's by the host's name.
func (l *Lab) CPUTime(h Host, name string) (time.Duration, error) {
	file, format, unit := "cpuacct.usage", "%d", time.Nanosecond
	if exists(cgroupMount + "/cgroup.controllers") {
		file, format, unit = "cpu.stat", "usage_usec %d", time.Microsecond
	}
	for _, hierarchy := range l.state.Cgroups {
		if !exists(filepath.Join(hierarchy, file)) {
			continue
		}
		for _, dir := range cgroupTree(filepath.Join(hierarchy, string(h))) {
			if filepath.Base(dir) != name {
				continue
			}
			text, err := os.ReadFile(filepath.Join(dir, file))
			if err != nil {
				return 0, err
			}
			var used int64
			_, err = fmt.Sscanf(string(text), format, &used)
			return time.Duration(used) * unit, err
		}
	}
	return 0, fmt.Errorf("%s has no cgroup %s that counts CPU time", h, name)
}
