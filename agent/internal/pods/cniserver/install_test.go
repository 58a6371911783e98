package cniserver

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/containernetworking/cni/libcni"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func newInstaller(t *testing.T) *Installer {
	dir := t.TempDir()
	return &Installer{Source: dir + "/source", BinDir: dir + "/bin", ConfDir: dir + "/conf", Socket: "/run/test.sock"}
}

// install returns the chain of plugins that a runtime would then load.
func install(t *testing.T, i *Installer) (chain []string) {
	t.Helper()
	if err := i.Install(); err != nil {
		t.Fatal(err)
	}
	list, err := libcni.LoadNetworkConf(i.ConfDir, "weft")
	if err != nil {
		t.Fatal(err)
	}
	for _, plugin := range list.Plugins {
		chain = append(chain, plugin.Network.Type)
	}
	return chain
}

func TestPortmapIsChainedOnceItAppears(t *testing.T) {
	i := newInstaller(t)
	write(t, i.Source, "plugin")
	if chain := install(t, i); !slices.Equal(chain, []string{PluginName}) || i.HostPorts() == nil {
		t.Errorf("without portmap: chain %v, HostPorts %v", chain, i.HostPorts())
	}
	write(t, filepath.Join(i.BinDir, "portmap"), "")
	if chain := install(t, i); !slices.Equal(chain, []string{PluginName, "portmap"}) || i.HostPorts() != nil {
		t.Errorf("with portmap: chain %v, HostPorts %v", chain, i.HostPorts())
	}
}

func TestNoConfigurationWithoutThePlugin(t *testing.T) {
	i := newInstaller(t)
	if i.Install() == nil {
		t.Error("Install succeeded with no plugin to copy")
	}
	if entries, _ := os.ReadDir(i.ConfDir); len(entries) > 0 {
		t.Errorf("found %v", entries)
	}
}

func TestARemovedPluginComesBack(t *testing.T) {
	i := newInstaller(t)
	write(t, i.Source, "plugin")
	install(t, i)
	if err := os.RemoveAll(i.BinDir); err != nil {
		t.Fatal(err)
	}
	install(t, i)
	if info, err := os.Stat(filepath.Join(i.BinDir, PluginName)); err != nil || info.Mode()&0o100 == 0 || info.Size() != 6 {
		t.Errorf("the plugin is %v, %v", info, err)
	}
}

func TestAnEarlierConfigurationIsReported(t *testing.T) {
	i := newInstaller(t)
	write(t, i.Source, "plugin")
	install(t, i)
	write(t, filepath.Join(i.ConfDir, "10-later.conflist"), "{}")
	if err := i.Shadowed(); err != nil {
		t.Error(err)
	}
	write(t, filepath.Join(i.ConfDir, "01-kube-ovn.conflist"), "{}")
	if i.Shadowed() == nil {
		t.Error("a configuration that sorts first went unreported")
	}
}
