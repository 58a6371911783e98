package cniserver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/google/go-cmp/cmp"

	"github.com/weftnet/weft/agent/internal/pods/cri"
)

// node is a folder that stands for a node's root.
type node struct {
	*testing.T
	root      string
	runtime   cri.Runtime
	askErr    error
	installer *Installer
}

func newNode(t *testing.T) *node {
	n := &node{T: t, root: t.TempDir()}
	n.runtime = cri.Runtime{Name: "containerd", BinDirs: []string{n.root + "/lib/cni"}, ConfDir: n.root + "/conf"}
	n.startAgent("1", Folders{})
	return n
}

func (n *node) startAgent(version string, set Folders) {
	source := fstest.MapFS{}
	for _, plugin := range Plugins {
		source[plugin] = &fstest.MapFile{Data: []byte(version)}
	}
	n.installer = &Installer{
		Source: source, Set: set, StateDir: n.root + "/state", Socket: "/run/test.sock",
		Ask: func(context.Context) (cri.Runtime, error) { return n.runtime, n.askErr },
	}
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) write(path, content string) {
	n.Helper()
	n.must(os.MkdirAll(filepath.Dir(n.root+path), 0o755))
	n.must(os.WriteFile(n.root+path, []byte(content), 0o700))
}

func (n *node) install() {
	n.Helper()
	n.installer.asked = time.Time{}
	n.must(n.installer.Install(n.Context()))
}

func (n *node) refuses(words string) {
	n.Helper()
	if err := n.installer.Install(n.Context()); err == nil || !strings.Contains(err.Error(), words) {
		n.Errorf("got %v, want an error with %q", err, words)
	}
}

func (n *node) uninstall() {
	n.Helper()
	files, folders, err := Installed(n.root + "/state")
	n.must(err)
	for _, path := range slices.Concat(files, folders) {
		// The machine's own standard folders are no part of the test.
		if strings.HasPrefix(path, n.root) {
			n.must(os.Remove(path))
		}
	}
}

// has compares the node's files, each plugin with its content.
func (n *node) has(want ...string) {
	n.Helper()
	var got []string
	n.must(fs.WalkDir(os.DirFS(n.root), ".", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || strings.HasPrefix(path, "state/") {
			return err
		}
		content, err := os.ReadFile(filepath.Join(n.root, path))
		if filepath.Ext(path) == "" {
			path += "=" + string(content)
		}
		got = append(got, path)
		return err
	}))
	if diff := cmp.Diff(want, got); diff != "" {
		n.Error(diff)
	}
}

func TestEverythingGoesWhereTheRuntimeLooksAndIsRemovedFromThere(t *testing.T) {
	n := newNode(t)
	n.install()
	n.has("conf/01-weft.conflist", "lib/cni/loopback=1", "lib/cni/portmap=1", "lib/cni/weft-cni=1")
	list, err := libcni.LoadNetworkConf(n.runtime.ConfDir, "weft")
	n.must(err)
	if len(list.Plugins) != 2 || list.Plugins[0].Network.Type != PluginName || list.Plugins[1].Network.Type != Portmap {
		t.Errorf("the runtime would load %s", list.Bytes)
	}

	n.must(os.RemoveAll(n.root + "/lib/cni"))
	n.install()
	n.has("conf/01-weft.conflist", "lib/cni/loopback=1", "lib/cni/portmap=1", "lib/cni/weft-cni=1")

	n.runtime.BinDirs, n.runtime.ConfDir = []string{n.root + "/opt"}, n.root+"/net.d/"
	n.install()
	n.has("net.d/01-weft.conflist", "opt/loopback=1", "opt/portmap=1", "opt/weft-cni=1")

	n.uninstall()
	n.has()
	if exists(n.root+"/lib") || exists(n.root+"/opt") {
		t.Error("a folder that Weft made is left")
	}
}

func TestOthersPluginsAreNeitherReplacedNorRemoved(t *testing.T) {
	n := newNode(t)
	n.runtime.BinDirs = append(n.runtime.BinDirs, n.root+"/second")
	n.write("/second/portmap", "theirs")
	n.install()
	n.startAgent("2", Folders{})
	n.install()
	n.has("conf/01-weft.conflist", "lib/cni/loopback=2", "lib/cni/weft-cni=2", "second/portmap=theirs")

	n.write("/lib/cni/loopback", "from a package")
	n.uninstall()
	n.has("lib/cni/loopback=from a package", "second/portmap=theirs")
	n.startAgent("3", Folders{})
	n.install()
	n.has("conf/01-weft.conflist", "lib/cni/loopback=from a package", "lib/cni/weft-cni=3", "second/portmap=theirs")
}

func TestNoConfigurationStaysWhosePluginsTheRuntimeCannotFind(t *testing.T) {
	n := newNode(t)
	n.write("/conf/"+configName, "{}")
	n.startAgent("1", Folders{Bin: n.root + "/opt"})
	n.refuses("cni.binDir is " + n.root + "/opt, but containerd looks for plugins in " + n.root + "/lib/cni")
	n.has("opt/weft-cni=1")

	n.must(os.MkdirAll(n.root+"/lib/cni", 0o755))
	n.must(os.Symlink(n.root+"/opt/weft-cni", n.root+"/lib/cni/weft-cni"))
	n.install()
	n.has("conf/01-weft.conflist", "lib/cni/loopback=1", "lib/cni/portmap=1", "lib/cni/weft-cni=1", "opt/weft-cni=1")
}

func TestAMistypedFolderLeavesAWorkingNodeWorking(t *testing.T) {
	n := newNode(t)
	n.install()
	n.startAgent("2", Folders{Bin: n.root + "/typo"})
	n.refuses("cni.binDir")
	n.has("conf/01-weft.conflist", "lib/cni/loopback=1", "lib/cni/portmap=1", "lib/cni/weft-cni=1", "typo/weft-cni=2")
	n.startAgent("2", Folders{Conf: n.root + "/typo"})
	n.refuses("cni.confDir is " + n.root + "/typo, but containerd reads " + n.root + "/conf")
	n.startAgent("2", Folders{})
	n.install()
	n.has("conf/01-weft.conflist", "lib/cni/loopback=2", "lib/cni/portmap=2", "lib/cni/weft-cni=2")
}

func TestARuntimeThatCannotBeAskedNeedsBothValues(t *testing.T) {
	n := newNode(t)
	n.install()
	n.runtime, n.askErr = cri.Runtime{}, errors.New("it is restarting")
	n.install()
	n.uninstall()

	n.startAgent("1", Folders{Bin: n.root + "/opt"})
	n.refuses("it is restarting; set the chart's cni.binDir and cni.confDir")
	n.has()
	n.startAgent("1", Folders{Bin: n.root + "/opt", Conf: n.root + "/net.d"})
	n.install()
	n.has("net.d/01-weft.conflist", "opt/loopback=1", "opt/portmap=1", "opt/weft-cni=1")
}

func TestAnEarlierConfigurationIsReportedUnlessItDelegates(t *testing.T) {
	n := newNode(t)
	for _, c := range []struct {
		file, content string
		shadows       bool
	}{
		{"10-later.conflist", "{}", false},
		{"01-kube-ovn.conflist", "{}", true},
		{"00-multus.conf", `{"clusterNetwork": "/host/etc/cni/net.d/01-weft.conflist"}`, false},
	} {
		n.write("/conf/"+c.file, c.content)
		n.install()
		if err := n.installer.Shadowed(); (err != nil) != c.shadows {
			t.Errorf("with %s: got %v", c.file, err)
		}
	}
}
