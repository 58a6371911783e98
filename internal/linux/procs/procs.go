// Package procs finds a node's daemons in its /proc.
// It only reads files.
package procs

import (
	"os"
	"path/filepath"
	"strings"
)

// Process is a running program.
type Process struct {
	// Dir is its folder in /proc.
	Dir string
}

// Find returns a process of that name from the /proc below root. It passes over those of
// other PID namespaces, such as the kubelet of a cluster that runs in the node's containers.
func Find(root, name string) (Process, bool) {
	proc := filepath.Join(root, "proc")
	own, _ := os.Readlink(filepath.Join(proc, "1/ns/pid")) // Without the right to see them, all are alike.
	dirs, _ := filepath.Glob(filepath.Join(proc, "[0-9]*"))
	for _, dir := range dirs {
		if comm, err := os.ReadFile(dir + "/comm"); err != nil || string(comm) != name+"\n" {
			continue
		}
		if namespace, _ := os.Readlink(dir + "/ns/pid"); namespace == own {
			return Process{dir}, true
		}
	}
	return Process{}, false
}

// Flag returns the last value of --name, or "".
func (p Process) Flag(name string) (value string) {
	args := p.list("cmdline")
	for i, arg := range args {
		if attached, found := strings.CutPrefix(arg, "--"+name+"="); found {
			value = attached
		} else if arg == "--"+name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

// SearchPath returns the folders in its PATH.
func (p Process) SearchPath() []string {
	for _, variable := range p.list("environ") {
		if path, found := strings.CutPrefix(variable, "PATH="); found {
			return filepath.SplitList(path)
		}
	}
	return nil
}

func (p Process) list(file string) []string {
	text, _ := os.ReadFile(filepath.Join(p.Dir, file)) // A process that has ended has nothing.
	return strings.Split(string(text), "\x00")
}
