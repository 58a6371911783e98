package uninstall

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/containernetworking/cni/libcni"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/agent/internal/pods/cniserver"
	"github.com/weftnet/weft/agent/internal/pods/cri"
	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/linux/handover"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// patience bounds the waits for an agent to stop, and for Open vSwitch and portmap to answer.
const patience = time.Minute

// Installation says where Weft's files are on the node whose network namespace this process is in.
type Installation struct {
	// Root leads to the node's own files, and precedes every folder.
	Root                     string
	RunDir, StateDir, PinDir string
	OVSRunDir, OVNRunDir     string
	// AgentRole is the path of the agent's lock, less its suffix.
	AgentRole string
	// AddressFile lists the LoadBalancer addresses that the agent has given the node.
	AddressFile string
	// OVSStorage is empty unless the chart runs Open vSwitch, and OVNStorage unless it runs OVN's databases.
	OVSStorage, OVNStorage string
}

// Clean removes Weft from the node. It waits for the agent to stop, and never stops it.
func (n Installation) Clean(ctx context.Context, dryRun bool) ([]Leftover, error) {
	if !dryRun {
		release, err := n.excludeAgents(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	// This needs portmap, which must stay until it has worked.
	ports, err := sweep(ctx, dryRun, n.findHostPorts)
	if err != nil {
		return ports, err
	}
	// The configuration goes next, so that no new pod is sent here. The switch goes before
	// the programs, which the userspace datapath's taps would otherwise be left without.
	ovs, disconnect := n.switchFinder(ctx)
	defer disconnect()
	removed, err := sweep(ctx, dryRun,
		n.findCNI, ovs, n.findPins, findFilters,
		n.findAddresses, findRules, findLinks, findNamespaces, findTables, findFirewallRules)
	removed = append(ports, removed...)
	if err != nil {
		// The files say what is Weft's, so the next try needs them.
		return removed, err
	}
	files, err := sweep(ctx, dryRun, n.findState)
	return append(removed, files...), err
}

func (n Installation) excludeAgents(ctx context.Context) (release func(), err error) {
	if !exists(n.Root + n.RunDir) {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	role := handover.Join(ctx, n.Root+n.AgentRole, slog.New(slog.DiscardHandler))
	// Its copies of the agent's sockets would keep them open.
	role.CloseUnused()
	for {
		if held, err := role.TryTakeOver(); held || err != nil {
			return role.Release, err
		}
		select {
		case <-ctx.Done():
			return nil, errors.New("an agent is running on this node, so nothing was removed; " +
				"set the chart's value uninstall=true, which stops the agents")
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// ifPresent describes root+path, if it exists.
func ifPresent(kind, root, path string, remove func(string) error) []Leftover {
	if !exists(root + path) {
		return nil
	}
	return []Leftover{{kind, path, func(context.Context) error { return remove(root + path) }}}
}

func (n Installation) findHostPorts(ctx context.Context) (found []Leftover, _ error) {
	runtime, _ := cri.Find(ctx) // Without an answer, the install record tells the folders.
	var mappings []cniserver.Mapping
	err := namespaces.AmongNodeMounts(func() (err error) {
		mappings, err = cniserver.Mappings(n.StateDir, libcni.CacheDir, runtime)
		return err
	})
	for _, m := range mappings {
		found = append(found, Leftover{"host ports of sandbox", m.Sandbox, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			return namespaces.AmongNodeMounts(func() error { return m.Remove(ctx) })
		}})
	}
	return found, err
}

// findCNI works among the node's mounts, since the runtime's folders may lie behind absolute links.
func (n Installation) findCNI(context.Context) (found []Leftover, _ error) {
	var files, folders []string
	err := namespaces.AmongNodeMounts(func() (err error) {
		files, folders, err = cniserver.Installed(n.StateDir)
		return err
	})
	add := func(kind string, paths []string) {
		for _, path := range paths {
			found = append(found, Leftover{kind, path, func(context.Context) error {
				return namespaces.AmongNodeMounts(func() error { return os.Remove(path) })
			}})
		}
	}
	add("file", files)
	add("folder", folders)
	return found, err
}

// findPins relies on the kernel to detach a program when its TCX link's pin goes.
func (n Installation) findPins(context.Context) ([]Leftover, error) {
	return ifPresent("BPF pins", n.Root, n.PinDir, func(dir string) error { return errors.Join(bpf.Unload(dir), os.RemoveAll(dir)) }), nil
}

func (n Installation) findState(context.Context) (found []Leftover, _ error) {
	found = append(found, n.findDatabases(n.OVSStorage, "conf.db")...)
	found = append(found, n.findDatabases(n.OVNStorage, "ovnnb_db.db", "ovnsb_db.db")...)
	found = append(found, ifPresent("folder", n.Root, n.StateDir, os.RemoveAll)...)
	return append(found, ifPresent("folder", n.Root, n.RunDir, os.RemoveAll)...), nil
}

// findDatabases spares whatever else is in the folder, which the operator chose.
func (n Installation) findDatabases(dir string, names ...string) []Leftover {
	if dir == "" {
		return nil
	}
	return ifPresent("databases in", n.Root, dir, func(dir string) (err error) {
		for _, name := range names {
			for _, form := range []string{"%s", "%s.new", "%s.tmp", ".%s.~lock~", ".%s.new.~lock~", ".%s.tmp.~lock~"} {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, fmt.Sprintf(form, name))))
			}
		}
		failure := unix.Rmdir(dir)
		mustStay := errors.Is(failure, unix.ENOTEMPTY) || errors.Is(failure, unix.EBUSY) || errors.Is(failure, unix.ENOTDIR)
		if !mustStay {
			err = errors.Join(err, failure)
		}
		return err
	})
}
