// Package lab runs a three-node Kubernetes cluster in Linux namespaces, with
// Weft installed from its chart and image.
//
// Each host has its own network, mount, PID, UTS, IPC and cgroup namespaces, and
// shares the machine's programs. No link joins the lab to the machine's network:
// clients reach it by entering a host's namespace. A machine has one lab, which
// outlives the process that started it.
//
// The package serves Weft's own tests and weft-lab, and is not a stable API.
package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Dir holds the lab's certificates, each host's disk and the daemons' logs.
	Dir = "/var/lib/weft-lab"
	// Namespace is where the chart is installed.
	Namespace = "kube-system"

	stateFile     = Dir + "/state.json"
	formatVersion = 1
)

// ErrNotRunning means that there is no lab, or only the remains of one.
var ErrNotRunning = errors.New("the lab is not running; start it with 'weft-lab up'")

// Lab is a handle on the machine's lab.
type Lab struct {
	state state
}

type state struct {
	Version int `json:"version"`
	// Installed is set once nothing is left to do but wait, and Ready when that is over.
	Installed bool `json:"installed"`
	Ready     bool `json:"ready"`
	// Tools is the folder that hack/tools.sh fills.
	Tools   string   `json:"tools"`
	OVN     string   `json:"ovn"`
	Cgroups []string `json:"cgroups"`
	// Values are chart values in the form of Helm's --set.
	Values []string `json:"values"`
	// Image and CRDs are digests of what was last installed.
	Image string `json:"image"`
	CRDs  string `json:"crds"`
	// OVNImage is the name of the image of Open vSwitch and OVN.
	OVNImage string `json:"ovnImage"`
}

// Open returns the running lab.
func Open() (*Lab, error) {
	if err := needRoot(); err != nil {
		return nil, err
	}
	l, err := load()
	if err != nil {
		return nil, err
	}
	if !l.state.Installed {
		return nil, ErrNotRunning
	}
	return l, nil
}

func load() (*Lab, error) {
	data, err := os.ReadFile(stateFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotRunning
	} else if err != nil {
		return nil, err
	}
	var l Lab
	if err := json.Unmarshal(data, &l.state); err != nil {
		return nil, fmt.Errorf("read %s: %w", stateFile, err)
	}
	if l.state.Version != formatVersion {
		return nil, fmt.Errorf("%s has format %d, not %d; run 'down' with the weft-lab that wrote it",
			stateFile, l.state.Version, formatVersion)
	}
	return &l, nil
}

func (l *Lab) save() error {
	data, err := json.MarshalIndent(l.state, "", "  ")
	if err != nil {
		return err
	}
	if err := writeFile(stateFile+".new", data); err != nil {
		return err
	}
	return os.Rename(stateFile+".new", stateFile)
}

// OVN returns the OVN release that the lab runs, such as 25.03.
func (l *Lab) OVN() string { return l.state.OVN }

func needRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("the lab makes namespaces and cgroups, which needs root; run this with sudo")
	}
	return nil
}

// lock keeps two commands from changing the lab at once. It locks the folder
// that holds Dir, so that it leaves no file behind.
func lock(ctx context.Context) (unlock func(), err error) {
	if err := needRoot(); err != nil {
		return nil, err
	}
	f, err := os.Open(filepath.Dir(Dir))
	if err != nil {
		return nil, err
	}
	try := func() error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }
	if try() != nil {
		slog.Info("Waiting for another weft-lab command")
		if err := poll(ctx, "the other command to end", try); err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	return func() { f.Close() }, nil
}

// poll calls check until it succeeds. The limit suits a machine that is busy compiling.
func poll(ctx context.Context, what string, check func() error) error {
	const limit = 5 * time.Minute
	deadline := time.After(limit)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-deadline:
			return fmt.Errorf("waited %s for %s: %w", limit, what, err)
		case <-time.After(pause):
		}
	}
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
