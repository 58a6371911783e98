package lab

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	cgroupMount = "/sys/fs/cgroup"
	cgroupName  = "weft-lab"
)

// chooseCgroups returns the lab's cgroup in each hierarchy.
func chooseCgroups() ([]string, error) {
	// Version 2 gives controllers only to the children of a cgroup that holds
	// no process, which rules out the caller's own.
	if exists(cgroupMount + "/cgroup.controllers") {
		return []string{filepath.Join(cgroupMount, cgroupName)}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(cgroupsBelow(string(own)), func(dir string) bool { return !exists(filepath.Dir(dir)) }), nil
}

// cgroupsBelow stays below the caller's version 1 cgroups, so that their limits hold.
func cgroupsBelow(procCgroup string) []string {
	var dirs []string
	for line := range strings.Lines(procCgroup) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if hierarchy == "" {
			hierarchy = "unified"
		}
		dirs = append(dirs, filepath.Join(cgroupMount, hierarchy, fields[2], cgroupName))
	}
	return dirs
}

// createCgroups gives the lab more CPU than an ordinary process, so that the
// cluster keeps its timers while tests compile.
func createCgroups(dirs []string) error {
	for _, dir := range dirs {
		if err := createCgroup(dir); err != nil {
			return err
		}
		for file, weight := range map[string]string{"cpu.shares": "4096", "cpu.weight": "400"} {
			if path := filepath.Join(dir, file); exists(path) {
				if err := os.WriteFile(path, []byte(weight), 0); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func createCgroup(dir string) error {
	parent := filepath.Dir(dir)
	// Not every controller can be delegated; the kubelet names any that it misses.
	controllers, _ := os.ReadFile(filepath.Join(parent, "cgroup.controllers"))
	for name := range strings.FieldsSeq(string(controllers)) {
		_ = os.WriteFile(filepath.Join(parent, "cgroup.subtree_control"), []byte("+"+name), 0)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("create cgroup: %w", err)
	}
	// A new version 1 cpuset is empty, and takes no process until it is filled.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		if value, _ := os.ReadFile(filepath.Join(parent, file)); len(bytes.TrimSpace(value)) > 0 {
			if err := os.WriteFile(filepath.Join(dir, file), value, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func joinCgroup(dir string, pid int) error {
	if err := createCgroup(dir); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

// cgroupTree lists dir and the cgroups below it, children before their parents.
func cgroupTree(dir string) []string {
	var dirs []string
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	slices.Reverse(dirs)
	return dirs
}

// thaw lets frozen processes act on a SIGKILL, which version 1 holds back.
func thaw(dir string) {
	for _, path := range cgroupTree(dir) {
		if state := filepath.Join(path, "freezer.state"); exists(state) {
			_ = os.WriteFile(state, []byte("THAWED"), 0)
		}
	}
}

// removeCgroup fails while a process is left in dir or below it.
func removeCgroup(dir string) error {
	for _, path := range cgroupTree(dir) {
		if err := unix.Rmdir(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove cgroup %s: %w", path, err)
		}
	}
	return nil
}
